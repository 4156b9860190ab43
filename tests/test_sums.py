"""The route for sums over symbols, against plain enumeration and against counting in whole numbers."""

import functools
import inspect
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln, rel_entr
from scipy import stats as reference

import jaxtest as jt
from jaxtest.engine import prepare, rare_event, tails
from jaxtest.engine.sums.terms import is_sum

WEIGHTS = np.array([0.3, -1.0, 2.0, 0.7])


def pearson(x, p0):
    expected = x.sum() * p0
    return ((x - expected) ** 2 / jnp.where(p0 > 0, expected, 1)).sum()


def neyman(x, p0):
    return ((x - x.sum() * p0) ** 2 / (x + 1e-5)).sum()


SUMS = {
    "hoeffding": jt.stats.hoeffding,
    "likelihood_ratio": jt.stats.likelihood_ratio,
    "variation": jt.stats.variation,
    "gutman": jt.stats.gutman,
    "pearson": pearson,
    "neyman": neyman,
    "collisions": jt.stats.collisions,
    "unseen": jt.stats.unseen,
    "singletons": jt.stats.singletons,
    "variation_from_p0": jt.stats.variation_from_p0,
    "reversed divergence": lambda x, p0: rel_entr(p0, x / x.sum()).sum(),
    "product": lambda x: 3 - (x @ WEIGHTS) / 7,
    "smoothed": lambda x, p0: -(p0 * jnp.log((x + 0.5) / (x + 0.5).sum())).sum(),
    "two sums": lambda x, train0: gammaln(x + 1).sum() - 0.1 * jnp.abs(x - train0).sum(),
    "bayes_ratio": jt.stats.bayes_ratio,
}
OTHERS = {
    "largest": lambda x: x.max(),
    "running": lambda x: jnp.abs(jnp.cumsum(x) - 5).sum(),
    "neighbours": lambda x: (x[1:] * x[:-1]).sum(),
    "reversed": lambda x: (x * x[::-1]).sum(),
    "squared sum": lambda x: (x @ WEIGHTS) ** 2,
    "ratio of sums": lambda x: (x**2).sum() / (x @ WEIGHTS),
    "over a sum": lambda x: 1 / (x**2).sum(),
    "centred on a weighted sum": lambda x: ((x - x @ WEIGHTS) ** 2).sum(),
    "normalised by a weighted sum": lambda x: (x**2 / (x * WEIGHTS).sum()).sum(),
    "rounded": lambda x: jnp.floor((x**2).sum() / 3),
    "whole": lambda x: ((x**2).sum() / 3).astype(int),
    "narrow": lambda x: (x.astype(jnp.float32) ** 2).sum(),
    "logical product": lambda x: ((x > 2) @ (x > 1)) * 1.0,
    "wrapping": lambda x: (x % 16).astype(jnp.int8).sum(dtype=jnp.int8) * 1.0,
    "size": lambda x: x.sum(),
    "stein": jt.stats.stein,
}


@pytest.mark.parametrize("name", SUMS | OTHERS)
def test_the_trace_shows_what_is_a_sum(name):
    model = jt.Problem(jt.laws.zipf(4), jt.laws.uniform(4), 9, 9).model
    assert is_sum(model, prepare(model, {name: (SUMS | OTHERS)[name]})[name]) == (name in SUMS)


def random_case(name, seed):
    """A small problem, with a zero in p0, in p1 or in neither, and thresholds on and between its values."""
    rng = np.random.default_rng([seed, len(name)])
    p0, p1 = rng.integers(1, 6, (2, 4)) * 1.0
    (p0, p1, p1.copy())[seed % 3][rng.integers(4)] = 0
    most = {"bayes_ratio": 6, "variation": 14, "gutman": 14, "two sums": 14}.get(name, 60)
    n, n_train = rng.integers(most // 3, most, 2)
    problem = jt.Problem(p0 / p0.sum(), p1 / p1.sum(), n, n_train)
    rule = {name: SUMS[name]}
    curve = jt.evaluate(problem, rule, jt.Exact())[name].thresholds[1:-1]
    samples = {"x": rng.multinomial(n, rng.dirichlet(np.full(4, 2)) * (p0 > 0) / 1.0000001, 3)}
    samples |= {
        each: rng.multinomial(n_train, law, 3) for each, law in (("train0", problem.p0), ("train1", problem.p1))
    }
    values = [score(SUMS[name], problem, {k: v[index] for k, v in samples.items()}) for index in range(3)]
    thresholds = np.append(np.quantile(curve, [0, 0.03, 0.4, 0.9, 1], method="lower"), values)
    thresholds = np.unique(thresholds[np.isfinite(thresholds)])
    return problem, rule, thresholds, jt.evaluate(problem, rule, jt.Exact(), thresholds=thresholds)[name]


def score(statistic, problem, samples):
    given = {name: counts * 1.0 for name, counts in samples.items()} | {"p0": problem.p0, "p1": problem.p1}
    with jax.enable_x64(True):
        return float(
            statistic(**{name: given[name] for name in inspect.signature(statistic).parameters if name in given})
        )


@pytest.fixture
def only_sums(monkeypatch):
    def refuse(*_):
        raise ValueError("no enumeration")

    def start():
        monkeypatch.setattr(jt.Exact, "charge", refuse)
        monkeypatch.setattr(rare_event, "FEWEST_SUMMED", 2)
        monkeypatch.setattr(rare_event, "MOST_SEARCHED", 0)
        monkeypatch.setattr(tails, "TYPES_PER_BRACKET", 1e-9)
        monkeypatch.setattr(tails, "TABLES_PER_BRACKET", 1e-9)

    return start


def assert_holds(estimate, truth, widening=0):
    margin = widening * (estimate.high - estimate.low) + 1e-9 * np.minimum(truth, 1 - truth + 1e-6)
    assert np.all((estimate.low - margin <= truth) & (truth <= estimate.high + margin)), (estimate, truth)


@pytest.mark.filterwarnings("ignore::jaxtest.RareEventWarning")
@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=[pytest.mark.slow] * (name != "collisions"))
        for name in SUMS
        for seed in range(3)
        # Exact refuses these two: one is always infinite under p1, and the other's largest value has no narrow bracket.
        if (name, seed) not in {("reversed divergence", 1), ("neyman", 1)}
    ],
)
def test_both_methods_agree_with_enumeration(only_sums, name, seed):
    problem, rule, thresholds, expected = random_case(name, seed)
    only_sums()
    listed = jt.evaluate(problem, rule, jt.Exact(), thresholds=thresholds)[name]
    sampled = jt.evaluate(problem, rule, jt.RareEvent(20_000, seed), thresholds=thresholds)[name]
    assert (listed.route, sampled.route, expected.route) == ("sum", "sum", "general")
    for error in "false_alarm", "miss", "auc":
        truth = getattr(expected, error).value
        assert_holds(getattr(listed, error), truth)
        assert_holds(getattr(sampled, error), truth, widening=0.5)
    for error in "false_alarm", "miss":
        np.testing.assert_allclose(getattr(listed, error).value, getattr(expected, error).value, rtol=1e-3)
    np.testing.assert_allclose(listed.moments, expected.moments, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("statistic", [jt.stats.fisher, jt.stats.gutman, jt.stats.variation])
def test_permutation_tests_agree_with_enumeration(only_sums, statistic):
    x, train0 = (
        [[9, 0, 14, 3, 20], [5, 5, 5, 5, 5], [30, 0, 0, 1, 0]],
        [[20, 0, 6, 11, 4], [5, 5, 5, 5, 5], [0, 9, 8, 7, 6]],
    )
    expected = jt.p_value(statistic, jt.Exact(), x=x, train0=train0).value
    only_sums()
    assert_holds(jt.p_value(statistic, jt.Exact(), x=x, train0=train0), expected)
    assert_holds(jt.p_value(statistic, jt.RareEvent(50_000), x=x, train0=train0), expected, widening=0.5)


@functools.cache
def chances_of_unseen(size, n):
    """The exact chance that k or more of `size` equally likely symbols are unseen, for each k."""
    stirling = [1] + [0] * n
    for _ in range(n):
        stirling = [0] + [seen * stirling[seen] + stirling[seen - 1] for seen in range(1, n + 1)]
    ways = np.cumsum([count * math.perm(size, seen) for seen, count in enumerate(stirling)])
    return {size - seen: float(Fraction(total, size**n)) for seen, total in enumerate(ways)}


def test_unseen_symbols_among_hundreds():
    problem, thresholds = jt.Problem(jt.laws.uniform(400), n=150), [260, 275, 300, 350]
    truth = [chances_of_unseen(400, 150)[each] for each in thresholds]
    listed = jt.evaluate(problem, {"u": jt.stats.unseen}, jt.Exact(), thresholds=thresholds)["u"]
    assert np.all((listed.false_alarm.low <= truth) & (truth <= listed.false_alarm.high))
    np.testing.assert_allclose(listed.false_alarm.high, listed.false_alarm.low, rtol=1e-6)
    assert listed.moments[0].mean == pytest.approx(400 * (1 - 1 / 400) ** 150, rel=1e-12)
    assert jt.Result.from_arrays(problem, listed.to_arrays()).route == "sum"


@pytest.mark.slow
def test_intervals_cover_over_two_hundred_seeds():
    problem, thresholds = jt.Problem(jt.laws.uniform(40), n=60), [9, 14, 25]
    truth = np.array([chances_of_unseen(40, 60)[each] for each in thresholds])
    methods = (jt.RareEvent(10_000, seed) for seed in range(200))
    found = [
        jt.evaluate(problem, {"u": jt.stats.unseen}, method, thresholds=thresholds)["u"].false_alarm
        for method in methods
    ]
    assert np.mean([(each.low <= truth) & (truth <= each.high) for each in found], axis=0).min() >= 0.93
    assert np.max([each.high / each.low for each in found]) < 1.4


@pytest.mark.slow
def test_the_whole_curve_and_a_level_against_the_binomial():
    size, n = 60, 900
    p1 = jt.laws.from_weights(np.tile([3, 1], size // 2))
    problem, rule = jt.Problem(jt.laws.uniform(size), p1, n), {"even": lambda x: x @ np.tile([1.0, 0.0], size // 2)}
    whole = jt.evaluate(problem, rule, jt.RareEvent(400_000))["even"]
    least = np.ceil(whole.thresholds[1:-1])
    for found, truth in (
        (whole.false_alarm[1:-1], reference.binom.sf(least - 1, n, 0.5)),
        (whole.miss[1:-1], reference.binom.cdf(least - 1, n, 0.75)),
    ):
        assert_holds(found, truth, widening=0.5)
        assert np.all((found.high < 2 * found.low)[truth > 1e-100])
    point = jt.evaluate(problem, rule, jt.RareEvent(100_000, levels=[1e-12]))["even"].at_false_alarm(1e-12)
    assert_holds(point.miss, reference.binom.cdf(reference.binom.isf(1e-12, n, 0.5), n, 0.75))
    assert point.miss.high < 3 * point.miss.low


@pytest.mark.slow
def test_three_samples_on_thirty_symbols():
    problem = jt.Problem(jt.laws.zipf(30, 0.5), jt.laws.zipf(30, 0.2), 100, 100)
    rule, thresholds = {"g": jt.stats.gutman_difference}, [0.1, 0.62]
    plain = jt.evaluate(problem, rule, jt.MonteCarlo(10**6), thresholds=thresholds)["g"].false_alarm[0]
    found = jt.evaluate(problem, rule, jt.RareEvent(500_000), thresholds=thresholds)["g"].false_alarm
    assert_holds(found[0], plain.value, widening=0.5)
    assert found.value[1] < 1e-20
    assert found.high[1] - found.low[1] < 0.2 * found.value[1]


@pytest.mark.slow
def test_an_exact_curve_and_its_levels_on_a_lattice():
    size, n = 60, 300
    p1 = jt.laws.from_weights(np.tile([3, 2], size // 2))
    problem, rule = jt.Problem(jt.laws.uniform(size), p1, n), {"even": lambda x: x @ np.tile([1.0, 0.0], size // 2)}
    whole = jt.evaluate(problem, rule, jt.Exact())["even"]
    least = np.ceil(whole.thresholds[1:-1] - 1e-9)
    np.testing.assert_allclose(whole.false_alarm.value[1:-1], reference.binom.sf(least - 1, n, 0.5), rtol=1e-6)
    np.testing.assert_allclose(whole.miss.value[1:-1], reference.binom.cdf(least - 1, n, 0.6), rtol=1e-6)
    assert whole.false_alarm.value[1:-1].min() < 1e-50
    for level in 0.05, 1e-9:
        miss = jt.evaluate(problem, rule, jt.Exact(levels=[level]))["even"].at_false_alarm(level).miss
        truth = reference.binom.cdf(reference.binom.isf(level, n, 0.5), n, 0.6)
        np.testing.assert_allclose([miss.low, miss.high], truth, rtol=1e-6)


@pytest.mark.slow
def test_a_level_off_any_lattice_agrees_with_enumeration(only_sums):
    problem, rule = jt.Problem([0.1, 0.2, 0.3, 0.4], [0.15, 0.25, 0.3, 0.3], 200), {"h": jt.stats.hoeffding}
    expected = jt.evaluate(problem, rule, jt.Exact(levels=[1e-3]))["h"]
    only_sums()
    found = jt.evaluate(problem, rule, jt.Exact(levels=[1e-3]))["h"]
    miss = found.at_false_alarm(1e-3).miss
    assert_holds(miss, expected.at_false_alarm(1e-3).miss.value)
    assert miss.high < 1.005 * miss.low
    assert_holds(found.auc, expected.auc.value)


@pytest.mark.slow
def test_a_die_and_a_large_table_match_other_programs():
    # XNomial's xmulti and R's fisher.test give these.
    die = jt.p_value(jt.stats.hoeffding, jt.Exact(), x=[25, 41, 30, 44, 27, 33], p0=jt.laws.uniform(6))
    table = jt.p_value(jt.stats.fisher, jt.Exact(), x=[14, 400, 362, 230, 31], train0=[3, 770, 505, 180, 15])
    np.testing.assert_allclose([die.value, table.value], [0.125868, 5.19187e-18], rtol=1e-5)
    assert max(die.high / die.low, table.high / table.low) < 1.001


@pytest.mark.parametrize("thresholds", [None, 0.1])
def test_what_is_out_of_reach_is_refused(thresholds):
    with pytest.raises(ValueError, match="Use MonteCarlo, or RareEvent"):
        jt.evaluate(jt.Problem(jt.laws.zipf(100), n=1000), {"h": jt.stats.hoeffding}, jt.Exact(), thresholds=thresholds)


EVEN = np.tile([1.0, 0.0], 10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxtest.RareEventWarning")  # of the other error, which is 0
@pytest.mark.parametrize("method", [jt.RareEvent(50_000), jt.Exact()], ids=["RareEvent", "Exact"])
def test_a_small_error_beside_values_that_are_nearly_always_infinite(method):
    lacking, other = np.append(jt.laws.uniform(19), 0), np.append(0.8 * jt.laws.uniform(19), 0.2)
    rule = {"ratio": jt.stats.likelihood_ratio}
    miss = jt.evaluate(jt.Problem(lacking, other, 100), rule, method, thresholds=0)["ratio"].miss
    false_alarm = jt.evaluate(jt.Problem(other, lacking, 100), rule, method, thresholds=0)["ratio"].false_alarm
    for found in miss, false_alarm:
        assert_holds(found, 0.8**100, widening=0.5)
        assert found.high < 1.2 * found.low


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "scale"), [(1e10, 1), (0, 1e200), (0, 1e-120), (1, 1e-9)])
def test_any_offset_and_scale(offset, scale):
    rule, threshold = {"s": lambda x: offset + scale * (x @ EVEN)}, offset + scale * 89.5
    found = jt.evaluate(jt.Problem(jt.laws.uniform(20), n=100), rule, jt.RareEvent(10**5), thresholds=threshold)["s"]
    assert_holds(found.false_alarm, reference.binom.sf(89, 100, 0.5), widening=0.5)
    assert found.false_alarm.high < 1.3 * found.false_alarm.low


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxtest.RareEventWarning")
@pytest.mark.parametrize("method", [jt.RareEvent(1000), jt.Exact()], ids=["RareEvent", "Exact"])
def test_thresholds_beyond_every_value(method):
    problem, thresholds = jt.Problem(jt.laws.uniform(60), n=100), [-np.inf, -1e308, -1, 101, 1e308, np.inf]
    found = jt.evaluate(problem, {"s": lambda x: x @ np.tile(EVEN, 3)}, method, thresholds=thresholds)["s"]
    np.testing.assert_array_equal(found.false_alarm.value, [1, 1, 1, 0, 0, 0])
    assert np.all(found.false_alarm.high - found.false_alarm.low < 1e-15)


@pytest.mark.slow
def test_a_tiny_auc_is_inside_its_interval():
    problem = jt.Problem(jt.laws.uniform(20), jt.laws.from_weights(1 + 30 * (1 - EVEN)), 100)
    found = jt.evaluate(problem, {"s": lambda x: x @ EVEN}, jt.RareEvent(10**5), thresholds=[5, 20, 30])["s"].auc
    counts = np.arange(101)
    null, other = reference.binom(100, 0.5), reference.binom(100, 1 / 32)
    truth = null.pmf(counts) @ (other.sf(counts) + other.pmf(counts) / 2)
    assert found.low <= truth <= found.high


@pytest.mark.slow
def test_a_tie_at_0_between_terms_that_are_mostly_not_0():
    problem, rule = jt.Problem(jt.laws.uniform(18), n=20), {"s": lambda x: -(x == 0).sum() / 3}
    found = jt.evaluate(problem, rule, jt.Exact(), thresholds=0)["s"].false_alarm
    assert_holds(found, 1 - chances_of_unseen(18, 20)[1])
    assert found.high < 1.001 * found.low
