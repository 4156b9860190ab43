"""Checked float64 arrays from what users pass, and broadcasting in bounded memory."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxtest.checks import as_law, as_numbers
from jaxtest.labels import align, read

type Floats = NDArray[np.float64]

_BLOCK = 2**16  # numbers in one block of rows: a solver's temporaries then stay in the cache


def numbers(name: str, values: ArrayLike, wanted: str, valid: Callable[[Floats], NDArray[np.bool_]]) -> Floats:
    """`values` as float64, or a ValueError that says what was wanted and shows the first offender."""
    array = as_numbers(name, values).astype(np.float64)
    offenders = array[~valid(array)]
    if offenders.size:
        raise ValueError(f"{name} must be {wanted}, got {offenders[0]:g}")
    return array


def reals(name: str, values: ArrayLike) -> Floats:
    """Anything but NaN: a result's thresholds run from -inf to +inf."""
    return numbers(name, values, "a number", lambda v: ~np.isnan(v))


def positives(name: str, values: ArrayLike) -> Floats:
    """Positive, finite numbers."""
    return numbers(name, values, "positive and finite", lambda v: (v > 0) & (v < np.inf))


def probabilities(name: str, values: ArrayLike) -> Floats:
    """Numbers strictly between 0 and 1."""
    return numbers(name, values, "a probability strictly between 0 and 1", lambda v: (v > 0) & (v < 1))


def sizes(name: str, values: ArrayLike) -> Floats:
    """Sample sizes. They need not be whole, so that a curve can be drawn smoothly along n."""
    return numbers(name, values, "finite and at least 1", lambda v: (v >= 1) & (v < np.inf))


def wholes(name: str, values: ArrayLike) -> Floats:
    """Whole numbers from 1 up."""
    return numbers(name, values, "a whole number, at least 1", lambda v: (v >= 1) & (v < np.inf) & (v == np.floor(v)))


def log_laws(name: str, values: ArrayLike) -> Floats:
    """The logs of a law `[|A|]`, or of a stack of laws `[..., |A|]`."""
    given = read(name, values)
    array = as_numbers(name, given)
    laws = np.apply_along_axis(lambda law: as_law(name, law), -1, array) if array.ndim > 1 else as_law(name, given)
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(laws))


def log_pair(p0: ArrayLike, p1: ArrayLike) -> tuple[Floats, Floats]:
    """The logs of both hypotheses' laws, which must share an alphabet."""
    given = align({"p0": p0, "p1": p1})
    log0 = log_laws("p0", given["p0"])
    log1 = log_laws("p1", given["p1"])
    if log0.shape[-1] != log1.shape[-1]:
        raise ValueError(f"p0 and p1 must have the same length, got {log0.shape[-1]} and {log1.shape[-1]}")
    return log0, log1


def by_rows(function: Callable[..., Floats], vectors: Sequence[Floats], scalars: Sequence[Floats]) -> Floats:
    """Broadcast `vectors [..., k]` with `scalars [...]`; call `function` on blocks `[rows, k]` and `[rows]`."""
    shape = np.broadcast_shapes(*(v.shape[:-1] for v in vectors), *(s.shape for s in scalars))
    width = vectors[0].shape[-1]
    # The leading 1 makes indexing by rows work for a scalar result too.
    arrays = [np.broadcast_to(v, (1, *shape, width)) for v in vectors]
    arrays += [np.broadcast_to(s, (1, *shape)) for s in scalars]
    result = np.empty((1, *shape))
    step = max(1, _BLOCK // width)
    for start in range(0, result.size, step):
        rows = np.unravel_index(np.arange(start, min(start + step, result.size)), result.shape)
        result[rows] = function(*(array[rows] for array in arrays))
    return result[0]
