"""Labelled inputs are matched by label or refused, and laws in narrow types keep what they meant."""

import copy
import math
import pickle
from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from scipy import stats
from scipy.special import rel_entr

import jaxtest as jt
from jaxtest.checks import as_law
from jaxtest.laws import from_weights
from jaxtest.sweep.problems import Hypotheses

P0 = {"ant": 0.5, "bee": 0.3, "cat": 0.2}
P1 = {"cat": 0.6, "ant": 0.1, "bee": 0.3}
SEEN = ["bee"] * 2 + ["cat"] * 7 + ["ant"]
X = {"cat": 7, "bee": 2, "ant": 1}
SCORES = {"cat": 5.0, "ant": 0.0, "bee": 1.0}
# The same, in the order ant, bee, cat.
PLAIN0, PLAIN1, PLAIN_X, PLAIN_SCORES = [0.5, 0.3, 0.2], [0.1, 0.3, 0.6], [1, 2, 7], [0.0, 1.0, 5.0]
DIVERGENCE = rel_entr([0.1, 0.2, 0.7], PLAIN0).sum()

CONTAINERS = {
    "dict": X,
    "Counter": Counter(SEEN),
    "Series": pd.Series(X),
    "nullable Series": pd.Series(X, dtype="Int64"),
    "pandas value_counts": pd.Series(SEEN).value_counts(),
    "categorical value_counts": pd.Series(SEEN, dtype="category").value_counts(),
    "one column": pd.Series(X).to_frame(),
    "two columns": pd.Series(SEEN).value_counts().reset_index(),
    "pandas row": pd.DataFrame([X]),
    "polars row": pl.DataFrame([X]),
    "polars value_counts": pl.Series(SEEN).value_counts(),
    "polars categorical value_counts": pl.Series(SEEN, dtype=pl.Categorical).value_counts(),
    "polars, counts first": pl.DataFrame({"n": list(X.values()), "animal": list(X)}),
    "Arrow row": pa.Table.from_pylist([X]),
    "Arrow batch": pa.RecordBatch.from_pylist([X]),
    "Arrow value_counts": pc.value_counts(pa.array(SEEN)),
    "Arrow dictionary value_counts": pc.value_counts(pa.array(SEEN).dictionary_encode()),
    "xarray": xr.DataArray([list(X.values())], dims=["sample", "animal"], coords={"animal": list(X)}),
    "count_labels": jt.count_labels(SEEN, alphabet=X).counts[0],
    "list": [pd.Series(X)],
}


@pytest.mark.parametrize("x", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_is_matched_by_label(x):
    assert np.ravel(jt.stats.hoeffding(x, P0)) == pytest.approx([DIVERGENCE], rel=1e-5)
    law = from_weights(x)
    assert dict(zip(law.labels, law.ravel(), strict=True)) == {"ant": 0.1, "bee": 0.2, "cat": 0.7}


def test_counts_and_weights_get_zero_for_labels_that_they_lack():
    assert jt.stats.hoeffding({"cat": 4}, P0) == pytest.approx(math.log(5))
    assert jt.stats.variation({"bee": 1, "ant": 1}, X) == pytest.approx(0.7)
    laws = from_weights([{"bee": 1, "ant": 3}, X])
    assert (laws.labels, laws.tolist()) == (("cat", "bee", "ant"), [[0, 0.25, 0.75], [0.7, 0.2, 0.1]])


def test_numbers_and_missing_values_are_labels():
    counts = pl.Series([4, 4, 4, None, 9]).value_counts()
    assert jt.stats.variation(counts, pd.Series([9, 9, 9, 9, np.nan]).value_counts(dropna=False)) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("x", "p0"),
    [
        ({"ant": 1, "bee": 2, "cat": 7}, PLAIN0),
        (pd.Series(SEEN).value_counts().sort_index(), PLAIN0),
        (pl.Series(SEEN).value_counts().sort(""), PLAIN0),
        (pd.Series(X), PLAIN0[::-1]),
        (pd.Series(PLAIN_X), P0),
        (pd.DataFrame([PLAIN_X]), P0),
        (pl.DataFrame({"n": PLAIN_X}), P0),
        (pa.chunked_array([PLAIN_X]), P0),
    ],
)
def test_an_input_without_labels_follows_a_chosen_order(x, p0):
    assert np.ravel(jt.stats.hoeffding(x, p0)) == pytest.approx([DIVERGENCE], rel=1e-5)


def test_a_uniform_law_goes_with_any_order():
    expected = math.log(3) - stats.entropy(PLAIN_X)
    assert jt.stats.hoeffding(Counter(SEEN), jt.laws.uniform(3)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.stats.hoeffding(X, {"ant": 0.5, "bee": 0.5}), r"p0 lacks the labels \['cat'\]"),
        (lambda: jt.stats.gutman(X, {"ant": 1, "dog": 1}), r"only train0 has \['dog'\]"),
        (lambda: jt.stats.gutman({1: 2, 2: 2}, {"1": 2, "2": 2}), "both as text and as a number"),
        (lambda: from_weights({1: 2, "1": 2}), "both as text and as a number"),
        (lambda: jt.entropy(pd.Series([0.5, 0.5], ["a", "a"])), "'a' more than once"),
        (lambda: from_weights({"old": X, "new": X}), "one number"),
        (lambda: jt.stats.hoeffding(Counter(SEEN), PLAIN0), "p0 has no labels.*a Counter"),
        (lambda: jt.stats.hoeffding(pd.Series(SEEN).value_counts(), PLAIN0), "value_counts"),
        (lambda: jt.stats.hoeffding(pl.Series(SEEN).value_counts(sort=True), PLAIN0), "value_counts"),
        (lambda: jt.stats.hoeffding({2: 7, 0: 1, 1: 2}, PLAIN0), "positions, but out of order"),
        (lambda: jt.Problem(from_weights(Counter(SEEN)), PLAIN0, 5), "p1 has no labels"),
        (lambda: jt.stats.likelihood_ratio(PLAIN_X, P0, P1), "x has no labels.*different orders"),
        (lambda: jt.stats.mismatched(X, P0, features=PLAIN_SCORES), "features has no labels"),
        (lambda: jax.jit(lambda x: jt.stats.likelihood_ratio(x, P0, P1))(np.ones(3)), "different orders"),
        (lambda: from_weights(P0) + from_weights(P1), "labelled differently"),
        (lambda: from_weights(P0) * pd.Series(P1), "labelled differently"),
        (lambda: np.stack([from_weights(P0), from_weights(P1)]), "labelled differently"),
        (lambda: Hypotheses(p0=from_weights(P0), p1=from_weights(P1)), "a sweep has no labels"),
    ],
)
def test_what_cannot_be_matched_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "door",
    [
        lambda x, p0, p1, scores: jt.kl(p0, p1),
        lambda x, p0, p1, scores: jt.kl(jt.tilt(p1, p0, 0.3), p0),
        lambda x, p0, p1, scores: jt.stats.glrt(x, p0, alternatives=[p0, p1]),
        lambda x, p0, p1, scores: jt.stats.mismatched(x, p0, features=scores),
        lambda x, p0, p1, scores: jt.stats.mismatched(x, p0, features=jt.features.log_ratios(p0, p1)),
        lambda x, p0, p1, scores: jt.theory.stein_exponent(p0, [p1, p0]),
        lambda x, p0, p1, scores: jt.theory.mismatched_moments(p0, p1, 9, jt.features.log_ratios(p1, p0))[1].mean,
        lambda x, p0, p1, scores: jt.p_value(jt.stats.hoeffding, jt.Exact(), x=x, p0=p0).value,
    ],
)
def test_every_door_matches_labels(door):
    np.testing.assert_allclose(door(X, P0, P1, SCORES), door(PLAIN_X, PLAIN0, PLAIN1, PLAIN_SCORES), rtol=1e-5)


@pytest.mark.slow
def test_features_follow_their_labels():
    assert jt.theory.degrees_of_freedom({"a": 0.5, "b": 0.5, "c": 0.0}, {"c": 1, "a": 0, "b": 0}) == 0
    cells = jt.features.indicators({"cat": "mammal", "ant": "insect", "bee": "insect"})
    expected = rel_entr([0.3, 0.7], [0.8, 0.2]).sum()
    assert jt.stats.mismatched(X, P0, features=cells[:1]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_learned_features_have_labels():
    learned = jt.learn_features(P0, [P1], 1, steps=1)
    assert jt.fit_mismatched(P1, P0, learned).value == pytest.approx(rel_entr(PLAIN1, PLAIN0).sum(), rel=1e-5)


def test_drawn_counts_have_the_labels_of_their_law():
    counts = jt.sample_counts(jax.random.key(0), {"cat": 1.0, "ant": 0.0, "bee": 0.0}, 6)
    assert jt.stats.hoeffding(counts, P0) == pytest.approx(math.log(5))


def test_a_frame_of_one_column_is_one_sequence_of_symbols():
    assert jt.count_symbols(pl.DataFrame({"symbol": [2, 0, 2]}), 3).tolist() == [1, 0, 2]


def test_labels_stay_only_where_the_symbols_do():
    alphabet, counts = jt.count_labels("abbccc", "aab", "c")
    kept = [*counts, counts[::-1], counts[[0, 2]], counts[:, None], counts[0, ...], counts[..., :], counts[0][None]]
    kept += [counts[counts[:, 0] > 0], counts + 0.5, counts / counts.sum(1, keepdims=True), counts.sum(0)]
    kept += [counts.astype(float), counts.copy(), copy.deepcopy(counts), pickle.loads(pickle.dumps(counts))]
    kept += [np.stack([counts[0], counts[1]]), counts.mean(axis=0), np.round(counts / 3, 1)]
    assert [array.labels for array in kept] == [alphabet] * len(kept)
    dropped = [counts.T, counts[:, ::-1], counts[..., [2, 0, 1]], counts[:, 0], counts[0, ::-1], counts[0][:, None]]
    dropped += [np.sort(counts), np.roll(counts, 1), np.flip(counts), counts.sum(1), counts.cumsum(1), counts @ counts]
    dropped += [counts[np.eye(3, dtype=bool)], np.stack(list(counts), axis=1), counts.take([2, 1, 0], axis=1)]
    assert [getattr(array, "labels", None) for array in dropped] == [None] * len(dropped)


def test_a_labelled_array_acts_as_a_plain_one():
    law, plain = from_weights(P0), np.array(PLAIN0)
    assert (repr(law), str(law), type(law.sum()), type(law[0])) == (repr(plain), str(plain), np.float64, np.float64)
    assert jax.jit(jnp.square)(law).tolist() == jnp.square(plain).tolist()
    law *= 2
    assert (law.labels, law.tolist()) == (tuple(P0), [1.0, 0.6, 0.4])
    assert type(from_weights([1, 2])) is type(jt.Problem(PLAIN0, PLAIN1, 1).p0) is np.ndarray


def test_a_problem_keeps_its_labels():
    problem = jt.Problem(P0, P1, 5)
    assert (problem.labels, problem.p1.tolist()) == (("ant", "bee", "cat"), PLAIN1)
    assert not problem.p1.flags.writeable
    assert problem.resized(9, 2) == jt.Problem(problem.p0, problem.p1, 9, 2) == jt.Problem(P0, P1, 9, 2)
    assert pickle.loads(pickle.dumps(problem)) == problem != jt.Problem(PLAIN0, PLAIN1, 5)


def mean_of(statistic, p0=P0, p1=P1):
    """The mean of a statistic of one sample from p0."""
    return jt.evaluate(jt.Problem(p0, p1, 1), {"s": statistic}, jt.Exact())["s"].moments[0].mean


@pytest.mark.slow
def test_bound_and_closed_over_arrays_follow_the_problem():
    series, scores = pd.Series(X), pd.Series(SCORES)
    expected = 0.5 * 0.9 + 0.3 * 0.8 + 0.2 * 0.3  # one sample lies 1 - q0 from the training type
    compiled = jax.jit(lambda x: jt.stats.variation(x, series))
    for statistic in partial(jt.stats.variation, train0=X), lambda x: jt.stats.variation(x, series), compiled:
        assert mean_of(statistic) == pytest.approx(expected)
    assert mean_of(compiled, P1, P0) == pytest.approx(0.1 * 0.9 + 0.3 * 0.8 + 0.6 * 0.3)

    def score(weights, x, options=None):
        return x @ jnp.asarray(weights)

    assert mean_of(partial(score, scores, options={"ant": "unread"})) == pytest.approx(0.3 * 1 + 0.2 * 5)
    assert mean_of(lambda x, p0: jt.kl(p0, P1)) == pytest.approx(rel_entr(PLAIN0, PLAIN1).sum())


def test_a_permutation_test_matches_bound_counts():
    def difference(x, train0, weights):
        return x @ jnp.asarray(weights)

    statistic = partial(difference, weights=pd.Series({"tails": 0.0, "heads": 1.0}))
    found = jt.p_value(statistic, jt.Exact(), x={"heads": 5, "tails": 1}, train0={"tails": 6, "heads": 2})
    assert found.value == pytest.approx(stats.fisher_exact([[5, 1], [2, 6]], alternative="greater").pvalue)


def test_statistics_that_cannot_follow_the_problem_are_refused():
    scores = pd.Series(SCORES)
    with pytest.raises(ValueError, match=r"uses scores.*functools\.partial"):
        mean_of(lambda x: x @ scores.to_numpy())
    with pytest.raises(ValueError, match="problem's law lacks the labels"):
        mean_of(partial(jt.stats.variation, train0=X | {"dog": 1}))
    with pytest.raises(ValueError, match="train0 has no labels"):
        mean_of(partial(jt.stats.variation, train0=PLAIN_X))
    with pytest.raises(ValueError, match="problem's law has no labels"):
        mean_of(partial(jt.stats.variation, train0=Counter(SEEN)), PLAIN0, PLAIN1)
    with pytest.raises(ValueError, match="different orders"):
        mean_of(lambda x: jt.stats.hoeffding(x, P0) - jt.stats.hoeffding(x, P1), PLAIN0, PLAIN1)


@pytest.mark.parametrize(
    "narrow",
    [
        np.float32,
        np.float16,
        jnp.array,
        lambda p: np.float32(p).tolist(),
        partial(jnp.array, dtype=jnp.bfloat16),
        partial(pd.Series, dtype="float32"),
        partial(pl.Series, dtype=pl.Float32),
    ],
)
def test_short_decimals_are_read_as_written(narrow):
    problem = jt.Problem(narrow([0.15, 0.05, 0.8]), from_weights(narrow([1.1, 2.3, 0.6])), 4)
    assert problem == jt.Problem([0.15, 0.05, 0.8], from_weights([1.1, 2.3, 0.6]), 4)
    assert problem.rounding == (2**-53, 2**-53)


SEVENTHS = np.array([1, 2, 4]) / 7


@pytest.mark.parametrize(
    ("law", "bits"),
    [
        (SEVENTHS, 53),
        (np.float32([0.5, 0.25, 0.25]), 53),
        (np.float32([1, 1023]) / 1024, 53),
        (from_weights(np.float32([1, 2, 1234567])), 53),
        (from_weights([math.comb(22, k) for k in range(23)]), 53),
        (np.float32(SEVENTHS), 24),
        (np.float32(SEVENTHS).tolist(), 24),
        (np.float32([2 / 3, 1 - np.float32(2 / 3)]), 24),
        (np.float32([0.33333, 0.33333, 0.333341]), 24),
        (dict(zip("abc", np.float32(SEVENTHS), strict=True)), 24),
        (from_weights(np.float32(3 * SEVENTHS)), 24),
        (from_weights([np.float32(SEVENTHS), [0.1, 0.2, 0.3]])[0], 24),
        (np.float16(SEVENTHS), 11),
    ],
)
def test_a_problem_records_the_rounding_of_its_laws(law, bits):
    problem = jt.Problem(as_law("p0", law), jt.laws.uniform(len(law)), 4)
    assert problem.rounding == problem.resized(8, 0).rounding == (2.0**-bits, 2.0**-53)
    assert problem == jt.Problem(law, problem.p1, 4)


@pytest.mark.parametrize("wrap", [lambda frame: frame, xr.DataArray], ids=["pandas", "xarray"])
@pytest.mark.parametrize("call", [jt.stats.variation, partial(jt.p_value, jt.stats.variation, jt.Exact())])
def test_batches_whose_rows_are_in_different_orders_are_refused(wrap, call):
    x = pd.DataFrame([[9, 1, 2], [1, 5, 0]], index=["north", "south"], columns=list(P0))
    with pytest.raises(ValueError, match="row 0 is 'north' in one and 'south' in the other"):
        call(x=wrap(x), train0=wrap(x.iloc[::-1]))
    for same in x.iloc[:, ::-1], x.set_axis(["north, later", "south, later"]):
        found = call(x=wrap(x), train0=wrap(same))
        assert np.all(found.value == pytest.approx(1) if isinstance(found, jt.Estimate) else found == 0)


def test_a_mismatch_with_classes_names_no_p0():
    problem = jt.Classes([{"a": 0.5, "b": 0.5}, {"a": 0.1, "b": 0.9}], n=3)
    rule = partial(jt.rules.bayes, train=[{"a": 1, "c": 2}, {"a": 2, "c": 1}])
    with pytest.raises(ValueError, match="train and the problem's law are labelled differently"):
        jt.confusion(problem, {"bayes": rule}, jt.Exact())
