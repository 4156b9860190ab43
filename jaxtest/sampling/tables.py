"""The sampler for moderate n: each binomial is one lookup, in a table with a row for each plausible count."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.sampling import alias, bits, tree
from jaxtest.tuning import CPU, Tuning

TAIL = 1e-14  # the most probability that is cut from either end of the rows, and of the columns
TAIL_EXPONENT = -np.log(TAIL)
CHUNK = 2**15  # entries built at a time: they stay in cache, and round finely enough
SLOPE_BITS = 19  # in a table of 2^23 entries, a slope times a row then fits an int32, and errs by under half


class Layout(NamedTuple):
    """For each symbol, the counts `least` to `most` that have a row, of 2^bits columns, from `start` on.

    Column 0 stands for the value `base` in the first row, and for `slope` / 2^SLOPE_BITS more in each later one.
    """

    start: Any
    least: Any
    most: Any
    bits: Any
    base: Any
    slope: Any
    flip: Any

    def first_column(self, row: Any) -> Any:
        """The value that a row's column 0 stands for. Integers round alike on the host and on any device."""
        return (self.base + (row * self.slope >> SLOPE_BITS)).clip(min=0)

    @property
    def entries(self) -> Any:
        """In each symbol's table."""
        return (self.most - self.least + 1) * 2**self.bits

    def without(self, dropped: np.ndarray) -> Layout:
        """With only a token row for each symbol that is `dropped`."""
        return Layout(*np.where(dropped, 0, self))._replace(flip=self.flip)


def reach(variance: np.ndarray, exponent: float = TAIL_EXPONENT) -> np.ndarray:
    """How far from its mean a binomial or a Poisson count goes with probability exp(-`exponent`) at most.

    Bernstein's inequality gives one bound. Newton's steps from there fall towards Bennett's, and never past it.
    """
    some = np.maximum(variance, 1e-300)
    bound = exponent / 3 + np.sqrt(exponent**2 / 9 + 2 * exponent * some)
    for _ in range(2):
        bound = (bound + exponent) / np.log1p(bound / some) - some
    return np.where(variance > 0, bound, 0)


def plausible(chance: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest values of a binomial, but for tails of TAIL."""
    far = reach(n * chance * (1 - chance + 1e-15))  # rounding may hide a little mass elsewhere
    return np.maximum(np.floor(n * chance - far), 0), np.minimum(np.ceil(n * chance + far), n)


def plan_for(splits: tree.Splits, n: int, most_shared: Any = np.inf) -> Layout:
    """The layout for samples of size n, in floats and with no `start` yet. No split shares over `most_shared`."""
    least, most = np.minimum(plausible(splits.mass / splits.mass[0], n), most_shared)
    least[:2] = most[:2] = n  # the first split shares all the samples
    mean = most * splits.chance
    far = reach(mean * (1 - splits.chance))
    # A row is centred within 3 of its mean, or starts at 0: whichever of the two is narrower will do.
    width = np.minimum(2 * far + 8, np.minimum(mean + far, most) + 2)
    log_width = np.ceil(np.log2(width))
    base = np.floor(least * splits.chance) - 2 ** (log_width - 1)
    slope = np.rint(splits.chance * 2**SLOPE_BITS)
    return Layout(0 * least, least, most, log_width, base, slope, splits.flip)


def by_ratios(ratios: Callable[[np.ndarray], np.ndarray], k: np.ndarray) -> np.ndarray:
    """Numbers in proportion to the probabilities of the values `k` [rows, width], from `ratios`, P(k) / P(k - 1)."""
    k[:, 0] = 1
    weights = ratios(k)
    weights[:, 0] = 1e-250  # room to grow towards the mode
    return np.cumprod(weights, axis=1, out=weights)


def fill(table: np.ndarray, start: np.ndarray, first: np.ndarray, width: int, weights: Callable[..., Any]) -> None:
    """Write alias rows at `start` for the values from `first` on. `weights(rows, k)` are those of a slice of rows."""
    windows = np.lib.stride_tricks.sliding_window_view(table, width, writeable=True)
    step = max(1, CHUNK // width)
    for rows in (slice(at, at + step) for at in range(0, len(start), step)):
        k = first[rows, None] + np.arange(width, dtype=np.float64)
        windows[start[rows]] = alias.build(weights(rows, k)).reshape(-1, width)


def filled(plan: Layout, weights: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The layout as the columns of one array, which is quick to pass, and its table.

    `weights(symbol, count, k)` are in proportion to the chances that a split gives its smaller side k [rows, width].
    """
    packed = np.column_stack(plan._replace(start=np.cumsum(plan.entries) - plan.entries)).astype(np.int32)
    plan = Layout(*packed.T)
    table = alias.allocate(plan.entries.sum())
    heights = plan.most - plan.least + 1
    for log_width in np.unique(plan.bits[plan.bits > 0]):
        width = 1 << int(log_width)
        symbols = np.flatnonzero(plan.bits == log_width)
        symbol = np.repeat(symbols, heights[symbols])
        row = np.arange(symbol.size) - np.repeat(np.cumsum(heights[symbols]) - heights[symbols], heights[symbols])
        own = Layout(*packed[symbol].T)

        def of_rows(rows: slice, k: np.ndarray, symbol: Any = symbol, count: Any = own.least + row) -> np.ndarray:
            return weights(symbol[rows, None], count[rows, None], k)

        fill(table, own.start + row * width, own.first_column(row), width, of_rows)
    return packed, table


def looked_up(table: Array, states: Array, counts: Array, symbols: Array, layout: Array) -> Array:
    """How many of `counts` [rows, lanes] go to the smaller side, for some `symbols` and their rows of the `layout`."""
    plan = Layout(*jnp.split(layout, len(Layout._fields), axis=1))
    row = counts.clip(plan.least, plan.most) - plan.least
    start = plan.start + (row << plan.bits)
    column = alias.draw(table, start, plan.bits, bits.word(states, symbols))
    return jnp.minimum(column + plan.first_column(row), counts)


class Tables(NamedTuple):
    """Draws counts through alias tables."""

    layout: Any
    table: Any
    tuning: Tuning

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes]."""
        whole = Layout(*self.layout.T[..., None])
        binomial = functools.partial(looked_up, self.table, states)
        return tree.descend(whole.most[0, 0], len(states), whole.flip > 0, self.layout, binomial, self.tuning)


def widened(sampler: Any) -> Any:
    """Any sampler, with each of its `Tables` made `alias.widened`."""

    def widen(part: Any) -> Any:
        return part._replace(table=alias.widened(part.table)) if isinstance(part, Tables) else part

    return jax.tree.map(widen, sampler, is_leaf=lambda part: isinstance(part, Tables))


def build(splits: tree.Splits, n: int, tuning: Tuning = CPU) -> Tables:
    """The tables for samples of size n."""
    odds = splits.chance / (1 - splits.chance)

    def binomial(symbol: np.ndarray, count: np.ndarray, k: np.ndarray) -> np.ndarray:
        return by_ratios(lambda k: np.maximum(count + 1.0 - k, 0) * odds[symbol] / k, k)

    return Tables(*filled(plan_for(splits, n), binomial), tuning.for_total(n))
