"""Differences between two rules, against sums over a coin's outcomes."""

import numpy as np
import pytest
from scipy import stats

import jaxtest as jt
from jaxtest.engine.comparisons import _discordant
from jaxtest.estimates import Frequency

N, A, B = 24, 0.35, 0.55
PROBLEM = jt.Problem([1 - A, A], [1 - B, B], N, N)
AT = {"plain": 3, "tilted": 2.75}
LEVEL = 0.1


def plain(x, train0):
    return x[1] - train0[1]


def tilted(x, train0):
    return x[1] - 0.875 * train0[1] - 1


RULES = {"plain": plain, "tilted": tilted}


def figures(name):
    """The AUC, both errors at the rule's threshold, and the miss at the level."""
    heads = np.arange(N + 1)
    values = RULES[name]([0, heads[:, None]], [0, heads]).ravel()
    null, other = (np.outer(stats.binom.pmf(heads, N, p), stats.binom.pmf(heads, N, A)).ravel() for p in (A, B))
    auc = other @ (np.sign(values[:, None] - values) + 1) @ null / 2
    lowest = min(value for value in values if null @ (values >= value) <= LEVEL)
    return np.array([auc, null @ (values >= AT[name]), other @ (values < AT[name]), other @ (values < lowest)])


TRUTH = figures("tilted") - figures("plain")


def differences(method):
    """Paired and unpaired, as [2, (value, low, high), figure]."""
    versus = jt.compare(PROBLEM, RULES, method, thresholds=AT, levels=LEVEL)["tilted"]
    own, other = (
        np.array(
            [np.ravel([e.value, e.low, e.high]) for e in (r.auc, r.false_alarm, r.miss, r.at_false_alarm(LEVEL).miss)]
        ).T
        for r in versus[:2]
    )
    return np.array(
        [np.transpose([np.ravel([each.value, each.low, each.high]) for each in versus[2:]]), own - other[[0, 2, 1]]]
    )


def test_exact_differences():
    np.testing.assert_allclose(differences(jt.Exact())[0], [TRUTH] * 3, atol=1e-12)


@pytest.mark.slow
def test_paired_intervals_cover_and_are_narrower():
    paired, unpaired = np.transpose([differences(jt.MonteCarlo(4000, seed)) for seed in range(200)], (1, 2, 0, 3))
    np.testing.assert_allclose(paired[0], unpaired[0], atol=1e-12)
    assert np.all(((paired[1] <= TRUTH) & (paired[2] >= TRUTH)).sum(0) >= stats.binom.ppf(0.01, 200, 0.95))
    widths, unpaired_widths = ((each[2] - each[1]).mean(0) for each in (paired, unpaired))
    assert np.all(widths < [0.4, 0.4, 0.4, 0.9] * unpaired_widths)


@pytest.mark.slow
def test_a_long_run_has_the_width_that_its_scatter_shows():
    value, low, high = np.transpose([differences(jt.MonteCarlo(150_000, seed))[0] for seed in range(40)], (1, 0, 2))
    scatter = np.sqrt(np.mean((value - TRUTH) ** 2, axis=0))
    ratios = ((high - low).mean(0) / (2 * 1.96) / scatter)[:3]
    assert np.all((ratios > 0.75) & (ratios < [2, 1.3, 1.3]))  # the AUC's also allows for what no trial reached


@pytest.mark.parametrize("trials", [10, 60, 400])
def test_the_interval_for_paired_proportions_covers_at_any_chances(trials):
    first, second = np.array([(b, c) for b in range(trials + 1) for c in range(trials + 1 - b)]).T
    found = _discordant(Frequency(first, trials, 0.95), Frequency(second, trials, 0.95))
    for p, q in np.random.default_rng(0).dirichlet([0.5, 0.5, 2], 40)[:, :2]:
        chances = stats.binom.pmf(first, trials, p) * stats.binom.pmf(second, trials - first, q / (1 - p))
        assert chances @ ((found.low <= p - q) & (p - q <= found.high)) >= 0.95


def test_a_rule_ties_with_itself_on_another_scale_and_in_another_form():
    size = 3000
    problem = jt.Problem(jt.laws.uniform(size), jt.laws.two_level(size, 0.9), 40)
    rules = {"short form": jt.stats.collisions, "whole": lambda x: (x * (x - 1)).sum() * 0.1}
    scale = float(jt.stats.collisions([2] + [1] * 38))
    versus = jt.compare(problem, rules, jt.MonteCarlo(2000), thresholds={"short form": scale, "whole": 0.2})["whole"]
    assert 0.1 < versus.result.false_alarm.value[0] < 0.5
    for each in versus.false_alarm, versus.miss:
        assert each.value == 0
        assert each.high == -each.low == pytest.approx(stats.beta.ppf(0.975, 1, 2000))


def test_without_an_alternative_or_thresholds():
    versus = jt.compare(jt.Problem([1 - A, A], n=N, n_train=N), RULES, jt.MonteCarlo(10**4), thresholds=AT)["tilted"]
    assert versus.false_alarm.low < TRUTH[1] < versus.false_alarm.high
    assert np.isnan([versus.auc.value, *versus.miss.high]).all()
    versus = jt.compare(PROBLEM, RULES, jt.MonteCarlo(10**4), baseline="tilted")["plain"]
    assert versus.auc.low < -TRUTH[0] < versus.auc.high
    assert versus.miss.value.shape == versus.miss_at_levels.low.shape == (0,)


@pytest.mark.parametrize(
    ("rules", "settings", "message"),
    [
        ({"plain": plain}, {}, "another statistic"),
        (RULES, {"baseline": "other"}, "the baseline 'other'"),
        (RULES, {"thresholds": {"plain": 1}}, "as many"),
        (RULES, {"thresholds": {"plain": 1, "tilted": [1, 2]}}, "as many"),
        (RULES, {"levels": [2]}, "between 0 and 1"),
    ],
)
def test_bad_input(rules, settings, message):
    with pytest.raises(ValueError, match=message):
        jt.compare(PROBLEM, rules, jt.Exact(), **settings)


def test_differences_are_indexed_by_threshold_as_estimates_are():
    versus = jt.compare(PROBLEM, RULES, jt.MonteCarlo(10**4), thresholds=[3, 5])["tilted"]
    assert len(list(versus.miss)) == 2
    for place, difference in enumerate(versus.miss):
        assert float(difference) == pytest.approx(versus.result.miss[place].value - versus.baseline.miss[place].value)
        assert difference.low < difference.value < difference.high


def test_a_width_applies_at_the_levels():
    method = jt.MonteCarlo(10**6, width=0.02)
    versus = jt.compare(PROBLEM, RULES, method, levels=0.002)["tilted"]
    for result in versus.result, versus.baseline:
        miss = result.at_false_alarm(0.002).miss
        assert miss.high - miss.low <= 0.02
