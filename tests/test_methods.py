"""What every method must do, whichever way it finds a distribution."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from checkpoints import Saves
from scipy import stats as reference

import jaxtest as jt

P0, P1 = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
METHODS = [jt.MonteCarlo(20_000), jt.Exact(), jt.RareEvent(20_000)]
every_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)
pytestmark = pytest.mark.filterwarnings("ignore::jaxtest.engine.rare_event.RareEventWarning")


def run(problem, statistic, method, **options):
    return jt.evaluate(problem, {"rule": statistic}, method, **options)["rule"]


def assert_holds(estimate, truth):
    """The truth is within about four standard errors, and those are small."""
    width = estimate.high - estimate.low
    assert np.all(np.abs(estimate.value - truth) <= width + 1e-12)
    assert np.all(width < 0.05)


def first(x):
    return x[0]


@every_method
def test_errors_auc_and_moments_of_a_binomial(method):
    counts, thresholds = np.arange(13), np.array([7, 2, 4.5])
    null, alternative = (reference.binom(12, law[0]) for law in (P1, P0))
    result = run(jt.Problem(P1, P0, 12), first, method, thresholds=thresholds)
    np.testing.assert_array_equal(result.thresholds, thresholds)
    assert_holds(result.false_alarm, null.sf(np.ceil(thresholds) - 1))
    assert_holds(result.miss, alternative.cdf(np.ceil(thresholds) - 1))
    assert_holds(result.auc, alternative.pmf(counts) @ (null.cdf(counts) - null.pmf(counts) / 2))
    np.testing.assert_allclose(result.moments, [(*law.stats(), 0, 0) for law in (null, alternative)], rtol=0.06)


@every_method
@pytest.mark.parametrize(
    ("p0", "p1", "n", "statistic", "false_alarm", "miss", "auc"),
    [
        ([1.0], [1.0], 5, jt.stats.hoeffding, [1, 1, 0, 0], [0, 0, 1, 1], 0.5),
        (P0, P1, 1, jt.stats.hoeffding, [1, 1, 0.5, 0], [0, 0, 0.2, 1], 0.695),
        (P0, P0, 9, jt.stats.likelihood_ratio, [1, 1, 0, 0], [0, 0, 1, 1], 0.5),
        ([0.5, 0.5, 0], [0, 0, 1], 9, jt.stats.likelihood_ratio, [1, 0, 0, 0], [0, 0, 0, 0], 1),
        (P0, P1, 9, lambda: 3.0, [1, 1, 1, 0], [0, 0, 0, 1], 0.5),
        (P0, P1, 9, lambda x: jnp.inf, [1, 1, 1, 1], [0, 0, 0, 0], 0.5),
        (P0, P1, 1, lambda x: jnp.where(x[0], -jnp.inf, jnp.inf), [1, 0.5, 0.5, 0.5], [0, 0.2, 0.2, 0.2], 0.65),
    ],
)
def test_degenerate_problems(method, p0, p1, n, statistic, false_alarm, miss, auc):
    result = run(jt.Problem(p0, p1, n), statistic, method, thresholds=[-np.inf, 0, 0.8, np.inf])
    assert_holds(result.false_alarm, false_alarm)
    assert_holds(result.miss, miss)
    assert_holds(result.auc, auc)


@every_method
def test_randomising_a_constant_meets_the_level(method):
    point = run(jt.Problem(P0, P1, 7), lambda x: 3.0, method).at_false_alarm(0.05, randomized=True)
    assert (point.false_alarm.value, point.miss.value) == pytest.approx((0.05, 0.95))


@every_method
def test_nan_is_an_error_only_where_it_can_happen(method):
    def rule(x):
        return jnp.where((x[0] == 1) & (x[1] == 2), jnp.nan, x[0])

    with pytest.raises(ValueError, match=r"statistic 'rule' is NaN at x=\[1, 2, 3\]"):
        run(jt.Problem(P0, P1, 6), rule, method)
    assert_holds(run(jt.Problem([0.5, 0, 0.5], [0, 0.5, 0.5], 6), rule, method).auc, 0.5**7)


@every_method
def test_a_training_sample_that_is_too_short_is_named_as_the_cause(method):
    with pytest.raises(ValueError, match="training sample has a size of 1; it needs 2"):
        run(jt.Problem(P0, P1, 5, (4, 1)), jt.stats.squared_distance, method)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [jt.MonteCarlo(10**6, 5), jt.Exact(), jt.RareEvent(70_000, 2**70)], ids=lambda each: type(each).__name__
)
def test_a_result_depends_on_the_seed_alone_and_survives_a_restart(monkeypatch, method):
    problem, whole, fractions = jt.Problem(P0, P1, 1100), Saves(), []
    monkeypatch.setenv("JAXTEST_THREADS", "1")
    alone = run(problem, jt.stats.hoeffding, method, checkpoint=whole, progress=fractions.append).to_arrays()
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    np.testing.assert_equal(jt.Result.from_arrays(problem, alone).to_arrays(), alone)

    monkeypatch.setenv("JAXTEST_THREADS", "3")
    together = jt.evaluate(problem, {"other": first, "renamed": jt.stats.hoeffding}, method)
    np.testing.assert_equal(together["renamed"].to_arrays(), alone)

    stopped = Saves(stop=1)
    with pytest.raises(KeyboardInterrupt):
        run(problem, jt.stats.hoeffding, method, checkpoint=stopped)
    np.testing.assert_equal(run(problem, jt.stats.hoeffding, method, checkpoint=stopped).to_arrays(), alone)
    assert stopped.count == whole.count

    if hasattr(method, "seed"):
        other = run(problem, jt.stats.hoeffding, dataclasses.replace(method, seed=method.seed + 2**32))
        assert other.moments[0].mean != alone["moments"][0, 0]


@every_method
def test_training_samples_follow_train_laws(method):
    laws = [0.1, 0.1, 0.8], [0.7, 0.3, 0.0]
    problem = jt.Problem(P0, P1, 6, (5, 4), train_laws=laws)
    result = run(problem, lambda x, train0, train1: x[0] + train0[0] - train1[0], method, thresholds=[0.5])
    x, train0, train1 = np.ogrid[:7, :6, :5]
    training = reference.binom.pmf(train0, 5, 0.1) * reference.binom.pmf(train1, 4, 0.7)
    decides = x + train0 - train1 >= 1
    assert_holds(result.false_alarm, np.sum(reference.binom.pmf(x, 6, 0.5) * training * decides))
    assert_holds(result.miss, np.sum(reference.binom.pmf(x, 6, 0.2) * training * ~decides))


@every_method
def test_without_p1_there_are_false_alarms_and_no_misses(method):
    problem = jt.Problem(P0, n=12, n_train=(4, 0))
    result = run(problem, lambda x, train0: x[0] + train0[0], method, thresholds=[8, 11])
    assert_holds(result.false_alarm, reference.binom.sf([7, 10], 16, 0.5))
    assert np.isnan([*result.miss.value, *result.miss.high, result.auc.value, result.moments[1].mean]).all()
    point = result.at_false_alarm(0.05)
    assert 11 < point.threshold <= 12
    assert np.isnan(point.miss.value)
    with pytest.raises(ValueError, match="p1"):
        run(problem, jt.stats.likelihood_ratio, method)


@pytest.mark.parametrize(
    ("laws", "message"),
    [
        ([P0], "a pair of laws"),
        (P0[:2], "a pair of laws"),
        ([P0, [0.5, 0.5]], "same length"),
        ([P0, 2 * P1], "sum to 1"),
    ],
)
def test_bad_train_laws_are_named(laws, message):
    with pytest.raises(ValueError, match=f"train_laws.*{message}"):
        jt.Problem(P0, P1, 5, 5, train_laws=laws)
