"""A statistic gives the same values from tables as from its own operations, or is left as it is."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln, xlogy
from scipy.special import rel_entr

import jaxtest as jt
from jaxtest.engine import devices, prepare, probes, scoring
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
        bounds = tabulation.tabulated(plain, [sources], trials), plain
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


def with_and_without_tables(model, rule, lengths):
    """The rule with tables for all hypotheses and those lengths, after checking its scores on draws of each."""
    generator = np.random.default_rng(0)
    models = [model.at_length(length) for length in lengths]
    with devices.settings():
        plain = prepare(model, {"rule": rule})["rule"]
        slots = model.slots(plain.samples)
        cases = [each.sources(slots, hypothesis) for each in models for hypothesis in range(len(model.hypotheses))]
        quick = tabulation.tabulated(plain, cases, 10**9)
        for each in models:
            counts = probes.probe_counts(each, plain.samples, 1, generator, 256)
            typical = {sample: array[..., :256] for sample, array in counts.items()}
            np.testing.assert_allclose(*(scoring.scores(bound, typical) for bound in (quick, plain)), rtol=1e-11)
    return quick


@pytest.mark.parametrize(
    "statistic",
    [
        jt.markov.hoeffding,
        pytest.param(jt.markov.bayes_ratio, marks=pytest.mark.slow),
        lambda x: (jnp.log1p(x) * jnp.log(2 + x.sum(axis=1))).sum() + jnp.log(2 + x.sum(axis=1, keepdims=True))[0, 0],
    ],
    ids=["hoeffding", "bayes_ratio", "rows' totals along the columns"],
)
def test_terms_of_a_transition_and_its_row_are_looked_up(statistic):
    matrices = np.random.default_rng(1).dirichlet(np.ones(6), (2, 6))
    matrices[:, 0] = [0, 1, 0, 0, 0, 0]
    model = jt.Problem(*map(jt.Markov, matrices), 90, 70).model
    assert tables_in(with_and_without_tables(model, statistic, [90])) > 0


@pytest.mark.parametrize("n_train", [40, [40, 55, 40, 9]], ids=str)
def test_classes_share_entries_only_where_their_terms_are_the_same(n_train):
    model = jt.Classes(np.random.default_rng(2).dirichlet(np.ones(4), 4), 30, n_train).model
    quick = with_and_without_tables(model, jt.rules.none_of_these, [30])
    starts = next(each for each in quick.constants if np.shape(each) == (4, 4))
    assert len(np.unique(starts)) == (1 if n_train == 40 else 4)


def test_a_length_that_varies_is_looked_up_too():
    model = jt.Classes([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5], [0.1, 0.8, 0.1]], 200).model

    def rule(x, laws):
        return -xlogy(x, x / (x.sum() * laws)).sum(axis=-1) + jnp.log(x.sum())

    assert tables_in(with_and_without_tables(model, rule, [3, 50, 200])) > 0
