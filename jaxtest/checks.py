"""Validation of what users pass in, with messages that name the argument."""

import numbers
from collections.abc import Hashable
from typing import Any, cast

import jax
import numpy as np

from jaxtest.labels import (
    SAMPLES,
    alphabet_of,
    labelled,
    read,
    rounding_of,
)

MAX_SYMBOLS = 10**6
MAX_SAMPLES = 10**9
MAX_TRIALS = 10**13

# A law may be a float32 one, or have been one. The pure functions allow more, for finite differences.
LAW_TOLERANCE = 1e-6
CALL_TOLERANCE = 5e-4
NARROW_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5}  # for a law that is still of such a type
SUM_ROUNDING = 1e-15  # a law whose sum is this near 1 is left alone, so one that is checked twice keeps its bits
DECIMALS_TOLERANCE = 1e-12  # short decimals are what was meant only if their sum is this near 1
LOOKS_LIKE_A_LAW = 0.02  # fractions whose sum is this near 1 are not taken for counts

FLOAT64_ROUNDING = 2.0**-53
# For each narrow float type: its bits of precision, and the most digits of a decimal that is taken to be meant.
NARROW_TYPES = {"float32": (24, 5), "float16": (11, 3), "bfloat16": (8, 2)}

type Values = Any  # numbers in any container: a list, an array, a dict, a column or a frame


def is_traced(values: Any) -> bool:
    """Whether `values` is a tracer, or a short list of them, so that nothing can be read from it."""
    if isinstance(values, list | tuple):
        return any(is_traced(value) for value in values)
    return isinstance(values, jax.core.Tracer)


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Concrete `values` as a NumPy array of real numbers."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "OV":  # fractions, pandas' nullable columns, bfloat16
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        if "inhomogeneous" in str(error):
            raise ValueError(f"the rows of {name} must all have one length, but it is {values!r:.80}") from None
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        hint = "; jaxtest.count_labels counts a sample of labels" if name in (*SAMPLES, "symbols") else ""
        raise ValueError(f"{name} must be an array of real numbers, not {values!r:.80}{hint}")
    return array.view()  # a new object: JAX 0.12 remembers an array's width by its identity, across x64 settings


def as_count(name: str, value: Any, *, least: int, limit: float) -> int:
    """`value` as a Python integer from `least` to `limit`. A whole float such as 1e6 will do."""
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    number = value.item() if getattr(value, "ndim", None) == 0 and not is_key else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or number != number:
        raise ValueError(f"{name} must be a whole number, not {value!r:.80}")
    whole = cast(float, number)
    if whole > limit:
        raise ValueError(f"{name} is {whole}, and the limit is {limit:,}")
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, not {whole}")
    if whole % 1 != 0:
        raise ValueError(f"{name} must be a whole number, not {whole}")
    return int(whole)


def as_probability(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    number = as_numbers(name, value)
    if number.ndim or not 0 < number < 1:
        raise ValueError(f"{name} must be one number between 0 and 1, not {value!r:.80}")
    return float(number)


def as_levels(levels: Any) -> tuple[float, ...]:
    """A method's `levels`, from one probability or a list of them."""
    return tuple(as_probability("levels", level) for level in np.atleast_1d(levels))


def as_law(name: str, values: Any) -> np.ndarray:
    """One probability vector, as read-only float64 that sums to 1. It carries its labels and rounding, if any."""
    given = read(name, values)
    array = as_numbers(name, given)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector with a probability for each symbol, but has shape {array.shape}")
    check_laws(name, array, LAW_TOLERANCE, getattr(given, "dtype", None))
    law, rounding = as_meant(given, are_laws=True)
    if abs(law.sum() - 1) > SUM_ROUNDING:
        law /= law.sum()
    law.flags.writeable = False
    return labelled(law, alphabet_of(given), rounding)


def as_prior(values: Values, names: tuple[Hashable, ...]) -> np.ndarray:
    """A law over classes. One that has labels is put in the order of the classes' `names`."""
    law = as_law("prior", values)
    alphabet = alphabet_of(law)
    if alphabet is None:
        return np.asarray(law)
    if set(alphabet.labels) != set(names):
        raise ValueError(f"prior is for {alphabet.labels!r:.80}, but the classes are {names!r:.80}")
    return np.asarray(law)[list(map(alphabet.labels.index, names))]


def as_meant(given: Any, *, are_laws: bool) -> tuple[np.ndarray, float]:
    """Valid laws or weights [..., |A|] in float64, and the relative rounding that a narrow type left in them, or 0.

    A row has been through float32 if that is its type, or if float32 holds every entry. Such a row has no rounding
    if it is exact, like [0.5, 0.25, 0.25], or if it is what short decimals round to. It is then read as those.

    >>> as_meant(np.float32([0.3, 0.7]), are_laws=True)[0].tolist()
    [0.3, 0.7]
    >>> as_meant(np.float32([1 / 3, 2 / 3]), are_laws=True)[1] == 2**-24
    True
    """
    array = np.asarray(given)
    values = array.astype(np.float64)
    is_narrow = array.dtype.name in NARROW_TYPES
    if rounding_of(given) and not is_narrow:
        return values, rounding_of(given)
    narrow = array.dtype if is_narrow else np.dtype(np.float32)
    bits, digits = NARROW_TYPES[narrow.name]
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.asarray((values.astype(narrow) == values).all(axis=-1))
        if rounded.any():
            rounded &= ~_is_exact(values, bits, 2.0**bits if is_narrow else np.inf, are_laws)
        if not rounded.any():
            return values, rounding_of(given)
        rows = values[rounded]
        decimals = np.reshape([float(f"{value:.{digits}g}") for value in rows.ravel().tolist()], rows.shape)
        meant = (decimals.astype(narrow) == rows).all(axis=-1)
    if are_laws:
        meant &= np.abs(decimals.sum(axis=-1) - 1) < DECIMALS_TOLERANCE
    values[rounded] = np.where(meant[:, None], decimals, rows)
    return values, max(rounding_of(given), 0.0 if meant.all() else 2.0**-bits)


def _is_exact(rows: np.ndarray, bits: int, largest_whole: float, are_laws: bool) -> np.ndarray:
    """Which rows hold only whole numbers, or leave the last third of their `bits` unused, as rounding seldom does."""
    whole = ((rows % 1 == 0) & (rows <= largest_whole)).all(axis=-1)
    short = (np.ldexp(np.frexp(rows)[0], 2 * bits // 3) % 1 == 0).all(axis=-1)
    return short & (rows.sum(axis=-1) == 1) if are_laws else short | whole


def check_weights(name: str, array: np.ndarray) -> None:
    """Refuse an array that is not finite and non-negative over an alphabet on its last axis."""
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} needs an entry for each symbol on its last axis, but has shape {array.shape}")
    if array.shape[-1] > MAX_SYMBOLS:
        raise ValueError(f"{name} has {array.shape[-1]:,} symbols, and the limit is {MAX_SYMBOLS:,}")
    least = array.min(initial=0)
    most = array.max(initial=0)
    if np.isnan(least):
        raise ValueError(f"{name} holds NaN")
    if least < 0:
        raise ValueError(f"{name} holds a negative entry, {least}")
    if np.isinf(most):
        raise ValueError(f"{name} holds an infinite entry")


def check_laws(name: str, array: np.ndarray, tolerance: float, dtype: Any = None) -> None:
    """Refuse rows that are not laws. `dtype` is the precision that they were rounded to."""
    check_weights(name, array)
    rounding = NARROW_TOLERANCES.get(str(dtype), 0.0)
    totals = np.ravel(array.sum(axis=-1, dtype=np.float64))
    wrong = totals[np.abs(totals - 1) > max(tolerance, rounding)]
    if wrong.size:
        raise ValueError(
            f"{name} must sum to 1, but sums to {wrong[0]:.9g}; "
            "jaxtest.laws.from_weights turns counts, percentages and rounded values into a law"
        )


def check_counts(name: str, array: np.ndarray) -> None:
    """Refuse rows that are not counts. Fractions pass, as weights, unless they are plainly a law."""
    check_weights(name, array)
    totals = np.einsum("...a->...", array, dtype=np.float64)
    if array.dtype.kind == "f" and np.any(array[np.abs(totals - 1) < LOOKS_LIKE_A_LAW] % 1):
        raise ValueError(f"{name} must hold counts, but holds probabilities; multiply them by the sample size")
    if totals.min(initial=1) == 0:
        raise ValueError(f"{name} holds no samples: its counts are all 0")
    if totals.max(initial=0) > MAX_SAMPLES * (1 + CALL_TOLERANCE * (array.dtype.kind == "f")):
        raise ValueError(f"{name} holds {totals.max():,.0f} samples, and the limit is {MAX_SAMPLES:,}")


def check_square(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a shape that is not of matrices over the symbols."""
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(
            f"{name} must be square, with an entry for each transition of a Markov source, but has shape {shape}"
        )


def check_transitions(name: str, array: np.ndarray) -> None:
    """Refuse matrices that are not transition counts. A row may be empty."""
    check_square(name, array.shape)
    check_counts(name, array.reshape(*array.shape[:-2], -1))
