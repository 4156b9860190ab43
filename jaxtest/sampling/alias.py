"""Walker's alias tables: one random word and one lookup draw from a row of probabilities.

A row has 2^bits entries. Each holds its alias in its low `bits` bits, and above them the chance of staying,
as a signed number for a signed word to be under: processors without AVX-512 compare only those quickly.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.fusion import lookup_apart, unfused

# Tables are padded to these lengths, so that a new law seldom compiles anything.
LENGTHS = (2**14, 2**17, 2**20, 2**23)


def build(weights: np.ndarray) -> np.ndarray:
    """The tables, flattened, for rows of weights [rows, 2^bits]. A weight of 0 is never drawn.

    The weights are rounded to integers, at a cost in total variation of at most weights.size / 2^61 a row,
    and all that follows is exact. Light entries are filled, in order, from heavy ones; a heavy one that
    gives too much is filled from the next. Each row balances, so one pass serves all rows.
    """
    rows, width = weights.shape
    bits = width.bit_length() - 1
    precision = 62 - (rows - 1).bit_length()
    full = 1 << (precision - bits)
    scaled = (weights * (2.0**precision / weights.sum(axis=1, keepdims=True))).astype(np.int64)
    scaled[np.arange(rows), scaled.argmax(axis=1)] += (1 << precision) - scaled.sum(axis=1)
    stay = scaled.ravel()
    heavy = np.flatnonzero(stay > full)
    owed = np.cumsum(np.maximum(full - stay, 0))
    given = np.cumsum(stay[heavy] - full)
    last = owed.searchsorted(given)  # the last light entry that each heavy one fills
    alias = np.arange(stay.size)
    if heavy.size:
        alias[: last[-1] + 1] = np.repeat(heavy, np.diff(last, prepend=-1))
        alias[heavy[:-1]] = heavy[1:]
        stay[heavy] = full - (owed[last] - given)
    alias = np.where(stay == full, np.arange(stay.size), alias)  # its own alias, so the chance may wrap to 0
    return (stay - full // 2) << (64 - precision + bits) | alias & (width - 1)


def allocate(entries: int, make: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """Room for that many entries, aligned so that a CPU device can use it without a copy."""
    length = next(length for length in LENGTHS if length >= entries)
    room = make(length + 8, np.int64)
    return room[-room.ctypes.data % 64 // 8 :][:length]


def widened(table: np.ndarray) -> np.ndarray:
    """`table` at the one length that nearly all tables fit, so that they share a kernel. The rest is never read."""
    if len(table) >= LENGTHS[-2]:
        return table
    room = allocate(LENGTHS[-2], np.empty).view(table.dtype)
    room[: len(table)] = table
    return room


def draw(table: Array, start: Any, bits: Any, words: Array) -> Array:
    """A column of the row at `start`, for each of the random `words`. `start` and `bits` are int32."""
    word = unfused(words.view(jnp.int64))
    mask = (1 << bits) - 1
    index = start + (word.astype(jnp.int32) & mask)
    entry = lookup_apart(table, index)
    return jnp.where(word | mask < entry, word, entry).astype(jnp.int32) & mask
