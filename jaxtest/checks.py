"""Validation of what users pass in, with messages that name the argument."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np

MAX_SYMBOLS = 10**6
MAX_SAMPLES = 10**9
MAX_TRIALS = 10**13

SAMPLES = ("x", "train0", "train1")
LAWS = ("p", "q", "p0", "p1", "alternatives")

# A law may be a float32 one, or have been one. The pure functions allow more, for finite differences.
LAW_TOLERANCE = 1e-6
CALL_TOLERANCE = 5e-4

type Values = Any  # numbers in any container: a list, a tuple, or a NumPy, JAX or pandas array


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
    except TypeError, ValueError:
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


def as_law(name: str, values: Any) -> np.ndarray:
    """One probability vector, as read-only float64 that sums to 1."""
    array = as_numbers(name, values)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector with a probability for each symbol, but has shape {array.shape}")
    check_laws(name, array, LAW_TOLERANCE, getattr(values, "dtype", None))
    law = array.astype(np.float64)
    if abs(law.sum() - 1) > 1e-15:  # a law that passes through twice keeps its bits
        law /= law.sum()
    law.flags.writeable = False
    return law


def check_weights(name: str, array: np.ndarray) -> None:
    """Refuse an array that is not finite and non-negative over an alphabet on its last axis."""
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} needs an entry for each symbol on its last axis, but has shape {array.shape}")
    if array.shape[-1] > MAX_SYMBOLS:
        raise ValueError(f"{name} has {array.shape[-1]:,} symbols, and the limit is {MAX_SYMBOLS:,}")
    least, most = array.min(initial=0), array.max(initial=0)
    if np.isnan(least):
        raise ValueError(f"{name} holds NaN")
    if least < 0:
        raise ValueError(f"{name} holds a negative entry, {least}")
    if np.isinf(most):
        raise ValueError(f"{name} holds an infinite entry")


def check_laws(name: str, array: np.ndarray, tolerance: float, dtype: Any = None) -> None:
    """Refuse rows that are not laws. `dtype` is the precision that they were rounded to."""
    check_weights(name, array)
    rounding = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5}.get(str(dtype), 0.0)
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
    if array.dtype.kind == "f" and np.any(array[np.abs(totals - 1) < 0.02] % 1):
        raise ValueError(f"{name} must hold counts, but holds probabilities; multiply them by the sample size")
    if totals.min(initial=1) == 0:
        raise ValueError(f"{name} holds no samples: its counts are all 0")
    if totals.max(initial=0) > MAX_SAMPLES * (1 + CALL_TOLERANCE * (array.dtype.kind == "f")):
        raise ValueError(f"{name} holds {totals.max():,.0f} samples, and the limit is {MAX_SAMPLES:,}")


def as_operand(name: str, values: Any) -> Any:
    """An argument of a pure function as an array, checked as far as its name and its values allow."""
    if is_traced(values):
        return jax.numpy.asarray(values)
    array = as_numbers(name, values)
    if name in SAMPLES:
        check_counts(name, array)
    elif name in LAWS:
        check_laws(name, array, CALL_TOLERANCE, getattr(values, "dtype", None))
    elif np.isnan(array).any():
        raise ValueError(f"{name} is NaN")
    elif name in ("smoothing", "order", "ratio") and np.any(array < 0):
        raise ValueError(f"{name} must not be negative, but is {values}")
    elif name == "prior" and np.any(array <= 0):
        raise ValueError(f"prior must be positive, but is {values}")
    return values if isinstance(values, jax.Array | float | int) else array


def check_one_alphabet(operands: dict[str, Any]) -> None:
    """Refuse counts and laws whose last axes differ."""
    sizes = {name: np.shape(value)[-1:] for name, value in operands.items() if name in SAMPLES + LAWS}
    if len(set(sizes.values())) > 1 or () in sizes.values():
        found = ", ".join(f"{name} has shape {np.shape(operands[name])}" for name in sizes)
        hint = "; for a sequence of symbols, use jaxtest.count_symbols" if set(sizes) & set(SAMPLES) else ""
        raise ValueError(f"the last axes must have the same length, the alphabet's, but {found}{hint}")


def check_labels(given: dict[str, Any]) -> None:
    """Refuse pandas objects whose symbols are in different orders, as those of `value_counts` usually are."""
    labels = {name: tuple(value.keys()) for name, value in given.items() if hasattr(value, "keys")}
    if len(set(labels.values())) > 1:
        raise ValueError(
            f"{' and '.join(labels)} are labelled differently, but symbols are matched by position; "
            "reindex them alike, or count raw samples together with jaxtest.count_labels"
        )


def nan_when[Function: Callable[..., Any]](cause: str) -> Callable[[Function], Function]:
    """Record why a statistic can be NaN on valid counts, for the engine's error to say."""

    def mark(statistic: Function) -> Function:
        vars(statistic)["nan_when"] = cause
        return statistic

    return mark


def checked[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a pure function, behind a door that takes any array-like and checks arguments by their names."""
    signature = inspect.signature(function)

    @jax.jit
    @functools.wraps(function)
    def compiled(**operands: Any) -> Any:
        return function(**jax.tree.map(jax.numpy.asarray, operands))  # NumPy arrays get here under disable_jit

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        operands = {name: as_operand(name, value) for name, value in given.items()}
        check_labels({name: value for name, value in given.items() if name in SAMPLES + LAWS})
        check_one_alphabet(operands)
        return compiled(**operands)

    return cast(Function, call)
