"""The sum of one term for each symbol, in the form that runs fastest inside a user's own `jit` and `vmap`.

XLA on a CPU vectorises only along the last axis, which on a short alphabet is too short. There the sum is written out
symbol by symbol, which leaves the trials last.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

type Term = Callable[..., Array]

MOST_WRITTEN_OUT = 8  # symbols; more gain little
FEWEST_TRIALS = 2**14  # that repay compiling a copy of the term for each symbol
# XLA shares the first axis among the cores, and leaves that loop scalar unless they divide it evenly. So trials are
# laid out in rows of this many, along a second axis.
ROW = 256

# True while the engine traces a statistic. It lays out the loops itself, and looks for plain sums to do so.
plain_sums = jax.make_user_context(False)


def symbol_sum(term: Term, *arrays: Array) -> Array:
    """Σ term(*arrays) over the last axis, for an elementwise `term` that closes over no array."""
    if plain_sums.value:
        return _plain(term, *arrays)
    is_short = jnp.broadcast_shapes(*map(jnp.shape, arrays))[-1] <= MOST_WRITTEN_OUT
    on_cpu = functools.partial(_short if is_short else _apart, term)
    return lax.platform_dependent(*arrays, cpu=on_cpu, default=functools.partial(_plain, term))


def _plain(term: Term, *arrays: Array) -> Array:
    return term(*arrays).sum(axis=-1)


def _apart(term: Term, *arrays: Array) -> Array:
    """Without the barrier, XLA hands the terms' arithmetic to a library that is ten times slower at it."""
    return lax.optimization_barrier(term(*arrays)).sum(axis=-1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _short(term: Term, *arrays: Array) -> Array:
    """`_in_rows`, which under `vmap` is given the whole batch. Derivatives are those of `_apart`."""

    @jax.custom_batching.custom_vmap
    def whole(*arrays: Array) -> Array:
        return _in_rows(term, *arrays)

    @whole.def_vmap
    def batched(_: int, is_batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        rank = max(each.ndim - is_mapped for each, is_mapped in zip(arrays, is_batched, strict=True))

        def aligned(array: Array, is_mapped: bool) -> Array:
            """So that it broadcasts with the others, with the batch before all their axes."""
            return jnp.expand_dims(array, range(1, rank + 2 - array.ndim)) if is_mapped else array

        return whole(*map(aligned, arrays, is_batched, strict=True)), True

    return whole(*arrays)


@_short.defjvp
def _short_jvp(term: Term, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    return jax.jvp(functools.partial(_apart, term), primals, tangents)


def _in_rows(term: Term, *arrays: Array) -> Array:
    """The sum written out for as many whole rows of trials as there are, and `_apart` for the rest."""
    *batch, size = jnp.broadcast_shapes(*map(jnp.shape, arrays))
    trials = math.prod(batch)
    in_rows = trials - trials % ROW
    if trials < FEWEST_TRIALS:
        return _apart(term, *arrays)

    def flat(array: Array) -> Array:
        """[trials or 1, |A| or 1]"""
        width = array.shape[-1] if array.ndim else 1
        is_shared = array.size == width
        return (array if is_shared else jnp.broadcast_to(array, (*batch, width))).reshape(-1, width)

    def column(array: Array, symbol: int) -> Array:
        rows = array[None] if len(array) == 1 else array[:in_rows].reshape(-1, ROW, array.shape[-1])
        return rows[..., symbol % array.shape[-1]]

    flats = list(map(flat, arrays))
    once = jax.jit(term)  # traced once for all symbols
    sums = functools.reduce(jnp.add, (once(*(column(each, symbol) for each in flats)) for symbol in range(size)))
    parts = [lax.optimization_barrier(sums).ravel()]
    if in_rows < trials:
        parts.append(_apart(term, *(each if len(each) == 1 else each[in_rows:] for each in flats)))
    return jnp.concatenate(parts).reshape(batch)
