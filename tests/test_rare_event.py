"""RareEvent against Exact and closed forms, and the honesty of its intervals."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats as reference
from scipy.special import logsumexp

import jaxtest as jt
from jaxtest.engine import devices, prepare
from jaxtest.engine.rare_event import RareEventWarning, intervals, pilot, proposals, targets
from jaxtest.sources import Hypergeometric

P0, P1 = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])


def run(problem, statistic, method, thresholds=None):
    return jt.evaluate(problem, {"rule": statistic}, method, thresholds=thresholds)["rule"]


def two_sided(x, p0):
    return jnp.abs((x / x.sum() - p0) @ jnp.arange(3))


def covers(estimate, truth):
    return (estimate.log_low <= truth.log_value + 1e-12) & (truth.log_value <= estimate.log_high + 1e-12)


def assert_agrees(estimate, truth, width):
    """Each interval is at most `width` wide, relatively, and the truth is within about four standard errors."""
    assert np.all(estimate.log_high - estimate.log_low <= width)
    assert np.all(np.abs(estimate.log_value - truth.log_value) <= estimate.log_high - estimate.log_low + 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "statistic", "threshold"),
    [
        (jt.Problem(P0, P1, 20000), lambda x: x[2], 7000),  # both errors are far below 1e-308
        (jt.Problem(P0, P1, 300), jt.stats.hoeffding, 0.77),  # 1e-100, on a whole circle
        (jt.Problem(P0, P1, 500), two_sided, 0.35),
        (jt.Problem(P0, P1, 1000), lambda x: x[2] >= 400, 1),  # no slope to climb
        (jt.Problem([0.6, 0.4, 1e-30], P1, 2000), lambda x: jnp.where(x[2] > 0, 2000, x[1]), 1200),  # one rare symbol
        (jt.Problem([0.7, 0.3, 1e-300], [0.6, 0.2, 0.2], 30), lambda x: x[2], 2),
        (jt.Problem([0.7, 0.3, 0], [0.3, 0.3, 0.4], 50), jt.stats.hoeffding, 0.4),
        (jt.Problem(P0, P1, 60, 60), jt.stats.gutman, 0.5),
    ],
)
def test_agrees_with_exact_deep_in_the_tails(problem, statistic, threshold):
    if problem.n > 2000:  # a binomial, for which two symbols will do
        truth = run(jt.Problem([0.8, 0.2], [0.5, 0.5], problem.n), lambda x: x[1], jt.Exact(), threshold)
    else:
        truth = run(problem, statistic, jt.Exact(), threshold)
    result = run(problem, statistic, jt.RareEvent(60_000, seed=1), threshold)
    assert min(truth.false_alarm.log_value, truth.miss.log_value) < np.log(1e-9)
    assert_agrees(result.false_alarm, truth.false_alarm, 0.25)
    assert_agrees(result.miss, truth.miss, 0.25)


def test_the_whole_curve_its_auc_and_moments():
    problem = jt.Problem(P0, [0.4, 0.3, 0.3], 200)
    result = run(problem, jt.stats.hoeffding, jt.RareEvent(100_000))
    truth = run(problem, jt.stats.hoeffding, jt.Exact(), result.thresholds)
    shown = truth.false_alarm.value > 1e-100
    assert np.median((result.false_alarm.log_high - result.false_alarm.log_low)[shown]) < 0.5
    assert covers(result.false_alarm, truth.false_alarm).mean() > 0.85
    assert covers(result.miss, truth.miss).mean() > 0.85
    assert np.all(np.diff(result.false_alarm.value) <= 0)
    assert np.all(np.diff(result.miss.value) >= 0)
    assert result.auc.value == pytest.approx(truth.auc.value, abs=result.auc.high - result.auc.low)
    assert result.auc.high - result.auc.low < 0.01
    np.testing.assert_allclose(result.moments, truth.moments, rtol=0.08)


@pytest.mark.slow
def test_levels_aim_both_proposals():
    problem = jt.Problem(P0, P1, 1500)
    aimed, spread = (run(problem, jt.stats.hoeffding, jt.RareEvent(60_000, levels=at)) for at in ([1e-20], []))
    point = aimed.at_false_alarm(1e-20)
    truth = run(problem, jt.stats.hoeffding, jt.Exact(), point.threshold)
    assert point.false_alarm.value > 0.8e-20
    assert_agrees(point.false_alarm, truth.false_alarm, 0.15)
    at_level = run(problem, jt.stats.hoeffding, jt.Exact()).at_false_alarm(1e-20).miss
    assert_agrees(point.miss, at_level, 0.7)
    wider = spread.at_false_alarm(1e-20).miss
    assert wider.log_high - wider.log_low > 2 * (point.miss.log_high - point.miss.log_low)


def test_an_impossible_event_is_reported_and_left_uncertain():
    with pytest.warns(RareEventWarning, match="effective sample size is too small for the false alarm") as caught:
        result = run(jt.Problem(P0, P1, 30), jt.stats.hoeffding, jt.RareEvent(20_000), [2.0])
    assert caught[0].filename == __file__
    assert result.false_alarm.low == result.false_alarm.value == 0 < result.false_alarm.high < 1e-15


def test_too_few_trials_give_wide_intervals_that_hold():
    problem = jt.Problem(P0, P1, 300)
    with pytest.warns(RareEventWarning):
        result = run(problem, jt.stats.hoeffding, jt.RareEvent(100), [0.05, 0.5])
    assert np.all(covers(result.false_alarm, run(problem, jt.stats.hoeffding, jt.Exact(), [0.05, 0.5]).false_alarm))
    assert np.all(result.false_alarm.high > 100 * result.false_alarm.low)


def of_lumps(x, p0):
    """Hoeffding's statistic on three lumps of symbols, which is large all round a circle in a space of many."""
    return jt.stats.hoeffding(x.reshape(3, -1).sum(axis=1), p0.reshape(3, -1).sum(axis=1))


@pytest.mark.slow
def test_a_ridge_among_many_symbols_is_covered_or_else_reported(monkeypatch):
    problem = jt.Problem(np.repeat(P0, 10) / 10, np.repeat(P1, 10) / 10, 500)
    truth = run(jt.Problem(P0, P1, 500), jt.stats.hoeffding, jt.Exact(), 0.05).false_alarm
    assert_agrees(run(problem, of_lumps, jt.RareEvent(100_000), 0.05).false_alarm, truth, 0.2)
    monkeypatch.setattr(pilot, "MAX_SEARCHED", 0)  # now only one point of the circle has tilts
    with pytest.warns(RareEventWarning):
        blind = run(problem, of_lumps, jt.RareEvent(100_000), 0.05).false_alarm
    assert blind.low < truth.value < blind.high


def test_weights_that_only_one_tilt_reaches_are_not_trusted_however_even():
    log_weights = np.zeros(10_000)
    for log_without, trusted in [(1.0, True), (20.0, False)]:
        kinds = intervals.kinds_of(log_weights, log_weights + log_without, np.log(10_000))
        assert intervals.Side(*logsumexp(kinds, axis=1, keepdims=True)).trusted() == trusted


@pytest.mark.slow
@pytest.mark.parametrize("shuffled", [False, True])
def test_each_component_is_drawn_from_the_density_that_weights_it(shuffled):
    problem = jt.Problem([0.7, 0.25, 0.05], P1, 5, 4)
    with devices.settings():
        bound = prepare(problem.model, {"rule": jt.stats.gutman})["rule"]
        dealt = Hypergeometric(np.array([3, 4, 2]), 5)
        target = targets.Shuffle(bound, dealt) if shuffled else targets.targets_of(problem.model, bound)[0]
        tilts = np.stack([target.laws, target.laws[:, ::-1]])
        proposal = proposals.Proposal(target, tilts, np.stack([0.2 * target.laws, 9 * tilts[1]]), np.array([0.5, 20]))
        for component, shares in enumerate(np.eye(len(proposal.kinds))):
            proposal.shares = shares
            cells, log_excess, _ = proposal.sample((component,), 40_000)
            types, seen = np.unique(cells[..., shuffled | (log_excess == 0)], axis=-1, return_counts=True)
            base = [
                reference.multinomial.pmf(t.T, n, p) for t, n, p in zip(types, target.sizes, target.laws, strict=True)
            ]
            expected = 40_000 * np.prod(base, axis=0) * np.exp(proposal.log_density(types))
            common = expected > 20
            assert seen[common].sum() > 20_000
            assert reference.chi2.sf(((seen - expected) ** 2 / expected)[common].sum(), common.sum()) > 1e-4


@pytest.mark.parametrize("settings", [{"trials": 99}, {"seed": -1}, {"confidence": 95}, {"levels": [0.1, 0]}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        jt.RareEvent(**{"trials": 1000} | settings)


def test_new_laws_and_sizes_compile_nothing(compiled):
    run(jt.Problem(P0, P1, 50), jt.stats.hoeffding, jt.RareEvent(5000))
    compiled.clear()
    run(jt.Problem(P1, [0.5, 0.5, 0], 10**6), jt.stats.hoeffding, jt.RareEvent(9000, seed=3))
    assert compiled == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "problem", "statistic", "threshold"),
    [
        (jt.MonteCarlo, jt.Problem(P0, P1, 20), jt.stats.likelihood_ratio, 0.0),
        (jt.MonteCarlo, jt.Problem(P0, P1, 20), two_sided, 0.4),
        (jt.MonteCarlo, jt.Problem(P0, P1, 20, 20), jt.stats.gutman, 0.15),
        (jt.RareEvent, jt.Problem(P0, P1, 400), jt.stats.likelihood_ratio, 0.0),
        (jt.RareEvent, jt.Problem(P0, P1, 400), two_sided, 0.3),
        (jt.RareEvent, jt.Problem(P0, P1, 200), jt.stats.hoeffding, 0.1),
    ],
)
def test_intervals_cover_the_truth_over_200_seeds(method, problem, statistic, threshold):
    truth = run(problem, statistic, jt.Exact(), threshold)
    results = [run(problem, statistic, method(10_000, seed), threshold) for seed in range(200)]
    for name in ("false_alarm", "miss", "auc"):
        estimates = [getattr(result, name) for result in results]
        assert np.mean([covers(estimate, getattr(truth, name)) for estimate in estimates]) >= 0.9
        assert np.median([estimate.high / estimate.low for estimate in estimates]) < 1.5


@pytest.mark.slow
def test_gutmans_miss_on_five_symbols_scatters_as_its_intervals_say():
    law = np.array([0.4, 0.3, 0.15, 0.1, 0.05])
    miss = functools.partial(run, jt.Problem(law, law[::-1], 200, 200), jt.stats.gutman)
    misses = [miss(jt.RareEvent(50_000, seed), reference.chi2.isf(0.05, 4) / 400).miss[0] for seed in range(20)]
    values, reaches = np.array([(miss.value, (miss.high - miss.low) / 2) for miss in misses]).T
    assert np.all(reaches < 0.15 * values)
    assert 0.5 < 1.96 * values.std(ddof=1) / reaches.mean() < 1.4
