"""The way into a public pure function: its arguments are read, checked and aligned by their names."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np

from jaxtest.checks import (
    CALL_TOLERANCE,
    as_numbers,
    check_counts,
    check_laws,
    check_square,
    check_transitions,
    is_traced,
)
from jaxtest.labels import (
    LAWS,
    SAMPLES,
    align,
    align_squares,
    alphabet_of,
    depth,
    labelled,
    labelled_like,
    read,
    read_square,
    refuse_crossed_rows,
    unlabelled,
)
from jaxtest.labels.stacks import STACKS, in_class_order, names_of

PSEUDOCOUNTS = ("smoothing", "prior")  # the arguments that are one number for all symbols, or one for each


def as_operand(name: str, values: Any, of_transitions: bool = False) -> Any:
    """An argument of a pure function as an array, checked as far as its name and its values allow."""
    if name in SAMPLES + LAWS + PSEUDOCOUNTS:
        values = (read_square if of_transitions else read)(name, values)
    array: Any = jax.numpy.asarray(values) if is_traced(values) else as_numbers(name, values)
    if of_transitions and _runs_over_symbols(name, array):
        check_square(name, array.shape)
    if is_traced(values):
        return array
    if name in SAMPLES:
        (check_transitions if of_transitions else check_counts)(name, array)
    elif name in LAWS:
        check_laws(name, array, CALL_TOLERANCE, getattr(values, "dtype", None))
    elif np.isnan(array).any():
        raise ValueError(f"{name} is NaN")
    elif name in ("smoothing", "order", "ratio") and np.any(array < 0):
        raise ValueError(f"{name} must not be negative, but is {values}")
    elif name in ("prior", "priors") and np.any(array <= 0):
        raise ValueError(f"{name} must be positive, but is {values}")
    return values if isinstance(values, jax.Array | float | int) else labelled_like(values, array)


def _runs_over_symbols(name: str, operand: Any) -> bool:
    """Whether the last axis of this argument is the alphabet."""
    if name in PSEUDOCOUNTS:
        return alphabet_of(operand) is not None or np.shape(operand)[-1:] not in ((), (1,))
    return name in SAMPLES + LAWS


def check_one_alphabet(operands: dict[str, Any]) -> None:
    """Refuse counts, laws and pseudo-counts whose last axes differ."""
    sizes = {name: np.shape(value)[-1:] for name, value in operands.items() if _runs_over_symbols(name, value)}
    if len(set(sizes.values())) > 1 or () in sizes.values():
        found = ", ".join(f"{name} has shape {np.shape(operands[name])}" for name in sizes)
        hint = "; for a sequence of symbols, use jaxtest.count_symbols" if set(sizes) & set(SAMPLES) else ""
        if set(sizes) & set(PSEUDOCOUNTS):
            hint = "; pseudo-counts are one number, or one for each symbol"
        raise ValueError(f"the last axes must have the same length, the alphabet's, but {found}{hint}")


def nan_when[Function: Callable[..., Any]](cause: str) -> Callable[[Function], Function]:
    """Record why a statistic can be NaN on valid counts, for the engine's error to say."""

    def mark(statistic: Function) -> Function:
        vars(statistic)["nan_when"] = cause
        return statistic

    return mark


def checked[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a pure function. It then takes any array-like, and checks arguments by their names.

    One that takes a stack with a row for each class gets transition counts if those rows are matrices.
    """
    return _with_checks(function, lambda given: any(depth(given.get(name)) == 3 for name in STACKS))


def checked_transitions[Function: Callable[..., Any]](function: Function) -> Function:
    """As `checked`, for a function of transition counts and matrices."""
    return _with_checks(function, lambda _: True)


def _with_checks[Function: Callable[..., Any]](function: Function, takes_squares: Callable[[Any], bool]) -> Function:
    signature = inspect.signature(function)

    @jax.jit
    @functools.wraps(function)
    def compiled(**operands: Any) -> Any:
        return function(**jax.tree.map(jax.numpy.asarray, operands))  # NumPy arrays get here under disable_jit

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        for stack in given.keys() & STACKS:
            rows = len(given[stack]) if depth(given[stack]) else 0
            given = in_class_order(given, names_of(given[stack]) or tuple(range(rows)))
        is_square = takes_squares(given)
        operands = {name: as_operand(name, value, is_square) for name, value in given.items()}
        if not is_square:
            refuse_crossed_rows(given, operands)
        unaligned = {name: value for name, value in operands.items() if _runs_over_symbols(name, value)}
        over_symbols = align_squares(unaligned) if is_square else align(unaligned)
        operands |= over_symbols
        check_one_alphabet(operands)
        result = compiled(**{name: unlabelled(value) for name, value in operands.items()})
        if function.__name__ == "tilt":  # the one whose result runs over the symbols
            return labelled(result, alphabet_of(over_symbols["p0"]) or alphabet_of(over_symbols["p1"]))
        return result

    return cast(Function, call)
