"""The samplers for types that are mostly zeros, where drawing symbols is cheaper than drawing |A| counts."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import scatter
from jaxtest.sampling import alias, bits
from jaxtest.sampling.tables import Tables

STEPS = 16  # a sample as long as the alphabet is drawn in this many steps


class Sparse(NamedTuple):
    """Draws symbols from one alias row and counts them. `n` is [] or [lanes]; `p` is there for its length."""

    n: Any
    p: Any
    table: Any

    def symbols(self, states: Array, positions: Array) -> Array:
        """The symbols [positions, lanes] at these places of each trial's sequence."""
        log_width = np.int32(len(self.table).bit_length() - 1)
        return alias.draw(self.table, 0, log_width, bits.word(states, positions[:, None]))

    def draw(self, states: Array, earlier: Array | None = None, steps: int = STEPS) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes], added to any `earlier` ones."""
        size = len(self.p)
        lanes = len(states)
        rows = -(-size // steps)

        def add(step: Array, counts: Array) -> Array:
            positions = step * rows + jnp.arange(rows, dtype=jnp.int32)
            cells = self.symbols(states, positions) * lanes + jnp.arange(lanes, dtype=jnp.int32)
            present = jnp.broadcast_to(positions[:, None] < self.n, cells.shape).astype(jnp.int32)
            return scatter(lax.scatter_add, counts, cells, present)

        counts = jnp.zeros(size * lanes, jnp.int32) if earlier is None else earlier.ravel()
        return lax.fori_loop(0, -(-jnp.max(self.n) // rows), add, counts).reshape(size, lanes)

    def is_plain(self, states: Array) -> Array:
        """Whether each trial's symbols are all the likeliest one."""

        def check(position: Array, plain: Array) -> Array:
            return plain & (self.symbols(states, position[None])[0] == likeliest)

        likeliest = jnp.argmax(self.p).astype(jnp.int32)
        return lax.fori_loop(jnp.int32(0), self.n, check, jnp.ones(len(states), bool))


class Lopsided(NamedTuple):
    """For a law with nearly all its mass on a few `common` symbols: their counts by tables, and the rest one by one.

    `head` draws the number of samples on the rare symbols, and then the counts of the common ones.
    """

    common: Any
    head: Tables
    rare: Sparse

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes]."""
        head = self.head.draw(bits.word(states, -1)).astype(jnp.int32)
        lanes = len(states)
        cells = self.common[:, None] * lanes + jnp.arange(lanes, dtype=jnp.int32)
        counts = scatter(lax.scatter_add, jnp.zeros(len(self.rare.p) * lanes, jnp.int32), cells, head[1:])
        return self.rare._replace(n=head[0]).draw(states, counts, 16 * STEPS)  # short steps, since few are rare

    def is_plain(self, states: Array) -> Array:
        """Whether each trial's symbols are all the likeliest one."""
        head = self.head.draw(bits.word(states, -1))
        return head[1] == head.sum(axis=0, dtype=jnp.int32)


def build(p: np.ndarray, n: int) -> Sparse:
    """The sampler for samples of size n from p."""
    width = max(2, 1 << (len(p) - 1).bit_length())
    return Sparse(np.int32(n), p, alias.build(np.pad(p, (0, width - len(p)))[None]))
