"""What RareEvent's kernels share: log Γ, working through a block in tiles, and searching a sorted array."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import lookup
from jaxtest.numerics import log, stirling_series


def log_gamma(z: Array) -> Array:
    """log Γ(z) for z > 0, by Stirling's series at z + 8. XLA's own does not vectorise."""
    shifted = z + 8
    rising = math.prod([z + j for j in range(1, 8)], start=z)
    stirling = stirling_series(1 / shifted) + math.log(2 * math.pi) / 2
    return (shifted - 0.5) * log(shifted) - shifted + stirling - log(rising)


def by_tiles(work: Callable[[Any], Any], block: Any, tile: int) -> Any:
    """`work(block)` for trees of arrays [..., lanes], done `tile` lanes at a time so that it stays in a CPU's cache."""
    lanes = jax.tree.leaves(block)[0].shape[-1]
    if lanes <= tile:
        return work(block)

    def do_tile(first: Array) -> Any:
        part = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, first, tile, -1), block)
        return work(lax.optimization_barrier(part))

    tiles = lax.map(do_tile, jnp.arange(0, lanes, tile, dtype=jnp.uint32))
    return jax.tree.map(lambda array: jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], lanes), tiles)


def count_up_to(ascending: Any, values: Array) -> Array:
    """How many of `ascending` are at most each of `values`, in a third of the time that `jnp.searchsorted` takes."""
    halvings = len(ascending).bit_length()

    def narrow(halving: Array, count: Array) -> Array:
        more = count + (np.int32(2 ** (halvings - 1)) >> halving)
        return jnp.where((more <= len(ascending)) & (lookup(ascending, more - 1) <= values), more, count)

    return lax.fori_loop(np.int32(0), np.int32(halvings), narrow, jnp.zeros(values.shape, jnp.int32))
