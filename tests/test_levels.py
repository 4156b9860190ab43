"""The miss at a level: its interval covers the true one, under every method."""

import numpy as np
import pytest
from scipy import special, stats

import jaxtest as jt
from jaxtest.engine.exact import passes
from jaxtest.estimates import Frequency

P0, P1 = np.array([0.45, 0.35, 0.2]), np.array([0.3, 0.4, 0.3])
LEVELS = 0.05, 0.01, 1e-3, 1e-4


def run(problem, method, statistic=jt.stats.hoeffding):
    return jt.evaluate(problem, {"rule": statistic}, method)["rule"]


def true_miss(n, level, randomized=False):
    """Of Hoeffding's test between P0 and P1, by sorting every type."""
    first, second = np.triu_indices(n + 1)
    x = np.column_stack([first, second - first, n - second])
    _, group = np.unique(special.rel_entr(x / n, P0).sum(axis=1).round(12), return_inverse=True)
    null, alternative = (np.bincount(group, stats.multinomial.pmf(x, n, law)) for law in (P0, P1))
    false_alarms, misses = np.append(0, np.cumsum(null[::-1])), np.append(0, np.cumsum(alternative))[::-1]
    return np.interp(level, false_alarms, misses) if randomized else misses[false_alarms <= level][-1]


def coverage(n, methods):
    """The share of intervals that hold the truth, and their median width over it, [levels, randomized]."""
    truths = np.array([[true_miss(n, level, each) for each in (False, True)] for level in LEVELS])
    results = [run(jt.Problem(P0, P1, n), method) for method in methods]
    misses = [r.at_false_alarm(level, randomized=each).miss for r in results for level in LEVELS for each in (0, 1)]
    low, high = np.reshape([(miss.low, miss.high) for miss in misses], (-1, *truths.shape, 2)).transpose(3, 0, 1, 2)
    return ((low <= truths) & (truths <= high)).mean(axis=0), np.median(high - low, axis=0) / truths


@pytest.mark.slow
@pytest.mark.parametrize("n", [25, 250])
def test_monte_carlo_covers_over_200_seeds(n):
    held, widths = coverage(n, [jt.MonteCarlo(50_000, seed) for seed in range(200)])
    assert held.min() >= 0.93
    assert widths[0].max() < 0.6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxtest.RareEventWarning")
def test_rare_event_covers_over_200_seeds():
    held, widths = coverage(250, [jt.RareEvent(10_000, seed, levels=LEVELS) for seed in range(200)])
    assert held.min() >= 0.9
    assert widths.max() < 0.5


def test_a_level_out_of_the_trials_reach_gives_only_a_bound():
    result = run(jt.Problem(P0, P1, 250), jt.MonteCarlo(10_000))
    miss = result.at_false_alarm(1e-8).miss
    assert 0 < miss.low < true_miss(250, 1e-8) < miss.high == 1
    assert [result.resolves(level) for level in (1e-8, 3e-4, 4e-4, 0.05)] == [False, False, True, True]


def test_a_level_that_no_threshold_meets_is_resolved():
    result = run(jt.Problem([0.2, 0.8], [0.6, 0.4], 1), jt.MonteCarlo(1000), lambda x: 1 / x[1])
    assert result.resolves(0.01)
    assert result.at_false_alarm(0.01).miss.low == 1


@pytest.mark.parametrize("most_opened", [10**6, 3])
def test_exact_brackets_a_level_on_a_coarse_curve_and_lands_on_one_that_it_is_given(monkeypatch, most_opened):
    monkeypatch.setattr(passes, "MAX_DISTINCT", 10)
    monkeypatch.setattr(passes, "MOST_OPENED", most_opened)
    problem, levels = jt.Problem(P0, P1, 700), (1e-12, 1e-25)
    coarse, aimed = run(problem, jt.Exact()), run(problem, jt.Exact(levels=levels))
    for level, randomized in [(levels[0], False), (levels[1], False), (levels[1], True)]:
        bracket, miss = (each.at_false_alarm(level, randomized=randomized).miss for each in (coarse, aimed))
        assert miss.low == miss.high == pytest.approx(true_miss(700, level, randomized), rel=1e-9)
        assert bracket.low < bracket.high
        assert bracket.low * (1 - 1e-9) <= miss.value <= bracket.high * (1 + 1e-9)
    assert aimed.auc.value == pytest.approx(coarse.auc.value, abs=coarse.auc.high - coarse.auc.low)


@pytest.mark.parametrize(("n", "settings"), [(250, {"width": 0.02}), (25, {"width": 0.05, "relative": True})])
def test_a_width_goes_by_the_interval_at_the_level(n, settings):
    result = run(jt.Problem(P0, P1, n), jt.MonteCarlo(10**8, levels=1e-3, **settings))
    miss = result.at_false_alarm(1e-3).miss
    assert miss.high - miss.low <= settings["width"] * (miss.value if "relative" in settings else 1)
    assert miss.low <= true_miss(n, 1e-3) <= miss.high
    assert result.trials < 3e7


@pytest.mark.parametrize("trials", [10**4, 2 * 10**8, 10**10, 10**13])
def test_clopper_pearson_ends_have_their_tails_where_scipys_inverse_fails(trials):
    hits = np.array([1, 2, 999, 1000, 1001, 5000])
    found, rest = Frequency(hits, trials, 0.95), Frequency(trials - hits, trials, 0.95)
    np.testing.assert_allclose(stats.binom.sf(hits - 1, trials, found.low), 0.025, rtol=1e-5)
    np.testing.assert_allclose(stats.binom.cdf(hits, trials, found.high), 0.025, rtol=1e-5)
    np.testing.assert_allclose([rest.low, rest.high], [1 - found.high, 1 - found.low], atol=1e-15, rtol=1e-9)


def test_an_estimate_converts_and_formats_as_its_value():
    estimate = jt.Estimate.from_values(0.012345, 0.01, 0.02)
    assert (float(estimate), f"{estimate:.3g}", f"{estimate}") == (0.012345, "0.0123", repr(estimate))
