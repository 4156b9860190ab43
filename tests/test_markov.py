"""Markov sources, against sums over whole sequences."""

import collections
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, rel_entr, xlogy

import jaxtest as jt
from jaxtest import markov, theory
from jaxtest.engine import devices
from jaxtest.sampling import bits, leaps
from jaxtest.tuning import CPU

STICKY = jt.Markov([[0.9, 0.1], [0.2, 0.8]])
LOOSE = jt.Markov([[0.6, 0.4], [0.5, 0.5]], start=[0.1, 0.9])
SPARSE = np.array([[0.5, 0.5, 0], [0.1, 0.6, 0.3], [0.4, 0.3, 0.3]])
RING = sum(share * np.roll(np.eye(7), step, axis=1) for step, share in [(0, 0.2), (1, 0.5), (3, 0.3)])
each_method = pytest.mark.parametrize("method", [jt.Exact(), jt.MonteCarlo(10**5, 2, confidence=1 - 1e-6)], ids=repr)


def sequences(chain, n):
    """Every possible run of n transitions, with its probability."""
    runs = {(state,): chance for state, chance in enumerate(chain.start) if chance}
    for _ in range(n):
        runs = {(*run, to): p * q for run, p in runs.items() for to, q in enumerate(chain.matrix[run[-1]]) if q}
    return runs


def counted(run, size=2):
    counts = np.zeros((size, size), int)
    np.add.at(counts, (run[:-1], run[1:]), 1)
    return counts


def law_of_counts(chain, n):
    law = collections.Counter()
    for run, chance in sequences(chain, n).items():
        law[tuple(counted(run, len(chain)).ravel())] += chance
    return law


def types(chain, n):
    return [(np.reshape(counts, chain.matrix.shape), chance) for counts, chance in law_of_counts(chain, n).items()]


def fit_loss(x, matrix):
    return rel_entr(x, x.sum(axis=1, keepdims=True) * matrix).sum()


def pooling_loss(x, train):
    pooled = (x + train) / np.maximum((x + train).sum(axis=1, keepdims=True), 1)
    return fit_loss(x, pooled) + fit_loss(train, pooled)


def assert_covers(estimate, expected):
    assert np.all((estimate.low <= np.add(expected, 1e-12)) & (np.subtract(expected, 1e-12) <= estimate.high))


@pytest.mark.parametrize(
    ("chain", "n"),
    [
        pytest.param(STICKY, 11, id="two states"),
        pytest.param(jt.Markov(SPARSE), 7, id="an impossible transition"),
        pytest.param(jt.Markov([[0, 0.3, 0.7], [1, 0, 0], [1, 0, 0]]), 13, id="periodic"),
        pytest.param(jt.Markov([[0.7, 0.2, 0.1], [0, 1, 0], [0, 0, 1]], [0.9, 0.1, 0]), 23, id="absorbing"),
        pytest.param(jt.Markov([[1 - 1e-3, 1e-3], [3e-3, 1 - 3e-3]]), 9, id="nearly reducible"),
        pytest.param(jt.Markov(RING), 5, id="listed transitions"),
        pytest.param(jt.Markov(np.roll(np.eye(6), 1, axis=1)), 29, id="a cycle"),
    ],
)
@pytest.mark.parametrize("planned", [1, 10**9], ids=["short leaps", "long leaps"])
def test_the_sampler_follows_the_exact_law(chain, n, planned):
    draws = 100_000
    with devices.settings():
        sampler = leaps.build(chain.matrix, chain.start, n, planned, CPU)
        counts = np.asarray(jax.jit(leaps.Leaps.draw)(sampler, bits.states(bits.stream(n), 0, draws)))
    seen = collections.Counter(map(tuple, counts.reshape(-1, draws).T.tolist()))
    law = law_of_counts(chain, n)
    assert set(seen) <= set(law)
    found, chances = np.array([(seen[counts], chance) for counts, chance in law.items()]).T
    tails = np.minimum(stats.binom.cdf(found, draws, chances), stats.binom.sf(found - 1, draws, chances))
    assert tails.min() > 1e-4 / len(law)
    assert stats.chi2.sf(2 * rel_entr(found, draws * chances).sum(), 1.2 * len(law)) > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("matrix", "n"), [(STICKY.matrix, 40_000), (SPARSE, 5000), (RING, 3000)])
def test_long_runs_keep_their_level(matrix, n):
    chain = jt.Markov(matrix)
    threshold = theory.chi2_threshold(0.05, n, theory.markov_degrees_of_freedom(chain))
    rules = {"fit": markov.hoeffding, "two": markov.gutman}
    results = jt.evaluate(jt.Problem(chain, n=n, n_train=n), rules, jt.MonteCarlo(20_000), thresholds=threshold)
    assert [each.false_alarm.value[0] for each in results.values()] == pytest.approx([0.05, 0.05], abs=0.007)


@each_method
def test_evaluate_with_other_training_laws(method):
    problem = jt.Problem(STICKY, LOOSE, 7, 5, train_laws=[LOOSE, STICKY])
    result = jt.evaluate(problem, {"g": markov.gutman}, method, thresholds=0.2)["g"]
    for chain, estimate, is_error in (STICKY, result.false_alarm, np.greater), (LOOSE, result.miss, np.less):
        pairs = itertools.product(types(chain, 7), types(LOOSE, 5))
        assert_covers(estimate, sum(p * q * is_error(pooling_loss(x, train), 1.4) for (x, p), (train, q) in pairs))


@each_method
def test_a_chain_with_equal_rows_is_independent_draws(method):
    p0, p1 = [0.5, 0.3, 0.2], [0.2, 0.3, 0.5]
    plain = jt.evaluate(jt.Problem(p0, p1, 9), {"h": jt.stats.hoeffding}, jt.Exact(), thresholds=[0.1, 0.3])["h"]
    marked = {"h": markov.on_symbols(jt.stats.hoeffding)}
    for problem in jt.Problem(jt.Markov([p0] * 3), p1, 9), jt.Problem(p0, p1, 9):
        result = jt.evaluate(problem, marked, method, thresholds=[0.1, 0.3])["h"]
        assert_covers(result.false_alarm, plain.false_alarm.value)
        assert_covers(result.miss, plain.miss.value)


@each_method
def test_p_values_of_fit(method):
    observed = [counted(run) for run in [(0, 1, 0, 1, 1, 0, 0), (1, 1, 1, 0)]]
    expected = [
        sum(p for y, p in types(STICKY, x.sum()) if fit_loss(y, STICKY.matrix) > fit_loss(x, STICKY.matrix) - 1e-9)
        for x in observed
    ]
    assert_covers(jt.p_value(markov.hoeffding, method, x=observed, p0=STICKY), expected)


@pytest.mark.slow
@each_method
def test_looks_go_on_from_the_chains_state(method):
    chains = [STICKY, LOOSE, jt.Markov([[0.1, 0.9], [1, 0]])]
    looks = [2, 3, 4, 7, 10]
    matrix = np.zeros((3, 4))
    samples = np.zeros(3)
    for hypothesis, chain in enumerate(chains):
        for run, chance in sequences(chain, 10).items():
            for n in looks:
                logs = np.array([xlogy(counted(run[: n + 1]), each.matrix).sum() for each in chains])
                if is_decided := logs.max() - np.sort(logs)[1] >= 1.3:
                    break
            matrix[hypothesis, logs.argmax() if is_decided else 3] += chance
            samples[hypothesis] += chance * n
    result = jt.confusion(jt.Classes(chains, 10), {"w": jt.rules.wald}, method, thresholds=1.3, looks=looks)["w"]
    assert_covers(result.matrix[0], matrix)
    assert_covers(result.samples[0], samples)


@pytest.mark.slow
@pytest.mark.parametrize("looks", [None, [2, 4]])
@pytest.mark.parametrize(
    ("problem", "rule"),
    [
        (jt.Classes([STICKY, LOOSE], 4, [3, 5], strangers=[[0.5, 0.5]]), jt.rules.sequential),
        (jt.Outliers(STICKY, LOOSE, 3, 4), jt.rules.outlier),
        (jt.Outliers(STICKY, LOOSE, 3, 4), markov.on_symbols(jt.rules.outlier)),
    ],
)
def test_both_methods_agree_on_classes_and_outliers(problem, rule, looks):
    exact, simulated = (
        jt.confusion(problem, {"rule": rule}, method, thresholds=0.4, looks=looks)["rule"].matrix
        for method in (jt.Exact(), jt.MonteCarlo(10**5, confidence=1 - 1e-6))
    )
    assert exact.value.min() > 0
    assert_covers(simulated, exact.value)


@pytest.mark.slow
def test_sample_size():
    plan = jt.sample_size(markov.likelihood_ratio, STICKY, LOOSE, false_alarm=0.2, miss=0.3)
    ratios = np.log(LOOSE.matrix / STICKY.matrix) / plan.n
    alarm, power = (
        sum(p for x, p in types(chain, plan.n) if (x * ratios).sum() >= plan.threshold) for chain in (STICKY, LOOSE)
    )
    assert (alarm, 1 - power) == pytest.approx((plan.false_alarm.value, plan.miss.value))
    assert alarm <= 0.2 < 0.7 <= power


@pytest.mark.slow
@pytest.mark.parametrize("float64", [False, True])
def test_the_statistics_allow_empty_rows_and_impossible_transitions(float64):
    x = np.array([[4, 2, 0], [1, 3, 0], [0, 0, 0]])
    train = np.array([[[1, 1, 0], [0, 5, 0], [0, 0, 0]], [[0, 0, 0], [2, 1, 1], [0, 1, 3]]])
    other = np.full((3, 3), 1 / 3)

    def evidence(train):
        rows = gammaln(train.sum(1) + 1.5) - gammaln((x + train).sum(1) + 1.5)
        return (gammaln(x + train + 0.5) - gammaln(train + 0.5)).sum() + rows.sum()

    with jax.enable_x64(float64):
        pairs = [
            (markov.hoeffding(x, jt.Markov(SPARSE)), fit_loss(x, SPARSE) / 10),
            (markov.hoeffding(x.T + np.eye(3)[[2, 1, 2]], SPARSE), np.inf),
            (markov.likelihood_ratio(x, SPARSE, other), (xlogy(x, other) - xlogy(x, SPARSE)).sum() / 10),
            (markov.gutman(x, train), [pooling_loss(x, each) / 10 for each in train]),
            (jt.rules.none_of_these(x, train), [-pooling_loss(x, each) / 10 for each in train]),
            (markov.bayes_ratio(x, *train, prior=0.5), (evidence(train[1]) - evidence(train[0])) / 10),
            (jax.jit(markov.gutman)(x, 0 * x), np.nan),
        ]
        assert np.isfinite(jax.grad(markov.gutman)(jnp.asarray(x, float), train[0])).all()
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-12 if float64 else 1e-4)


def test_sample_transitions_under_jit_and_vmap():
    chain = jt.Markov(RING)
    keys = jax.random.split(jax.random.key(0), 3)
    draw = functools.partial(markov.sample_transitions, chain=chain, n=40, shape=1500)
    counts = jax.jit(jax.vmap(draw))(keys)
    np.testing.assert_array_equal(counts[1], draw(keys[1]))
    np.testing.assert_allclose(counts.mean(axis=(0, 1)), 40 * RING / 7, atol=0.1)


def test_the_stationary_law_of_a_nearly_reducible_chain_keeps_its_digits():
    chain = jt.Markov([[0.5, 0.5, 0], [1e-30, 1, 1e-20], [0, 3e-20, 1]])
    np.testing.assert_allclose(chain.start, [1.5e-30, 0.75, 0.25], rtol=1e-12)


def test_states_are_matched_by_label_on_both_axes():
    states, (x, train) = markov.count_transitions("abbcabbbca", "aabba")
    assert (states, x.tolist()) == (("a", "b", "c"), [[0, 2, 0], [0, 3, 2], [2, 0, 0]])
    frame = pd.DataFrame(SPARSE, index=list("abc"), columns=list("abc")).loc[list("bca"), list("cab")]
    chain = jt.Markov(frame, start={"a": 1, "b": 0, "c": 0})
    assert float(markov.hoeffding(x, chain)) == pytest.approx(fit_loss(x, SPARSE) / 9, rel=1e-5)
    crosstab = pd.crosstab(pd.Series(list("bba")), pd.Series(list("bac")))
    assert float(markov.gutman(crosstab, x)) == pytest.approx(pooling_loss(counted((1, 1, 0, 2), 3), x) / 3, rel=1e-5)
    plain = jt.Markov(SPARSE, start=[1, 0, 0])
    labelled, positional = (
        jt.p_value(markov.hoeffding, jt.Exact(), x=counts, p0=law).value
        for counts, law in [(x, chain), (x.tolist(), plain)]
    )
    assert labelled == pytest.approx(positional)
    problem = jt.Problem(markov.fit(train, smoothing=1), chain, 5)
    assert (problem.p1.matrix.tolist(), problem.p1.start.tolist()) == (SPARSE.tolist(), [1, 0, 0])
    bound, positional = (
        jt.evaluate(jt.Problem(law, n=5), {"g": functools.partial(markov.gutman, train0=counts)}, jt.Exact())["g"]
        for counts, law in [(x, chain), (x.tolist(), plain)]
    )
    assert bound.moments[0].mean == pytest.approx(positional.moments[0].mean)


def test_states_that_are_numbers_are_labels_too():
    run = np.array([0, 1, 1, 2, 1, 2, 3])
    chain = markov.fit(pd.crosstab(run[:-1], run[1:]), start={0: 1, 1: 0, 2: 0, 3: 0})
    assert chain.labels == (1, 2, 3, 0)
    np.testing.assert_allclose(chain.matrix[[0, 3]], [[1 / 3, 2 / 3, 0, 0], [1, 0, 0, 0]])
    assert jt.Markov(pd.DataFrame(SPARSE).loc[[2, 0, 1]]).matrix.tolist() == SPARSE.tolist()


def test_blocks_as_states():
    states, (counts,) = markov.count_transitions("aabaabaac", memory=2)
    assert ["".join(state) for state in states] == ["aa", "ab", "ac", "ba"]
    assert counts.tolist() == [[0, 2, 1, 0], [0, 0, 0, 2], [0, 0, 0, 0], [2, 0, 0, 0]]
    expected = [[1 / 6, 3 / 6, 2 / 6, 0], [0, 0, 0, 1], [2 / 7, 2 / 7, 1 / 7, 2 / 7], [3 / 5, 1 / 5, 1 / 5, 0]]
    np.testing.assert_allclose(markov.fit(counts, smoothing=1).matrix, expected)
    assert len(markov.count_transitions("aab", alphabet="abc", memory=2).alphabet) == 9


def test_theory_against_exact_sums():
    def log_overlap(s, n):
        tilted = STICKY.matrix ** (1 - s) * LOOSE.matrix**s
        return np.log(np.linalg.matrix_power(tilted, n).sum())

    best = max(log_overlap(s, 200) - log_overlap(s, 201) for s in np.linspace(0, 1, 2001))
    assert theory.markov_chernoff_information(STICKY, LOOSE) == pytest.approx(best, rel=1e-6)
    mean = sum(p * (x * np.log(STICKY.matrix / LOOSE.matrix)).sum() for x, p in types(STICKY, 6)) / 6
    assert theory.markov_stein_exponent(STICKY, LOOSE) == pytest.approx(mean)
    transient = [[0.5, 0.25, 0.25], [0, 0.9, 0.1], [0, 0.2, 0.8]]
    assert theory.markov_degrees_of_freedom(transient) == 2
    assert theory.divergence_rate(transient, [[1, 0, 0], [0, 0.6, 0.4], [0, 0.5, 0.5]]) == pytest.approx(mean)
    assert theory.markov_chernoff_information([[0, 1], [1, 0]], [[1, 0], [1, 0]]) == np.inf


def evaluate(problem, statistic, method):
    return jt.evaluate(problem, {"rule": statistic}, method)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.Markov([[0.5, 0.5]]), "must be square"),
        (lambda: jt.Markov([0.5, 0.5]), "must be square"),
        (lambda: jt.Markov([[0.5, 0.5], [0.5, 0.4]]), "row 1 of the matrix must sum to 1"),
        (lambda: jt.Markov(np.eye(2)), "no unique stationary law"),
        (lambda: jt.Markov(np.eye(2), [1, 0, 0]), "start must be a law on the matrix's 2 states"),
        (lambda: jt.Markov(np.eye(1001)), "limit is 1,000"),
        (lambda: jt.Problem(STICKY, n=10**7 + 1), "limit is 10,000,000"),
        (lambda: jt.Problem(STICKY, jt.Markov(SPARSE), 5), "must have the same length"),
        (lambda: evaluate(jt.Problem(STICKY, n=5), jt.stats.hoeffding, jt.Exact()), "markov.on_symbols"),
        (lambda: evaluate(jt.Problem(STICKY, n=5), jt.lumpable(lambda x: x.max()), jt.Exact()), "markov.on_symbols"),
        (lambda: evaluate(jt.Problem([0.5, 0.5], n=5), markov.hoeffding, jt.Exact()), "of a Markov source"),
        (lambda: evaluate(jt.Problem(STICKY, n=5), markov.hoeffding, jt.RareEvent(100)), "Use MonteCarlo"),
        (lambda: evaluate(jt.Problem(jt.Markov(RING), n=500), markov.hoeffding, jt.Exact()), "Use MonteCarlo"),
        (
            lambda: evaluate(
                jt.Problem(jt.Markov(np.eye(2), [1, 0]), n=5), markov.on_symbols(jt.stats.pearson), jt.Exact()
            ),
            "needs the stationary law of p0",
        ),
        (lambda: jt.p_value(markov.hoeffding, jt.Exact(), x=[[1, 3], [0, 1]], p0=STICKY), "of one run"),
        (lambda: markov.fit(markov.count_transitions("abbabaacc").counts[0]), "never gets back to"),
        (lambda: markov.count_transitions("a"), "needs 2 for one transition"),
        (lambda: markov.count_transitions(["a", None, "b"]), "missing"),
        (lambda: markov.count_transitions(range(2000), memory=2), "limit is 1,000"),
        (lambda: theory.divergence_rate(np.eye(2), np.eye(2)), "no unique stationary law"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_dict_of_dicts_may_leave_out_what_is_zero():
    rows = {"a": {"b": 1}, "b": {"c": 0.75, "b": 0.25}, "c": pd.Series({"a": 1.0})}
    chain = jt.Markov(rows, start={"c": 1})
    assert chain.labels == ("a", "b", "c")
    assert (chain.matrix.tolist(), chain.start.tolist()) == ([[0, 1, 0], [0, 0.25, 0.75], [1, 0, 0]], [0, 0, 1])
    counts = {"b": {"c": 1}, "a": {"b": 1}, "c": {}}
    assert float(markov.hoeffding(counts, chain)) == pytest.approx(-np.log(0.75) / 2, rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": {"b": 1}, "b": {"A": 1}}, "needs one row for each of its columns"),
        ({"a": {"b": 1}, "b": {"a": 0.5}}, "row 'b' of the matrix must sum to 1"),
        ({"a": {"a": 1}, "b": {"b": 1}}, r"never leaves the states \['.'\]"),
        ({"1": {2: 1}, "2": {1: 1}}, "both as text and as a number"),
    ],
)
def test_a_faulty_dict_of_dicts_is_refused_by_label(rows, message):
    with pytest.raises(ValueError, match=message):
        jt.Markov(rows)
