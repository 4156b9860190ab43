"""Traces a statistic on a problem's alphabet, so that its own labelled arrays meet the counts in their order."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

import jax
import numpy as np

from jaxtest.labels.array import alphabet_of, find_alphabet, shown
from jaxtest.labels.matching import OVER_SYMBOLS, TRACE, Trace, read
from jaxtest.labels.squares import align_squares, depth, read_square

# Part of the key of JAX's caches, or a statistic under `jit` would keep the order of the first problem that it met.
_CACHE_KEY = jax.make_user_context(None)


@contextlib.contextmanager
def on_alphabet(
    statistic: Callable[..., Any], p0: np.ndarray, p1: np.ndarray, laws: Collection[Any] = (), *, squares: bool = False
) -> Iterator[Callable[..., Any]]:
    """Yields the statistic to trace inside the block, for counts in the order of a problem's laws.

    Labelled arrays that `functools.partial` binds to it, or that it passes to a function of jaxtest, are put in that
    order. The `laws` that the engine passes are in it already. With `squares` its counts are of transitions, and the
    rows of a bound matrix move with its columns.

    Raises:
        ValueError: if they cannot be, or if it closes over one in another order and does its own arithmetic on it.
    """
    alphabet = alphabet_of(p0)
    trace = Trace({"the problem's law": p0, "the problem's other law": p1}, laws)
    with TRACE.set(trace), _CACHE_KEY(alphabet):
        yield _rebound(statistic, trace, p0, squares) if isinstance(statistic, functools.partial) else statistic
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
                f"the statistic uses {name}, labelled {shown(own)}, on counts in the problem's order, "
                f"{shown(alphabet.labels)}; bind it with functools.partial, which puts it in that order"
            )


def _labels_over(value: Any, law: np.ndarray) -> tuple[Hashable, ...] | None:
    """The labels of an array, a column or a frame, if they seem to be those of the symbols of `law`."""
    own = find_alphabet(value)
    if own is None:
        return None
    alphabet = alphabet_of(law)
    related = not set(own.labels).isdisjoint(alphabet.labels) if alphabet else len(own.labels) == len(law)
    return own.labels if related else None


def _rebound(statistic: functools.partial[Any], trace: Trace, law: np.ndarray, squares: bool) -> Callable[..., Any]:
    """`statistic` with its bound arrays in the order of `law`. Other settings are left as they are."""

    def in_order(name: str, value: Any) -> Any:
        if value is None or value is functools.Placeholder or not (name in OVER_SYMBOLS or _labels_over(value, law)):
            return value
        is_square = squares and depth(value) >= 2
        array = (read_square if is_square else read)(name, value)
        if is_square:
            return align_squares({name: array}, trace.match)[name]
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
