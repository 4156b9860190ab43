"""Running an optimiser on many fits at once. Each fit is a lane: an index along the last axis of every array."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Tree = TypeVar("Tree")


class Progress(NamedTuple):
    """What is known of each fit."""

    params: Array  # [..., lanes]
    value: Array  # [lanes]
    status: Array  # [lanes]


class Survey(NamedTuple):
    """What the loss looks like around the present parameters."""

    verdict: Progress  # the result if the fit were to stop here
    finished: Array
    gradient: Array
    extra: dict[str, Any]  # further arguments for the optimiser's update


def descend(optimizer: Any, survey: Callable[[Array], Survey], params: Array, steps: int, leave: Any = 0) -> Progress:
    """Step until all but `leave` lanes have finished, or `steps` have been taken. Finished lanes are frozen."""

    def unfinished(carry: tuple) -> Array:
        count, active, *_ = carry
        return (count < steps) & (active.sum() > leave)

    def step(carry: tuple) -> tuple:
        count, active, progress, state = carry
        here = survey(progress.params)
        updates, state = optimizer.update(here.gradient, state, progress.params, **here.extra)
        moved = here.verdict._replace(params=jnp.where(here.finished, here.verdict.params, progress.params + updates))
        progress = jax.tree.map(lambda new, old: jnp.where(active, new, old), moved, progress)
        return count + 1, active & ~here.finished, progress, state

    lanes = params.shape[-1]
    blank = Progress(params, jnp.zeros(lanes), jnp.zeros(lanes, jnp.int32))
    return lax.while_loop(unfinished, step, (0, jnp.ones(lanes, bool), blank, optimizer.init(params)))[2]


def revise(results: Tree, pending: Array, width: int, work: Callable[[Array], Tree]) -> Tree:
    """`results` with the pending lanes replaced by `work(lanes)`, which is given `width` of their indices at a time.

    Packing those lanes together makes the cost follow their number, not the size of the block.
    """
    count = pending.sum(dtype=jnp.int32)
    lanes = len(pending)
    queue = lax.cond(
        (count == 0) | (count == lanes),
        lambda: jnp.arange(lanes, dtype=jnp.int32),
        lambda: _positions(pending),
    )

    def tile(number: Array, results: Tree) -> Tree:
        chosen = queue[jnp.minimum(number * width + jnp.arange(width, dtype=jnp.int32), count - 1)]
        return jax.tree.map(lambda old, new: old.at[..., chosen].set(new), results, work(chosen))

    return lax.fori_loop(jnp.int32(0), (count + width - 1) // width, tile, results)


def _positions(pending: Array) -> Array:
    """The indices of the pending lanes, followed by zeros."""
    lanes = len(pending)
    place = jnp.where(pending, jnp.cumsum(pending, dtype=jnp.int32) - 1, lanes)
    return jnp.zeros(lanes, jnp.int32).at[place].set(jnp.arange(lanes, dtype=jnp.int32), mode="drop")


def tile_width(lanes: int, entries_per_lane: int, most: int) -> int:
    """How many lanes to work on at once: what fits a CPU's cache, up to `most`, or enough to fill a GPU."""
    fitting = min(most, 2**17 // entries_per_lane) if jax.default_backend() == "cpu" else 2**25 // entries_per_lane
    return max(1, min(lanes, fitting))
