"""The labels of symbols: read from users' containers, carried on arrays, and matched between inputs.

`read` turns anything labelled into a `Labelled` array, and `align` puts several inputs in one order or refuses them.
Lists and NumPy and JAX arrays have no labels, and pass through both untouched.
"""

import contextlib
import contextvars
import functools
import inspect
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
lazy import narwhals as nw

# The names of the arguments whose last axis runs over the symbols.
SAMPLES = ("x", "train0", "train1")
LAWS = ("p", "q", "p0", "p1", "alternatives")
OVER_SYMBOLS = (*SAMPLES, *LAWS, "features")

# What pandas, polars and Arrow call the numbers that `value_counts` and its like return.
_TALLY_NAMES = ("count", "counts", "count_all", "proportion", "len", "size")


class Alphabet(NamedTuple):
    """The labels of the symbols, in order.

    `accident` says why nobody can be taken to have chosen that order, and is empty if somebody can. Only a chosen
    order is matched by position with an input that has no labels.
    """

    labels: tuple[Hashable, ...]
    accident: str = ""


class Labelled(np.ndarray):
    """A NumPy array that knows the `labels` of its last axis, or the `rounding` that its values arrived with.

    Rows, copies, stacks, sums over leading axes and elementwise arithmetic keep the labels. Whatever else NumPy does
    may move the symbols, and so drops them.

    >>> counts = read("x", [{"no": 3, "yes": 1}, {"yes": 2}])
    >>> (counts[1] + 0.5).labels, counts[1].tolist(), counts[1, ::-1].labels
    (('no', 'yes'), [0, 2], None)
    """

    alphabet: Alphabet | None = None
    rounding: float = 0.0  # relative; 0 where nothing is recorded

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The label of each entry of the last axis."""
        return self.alphabet.labels if self.alphabet else None

    def __array_finalize__(self, source: Any) -> None:
        self.rounding = rounding_of(source)

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if isinstance(part, Labelled) and self.alphabet and _spares_last_axis(key, self.ndim):
            part.alphabet = self.alphabet
        return part

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        alphabet = None
        if method == "__call__" and ufunc.signature is None:
            alphabet = _shared(inputs)
        elif method == "reduce" and options.get("axis", 0) is not None:
            axes = np.atleast_1d(options.get("axis", 0))
            alphabet = None if np.isin(axes, (-1, np.ndim(inputs[0]) - 1)).any() else alphabet_of(inputs[0])
        outputs = options.get("out")
        result = getattr(ufunc, method)(*map(unlabelled, inputs), **jax.tree.map(unlabelled, options))
        if outputs and len(outputs) == 1:
            return outputs[0]
        if type(result) is not np.ndarray:
            return result
        return labelled(result, alphabet, max(map(rounding_of, inputs)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function in (np.stack, np.vstack) and len(args) == 1 and not kwargs.get("axis"):
            return labelled(result, _shared(args[0]), max(map(rounding_of, args[0])))
        return result

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return labelled_like(self, np.asarray(self).astype(*args, **kwargs))

    def copy(self, order: Any = "C") -> Any:
        return labelled_like(self, np.asarray(self).copy(order))

    def round(self, *args: Any, **kwargs: Any) -> Any:
        return labelled_like(self, np.asarray(self).round(*args, **kwargs))

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self.alphabet = None
        super().sort(*args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self.alphabet = None
        super().partition(*args, **kwargs)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        return labelled, (np.asarray(self), self.alphabet, self.rounding)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def labelled(values: Any, alphabet: Alphabet | None, rounding: float = 0.0) -> Any:
    """`values` as an array that carries `alphabet` and `rounding`, or as they are if there is nothing to carry.

    A tracer can carry nothing, and an array whose last axis has another length cannot carry the alphabet.
    """
    if alphabet and np.shape(values)[-1:] != (len(alphabet.labels),):
        alphabet = None
    if not (alphabet or rounding) or isinstance(values, jax.core.Tracer):
        return values
    array = np.asarray(values).view(Labelled)
    array.alphabet = alphabet
    array.rounding = rounding
    return array


def labelled_like(source: Any, values: Any) -> Any:
    """`values` with whatever `source` carries."""
    return labelled(values, alphabet_of(source), rounding_of(source))


def alphabet_of(array: Any) -> Alphabet | None:
    """The alphabet that an array carries, if any."""
    return array.alphabet if isinstance(array, Labelled) else None


def rounding_of(array: Any) -> float:
    """The relative rounding that an array has on record, or 0."""
    return array.rounding if isinstance(array, Labelled) else 0.0


def unlabelled(value: Any) -> Any:
    """A `Labelled` array as a plain one, and anything else as it is."""
    return np.asarray(value) if isinstance(value, Labelled) else value


def _spares_last_axis(key: Any, ndim: int) -> bool:
    """Whether indexing an array of `ndim` axes with `key` leaves its last axis whole, in order and last."""
    parts = key if isinstance(key, tuple) else (key,)
    if parts and isinstance(parts[-1], slice) and parts[-1] == slice(None):
        return True
    if any(part is ... for part in parts[:-1]):
        return False
    indices = [np.asarray(part) for part in parts if part is not None and part is not ...]
    return sum(index.ndim if index.dtype == bool else 1 for index in indices) < ndim


def _shared(operands: Iterable[Any]) -> Alphabet | None:
    """The one alphabet of the operands of a NumPy function, which matches their entries by position."""
    alphabets = [alphabet for operand in operands if (alphabet := _split(operand)[1])]
    for other in alphabets[1:]:
        if other.labels != alphabets[0].labels:
            raise ValueError(
                f"the arrays are labelled differently, {_shown(alphabets[0].labels)} and {_shown(other.labels)}; "
                "make them in one call, as count_labels(a, b) or laws.from_weights([a, b]), to put them in one order"
            )
    return alphabets[0] if alphabets else None


def _shown(labels: Iterable[Hashable]) -> str:
    """Labels for a message."""
    most = 6
    texts = [repr(label) for label in labels]
    return f"[{', '.join(texts[:most])}{', ...' if len(texts) > most else ''}]"


# Reading users' containers


def read(name: str, values: Any) -> Any:
    """`values` as a `Labelled` array if they have labels. Frames without labels become arrays; the rest is kept."""
    if isinstance(values, np.ndarray | jax.Array):
        return values
    if isinstance(values, list | tuple):
        return _read_rows(name, values)
    data, alphabet = _split_mapping(name, values) if isinstance(values, Mapping) else _split(values)
    if alphabet is None:
        return data
    if len(set(alphabet.labels)) < len(alphabet.labels):
        repeated = Counter(alphabet.labels).most_common(1)[0][0]
        raise ValueError(f"{name} has the label {repeated!r} more than once; add up the entries of each label first")
    refuse_numbers_as_text(alphabet.labels)
    return labelled(data, alphabet)


def _read_rows(name: str, rows: list[Any] | tuple[Any, ...]) -> Any:
    if not rows or np.isscalar(rows[0]):
        return rows
    arrays = {f"{name}[{index}]": read(f"{name}[{index}]", row) for index, row in enumerate(rows)}
    if not any(isinstance(array, Labelled) for array in arrays.values()):
        return list(arrays.values())
    stack = list(_matched(arrays).values())
    if any(isinstance(row, jax.core.Tracer) for row in stack):
        return stack
    if len({np.shape(row) for row in stack}) > 1:
        raise ValueError(f"the rows of {name} must have one shape, but have {_shown(map(np.shape, stack))}")
    return labelled(np.array(stack), alphabet_of(stack[0]), max(map(rounding_of, stack)))


def _split_mapping(name: str, mapping: Mapping[Hashable, Any]) -> tuple[Any, Alphabet]:
    for label, value in mapping.items():
        if isinstance(value, Mapping | jax.core.Tracer) or np.ndim(value):
            raise ValueError(
                f"{name} must map each label to one number, but maps {label!r} to {value!r:.40}; "
                "pass several vectors as a list"
            )
    accident = "a Counter lists its labels as it met them" if isinstance(mapping, Counter) else ""
    return np.array(list(mapping.values())), _alphabet(mapping, accident)


def _split(values: Any) -> tuple[Any, Alphabet | None]:
    """The numbers of an array, a column or a frame, and the alphabet of their last axis."""
    if isinstance(values, np.ndarray | np.generic | jax.Array | type) or not hasattr(values, "__array__"):
        return values, alphabet_of(values)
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


def _split_indexed(data: np.ndarray, index: Any, name: Hashable) -> tuple[np.ndarray, Alphabet | None]:
    """The same for numbers called `name` whose last axis has a pandas index, or None."""
    if index is None or _is_default(index):
        return data, None
    by_frequency = name in _TALLY_NAMES and data.ndim == 1 and np.all(data[:-1] >= data[1:])
    accident = "value_counts sorted it by frequency" if by_frequency and not index.is_monotonic_increasing else ""
    return data, _alphabet(index.tolist(), accident)


def _is_default(index: Any) -> bool:
    """Whether this is the RangeIndex that pandas supplies where it is given no labels."""
    return getattr(index, "start", None) == 0 and index.step == 1


def _split_frame(frame: nw.DataFrame[Any]) -> tuple[np.ndarray, Alphabet | None]:
    """A frame is one column, or a column of labels beside their counts, or else a row for each sample."""
    columns = list(frame.iter_columns())
    if len(columns) == 1:
        return _split(columns[0].to_native())
    if len(columns) == 2:
        keys, numbers = sorted(columns, key=lambda column: (column.dtype.is_numeric(), column.name in _TALLY_NAMES))
        is_tally = numbers.name in (*_TALLY_NAMES, f"{keys.name}_count")
        if numbers.dtype.is_numeric() and (is_tally or not keys.dtype.is_numeric()):
            labels = keys.to_list()
            accident = "" if _is_sorted(labels) else "value_counts and group_by leave a frame's rows in any order"
            return numbers.to_numpy(), _alphabet(labels, accident)
    unnamed = frame.implementation.is_pandas_like() and _is_default(frame.to_native().columns)
    return frame.to_numpy(), None if unnamed else _alphabet(frame.columns)


def _is_sorted(labels: list[Any]) -> bool:
    try:
        return all(a < b for a, b in itertools.pairwise(label for label in labels if not is_missing(label)))
    except TypeError:  # labels of several types have no order
        return False


def _alphabet(keys: Iterable[Hashable], accident: str = "") -> Alphabet:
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


# Matching inputs


def align(given: Mapping[str, Any]) -> dict[str, Any]:
    """Inputs over the same symbols, by the names of their arguments, with the symbols in one order.

    If any has labels, all come back labelled, in the order of the first that has every label. Counts and weights
    get 0 for labels that they lack. An input without labels is matched by position, if the others leave no doubt
    about the order. While `on_alphabet` traces a statistic, the problem's laws count as the first inputs.

    >>> aligned = align({"p0": {"a": 0.2, "b": 0.3, "c": 0.5}, "x": {"c": 4, "a": 1}})
    >>> aligned["x"].tolist()
    [1, 0, 4]

    Raises:
        ValueError: if the labels do not match, or the order of an input without labels is in doubt.
    """
    arrays = {name: read(name, values) for name, values in given.items()}
    trace = _TRACE.get()
    supplied = [name for name, array in arrays.items() if trace and trace.supplies(array)]
    if trace is None or not supplied:
        return _matched(arrays)
    return arrays | trace.match({name: array for name, array in arrays.items() if name not in supplied})


def _matched(arrays: dict[str, Any]) -> dict[str, Any]:
    alphabets = {name: alphabet for name, array in arrays.items() if (alphabet := alphabet_of(array))}
    if not alphabets:
        return arrays
    leader = max(alphabets, key=lambda name: len(alphabets[name].labels))
    labels, accident = alphabets[leader]
    if any(other == Alphabet(labels) for other in alphabets.values()):
        accident = ""
    matched = dict(arrays)
    conflict = ""
    for name, alphabet in alphabets.items():
        if alphabet.labels != labels:
            places = _places(name, alphabet.labels, leader, labels)
            matched[name] = np.zeros((*arrays[name].shape[:-1], len(labels)), arrays[name].dtype)
            matched[name][..., places] = arrays[name]
            if places != sorted(places):
                conflict = f"{leader} and {name} list their labels in different orders"
    for name, array in arrays.items():
        # A tracer may have had labels before the user's own `jit` took them, so only a conflict counts against it.
        doubt = conflict if isinstance(array, jax.core.Tracer) else conflict or accident
        if doubt and name not in alphabets and _depends_on_order(array):
            raise ValueError(
                f"{name} has no labels, and cannot be matched by position with {leader}, {_shown(labels)}: {doubt}. "
                f"Give {name} labels, as a dict or a Series, or put every input in one order, with sort_index() "
                "or count_labels(..., alphabet=...), or as plain lists"
            )
    common = Alphabet(labels, conflict or accident)
    return {name: labelled(array, common, rounding_of(arrays[name])) for name, array in matched.items()}


def _places(name: str, own: tuple[Hashable, ...], leader: str, labels: tuple[Hashable, ...]) -> list[int]:
    """Where each of the labels of the input `name` comes among those of `leader`."""
    place = {label: index for index, label in enumerate(labels)}
    if strangers := [label for label in own if label not in place]:
        refuse_numbers_as_text(own + labels)
        raise ValueError(
            f"{name} and {leader} are labelled differently: only {name} has {_shown(strangers)}, and {leader} has "
            f"{_shown(labels)}; give one of them every label, or count raw samples together with jaxtest.count_labels"
        )
    if len(own) < len(labels) and name.partition("[")[0] not in (*SAMPLES, "weights"):
        present = set(own)
        raise ValueError(
            f"{name} lacks the labels {_shown(label for label in labels if label not in present)}, which {leader} "
            "has; give it a value for each, 0 if need be. laws.from_weights([a, b]) makes laws on one alphabet"
        )
    return [place[label] for label in own]


def _depends_on_order(values: Any) -> bool:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values)):
        return True
    array = np.atleast_1d(values)
    return bool(np.any(array != array[..., :1]))


# Tracing a statistic on a problem's alphabet


@dataclass
class _Trace:
    """The trace of one statistic. Its tracers stand for counts in the order of the `known` inputs.

    Those are the problem's laws and, if the laws have no labels, the first labelled input that was matched with
    them. `met` holds each order of labels that has been matched.
    """

    known: dict[str, Any]
    met: set[tuple[Hashable, ...]] = field(default_factory=set)

    def supplies(self, array: Any) -> bool:
        """Whether this came from the engine, as a tracer or as a device's copy of a law, and so is in order."""
        if isinstance(array, jax.core.Tracer):
            return True
        return isinstance(array, jax.Array) and any(np.array_equal(array, law) for law in self.known.values())

    def match(self, arrays: dict[str, Any]) -> dict[str, Any]:
        matched = _matched(self.known | arrays)
        for name, array in arrays.items():
            if alphabet := alphabet_of(array):
                self.met.add(alphabet.labels)
                if not any(map(alphabet_of, self.known.values())):
                    self.known[f"the statistic's first {name}"] = matched[name]
        return {name: matched[name] for name in arrays}


_TRACE: contextvars.ContextVar[_Trace | None] = contextvars.ContextVar("trace", default=None)
# Part of the key of JAX's caches, or a statistic under `jit` would keep the order of the first problem that it met.
_CACHE_KEY = jax.make_user_context(None)


@contextlib.contextmanager
def on_alphabet(statistic: Callable[..., Any], p0: np.ndarray, p1: np.ndarray) -> Iterator[Callable[..., Any]]:
    """Yields the statistic to trace inside the block, for counts in the order of a problem's laws.

    Labelled arrays that `functools.partial` binds to it, or that it passes to a function of jaxtest, are put in that
    order.

    Raises:
        ValueError: if they cannot be, or if it closes over one in another order and does its own arithmetic on it.
    """
    alphabet = alphabet_of(p0)
    trace = _Trace({"the problem's p0": p0, "the problem's p1": p1})
    with _TRACE.set(trace), _CACHE_KEY(alphabet):
        yield _rebound(statistic, trace, p0) if isinstance(statistic, functools.partial) else statistic
    function = getattr(statistic, "func", statistic)
    if alphabet is None or not inspect.isfunction(function):
        return
    scope = inspect.getclosurevars(function)
    defaults = [
        (name, parameter.default)
        for name, parameter in inspect.signature(statistic).parameters.items()
        if name not in getattr(statistic, "keywords", ())
    ]
    for name, value in [*scope.globals.items(), *scope.nonlocals.items(), *defaults]:
        if (own := _labels_over(value, p0)) and own != alphabet.labels and own not in trace.met:
            raise ValueError(
                f"the statistic uses {name}, labelled {_shown(own)}, on counts in the problem's order, "
                f"{_shown(alphabet.labels)}; bind it with functools.partial, which puts it in that order"
            )


def _labels_over(value: Any, law: np.ndarray) -> tuple[Hashable, ...] | None:
    """The labels of an array, a column or a frame, if they seem to be those of the symbols of `law`."""
    own = _split(value)[1]
    if own is None:
        return None
    alphabet = alphabet_of(law)
    related = not set(own.labels).isdisjoint(alphabet.labels) if alphabet else len(own.labels) == len(law)
    return own.labels if related else None


def _rebound(statistic: functools.partial[Any], trace: _Trace, law: np.ndarray) -> Callable[..., Any]:
    """`statistic` with its bound arrays in the order of `law`. Other settings are left as they are."""

    def in_order(name: str, value: Any) -> Any:
        if value is None or value is functools.Placeholder or not (name in OVER_SYMBOLS or _labels_over(value, law)):
            return value
        array = read(name, value)
        matched = trace.match({name: array})[name]
        own = alphabet_of(array)
        stays = own is None or (name not in OVER_SYMBOLS and own.labels == matched.labels)
        return value if stays else matched

    names = dict(enumerate(inspect.signature(statistic.func).parameters))
    args = [in_order(names.get(index, f"argument {index}"), value) for index, value in enumerate(statistic.args)]
    keywords = {name: in_order(name, value) for name, value in statistic.keywords.items()}
    before = [*statistic.args, *statistic.keywords.values()]
    if all(map(operator.is_, before, [*args, *keywords.values()], strict=True)):
        return statistic  # the very object, which may be marked as lumpable
    return functools.partial(statistic.func, *args, **keywords)
