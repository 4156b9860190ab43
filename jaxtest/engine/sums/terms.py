"""For each symbol, the counts that it may plausibly have: their chances if symbols were independent, and its term."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import stats

from jaxtest.engine.tracing import sums
from jaxtest.engine.tracing.bound import Bound
from jaxtest.model import Model
from jaxtest.sampling.tables import reach
from jaxtest.sources import Hypergeometric, Multinomial, Source
from jaxtest.tuning import power_of_two_under

MOST_ENTRIES = 2**22  # in a table
MOST_CONSIDERED = 4 * MOST_ENTRIES  # before the unlikely ones are dropped
MOST_KEYS = 2**62  # that sums of keys may range over, in an int64
MOST_SCORED = 2**26  # terms worked out for one table: as many for each symbol as the one with the most entries has
SCORED_AT_ONCE = 2**15
SMALLEST, LARGEST = 1e-60, 1e100  # that the largest finite term may be, so that variances stay within a float


@dataclass(frozen=True, eq=False)
class Terms:
    """A table with a *row* of *entries* for each symbol. An entry is that symbol's count in each sample.

    Attributes:
        starts: [|A| + 1], where each row starts.
        counts: [samples, entries].
        values: [entries], the symbol's term.
        log_chances: [entries], if the symbols were independent.
        sizes: [samples], which a trial's counts add up to.
        log_match: the log of the chance that independent symbols would have those totals.
        log_outside: the log of a bound on the chance that a trial has some counts that are no entry.
    """

    starts: np.ndarray
    counts: np.ndarray
    values: np.ndarray
    log_chances: np.ndarray
    sizes: np.ndarray
    log_match: float
    log_outside: float

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """[|A|]: how many entries each row has."""
        return np.diff(self.starts)

    @property
    def rough_mean(self) -> float:
        """The mean of the sum of the finite terms, if the symbols were independent."""
        return (np.exp(self.log_chances) * np.where(np.isfinite(self.values), self.values, 0)).sum()

    def at_likeliest(self, values: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
        """[|A|]: `values` [entries] at each symbol's likeliest eligible entry. A tie goes to the greatest value."""
        log_chances = np.where(is_eligible, self.log_chances, -np.inf)
        is_likeliest = log_chances == self.spread(self.by_row(np.maximum, log_chances))
        return self.by_row(np.maximum, np.where(is_likeliest, values, -np.inf))

    def by_row(self, combine: np.ufunc, array: np.ndarray) -> np.ndarray:
        """[..., |A|]: `array` [..., entries] combined within each row, as by `np.add`."""
        return combine.reduceat(array, self.starts[:-1], axis=-1)

    def spread(self, array: np.ndarray) -> np.ndarray:
        """[..., entries]: each row's number in `array` [..., |A|], for all its entries."""
        return np.repeat(array, self.lengths, axis=-1)

    @functools.cached_property
    def _strides(self) -> np.ndarray:
        return np.cumprod([1, *self.by_row(np.maximum, self.counts).sum(axis=1)[:-1] + self.sizes[:-1] + 1])

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """[entries]: the counts as one number. A trial's keys add up to `key` only if its totals are right."""
        return self._strides @ self.counts

    @property
    def key(self) -> int:
        return int(self._strides @ self.sizes)


def ranges(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... up to each of the `lengths` in turn."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def is_sum(model: Model, statistic: Bound) -> bool:
    """Whether this route can take the statistic, as far as its trace and its sources show."""
    sources = [model.draws[name] for name in model.draws_of(statistic.samples)]
    return all(isinstance(each, Multinomial | Hypergeometric) for each in sources) and sums.is_sum(statistic.program)


def _independent(source: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Each symbol's mean and greatest count, and the log pmf of a count given those two."""
    if isinstance(source, Multinomial):
        greatest = np.where(source.law > 0, source.total, 0)
        return source.total * source.law, greatest, lambda count, mean, _: stats.poisson.logpmf(count, mean)
    chance = source.total / source.pooled.sum()
    return chance * source.pooled, source.pooled, lambda count, _, most: stats.binom.logpmf(count, most, chance)


def tabulate(statistic: Bound, sources: list[Source], depth: float) -> Terms | None:
    """The entries whose chance is at least exp(-`depth`), or None if they are too many or cannot be tilted."""
    (size,) = statistic.program.shape
    symbols = np.arange(size)
    counts = np.zeros((0, size), np.int64)
    log_chances = np.zeros(size)
    log_match = 0.0
    dropped = 0  # sets of counts, each with a chance under exp(-depth)
    for source in sources:
        means, greatest, log_pmf = _independent(source)
        far = reach(means, depth)
        least = np.maximum(np.floor(means - far), 0).astype(np.int64)
        widths = np.minimum(np.ceil(means + far), greatest).astype(np.int64) - least + 1
        if widths[symbols].sum() > MOST_CONSIDERED:
            return None
        own = np.repeat(least, widths) + ranges(widths)
        own_logs = log_pmf(own, np.repeat(means, widths), np.repeat(greatest, widths))
        # Each entry so far goes on with every count that its symbol may have in this sample.
        earlier = np.repeat(np.arange(len(symbols)), widths[symbols])
        later = (np.cumsum(widths) - widths)[symbols[earlier]] + ranges(widths[symbols])
        log_chances = log_chances[earlier] + own_logs[later]
        kept = np.flatnonzero(log_chances >= -depth)
        symbols = symbols[earlier[kept]]
        counts = np.vstack([counts[:, earlier[kept]], own[later[kept]]])
        log_chances = log_chances[kept]
        log_match += log_pmf(source.total, means.sum(), greatest.sum())
        dropped += len(earlier) - len(kept) + 2 * size
    starts = symbols.searchsorted(np.arange(size + 1))
    sizes = np.array([source.total for source in sources], np.int64)
    key_room = np.prod((size + 1.0) * sizes + 1)
    if len(symbols) > MOST_ENTRIES or np.diff(starts).max() * size > MOST_SCORED or key_room > MOST_KEYS:
        return None
    values = _values(statistic, starts, counts, sizes)
    if not _can_be_tilted(values, starts):
        return None
    return Terms(starts, counts, values, log_chances, sizes, log_match, math.log(dropped) - depth - log_match)


def _can_be_tilted(values: np.ndarray, starts: np.ndarray) -> bool:
    """Whether no sum of these terms is NaN, and some are finite and of a size that leaves room to square them."""
    is_finite = np.isfinite(values)
    may_be_nan = np.isnan(values).any() or (values.max() == np.inf and values.min() == -np.inf)
    if may_be_nan or not np.logical_or.reduceat(is_finite, starts[:-1]).all():
        return False
    largest = np.abs(values[is_finite]).max()
    return largest == 0 or SMALLEST <= largest <= LARGEST


def _values(statistic: Bound, starts: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each entry's term. A lane takes one entry from every row."""
    lengths = np.diff(starts)
    lanes = power_of_two_under(SCORED_AT_ONCE // len(lengths))
    values = np.empty(starts[-1])
    for first in range(0, lengths.max(), lanes):
        entries = starts[:-1] + np.minimum(first + np.arange(lanes)[:, None], lengths - 1)
        values[entries] = sums.terms(statistic.program, statistic.constants, sizes, counts[:, entries])
    return values
