"""Tracing in float64 beside a user's own float32 `jit`, with which a statistic may share its NumPy arrays.

JAX converts a NumPy array once, and reuses the result for as long as anything holds it, whether or not float64 has
been turned on or off since. So their trace could hand ours a rounded array, and ours could hand theirs a wide one.
"""

import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxtest.engine.tracing.programs import Parts

_truly_narrow: set[bytes] = set()  # digests of arrays that were still narrow when JAX had forgotten everything


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


def _maybe_narrowed(parts: Parts) -> list[np.ndarray]:
    """The 32-bit arrays of a trace that may be JAX's copies. JAX has a weak reference to an original."""
    arrays = [array for array in parts.arrays if isinstance(array, np.ndarray) and array.dtype.itemsize == 4]
    return [
        array for array in arrays if not weakref.getweakrefcount(array.base) and _digest(array) not in _truly_narrow
    ]


def trace_in_float64(function: Callable[..., Any], shapes: Sequence[jax.ShapeDtypeStruct]) -> tuple[Parts, Any]:
    """The trace of `function`, with each array at its own width, and the shape of its result."""

    def trace() -> tuple[Parts, Any]:
        jaxpr, result = jax.make_jaxpr(lambda *arrays: function(*arrays), return_shape=True)(*shapes)
        return Parts(jaxpr), result

    parts, result = trace()
    if suspects := _maybe_narrowed(parts):
        parts, result = trace()
        is_remembered = not set(map(id, suspects)).isdisjoint(map(id, parts.arrays))  # else made afresh on each call
        if is_remembered:
            del suspects, parts
            jax.clear_caches()
            parts, result = trace()
            _truly_narrow.update(map(_digest, _maybe_narrowed(parts)))
    # JAX keeps the traces of the user's own `jit` functions. With copies in those, nothing holds what it converted.
    copies = {id(array): array.copy() for array in parts.arrays if isinstance(array, np.ndarray)}
    for arrays in [parts.arrays, *(holder.consts for holder in parts.holders)]:
        arrays[:] = [copies.get(id(array), array) for array in arrays]
    return parts, result
