"""RareEvent on tails with many separate modes: its interval may be wide, but never narrow and wrong.

The truths come from dynamic programming over the symbols, which shares nothing with the engine.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats as reference
from scipy.signal import convolve2d

import jaxtest as jt
from jaxtest.engine.rare_event import pilot

pytestmark = pytest.mark.filterwarnings("ignore::jaxtest.engine.rare_event.RareEventWarning")


def nearly_flat(symbols, ripple=0.08):
    weights = 1 + ripple * np.cos(1.9 * np.arange(symbols))
    return weights / weights.sum()


def skewed(symbols):
    """The commonest symbol is four times as likely as the rarest, and they come in no order."""
    weights = np.random.default_rng(symbols).permutation(np.geomspace(1, 4, symbols))
    return weights / weights.sum()


def chance_of_score(weights, scores, least):
    """P(Σ score ≥ least) for independent counts with these `weights` [symbols, n + 1], given that they sum to n."""
    n = weights.shape[1] - 1
    scores = np.broadcast_to(np.minimum(scores, least), weights.shape).astype(int)
    states = np.zeros((least + 1, n + 1))  # by score so far, up to `least`, and by count so far
    states[0, 0] = 1
    for symbol_weights, symbol_scores in zip(weights, scores, strict=True):
        before, states = states, np.zeros_like(states)
        for count, (weight, score) in enumerate(zip(symbol_weights, symbol_scores, strict=True)):
            moved = weight * before[:, : n + 1 - count]
            states[score:least, count:] += moved[: least - score]
            states[least, count:] += moved[least - score :].sum(axis=0)
    return states[least, n] / states[:, n].sum()


def chance(law, n, score, least=1):
    """P(Σ score(count, expected count) ≥ least) for a multinomial sample."""
    counts, expected = np.arange(n + 1), n * law[:, None]
    return chance_of_score(reference.poisson.pmf(counts, expected), score(counts, expected), least)


def is_zero(counts, _):
    return counts == 0


def residual(counts, expected):
    return (counts - expected) / expected**0.5


def absent(x):
    return (x == 0).sum()


def seen_once(x):
    return (x == 1).sum()


def absent_pairs(x):
    return absent(x.reshape(2, -1).sum(axis=0))


def least_count(x):
    return x.min()


def greatest_count(x):
    return x.max()


def largest_residual(x, p0):
    return jnp.abs(residual(x, x.sum() * p0)).max()


def lowest_residual(x, p0):
    return -residual(x, x.sum() * p0).min()


def largest_residual_of_pairs(x, p0):
    return largest_residual(x.reshape(2, -1).sum(axis=0), p0.reshape(2, -1).sum(axis=0))


def neyman_terms(counts, expected):
    """Whole numbers, so that their sum's law can be worked out exactly."""
    return ((counts - expected) ** 2 / (counts + 1e-12) + 1e-7).clip(max=1000) // 1


def negative_power_terms(counts, expected):
    """Cressie and Read's terms at the power -3, as whole numbers."""
    smoothed = counts + 0.5
    return ((expected**3 / smoothed**2 - 3 * expected + 2 * smoothed) / 3 + 1e-7) // 1


def neyman(x, p0):
    return neyman_terms(x, x.sum() * p0).sum()


def negative_power(x, p0):
    return negative_power_terms(x, x.sum() * p0).sum()


def largest_gap(x, train0):
    return jnp.abs(x - train0).max()


def absent_from_x(x, train0):
    return ((x == 0) & (train0 > 0)).sum()


def run(law, n, statistic, method, thresholds):
    problem = jt.Problem(law, nearly_flat(len(law), 0.5), n)
    return jt.evaluate(problem, {"rule": statistic}, method, thresholds=thresholds)["rule"]


def narrow(estimate):
    return estimate.high < 1.5 * estimate.low


def assert_honest(estimate, truth):
    """A narrow interval is off by less than its width, and a wide one holds the truth."""
    close = np.abs(estimate.value - truth) <= estimate.high - estimate.low
    holds = (estimate.low <= truth) & (truth <= estimate.high)
    assert np.all(np.where(narrow(estimate), close, holds)), (estimate, truth)


def assert_narrow_and_right(estimate, truth):
    assert np.all(narrow(estimate)), (estimate, truth)
    assert_honest(estimate, truth)


@pytest.mark.slow
def test_the_truths_agree_with_inclusion_and_exclusion():
    law, n = skewed(6), 90
    sets = (each for size in range(1, 6) for each in itertools.combinations(law, size))
    truth = sum((-1) ** (len(each) + 1) * (1 - sum(each)) ** n for each in sets)
    assert chance(law, n, is_zero) == pytest.approx(truth, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_every_face_is_found_at_several_thresholds(seed):
    law, n = nearly_flat(10), 260
    result = run(law, n, absent, jt.RareEvent(30_000, seed), [1, 2, 3])
    assert_narrow_and_right(result.false_alarm, [chance(law, n, is_zero, least) for least in (1, 2, 3)])


@pytest.mark.slow
def test_the_miss_is_audited_too():
    law, n = nearly_flat(10), 300
    problem = jt.Problem(skewed(10), law, n)
    methods = (jt.RareEvent(20_000, seed) for seed in range(6))
    misses = [jt.evaluate(problem, {"rule": least_count}, each, thresholds=[1])["rule"].miss for each in methods]
    for miss in misses:
        assert_honest(miss, chance(law, n, is_zero))
    assert sum(narrow(miss[0]) for miss in misses) >= 4  # about one seed in twenty is wide


@pytest.mark.slow
def test_modes_that_could_not_be_added_widen_the_interval(monkeypatch):
    monkeypatch.setattr(pilot, "ROUNDS", 0)
    law, n = nearly_flat(10), 260
    with pytest.warns(jt.RareEventWarning, match="false alarm"):
        estimate = run(law, n, absent, jt.RareEvent(30_000), [2]).false_alarm
    truth = chance(law, n, is_zero, 2)
    assert estimate.value < truth / 2
    assert estimate.low < truth < estimate.high


@pytest.mark.slow
def test_with_no_audit_only_what_the_true_law_reaches_is_trusted(monkeypatch):
    monkeypatch.setattr(pilot, "MAX_SEARCHED", 0)
    law, n = nearly_flat(10), 60
    estimate = run(law, n, absent, jt.RareEvent(50_000), [1, 3]).false_alarm
    assert narrow(estimate).tolist() == [True, False]
    assert_honest(estimate, [chance(law, n, is_zero, least) for least in (1, 3)])


def summed(statistic, score, thresholds):
    """A region for a statistic that is the sum of the symbols' scores."""
    return statistic, thresholds, lambda law, n, threshold: chance(law, n, score, threshold)


def largest(statistic, score, thresholds):
    """A region for a statistic that is the largest of the symbols' scores."""
    return statistic, thresholds, lambda law, n, threshold: chance(law, n, lambda *of: score(*of) >= threshold)


def paired(statistic, region):
    """`region` for a statistic that first adds the symbols together in pairs."""
    _, thresholds, truth = region
    return statistic, thresholds, lambda law, n, threshold: truth(law.reshape(2, -1).sum(axis=0), n, threshold)


REGIONS = {
    "absent": summed(absent, is_zero, [1, 2, 3]),
    "seen once": summed(seen_once, lambda counts, _: counts == 1, [1, 2]),
    "Neyman": summed(neyman, neyman_terms, [120, 400]),
    "negative power": summed(negative_power, negative_power_terms, [300]),
    "greatest count": largest(greatest_count, lambda counts, _: counts, [100]),
    "lowest residual": largest(lowest_residual, lambda *of: -residual(*of), [4.71]),
    "largest residual": largest(largest_residual, lambda *of: abs(residual(*of)), [6.07, 8.53]),
}
REGIONS["absent pairs"] = paired(absent_pairs, summed(absent, is_zero, [1, 2]))
REGIONS["residual of pairs"] = paired(largest_residual_of_pairs, REGIONS["largest residual"])


@pytest.mark.slow
@pytest.mark.parametrize("name", REGIONS)
def test_a_panel_of_hard_regions(name):
    statistic, thresholds, truth = REGIONS[name]
    cases = [(skewed(10), 100_000), (nearly_flat(10), 20_000), (nearly_flat(24), 50_000)]
    for seed, (law, trials) in enumerate(cases):
        n = 25 * len(law)
        estimate = run(law, n, statistic, jt.RareEvent(trials, seed), thresholds).false_alarm
        assert_honest(estimate, [truth(law, n, threshold) for threshold in thresholds])
        assert narrow(estimate[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["absent", "Neyman", "largest residual"])
def test_a_run_long_enough_to_drop_tilts_keeps_every_mode(name):
    statistic, thresholds, truth = REGIONS[name]
    law, n = skewed(10), 250
    estimate = run(law, n, statistic, jt.RareEvent(pilot.LONG_RUN), thresholds).false_alarm
    assert_narrow_and_right(estimate, [truth(law, n, threshold) for threshold in thresholds])


@pytest.mark.slow
@pytest.mark.parametrize("method", [jt.RareEvent(50_000), jt.RareEvent(50_000, levels=[1e-9])])
@pytest.mark.parametrize("thresholds", [None, [3]])
def test_the_curve_is_honest_where_nobody_asked(method, thresholds):
    law, n = skewed(10), 400
    curve = run(law, n, absent, method, thresholds).curve
    shown = (curve.thresholds > 0) & (curve.thresholds <= 5)
    truths = [chance(law, n, is_zero, int(least)) for least in np.ceil(curve.thresholds[shown])]
    estimate = curve.false_alarm[shown]
    kept = narrow(estimate)
    assert kept.any()
    assert_honest(estimate[kept], np.array(truths)[kept])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_largest_gap_between_two_samples(seed):
    law, n, gap = nearly_flat(10), 50, 24
    counts = np.arange(n + 1)
    apart = np.abs(counts[:, None] - counts) >= gap
    states = np.zeros((2, n + 1, n + 1))  # by whether a gap was seen, and by both counts so far
    states[0, 0, 0] = 1
    for expected in n * law:
        weights = np.outer(*[reference.poisson.pmf(counts, expected)] * 2)
        seen = convolve2d(states[1], weights) + convolve2d(states[0], weights * apart)
        states = np.stack([convolve2d(states[0], weights * ~apart), seen])[:, : n + 1, : n + 1]
    problem = jt.Problem(law, skewed(10), n, n)
    result = jt.evaluate(problem, {"rule": largest_gap}, jt.RareEvent(50_000, seed), thresholds=[gap])["rule"]
    assert_narrow_and_right(result.false_alarm, states[1, n, n] / states[:, n, n].sum())


@pytest.mark.slow
@pytest.mark.parametrize("empty", [1, 2])
def test_a_permutation_test_of_absent_symbols(empty):
    pooled = np.array([44, 41, 47, 40, 45, 42, 46, 43, 41, 48])
    x = np.where(np.arange(10) < empty, 0, pooled // 2)
    counts = np.arange(x.sum() + 1)
    truth = chance_of_score(reference.binom.pmf(counts, pooled[:, None], 0.5), counts == 0, empty)
    assert_narrow_and_right(jt.p_value(absent_from_x, jt.RareEvent(50_000), x=x, train0=pooled - x), truth)
