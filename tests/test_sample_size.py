"""`sample_size` against binomial sums."""

import numpy as np
import pytest
from scipy import stats

import jaxtest as jt

P0, P1 = [0.8, 0.2], [0.4, 0.6]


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
    settings = {"false_alarm": 0.05, "miss": 0.1, "ratio": 1.5}
    found = jt.sample_size(jt.stats.gutman, P0, P1, method=jt.MonteCarlo(100_000), **settings)
    assert found.n_train == (np.ceil(1.5 * found.n),) * 2
    problem = jt.Problem(P0, P1, found.n, found.n_train)
    truth = jt.evaluate(problem, {"g": jt.stats.gutman}, jt.Exact(), thresholds=found.threshold)["g"]
    assert truth.false_alarm.value <= 0.05
    assert truth.miss.value <= 0.1
    assert 0 <= found.n - jt.sample_size(jt.stats.gutman, P0, P1, method=jt.Exact(), **settings).n <= 2


def test_too_little_training_data():
    with pytest.raises(ValueError, match=r"no n up to 3,000 meets.*n_train=\(5, 5\).*more training data"):
        jt.sample_size(jt.stats.gutman, P0, P1, false_alarm=0.01, miss=0.01, n_train=5, max_n=3000)


@pytest.mark.slow
def test_a_statistic_that_is_undefined_on_one_sample():
    assert jt.sample_size(jt.stats.squared_distance, P0, P1, false_alarm=0.2, miss=0.2, ratio=1).miss.value <= 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs training data"),
        ({"n_train": 5, "ratio": 1}, "not both"),
        ({"ratio": -1}, "ratio must be"),
        ({"ratio": 1, "miss": 5}, "between 0 and 1"),
        ({"ratio": 1, "method": jt.MonteCarlo(50)}, "cannot resolve"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(ValueError, match=message):
        jt.sample_size(jt.stats.gutman, P0, P1, **{"false_alarm": 0.05, "miss": 0.05} | settings)
