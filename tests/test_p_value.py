"""p-values against SciPy's exact tests and sums over permutations."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats as reference
from scipy.special import rel_entr

import jaxtest as jt
from jaxtest.engine.exact.tables import Tables
from jaxtest.engine.rare_event import RareEventWarning
from jaxtest.sources import Hypergeometric

P0 = [0.5, 0.3, 0.2]
SIMULATED = [jt.MonteCarlo(100_000, seed=1), jt.RareEvent(50_000, seed=1)]


def first(x):
    return x[0]


def test_one_symbols_count_gives_the_binomial_test():
    p = jt.p_value(first, jt.Exact(), x=[17, 2, 4], p0=P0)
    assert p.low == p.high == pytest.approx(reference.binomtest(17, 23, 0.5, alternative="greater").pvalue, rel=1e-12)


@pytest.mark.parametrize("table", [[[8, 2], [1, 5]], [[90, 30], [3, 20]], [[10**8 + 9000, 10**8], [3000, 3100]]])
def test_one_symbols_count_gives_fishers_test(table):
    p = jt.p_value(first, jt.Exact(), x=table[0], train0=table[1])
    assert p.value == pytest.approx(reference.fisher_exact(table, alternative="greater").pvalue, rel=1e-6)


@pytest.mark.parametrize(("x", "train0"), [([4, 0, 1, 0], [1, 0, 3, 3]), ([2, 4, 1, 2], [3, 0, 0, 1])])
def test_agrees_with_every_permutation_ties_included(x, train0):
    pooled, n = np.add(x, train0), sum(x)
    dealt = np.array(
        [np.bincount(taken, minlength=4) for taken in itertools.combinations(np.repeat(range(4), pooled), n)]
    )

    def distance(x):
        return np.abs(x * sum(train0) - (pooled - x) * n).sum(axis=-1)

    expected = np.mean(distance(dealt) >= distance(np.array(x)))
    assert jt.p_value(jt.stats.variation, jt.Exact(), x=x, train0=train0).value == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("pooled", "n"), [([3, 0, 5, 1, 2], 4), ([3, 0, 5, 1, 2], 9), ([1] * 7, 3), ([2, 9], 5)])
def test_tables_are_ranked_once_each(pooled, n):
    tables = Tables(Hypergeometric(np.array(pooled), n), jt.Exact().charge)
    expected = [row for row in itertools.product(*(range(m + 1) for m in pooled)) if sum(row) == n]
    assert sorted(map(tuple, tables.at(np.arange(tables.count))[0].T)) == expected


def test_with_both_a_law_and_training_counts_both_samples_are_redrawn():
    k, j = np.ogrid[:7, :5]
    chances = reference.binom.pmf(k, 6, 0.3) * reference.binom.pmf(j, 4, 0.3)
    p = jt.p_value(lambda x, train0: x[0] - train0[0], jt.Exact(), x=[4, 2], train0=[1, 3], p0=[0.3, 0.7])
    assert p.value == pytest.approx(chances[k - j >= 3].sum())


@pytest.mark.slow
@pytest.mark.parametrize("method", SIMULATED)
@pytest.mark.parametrize(("statistic", "against"), [("hoeffding", {"p0": P0}), ("gutman", {"train0": [14, 7, 4]})])
def test_simulations_agree_with_the_exact_value(method, statistic, against):
    p, truth = (jt.p_value(getattr(jt.stats, statistic), by, x=[6, 6, 8], **against) for by in (method, jt.Exact()))
    assert abs(p.value - truth.value) < p.high - p.low < 0.06 * truth.value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statistic", "x", "against"),
    [("hoeffding", [10, 40, 150], {"p0": P0}), ("gutman", [150, 40, 10], {"train0": [5, 60, 115]})],
)
def test_tiny_p_values(statistic, x, against):
    by = functools.partial(jt.p_value, getattr(jt.stats, statistic), x=x, **against)
    truth, rare, plain = by(jt.Exact()), by(jt.RareEvent(100_000)), by(jt.MonteCarlo(999))
    assert truth.value < 1e-50
    assert abs(rare.value - truth.value) < rare.high - rare.low < 0.2 * truth.value
    assert (plain.low, plain.value) == (0, 1 / 1000)


def test_a_simulated_p_value_is_never_zero():
    impossible = functools.partial(jt.p_value, jt.stats.hoeffding, x=[3, 2, 1], p0=[0.5, 0.5, 0])
    assert impossible(jt.Exact()).value == 0 < impossible(jt.MonteCarlo(1000)).value
    with pytest.warns(RareEventWarning, match="p-value"):
        assert impossible(jt.RareEvent(1000)).value > 0
    underflowing = jt.p_value(first, jt.RareEvent(20_000), x=[5000, 0, 0], p0=P0)
    assert underflowing.value > 0
    assert underflowing.log_value == pytest.approx(5000 * np.log(0.5), abs=0.1)


@pytest.mark.parametrize("method", [jt.Exact(), *SIMULATED])
def test_samples_of_one_symbol_are_not_unusual(method):
    assert jt.p_value(jt.stats.gutman, method, x=[0, 4, 0], train0=[0, 9, 0]).value == 1


@pytest.mark.parametrize(
    "wrap", [tuple, jnp.asarray, pd.Series, functools.partial(np.array, dtype=np.uint8), np.float32, pd.array]
)
def test_any_array_like_will_do(wrap):
    x, train0 = np.array([200, 100, 50]), np.array([130, 90, 30])
    dealt = np.array([(a, b, 350 - a - b) for a in range(331) for b in range(191) if 0 <= 350 - a - b <= 80])
    pooled = x + train0

    def g(x):
        return (rel_entr(x, pooled * 350 / 600) + rel_entr(pooled - x, pooled * 250 / 600)).sum(axis=-1)

    expected = reference.multivariate_hypergeom.pmf(dealt, pooled, 350)[g(dealt) >= g(x) - 1e-9].sum()
    p = jt.p_value(jt.stats.gutman, jt.Exact(), x=wrap(x.tolist()), train0=wrap(train0.tolist()))
    assert p.value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("statistic", "arguments", "message"),
    [
        ("hoeffding", {"x": [0.2, 0.3, 0.5], "p0": P0}, "x must hold counts, but holds probabilities"),
        ("hoeffding", {"x": [2.5, 3, 4], "p0": P0}, "whole numbers, but holds 2.5"),
        ("hoeffding", {"x": [0, 2, 1, 1, 0, 2], "p0": P0}, "count_symbols"),
        ("hoeffding", {"x": ["a", "b", "a"], "p0": P0}, "x must be an array of real numbers"),
        ("hoeffding", {"x": [[1, 2, 3], [1, -2, 3]], "p0": P0}, "^row 1: x holds a negative"),
        ("hoeffding", {"x": [[[1, 2, 3], [0, 0, 0]]], "p0": P0}, r"^row \(0, 1\): x holds no samples"),
        ("hoeffding", {"x": [[1, 2, 3], [1, 1, 1], [10**6] * 3], "p0": P0}, "^row 2: Exact would enumerate"),
        (
            "gutman",
            {"x": [[1] * 9, [10**7] * 9], "train0": [[2] * 9, [10**7 + 9999] + [10**7] * 8]},
            "^row 1: .*the limit is budget",
        ),
        ("hoeffding", {"x": [[1, 2, 3], [1, 2]], "p0": P0}, "rows of x must all have one length"),
        ("gutman", {"x": [[1, 2]] * 2, "train0": [[1, 2]] * 3}, "as many rows"),
        ("hoeffding", {"x": [0, 0, 0], "p0": P0}, "x holds no samples"),
        ("hoeffding", {"x": [1, 2, 3], "p0": [5, 3, 2]}, "p0 must sum to 1"),
        ("hoeffding", {"x": [1, 2, 3]}, "either the law p0 or the counts train0"),
        ("hoeffding", {"x": [1, 2, 3], "train0": [3, 2, 1]}, "needs p0: pass it"),
        ("hoeffding", {"x": pd.Series([1, 2, 3], [*"cbd"]), "p0": pd.Series(P0, [*"abc"])}, "labelled differently"),
        ("gutman", {"x": [1, 2, 3], "p0": P0}, "needs train0: pass it"),
        ("gutman", {"x": [1, 2, 3], "train0": P0}, "train0 must hold counts"),
        ("gutman", {"x": [10**9, 0], "train0": [1, 1]}, "the limit is"),
        ("gutman", {"x": [10**7] * 9, "train0": [10**7 + 9999] + [10**7] * 8}, "the limit is budget"),
        ("gutman", {"x": np.arange(900) % 7, "train0": np.arange(900) % 11 + 1}, "the limit is budget"),
        ("likelihood_ratio", {"x": [1, 2, 3], "p0": P0}, "needs p1: bind it"),
    ],
)
def test_bad_input_is_named(statistic, arguments, message):
    with pytest.raises(ValueError, match=message):
        jt.p_value(getattr(jt.stats, statistic), jt.Exact(), **arguments)


@pytest.mark.parametrize(("statistic", "against"), [("hoeffding", {"p0": P0}), ("gutman", {"train0": [14, 7, 4]})])
def test_a_width_sets_the_number_of_trials(statistic, against):
    by = functools.partial(jt.p_value, getattr(jt.stats, statistic), x=[6, 6, 8], **against)
    p = by(jt.MonteCarlo(10**12, width=0.004))
    assert 0.002 < p.high - p.low <= 0.004
    assert abs(p.value - by(jt.Exact()).value) < 0.004


def batch(rows, seed):
    """Counts of unequal totals, of which some repeat and some lack a symbol."""
    generator = np.random.default_rng(seed)
    return generator.multinomial(generator.integers(1, 12, rows), [0.3, 0.3, 0.4])


def test_a_batch_of_binomial_tests():
    x = batch(300, seed=0).reshape(20, 15, 3)
    p = jt.p_value(first, jt.Exact(), x=x, p0=P0)
    np.testing.assert_allclose(p.value, reference.binom.sf(x[..., 0] - 1, x.sum(axis=-1), 0.5), rtol=1e-12)


@pytest.mark.slow
def test_a_batch_of_fishers_tests():
    tables = np.random.default_rng(1).integers(1, 40, (300, 2, 2))
    p = jt.p_value(jt.stats.fisher, jt.Exact(), x=tables[:, 0], train0=tables[:, 1])
    np.testing.assert_allclose(p.value, [reference.fisher_exact(table).pvalue for table in tables], rtol=1e-10)


@pytest.mark.filterwarnings("ignore::jaxtest.engine.rare_event.RareEventWarning")
@pytest.mark.parametrize(
    ("method", "rows"),
    [(jt.Exact(), 30), (jt.MonteCarlo(2000), 12), pytest.param(jt.RareEvent(2000), 3, marks=pytest.mark.slow)],
    ids=str,
)
@pytest.mark.parametrize("kind", ["fit", "permutation", "one training sample", "both redrawn"])
def test_each_row_of_a_batch_is_what_it_is_alone(method, rows, kind):
    x, train0 = batch(rows, seed=2), batch(rows, seed=3)
    statistic, law, others = {
        "fit": (jt.stats.hoeffding, P0, None),
        "permutation": (jt.stats.gutman, None, train0),
        "one training sample": (jt.stats.variation, None, train0[0]),
        "both redrawn": (jt.stats.gutman, P0, train0),
    }[kind]
    together = jt.p_value(statistic, method, x=x, p0=law, train0=others)
    for row in range(rows):
        other = others[row] if np.ndim(others) == 2 else others
        alone = jt.p_value(statistic, method, x=x[row], p0=law, train0=other)
        found = together[row]
        np.testing.assert_allclose([found.low, found.value, found.high], [alone.low, alone.value, alone.high], 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", [jt.Exact(), *SIMULATED])
def test_a_permutation_test_of_a_statistic_that_names_only_x(method):
    p = jt.p_value(first, method, x=[8, 2], train0=[3, 7])
    assert p.value == pytest.approx(reference.hypergeom.sf(7, 20, 11, 10), rel=0.06)


@pytest.mark.parametrize("against", [{"p0": [0.5, 0.5]}, {"train0": [[0, 2], [3, 3]]}])
def test_a_nan_under_the_null_names_its_row(against):
    with pytest.raises(ValueError, match=r"^row 1: .* is NaN at x=\[5, "):
        jt.p_value(lambda x: jnp.sqrt(4 - x[0]), jt.Exact(), x=[[1, 1], [2, 3]], **against)


def test_an_empty_batch():
    assert jt.p_value(first, jt.Exact(), x=np.zeros((0, 3), int), p0=P0).value.shape == (0,)
