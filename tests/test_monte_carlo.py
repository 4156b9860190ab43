"""`evaluate` with `MonteCarlo`, against sums over all types and against known limit laws."""

import functools
import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from checkpoints import Saves
from scipy import special, stats

import jaxtest as jt
from jaxtest.engine import prepare
from jaxtest.engine.monte_carlo import blocks, trials

P0, P1 = np.array([0.55, 0.3, 0.15]), np.array([0.25, 0.3, 0.45])
SMALL = jt.Problem(P0, P1, 9, (7, 4))
SMOOTH = jt.Problem(P0, P0 + np.array([1e-4, -1e-4, 0]), 10**8)  # next to no ties


def run(statistic, problem=SMALL, count=100_000, seed=0, **options):
    return jt.evaluate(problem, {"rule": statistic}, jt.MonteCarlo(count, seed), **options)["rule"]


def same(a, b):
    return all(
        np.array_equal(x, y, equal_nan=x.dtype.kind == "f")
        for x, y in zip(a.to_arrays().values(), b.to_arrays().values(), strict=True)
    )


def types(n, size=3):
    return np.array([t for t in itertools.product(range(n + 1), repeat=size) if sum(t) == n])


def gutman_truth():
    """Gutman's values on SMALL, one for each set of ties, and their probabilities under each hypothesis."""
    x, t = types(9)[:, None], types(7)[None]
    pooled = (x + t) / 16
    values = (special.rel_entr(x, 9 * pooled) + special.rel_entr(t, 7 * pooled)).sum(axis=-1) / 9
    weights = [stats.multinomial.pmf(x, 9, p) * stats.multinomial.pmf(t, 7, P0) for p in (P0, P1)]
    _, first, index = np.unique(values.round(12), return_index=True, return_inverse=True)
    return values.ravel()[first], *(np.bincount(index.ravel(), w.ravel()) for w in weights)


def assert_near(estimate, truth, count):
    assert np.all(np.abs(estimate.value - truth) <= 5 * np.sqrt(np.abs(truth * (1 - truth)) / count) + 3 / count)


@pytest.mark.parametrize("count", [100_000, 2_000_000])
def test_errors_auc_and_moments_with_thresholds_on_the_ties(count):
    values, w0, w1 = gutman_truth()
    result = run(jt.stats.gutman, count=count, thresholds=values[::-1])
    np.testing.assert_array_equal(result.thresholds, values[::-1])
    assert_near(result.false_alarm, np.cumsum(w0[::-1]), count)
    assert_near(result.miss, (np.cumsum(w1) - w1)[::-1], count)
    assert result.auc.low < w1 @ (np.cumsum(w0) - w0 / 2) < result.auc.high < result.auc.low + 2.5 / count**0.5
    for moments, w in zip(result.moments, (w0, w1), strict=True):
        mean, variance = w @ values, w @ values**2 - (w @ values) ** 2
        assert moments == pytest.approx((mean, variance, 0, 0), rel=10 / count**0.5)


def test_intervals_are_clopper_pearson():
    result = run(jt.stats.hoeffding, count=1000, thresholds=[-1, 0.1, 0.4, 99])
    for index, value in enumerate(result.miss.value):
        interval = stats.binomtest(round(1000 * value), 1000).proportion_ci()
        assert (result.miss.low[index], result.miss[index].high) == pytest.approx(interval, rel=1e-7)


def test_the_auc_interval_covers_with_shared_training_data():
    _, w0, w1 = gutman_truth()
    truth, found = (
        w1 @ (np.cumsum(w0) - w0 / 2),
        [run(jt.stats.gutman, count=300, seed=seed).auc for seed in range(100)],
    )
    assert sum(auc.low <= truth <= auc.high for auc in found) >= 93


def test_rounding_splits_no_tie():
    def naive(x, train0):
        return jnp.abs(x / x.sum() - train0 / train0.sum()).sum() / 2

    problem = jt.Problem(jt.laws.uniform(6), jt.laws.zipf(6), 12, 12)
    rounded = run(naive, problem, thresholds=np.arange(13) / 12)
    whole = run(lambda x, train0: jnp.abs(x - train0).sum(), problem, thresholds=2 * np.arange(13) - 0.5)
    np.testing.assert_array_equal(rounded.false_alarm.value, whole.false_alarm.value)
    assert rounded.auc.value == pytest.approx(whole.auc.value, rel=1e-12)


def test_ties_at_zero():
    result = run(jt.stats.likelihood_ratio, jt.Problem([0.6, 0.3, 0.1], [0.1, 0.3, 0.6], 6), thresholds=0)
    x = types(6)
    assert_near(result.false_alarm, stats.multinomial.pmf(x[x[:, 2] >= x[:, 0]], 6, [0.6, 0.3, 0.1]).sum(), 100_000)


def test_ties_at_zero_where_nearly_every_value_is_rounding_noise():
    result = run(lambda x: jnp.where(x[0] == 9, 1, jnp.sin(np.pi * x[1])), thresholds=0)
    assert (result.false_alarm.value, result.miss.value) == (1, 0)


def test_a_statistic_that_spans_hundreds_of_orders_of_magnitude():
    def scaled(x, p0, p1):
        return 1500 * jt.stats.likelihood_ratio(x, p0, p1)

    problem, logs = jt.Problem(P0, P1, 1500), np.array([-420.0, -400, -380])
    expected = run(scaled, problem, thresholds=logs)
    found = run(lambda x, p0, p1: jnp.exp(scaled(x, p0, p1)), problem, thresholds=np.exp(logs))
    np.testing.assert_array_equal(found.false_alarm.value, expected.false_alarm.value)
    assert 0 < expected.false_alarm.value[1] < 0.5


def test_tiny_values_of_a_probability_are_not_ties_at_zero():
    def less_likely(x, p0):
        return -jax.scipy.stats.multinomial.pmf(x, 90, p0)

    x = types(90)
    pmf = stats.multinomial.pmf(x, 90, P0)
    result = run(less_likely, jt.Problem(P0, P1, 90), thresholds=-1e-15)
    assert_near(result.miss, stats.multinomial.pmf(x[pmf > 1e-15], 90, P1).sum(), 100_000)
    found = jt.p_value(less_likely, jt.Exact(), x=[5, 15, 70], p0=P0)
    assert found.value == pytest.approx(
        pmf[pmf <= 1.000001 * stats.multinomial.pmf([5, 15, 70], 90, P0)].sum(), rel=1e-8, abs=0
    )


@pytest.mark.slow
def test_chi_squared_thresholds_keep_their_level_at_a_billion_samples():
    def by_hand(x, p0):
        return jax.scipy.special.xlogy(x / x.sum(), x / x.sum() / p0).sum()

    p, levels = np.float32([0.4, 0.3, 0.15, 0.1, 0.05]), np.array([0.5, 0.05, 0.001])
    rules = {"hoeffding": jt.stats.hoeffding, "gutman": jt.stats.gutman, "by hand": by_hand}
    thresholds = stats.chi2.isf(levels, 4) / 2e9
    for result in jt.evaluate(
        jt.Problem(p, p, 10**9, 10**9), rules, jt.MonteCarlo(300_000), thresholds=thresholds
    ).values():
        assert_near(result.false_alarm, levels, 300_000)
    x, train0 = jt.sample_counts(jax.random.key(0), p, 10**9, (2, 100_000))
    for values in jt.stats.hoeffding(x, p), jt.stats.gutman(x, train0):
        assert np.mean(values >= thresholds[1]) == pytest.approx(0.05, abs=0.003)


def test_products_of_large_counts_do_not_wrap():
    result = run(lambda x: x[0] ** 3, jt.Problem([1, 0], [0, 1], 10**9), 10)
    assert result.moments[0].mean == pytest.approx(1e27)


TRANSFORMS = {
    "plain": lambda z: z,
    "heavy tail": lambda z: jnp.exp(z) * jnp.exp(z),
    "bounded": lambda z: 1 - jnp.exp(-z),
    "two narrow peaks": lambda z: jnp.where(z > 1, 5, 0) + 1e-3 * z,
}


@pytest.mark.slow
@pytest.mark.parametrize("count", [50_000, 3_000_000])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_chosen_thresholds_resolve_every_level_and_both_tails(transform, count):
    result = run(lambda x, p0: transform(1e8 * jt.stats.hoeffding(x, p0)), SMOOTH, count)
    for level in np.append(np.geomspace(10 / count, 0.5, 60), [0.9, 0.99]):
        found = result.at_false_alarm(level).false_alarm.value
        assert 0 <= level - found + 1e-15 <= np.sqrt(level * (1 - level) / count) + 1 / count
    for errors in result.false_alarm.value, result.miss.value:
        assert errors[errors > 0].min() <= 5 / count


@pytest.mark.slow
def test_chosen_thresholds_give_the_same_errors_when_asked_for():
    chosen = run(jt.stats.plugin_ratio, count=300_000)
    asked = run(jt.stats.plugin_ratio, count=300_000, thresholds=chosen.thresholds)
    np.testing.assert_array_equal(chosen.false_alarm.value, asked.false_alarm.value)
    np.testing.assert_array_equal(chosen.miss.value, asked.miss.value)


def test_infinite_values_are_outcomes():
    result = run(jt.stats.likelihood_ratio, jt.Problem([0.5, 0.5, 0], [0, 0.5, 0.5], 2))
    assert result.moments[0] == pytest.approx((0, 0, 0.75, 0), abs=0.01)
    assert result.moments[1] == pytest.approx((0, 0, 0, 0.75), abs=0.01)
    assert result.auc.low < 1 - 1 / 32 < result.auc.high < result.auc.low + 0.003
    assert result.at_false_alarm(0.01).miss.value == pytest.approx(0.25, abs=0.01)


def test_a_level_out_of_reach_and_randomising():
    result = run(lambda x: jnp.where(x[0] > 0, jnp.inf, 0), jt.Problem([0.2, 0.8], [0.6, 0.4], 1))
    never = result.at_false_alarm(0.1)
    assert np.isnan(never.threshold)
    assert (never.false_alarm.value, never.miss.value) == (0, 1)
    for level, miss in (0.1, 0.7), (0.6, 0.2):
        point = result.at_false_alarm(level, randomized=True)
        assert point.false_alarm.value == pytest.approx(level)
        assert point.miss.value == pytest.approx(miss, abs=0.01)


@pytest.mark.parametrize("count", [1, 1000, 400_000])
@pytest.mark.parametrize(
    ("statistic", "problem", "auc"),
    [(lambda x: 3, SMALL, 0.5), (jt.stats.hoeffding, jt.Problem([1, 1e-300], [1e-300, 1], 10**9), 1)],
)
def test_a_certain_auc_has_a_narrow_interval(statistic, problem, auc, count):
    result = run(statistic, problem, count)
    assert result.auc.value == auc
    assert result.auc.high - result.auc.low < 8 / count


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_errors_are_monotone_and_relabelling_changes_nothing_in_law(seed):
    rng = np.random.default_rng(seed)
    laws, order, sizes = rng.dirichlet(np.ones(3), 2), rng.permutation(3), rng.integers(1, 60, 3)
    first, second = (
        run(jt.stats.plugin_ratio, jt.Problem(*each, sizes[0], sizes[1:])) for each in (laws, laws[:, order])
    )
    assert np.all(np.diff(first.thresholds) > 0)
    assert np.all(np.diff(first.false_alarm.value) <= 0)
    assert np.all(np.diff(first.miss.value) >= 0)
    assert first.auc.value == pytest.approx(second.auc.value, abs=0.01)


def test_the_hypotheses_share_the_training_data():
    result = run(lambda train0, train1: train0[0] + train1[1] / 10)
    np.testing.assert_allclose(result.false_alarm.value, 1 - result.miss.value, atol=1e-15)
    assert result.moments[0].mean == pytest.approx(7 * P0[0] + 0.4 * P1[1], abs=0.02)


def test_binding_train0_conditions_on_it():
    fixed, x = np.array([5, 1, 1]), types(9)
    result = run(functools.partial(jt.stats.variation, train0=fixed), jt.Problem(P0, P1, 9), thresholds=0.25)
    assert_near(
        result.miss, stats.multinomial.pmf(x[np.abs(x / 9 - fixed / 7).sum(axis=1) < 0.5], 9, P1).sum(), 100_000
    )


def test_more_hits_than_float32_counts_in_constant_memory():
    tracemalloc.start()
    result = run(lambda x: x[0], jt.Problem([1, 0], [0, 1], 1), 2**24 + 3, thresholds=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.false_alarm.hits == result.miss.hits == 2**24 + 3
    assert peak < 2**24 * 8  # half of what the values take


@pytest.mark.slow
@pytest.mark.parametrize(
    "statistic",
    [
        lambda x, p0: jnp.sort(x / p0)[-2] + jnp.cumsum(x)[1] + x @ np.arange(3.0) + jnp.log1p(x).sum(),
        lambda x, /, p1: (
            jnp.arange(10.0)[x].sum() * np.log(p1)[0] + jnp.argmax(x)
        ),  # needs integers, and NumPy on a law
        lambda x: (
            jax.lax.while_loop(lambda v: v < 20, lambda v: 2 * v + 1, x[0])
            + jax.lax.cond(x[1] > 2, jnp.sin, jnp.cos, x[2])
        ),
        lambda x, p0: jax.scipy.stats.chi2.sf((jnp.outer(x, p0) ** 2).sum(axis=0).max(), 2) + jax.nn.relu(x - 3).mean(),
        lambda x: x[0] > x[1],
    ],
)
def test_users_statistics_are_batched_faithfully(x64, statistic):
    (bound,) = prepare(SMALL.model, {"rule": statistic}).values()
    x, laws = np.tile(types(9), (300, 1)), [jnp.asarray(getattr(SMALL, law)) for law in bound.origin.laws]
    expected = jax.jit(jax.vmap(lambda row: statistic(row, *laws)))(x.astype(bound.program.dtype))
    np.testing.assert_allclose(blocks.score_counts(bound, {"x": x.T[None]}, 1), expected, rtol=1e-13)


def test_a_changed_global_is_noticed():
    scale, weights = 1.0, np.ones(3)

    def statistic(x):
        return scale * (x @ weights)

    assert run(statistic, count=10).moments[0].mean == 9
    weights = 2 * weights
    assert run(statistic, count=10).moments[0].mean == 18
    scale = 10.0
    assert run(statistic, count=10).moments[0].mean == 180


@pytest.mark.slow
def test_new_laws_sizes_and_partials_compile_nothing(compiled):
    def once(p, n):
        return run(functools.partial(jt.stats.plugin_ratio, smoothing=0.5), jt.Problem(p, P1, n, n + 3))

    once(P0, 20)
    compiled.clear()
    once([0.2, 0.2, 0.6], 31)
    assert compiled == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hoeffding", "likelihood_ratio", "gutman", "plugin_ratio", "squared_distance"])
def test_the_short_form_gives_the_same_trials(name):
    statistic, problem = getattr(jt.stats, name), jt.Problem(jt.laws.zipf(2000), jt.laws.zipf(2000, 0.8), 20, 30)
    whole = functools.wraps(statistic)(lambda *args: statistic(*args))
    assert [
        trials.short_rows(problem.model, b) is None
        for b in prepare(problem.model, {"a": statistic, "b": whole}).values()
    ] == [
        False,
        True,
    ]
    lumped, expected = jt.evaluate(problem, {"a": statistic, "b": whole}, jt.MonteCarlo(2000)).values()
    np.testing.assert_allclose(lumped.moments, expected.moments, rtol=1e-9)


def test_smoothing_rules_out_the_short_form():
    problem = jt.Problem(jt.laws.zipf(2000), jt.laws.uniform(2000), 20, 30)
    rules = {"add half": functools.partial(jt.stats.plugin_ratio, smoothing=0.5), "bayes": jt.stats.bayes_ratio}
    assert [trials.short_rows(problem.model, bound) for bound in prepare(problem.model, rules).values()] == [None, None]


def test_a_resumed_run_is_identical_and_redoes_nothing():
    whole, fractions = Saves(), []
    expected = run(jt.stats.gutman, count=10**6, checkpoint=whole, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    for stop in 1, whole.count - 2:
        first = Saves(stop=stop)
        with pytest.raises(KeyboardInterrupt):
            run(jt.stats.gutman, count=10**6, checkpoint=first)
        second = Saves(first.arrays)
        assert same(run(jt.stats.gutman, count=10**6, checkpoint=second), expected)
        assert second.count == whole.count - stop
    assert not same(run(jt.stats.gutman, count=10**6, seed=1, checkpoint=Saves(whole.arrays)), expected)


def test_a_width_sets_the_number_of_trials():
    def result(**settings):
        return jt.evaluate(SMALL, {"rule": jt.stats.hoeffding}, jt.MonteCarlo(**settings), thresholds=0.6)["rule"]

    narrow = result(trials=10**9, width=0.002)
    assert 0.0017 < narrow.miss.high - narrow.miss.low <= 0.002
    relative = result(trials=10**9, width=0.05, relative=True)
    assert 0.035 < (relative.false_alarm.high - relative.false_alarm.low) / relative.false_alarm.value <= 0.05
    assert result(trials=5000, width=1e-4).trials == 5000
    assert same(narrow, result(trials=narrow.trials))  # so its intervals are those of a fixed length


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.Problem([1.5, -0.5], [0.5, 0.5], 5), "p0 holds a negative"),
        (lambda: jt.Problem([0.5, 0.5], [np.nan, 1], 5), "p1 holds NaN"),
        (lambda: jt.Problem([0.5, 0.5], P1, 5), "same length"),
        (lambda: jt.Problem([0.333] * 3, P1, 5), "p0 must sum to 1.*from_weights"),
        (lambda: jt.Problem([P0, P0], P1, 5), "p0 must be a vector"),
        (lambda: jt.Problem(pd.Series(P0, list("abc")), pd.Series(P1, list("cbd")), 5), "labelled differently"),
        (lambda: jt.Problem(P0, P1, 0), "n must be at least 1"),
        (lambda: jt.Problem(P0, P1, 2.5), "n must be a whole number"),
        (lambda: jt.Problem(P0, P1, 5, (3, -1)), "n_train must be at least 0"),
        (lambda: jt.Problem(P0, P1, 5, (1, 2, 3)), "one size or a pair"),
        (lambda: jt.Problem(P0, P1, 10**9 + 1), "the limit is"),
        (lambda: jt.Problem(np.full(2 * 10**6, 5e-7), P1, 5), "the limit is"),
        (lambda: jt.MonteCarlo(1e14), "the limit is"),
        (lambda: jt.MonteCarlo(10, seed=-1), "seed must be at least 0"),
        (lambda: jt.MonteCarlo(10, relative=True), "need a width"),
        (lambda: run(jt.stats.plugin_ratio, jt.Problem(P0, P1, 5, (5, 0))), r"needs training data \(train1\)"),
        (lambda: run(lambda x, q: x[0]), "unknown argument 'q'"),
        (lambda: run(jt.stats.glrt), "unknown argument 'alternatives'.*partial"),
        (lambda: run(lambda x: x), "one real scalar"),
        (lambda: run(lambda x: (x[0], x[1])), "one real scalar"),
        (lambda: run(lambda x: np.log(x).sum()), "use jax.numpy"),
        (lambda: run(functools.partial(jt.stats.gutman, train0=[1, 2])), "same length"),
        (lambda: run(jt.stats.hoeffding, thresholds=[np.nan]), "none NaN"),
        (lambda: run(jt.stats.hoeffding, count=10).at_false_alarm(5), "from 0 to 1"),
        (lambda: jt.evaluate(SMALL, jt.stats.gutman, jt.MonteCarlo(10)), "must map names to functions"),
        (lambda: jt.evaluate(SMALL, {"a": jt.stats.gutman}, jt.MonteCarlo), "method must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_float32_law_is_fine():
    p = jax.nn.softmax(jax.random.normal(jax.random.key(0), (5000,)))
    assert jt.Problem(p, p.tolist(), 5).p0.sum() == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize("method", [jt.MonteCarlo(20_000), jt.MonteCarlo(10**6), jt.Exact(), jt.RareEvent(20_000)])
@pytest.mark.parametrize("n", [10, 13, 17, 22])
def test_a_returned_threshold_has_its_errors_when_applied_in_float32(method, n):
    k = np.arange(n + 1)
    values = np.asarray(jt.stats.hoeffding(np.c_[n - k, k], [0.8, 0.2]))
    result = jt.evaluate(jt.Problem([0.8, 0.2], [0.4, 0.6], n), {"h": jt.stats.hoeffding}, method)["h"]
    for level in 0.01, 0.05, 0.1, 0.3:
        point = result.at_false_alarm(level)
        assert np.abs(values - point.threshold).min() > 1e-4
        assert point.miss.value == pytest.approx(stats.binom.pmf(k, n, 0.6) @ (values < point.threshold), abs=0.02)


@pytest.mark.parametrize("method", [jt.MonteCarlo(20_000), jt.Exact()])
def test_a_float32_threshold_keeps_its_tie(method):
    given = np.float32([0.3, 1 / 3])  # both round up
    result = jt.evaluate(jt.Problem([0.6, 0.4], [0.5, 0.5], 30), {"q": lambda x: x[1] / 30}, method, thresholds=given)
    np.testing.assert_array_equal(result["q"].thresholds, given)
    np.testing.assert_allclose(result["q"].false_alarm.value, stats.binom.sf([8, 9], 30, 0.4), atol=0.01)


def test_a_statistic_that_spans_many_orders_has_no_ties_at_zero():
    problem, rule = jt.Problem([0.3, 0.7], [0.5, 0.5], 100), {"e": lambda x: jnp.exp(x[0])}
    result = jt.evaluate(problem, rule, jt.Exact(), thresholds=np.exp(5))["e"]
    assert result.miss.value == pytest.approx(stats.binom.cdf(4, 100, 0.5), rel=1e-9, abs=0)


def test_a_bound_numpy_array_still_works_in_float32_after_a_run():
    classifier = functools.partial(jt.stats.variation, train0=np.array([5, 3, 2]))
    run(classifier, count=100)
    assert float(classifier(np.array([2, 3, 5]))) == pytest.approx(0.3)


def test_a_checkpoint_of_work_that_was_cut_up_otherwise_is_not_built_on(monkeypatch):
    kept = Saves(stop=3)
    with pytest.raises(KeyboardInterrupt):
        run(jt.stats.hoeffding, count=10**6, checkpoint=kept)
    monkeypatch.setattr("jaxtest.engine.monte_carlo.simulation.ENOUGH_UNITS", 2)
    resumed = run(jt.stats.hoeffding, count=10**6, checkpoint=Saves(kept.arrays))
    assert same(resumed, run(jt.stats.hoeffding, count=10**6))
