"""Types: counting the symbols of a sequence, and the marker for statistics that take a short form of them."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.checks import MAX_SYMBOLS, Values, as_count, as_numbers, is_traced

# Not an attribute of the function, which functools.wraps would copy to a wrapper that may not qualify.
_LUMPABLE: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def count_symbols(symbols: Values, alphabet_size: int) -> Array:
    """How often each of 0, ..., |A| - 1 occurs in each sequence (thesis, 2.11).

    A symbol outside the alphabet is an error. Under `jit`, where nothing can be raised, that sequence's counts all come
    back as -1, and every statistic of them is NaN.

    Args:
        symbols: Sequences [..., n] of whole numbers.
        alphabet_size: |A|, which must be static under `jit`.

    Returns:
        Integer counts [..., |A|].

    Raises:
        ValueError: If `symbols` is not a sequence of numbers, a symbol is outside the alphabet, or `alphabet_size` is
            not a whole number from 1 to 1,000,000.

    Examples:
        >>> count_symbols([0, 2, 2, 1, 2], 4).tolist()
        [1, 1, 3, 0]
    """
    size = as_count("alphabet_size", alphabet_size, least=1, limit=MAX_SYMBOLS)
    traced = is_traced(symbols)
    sequences = jnp.asarray(symbols) if traced else as_numbers("symbols", symbols)
    if hasattr(symbols, "columns") and sequences.shape[-1] == 1:  # a frame of one column is that column
        sequences = sequences[:, 0]
    if sequences.ndim == 0:
        raise ValueError("symbols must be a sequence, not a single value")
    sequences = sequences.astype(float if sequences.dtype.kind == "f" else int)
    valid = (sequences >= 0) & (sequences < size) & (sequences == sequences.round())
    if not traced and not valid.all():
        raise ValueError(f"symbol {sequences[~valid][0]} is outside the alphabet, the whole numbers 0 to {size - 1}")
    rows = tuple(index[..., None] for index in np.indices(sequences.shape[:-1], sparse=True))
    counts = jnp.zeros((*sequences.shape[:-1], size), int).at[(*rows, sequences.astype(int))].add(1)
    return jnp.where(valid.all(axis=-1, keepdims=True), counts, -1)


def lumpable[Function: Callable[..., Any]](statistic: Function) -> Function:
    """Declare that a statistic is unchanged by reordering the symbols, or by lumping those that no sample holds.

    Where the alphabet is much longer than the samples, `MonteCarlo` may then pass a short form: the symbols that were
    seen, and a few more that share the rest of `p0` and of `p1`. The cost follows n, not |A|. It never does so once an
    array, or a `smoothing` other than 0, is bound to the statistic.

    Args:
        statistic: A function of counts, and perhaps of laws.

    Returns:
        The same function. The declaration is not checked, and a wrapper of the function does not inherit it.

    Examples:
        >>> @lumpable
        ... def collisions(x):
        ...     return (x * (x - 1) / 2).sum(axis=-1)
        >>> float(collisions(np.array([3, 0, 0, 1]))), float(collisions(np.array([1, 3, 0])))
        (3.0, 3.0)
    """
    _LUMPABLE.add(statistic)
    return statistic


def is_lumpable(statistic: Callable[..., Any], settings: Mapping[str, Any]) -> bool:
    """Whether `lumpable` marked this very function, and the `settings` bound to it leave that true."""
    marked = any(statistic is known for known in _LUMPABLE)
    return marked and all(map(np.isscalar, settings.values())) and not settings.get("smoothing")
