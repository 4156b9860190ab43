"""What RareEvent's kernels share: working through a block in tiles, and searching a sorted array."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import lookup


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
