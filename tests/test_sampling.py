"""Each sampler against the exact pmf, and `sample_counts` under JAX's transformations."""

import dataclasses
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxtest as jt
from jaxtest.sampling import alias, bits, inversion, poisson, sampler_for, short, sparse, tables, tree
from jaxtest.tuning import CPU, Tuning

KEY = jax.random.key(0)
GPU = Tuning.for_accelerator(2**18)


def build(kind, p, n):
    splits = tree.splits(p)
    if kind == "inversion":
        return inversion.build(splits, n)
    return tables.build(splits, n) if kind == "tables" else {"sparse": sparse, "poisson": poisson}[kind].build(p, n)


@jax.jit(static_argnames="trials")
def draw(sampler, trials):
    return sampler.draw(bits.states(bits.stream(7), 0, trials)).T


def fit(observed, expected):
    """The p-value of Pearson's test, with the rare outcomes pooled."""
    rare = expected < 10
    observed, expected = (np.append(a[~rare], a[rare].sum()) for a in (observed, expected))
    return stats.chi2.sf(((observed - expected) ** 2 / np.maximum(expected, 1)).sum(), len(expected) - 1)


def binomial_fit(draws, n, p):
    edges = np.unique(stats.binom.ppf(special.ndtr(np.linspace(-4.5, 4.5, 200)), n, p))
    expected = np.diff(stats.binom.cdf(edges, n, p), prepend=0, append=1) * len(draws)
    return fit(np.bincount(edges.searchsorted(draws), minlength=len(expected)), expected)


def table_pmf(row):
    """The exact probabilities of an alias row."""
    width = len(row)
    stay = ((row.view(np.uint64) ^ np.uint64(2**63)) & ~np.uint64(width - 1)) / 2.0**64
    return (stay + np.bincount(row & (width - 1), 1 - stay, width)) / width


def test_bits_are_splitmix64(x64):
    # The first outputs of the reference generator from the seed 1234567.
    assert bits.word(np.uint64(1234567), np.arange(2)).tolist() == [6457827717110365317, 3203168211198807973]


def test_alias_rows_hold_their_weights():
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(16, 0.2), 300) * (rng.random((300, 16)) < 0.7)
    weights[:4] = [np.ones(16), np.eye(16)[3], np.arange(16) % 2, np.append(1, np.full(15, 1e-10))]
    found = np.array([table_pmf(row) for row in alias.build(weights).reshape(-1, 16)])
    np.testing.assert_allclose(found, weights / weights.sum(axis=1, keepdims=True), rtol=0, atol=5e-15)
    assert not found[weights == 0].any()


@pytest.mark.parametrize(
    ("p", "n"),
    [
        ([0.1, 0.2, 0.3, 0.15, 0.25], 1),
        ([0.1, 0.2, 0.3, 0.15, 0.25], 2000),
        ([1e-10, 0.99, 1e-4, 0.0099], 10**5),
        ([0.6, 0.4], 10**9),
        ([0.25, 0.5, 0.25], 10**5),  # the largest product of a slope and a row
        ([0.5, 0.5, 1e-7], 10**8),  # very many narrow rows
    ],
)
def test_tables_are_within_their_bound_of_the_binomial(p, n):
    splits = tree.splits(jt.laws.from_weights(p))
    sampler = tables.build(splits, n)
    for k in range(1, len(p)):
        plan = tables.Layout(*sampler.layout[k])
        start, least, most, log_width = map(int, plan[:4])
        mass = splits.mass[k] / splits.mass[0]
        assert stats.binom.cdf(least - 1, n, mass) + stats.binom.sf(most, n, mass) < 2 * tables.TAIL
        for count in {least, (least + most) // 2, most}:
            row = sampler.table[start + ((count - least) << log_width) :][: 1 << log_width]
            values = plan.first_column(np.int32(count - least)) + np.arange(len(row))
            exact = stats.binom.pmf(values, count, splits.chance[k])
            assert np.abs(table_pmf(row) - exact).sum() / 2 < (1e-13 if n < 10**4 else 1e-10)


SIZES = [
    (int(np.ceil(mean / p)), p) for mean in (6, 6.4, 7, 9, 13, 20, 40, 100, 900) for p in (1e-6, 0.03, 0.2, 0.41, 0.5)
]


def test_the_expansion_is_within_half_its_bound_at_every_step_of_the_cdf(x64):
    for n, p in SIZES:
        k = np.arange(1, min(n, int(n * p * 2) + 60) + 1)
        below, above = stats.binom.cdf(k - 1, n, p), stats.binom.sf(k - 1, n, p)
        w = np.where(below < 0.5, special.ndtri(below), -special.ndtri(above))
        k, w = (np.resize(array[np.abs(w) < 8.6], 600) for array in (k, w))
        base, offset, bound = jax.jit(inversion.expansion)(float(n), p, w)
        assert np.all(np.abs(base + offset - k) < bound / 2), (n, p)


def test_every_quantile_that_inversion_is_sure_of_is_exact(x64):
    w = np.linspace(-7.5, 5.5, 1001) + 1e-3
    u = special.ndtr(w)
    for n, p in [*SIZES, (10**9, 0.3), (10**9, 1e-8), (0, 0.3), (1, 0.5), (11, 0.5), (10**9, 5.9e-9), (50, 1e-300)]:
        ns, ps = np.full_like(u, n), np.full_like(u, p)
        quick, argument = (inversion.by_first_terms, u) if n * p < 6 else (inversion.by_expansion, w)
        for found in np.asarray(jax.jit(quick)(ns, ps, argument)), np.asarray(jax.jit(inversion.by_summing)(ns, ps, u)):
            sure = found != inversion.UNSURE
            assert sure[np.abs(w) < 2].mean() > 0.98
            assert np.all(stats.binom.cdf(found[sure] - 1, n, p) < u[sure] * (1 + 1e-10)), (n, p)
            assert np.all(stats.binom.cdf(found[sure], n, p) >= u[sure] * (1 - 1e-10)), (n, p)


def test_the_normal_and_its_cdf(x64):
    w = np.linspace(-8.6, 8.6, 999)
    np.testing.assert_allclose(jax.jit(inversion.normal_cdf)(w), special.ndtr(w), rtol=0, atol=1e-14)
    assert stats.kstest(jax.jit(inversion.normal)(bits.states(bits.stream(3), 0, 10**6), 0), "norm").pvalue > 1e-4


@pytest.mark.slow
def test_unsure_draws_are_settled_with_their_own_random_number(x64):
    states, symbols = bits.states(bits.stream(1), 0, 70_000), np.array([[3], [4], [5]], np.int32)
    n, p = np.full((3, 70_000), [[12], [40], [1000]], np.int32), np.array([[0.5], [0.1], [0.3]])
    drawn = np.where(np.random.default_rng(0).random(n.shape) < 0.01, inversion.UNSURE, 0).astype(np.int32)
    u = np.where(n * p < 6, bits.uniform(states, symbols), special.ndtr(inversion.normal(states, symbols)))
    at = np.nonzero(drawn)
    expected = np.zeros_like(drawn)
    expected[at] = stats.binom.ppf(u[at], n[at], p[at[0], 0])
    np.testing.assert_array_equal(jax.jit(inversion._settle)(drawn, n, p, states, symbols), expected)


@pytest.mark.parametrize("kind", ["tables", "inversion", "sparse", "poisson"])
class TestEverySampler:
    @pytest.mark.parametrize("n", [1, 6, 30])
    def test_joint_pmf(self, x64, kind, n):
        p, trials = np.array([0.1, 0.45, 0.0, 0.3, 0.15]), 400_000
        counts = np.asarray(draw(build(kind, p, n), trials))
        assert np.all(counts.sum(axis=1) == n)
        assert not counts[:, 2].any()
        types = np.array(
            [(a, b, 0, c, n - a - b - c) for a, b, c in itertools.product(range(n + 1), repeat=3) if a + b + c <= n]
        )
        codes = (n + 1) ** np.arange(4, -1, -1)
        observed = np.bincount((types @ codes).searchsorted(counts @ codes), minlength=len(types))
        assert fit(observed, trials * stats.multinomial.pmf(types, n, p)) > 1e-4

    def test_long_alphabet(self, x64, kind):
        p, n = np.random.default_rng(1).permutation(jt.laws.zipf(301, 1.2)), 250
        counts = np.asarray(draw(build(kind, p, n), 20_000))
        assert np.all(counts.sum(axis=1) == n)
        assert fit(counts.sum(axis=0), 20_000 * n * p) > 1e-4
        for group in p.argmax()[None], np.arange(0, 301, 2), np.arange(256, 301), np.arange(40):
            assert binomial_fit(counts[:, group].sum(axis=1), n, p[group].sum()) > 1e-4

    def test_a_trial_does_not_depend_on_its_block(self, x64, kind):
        sampler = build(kind, np.array([0.1, 0.45, 0.0, 0.3, 0.15]), 30)
        np.testing.assert_array_equal(draw(sampler, 400_000)[:999], draw(sampler, 999))


@pytest.mark.parametrize("size", [1, 2, 5, 301])
@pytest.mark.parametrize("kind", ["tables", pytest.param("inversion", marks=pytest.mark.slow), "poisson"])
def test_an_accelerator_s_order_of_work_draws_the_same_counts(x64, kind, size):
    sampler = build(kind, np.random.default_rng(1).permutation(jt.laws.zipf(size, 1.2)), 250)
    np.testing.assert_array_equal(draw(sampler._replace(tuning=GPU), 999), draw(sampler, 999))


@pytest.mark.parametrize("n", [2, 30])
def test_poisson_counts_that_pass_n_are_drawn_again(x64, monkeypatch, n):
    monkeypatch.setattr(poisson, "DEVIATIONS", 0)
    TestEverySampler().test_joint_pmf(x64, "poisson", n)


def test_poisson_rows_hold_their_pmf():
    p, n = jt.laws.from_weights([0, *np.geomspace(1e-12, 1, 40)]), 10**6
    sampler = poisson.build(p, n)
    for mean, (start, log_width, first) in zip((n - poisson.margin(n)) * p, sampler.layout, strict=True):
        values = first + np.arange(1 << log_width)
        assert stats.poisson.cdf(first - 1, mean) + stats.poisson.sf(values[-1], mean) < 2 * tables.TAIL
        found = table_pmf(sampler.table[start:][: len(values)])
        assert np.abs(found - stats.poisson.pmf(values, mean)).sum() < (1e-12 if mean < 100 else 3e-9)  # SciPy's error


@pytest.mark.parametrize("n", [1, 7, 1000, 10**9])
def test_the_plausible_range_leaves_out_only_its_tails(n):
    chance = np.concatenate([[0, 1e-300, 1], np.geomspace(1e-20, 0.5, 200), 1 - np.geomspace(1e-15, 0.5, 50)])
    least, most = tables.plausible(chance, n)
    assert np.maximum(stats.binom.cdf(least - 1, n, chance), stats.binom.sf(most, n, chance)).max() < tables.TAIL


@pytest.mark.parametrize("common", [1, 9])
def test_lopsided_laws(x64, common):
    p, n = np.random.default_rng(2).permutation(jt.laws.from_weights([1e4] * common + [0] + [1, 2] * 50)), 500
    sampler = sampler_for(p, n, 10**8)
    assert type(sampler) is sparse.Lopsided
    counts = np.asarray(draw(sampler, 50_000))
    assert np.all(counts.sum(axis=1) == n)
    assert fit(counts.sum(axis=0), 50_000 * n * p) > 1e-4
    for group in p < 1e-3, p == p[p > 0].min(), np.arange(len(p)) < 50:
        assert binomial_fit(counts[:, group].sum(axis=1), n, p[group].sum()) > 1e-4


def test_each_regime_gets_its_sampler():
    def kind(size, n, trials):
        return type(sampler_for(jt.laws.uniform(size), n, trials))

    assert kind(5, 50, 10**6) is tables.Tables
    assert kind(10**4, 10**5, 10**4) is poisson.Poisson
    assert kind(1000, 200, 10**6) is sparse.Sparse
    assert kind(10, 10**9, 10**12) is kind(20, 20_000, 1) is inversion.Inversion
    assert kind(3, 400, 1000) is tables.Tables  # though quantiles would be quicker, once compiled


@pytest.mark.slow
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("n", [300, 10**7, 10**9])
def test_large_samples_under_default_float32(n, traced):
    p = np.array([0.5, 2.0**-30, 0.25, 0.25 - 2.0**-20, 2.0**-20], np.float32)
    sample = jax.jit(jt.sample_counts, static_argnums=3) if traced else jt.sample_counts
    counts = np.asarray(sample(KEY, p, n, (300_000,)), np.int64)
    law = p / p.sum(dtype=float)
    assert np.all(counts.sum(axis=1) == n)
    for group in [0], [1], [2], [4], [0, 3]:
        assert binomial_fit(counts[:, group].sum(axis=1), n, law[group].sum()) > 1e-4


@pytest.mark.parametrize("p", [[1.0], [0.0, 1.0, 0.0], [1e-300, 1.0, 1e-300]])
@pytest.mark.parametrize("n", [1, 10**9])
def test_degenerate_laws(p, n):
    assert np.all(np.asarray(jt.sample_counts(KEY, p, n, 100)) == n * np.round(p))


@pytest.mark.slow
@pytest.mark.parametrize("n", [2, 40, 10**8])
def test_vmap_over_keys_equals_a_loop(n):
    def sample(key):
        return jt.sample_counts(key, [0.2, 0.3, 0.1, 0.4], n, 2)

    keys = jax.random.split(KEY, (2, 3))
    expected = np.array([[sample(key) for key in row] for row in keys])
    np.testing.assert_array_equal(jax.jit(jax.vmap(jax.vmap(jax.jit(sample))))(keys), expected)
    np.testing.assert_array_equal(jax.lax.map(sample, keys[0]), expected[0])


@pytest.mark.slow
def test_laws_and_sizes_broadcast_and_vmap():
    p, n = jnp.array([[1.0, 0.0], [0.0, 1.0], [0.5, 0.5]]), jnp.array([5, 6, 7])
    for counts in (
        jt.sample_counts(KEY, p, n, (4, 3))[0],
        jax.vmap(jt.sample_counts)(jax.random.split(KEY, 3), p, n),
        jax.jit(jax.vmap(jt.sample_counts, (None, 0, 0)))(KEY, p, n),
    ):
        assert counts[:2].tolist() == [[5, 0], [0, 6]]
        assert counts[2].sum() == 7


def test_traced_sizes_compile_once_and_bad_ones_give_no_counts():
    sample = jax.jit(chex.assert_max_traces(lambda p, n: jt.sample_counts(KEY, p, n), n=1))
    assert sample(jnp.array([0.5, 0.5]), 10).sum() == 10
    assert sample(jnp.array([1.0, -0.0]), 10**9).tolist() == [10**9, 0]
    for p, n in ([0.5, jnp.nan], 10), ([1.5, -0.5], 10), ([0.5, 0.5], -1), ([3.0, 4.0], 10):
        assert sample(jnp.array(p), n).tolist() == [-1, -1]


@pytest.mark.slow
def test_a_float64_law_keeps_its_precision_beside_a_traced_size():
    p = np.array([0.5 + 2.9e-8, 0.5 - 2.9e-8])  # the first rounds to 0.5 in float32
    sample = jax.jit(lambda n: jt.sample_counts(KEY, p, n, 2_000_000))
    with jax.enable_x64(True):
        expected = np.asarray(sample(np.int32(10**9)))
    np.testing.assert_array_equal(sample(10**9), expected)
    np.testing.assert_array_equal(jax.vmap(sample)(np.array([10**9]))[0], expected)


def test_a_new_law_compiles_nothing(compiled):
    jt.sample_counts(KEY, [0.3, 0.3, 0.4], 20, 100)
    compiled.clear()
    assert np.asarray(jt.sample_counts(KEY, [0.5, 0.1, 0.4], 30, 100)).sum() == 3000
    assert compiled == []


def test_gradients_pass_by_the_sampler():
    def loss(p):
        return jt.stats.hoeffding(jt.sample_counts(KEY, p, 50), p)

    assert np.isfinite(jax.jit(jax.grad(loss))(jnp.array([0.3, 0.7]))).all()


@pytest.mark.parametrize("key", [jax.random.PRNGKey(1), jax.random.key(1, impl="rbg")])
def test_other_kinds_of_key(key):
    counts = jax.vmap(lambda key: jt.sample_counts(key, [0.3, 0.7], 50))(jax.random.split(key, 5000))
    assert binomial_fit(np.asarray(counts[:, 0]), 50, 0.3) > 1e-4


@pytest.mark.slow
def test_no_samples_give_zero_counts():
    assert jt.sample_counts(KEY, [0.2, 0.8], 0, 2).tolist() == [[0, 0], [0, 0]]
    assert jt.sample_counts(KEY, [0.2, 0.8], [4, 0, 9]).sum(axis=-1).tolist() == [4, 0, 9]


@pytest.mark.parametrize(
    ("p", "n", "message"),
    [
        ([0.5, 0.6], 5, "sum to 1"),
        ([0.5, 0.5], -1, "at least 0"),
        ([0.5, 0.5], 2e9, "the limit is"),
        ([0.5, 0.5], 2.5, "whole"),
    ],
)
def test_bad_input(p, n, message):
    with pytest.raises(ValueError, match=message):
        jt.sample_counts(KEY, p, n)


@pytest.mark.parametrize("tuning", [dataclasses.replace(CPU, block=960), GPU], ids=["by table", "by sorting"])
def test_the_short_form_holds_the_same_types(x64, tuning):
    rng, p = np.random.default_rng(0), jt.laws.zipf(50)
    sequences = {name: np.vstack([rng.choice(50, (9, 8), p=p), np.full((3, 8), 50)]).astype(np.int32) for name in "ab"}
    form = short.short_form(sequences, {"p": jnp.asarray(p)}, 50, tuning)
    np.testing.assert_allclose(form["p"].sum(axis=0), 1)
    for lane in range(8):
        whole = [np.bincount(sequences[name][:9, lane], minlength=50) for name in "ab"]
        found = [np.asarray(form[name][:, lane]) for name in "abp"]
        assert {row for row in zip(*found, strict=True) if any(row[:2])} == {
            row for row in zip(*whole, p, strict=True) if any(row[:2])
        }
