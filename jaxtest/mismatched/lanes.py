"""Running an optimiser on many fits at once. Each fit is a lane: an index along the last axis of every array."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtest.fusion import lookup
from jaxtest.mismatched.newton import Optimizer, OptimizerState
from jaxtest.mismatched.status import Status
from jaxtest.tuning import Tuning

LANES_PER_STRAGGLER = 3  # in the first pass, a tile may leave one lane in this many unfinished


class Fits(NamedTuple):
    """Where each fit stands."""

    params: Array  # [..., lanes]: the maximiser, or for an unfinished fit the point to go on from
    value: Array  # [lanes]: the divergence as far as it is known; NaN if the fit has failed
    status: Array  # [lanes]: a `Status`, which is NOT_CONVERGED until the fit has finished

    @classmethod
    def starting_at(cls, params: Array) -> Fits:
        """Fits that have yet to converge."""
        lanes = params.shape[-1]
        return cls(params, jnp.zeros(lanes), jnp.full(lanes, Status.NOT_CONVERGED, jnp.int32))


class Evaluation(NamedTuple):
    """What the loss looks like around the present parameters."""

    result: Fits  # the result if the fit were to stop here
    gradient: Array  # of the loss, in the shape of the parameters
    extra_args: dict[str, Any]  # keywords for the optimiser's update


class _Descent(NamedTuple):
    """The state of `descend`."""

    steps: Array  # taken so far
    fits: Fits
    optimizer_state: OptimizerState


def descend(
    optimizer: Optimizer, evaluate: Callable[[Array], Evaluation], params: Array, most_steps: int, stragglers: Array
) -> Fits:
    """Step until at most `stragglers` lanes are still active, or `most_steps` times. Finished lanes are frozen."""

    def is_active(fits: Fits) -> Array:
        return (fits.status == Status.NOT_CONVERGED) & ~jnp.isnan(fits.value)

    def unfinished(descent: _Descent) -> Array:
        return (descent.steps < most_steps) & (is_active(descent.fits).sum() > stragglers)

    def step(descent: _Descent) -> _Descent:
        steps, fits, state = descent
        result, gradient, extra_args = evaluate(fits.params)
        updates, state = optimizer.update(gradient, state, fits.params, **extra_args)
        params = jnp.where(result.status == Status.NOT_CONVERGED, fits.params + updates, result.params)
        stepped = result._replace(params=params)
        kept = jax.tree.map(lambda new, old: jnp.where(is_active(fits), new, old), stepped, fits)
        return _Descent(steps + 1, kept, state)

    start = _Descent(jnp.int32(0), Fits.starting_at(params), optimizer.init(params))
    return lax.while_loop(unfinished, step, start).fits


def in_tiles(fits: Fits, eligible: Array, width: int, fit_tile: Callable[[Array, Fits, Array], Fits]) -> Fits:
    """Run `fit_tile(lanes, fits, stragglers)` on the eligible lanes that have not converged, `width` at a time.

    A first pass lets each tile leave its slowest lanes, the stragglers, unfinished. A second packs those into tiles
    of their own, so that a slow fit holds up only other slow fits.
    """

    def one_pass(number: Array, fits: Fits) -> Fits:
        pending = eligible & (fits.status == Status.NOT_CONVERGED)
        count = pending.sum(dtype=jnp.int32)
        stragglers = jnp.where((number == 0) & (count > width), width // LANES_PER_STRAGGLER, 0)

        def run() -> Fits:
            queue, place = _queue(pending, count)

            def tile(index: Array, packed: Fits) -> Fits:
                first = jnp.minimum(index * width, len(pending) - width)
                # A tile that runs past the end of the queue is filled with copies of the last lane.
                chosen = take(queue, jnp.minimum(first + jnp.arange(width, dtype=jnp.int32), count - 1))
                return with_tile(packed, fit_tile(chosen, fits, stragglers), first)

            packed = lax.fori_loop(jnp.int32(0), (count + width - 1) // width, tile, jax.tree.map(jnp.zeros_like, fits))
            return jax.tree.map(lambda new, old: jnp.where(pending, take(new, place), old), packed, fits)

        return lax.cond(count > 0, run, lambda: fits)

    return lax.fori_loop(0, 2, one_pass, fits)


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
        queue = jnp.zeros_like(lanes).at[jnp.where(pending, place, len(lanes))].set(lanes, mode="drop")
        return queue, place

    return lax.cond(count == len(lanes), lambda: (lanes, lanes), pack)


def tile_width(lanes: int, entries_per_lane: int, most: int, *, full: bool = False) -> int:
    """How many lanes to work on at once: what fits in memory, up to `most` on a CPU and more on a GPU.

    There a pass whose tiles are all `full` takes as many as fit. In any other, a few stragglers would then cost as much
    as the whole block.
    """
    tuning = Tuning.current()
    widest = lanes if full and not tuning.on_cpu else most * tuning.fit_widening
    return max(1, min(lanes, tuning.fit_entries // entries_per_lane, widest))
