"""`Labelled`, the NumPy array that carries the labels of its symbols."""

from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np

from jaxtest.labels.containers import Alphabet, split


class Labelled(np.ndarray):
    """A NumPy array that knows the `labels` of its last axis, or the `rounding` that its values arrived with.

    Rows, copies, stacks, sums over leading axes and elementwise arithmetic keep the labels. Whatever else NumPy does
    may move the symbols, and so drops them.

    >>> from jaxtest.labels import read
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


def find_alphabet(values: Any) -> Alphabet | None:
    """The alphabet of a `Labelled` array, a column or a frame, if it has one."""
    return alphabet_of(values) or split(values)[1]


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
    alphabets = [alphabet for operand in operands if (alphabet := find_alphabet(operand))]
    for other in alphabets[1:]:
        if other.labels != alphabets[0].labels:
            raise ValueError(
                f"the arrays are labelled differently, {shown(alphabets[0].labels)} and {shown(other.labels)}; "
                "make them in one call, as count_labels(a, b) or laws.from_weights([a, b]), to put them in one order"
            )
    return alphabets[0] if alphabets else None


def shown(labels: Iterable[Hashable]) -> str:
    """Labels for a message."""
    most = 6
    texts = [repr(label) for label in labels]
    return f"[{', '.join(texts[:most])}{', ...' if len(texts) > most else ''}]"
