"""The kernels of a simulation. Each does the first `used` tiles of a block of trials, whose shape is (tiles, lanes).

`trials` is the number of a block's first trial, or else each one's number [tiles, lanes].
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtest.engine import devices
from jaxtest.engine.tracing.bound import Bound
from jaxtest.sampling import bits, short, sparse
from jaxtest.sources import Sampler
from jaxtest.tuning import CPU, power_of_two_under


def _tiles(work: Callable[[Array], Array], tiles: int, used: int) -> Array:
    """`work` for the first `used` of a block's tiles, stacked. A tile fits a CPU's cache; a block hides the call."""
    once = jax.jit(work)  # traced once for both uses
    if tiles == 1:
        return once(0)[None]
    tile = jax.eval_shape(once, used)

    def add(index: Array, block: Array) -> Array:
        return lax.dynamic_update_index_in_dim(block, once(index), index, 0, allow_negative_indices=False)

    return lax.fori_loop(0, used, add, jnp.zeros((tiles, *tile.shape), tile.dtype))


def _drawn(draw: Callable[[Array], Array], stream: Array, trials: Any, used: int, shape: tuple[int, int]) -> Array:
    """Narrow tiles are drawn several `together`, since a sampler's steps are too short to be worth taking for one."""
    tiles, lanes = shape
    if jnp.ndim(trials):
        return _tiles(lambda tile: draw(bits.word(stream, trials[tile])), tiles, used)
    together = math.gcd(tiles, power_of_two_under(CPU.most_lanes // lanes))

    def work(group: Array) -> Array:
        drawn = draw(bits.states(stream, trials + group * together * lanes, together * lanes))
        return jnp.moveaxis(drawn.reshape(*drawn.shape[:-1], together, lanes), -2, 0)

    return lax.collapse(_tiles(work, tiles // together, -(-used // together)), 0, 2)


def _scored(score: Callable[[Any], Array], samples: Mapping[str, Array], used: int) -> Array:
    def work(tile: Array) -> Array:
        return score(jax.tree.map(lambda block: lax.dynamic_index_in_dim(block, tile, keepdims=False), samples))

    return _tiles(work, len(jax.tree.leaves(samples)[0]), used).ravel()


@functools.partial(devices.kernel, static_argnames="shape")
def draw_counts(sampler: Sampler, stream: Array, trials: Any, used: int, shape: tuple[int, int]) -> Array:
    """Counts [tiles, |A|, lanes]."""
    counts = _drawn(sampler.draw, stream, trials, used, shape)
    chex.assert_shape(counts, (shape[0], ..., shape[1]), custom_message="A sampler must put its trials last")
    return counts


@functools.partial(devices.kernel, static_argnames=("shape", "length"))
def draw_symbols(
    sampler: sparse.Sparse, stream: Array, trials: Any, used: int, shape: tuple[int, int], length: int
) -> Array:
    """The sequences [tiles, length, lanes] that `draw_counts` would count, padded with |A|."""
    positions = jnp.arange(length, dtype=jnp.int32)
    symbols = _drawn(lambda states: sampler.symbols(states, positions), stream, trials, used, shape)
    return jnp.where(positions[:, None] < sampler.n, symbols, len(sampler.p))


@functools.partial(devices.kernel, static_argnames="shape")
def are_plain(
    sampler: sparse.Sparse | sparse.Lopsided, stream: Array, trials: Any, used: int, shape: tuple[int, int]
) -> Array:
    """Whether `draw_counts` would give nothing but the likeliest symbol [tiles, lanes]."""
    return _drawn(sampler.is_plain, stream, trials, used, shape)


@devices.kernel
def score_counts(statistic: Bound, counts: Mapping[str, Array], used: int) -> Array:
    """The statistic for each trial. It is compiled apart from the samplers, so that each is compiled only once."""
    return _scored(statistic.score, counts, used)


@functools.partial(devices.kernel, static_argnames="count")
def first(values: Array, count: int) -> Array:
    """At most that many values."""
    return values[:count]


@devices.kernel
def picked(block: Array, places: tuple[Array, Array]) -> Array:
    """The trials [..., places] of a block [tiles, ..., lanes], given the tile and the lane of each."""
    tiles, lanes = places
    return jnp.moveaxis(block[tiles, ..., lanes], 0, -1)


short_form = devices.kernel(short.short_form, static_argnames=("size", "tuning"))


@functools.partial(devices.kernel, static_argnames="size")
def score_symbols(
    statistic: Bound, symbols: Mapping[str, Array], laws: Mapping[str, Array], used: int, size: int
) -> Array:
    """The statistic for each trial, on the short form of its sequences."""
    return _scored(lambda tile: statistic.score(short.short_form(tile, laws, size, statistic.tuning)), symbols, used)
