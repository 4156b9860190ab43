"""Exact against sums over whole sequences, closed forms and published values."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats as reference
from scipy.special import rel_entr

import jaxtest as jt
from jaxtest.engine import devices, prepare, weighted
from jaxtest.engine.exact import passes, walks
from jaxtest.tuning import Tuning

P0, P1 = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.25, 0.55])


def run(problem, statistic, thresholds=None, **options):
    return jt.evaluate(problem, {"rule": statistic}, jt.Exact(), thresholds=thresholds, **options)["rule"]


def second(x):
    return x[1]


@pytest.fixture
def binned(monkeypatch):
    """Small problems take the route of large ones, in several units."""
    monkeypatch.setattr(passes, "MAX_DISTINCT", 10)
    monkeypatch.setattr(passes, "STEPS", 2)
    monkeypatch.setattr(passes, "BINNED_STEPS", 3)


def by_sequences(problem, rule, samples):
    """Each whole sequence's value, rounded so that ties are equal, and its probability under each hypothesis."""
    size, laws = problem.alphabet_size, {"train0": [problem.p0] * 2, "train1": [problem.p1] * 2}
    sizes = dict(zip(("x", "train0", "train1"), (problem.n, *problem.n_train), strict=True))
    values, chances = [], []
    for sequences in itertools.product(*(itertools.product(range(size), repeat=sizes[name]) for name in samples)):
        types = [np.bincount(sequence, minlength=size) / len(sequence) for sequence in sequences]
        values.append(round(float(rule(*types)), 10))
        each = [
            np.array(laws.get(name, [problem.p0, problem.p1]))[:, s] for name, s in zip(samples, sequences, strict=True)
        ]
        chances.append(np.hstack(each).prod(axis=1))
    possible = np.any(chances, axis=1)
    return np.array(values)[possible], *np.array(chances)[possible].T


def gutman(x, t, ratio):
    mixture = (x + ratio * t) / (1 + ratio)
    return rel_entr(x, mixture).sum() + ratio * rel_entr(t, mixture).sum()


HOLED = np.array([0.6, 0.0, 0.4])
TINY = {
    "hoeffding": (jt.Problem(P0, P1, 6), jt.stats.hoeffding, lambda x: rel_entr(x, P0).sum(), ["x"]),
    "infinite": (jt.Problem(HOLED, P1, 5), jt.stats.hoeffding, lambda x: rel_entr(x, HOLED).sum(), ["x"]),
    "one sample": (jt.Problem(P0, P1, 1), jt.stats.hoeffding, lambda x: rel_entr(x, P0).sum(), ["x"]),
    "gutman": (jt.Problem(HOLED, P1, 4, 3), jt.stats.gutman, lambda x, t: gutman(x, t, 3 / 4), ["x", "train0"]),
    "ties": (jt.Problem(P0, P1, 3, 3), jt.stats.variation, lambda x, t: abs(x - t).sum() / 2, ["x", "train0"]),
    "three samples": (
        jt.Problem(P0, P1, 2, (3, 1)),
        jt.stats.gutman_difference,
        lambda x, a, b: gutman(x, a, 3 / 2) - gutman(x, b, 1 / 2),
        ["x", "train0", "train1"],
    ),
    "bound training": (
        jt.Problem(P0, P1, 5),
        functools.partial(jt.stats.gutman, train0=np.array([6, 3, 1])),
        lambda x: gutman(x, np.array([0.6, 0.3, 0.1]), 2),
        ["x"],
    ),
    "long alphabet": (
        jt.Problem(jt.laws.zipf(30, 1), jt.laws.uniform(30), 2),
        lambda x: jnp.abs(x @ jnp.arange(30) / 2 - 10),
        lambda x: abs(x @ np.arange(30) - 10),
        ["x"],
    ),
}


@pytest.mark.parametrize("case", TINY)
def test_agrees_with_brute_force_over_sequences(case):
    problem, statistic, rule, samples = TINY[case]
    values, null, alternative = by_sequences(problem, rule, samples)
    result = run(problem, statistic)
    decides = values >= result.thresholds[:, None]
    np.testing.assert_array_equal(decides, values >= np.union1d(values, [-np.inf, np.inf])[:, None])
    np.testing.assert_allclose(result.false_alarm.value, decides @ null, rtol=1e-12)
    np.testing.assert_allclose(result.miss.value, ~decides @ alternative, rtol=1e-12)
    auc = alternative @ ((values[:, None] > values) + (values[:, None] == values) / 2) @ null
    assert result.auc.low == result.auc.high == pytest.approx(auc, rel=1e-12)
    finite = np.isfinite(values)
    for moments, chances in zip(result.moments, (null, alternative), strict=True):
        mean = np.average(values[finite], weights=chances[finite])
        variance = np.average((values[finite] - mean) ** 2, weights=chances[finite])
        assert moments == pytest.approx((mean, variance, 0, chances[~finite].sum()), abs=1e-9)


@pytest.mark.parametrize(
    ("statistic", "rates"),
    [(jt.stats.likelihood_ratio, [0.232, 0.273, 0.302]), (jt.stats.gutman, [0.091, 0.122, 0.152])],
)
def test_rates_of_the_randomised_tests_at_five_percent(statistic, rates):
    for n, rate in zip((50, 200, 1000), rates, strict=True):
        point = run(jt.Problem([0.8, 0.2], [0.4, 0.6], n, n), statistic).at_false_alarm(0.05, randomized=True)
        assert -point.miss.log_value / n == pytest.approx(rate, abs=5e-4)


def log_binomial_tail(k, n, p):
    term = mpmath.binomial(n, k) * mpmath.mpf(p) ** k * (1 - mpmath.mpf(p)) ** (n - k)
    ratios = (n - np.arange(k, min(n, k + 10**5))) / np.arange(k + 1, min(n, k + 10**5) + 1) * p / (1 - p)
    return float(mpmath.log(term)) + np.log1p(np.cumprod(ratios).sum())


@pytest.mark.slow
@pytest.mark.parametrize(("n", "k"), [(5000, 3500), (16000, 9000), (10**5, 26000), (3 * 10**6, 790_000)])
def test_logs_are_right_far_below_the_range_of_floats(n, k):
    result = run(jt.Problem([0.75, 0.25], [0.125, 0.875], n), second, [k])
    with mpmath.workdps(40):
        assert result.false_alarm.log_value[0] == pytest.approx(log_binomial_tail(k, n, 0.25), rel=1e-12, abs=1e-9)
        assert result.miss.log_value[0] == pytest.approx(log_binomial_tail(n - k + 1, n, 0.125), rel=1e-12, abs=1e-9)
    assert result.moments[1] == pytest.approx((n * 7 / 8, n * 7 / 64, 0, 0), rel=1e-9)


@pytest.mark.slow
def test_bins_resolve_the_null_of_a_long_sample():
    n = 3 * 10**6
    point = run(jt.Problem([0.75, 0.25], [0.125, 0.875], n), jt.stats.hoeffding).at_false_alarm(0.01)
    assert 0.0097 < point.false_alarm.value <= 0.01
    assert 2 * n * point.threshold == pytest.approx(reference.chi2.isf(0.01, 1), rel=0.01)


@pytest.mark.parametrize("rare", [0.2, 1e-300, 0])
@pytest.mark.parametrize("asked", [[0.1], np.linspace(0.7, 0, 20)])
def test_bins_give_exact_errors_and_bracket_the_auc(request, rare, asked):
    problem = jt.Problem([0.7 - rare, 0.3, rare], [0.68 - rare, 0.31, 0.01 + rare], 250)
    whole = run(problem, jt.stats.hoeffding, asked)
    request.getfixturevalue("binned")
    coarse = run(problem, jt.stats.hoeffding, asked)
    request.getfixturevalue("monkeypatch").undo()
    again = run(problem, jt.stats.hoeffding, coarse.curve.thresholds)
    np.testing.assert_array_equal(coarse.thresholds, asked)
    for ours, theirs in [(coarse, whole), (coarse.curve, again)]:
        np.testing.assert_allclose(ours.false_alarm.log_value, theirs.false_alarm.log_value, rtol=1e-12, atol=1e-11)
        np.testing.assert_allclose(ours.miss.log_value, theirs.miss.log_value, rtol=1e-12, atol=1e-11)
    assert coarse.auc.low - 1e-12 <= whole.auc.value <= coarse.auc.high + 1e-12 < coarse.auc.low + 5e-4
    np.testing.assert_allclose(coarse.moments, whole.moments, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("p0", "p1", "sizes"),
    [
        ([0.5, 0, 0.3, 0.2], [0.1, 0, 0.2, 0.7], (6, 5, 4)),
        ([0, 1e-39, 0.6, 0.4], [0, 0.5, 0.5, 1e-39], (6, 5, 4)),  # down to 1e-585, nearly all that a linear walk holds
        ([0, 1, 0, 0], [0, 0.5, 0.3, 0.2], (30, 5, 9)),
    ],
)
def test_multiplied_probabilities_agree_with_added_logs(monkeypatch, p0, p1, sizes):
    def statistic(x, train0, train1):
        return jnp.sqrt(1 + x @ np.arange(4.0) ** 2 + np.pi * train0[1] + np.e * train1[3])

    problem = jt.Problem(p0, p1, sizes[0], sizes[1:])
    whole = run(problem, statistic, np.arange(2.05, 9))
    monkeypatch.setattr(passes, "MAX_DISTINCT", -1)
    monkeypatch.setattr(Tuning, "lanes", lambda *_: 16)
    walked = run(problem, statistic, whole.thresholds)
    for error in "false_alarm", "miss":
        np.testing.assert_allclose(*(getattr(each, error).log_value for each in (walked, whole)), atol=1e-11)
    np.testing.assert_allclose(walked.moments, whole.moments, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("statistic", [second, lambda x: jnp.where(x[1] > 1400, 1400 + x[1] * 1e-6, x[1])])
def test_few_values_among_many_types_are_all_kept(statistic):
    n = 2100  # 2.2 million types. The second statistic crowds some of its values into one bin.
    result = run(jt.Problem(P0, [0.5, 0.31, 0.19], n), statistic)
    null, alternative = (reference.binom.pmf(np.arange(n + 1), n, p) for p in (0.3, 0.31))
    assert len(result.thresholds) == n + 3
    assert result.auc.low == result.auc.high == pytest.approx(alternative @ (np.cumsum(null) - null / 2), rel=1e-10)


def test_a_probability_of_1e_300():
    result = run(jt.Problem([0.5, 1e-300, 0.5], P1, 4), second, [1, 4, 5])
    np.testing.assert_allclose(result.false_alarm.log_value, [np.log(4e-300), 4 * np.log(1e-300), -np.inf])


@pytest.mark.parametrize("cuts", [[], [0.5], [-np.inf, 0.5, np.inf], np.arange(20.0)])
def test_infinities_and_nan_of_either_sign_have_their_own_bins(x64, cuts):
    binning = weighted.Binning.fit([P0, P1], [], np.array(cuts), 64)
    values = np.array([-np.inf, -1.7e308, -0.0, 0.0, 0.6, 1.7e308, np.inf, np.nan, -np.nan])
    bins = np.asarray(jax.jit(binning.locate)(values), int)
    assert np.sign(np.diff(bins))[[0, 2, 3, 5, 6, 7]].tolist() == [1, 0, 1, 1, 1, 0]
    assert np.all(np.diff(bins) >= 0)
    assert bins[-1] == binning.size - 1


@pytest.mark.slow
def test_in_bins_too_nan_is_an_error_only_where_it_can_happen(binned):
    def rule(x):
        return jnp.where((x[0] == 1) & (x[1] == 2), jnp.nan, x[0] + jnp.sqrt(x[1]))

    with pytest.raises(ValueError, match=r"'rule' is NaN at x=\[1, 2, 197\]"):
        run(jt.Problem(P0, P1, 200), rule)
    assert run(jt.Problem([0.5, 0, 0.5], [0, 0.5, 0.5], 200), rule).auc.value < 1e-9


def test_work_over_the_budget_is_refused_with_its_count():
    rules = {"rule": jt.stats.gutman}
    assert jt.evaluate(jt.Problem(P0, P1, 4, 3), rules, jt.Exact(budget=150))["rule"].method == "exact"
    with pytest.raises(ValueError, match=r"150 types for statistic 'rule', and the limit is .*149.*RareEvent"):
        jt.evaluate(jt.Problem(P0, P1, 4, 3), rules, jt.Exact(budget=149))
    uniform = jt.laws.uniform(10**6)
    with pytest.raises(ValueError, match=r"e\d{7} types"):
        run(jt.Problem(uniform, uniform, 10**9), second)
    with pytest.raises(ValueError, match="1,000,000 types of 1,000,000 counts"):
        run(jt.Problem(uniform, uniform, 1), second)
    with pytest.raises(ValueError, match="budget"):
        jt.Exact(budget=0)


@pytest.mark.parametrize(("law", "n"), [([0, 0.5, 0.2, 0, 0.3, 0], 5), ([0.2, 0.1, 0.1, 0, 0.3, 0.3], 2)])
def test_the_walk_visits_each_type_once_in_the_order_of_ranks(x64, law, n):
    types = walks.Types(jt.Problem(law, law, n, 2).model, ["x", "train0"])
    ranks = np.arange(types.count)
    log_probability = walks.chances(types.walks(), types.positions(ranks))
    following = jax.jit(walks.step)(types.walks(), types.positions(ranks), True)
    counts = types.at(ranks)
    assert len(np.unique(np.vstack(list(counts.values())), axis=1).T) == types.count
    expected = reference.multinomial.pmf(counts["x"].T, n, law) * reference.multinomial.pmf(counts["train0"].T, 2, law)
    assert expected.sum() == pytest.approx(1)
    np.testing.assert_allclose(np.exp(log_probability[0]), expected)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-12), following, types.positions(ranks + 1))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_no_rule_beats_the_likelihood_ratio(seed):
    p0, p1 = (jt.laws.dirichlet(3, 0.7, (seed, law)) for law in (0, 1))
    generator = np.random.default_rng(seed)
    problem, table = jt.Problem(p0, p1, *generator.integers(1, 12, 2)), jnp.asarray(generator.normal(size=(12, 12)))
    rules = {name: getattr(jt.stats, name) for name in ("likelihood_ratio", "hoeffding", "gutman", "gutman_difference")}
    results = jt.evaluate(problem, rules | {"random": lambda x: table[x[0], x[1]]}, jt.Exact())
    best = results.pop("likelihood_ratio")
    for result in results.values():
        least = np.interp(result.false_alarm.value, best.false_alarm.value[::-1], best.miss.value[::-1])
        assert np.all(result.miss.value >= least - 1e-9)
        assert result.auc.value <= best.auc.value + 1e-12
        assert np.all(np.diff(result.false_alarm.value) <= 0)
        assert np.all(np.diff(result.miss.value) >= 0)


@pytest.mark.parametrize("most_distinct", [10, 10**6])
def test_threads_do_not_change_a_bit(binned, monkeypatch, most_distinct):
    monkeypatch.setattr(passes, "MAX_DISTINCT", most_distinct)
    results = []
    for threads in "13":
        monkeypatch.setenv("JAXTEST_THREADS", threads)
        results.append(run(jt.Problem(P0, P1, 250), jt.stats.hoeffding, [0.1]).to_arrays())
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("statistic", [jt.stats.gutman, jt.stats.likelihood_ratio])
def test_new_laws_and_sizes_compile_nothing(compiled, statistic):
    run(jt.Problem(P0, P1, 5, 4), statistic)
    compiled.clear()
    run(jt.Problem(HOLED, P0, 30, 1), statistic)
    assert compiled == []


@pytest.mark.slow
@pytest.mark.parametrize("n", [10, 10**5])
def test_the_kernel_lowers_for_cuda(n):
    model = jt.Problem(P0, P1, n, 5).model
    with devices.settings():
        bound, ranks = prepare(model, {"rule": jt.stats.gutman})["rule"], np.arange(8)
        types = walks.Types(model, bound.samples, logs=n != 10)
        walk, binning = (
            (bound, types.walks(), types.positions(ranks)),
            weighted.Binning.fit([P0, P1], [], np.arange(9.0), 64),
        )
        unit = jax.jit(lambda *arguments: tuple(passes._walk_into_bins.__wrapped__(*arguments)[0]))
        single = jax.jit(lambda *arguments: passes._advance.__wrapped__(*arguments)[1][0])
        exported = jax.export.export(unit, platforms=["cuda"])(*walk, ranks.astype(np.int32), binning)
        assert jax.export.export(single, platforms=["cuda"])(*walk, ranks > 0).out_avals[0].shape == (8,)
    assert math.prod(exported.out_avals[2].shape) == 2 * binning.size


def test_a_long_unit_with_values_in_doubt_is_halved_until_it_can_be_listed(monkeypatch):
    def run():
        thresholds = np.round(np.arange(0, 61, 3) * 0.1 + np.arange(60, -1, -3) * 0.7, 1)
        rule = {"s": lambda x: x[0] * 0.1 + (x[1] + x[2] + x[3]) * 0.7}
        problem = jt.Problem([0.5, 0.2, 0.2, 0.1], [0.1, 0.3, 0.3, 0.3], 60)
        return jt.evaluate(problem, rule, jt.Exact(), thresholds=thresholds[::-1])["s"]

    listed, values_in = [], passes.Enumeration.values_in
    monkeypatch.setattr(passes.Enumeration, "values_in", lambda *a: listed.append(a[1].lengths.sum()) or values_in(*a))
    monkeypatch.setattr(passes, "MAX_DISTINCT", 0)
    monkeypatch.setattr(passes, "MOST_LISTED", 5000)
    monkeypatch.setattr("jaxtest.engine.ties.MOST_WITNESSES", 8)
    found = run()
    assert 0 < max(listed) <= 5000
    expected = reference.binom.cdf(np.arange(60, -1, -3), 60, 0.5)
    np.testing.assert_allclose(found.false_alarm.value, expected, rtol=1e-10)
