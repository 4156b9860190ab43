"""Running an optimiser on many fits at once. Each fit is a lane: an index along the last axis of every array."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtest.fusion import lookup
from jaxtest.mismatched.status import Status


class Fits(NamedTuple):
    """Where each fit stands."""

    params: Array  # [..., lanes]
    value: Array  # [lanes]
    status: Array  # [lanes]

    @classmethod
    def starting_at(cls, params: Array) -> Fits:
        """Fits that have yet to converge."""
        lanes = params.shape[-1]
        return cls(params, jnp.zeros(lanes), jnp.full(lanes, Status.NOT_CONVERGED, jnp.int32))


class Survey(NamedTuple):
    """What the loss looks like around the present parameters."""

    verdict: Fits  # the result if the fit were to stop here
    gradient: Array
    extra: dict[str, Any]  # further arguments for the optimiser's update


def descend(optimizer: Any, survey: Callable[[Array], Survey], params: Array, steps: int, leave: Array) -> Fits:
    """Step until all but `leave` lanes have finished or failed, or `steps` times. Finished lanes are frozen."""

    def is_active(fits: Fits) -> Array:
        return (fits.status == Status.NOT_CONVERGED) & ~jnp.isnan(fits.value)

    def unfinished(carry: tuple[Array, Fits, Any]) -> Array:
        count, fits, _ = carry
        return (count < steps) & (is_active(fits).sum() > leave)

    def step(carry: tuple[Array, Fits, Any]) -> tuple[Array, Fits, Any]:
        count, fits, state = carry
        verdict, gradient, extra = survey(fits.params)
        updates, state = optimizer.update(gradient, state, fits.params, **extra)
        params = jnp.where(verdict.status == Status.NOT_CONVERGED, fits.params + updates, verdict.params)
        fits = jax.tree.map(
            lambda new, old: jnp.where(is_active(fits), new, old), verdict._replace(params=params), fits
        )
        return count + 1, fits, state

    return lax.while_loop(unfinished, step, (jnp.int32(0), Fits.starting_at(params), optimizer.init(params)))[1]


def in_tiles(fits: Fits, eligible: Array, width: int, work: Callable[[Array, Fits, Array], Fits]) -> Fits:
    """Run `work(lanes, fits, leave)` on the eligible lanes that have not converged, `width` of them at a time.

    A first sweep lets each tile leave its slowest third unfinished. A second packs those into tiles of their own,
    so that a slow fit holds up only other slow fits.
    """

    def sweep(number: Array, fits: Fits) -> Fits:
        pending = eligible & (fits.status == Status.NOT_CONVERGED)
        count = pending.sum(dtype=jnp.int32)
        leave = jnp.where((number == 0) & (count > width), width // 3, 0)

        def run() -> Fits:
            queue, place = _queue(pending, count)

            def tile(index: Array, packed: Fits) -> Fits:
                first = jnp.minimum(index * width, len(pending) - width)
                chosen = take(queue, jnp.minimum(first + jnp.arange(width, dtype=jnp.int32), count - 1))
                return with_tile(packed, work(chosen, fits, leave), first)

            packed = lax.fori_loop(jnp.int32(0), (count + width - 1) // width, tile, jax.tree.map(jnp.zeros_like, fits))
            return jax.tree.map(lambda new, old: jnp.where(pending, take(new, place), old), packed, fits)

        return lax.cond(count > 0, run, lambda: fits)

    return lax.fori_loop(0, 2, sweep, fits)


def with_tile(fits: Fits, tile: Fits, first: Array) -> Fits:
    """`fits` with `tile` written over its lanes from `first` on."""
    return jax.tree.map(lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, first, -1), fits, tile)


def take(array: Array, lanes: Array) -> Array:
    """The given lanes of `array`. Gathering single entries spares XLA from transposing the whole array."""
    rows = array.reshape(-1, array.shape[-1])
    index = jnp.arange(len(rows), dtype=jnp.int32)[:, None] * rows.shape[1] + lanes
    return lookup(rows.ravel(), index).reshape(*array.shape[:-1], -1)


def _queue(pending: Array, count: Array) -> tuple[Array, Array]:
    """The indices of the pending lanes, and each pending lane's place among them."""
    lanes = jnp.arange(len(pending), dtype=jnp.int32)

    def pack() -> tuple[Array, Array]:
        place = jnp.maximum(jnp.cumsum(pending, dtype=jnp.int32) - 1, 0)
        return jnp.zeros_like(lanes).at[jnp.where(pending, place, len(lanes))].set(lanes, mode="drop"), place

    return lax.cond(count == len(lanes), lambda: (lanes, lanes), pack)


def tile_width(lanes: int, entries_per_lane: int, most: int) -> int:
    """How many lanes to work on at once: what fits a CPU's cache, up to `most`, or enough to fill a GPU."""
    fitting = min(most, 2**17 // entries_per_lane) if jax.default_backend() == "cpu" else 2**25 // entries_per_lane
    return max(1, min(lanes, fitting))
