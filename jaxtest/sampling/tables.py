"""The sampler for moderate n: each binomial is one lookup, in a table with a row for each plausible count."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.sampling import alias, bits, tree

TAIL = 1e-14  # the most probability that is cut from either end of the rows, and of the columns
CHUNK = 2**15  # entries built at a time: they stay in cache, and round finely enough


class Layout(NamedTuple):
    """For each symbol, the counts `least` to `most` that have a row, of 2^bits columns, from `start` on."""

    start: Any
    least: Any
    most: Any
    bits: Any
    slope: Any  # the chance, in units of 2^-32


def _reach(variance: np.ndarray) -> np.ndarray:
    """How far from its mean a binomial goes with probability TAIL at most, by Bernstein's inequality."""
    exponent = -np.log(TAIL)
    return np.where(variance > 0, exponent / 3 + np.sqrt(exponent**2 / 9 + 2 * exponent * variance), 0)


def layout(splits: tree.Splits, n: int) -> tuple[Layout, int]:
    """Where each row will lie, and the number of entries in all."""
    mass = splits.mass / splits.mass[0]
    rest = 1 - mass + 1e-15  # rounding may hide a little mass elsewhere
    rest[:2] = 0  # but the first split shares all n samples
    reach = _reach(n * mass * rest)
    least, most = np.maximum(np.floor(n * mass - reach), 0), np.minimum(np.ceil(n * mass + reach), n)
    mean = most * splits.chance
    reach = _reach(mean * (1 - splits.chance))
    # A row is centred on its mean, or starts at 0: whichever of the two is narrower will do.
    width = np.minimum(2 * reach + 4, np.minimum(mean + reach, most) + 2)
    log_width = np.ceil(np.log2(width))
    entries = (most - least + 1) * 2**log_width
    columns = np.cumsum(entries) - entries, least, most, log_width, splits.chance * 2**32
    return Layout(*(column.astype(np.int64) for column in columns)), int(entries.sum())


def _first_column(count: Any, slope: Any, bits: Any) -> Any:
    """The value that a row's column 0 stands for. In integers, so that host and device agree."""
    return ((count * slope >> 32) - (1 << (bits - 1))).clip(min=0)


def _binomial_rows(count: np.ndarray, chance: np.ndarray, first: np.ndarray, width: int) -> np.ndarray:
    """Binomial probabilities [rows, width] of first, first + 1, ..., each row up to a factor."""
    k = first[:, None] + np.arange(width, dtype=np.float64)
    k[:, 0] = 1
    ratios = np.maximum(count[:, None] + 1.0 - k, 0) * (chance / (1 - chance))[:, None] / k
    ratios[:, 0] = 1e-250  # room to grow towards the mode
    return np.cumprod(ratios, axis=1, out=ratios)


class Tables(NamedTuple):
    """Draws counts through alias tables."""

    n: Any
    flip: Any
    layout: Layout
    table: Any

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes]."""

        def binomial(counts: Array, symbols: Array, rows: Any) -> Array:
            start, least, most, log_width, slope = rows
            row = (counts.clip(least, most) - least) << log_width
            word = bits.word(states, symbols)
            column = alias.draw(self.table, (start + row).astype(jnp.int32), log_width.astype(jnp.uint64), word)
            return jnp.minimum(column + _first_column(counts, slope, log_width).astype(jnp.int32), counts)

        return tree.descend(self.n, len(states), self.flip, self.layout, binomial)


def build(splits: tree.Splits, n: int) -> Tables:
    """The tables for samples of size n."""
    plan, entries = layout(splits, n)
    table = alias.allocate(entries)
    heights = plan.most - plan.least + 1
    for log_width in np.unique(plan.bits):
        width, symbols = 1 << int(log_width), np.flatnonzero(plan.bits == log_width)
        symbol = np.repeat(symbols, heights[symbols])
        row = np.arange(symbol.size) - np.repeat(np.cumsum(heights[symbols]) - heights[symbols], heights[symbols])
        count, start = plan.least[symbol] + row, plan.start[symbol] + row * width
        first = _first_column(count, plan.slope[symbol], log_width)
        rows = np.lib.stride_tricks.sliding_window_view(table, width, writeable=True)
        step = max(1, CHUNK // width)
        for at in (slice(i, i + step) for i in range(0, symbol.size, step)):
            weights = _binomial_rows(count[at], splits.chance[symbol[at]], first[at], width)
            rows[start[at]] = alias.build(weights).reshape(-1, width)
    return Tables(np.int32(n), splits.flip[:, None], Layout(*(column[:, None] for column in plan)), table)
