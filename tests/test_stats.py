"""Statistics and divergences against their textbook formulas in 60-digit arithmetic."""

import functools
import inspect
import itertools
import math

import chex
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats

import jaxtest as jt
from jaxtest import numerics

mp.mp.dps = 60


def exact(values):
    return np.array([mp.mpf(float(value)) for value in values])


def type_of(counts, smoothing=0):
    return (exact(counts) + smoothing) / (exact(counts) + smoothing).sum()


def mean_log(q, a, b):
    return sum(w * (mp.log(u) - mp.log(v)) for w, u, v in zip(q, a, b, strict=True) if w and (u or v))


def gutman(x, train0):
    pooled = type_of(x + train0)
    return mean_log(type_of(x), type_of(x), pooled) + mean_log(exact(train0) / x.sum(), type_of(train0), pooled)


def log_predictive(x, train, prior=0.5):
    def log_beta(values):
        return sum(map(mp.loggamma, values)) - mp.loggamma(values.sum())

    return log_beta(exact(x) + exact(train) + prior) - log_beta(exact(train) + prior)


def squared_distance(x, train0, train1):
    def distance(train):
        t = exact(train)
        return (t * (t - 1)).sum() / (t.sum() * (t.sum() - 1)) - 2 * (type_of(x) * type_of(t)).sum()

    return distance(train0) - distance(train1)


def cressie_read(power):
    def formula(x, p0):
        lam = mp.mpf(power)
        return (sum(q ** (lam + 1) / p**lam for q, p in zip(type_of(x), exact(p0), strict=True) if q) - 1) / (
            lam * (lam + 1)
        )

    return functools.partial(jt.stats.cressie_read, power=power), formula


def pearson(x, p0):
    expected = exact(x).sum() * exact(p0)
    return ((exact(x) - expected) ** 2 / expected).sum() / (2 * x.sum())


def pearson_two_sample(x, train0):
    table = np.array([exact(x), exact(train0)])[:, x + train0 > 0]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return ((table - expected) ** 2 / expected).sum() / (2 * x.sum())


def fisher(x, train0):
    ways = mp.fprod(map(mp.binomial, exact(x) + exact(train0), exact(x), strict=True))
    return -mp.log(ways / mp.binomial(exact(x).sum() + exact(train0).sum(), exact(x).sum())) / x.sum()


def stein(x, train0, train1, smoothing=0.5):
    q0, q1 = type_of(train0, smoothing), type_of(train1, smoothing)
    return abs(mean_log(type_of(x), q0, q1) - mean_log(q0, q0, q1))


P0, P1 = np.array([405, 257, 262, 100]) / 1024, np.array([200, 324, 100, 400]) / 1024
NEAR = P0 + np.array([1, -1, 2, -2]) / 2**16
CASES = {
    "likelihood_ratio": (jt.stats.likelihood_ratio, lambda x, p0, p1: mean_log(type_of(x), exact(p1), exact(p0))),
    "glrt": (
        functools.partial(jt.stats.glrt, alternatives=[P1, NEAR]),
        lambda x, p0: max(mean_log(type_of(x), exact(p), exact(p0)) for p in (P1, NEAR)),
    ),
    "hoeffding": (jt.stats.hoeffding, lambda x, p0: mean_log(type_of(x), type_of(x), exact(p0))),
    "variation": (jt.stats.variation, lambda x, train0: abs(type_of(x) - type_of(train0)).sum() / 2),
    "variation_from_p0": (jt.stats.variation_from_p0, lambda x, p0: abs(type_of(x) - exact(p0)).sum() / 2),
    "collisions": (jt.stats.collisions, lambda x: sum(mp.binomial(count, 2) for count in exact(x))),
    "singletons": (jt.stats.singletons, lambda x: -list(x).count(1)),
    "unseen": (jt.stats.unseen, lambda x: list(x).count(0)),
    "gutman": (jt.stats.gutman, gutman),
    "pearson": (jt.stats.pearson, pearson),
    "pearson_two_sample": (jt.stats.pearson_two_sample, pearson_two_sample),
    "fisher": (jt.stats.fisher, fisher),
    "gutman_difference": (jt.stats.gutman_difference, lambda x, train0, train1: gutman(x, train0) - gutman(x, train1)),
    "plugin_ratio": (
        functools.partial(jt.stats.plugin_ratio, smoothing=0.5),
        lambda x, train0, train1: mean_log(type_of(x), type_of(train1, 0.5), type_of(train0, 0.5)),
    ),
    "stein": (functools.partial(jt.stats.stein, smoothing=0.5), lambda x, train0, train1: stein(x, train0, train1)),
    "bayes_ratio": (
        functools.partial(jt.stats.bayes_ratio, prior=0.5),
        lambda x, train0, train1: (log_predictive(x, train1) - log_predictive(x, train0)) / x.sum(),
    ),
    "squared_distance": (jt.stats.squared_distance, squared_distance),
    **{f"cressie_read {power}": cressie_read(power) for power in (-0.75, 1e-9, 2 / 3, 1)},
}
every_statistic = pytest.mark.parametrize(("statistic", "formula"), CASES.values(), ids=CASES)


def arguments(formula, n, p1, shape=()):
    rng = np.random.default_rng(0)
    sizes = {"x": (n, P0), "train0": (n - n // 5, P0), "train1": (n // 2, p1)}
    values = {name: rng.multinomial(*size, size=shape) for name, size in sizes.items()} | {"p0": P0, "p1": p1}
    return {name: values[name] for name in inspect.signature(formula).parameters}


def row(given, index):
    return {name: value[index] if value.ndim > 1 else value for name, value in given.items()}


@every_statistic
@pytest.mark.parametrize("wide", [False, True])
def test_values_do_not_cancel(statistic, formula, wide):
    for n, p1 in (8, P1), (300, P1), (10**9, NEAR):
        given = arguments(formula, n, p1, (6,))
        expected = np.array([float(formula(**row(given, index))) for index in range(6)])
        with jax.enable_x64(wide):
            found = np.asarray(jax.jit(statistic)(**given))
        np.testing.assert_allclose(found, expected, rtol=0, atol=(1e-10 if wide else 2e-5) * np.abs(expected).max())


@pytest.mark.parametrize(("size", "trials"), [(1, 2**14), (3, 2**14 + 77), (8, 5), (9, 2**14)])
def test_each_form_of_the_sum_gives_the_formula_and_its_gradient(size, trials):
    p, q = np.random.default_rng(size).dirichlet(np.ones(size), (2, trials))
    expected = scipy_stats.entropy(p, q, axis=1)
    np.testing.assert_allclose(jt.kl(p, q), expected, atol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.vmap(jt.kl))(p, q), expected, atol=1e-5)
    gradients = jax.jit(jax.grad(lambda p: jax.vmap(jt.kl)(p, q).sum()))(p)
    np.testing.assert_allclose(gradients, np.log(p / q), atol=1e-5)


def test_a_large_batch_may_be_mapped_and_broadcast_in_any_way():
    p, q = np.random.default_rng(0).dirichlet(np.ones(3), (2, 131))
    expected = scipy_stats.entropy(p[:, None], q, axis=-1)
    for every_pair in (
        jax.vmap(jax.vmap(jt.kl, (None, 0)), (0, None)),
        jax.vmap(jt.kl, (0, None)),
        jax.vmap(jt.kl, (None, 0), 1),
        lambda p, q: jt.kl(p[:, None], q),
    ):
        np.testing.assert_allclose(jax.jit(every_pair)(p, q), expected, atol=1e-5)
    np.testing.assert_allclose(jax.hessian(jt.kl)(p[0], q[0]), np.diag(1 / p[0]), rtol=1e-4)


@pytest.mark.slow
@every_statistic
def test_a_large_batch_gives_what_its_rows_do(statistic, formula):
    given = arguments(formula, 8, P1, (2**14 + 3,))
    found = statistic(**given)
    for index in 0, 9999, -1:
        assert found[index] == pytest.approx(float(formula(**row(given, index))), abs=1e-5)


@pytest.mark.slow
@every_statistic
def test_eager_and_vmap_agree_and_gradients_are_finite_at_zero_counts(statistic, formula):
    given = arguments(formula, 8, P1, (6,))
    assert (given["x"] == 0).any()
    batched = {name: np.broadcast_to(value, (6, 4)).astype(np.float32) for name, value in given.items()}
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda args: statistic(**args))))(batched)
    np.testing.assert_allclose(values, statistic(**given), atol=1e-5)
    chex.assert_tree_all_finite(gradients)
    with jax.disable_jit():
        np.testing.assert_allclose(values, statistic(**given), atol=1e-5)


@pytest.mark.slow
@every_statistic
def test_gradients_match_differences_of_the_formula(statistic, formula):
    given = {name: value.astype(float) for name, value in arguments(formula, 300, P1).items()}
    gradients = jax.grad(lambda args: statistic(**args))(given)
    direction = np.array([1, -3, 0, 2]) * 2.0**-24
    for name, value in given.items():
        step = direction * value.sum()
        change = formula(**given | {name: value + step}) - formula(**given | {name: value - step})
        assert gradients[name] @ step == pytest.approx(float(change) / 2, rel=2e-3, abs=1e-13)


@every_statistic
def test_nan_in_is_nan_out(statistic, formula):
    given, compiled = (
        {name: value.astype(float) for name, value in arguments(formula, 8, P1).items()},
        jax.jit(statistic),
    )
    for name, value in given.items():
        assert np.isnan(compiled(**given | {name: np.append(value[:-1], np.nan)})), name


def test_every_statistic_is_covered():
    assert {name.split()[0] for name in CASES} | {"mismatched"} == set(jt.stats.__all__)


def test_new_values_do_not_trace_again():
    statistic = jax.jit(chex.assert_max_traces(jt.stats.gutman, n=1))
    assert statistic(np.array([1, 2]), np.array([2, 4])) == 0 < statistic(np.array([50, 2]), np.array([2, 400]))


def test_gutman_is_the_g_statistic_of_the_table():
    table = np.array([[268, 199, 42], [807, 759, 184]])
    g = scipy_stats.chi2_contingency(table, lambda_="log-likelihood").statistic
    assert 2 * table[0].sum() * jt.stats.gutman(*table) == pytest.approx(g, rel=1e-6)


def test_pearson_and_fisher_agree_with_scipy():
    table = np.array([[26, 19, 4, 0], [80, 75, 18, 3]])
    x, train0 = table
    n = x.sum()
    of_fit = scipy_stats.chisquare(x, n * P0).statistic
    of_table = scipy_stats.chi2_contingency(table, correction=False).statistic
    log_probability = scipy_stats.multivariate_hypergeom.logpmf(x, x + train0, n)
    assert 2 * n * jt.stats.pearson(x, P0) == pytest.approx(of_fit, rel=1e-5)
    assert 2 * n * jt.stats.pearson_two_sample(x, train0) == pytest.approx(of_table, rel=1e-5)
    assert -n * jt.stats.fisher(x, train0) == pytest.approx(log_probability, rel=1e-5)


@pytest.mark.parametrize("statistic", [jt.stats.pearson_two_sample, jt.stats.fisher])
def test_the_order_of_the_symbols_and_unseen_ones_do_not_matter(statistic):
    assert statistic([0, 6, 0, 4], [0, 2, 0, 8]) == pytest.approx(float(statistic([4, 6], [8, 2])), rel=1e-5)
    assert statistic([0, 6, 0, 0], [0, 2, 0, 0]) == pytest.approx(0, abs=1e-6)


def test_pearson_at_zero_and_tiny_probabilities():
    p0 = np.array([0.5, 0.5, 1e-36, 0], np.float32)
    value, gradients = jax.value_and_grad(jt.stats.pearson, (0, 1))(np.float32([3, 1, 0, 0]), p0)
    assert value == pytest.approx(1 / 8)
    chex.assert_tree_all_finite(gradients)
    assert jt.stats.pearson([3, 0, 1, 0], p0) == pytest.approx(1e36 / 32, rel=1e-5)
    assert jt.stats.pearson([3, 0, 0, 1], p0) == np.inf


def tables_with(pooled, n):
    """The first row of each table with these margins, and in how many ways it can be dealt."""
    rows = (row for row in itertools.product(*(range(count + 1) for count in pooled)) if sum(row) == n)
    return {row: math.prod(map(math.comb, pooled, row, strict=True)) for row in rows}


def fisher_p_value(x, pooled):
    return jt.p_value(jt.stats.fisher, jt.Exact(), x=x, train0=np.subtract(pooled, x)).value


# Symmetric margins, then coincidences such as C(6, 0) C(11, 7) = C(6, 5) C(11, 2).
@pytest.mark.slow
@pytest.mark.parametrize(("pooled", "n"), [((9, 9), 7), ((7, 13), 10), ((6, 11), 7), ((5, 21), 8)])
def test_fisher_gives_the_two_sided_exact_test_with_its_ties(pooled, n):
    tables = tables_with(pooled, n)
    assert len(set(tables.values())) < len(tables)
    for x in tables:
        expected = scipy_stats.fisher_exact([x, np.subtract(pooled, x)]).pvalue
        assert fisher_p_value(x, pooled) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("table", [[[5100, 4900], [4900, 5100]], [[3, 10**7], [14, 10**7 - 11]], [[90, 2], [1, 400]]])
def test_fisher_on_large_tables(table):
    expected = scipy_stats.fisher_exact(table).pvalue
    assert fisher_p_value(table[0], np.sum(table, axis=0)) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.slow
def test_fisher_on_wider_tables_against_whole_numbers():
    pooled = (4, 0, 6, 10)
    tables = tables_with(pooled, 6)
    assert len(set(tables.values())) < len(tables)
    for x, ways in tables.items():
        expected = sum(other for other in tables.values() if other <= ways) / math.comb(20, 6)
        assert fisher_p_value(x, pooled) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("n", [8, 10**9])
def test_pseudocounts_for_each_symbol(n):
    added = np.array([0.5, 2, 0.25, 7])
    x, train0, train1 = arguments(squared_distance, n, NEAR).values()
    plugin = mean_log(type_of(x), type_of(train1, added), type_of(train0, added))
    bayes = (log_predictive(x, train1, added) - log_predictive(x, train0, added)) / n
    for found, expected in [
        (jt.stats.plugin_ratio(x, train0, train1, smoothing=added), plugin),
        (jt.stats.stein(x, train0, train1, smoothing=added), stein(x, train0, train1, added)),
        (jt.stats.bayes_ratio(x, train0, train1, prior=added), bayes),
    ]:
        assert float(found) == pytest.approx(float(expected), rel=1e-4, abs=0)


def test_pseudocounts_are_matched_by_label():
    samples = [dict(zip("abcd", counts, strict=True)) for counts in ([1, 2, 3, 0], [4, 0, 1, 1], [1, 1, 5, 2])]
    expected = jt.stats.bayes_ratio(*samples, prior=[0.5, 2, 0.25, 7])
    prior = {"d": 7, "c": 0.25, "b": 2, "a": 0.5}
    assert jt.stats.bayes_ratio(*samples, prior=prior) == expected
    assert jt.stats.bayes_ratio(*samples, prior=pd.Series(prior)) == expected


@pytest.mark.parametrize(
    ("x", "train0", "train1", "plugin", "stein"),
    [
        ([1, 1, 2], [1, 3, 0], [2, 2, 0], np.log(4 / 3) / 4, np.log(1.5) / 2),  # neither holds the last symbol
        ([1, 1, 2], [1, 3, 0], [2, 1, 1], np.inf, np.inf),
        ([1, 1, 2], [2, 1, 1], [1, 3, 0], -np.inf, np.inf),
        ([1, 1, 2], [0, 2, 2], [2, 2, 0], 0, np.inf),  # opposite infinities
        ([2, 2, 0], [1, 1, 2], [2, 2, 0], np.log(2), np.inf),  # only the band's centre is infinite
        ([2, 2, 0], [1, 3, 0], [1, 1, 2], -np.log(3) / 2, np.log(3) / 4),
    ],
)
def test_zeros_in_the_training_data(x, train0, train1, plugin, stein):
    assert jt.stats.plugin_ratio(x, train0, train1) == pytest.approx(plugin, rel=1e-5)
    assert jt.stats.stein(x, train0, train1) == pytest.approx(stein, rel=1e-5)
    if np.isfinite(plugin):
        chex.assert_tree_all_finite(jax.grad(jt.stats.plugin_ratio, (0, 1, 2))(*np.array([x, train0, train1], float)))


def test_zeros_in_the_laws():
    assert jt.stats.hoeffding([1, 1], [1.0, 0.0]) == np.inf
    assert jt.stats.likelihood_ratio([1, 1], [0.5, 0.5], [1.0, 0.0]) == -np.inf
    assert jt.stats.cressie_read([2, 0], [0.5, 0.5], power=-2) == np.inf
    assert jt.stats.cressie_read([1, 1], [1.0, 0.0], power=-0.5) == pytest.approx(4 * (1 - 0.5**0.5))
    assert jt.stats.cressie_read([1, 3], [0.5, 0.5], power=-1) == pytest.approx(jt.kl([0.5, 0.5], [0.25, 0.75]))


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("q", [P1, NEAR, np.array([0.5, 0.25, 0.25, 0])], ids=["far", "near", "zero"])
def test_divergences(q, wide):
    a, b = exact(q), exact(P0)

    def renyi(order):
        return mp.log(sum(u**order * v ** (1 - order) for u, v in zip(a, b, strict=True) if u)) / (order - 1)

    mixture, weights = (3 * a + b) / 4, a**0.75 * b**0.25
    with jax.enable_x64(wide):
        found = [
            (jt.entropy(q), -mean_log(a, a, np.ones(4))),
            (jt.kl(q, P0), mean_log(a, a, b)),
            (jt.total_variation(q, P0), abs(a - b).sum() / 2),
            (jt.jensen_shannon(q, P0, 3.0), 3 * mean_log(a, a, mixture) + mean_log(b, b, mixture)),
            (jt.jensen_shannon(P0, q, np.inf), mean_log(a, a, b)),
            (jt.tilt(q, P0, 0.25)[1], weights[1] / weights.sum()),
            (jt.renyi(q, P0, 1.0), mean_log(a, a, b)),
            (jt.renyi(q, P0, np.inf), mp.log(max(a / b))),
            *((jt.renyi(q, P0, order), renyi(mp.mpf(order))) for order in (0.0, 0.3, 1 - 2.0**-20, 2.0, 500.0)),
        ]
    for value, expected in found:
        assert float(value) == pytest.approx(float(expected), rel=1e-12 if wide else 2e-5, abs=1e-30)


@pytest.mark.slow
def test_divergences_of_disjoint_laws_and_their_gradients_at_zeros():
    assert jt.kl([1, 0], [0, 1]) == jt.renyi([1, 0], [0, 1], 0.5) == jt.renyi([1, 0], [0, 1], 2) == np.inf
    assert jt.tilt([1, 0], [0.5, 0.5], np.array([0.0, 0.5, 1.0])).tolist() == [[1, 0], [1, 0], [0.5, 0.5]]

    def everything(p, q):
        near = jt.kl(p, q) + jt.renyi(p, q, 0.3) + jt.renyi(p, q, 2.0) + jt.jensen_shannon(p, q, 2.0)
        return near + jt.entropy(p) + jt.tilt(p, q, 0.5)[0] + jt.total_variation(p, q)

    chex.assert_tree_all_finite(
        jax.grad(everything, (0, 1))(jnp.array([0.5, 0.5, 0, 0]), jnp.array([0.2, 0.1, 0.7, 0]))
    )


def test_pinsker_and_the_order_of_renyi_divergences():
    p, q = np.random.default_rng(0).dirichlet(np.full(6, 0.5), (2, 500))
    assert np.all(2 * jt.total_variation(p, q) ** 2 <= jt.kl(p, q))
    assert np.all(np.diff(jt.renyi(p, q, np.array([0.1, 0.5, 1, 1.5, 8])[:, None]), axis=0) > 0)


def test_the_vectorised_logs_match_numpy(x64):
    x = np.concatenate([np.geomspace(1e-307, 1.7e308, 5000), 1 + np.linspace(-0.6, 1.1, 5000), [0, -1, np.inf, np.nan]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(numerics.log)(x), np.log(x), rtol=1e-15)
        for y in x[x > 1e-300], -x[x > 1e-300], np.array([0, -1, np.nan]):
            np.testing.assert_allclose(jax.jit(numerics.log1p)(y), np.log1p(y), rtol=1e-15)


@pytest.mark.parametrize(
    "convert",
    [list, tuple, pd.Series, functools.partial(pd.Series, dtype="Int64"), jnp.asarray]
    + [functools.partial(np.array, dtype=dtype) for dtype in ("int8", "uint8", "uint64", "float16", "float64")],
)
def test_any_array_will_do(convert):
    expected = float(gutman(np.array([120, 100, 90]), np.array([30, 127, 110])))
    assert jt.stats.gutman(convert([120, 100, 90]), convert([30, 127, 110])) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.stats.hoeffding([0.4, 0.6], [0.5, 0.5]), "x must hold counts, but holds probabilities"),
        (lambda: jt.stats.hoeffding([4, 6], [5, 5]), "p0 must sum to 1"),
        (lambda: jt.stats.hoeffding([0, 1, 1, 0, 1], [0.5, 0.5]), "count_symbols"),
        (lambda: jt.stats.hoeffding(["a", "b"], [0.5, 0.5]), "x must be an array of real numbers"),
        (lambda: jt.stats.hoeffding([3 * 10**9, 1], [0.5, 0.5]), "the limit is"),
        (lambda: jt.stats.gutman([4, 6], [0, 0]), "train0 holds no samples"),
        (lambda: jt.stats.gutman([4, -6], [1, 1]), "x holds a negative"),
        (lambda: jt.stats.plugin_ratio([4, 6], [1, 1], [1, 1], smoothing=-1), "smoothing must not be negative"),
        (lambda: jt.stats.bayes_ratio([4, 6], [1, 1], [1, 1], prior=0), "prior must be positive"),
        (lambda: jt.stats.bayes_ratio([4, 6], [1, 1], [1, 1], prior=[1, 2, 3]), "one number, or one for each symbol"),
        (lambda: jt.stats.stein([4, 6], [1, 1], [1, 1], smoothing=[1, -1]), "smoothing must not be negative"),
        (lambda: jt.stats.glrt([4, 6], [0.5, 0.5], alternatives=[0.2, 0.8]), r"\[m, \|A\|\]"),
        (lambda: jt.kl([np.nan, 1], [0.5, 0.5]), "p holds NaN"),
        (lambda: jt.count_symbols([0, 3], 3), "symbol 3 is outside the alphabet"),
        (lambda: jt.count_symbols([0, -1], 3), "symbol -1 is outside the alphabet"),
        (lambda: jt.count_symbols([0.4, 0.6], 3), "symbol 0.4 is outside the alphabet"),
        (lambda: jt.laws.uniform(10**7), "the limit is"),
        (lambda: jt.laws.dirichlet(3, seed=jax.random.key(0)), "seed must be a non-negative integer"),
        (lambda: jt.laws.dirichlet(3, seed=-1), "seed must be a non-negative integer"),
        (lambda: jt.laws.from_weights([0, 0]), "not all be 0"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_count_symbols_in_batches_and_under_jit():
    symbols = np.random.default_rng(0).integers(0, 5, (2, 3, 400), dtype=np.uint8)
    expected = np.apply_along_axis(np.bincount, -1, symbols, minlength=300)
    count = jax.jit(jt.count_symbols, static_argnums=1)
    for found in jt.count_symbols(symbols, 300), count(symbols, 300), jax.vmap(count, (0, None))(symbols, 300):
        np.testing.assert_array_equal(found, expected)
    assert np.isnan(jax.jit(lambda s: jt.stats.hoeffding(jt.count_symbols(s, 2), [0.5, 0.5]))(np.array([0, 1, 2])))


def test_families_of_laws():
    np.testing.assert_allclose(jt.laws.zipf(3, 1), np.array([6, 3, 2]) / 11)
    np.testing.assert_allclose(jt.laws.geometric(3, 0.5), np.array([4, 2, 1]) / 7)
    assert jt.laws.geometric(5000, 2.0)[-1] == pytest.approx(0.5)
    assert jt.laws.from_weights([1e308, 1e308]).tolist() == jt.laws.uniform(2).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_probability_near_the_smallest_float_keeps_its_digits(dtype):
    rare = np.finfo(dtype).tiny * np.geomspace(1, 1e4, 200, dtype=dtype)
    q = np.stack([np.ones_like(rare), rare], axis=-1)
    with jax.enable_x64(dtype is np.float64):
        found = jt.kl(np.array([0.5, 0.5], dtype), q)
    np.testing.assert_allclose(found, np.log(0.5) - np.log(rare.astype(float)) / 2, rtol=8 * np.finfo(dtype).eps)
