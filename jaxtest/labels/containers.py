"""Finds the numbers and the labels in users' containers: dicts, and those of pandas, polars, Arrow and xarray."""

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
lazy import narwhals as nw

# What pandas, polars and Arrow call the numbers that `value_counts` and its like return.
_TALLY_NAMES = ("count", "counts", "count_all", "proportion", "len", "size")


class Alphabet(NamedTuple):
    """The labels of the symbols, in order.

    `accident` says why nobody can be taken to have chosen that order, and is empty if somebody can. Only a chosen
    order is matched by position with an input that has no labels.
    """

    labels: tuple[Hashable, ...]
    accident: str = ""


def split_mapping(name: str, mapping: Mapping[Hashable, Any]) -> tuple[np.ndarray, Alphabet]:
    """The values of a dict or a Counter, and the alphabet of its keys."""
    for label, value in mapping.items():
        if isinstance(value, Mapping | jax.core.Tracer) or np.ndim(value):
            raise ValueError(
                f"{name} must map each label to one number, but maps {label!r} to {value!r:.40}; "
                "pass several vectors as a list"
            )
    accident = "a Counter lists its labels as it met them" if isinstance(mapping, Counter) else ""
    return np.array(list(mapping.values())), alphabet_from(mapping, accident)


def split(values: Any) -> tuple[Any, Alphabet | None]:
    """The numbers of a column, a frame or a DataArray, and the alphabet of their last axis. The rest has none."""
    if isinstance(values, np.ndarray | np.generic | jax.Array | type) or not hasattr(values, "__array__"):
        return values, None
    if hasattr(values, "indexes") and values.ndim:  # xarray
        return _split_indexed(values.to_numpy(), values.indexes.get(values.dims[-1]), values.name)
    if type(values).__name__ in ("RecordBatch", "StructArray"):  # Arrow's other two tables
        values = nw.dependencies.get_pyarrow().table(values)
    native = nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame):
        return _split_frame(native)
    if isinstance(native, nw.Series):
        return _split_indexed(native.to_numpy(), nw.maybe_get_index(native), native.name)
    return values, None


def row_labels(values: Any) -> list[Hashable]:
    """The labels of the rows of a pandas frame or a DataArray with two axes. The rest has none."""
    if getattr(values, "ndim", None) != 2:
        return []
    index = values.indexes.get(values.dims[0]) if hasattr(values, "indexes") else getattr(values, "index", None)
    return [] if index is None else index.tolist()


def _split_indexed(data: np.ndarray, index: Any, name: Hashable) -> tuple[np.ndarray, Alphabet | None]:
    """The same for numbers called `name` whose last axis has a pandas index, or None."""
    if index is None or _is_default(index):
        return data, None
    by_frequency = name in _TALLY_NAMES and data.ndim == 1 and np.all(data[:-1] >= data[1:])
    accident = "value_counts sorted it by frequency" if by_frequency and not index.is_monotonic_increasing else ""
    return data, alphabet_from(index.tolist(), accident)


def _is_default(index: Any) -> bool:
    """Whether this is the RangeIndex that pandas supplies where it is given no labels."""
    return getattr(index, "start", None) == 0 and index.step == 1


def _split_frame(frame: nw.DataFrame[Any]) -> tuple[np.ndarray, Alphabet | None]:
    """A frame is one column, or a column of labels beside their counts, or else a row for each sample."""
    columns = list(frame.iter_columns())
    if len(columns) == 1:
        return split(columns[0].to_native())
    if len(columns) == 2:
        keys, numbers = sorted(columns, key=lambda column: (column.dtype.is_numeric(), column.name in _TALLY_NAMES))
        is_tally = numbers.name in (*_TALLY_NAMES, f"{keys.name}_count")
        if numbers.dtype.is_numeric() and (is_tally or not keys.dtype.is_numeric()):
            labels = keys.to_list()
            accident = "" if _is_sorted(labels) else "value_counts and group_by leave a frame's rows in any order"
            return numbers.to_numpy(), alphabet_from(labels, accident)
    unnamed = frame.implementation.is_pandas_like() and _is_default(frame.to_native().columns)
    return frame.to_numpy(), None if unnamed else alphabet_from(frame.columns)


def _is_sorted(labels: list[Any]) -> bool:
    try:
        return all(a < b for a, b in itertools.pairwise(label for label in labels if not is_missing(label)))
    except TypeError:  # labels of several types have no order
        return False


def alphabet_from(keys: Iterable[Hashable], accident: str = "") -> Alphabet:
    """The alphabet of these keys, in which a missing one is None."""
    labels = tuple(None if is_missing(key) else key for key in keys)
    positions = range(len(labels))
    if labels != tuple(positions) and set(labels) == set(positions):
        accident = "its labels are positions, but out of order"
    return Alphabet(labels, accident)


def is_missing(label: object) -> bool:
    """Whether this is None, NaN, NaT, pandas.NA or a masked entry."""
    differs = label != label  # True for NaN and NaT; pandas.NA and a masked entry answer with themselves
    return label is None or (differs is label and not isinstance(label, bool | np.bool_)) or bool(differs)


def refuse_numbers_as_text(labels: Collection[Hashable]) -> None:
    """A column read as text beside one read as numbers would share no symbol, and look as different as can be."""
    others = {label for label in labels if not isinstance(label, str)}
    for label in labels if others else ():
        try:
            twice = isinstance(label, str) and float(label) in others
        except ValueError:
            continue
        if twice:
            raise ValueError(f"the label {label!r} occurs both as text and as a number; convert the labels to one type")


def read_observations(sample: Any) -> tuple[Any, list[Hashable]]:
    """A raw sample in a container that NumPy or Python can count, and the categories that it declares, in order."""
    if isinstance(sample, np.ndarray | jax.Array) or not hasattr(sample, "__array__"):
        return sample, []
    if getattr(getattr(sample, "type", None), "ordered", False):  # an unordered Arrow dictionary only compresses
        whole = sample.combine_chunks() if hasattr(sample, "chunks") else sample
        return whole, whole.dictionary.to_pylist()
    column = nw.from_native(sample, series_only=True, pass_through=True)
    if not isinstance(column, nw.Series) or column.implementation.is_pandas_like():
        return sample, list(getattr(getattr(sample, "dtype", None), "categories", ()))
    if column.dtype.is_numeric() and not column.null_count():
        return column.to_numpy(), []
    return column.to_list(), list(column.dtype.categories) if isinstance(column.dtype, nw.Enum) else []
