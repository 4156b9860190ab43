"""The mismatched statistic in the engine, and learned bases."""

import functools

import numpy as np
import optax
import pytest
from scipy.special import rel_entr
from scipy.stats import chi2

import jaxtest as jt
from jaxtest import features, laws


def simulate(problem, basis, trials, thresholds=None, optimizer=None):
    statistic = functools.partial(jt.stats.mismatched, features=basis, optimizer=optimizer)
    return jt.evaluate(problem, {"fit": statistic}, jt.MonteCarlo(trials), thresholds=thresholds)["fit"]


@pytest.mark.slow
@pytest.mark.parametrize("n", [10**4, 10**9])
def test_twice_n_times_the_statistic_is_chi_squared_with_the_rank_as_degrees(n):
    p0, levels, trials = laws.zipf(12, 1), np.array([0.9, 0.5, 0.05, 0.01]), 100_000
    basis = np.vstack([features.polynomial(12, 3), np.arange(12)])
    assert jt.theory.degrees_of_freedom(p0, basis) == 3
    result = simulate(jt.Problem(p0, p0, n), basis, trials, chi2.isf(levels, 3) / (2 * n))
    assert (np.abs(result.false_alarm.value - levels) < 4 * np.sqrt(levels * (1 - levels) / trials)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "n", "d"), [(20, 10, 3), (100, 500, 8)])
def test_ten_million_fits_all_converge(size, n, d):
    problem = jt.Problem(laws.uniform(size), laws.zipf(size, 1), n)
    result = simulate(problem, features.polynomial(size, d), 5 * 10**6)  # one that did not would raise
    assert [moments.plus_infinity for moments in result.moments] == [0, 0]
    assert 2 * n * result.moments[0].mean == pytest.approx(d, rel=0.25)


@pytest.mark.slow
def test_a_fit_that_does_not_converge_stops_the_run():
    problem = jt.Problem([0.5, 0.3, 0.2], [0.2, 0.3, 0.5], 20)
    with pytest.raises(ValueError, match=r"'fit' is NaN at x=\[.*does not converge"):
        simulate(problem, [[0, 1, 2]], 8, optimizer=optax.scale(np.nan))


def worst_share(p0, alternatives, basis):
    values = np.asarray(jt.fit_mismatched(alternatives, p0, basis).value)
    return np.min(values / rel_entr(alternatives, p0).sum(axis=-1), axis=-1)


@pytest.mark.slow
def test_a_learned_feature_is_as_good_as_the_best_on_a_fine_grid():
    # On three symbols one feature is an angle, so every basis can be tried.
    p0, alternatives = np.array([0.5, 0.3, 0.2]), np.array([[0.2, 0.6, 0.2], [0.45, 0.25, 0.3], [0.9, 0, 0.1]])
    angle = np.linspace(0, np.pi, 2000)
    grid = np.stack([0 * angle, np.cos(angle), np.sin(angle)], axis=-1)
    learned = jt.learn_features(p0, np.vstack([alternatives, p0]), 1)
    shares = worst_share(p0, alternatives, np.vstack([learned, grid])[:, None, None])
    assert shares[0] == pytest.approx(shares[1:].max(), rel=5e-3)


@pytest.mark.slow
def test_an_exponential_family_is_learned_whole():
    rng, p0 = np.random.default_rng(0), laws.zipf(15, 1)
    tilted = p0 * np.exp(rng.normal(size=(10, 2)) @ rng.normal(size=(2, 15)))
    alternatives = tilted / tilted.sum(axis=1, keepdims=True)
    assert worst_share(p0, alternatives, jt.learn_features(p0, alternatives, 2)) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("alternatives", "d", "message"),
    [
        ([[0.2, 0.3, 0.5]], 1, r"alternatives\[0\] has symbol 2"),
        ([[0.5, 0.5, 0]], 1, "no divergence to keep"),
        ([[0.2, 0.8, 0]], 0, "d must be at least 1"),
        ([[0.2, 0.8]], 1, r"shape \[m, 3\]"),
    ],
)
def test_bad_input_to_learning_is_named(alternatives, d, message):
    with pytest.raises(ValueError, match=message):
        jt.learn_features([0.5, 0.5, 0], alternatives, d)
