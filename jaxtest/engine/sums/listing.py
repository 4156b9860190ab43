"""Listing the likely ways in which half of the alphabet can fall under a tilt, and counting them first."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtest.engine.sums.terms import ranges
from jaxtest.engine.sums.tilts import Tilt

NATS_PER_BIN = 0.125  # in which ways are counted by their chances
DEEPEST = 45  # nats: no way less likely than this is listed
BINS = int(DEEPEST / NATS_PER_BIN)
MOST_HELD = 2**23  # ways, in memory at once
DENSE = 8  # ways are merged by counting if they fill one place in this many, and otherwise by sorting


class Ways(NamedTuple):
    """Ways for some symbols to fall: the sums of their keys and heights, and their chances under the tilt."""

    keys: np.ndarray
    heights: np.ndarray
    chances: np.ndarray

    def select(self, index: np.ndarray) -> Ways:
        return Ways(*(field[index] for field in self))

    def sorted(self) -> Ways:
        """By key. NumPy sorts short integers fastest."""
        keys = self.keys - self.keys.min()
        return self.select(keys.astype(np.min_scalar_type(keys.max())).argsort(kind="stable"))

    def merged(self) -> Ways:
        """With equal ones made one. The heights must be whole."""
        lowest = int(self.heights.min())
        span = int(self.heights.max()) - lowest + 1
        first = self.keys.min()
        places = (self.keys - first) * span + (self.heights - lowest).astype(np.int64)
        if places.max() < DENSE * len(places):
            chances = np.bincount(places, self.chances)
            places = np.flatnonzero(chances)
            chances = chances[places]
        else:
            places, which = np.unique(places, return_inverse=True)
            chances = np.bincount(which, self.chances)
        keys, heights = np.divmod(places, span)
        return Ways(keys + first, heights + float(lowest), chances)


def rows_of(tilt: Tilt, heights: np.ndarray) -> list[Ways]:
    """Each symbol's own ways, with these `heights` [entries], the likeliest first."""
    terms = tilt.terms
    order = np.lexsort([-tilt.chances, terms.spread(np.arange(len(terms.lengths)))])
    fields = (np.split(field[order], terms.starts[1:-1]) for field in (terms.keys, heights, tilt.chances))
    return list(map(Ways, *fields, strict=True))


def census(rows: Sequence[Ways]) -> tuple[np.ndarray, np.ndarray]:
    """By depth in bins, about how many ways are at least that likely if none merge, and the chance of the rest."""
    counts, chances = np.eye(1, BINS).repeat(2, axis=0)
    for row in rows:
        bins = np.rint(-np.log(row.chances.clip(min=np.exp(-2 * DEEPEST))) / NATS_PER_BIN).astype(int)
        counts = np.convolve(counts, np.bincount(bins, minlength=BINS)[:BINS])[:BINS].clip(max=1e100)
        chances = np.convolve(chances, np.bincount(bins, row.chances, BINS)[:BINS])[:BINS]
    return np.cumsum(counts), 1 - np.cumsum(chances)


def _partners(ways: Ways, row: Ways, least_chance: float) -> tuple[np.ndarray, float]:
    """How many of a row's ways each of `ways` goes on with, and the chance of all that are too unlikely for that."""
    partners = (-row.chances).searchsorted(-least_chance / ways.chances, "right")
    rest = np.append(np.cumsum(row.chances[::-1])[::-1], 0)
    return partners, (ways.chances * rest[partners]).sum()


def _joined(ways: Ways, times: np.ndarray, others: Ways, chosen: np.ndarray) -> Ways:
    """Each of `ways`, that many `times`, with the next of the `others` that are `chosen`."""
    return Ways(
        ways.keys.repeat(times) + others.keys[chosen],
        ways.heights.repeat(times) + others.heights[chosen],
        ways.chances.repeat(times) * others.chances[chosen],
    )


class Half(NamedTuple):
    """The likely ways of half of the alphabet. Those of its `last` symbol are joined to the `rest` only on demand.

    Attributes:
        rest: in the order of their keys.
        dropped: the chance of all ways that are under `least_chance`.
    """

    rest: Ways
    last: Ways
    least_chance: float
    dropped: float

    @staticmethod
    def of(rows: Sequence[Ways], least_chance: float, *, merge: bool) -> Half | None:
        """None if too many ways would be held at once."""
        ways = Ways(np.zeros(1, np.int64), np.zeros(1), np.ones(1))
        dropped = 0.0
        for row in rows[:-1]:
            partners, lost = _partners(ways, row, least_chance)
            if not 0 < partners.sum() <= MOST_HELD:
                return None
            ways = _joined(ways, partners, row, ranges(partners))
            ways = ways.merged() if merge else ways
            dropped += lost
        partners, lost = _partners(ways, rows[-1], least_chance)
        last = rows[-1].select(np.arange(max(partners.max(), 1)))
        return Half(ways.sorted(), last, least_chance, dropped + lost)

    @property
    def key_range(self) -> tuple[int, int]:
        """The least and the greatest key."""
        return self.rest.keys[0] + self.last.keys.min(), self.rest.keys[-1] + self.last.keys.max()

    def _stretches(self, least: int, greatest: int) -> tuple[np.ndarray, np.ndarray]:
        firsts = self.rest.keys.searchsorted(least - self.last.keys)
        return firsts, self.rest.keys.searchsorted(greatest - self.last.keys, "right") - firsts

    def size(self, least: int, greatest: int) -> int:
        """How many ways `by_key` goes through."""
        return self._stretches(least, greatest)[1].sum()

    def by_key(self, least: int, greatest: int) -> dict[int, Ways]:
        """The ways with each key from `least` to `greatest`."""
        firsts, lengths = self._stretches(least, greatest)
        ways = _joined(self.last, lengths, self.rest, firsts.repeat(lengths) + ranges(lengths))
        # On the margin a way may count both here and as dropped, which only widens the bracket.
        ways = ways.select(np.flatnonzero(ways.chances >= self.least_chance * (1 - 1e-12)))
        if not len(ways.keys):
            return {}
        ways = ways.sorted()
        starts = np.flatnonzero(np.diff(ways.keys)) + 1
        groups = map(Ways, *(np.split(field, starts) for field in ways), strict=True)
        return {int(group.keys[0]): group for group in groups}
