"""A statistic gives the same values from tables as from its own operations, or is left as it is."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln, xlogy
from scipy.special import rel_entr

import jaxtest as jt
from jaxtest.engine import devices, prepare, scoring
from jaxtest.engine.tracing import tabulation
from jaxtest.sources import Multinomial

P0, P1 = np.array([0.6, 0.3, 0.1 - 1e-4, 1e-4, 0.0]), np.array([0.1, 0.2, 0.3, 0.0, 0.4])
WEIGHTS = np.arange(1.0, 6)
TABULATED = {
    "hoeffding": jt.stats.hoeffding,
    "gutman_difference": jt.stats.gutman_difference,
    "plugin_ratio": jt.stats.plugin_ratio,
    "bayes_ratio": functools.partial(jt.stats.bayes_ratio, prior=0.5),
    "a constant for each symbol": lambda x: (WEIGHTS * gammaln(x + WEIGHTS)).max() / x.sum(),
    "neighbours": lambda x: jnp.diff(jnp.log(x + 1)) @ WEIGHTS[1:],
    "a total of terms within a term": lambda x: jnp.exp(jnp.log1p(x) / jnp.log1p(x).sum()).sum(),
    "totals that are no sample size": lambda x, train0: xlogy(x, x + 1).sum() / (2 * x + train0).sum() + x[:2].sum(),
    "whole numbers": lambda x: jnp.log(jnp.asarray(WEIGHTS)[x % 5] + x.sum()).sum() + (x * jnp.log1p(x)).sum(),
    "a condition": lambda x: jnp.where(jnp.sin(x) > 0, x[::-1], 0).sum(),
    "a loop": lambda x: jax.lax.fori_loop(0, 3, lambda _, v: jnp.cumsum(v), jnp.log1p(x))[-1],
}


def both(statistic, n, trials=10**9):
    """The statistic with and without tables, and their values on draws from P1."""
    problem, generator = jt.Problem(P0, P1, n, (n + 7, n + 3)), np.random.default_rng(0)
    samples = {"x": (P1, n), "train0": (P0, n + 7), "train1": (P1, n + 3)}
    counts = {name: generator.multinomial(size, law, 4096).T for name, (law, size) in samples.items()}
    sources = {name: Multinomial(*sample) for name, sample in samples.items()}
    with devices.settings():
        plain = prepare(problem.model, {"rule": statistic})["rule"]
        bounds = tabulation.tabulated(plain, sources, trials), plain
        return *bounds, [scoring.scores(bound, counts) for bound in bounds]


def tables_in(bound):
    return sum(np.size(constant) > 1000 for constant in bound.constants)


@pytest.mark.slow
@pytest.mark.parametrize("name", TABULATED)
def test_tables_change_no_value(name):
    quick, _, values = both(TABULATED[name], 300)
    assert tables_in(quick) > 0
    np.testing.assert_allclose(*values, rtol=1e-12, atol=1e-14)


def test_where_a_table_of_two_samples_is_too_large_each_has_its_own():
    quick, _, values = both(lambda x, train0: (jnp.log1p(x) * jnp.log1p(train0)).sum(), 10**7)
    assert tables_in(quick) == 2
    np.testing.assert_allclose(*values, rtol=1e-13)


@pytest.mark.parametrize(
    ("statistic", "n", "trials"),
    [(jt.stats.hoeffding, 300, 1000), (jt.stats.gutman, 10**6, 10**9), (jt.stats.likelihood_ratio, 300, 10**9)],
    ids=["a short run", "too many entries", "nothing to save"],
)
def test_no_table_is_built_that_would_not_pay(statistic, n, trials):
    quick, _, values = both(statistic, n, trials)
    assert tables_in(quick) == 0
    np.testing.assert_allclose(*values, rtol=1e-12)


def test_exact_looks_up_the_far_tails_too():
    n, p0, p1 = 1500, np.array([0.9, 0.07, 0.03]), np.array([0.02, 0.08, 0.9])
    assert (n + 1) * (n + 2) // 2 * 3 > tabulation.LEAST_WORK
    result = jt.evaluate(jt.Problem(p0, p1, n), {"h": jt.stats.hoeffding}, jt.Exact(), thresholds=-np.log(0.03))["h"]
    assert result.false_alarm.log_value == pytest.approx(n * np.log(0.03), rel=1e-10)


def test_each_hypothesis_and_each_new_problem_has_its_own_table():
    for p0, p1, n in ([0.9, 0.1], [0.2, 0.8], 10**5), ([0.3, 0.7], [0.6, 0.4], 2 * 10**5):
        result = jt.evaluate(jt.Problem(p0, p1, n), {"h": jt.stats.hoeffding}, jt.MonteCarlo(10**6))["h"]
        assert 2 * n * result.moments[0].mean == pytest.approx(1, abs=0.01)
        assert result.moments[1].mean == pytest.approx(rel_entr(p1, p0).sum(), rel=1e-4)
