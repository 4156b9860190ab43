"""A multinomial draw as |A| - 1 binomial ones.

Symbol 0 starts with all n samples. Symbol k then takes its share from its parent, k without its leading bit.
Halving like this keeps the counts that are split small, and a whole level can be drawn at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxtest.fusion import unfused
from jaxtest.tuning import Tuning


class Splits(NamedTuple):
    """For each symbol k ≥ 1, the mass that it and its parent share, and the smaller side's part of it.

    Drawing the smaller side keeps a probability of 1e-300 apart from 0. `flip` says that it is the parent's.
    """

    mass: Any
    chance: Any
    flip: Any


def splits(p: Any) -> Splits:
    """The splits of laws [|A|, ...], in NumPy or in JAX as `p` is."""
    xp = p.__array_namespace__()
    parents, children = [], []
    for level in reversed(range((len(p) - 1).bit_length())):
        child = p[1 << level :]
        parents.append(p[: len(child)])
        children.append(child)
        p = xp.concatenate([p[: len(child)] + child, p[len(child) : 1 << level]])
    parent = xp.concatenate([p, *parents[::-1]])
    child = xp.concatenate([0 * p, *children[::-1]])
    mass = parent + child
    return Splits(mass, xp.minimum(parent, child) / xp.where(mass > 0, mass, 1), child > parent)


def descend(n: Any, lanes: int, flip: Array, settings: Array, binomial: Callable[..., Array], tuning: Tuning) -> Array:
    """Counts [|A|, lanes]. `binomial(counts, symbols, settings)` draws the smaller side for some rows.

    `flip` and `settings` have a row for each symbol. The `tuning` changes the order of the work, and no count.
    """
    if tuning.on_cpu:
        return _in_steps(n, lanes, flip, settings, binomial)
    return _by_levels(jnp.asarray(n).astype(tuning.count_type), lanes, flip, settings, binomial)


def _by_levels(n: Array, lanes: int, flip: Array, settings: Array, binomial: Callable[..., Array]) -> Array:
    """A whole level at a time, which takes the fewest launches."""
    counts = jnp.broadcast_to(n, (1, lanes))
    while (first := len(counts)) < len(flip):
        children = slice(first, min(2 * first, len(flip)))
        symbols = jnp.arange(children.start, children.stop, dtype=jnp.int32)[:, None]
        shared = counts[: len(symbols)]
        drawn = binomial(shared.astype(jnp.int32), symbols, settings[children]).astype(n.dtype)
        taken = jnp.where(flip[children], shared - drawn, drawn)
        counts = jnp.concatenate([shared - taken, counts[len(symbols) :], taken])
    return counts


def _in_steps(n: Any, lanes: int, flip: Array, settings: Array, binomial: Callable[..., Array]) -> Array:
    """A few rows at a time, which stay in cache, in a loop that compiles once."""
    size = len(flip)
    group = 1 << max(0, size.bit_length() - 7)  # rows a step: few enough that the top levels waste little
    steps = [
        (first - (1 << level), first, min(2 << level, size))
        for level in range((size - 1).bit_length())
        for first in range(1 << level, min(2 << level, size), group)
    ]
    schedule = jnp.array([(0, 0, 0), *steps], jnp.int32)

    padded = [jnp.pad(array, ((0, -size % group), (0, 0))) for array in (flip, settings)]

    def rows_from(array: Array, first: Array) -> Array:
        # Not a gather: XLA would make that a "dynamic-slice", and can then mistake it for JAX's "dynamic_slice".
        return lax.dynamic_slice_in_dim(array, first, group, allow_negative_indices=False)

    def written(index: Any, counts: Array, shared: Array, taken: Array) -> Array:
        parent, child, _ = schedule[index]
        counts = lax.dynamic_update_slice_in_dim(counts, shared - taken, parent, 0, allow_negative_indices=False)
        return lax.dynamic_update_slice_in_dim(counts, taken, child, 0, allow_negative_indices=False)

    def step(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # A step's draws are written by the next. Otherwise XLA would work them out again for each of the two writes.
        counts = written(index, *carry)
        (parent, child, end) = schedule[index + 1]
        shared = rows_from(counts, parent)
        symbols = child + jnp.arange(group, dtype=jnp.int32)[:, None]
        flipped, rows = (rows_from(array, child) for array in padded)
        drawn = binomial(shared, symbols, rows)
        return counts, shared, jnp.where(symbols < end, jnp.where(flipped, shared - drawn, drawn), 0)

    counts = jnp.zeros((size + -size % group, lanes), jnp.int32)
    first = counts[:group].at[0].set(jnp.asarray(n).astype(jnp.int32))
    if size == 2:  # XLA would unroll a loop of one step, and then fuse it into scalar code four times slower
        drawn = unfused(binomial(first, jnp.ones((1, 1), jnp.int32), settings[1:]))
        return jnp.where(flip[1:] == jnp.array([[True], [False]]), drawn, first - drawn)
    return written(len(steps), *lax.fori_loop(0, len(steps), step, (counts, first, first)))[:size]
