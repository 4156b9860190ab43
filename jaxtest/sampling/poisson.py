"""The sampler for long alphabets: independent Poisson counts for nearly all the samples, and the rest one by one.

Given their total, Poisson counts are multinomial. So they are a sample of some size just under n, which a few
times √n more symbols complete. A symbol's table is then a single row, where a binomial needs one for each count.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import in_tiles
from jaxtest.sampling import alias, bits, sparse, tables
from jaxtest.tuning import CPU, Tuning

DEVIATIONS = 5  # a total passes n three times in ten million, and that trial is then drawn again, symbol by symbol
GROUP = 2**13  # counts drawn at a time, at least: they stay in a CPU's cache
STEPS = 128  # the most groups in a draw


def margin(n: int) -> float:
    """How far under n the total's mean lies."""
    return min(DEVIATIONS * math.sqrt(n), n)


def layout(p: np.ndarray, n: int) -> tuple[np.ndarray, int]:
    """For each symbol, where its row starts, the log of its width and its first value; and the entries in all."""
    means = (n - margin(n)) * p
    reach = tables.reach(means)
    first = np.maximum(np.floor(means - reach), 0)
    log_width = np.ceil(np.log2(np.ceil(means + reach) - first + 1)).clip(min=1)
    ends = np.cumsum(2**log_width)
    return np.column_stack([ends - 2**log_width, log_width, first]).clip(max=2**31 - 1).astype(np.int32), int(ends[-1])


class Poisson(NamedTuple):
    """Draws counts from one alias row for each symbol. `rest` holds the whole sample's size."""

    layout: Any
    table: Any
    rest: sparse.Sparse
    tuning: Tuning

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes]."""
        size = len(self.layout)
        lanes = len(states)
        group = min(size, max(GROUP // lanes, math.ceil(size / STEPS))) if self.tuning.on_cpu else size

        def draw_group(top: Array) -> Array:
            start, log_width, first = jnp.split(lax.dynamic_slice_in_dim(self.layout, top, group), 3, axis=1)
            symbols = top + jnp.arange(group)[:, None]
            return first + alias.draw(self.table, start, log_width, bits.word(states, symbols))

        counts = in_tiles(draw_group, group, jnp.zeros((size, lanes), jnp.int32))
        lacking = self.rest.n - counts.sum(axis=0, dtype=jnp.int32)
        over = lacking < 0
        rest = self.rest._replace(n=jnp.where(over, self.rest.n, lacking))
        return rest.draw(bits.word(states, -1), jnp.where(over, 0, counts))


def _weights(means: np.ndarray, rows: slice, k: np.ndarray) -> np.ndarray:
    return tables.by_ratios(lambda k: means[rows, None] / k, k)


def build(p: np.ndarray, n: int, tuning: Tuning = CPU) -> Poisson:
    """The sampler for samples of size n from p."""
    plan, entries = layout(p, n)
    table = alias.allocate(entries)
    means = (n - margin(n)) * p
    for log_width in np.unique(plan[:, 1]):
        symbols = np.flatnonzero(plan[:, 1] == log_width)
        start, _, first = plan[symbols].T
        tables.fill(table, start, first, 1 << int(log_width), functools.partial(_weights, means[symbols]))
    return Poisson(plan, table, sparse.build(p, n), tuning)
