"""`sample_size` against binomial sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import rel_entr

import jaxtest as jt
from jaxtest.model import Model
from jaxtest.planning import rules

P0, P1 = [0.8, 0.2], [0.4, 0.6]
COINS = np.sin(np.linspace(0, np.pi / 4, 300)) ** 2


def binomial_miss(n, a, b, level):
    """The miss of the best rule `count >= k` whose false alarm is within `level`."""
    k = np.argmax(stats.binom.sf(np.arange(n + 2) - 1, n, a) <= level)
    return stats.binom.cdf(k - 1, n, b)


@pytest.mark.parametrize(
    ("a", "b", "level", "miss"),
    [(0.2, 0.6, 0.05, 0.05), (0.5, 0.65, 0.05, 0.2), (0.02, 0.1, 0.01, 0.1), (0.2, 0.6, 1e-12, 1e-9)],
)
def test_the_smallest_size_on_a_sawtooth(a, b, level, miss):
    works = np.array([n > 0 and binomial_miss(n, a, b, level) <= miss for n in range(400)])
    found = jt.sample_size(jt.stats.likelihood_ratio, [1 - a, a], [1 - b, b], false_alarm=level, miss=miss)
    assert found.n == works.argmax()
    assert found.steady_n == next(n for n in range(390) if works[n : n + 10].all())
    assert found.miss.value == pytest.approx(binomial_miss(found.n, a, b, level))


@pytest.mark.slow
def test_a_simulated_size_truly_meets_its_targets():
    settings = {"false_alarm": 0.05, "miss": 0.1, "ratio": 1.5, "universal": False}
    found = jt.sample_size(jt.stats.gutman, P0, P1, method=jt.MonteCarlo(100_000), **settings)
    assert found.n_train == (np.ceil(1.5 * found.n),) * 2
    problem = jt.Problem(P0, P1, found.n, found.n_train)
    truth = jt.evaluate(problem, {"g": jt.stats.gutman}, jt.Exact(), thresholds=found.threshold)["g"]
    assert truth.false_alarm.value <= 0.05
    assert truth.miss.value <= 0.1
    assert 0 <= found.n - jt.sample_size(jt.stats.gutman, P0, P1, method=jt.Exact(), **settings).n <= 2


def gutman_errors(n, n_train, thresholds, a, b):
    """Of Gutman's rule at each threshold, for coins whose chances of heads are `a` in training and `b` in the test."""
    x, train = np.arange(n + 1)[:, None], np.arange(n_train + 1)
    pooled = (x + train) / (n + n_train)
    values = sum(rel_entr(k, m * pooled) + rel_entr(m - k, m * (1 - pooled)) for k, m in ((x, n), (train, n_train))) / n
    thresholds = np.unique(values.round(10)) - 1e-10 if thresholds is None else np.atleast_1d(thresholds)
    chances = stats.binom.pmf(x, n, np.reshape(b, (-1, 1, 1))) * stats.binom.pmf(
        train, n_train, np.reshape(a, (-1, 1, 1))
    )
    return chances.reshape(len(chances), -1) @ (values.reshape(-1, 1) >= thresholds)


def universal_miss(n, n_train, a, b, level):
    worst = gutman_errors(n, n_train, None, COINS, COINS).max(axis=0)
    return 1 - gutman_errors(n, n_train, None, a, b)[0][worst <= level].max(initial=0)


@pytest.mark.slow
def test_a_two_sample_plan_holds_for_every_law():
    settings = {"false_alarm": 0.05, "miss": 0.2, "ratio": 1}
    plan = jt.sample_size(jt.stats.gutman, [0.99, 0.01], [0.7, 0.3], **settings)
    assert plan.n == next(n for n in range(1, 60) if universal_miss(n, n, 0.01, 0.3, 0.05) <= 0.2)
    assert gutman_errors(plan.n, plan.n, plan.threshold, COINS, COINS).max() <= plan.false_alarm.high <= 0.05
    assert plan.worst_case.certified
    assert jt.sample_size(jt.stats.gutman, [0.7, 0.3], [0.99, 0.01], **settings).n == plan.n
    known = jt.sample_size(jt.stats.gutman, [0.99, 0.01], [0.7, 0.3], universal=False, **settings)
    assert known.worst_case is None
    assert gutman_errors(known.n, known.n, known.threshold, 0.01, 0.01) <= 0.05
    assert gutman_errors(known.n, known.n, known.threshold, COINS, COINS).max() > 0.1


def test_solving_for_the_training_size():
    plan = jt.sample_size(jt.stats.gutman, P0, P1, n=40, false_alarm=0.05, miss=0.1)
    least = next(size for size in range(1, 60) if universal_miss(40, size, 0.2, 0.6, 0.05) <= 0.1)
    assert (plan.n, plan.n_train) == (40, (least, least))
    with pytest.raises(ValueError, match=r"no n_train up to 50 meets.*a longer test sample"):
        jt.sample_size(jt.stats.gutman, P0, P1, n=4, false_alarm=0.05, miss=0.1, max_n=50)


def test_a_plan_with_other_training_laws_holds_for_those_too():
    plan = jt.sample_size(
        jt.stats.gutman, P0, [0.2, 0.8], false_alarm=0.05, miss=0.1, ratio=1, train_laws=([0.9, 0.1], P1)
    )
    assert gutman_errors(plan.n, plan.n, plan.threshold, [0.1, *COINS], [0.2, *COINS]).max() <= 0.05


@pytest.mark.slow
def test_a_plan_past_enumeration_searches_for_the_worst_law(monkeypatch):
    monkeypatch.setattr(rules, "QUICK_FOR_EVERY_LAW", jt.Exact(1))
    plan = jt.sample_size(jt.stats.gutman, P0, P1, false_alarm=0.05, miss=0.2, ratio=1)
    assert not plan.worst_case.certified
    assert gutman_errors(plan.n, plan.n, plan.threshold, COINS, COINS).max() <= 0.05
    assert 0 <= plan.n - next(n for n in range(1, 60) if universal_miss(n, n, 0.2, 0.6, 0.05) <= 0.2) <= 2


def test_only_multinomial_samples_have_a_universal_plan(monkeypatch):
    monkeypatch.setattr(Model, "multinomials", lambda *_: None)
    with pytest.raises(ValueError, match=r"multinomial\. Pass universal=False"):
        jt.sample_size(jt.stats.gutman, P0, P1, false_alarm=0.05, miss=0.2, ratio=1)


def test_too_little_training_data():
    with pytest.raises(ValueError, match=r"no n up to 3,000 meets.*n_train=\(5, 5\).*more training data"):
        jt.sample_size(jt.stats.gutman, P0, P1, false_alarm=0.01, miss=0.01, n_train=5, max_n=3000)


@pytest.mark.slow
def test_a_statistic_that_is_undefined_on_one_sample():
    assert jt.sample_size(jt.stats.squared_distance, P0, P1, false_alarm=0.2, miss=0.2, ratio=1).miss.value <= 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "'gutman' needs training data"),
        ({"ratio": 1, "universal": "no"}, "universal must be"),
        ({"n_train": 5, "ratio": 1}, "not both"),
        ({"n": 5, "ratio": 1}, "leave out n_train and ratio"),
        ({"ratio": -1}, "ratio must be"),
        ({"ratio": 1, "miss": 5}, "between 0 and 1"),
        ({"ratio": 1, "method": jt.MonteCarlo(50)}, "cannot resolve"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(ValueError, match=message):
        jt.sample_size(jt.stats.gutman, P0, P1, **{"false_alarm": 0.05, "miss": 0.05} | settings)


@pytest.mark.parametrize(
    ("settings", "message"), [({"universal": True}, "needs a statistic"), ({"n": 5}, "no training")]
)
def test_settings_that_need_a_two_sample_rule(settings, message):
    with pytest.raises(ValueError, match=message):
        jt.sample_size(jt.stats.hoeffding, P0, P1, false_alarm=0.05, miss=0.05, **settings)


def test_a_rare_target_on_chains_is_simulated_or_refused(monkeypatch):
    monkeypatch.setattr(rules, "QUICK_TYPES", 1)
    monkeypatch.setattr(rules, "HITS", 200)
    chains = jt.Markov([[0.95, 0.05]] * 2), jt.Markov([[0.1, 0.9]] * 2)

    def ones(x):
        return x[:, 1].sum()

    plan = jt.sample_size(ones, *chains, false_alarm=8e-4, miss=0.1)
    assert plan.n == next(n for n in range(1, 20) if binomial_miss(n, 0.05, 0.9, 8e-4) <= 0.1)
    with pytest.raises(ValueError, match=r"Markov chains.*has to be simulated"):
        jt.sample_size(jt.markov.gutman, *chains, false_alarm=1e-9, miss=0.1, n_train=10**5, universal=False)


def test_a_ratio_with_labels_goes_by_class():
    plan = jt.sample_size(lambda x: x[1], P0, P1, false_alarm=0.05, miss=0.05, ratio=pd.Series({1: 5, 0: 1}))
    assert plan.n_train == (plan.n, 5 * plan.n)
