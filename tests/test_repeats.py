"""Scoring the plain trial only once gives the results of scoring every trial."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checkpoints import Saves

import jaxtest as jt
from jaxtest.engine import prepare
from jaxtest.engine.monte_carlo import repeats, trials


def lopsided(size, rare, likeliest):
    return np.roll(np.append(1 - rare, rare * jt.laws.zipf(size - 1)), likeliest)


CASES = {
    "whole counts": (
        jt.Problem(lopsided(40, 0.01, 7), lopsided(40, 0.02, 0), 20, 30),
        jt.stats.gutman,
        300_001,
    ),
    "the short form": (
        jt.Problem(lopsided(600, 0.01, 599), lopsided(600, 0.1, 3), 9),
        jt.stats.hoeffding,
        200_000,
    ),
    "tables, with nothing to skip": (
        jt.Problem(lopsided(4, 0.01, 1), lopsided(4, 0.02, 1), 20, 30),
        jt.stats.gutman,
        2**20,
    ),
}


def run(problem, statistic, count, **options):
    return jt.evaluate(problem, {"rule": statistic}, jt.MonteCarlo(count), **options)["rule"]


def kind_of(problem, statistic, count):
    bound = prepare(problem.model, {"rule": statistic})["rule"]
    return repeats.kind_for(problem.model, bound, trials.short_rows(problem.model, bound), count)


@pytest.fixture(autouse=True)
def on_a_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(("problem", "statistic", "count"), CASES.values(), ids=CASES)
def test_the_trials_are_the_same(monkeypatch, problem, statistic, count):
    assert kind_of(problem, statistic, count) is repeats.MostlyPlain
    found = run(problem, statistic, count)
    monkeypatch.setattr(repeats, "kind_for", lambda *_: trials.Trials)
    expected = run(problem, statistic, count, thresholds=found.thresholds)
    np.testing.assert_array_equal(found.false_alarm.value, expected.false_alarm.value)
    np.testing.assert_array_equal(found.miss.value, expected.miss.value)
    np.testing.assert_allclose(found.moments, expected.moments, rtol=1e-10)
    assert found.auc.value == pytest.approx(expected.auc.value, abs=1e-6)


def test_threads_and_restarts_change_nothing(monkeypatch):
    job, whole = CASES["whole counts"], Saves()
    expected = run(*job, checkpoint=whole).to_arrays()
    monkeypatch.setenv("JAXTEST_THREADS", "3")
    checkpoint = Saves(stop=whole.count - 1)
    with pytest.raises(KeyboardInterrupt):
        run(*job, checkpoint=checkpoint)
    np.testing.assert_equal(run(*job, checkpoint=checkpoint).to_arrays(), expected)
    assert checkpoint.count == whole.count


def test_a_rare_nan_is_found_with_its_counts():
    def rule(x):
        return jnp.where(x[1:].sum() == 3, jnp.nan, x[0])

    problem = jt.Problem(lopsided(9, 1e-3, 0), lopsided(9, 1e-3, 0), 50)
    assert kind_of(problem, rule, 5 * 10**6) is repeats.MostlyPlain
    with pytest.raises(ValueError, match=r"is NaN at x=\[47, "):
        run(problem, rule, 5 * 10**6)
