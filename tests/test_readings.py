"""What is read off a curve besides the miss at a level, against binomial sums."""

import numpy as np
import pandas as pd
import pytest
from checkpoints import Saves
from scipy import optimize, stats

import jaxtest as jt

N, A, B = 20, 0.3, 0.55
PROBLEM = jt.Problem([1 - A, A], [1 - B, B], N)
CUTS = np.arange(N + 2)
ALARMS, MISSES = stats.binom.sf(CUTS - 1, N, A), stats.binom.cdf(CUTS - 1, N, B)
EQUAL = optimize.brentq(lambda e: np.interp(e, MISSES, ALARMS) - e, 0, 1, xtol=1e-15)


def heads(x):
    return x[1]


def run(method, problem=PROBLEM, **settings):
    return jt.evaluate(problem, {"heads": heads}, method, **settings)["heads"]


@pytest.mark.parametrize("level", [0, 1e-6, 0.05, 0.5, 1])
def test_the_false_alarm_at_a_miss(level):
    result = run(jt.Exact())
    cut = CUTS[level >= MISSES][-1]
    point = result.at_miss(level)
    assert np.isnan(point.threshold) if level == 1 else np.count_nonzero(point.threshold > CUTS) == cut
    assert [point.false_alarm.low, point.false_alarm.high, point.miss.value] == pytest.approx(
        [*ALARMS[[cut, cut]], MISSES[cut]]
    )
    mixed = result.at_miss(level, randomized=True)
    assert [mixed.miss.value, mixed.false_alarm.value] == pytest.approx([level, np.interp(level, MISSES, ALARMS)])
    if 0 < level < 1:
        upper, lower = np.ceil([mixed.threshold, mixed.lower_threshold]).astype(int).clip(0)
        share = mixed.lower_probability
        assert (1 - share) * MISSES[upper] + share * MISSES[lower] == pytest.approx(level)


def test_equal_and_bayes_errors():
    result = run(jt.Exact())
    equal = result.equal_error()
    assert [equal.miss.low, equal.miss.high, equal.false_alarm.value] == pytest.approx([EQUAL] * 3)
    cut, share = int(np.ceil(equal.threshold)), equal.lower_probability
    assert (1 - share) * ALARMS[cut] + share * ALARMS[cut - 1] == pytest.approx(EQUAL)
    for prior in 0, 1e-9, 0.1, 0.5, 1:
        weighed = np.minimum((1 - prior) * stats.binom.pmf(CUTS, N, A), prior * stats.binom.pmf(CUTS, N, B))
        error = result.bayes_error(prior)
        assert [error.low, error.value, error.high] == pytest.approx([weighed.sum()] * 3, rel=1e-9, abs=0)
        point = result.at_prior([1 - prior, prior])
        assert (1 - prior) * point.false_alarm.value + prior * point.miss.value == pytest.approx(weighed.sum())


def test_equal_errors_of_laws_that_never_meet_or_always_do():
    assert run(jt.Exact(), jt.Problem([1, 0], [0, 1], 3)).equal_error().miss.high == 0
    assert run(jt.Exact(), jt.Problem([0, 1], [1, 0], 3)).equal_error().miss.value == pytest.approx(1)
    assert run(jt.Exact(), jt.Problem([1, 0], [1, 0], 3)).equal_error().miss.value == pytest.approx(0.5)


def test_simulated_readings_cover_the_truth():
    truth = np.array(
        [ALARMS[MISSES <= 0.1][-1], EQUAL, np.min(0.7 * ALARMS + 0.3 * MISSES), 1 - MISSES[ALARMS <= 0.05][0]]
    )
    ends = []
    for seed in range(100):
        result = run(jt.MonteCarlo(3000, seed))
        read = (
            result.at_miss(0.1).false_alarm,
            result.equal_error().miss,
            result.bayes_error(0.3),
            result.power_at(0.05),
        )
        ends.append([(each.low, each.high) for each in read])
    low, high = np.transpose(ends, (2, 0, 1))
    assert np.all(((low <= truth) & (truth <= high)).mean(0) >= 0.92)
    assert np.all(np.median(high - low, axis=0) < [0.05, 0.05, 0.05, 0.2])


def test_a_coarse_curve_brackets_every_reading():
    fine = run(jt.Exact())
    kept = np.array([0, 4, 7, 13, 15, len(fine.thresholds) - 1])
    arrays = {name: each[kept] if each.shape == fine.coarse.shape else each for name, each in fine.to_arrays().items()}
    coarse = jt.Result.from_arrays(PROBLEM, arrays | {"coarse": kept < kept[-1]})
    for read in (
        lambda result: result.at_miss(0.1).false_alarm,
        lambda result: result.equal_error().miss,
        lambda result: result.bayes_error(0.4),
        lambda result: result.power_at(0.05),
    ):
        assert read(coarse).low < read(fine).value < read(coarse).high


def test_several_levels_at_once():
    result = run(jt.Exact())
    levels = np.array([[0.01, 0.05], [0.2, 0.5]])
    expected = np.interp(levels, ALARMS[::-1], MISSES[::-1])
    np.testing.assert_allclose(result.at_false_alarm(levels, randomized=True).miss.high, expected)
    np.testing.assert_allclose(result.power_at(levels, randomized=True).low, 1 - expected)
    assert result.at_miss([0.1, 0.2]).threshold.tolist() == [result.at_miss(each).threshold for each in (0.1, 0.2)]
    assert run(jt.MonteCarlo(1000)).resolves([1e-6, 0.1]).tolist() == [False, True]


def test_a_tiny_power_keeps_its_digits():
    problem = jt.Problem([0.9, 0.1], [0.8, 0.2], 60)
    result = run(jt.Exact(), problem, thresholds=[54])
    truth = stats.binom.sf(53, 60, 0.2)
    assert truth < 1e-30
    arrays = result.to_arrays()
    for each in result, jt.Result.from_arrays(problem, arrays):
        assert each.power.value[0] / truth == pytest.approx(1)
        assert each.power_at(1.01 * stats.binom.sf(53, 60, 0.1)).high / truth == pytest.approx(1)
    without = jt.Result.from_arrays(problem, {name: arrays[name] for name in arrays if not name.startswith("power")})
    assert without.power.low[0] <= truth <= without.power.high[0] < 1e-12


@pytest.mark.parametrize("method", [jt.Exact(), jt.MonteCarlo(10**4, confidence=0.999)])
def test_thresholds_for_each_statistic(method):
    rules = {"heads": heads, "share": lambda x: x[1] / N, "whole": heads}
    at = {"share": [0.5, 0.25], "heads": 7}
    fractions, whole = [], Saves()
    results = jt.evaluate(PROBLEM, rules, method, thresholds=at, progress=fractions.append, checkpoint=whole)
    assert results["share"].thresholds.tolist() == [0.5, 0.25]
    assert len(results["whole"].thresholds) > 10
    for name, cuts in {"heads": [7], "share": [10, 5]}.items():
        assert np.all(results[name].miss.low - 1e-12 <= MISSES[cuts])
        assert np.all(results[name].miss.high + 1e-12 >= MISSES[cuts])
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    stopped = Saves(stop=2)
    with pytest.raises(KeyboardInterrupt):
        jt.evaluate(PROBLEM, rules, method, thresholds=at, checkpoint=stopped)
    resumed = jt.evaluate(PROBLEM, rules, method, thresholds=at, checkpoint=stopped)
    assert stopped.count == whole.count
    np.testing.assert_equal(*({name: each.to_arrays() for name, each in found.items()} for found in (resumed, results)))


def test_bad_input():
    with pytest.raises(ValueError, match="thresholds names 'tails'"):
        run(jt.Exact(), thresholds={"tails": 1})
    with pytest.raises(ValueError, match="has no p1"):
        run(jt.Exact(), jt.Problem([0.5, 0.5], n=3)).equal_error()
    with pytest.raises(ValueError, match="prior must"):
        run(jt.Exact()).bayes_error(2)
    with pytest.raises(ValueError, match="level must"):
        run(jt.Exact()).at_miss([0.1, np.nan])


@pytest.mark.parametrize("n", [51, 101, 301, 1001, 15001])
def test_an_exact_error_that_equals_the_level_on_paper_meets_it(n):
    fair = jt.Problem([0.5, 0.5], [0.5, 0.5], n)
    result = run(jt.Exact(), fair)
    assert result.at_false_alarm(0.5).threshold == result.at_miss(0.5).threshold == n / 2
    if level := 2.0**-n:
        assert result.at_false_alarm(level).threshold == n - 0.5
    assert result.at_false_alarm(0.5 - 1e-9).threshold == n / 2 + 1


def test_pairs_that_are_labelled_by_class_are_read_by_their_labels():
    classes = pd.Series([1] * 9 + [0])  # value_counts puts the commoner class first
    result = run(jt.Exact())
    shares = classes.value_counts(normalize=True)
    for prior in shares, shares.to_dict(), jt.laws.from_weights(classes.value_counts()):
        assert result.bayes_error(prior).value == pytest.approx(np.min(0.1 * ALARMS + 0.9 * MISSES))
    with pytest.raises(ValueError, match="prior is for"):
        result.bayes_error({"sick": 0.9, "well": 0.1})
    frame = pd.DataFrame([[0.3, 0.7], [0.9, 0.1]], index=[1, 0])
    problem = jt.Problem([0.8, 0.2], [0.4, 0.6], 5, classes.value_counts(), train_laws=frame)
    assert problem.n_train == (1, 9)
    assert np.array(problem.train_laws).tolist() == [[0.9, 0.1], [0.3, 0.7]]


def test_the_interval_of_a_confusions_bayes_error_ends_at_one():
    result = jt.confusion(PROBLEM, {"wald": jt.rules.wald}, jt.MonteCarlo(100), thresholds=1e9)["wald"]
    assert result.bayes_error(rejection_cost=1).high == 1
