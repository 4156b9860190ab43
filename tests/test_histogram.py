"""An accelerator's settings, run small on whatever device there is, give the counts that a CPU's do."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxtest as jt
from jaxtest import tuning
from jaxtest.engine.monte_carlo import histogram, simulation
from jaxtest.engine.monte_carlo.edges import Edges
from jaxtest.tuning import Tuning

pytestmark = pytest.mark.any_device

P0, P1 = jt.laws.zipf(5), jt.laws.uniform(5)
# With the CPU's costs, it picks the CPU's samplers.
ACCELERATOR = dataclasses.replace(Tuning.for_accelerator(2**16), draw_gain=1)


@pytest.fixture
def both(monkeypatch):
    """What a call gives with a CPU's settings, and with an accelerator's, in several units after a short pilot."""
    monkeypatch.setattr(simulation, "LEAST_PILOT", 2**14)
    monkeypatch.setattr(simulation, "ACCELERATOR_BLOCKS", 4)

    def run(call):
        monkeypatch.setattr(Tuning, "current", lambda: tuning.CPU)
        with jax.default_device(jax.devices("cpu")[0]):
            expected = call()
        monkeypatch.setattr(Tuning, "current", lambda: ACCELERATOR)
        return expected, call()

    return run


def case(name, problem, statistic, thresholds, trials=100_001, slow=True):
    return pytest.param(problem, statistic, thresholds, trials, id=name, marks=[pytest.mark.slow] * slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "statistic", "thresholds", "trials"),
    [
        case("infinities", jt.Problem(P0, P1, 20, 30), jt.stats.plugin_ratio, [-np.inf, 0, 0.2, np.inf], slow=False),
        case("ties", jt.Problem(P0, P1, 20, 30), jt.stats.variation, np.arange(61) / 60),
        case("few values", jt.Problem([0.5, 0.5], [0.3, 0.7], 3), lambda x: x[1], [0, 1, 2.5, 3]),
        case("huge n", jt.Problem(P0, P1, 10**9), jt.stats.hoeffding, [1e-9, 3e-9, 0.1]),
        case("short form", jt.Problem(jt.laws.zipf(3000), jt.laws.uniform(3000), 15, 9), jt.stats.gutman, [0.8, 1.0]),
        case("Poisson", jt.Problem(*[jt.laws.uniform(2000)] * 2, 10**4), jt.stats.hoeffding, [0.1, 0.105], 30_001),
        case(
            "mismatched",
            jt.Problem(P0, P1, 20),
            functools.partial(jt.stats.mismatched, features=jt.features.polynomial(5, 2)),
            [0.05, 0.2],
        ),
    ],
)
def test_the_same_errors_and_moments(both, problem, statistic, thresholds, trials):
    expected, found = both(lambda: jt.evaluate(problem, {"s": statistic}, jt.MonteCarlo(trials), thresholds=thresholds))
    np.testing.assert_array_equal(found["s"].false_alarm.value, expected["s"].false_alarm.value)
    np.testing.assert_array_equal(found["s"].miss.value, expected["s"].miss.value)
    np.testing.assert_allclose(found["s"].moments, expected["s"].moments, rtol=1e-8)
    assert found["s"].auc.value == pytest.approx(expected["s"].auc.value, abs=1e-3)


@pytest.mark.slow
def test_the_same_permutation_test(both):
    counts = {"x": [30, 20, 25, 15, 10], "train0": [22, 18, 20, 25, 15]}
    expected, found = both(lambda: jt.p_value(jt.stats.gutman, jt.MonteCarlo(100_000), **counts))
    assert found.value == expected.value


def test_a_tie_that_no_witness_has_still_reaches_its_threshold(both, monkeypatch):
    lifted, lifted_over = [], histogram.Histograms._lifted_over
    monkeypatch.setattr(histogram.Histograms, "_lifted_over", lambda *a: lifted.append(lifted_over(*a)) or lifted[-1])
    monkeypatch.setattr("jaxtest.engine.monte_carlo.trials.WITNESS_POOL", 16)
    problem, trials = jt.Problem([0.5, 0.5], [0.5, 0.5], 20), 200_000
    counts = np.arange(21)
    thresholds = np.round(counts * 0.1 + (20 - counts) * 0.7, 1)
    rule = {"s": lambda x: x[0] * 0.1 + x[1] * 0.7}
    expected, found = both(lambda: jt.evaluate(problem, rule, jt.MonteCarlo(trials), thresholds=thresholds)["s"])
    assert np.sum(lifted) > 0
    np.testing.assert_array_equal(found.false_alarm.value, expected.false_alarm.value)
    at = found.thresholds.tolist().index(thresholds[6])
    assert found.false_alarm.value[at] == pytest.approx(stats.binom.cdf(6, 20, 0.5), abs=0.003)


def test_a_nan_after_the_pilot_is_refused_with_its_counts(monkeypatch):
    monkeypatch.setattr(simulation, "LEAST_PILOT", 1)
    monkeypatch.setattr(simulation, "PILOT_PER_ROOT", 1)
    monkeypatch.setattr(Tuning, "current", lambda: ACCELERATOR)
    rule = {"s": lambda x: jnp.where(x[0] == 16, jnp.nan, x[0])}
    with pytest.raises(ValueError, match=r"'s' is NaN at x=\[16, 0\]") as caught:
        jt.evaluate(jt.Problem([0.5, 0.5], [0.5, 0.5], 16), rule, jt.MonteCarlo(10**6))
    assert any(entry.name == "_lifted_over" for entry in caught.traceback)


@pytest.mark.parametrize("seed", range(4))
def test_edges_place_values_as_a_search_does(x64, seed):
    rng = np.random.default_rng(seed)
    anywhere = rng.integers(-(2**63), 2**63 - 1, 300).view(float)
    clumps = [1e6 + rng.normal(size=200) * 1e-7, -np.geomspace(1e-300, 1, 200), rng.normal(size=300), [0, 5e-324]]
    chosen = np.concatenate([anywhere[~np.isnan(anywhere)], *clumps[seed:], [-np.inf, np.inf]])
    at = np.unique(chosen)
    with np.errstate(over="ignore"):
        values = np.concatenate([at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf), [-0.0], *clumps])
    edges = Edges.of(at)
    np.testing.assert_array_equal(jax.jit(Edges.locate)(edges, values), at.searchsorted(values, "right"))
    assert edges.locate(jnp.array([np.nan, -np.nan])).tolist() == [edges.bins - 1] * 2
    assert edges.bins - 1 > len(at)
