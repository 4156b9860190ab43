"""Scoring a repeated type only once gives the results of scoring every trial."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checkpoints import Saves

import jaxtest as jt
from jaxtest.engine import prepare, repeats, trials


def lopsided(size, rare, likeliest):
    return np.roll(np.append(1 - rare, rare * jt.laws.zipf(size - 1)), likeliest)


TINY = jt.Problem([0.2, 0, 0.8], [0.5, 0.1, 0.4], 6, (4, 3))
CASES = {
    "three samples, with zeros and infinities": (repeats.FewTypes, TINY, jt.stats.plugin_ratio, 1_500_001),
    "a window far from 0": (
        repeats.FewTypes,
        jt.Problem([0.3, 0.7], [0.3001, 0.6999], 10**7),
        jt.stats.hoeffding,
        2**21,
    ),
    "a single type": (repeats.FewTypes, jt.Problem([1], [1], 5), lambda x: x[0] / 3, 2**22),
    "whole counts": (
        repeats.MostlyAlike,
        jt.Problem(lopsided(40, 0.01, 7), lopsided(40, 0.02, 0), 20, 30),
        jt.stats.gutman,
        300_001,
    ),
    "the short form": (
        repeats.MostlyAlike,
        jt.Problem(lopsided(600, 0.01, 599), lopsided(600, 0.1, 3), 9),
        jt.stats.hoeffding,
        200_000,
    ),
    "tables, with nothing to skip": (
        repeats.MostlyAlike,
        jt.Problem(lopsided(4, 0.01, 1), lopsided(4, 0.02, 1), 20, 30),
        jt.stats.gutman,
        2**20,
    ),
}


def run(problem, statistic, count, **options):
    return jt.evaluate(problem, {"rule": statistic}, jt.MonteCarlo(count), **options)["rule"]


def kind_of(problem, statistic, count):
    bound = prepare(problem, {"rule": statistic})["rule"]
    return repeats.kind_for(problem, bound, trials.short_rows(problem, bound), count)


@pytest.fixture(autouse=True)
def on_a_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize(("kind", "problem", "statistic", "count"), CASES.values(), ids=CASES)
def test_the_trials_are_the_same(monkeypatch, kind, problem, statistic, count):
    assert kind_of(problem, statistic, count) is kind
    found = run(problem, statistic, count)
    monkeypatch.setattr(repeats, "kind_for", lambda *_: trials.Trials)
    expected = run(problem, statistic, count, thresholds=found.thresholds)
    np.testing.assert_array_equal(found.false_alarm.value, expected.false_alarm.value)
    np.testing.assert_array_equal(found.miss.value, expected.miss.value)
    np.testing.assert_allclose(found.moments, expected.moments, rtol=1e-10)
    assert found.auc.value == pytest.approx(expected.auc.value, abs=1e-6)


@pytest.mark.parametrize("case", ["a window far from 0", "whole counts"])
def test_threads_and_restarts_change_nothing(monkeypatch, case):
    job, whole = CASES[case][1:], Saves()
    expected = run(*job, checkpoint=whole).to_arrays()
    monkeypatch.setenv("JAXTEST_THREADS", "3")
    checkpoint = Saves(stop=whole.count - 1)
    with pytest.raises(KeyboardInterrupt):
        run(*job, checkpoint=checkpoint)
    np.testing.assert_equal(run(*job, checkpoint=checkpoint).to_arrays(), expected)
    assert checkpoint.count == whole.count


@pytest.mark.parametrize(
    ("problem", "kind"),
    [
        (jt.Problem([1 - 1e-3, 1e-3], [1 - 1e-3, 1e-3], 2), repeats.FewTypes),
        (jt.Problem(lopsided(9, 1e-3, 0), lopsided(9, 1e-3, 0), 50), repeats.MostlyAlike),
    ],
)
def test_a_rare_nan_is_found_with_its_counts(problem, kind):
    def rule(x):
        return jnp.where(x[1:].sum() == (2 if len(x) == 2 else 3), jnp.nan, x[0])

    assert kind_of(problem, rule, 5 * 10**6) is kind
    with pytest.raises(ValueError, match=r"is NaN at x=\[(0, 2\]|47, )"):
        run(problem, rule, 5 * 10**6)


def test_types_are_not_listed_where_they_would_fill_the_memory():
    law = np.append(jt.laws.uniform(3), np.zeros(10**5))
    assert kind_of(jt.Problem(law, law, 500), lambda x: x[0], 10**8) is trials.Trials
