"""The sum of one term for each symbol, in the form that runs fastest inside a user's own `jit` and `vmap`."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

MOST_WRITTEN_OUT = 8  # symbols: the longest stride across which XLA loads a vector

# True in a call too small to repay more compiling, and while the engine traces a statistic: it lays out the loops
# itself, and looks for plain sums to do so.
plain_sums = jax.make_user_context(False)


def symbol_sum(term: Callable[..., Array], *arrays: Array, write_out: bool = True) -> Array:
    """Σ term(*arrays) over the last axis, for an elementwise `term` and arrays that broadcast.

    XLA on a CPU vectorises only along the last axis. So on a short alphabet the sum is written out, symbol by symbol,
    which leaves the trials last. Pass `write_out=False` for a term that is slow to compile.
    """

    def plain(*arrays: Array) -> Array:
        return term(*arrays).sum(axis=-1)

    def written_out(*arrays: Array) -> Array:
        columns = [jnp.unstack(jnp.broadcast_to(each, (*jnp.shape(each)[:-1], size)), axis=-1) for each in arrays]
        return functools.reduce(jnp.add, map(jax.jit(term), *columns, strict=True))

    def apart(*arrays: Array) -> Array:
        # Without the barrier, XLA hands the terms' arithmetic to a library that is ten times slower at it.
        return lax.optimization_barrier(term(*arrays)).sum(axis=-1)

    if plain_sums.value:
        return plain(*arrays)
    size = jnp.broadcast_shapes(*map(jnp.shape, arrays))[-1]
    on_cpu = written_out if write_out and size <= MOST_WRITTEN_OUT else apart
    return lax.platform_dependent(*arrays, cpu=on_cpu, default=plain)
