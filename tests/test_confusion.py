"""`confusion` at one look, against sums in exact arithmetic, and the rules against their textbook formulas."""

import dataclasses
import functools
import itertools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from checkpoints import Saves
from scipy import stats
from scipy.special import gammaln, log_softmax, logsumexp, rel_entr

import jaxtest as jt
from jaxtest import fusion
from jaxtest.engine.decisions import margins
from jaxtest.tuning import Tuning

COINS = [[0.8, 0.2], [0.5, 0.5], [0.2, 0.8]]
TRIALS = 200_000
METHODS = [jt.Exact(), jt.MonteCarlo(TRIALS, seed=3)]
each_method = pytest.mark.parametrize("method", METHODS, ids=["exact", "monte_carlo"])


def run(problem, rule, method, **options):
    return jt.confusion(problem, {"rule": rule}, method, **options)["rule"]


def assert_matches(result, expected):
    """To rounding, or if it is simulated to five standard errors."""
    noise = 5 * np.sqrt(expected * np.abs(1 - expected) / result.trials) + 5 / result.trials if result.trials else 0
    assert np.all(np.abs(result.matrix.value - expected) <= 1e-10 * expected + noise)
    np.testing.assert_allclose(result.matrix.value.sum(axis=-1), 1, rtol=1e-12)


def by_hand(laws, sizes, scores, thresholds):
    """[thresholds, M + 1] for coins with these laws and sizes. `scores(counts of heads)` must compare exactly."""
    rows = 0
    for heads in itertools.product(*(range(size + 1) for size in sizes)):
        chance = math.prod(
            math.comb(size, k) * law[1] ** k * law[0] ** (size - k)
            for k, size, law in zip(heads, sizes, laws, strict=True)
        )
        values = scores(heads)
        leads = np.array([value == max(values) for value in values])
        decided = np.array([max(values) >= threshold for threshold in thresholds])[:, None]
        rows += chance * np.hstack([decided * leads / leads.sum(), ~decided])
    return rows


def closest(x, train):
    """Its ties are inexact, and so is the threshold -1/6."""
    return -jnp.abs(x[1] / x.sum() - train[:, 1] / train.sum(axis=1))


@functools.cache
def closest_by_hand():
    sizes = 6, 3, 9, 6

    def scores(heads):
        return [-abs(Fraction(heads[0], 6) - Fraction(k, size)) for k, size in zip(heads[1:], sizes[1:], strict=True)]

    thresholds = [Fraction(-1, 6), -math.inf, 0]
    rows = [by_hand([law, *COINS[::-1]], sizes, scores, thresholds) for law in [*COINS, [0.0, 1.0]]]
    return np.stack(rows, axis=1)


CLOSEST = jt.Classes(COINS, 6, [3, 9, 6], train_laws=COINS[::-1], strangers=[[0, 1]])


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("scale", [1, 1e-200])
def test_ties_on_paper_share_the_decision_and_reach_the_threshold(method, scale):
    result = run(CLOSEST, lambda x, train: scale * closest(x, train), method, thresholds=[-scale / 6, -np.inf, 0])
    assert_matches(result, closest_by_hand())


@each_method
def test_a_careful_judge_settles_whatever_the_margins_leave_in_doubt(method, monkeypatch):
    monkeypatch.setattr(margins.Margins, "of", lambda *_: margins.Margins(0.0, 0.0, 0.2, 0.0))
    method = jt.MonteCarlo(20_000) if isinstance(method, jt.MonteCarlo) else method
    assert_matches(run(CLOSEST, closest, method, thresholds=[-1 / 6, -np.inf, 0]), closest_by_hand())


@each_method
def test_tiny_likelihoods_are_not_taken_for_ties(method):
    problem = jt.Classes([[0.5, 0.5], [0.45, 0.55]], 400)
    result = run(problem, lambda x, laws: jnp.exp(jnp.log(laws) @ x), method)
    first = math.ceil(400 * np.log(0.5 / 0.45) / np.log(0.55 / 0.45))
    second = stats.binom.sf(first - 1, 400, [0.5, 0.55])
    assert_matches(result, np.column_stack([1 - second, second, [0, 0]])[None])


@each_method
def test_outliers(method):
    def scores(heads):
        return [abs(4 * k - sum(heads)) for k in heads]

    laws = [[[0.3, 0.7] if place == odd else [0.7, 0.3] for place in range(4)] for odd in range(5)]
    expected = np.stack([by_hand(each, [4] * 4, scores, [6]) for each in laws], axis=1)
    problem = jt.Outliers([0.7, 0.3], [0.3, 0.7], 4, 4)
    assert_matches(run(problem, lambda xs: jnp.abs(xs[:, 1] - xs[:, 1].mean()), method, thresholds=1.5), expected)


@each_method
def test_twelve_classes_keep_their_order(method):
    heads = np.random.default_rng(0).permutation(np.linspace(0.04, 0.95, 12))
    problem = jt.Classes(np.column_stack([1 - heads, heads]), 60, np.arange(1, 13))
    chances = stats.binom.pmf(np.arange(61)[:, None], 60, heads)
    expected = chances.T @ np.eye(13)[chances.argmax(axis=1)]
    assert_matches(run(problem, jt.rules.likelihood, method), expected[None])


def test_forty_training_samples_and_thresholds_keep_their_order():
    problem = jt.Classes(np.eye(40), 3, np.arange(1, 41))
    result = run(
        problem, lambda x, train: train @ x - 3 * train.sum(axis=1), jt.MonteCarlo(100), thresholds=range(-38, 2)
    )
    np.testing.assert_array_equal(result.matrix.value, [np.eye(40, 41)] * 39 + [np.eye(41)[[40] * 40]])


@pytest.mark.parametrize("seed", range(3))
def test_reordering_the_classes_reorders_the_matrix(seed):
    generator = np.random.default_rng(seed)
    laws = generator.dirichlet(np.ones(2), 3)
    sizes = generator.integers(2, 7, 3)
    order = np.roll(np.arange(3), 1 + seed % 2)
    first, second = (
        run(jt.Classes(laws[each], 7, sizes[each]), jt.rules.unnikrishnan, jt.Exact(), thresholds=[0, 0.1]).matrix.value
        for each in (np.arange(3), order)
    )
    np.testing.assert_allclose(first.sum(axis=-1), 1, rtol=1e-12)
    np.testing.assert_allclose(second, first[:, order][..., [*order, 3]], rtol=1e-10)


@each_method
def test_two_classes_agree_with_evaluate(method):
    problem = jt.Problem([0.5, 0.3, 0.2], [0.2, 0.3, 0.5], 9, (6, 4))
    curve = jt.evaluate(problem, {"g": jt.stats.gutman_difference}, method, thresholds=0.0123)["g"]

    def rule(x, train0, train):
        return jnp.stack([0.0123, jt.stats.gutman_difference(x, train0, train[1])])

    error = run(problem, rule, method).error.value[0]
    np.testing.assert_allclose(error, [curve.false_alarm.value[0], curve.miss.value[0]], rtol=1e-10)


def test_exact_keeps_the_logs_of_entries_under_the_smallest_float():
    result = run(jt.Classes([[0.9, 0.1], [0.1, 0.9]], 5001), jt.rules.wald, jt.Exact())
    expected = logsumexp(stats.binom.logpmf(np.arange(2501, 5002), 5001, 0.1))
    assert expected < -2500
    np.testing.assert_allclose(result.error.log_value, expected, rtol=1e-11)


@pytest.mark.slow
def test_threads_tables_and_an_accelerators_sizes_change_no_count(monkeypatch):
    problem = jt.Classes([[0.5, 0.3, 0.2], [0.2, 0.5, 0.3], [0.3, 0.2, 0.5]], 9, [5, 6, 4])
    count = functools.partial(run, problem, jt.rules.none_of_these, jt.MonteCarlo(50_001), thresholds=[-0.2, -0.05])
    usual = count()
    assert_matches(usual, run(problem, jt.rules.none_of_these, jt.Exact(), thresholds=[-0.2, -0.05]).matrix.value)
    monkeypatch.setenv("JAXTEST_THREADS", "3")
    monkeypatch.setattr(Tuning, "current", lambda: dataclasses.replace(Tuning.for_accelerator(2**16), draw_gain=1))
    np.testing.assert_allclose(count().matrix.hits, usual.matrix.hits, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "rule", "thresholds", "rarest"),
    [
        (jt.Classes(COINS, 200), jt.rules.wald, [-np.inf, 2, 10], 1e-40),
        (jt.Classes([[0.95, 0.05], [0.1, 0.9]], 100, 100), jt.rules.unnikrishnan, [0.1, 0.3], 1e-28),
        (jt.Outliers([0.9, 0.1], [0.1, 0.9], 3, 60), jt.rules.outlier, [0.2], 1e-9),
    ],
    ids=["known laws", "training", "outliers"],
)
@pytest.mark.filterwarnings("ignore::jaxtest.RareEventWarning")
def test_rare_event_resolves_each_kind_of_error(problem, rule, thresholds, rarest):
    exact = run(problem, rule, jt.Exact(), thresholds=thresholds).matrix.value
    found = run(problem, rule, jt.RareEvent(50_000, confidence=0.999), thresholds=thresholds).matrix
    assert exact[exact > 0].min() < rarest
    assert np.all((found.low <= exact * (1 + 1e-9)) & (exact * (1 - 1e-9) <= found.high))
    assert np.all(found.high - found.low <= 0.5 * exact)
    np.testing.assert_allclose(found.value.sum(axis=-1), 1, rtol=1e-12)


def test_summaries_and_storage():
    result = run(CLOSEST, closest, jt.Exact(), thresholds=[-1 / 6, -np.inf, 0])
    matrix = closest_by_hand()
    wrong = matrix[..., :3].sum(axis=-1) - np.pad(np.einsum("thh->th", matrix[:, :3, :3]), ((0, 0), (0, 1)))
    np.testing.assert_allclose(result.error.value, wrong)
    np.testing.assert_allclose(result.bayes_error().value, wrong[:, :3].mean(axis=1))
    costs = wrong @ [0.1, 0.2, 0.3, 0.4] + 0.5 * matrix[:, :3, 3] @ [0.1, 0.2, 0.3]
    np.testing.assert_allclose(result.bayes_error([0.1, 0.2, 0.3, 0.4], rejection_cost=0.5).value, costs)
    assert result.place_of_error(wrong[0].max() + 1e-9) == 0
    with pytest.raises(ValueError, match="no threshold keeps every error within"):
        result.place_of_error(1e-6)
    again = jt.Confusion.from_arrays(CLOSEST, result.to_arrays())
    np.testing.assert_array_equal(again.matrix.log_value, result.matrix.log_value)
    assert again.samples.value.tolist() == [[6] * 4] * 3


def test_a_width_sets_the_trials():
    result = run(CLOSEST, closest, jt.MonteCarlo(10**9, width=0.005), thresholds=-0.1)
    assert 0.0035 < (result.matrix.high - result.matrix.low).max() <= 0.005


def test_classes_and_symbols_are_matched_by_name():
    laws = pd.DataFrame([[0.8, 0.2], [0.3, 0.7]], index=["cat", "dog"], columns=["yes", "no"])
    trained = {"dog": {"no": 0.6, "yes": 0.4}, "cat": {"no": 0.1, "yes": 0.9}}
    problem = jt.Classes(laws, 5, pd.Series({"dog": 3, "cat": 4}), train_laws=trained)
    assert (problem.names, problem.n_train) == (("cat", "dog"), (4, 3))
    assert np.array(problem.train_laws).tolist() == [[0.9, 0.1], [0.4, 0.6]]
    result = run(problem, jt.rules.likelihood, jt.Exact())
    assert result.bayes_error({"dog": 0.9, "cat": 0.1}).value == pytest.approx(result.error.value @ [0.1, 0.9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.Classes([[0.5, 0.5], [0.2, 0.3, 0.5]], 5), "laws.0. and laws.1. must have the same length"),
        (lambda: jt.Classes([[0.5, 0.5]], 5), "number of classes must be at least 2"),
        (lambda: jt.Classes([[1.0]] * 257, 5), "limit is 256"),
        (lambda: jt.Classes([0.5, 0.5], 5), "laws.0. must be a vector"),
        (lambda: jt.Classes([[0.5, 0.5], [np.nan, 1]], 5), "laws.1. holds NaN"),
        (lambda: jt.Classes(COINS, 5, [1, 2]), "n_train must have an entry for each of the 3 classes"),
        (lambda: jt.Classes(COINS, 5, strangers=[[1.0]]), "strangers.0. must have the same length"),
        (lambda: jt.Classes({"a": [1], "b": [1]}, 5, {"a": 1, "c": 2}), "n_train is for the classes"),
        (lambda: jt.Outliers([1], [1], 1, 5), "sequences must be at least 2"),
        (lambda: run(jt.Classes(COINS, 5), lambda x: x, jt.Exact()), "a real score for each of the 3 classes"),
        (lambda: run(jt.Classes(COINS, 5, [1, 0, 1]), closest, jt.Exact()), "n_train does not give every class"),
        (lambda: run(jt.Classes(COINS, 5), jt.rules.outlier, jt.Exact()), "needs xs, but this problem passes only x"),
        (lambda: run(jt.Problem([1], n=5), closest, jt.Exact()), "has no p1"),
        (lambda: run(CLOSEST, closest, jt.Exact(), thresholds=np.nan), "none NaN"),
        (lambda: run(CLOSEST, closest, jt.Exact(), thresholds=range(1001)), "limit is 1,000"),
        (lambda: run(CLOSEST, closest, jt.Exact(100)), "1,960 types"),
        (lambda: run(CLOSEST, closest, jt.Exact(levels=0.1)), "Pass confusion thresholds"),
        (lambda: jt.evaluate(CLOSEST, {"rule": closest}, jt.Exact()), "must be a jaxtest.Problem"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("looks", [None, [1, 2, 3, 4]])
def test_a_nan_names_its_counts(method, looks):
    def rule(x):
        return jnp.stack([0.0, jnp.where((x == jnp.array([1, 3])).all(), jnp.nan, 0)])

    with pytest.raises(ValueError, match=r"is NaN at x=\[1, 3\]"):
        run(jt.Classes(COINS[:2], 4), rule, method, thresholds=1, looks=looks)


def distances(x, train):
    pooled = (x + train) / (x.sum() + train.sum(axis=1, keepdims=True))
    return (rel_entr(x, x.sum() * pooled) + rel_entr(train, train.sum(axis=1, keepdims=True) * pooled)).sum(1) / x.sum()


def least_other(costs):
    return np.array([np.delete(costs, place).min() for place in range(len(costs))])


@pytest.mark.parametrize("seed", range(3))
def test_the_rules_follow_their_definitions(seed):
    generator = np.random.default_rng(seed)
    laws = generator.dirichlet(np.ones(5), 4)
    train = np.array([generator.multinomial(size, law) for size, law in zip([9, 20, 5, 14], laws, strict=True)])
    xs = generator.multinomial(12, laws)
    x = xs[0]
    priors = generator.random(4)
    logs = np.log(laws) @ x + np.log(priors)
    h = distances(x, train)
    evidence = (gammaln(x + train + 0.5) - gammaln(train + 0.5)).sum(1)
    evidence += gammaln(train.sum(1) + 2.5) - gammaln(train.sum(1) + 14.5)
    rests = [np.delete(xs, place, axis=0) / 12 for place in range(4)]
    spread = np.array([rel_entr(rest, rest.mean(axis=0)).sum() for rest in rests])
    with jax.enable_x64(True):
        pairs = [
            (jt.rules.likelihood(x, laws, priors=priors), log_softmax(logs)),
            (jt.rules.wald(x, laws, priors=priors), logs + least_other(-logs)),
            (jt.rules.bayes(x, train, prior=0.5, priors=priors), log_softmax(evidence + np.log(priors))),
            (jt.rules.none_of_these(xs, train), [-distances(each, train) for each in xs]),
            (jt.rules.unnikrishnan(x, train), least_other(h)),
            (jt.rules.sequential(x, train), 12 * least_other(h)),
            (jt.rules.outlier(xs), least_other(spread)),
        ]
        radii = np.sort(np.append(h, 0)) + 1e-6
        decided = [np.asarray(jt.rules.gutman(x, train, radius=radius)) >= 0 for radius in radii]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)
    assert np.array_equal(decided, [(h <= radius) & ((h <= radius).sum() == 1) for radius in radii])


@pytest.mark.slow
def test_a_sample_that_no_class_can_give_is_rejected():
    problem = jt.Classes([[1, 0, 0], [0.5, 0.5, 0]], 3, strangers=[[0, 0, 1]])
    for rule in jt.rules.wald, jt.rules.likelihood:
        matrix = run(problem, rule, jt.Exact(), thresholds=-100).matrix.value[0]
        np.testing.assert_allclose(matrix, [[1, 0, 0], [1 / 8, 7 / 8, 0], [0, 0, 1]])


@pytest.mark.slow
def test_the_exponents_of_theory_are_the_slopes_of_exact_errors():
    def slope(problem_at, rule, n):
        logs = [run(problem_at(each), rule, jt.Exact()).bayes_error().log_value[0] for each in (n, 2 * n)]
        return (logs[0] - logs[1]) / n

    def known(xs, typical, outlier):
        return xs @ jnp.log(outlier / typical)

    laws = [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]
    found = slope(lambda n: jt.Classes(laws, n), jt.rules.likelihood, 3000)
    assert found == pytest.approx(jt.theory.classes_exponent(laws), rel=0.01)
    found = slope(lambda n: jt.Outliers(laws[0], laws[2], 2, n), known, 200)
    assert found == pytest.approx(jt.theory.outlier_exponent(laws[0], laws[2]), rel=0.01)


@pytest.mark.slow
def test_rejection_turns_at_its_limit():
    laws = [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]
    limits = jt.theory.rejection_limit(laws, 3)
    result = run(jt.Classes(laws, 10**5, 3 * 10**5), jt.rules.unnikrishnan, jt.MonteCarlo(4000), thresholds=limits)
    np.testing.assert_allclose(result.rejection.value.diagonal(), 0.5, atol=0.04)


@pytest.mark.slow
@each_method
def test_each_rule_may_have_its_own_thresholds_and_a_run_resumes(method):
    rules = {"once": closest, "twice": lambda x, train: 2 * closest(x, train)}
    call = functools.partial(jt.confusion, CLOSEST, rules, method, thresholds={"once": -1 / 6, "twice": [0, -1 / 3]})
    stopped = Saves(stop=2)
    with pytest.raises(KeyboardInterrupt):
        call(checkpoint=stopped)
    resumed = Saves(stopped.arrays)
    whole = Saves()
    results = call(checkpoint=resumed)
    np.testing.assert_array_equal(results["twice"].matrix.value, call(checkpoint=whole)["twice"].matrix.value)
    assert resumed.count == whole.count - 2
    assert_matches(results["once"], closest_by_hand()[[0]])
    assert_matches(results["twice"], closest_by_hand()[[2, 0]])


def test_classes_that_are_named_by_numbers_are_matched_by_name():
    problem = jt.Classes({1: [0.8, 0.2], 0: [0.2, 0.8]}, 5, {0: 3, 1: 9}, train_laws={0: [0.1, 0.9], 1: [0.7, 0.3]})
    assert (problem.n_train, problem.train_laws[0].tolist()) == ((9, 3), [0.7, 0.3])


@pytest.mark.slow
def test_what_is_bound_to_a_rule_is_matched_by_class():
    laws = {"a": [0.8, 0.2], "b": [0.3, 0.7]}
    priors = pd.Series({"b": 0.1, "a": 0.9})
    named, listed = (
        run(jt.Classes(laws, 6), functools.partial(jt.rules.likelihood, priors=each), jt.Exact()).error.value
        for each in (priors, [0.9, 0.1])
    )
    np.testing.assert_array_equal(named, listed)
    np.testing.assert_allclose(np.exp(jt.rules.likelihood([1, 0], laws, priors=priors)), [0.96, 0.04], rtol=1e-5)
    with pytest.raises(ValueError, match="priors is for the classes"):
        jt.rules.likelihood([1, 0], list(laws.values()), priors=priors)
    with pytest.raises(ValueError, match="a weight for each of the 2 classes"):
        jt.rules.likelihood([1, 0], laws, priors=[0.9])


def test_a_posterior_keeps_its_digits_near_certainty():
    result = run(jt.Classes([[0.6, 0.4], [0.4, 0.6]], 500), jt.rules.likelihood, jt.Exact(), thresholds=-1e-20)
    heads = math.ceil((500 + np.log(1e20) / np.log(1.5)) / 2)
    np.testing.assert_allclose(result.error.value, stats.binom.sf(heads - 1, 500, 0.4), rtol=1e-9)


@pytest.mark.parametrize("rows", [2, 3, 40])
def test_the_engines_sort_is_numpys(rows):
    values = np.random.default_rng(rows).choice([-np.inf, -1, 0.5, 2, 3, np.inf, np.nan], (rows, 500))
    np.testing.assert_array_equal(jax.jit(fusion.sorted_rows)(values), np.sort(values, axis=0))


@pytest.mark.parametrize("method", [jt.Exact(), jt.MonteCarlo(10**5, confidence=1 - 1e-6)], ids=repr)
def test_a_rejection_counts_where_two_scores_almost_tie(method):
    def rule(x):
        return x[0] * jnp.array([1, 1 + 2.0**-44]) / 3

    result = run(jt.Classes([[0.5, 0.5], [0.2, 0.8]], 9), rule, method, thresholds=1.5)
    expected = stats.binom.cdf(4, 9, [0.5, 0.2])
    assert np.all((result.rejection.low[0] < expected + 1e-12) & (expected - 1e-12 < result.rejection.high[0]))
    assert result.matrix.value[0, :, 0].max() == 0


def test_a_rule_may_ignore_the_test_sample():
    def by_first_symbol(train):
        return train[:, 0] * 1.0

    problem = jt.Classes([[0.5, 0.5], [0.2, 0.8]], n=3, n_train=1)
    found = jt.confusion(problem, {"rule": by_first_symbol}, jt.MonteCarlo(10**5))["rule"]
    np.testing.assert_allclose(found.matrix.value[0, :, 0], 0.5 * 0.8 + (0.5 * 0.2 + 0.5 * 0.8) / 2, atol=0.01)
