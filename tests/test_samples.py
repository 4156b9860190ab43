import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from jaxtest import count_cells, count_labels

CODES = [3, 1, 3, 7, 3, 1]


@pytest.mark.parametrize(
    "make",
    [
        list,
        tuple,
        iter,
        np.array,
        jnp.array,
        pd.Series,
        pd.Index,
        pd.Categorical,
        np.ma.array,
        pl.Series,
        pa.array,
        xr.DataArray,
        lambda v: pa.chunked_array([v[:2], v[2:]]),
        lambda v: pa.chunked_array([v]).dictionary_encode(),
        lambda v: np.array(v, dtype=np.float32),
        lambda v: np.array(v, dtype=object),
        lambda v: pd.Series(v, dtype="Int64", index=range(10, 16)),
    ],
)
def test_every_container_gives_the_same_counts(make):
    alphabet, counts = count_labels(make(CODES), [7, 9])
    assert alphabet == (1, 3, 7, 9)
    assert counts.tolist() == [[2, 3, 1, 0], [0, 0, 1, 1]]
    assert count_cells(make(CODES), partition=[2, 7]).counts.tolist() == [[2, 3, 1]]


def test_text_labels_are_sorted_and_shared():
    alphabet, counts = count_labels("GATTACA", np.array(["é", "A"]), pd.Series(["T"], dtype="string"))
    assert alphabet == ("A", "C", "G", "T", "é")
    assert counts.tolist() == [[3, 1, 1, 2, 0], [1, 0, 0, 0, 1], [0, 0, 0, 1, 0]]


def test_booleans_tuples_dates_and_mixed_types_are_labels():
    assert count_labels([True, False, False], np.array([False])).counts.tolist() == [[2, 1], [1, 0]]
    assert count_labels(zip("aab", [1, 1, 2], strict=True)).alphabet == (("a", 1), ("b", 2))
    days = np.array(["2024-01-02", "2024-01-01", "2024-01-02"], dtype="datetime64[ns]")
    assert count_labels(days, pd.Series(days)).counts.tolist() == [[1, 2], [1, 2]]
    assert count_labels([2, "other", 1, 2]).alphabet == (2, "other", 1)


LEVELS = pd.Categorical(["high", "low", "high"], categories=["low", "middle", "high"], ordered=True)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(LEVELS),
        pd.Series(LEVELS.as_unordered()),
        pl.Series(list(LEVELS), dtype=pl.Enum(list(LEVELS.categories))),
        pa.array(LEVELS),
        pa.chunked_array([pa.array(LEVELS[:1]), pa.array(LEVELS[1:])]),
    ],
)
def test_categories_keep_their_order_and_unused_levels(column):
    alphabet, counts = count_labels(column, ["absurd", "low"])
    assert alphabet == ("low", "middle", "high", "absurd")
    assert counts.tolist() == [[1, 0, 2, 0], [1, 0, 0, 1]]


def test_a_polars_categorical_has_only_its_own_labels():
    other, column = (pl.Series(labels, dtype=pl.Categorical) for labels in (["elsewhere"], ["up", None, "down", "up"]))
    alphabet, counts = count_labels(column, missing="count")
    assert other[0] not in alphabet
    assert (alphabet, counts.tolist()) == (("down", "up", None), [[1, 2, 1]])


def test_a_given_alphabet_sets_the_order():
    assert count_labels("abb", alphabet="cba").counts.tolist() == [[0, 2, 1]]
    assert count_labels(["a", None], alphabet=[np.nan, "a", "b"], missing="count").counts.tolist() == [[1, 1, 0]]


@pytest.mark.parametrize(
    "sample",
    [
        [1, None, 2, float("nan"), 1],
        [1, float("nan"), 2, float("nan"), 1],
        [1, pd.NA, 2, pd.NaT, 1],
        np.array([1, np.nan, 2, np.nan, 1]),
        jnp.array([1, np.nan, 2, np.nan, 1]),
        np.ma.array([1, 5, 2, 5, 1], mask=[0, 1, 0, 1, 0]),
        pd.Series([1, None, 2, None, 1]),
        pd.Series([1, None, 2, None, 1], dtype="Int64"),
        pd.Series([1, None, 2, None, 1], dtype="category"),
        pl.Series([1, None, 2, None, 1]),
        pl.Series([1, None, 2, np.nan, 1], dtype=pl.Float64),
        pa.array([1, None, 2, None, 1]),
        pa.chunked_array([[1, None], [2, None, 1]]),
    ],
)
def test_missing_values_are_never_lost_silently(sample):
    for count in (count_labels, lambda *samples, **options: count_cells(*samples, partition=[1.5], **options)):
        with pytest.raises(ValueError, match="sample 1 has 2 missing of 5 values"):
            count([1], sample)
        assert count([1], sample, missing="drop").counts.tolist() == [[1, 0], [2, 1]]
        assert count([1], sample, missing="count").counts.tolist() == [[1, 0, 0], [2, 1, 2]]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ((), {}, "at least one sample"),
        (([],), {}, "sample 0 has no values"),
        (([None],), {"missing": "drop"}, "sample 0 has no values"),
        (([1],), {"missing": "keep"}, "missing must be"),
        ((1, 2), {}, "sequence of observations, got int"),
        (({"a": 3},), {}, "sequence of observations, got dict"),
        (({"a", "b"},), {}, "sequence of observations, got set"),
        ((pd.DataFrame({"a": [1]}),), {}, "one-dimensional"),
        ((pl.DataFrame({"a": [1]}),), {}, "one-dimensional"),
        (([[1, 2], [3]],), {}, "must hold labels"),
        (([1, 2], ["1", "2"]), {}, "both as text and as a number"),
        (([1.0, 2.5], ["x", "1"]), {}, "both as text and as a number"),
        (("abz",), {"alphabet": "ab"}, r"not in the alphabet: \['z'\]"),
        (("ab",), {"alphabet": "aba"}, "'a' more than once"),
        (("ab",), {"alphabet": {"a", "b"}}, "in order"),
        (([0, 1],), {"alphabet": 2}, "in order"),
        ((np.arange(10**6 + 1),), {}, "the limit is 1,000,000"),
    ],
)
def test_bad_labels_are_named(samples, options, message):
    with pytest.raises(ValueError, match=message):
        count_labels(*samples, **options)


def test_cells_match_a_histogram_and_keep_the_tails():
    values = np.random.default_rng(0).standard_cauchy(1000)
    edges = [-1.0, 0.0, 2.5]
    assert (
        count_cells(values, partition=edges).counts[0].tolist() == np.histogram(values, [-1e9, *edges, 1e9])[0].tolist()
    )
    assert count_cells([-np.inf, 0.0, np.inf], partition=edges).counts.tolist() == [[1, 0, 1, 1]]


def test_quantile_cells_share_the_pooled_values_equally():
    rng = np.random.default_rng(1)
    samples = rng.normal(size=300), rng.normal(1, size=700)
    edges, counts = count_cells(*samples, partition=10)
    assert counts.sum(0).tolist() == [100] * 10
    assert np.array_equal(count_cells(*samples, partition=edges).counts, counts)


@pytest.mark.parametrize(
    ("values", "cells", "expected"),
    [([0] * 9 + [5], 2, [9, 1]), ([0] + [5] * 9, 4, [1, 9]), ([2, 2], 5, [2]), ([1, 2], 9, [1, 1]), ([1, 2], 1, [2])],
)
def test_ties_leave_no_empty_cell(values, cells, expected):
    assert count_cells(values, partition=cells).counts.tolist() == [expected]


@pytest.mark.parametrize(
    ("sample", "partition", "message"),
    [
        (["low"], 2, "real numbers"),
        ("123", 2, "real numbers"),
        ([[1.0, 2.0]], 2, "real numbers"),
        (np.array([1j]), 2, "real numbers"),
        ([1.0], [2, 1], "strictly increasing"),
        ([1.0], [np.nan], "strictly increasing"),
        ([1.0], 0, "partition"),
        ([1.0], 0.5, "partition"),
        ([1.0], 10**7, "the limit is"),
        ([1.0], np.arange(10**6), "the limit is"),
    ],
)
def test_bad_values_are_named(sample, partition, message):
    with pytest.raises(ValueError, match=message):
        count_cells(sample, partition=partition)
