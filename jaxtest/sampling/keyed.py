"""`sample_counts`: the samplers behind JAX's keys, under any transformation and with or without float64."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.checks import LAW_TOLERANCE, MAX_SAMPLES, MAX_TRIALS, as_count, as_numbers, check_laws, is_traced
from jaxtest.sampling import bits, inversion
from jaxtest.sampling.choice import Sampler, sampler_for

TILE = 2**20  # counts drawn at a time on a CPU, so that the work stays in cache
LEAST_DRAWS = 2**17  # tables are planned for this many, since `vmap` or a loop may lie outside the call


def _in_tiles(draw: Callable[..., Array], size: int, seeds: Array, count: int, *by_trial: Array) -> Array:
    """Counts [keys, count, |A|] from seeds [keys, 2]. `by_trial` are arrays [keys * count, ...] for `draw`."""
    trials = len(seeds) * count
    most = max(32, min(2**15, TILE // size)) if jax.default_backend() == "cpu" else max(1, 2**26 // size)
    tiles = -(-trials // most)
    lanes = -(-trials // tiles)
    starts = seeds[:, :1].astype(jnp.uint64) << 32 | seeds[:, 1:].astype(jnp.uint64)
    states = bits.states(starts, 0, count).ravel()

    def tile(index: Array, counts: Array) -> Array:
        first = jnp.minimum(index * lanes, trials - lanes)  # the last tile overlaps the one before
        drawn = draw(*(lax.dynamic_slice_in_dim(array, first, lanes).T for array in (states, *by_trial)))
        return lax.dynamic_update_slice_in_dim(counts, drawn.T, first, 0)

    return lax.fori_loop(0, tiles, tile, jnp.zeros((trials, size), jnp.int32)).reshape(len(seeds), count, size)


@functools.partial(jax.jit, static_argnames=("size", "count"))
def _from_sampler(seeds: Array, sampler: Sampler, *, size: int, count: int) -> Array:
    return _in_tiles(sampler.draw, size, seeds, count)


@functools.partial(jax.jit, static_argnames="count")
def _from_laws(seeds: Array, p: Array, n: Array, *, count: int) -> Array:
    """p is [keys or 1, count or 1, |A|], and n is [keys or 1, count or 1]."""
    p, size, shape = p.astype(jnp.float64), p.shape[-1], (len(seeds), count)
    valid = (p >= 0).all(axis=-1) & (jnp.abs(p.sum(axis=-1) - 1) < 0.02) & (n >= 0) & (n <= MAX_SAMPLES) & (n % 1 == 0)
    sizes = jnp.broadcast_to(jnp.where(valid, n, 0), shape).ravel()
    p = jnp.where(jnp.isfinite(p), jnp.abs(p), 0)
    if p.size == size:
        law = p.reshape(size, 1)
        counts = _in_tiles(lambda states, n: inversion.multinomial(states, law, n), size, seeds, count, sizes)
    else:
        laws = jnp.broadcast_to(p, (*shape, size)).reshape(-1, size)
        counts = _in_tiles(inversion.multinomial, size, seeds, count, laws, sizes)
    return jnp.where(valid[..., None], counts, -1)


def _over_keys(draw: Callable[..., Array]) -> Callable[..., Array]:
    """Run `draw` in 64 bits. Its arguments lead with an axis of keys (or of 1), which `vmap` lengthens."""

    @jax.custom_batching.custom_vmap
    def call(seeds: Array, *arrays: Array) -> Array:
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return draw(seeds, *arrays)

    @call.def_vmap
    def batched(size: int, is_batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        keys = arrays[0].shape[-2]
        merged = [
            jnp.broadcast_to(array, (size, keys, *array.shape[1 + mapped :])).reshape(-1, *array.shape[1 + mapped :])
            if mapped or index == 0 or len(array) > 1
            else array
            for index, (array, mapped) in enumerate(zip(arrays, is_batched, strict=True))
        ]
        counts = call(*merged)
        return counts.reshape(size, keys, *counts.shape[1:]), True

    return call


@functools.lru_cache(maxsize=8)
def _tabled(law: bytes, n: int, count: int) -> Callable[..., Array]:
    p = np.frombuffer(law)
    sampler = sampler_for(p / p.sum(), n, max(count, LEAST_DRAWS), jax.default_backend() == "cpu")
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        on_device = jax.device_put(sampler)
    return jax.jit(_over_keys(lambda seeds: _from_sampler(seeds, on_device, size=len(p), count=count)))


def sample_counts(key: Array, p: Any, n: Any, shape: int | Sequence[int] = ()) -> Array:
    """The counts of n independent symbols from the law p: int32 [*shape, |A|].

    `p` [..., |A|] and `n` [...] broadcast with `shape`. The draw is Multinomial(n, p) to within 1e-10 |A| in total
    variation, for n up to 1e9, without float64 enabled. It is fastest when p and n are concrete and single.
    Traced values cannot raise an error, so those that are no law or no size give counts of -1.

    >>> sample_counts(jax.random.key(0), [0.5, 0.3, 0.2], 10**9, (2,)).sum(axis=-1).tolist()
    [1000000000, 1000000000]
    """
    if is_traced(p):
        p = lax.stop_gradient(jnp.asarray(p))
    else:
        check_laws("p", as_numbers("p", p), LAW_TOLERANCE, getattr(p, "dtype", None))
        p = as_numbers("p", p).astype(np.float64)
    if is_traced(n):
        n = lax.stop_gradient(jnp.asarray(n))
    else:
        for value in np.unique(as_numbers("n", n)):
            as_count("n", value, least=1, limit=MAX_SAMPLES)
        n = np.asarray(n, np.int32)
    lengths = [as_count("shape", length, least=0, limit=MAX_TRIALS) for length in np.atleast_1d(shape)]
    batch, size = np.broadcast_shapes(tuple(lengths), p.shape[:-1], n.shape), p.shape[-1]
    count = math.prod(batch)
    if count == 0:
        return jnp.zeros((*batch, size), jnp.int32)
    seeds = jax.random.bits(key, (1, 2), jnp.uint32)
    if not is_traced([p, n]) and p.size == size and n.size == 1:
        return _tabled(p.tobytes(), n.item(), count)(seeds).reshape(*batch, size)
    xp = p.__array_namespace__()
    laws = xp.reshape(p if p.size == size else xp.broadcast_to(p, (*batch, size)), (1, -1, size))
    sizes = jnp.reshape(n if n.size == 1 else jnp.broadcast_to(n, batch), (1, -1))
    return _over_keys(functools.partial(_from_laws, count=count))(seeds, laws, sizes).reshape(*batch, size)
