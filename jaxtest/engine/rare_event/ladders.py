"""The densities of a proposal's Dirichlet-multinomials and reshuffles, as log-ratios to the base law.

Each is a sum of terms ± log Γ(start + count) + slope × count, with one term for each of some counts of a trial.
A long run looks the terms up by count, and so works each out only once.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.special import gammaln

from jaxtest.engine.devices import kernel
from jaxtest.engine.rare_event.drawing import TINY, Reshuffles
from jaxtest.engine.rare_event.kernels import log_gamma
from jaxtest.engine.rare_event.targets import Target, slopes
from jaxtest.fusion import unfused

TABLE_WIDTH = 16  # components in a row of a table. XLA does not vectorise the lookup of a shorter row.
TABLE_LENGTHS = 2**12, 2**15, 2**18  # tables are padded to these rows, so that few shapes compile. The last is 32 MB.
MOST_AT_ONCE = 16  # lookups that are added up in one pass over the lanes


class Ladder(NamedTuple):
    """The terms of several components. A `table` has a row for each term and count, from that term's first row on.

    Its spare rows, of which there is at least one, are 0.
    """

    starts: np.ndarray  # [components, terms]
    signs: np.ndarray  # [terms]
    slopes: np.ndarray  # [terms]
    constants: np.ndarray  # [components]
    first_rows: np.ndarray  # [terms + 1]
    table: Array | None = None

    def log_ratios(self, counts: Array) -> Array:
        """[components, lanes], for whole `counts` [terms, lanes]."""
        if self.table is None:
            counts = counts.astype(float)
            sums = lax.map(lambda starts: self.signs @ log_gamma(starts[:, None] + counts), self.starts)
        else:
            sums = _looked_up(self.table, counts + self.first_rows[:-1, None])[: len(self.starts)]
        return sums + self.constants[:, None] + self.slopes @ counts.astype(float)

    def tabulated(self) -> Ladder:
        """The same with a table, unless that would be too long."""
        length = next((length for length in TABLE_LENGTHS if length > self.first_rows[-1]), None)
        return self if length is None else self._replace(table=_table(self, length))


def _looked_up(table: Array, rows: Array) -> Array:
    """The sum [TABLE_WIDTH, lanes] of the `rows` [terms, lanes] of a table."""
    terms, lanes = rows.shape
    passes = math.ceil(terms / MOST_AT_ONCE)
    rows = jnp.pad(rows.astype(jnp.uint32), ((0, -terms % passes), (0, 0)), constant_values=len(table) - 1)

    def add(total: Array, some: Array) -> tuple[Array, None]:
        entries = functools.reduce(jnp.add, (table.at[row].get(mode="clip") for row in some))
        return total + unfused(entries), None

    return lax.scan(add, jnp.zeros((lanes, TABLE_WIDTH)), rows.reshape(passes, -1, lanes))[0].T


@functools.partial(kernel, static_argnames="length")
def _table(ladder: Ladder, length: int) -> Array:
    rows = jnp.arange(length)
    terms = jnp.searchsorted(ladder.first_rows[1:-1], rows, side="right")
    counts = rows - ladder.first_rows[terms]
    entries = ladder.signs[terms] * log_gamma(ladder.starts[:, terms] + counts)
    entries = jnp.where(rows < ladder.first_rows[-1], entries, 0)
    return jnp.pad(entries.T, ((0, 0), (0, TABLE_WIDTH - len(entries))))


def _first_rows(greatest_counts: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(greatest_counts + 1))


def of_dirichlets(target: Target, alphas: np.ndarray) -> Ladder:
    """For the parameters `alphas` [components, groups, columns]. It has a term for each cell."""
    starts = np.maximum(alphas, TINY).reshape(len(alphas), -1)
    totals = alphas.sum(axis=-1)
    constants = (gammaln(totals) - gammaln(totals + target.sizes)).sum(axis=1) - gammaln(starts).sum(axis=1)
    return Ladder(
        starts,
        signs=np.ones(target.laws.size),
        slopes=slopes(np.ones_like(target.laws), target.laws).ravel(),
        constants=constants,
        first_rows=_first_rows(np.repeat(target.sizes, target.laws.shape[1])),
    )


def of_reshuffles(target: Target, reshuffles: Reshuffles) -> Ladder:
    """It has a term for each symbol in the first group, in the second, and in both together.

    Each symbol but the last is dealt by a beta-binomial, where the base law has a binomial. The last takes what is
    left, where the base law has its binomial too, over the binomial probability that the sizes come out even.
    """
    sizes = target.sizes[reshuffles.pair]
    columns = len(reshuffles.evenness)
    is_dealt = np.arange(columns) != reshuffles.last
    totals = reshuffles.evenness.T
    alphas = np.stack([totals * reshuffles.chances[0], totals * reshuffles.chances[1], totals], axis=1)
    starts = np.where(is_dealt, alphas, 1).reshape(len(totals), -1)  # from 1, the terms undo a binomial coefficient
    signs = np.repeat([1.0, 1.0, -1.0], columns)
    # The powers of the two chances cancel, since the groups keep their sizes.
    log_ways = gammaln(sizes.sum() + 1) - gammaln(sizes + 1).sum()
    return Ladder(
        starts,
        signs,
        slopes=np.zeros(len(signs)),
        constants=log_ways - (signs * gammaln(starts)).sum(axis=1),
        first_rows=_first_rows(np.repeat([*sizes, sizes.sum()], columns)),
    )
