"""The values that `Exact` keeps one by one, on the host, which is many times faster at sorting than XLA."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from jaxtest.engine import ties
from jaxtest.engine.weighted import Tally


class TooMany(Exception):
    """There are more distinct values than can be kept. `values` are those met so far, ascending."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values


class Listing(NamedTuple):
    """Values, each with the rank of a type that has it, and its log probability under each hypothesis [2, values]."""

    values: np.ndarray
    ranks: np.ndarray
    log_mass: np.ndarray

    def select(self, index: np.ndarray) -> Listing:
        return Listing(*(np.take(field, index, axis=-1) for field in self))

    def between(self, edges: np.ndarray) -> Listing:
        """The values from the first of the ascending `edges` up to the second, from the third to the fourth, ..."""
        inside = [(start <= self.values) & (self.values < stop) for start, stop in edges.reshape(-1, 2)]
        return self.select(np.flatnonzero(np.any(inside, axis=0)))

    def distinct(self, kind: Literal["quicksort", "stable"] = "quicksort") -> Listing:
        """In order, with equal values joined."""
        values, ranks, log_mass = ordered = self.select(self.values.argsort(kind=kind))
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        if len(starts) >= len(values):
            return ordered
        return Listing(values[starts], ranks[starts], np.logaddexp.reduceat(log_mass, starts, axis=1))

    def merged(self, other: Listing) -> Listing:
        """Two distinct listings as one. A stable sort merges two sorted runs in one pass."""
        if not len(self.values):
            return other
        return Listing(*(np.concatenate(pair, axis=-1) for pair in zip(self, other, strict=True))).distinct("stable")

    @staticmethod
    def merged_up_to(most: int) -> Callable[[Listing, Listing], Listing]:
        """`merged`, which raises `TooMany` past that many values."""

        def merge(first: Listing, second: Listing) -> Listing:
            both = first.merged(second)
            if len(both.values) > most:
                raise TooMany(both.values)
            return both

        return merge

    def tally(self) -> Tally:
        """A bin for each value."""
        return Tally(self.values, self.values, self.log_mass)

    def tied(self, errors: np.ndarray, thresholds: np.ndarray) -> Tally:
        """A bin for each set of ties, by the values' rounding `errors`. Those tied to one of `thresholds` reach it."""
        found = self
        if len(thresholds):
            values = ties.lifted(self.values, errors, thresholds)
            order = values.argsort(kind="stable")
            found = self._replace(values=values).select(order)
            errors = errors[order]
        return found.tally().join(ties.boundaries(found.values, errors, thresholds))

    def in_bins(self, index: np.ndarray, bins: int) -> Tally:
        """The ascending values in that many bins, given the `index` of each one's bin."""
        tally = Tally.empty(len(self.log_mass), bins)
        occupied = self.tally().join(index[1:] != index[:-1])
        for whole, part in zip(tally, occupied, strict=True):
            whole[..., np.unique(index)] = part
        return tally


EMPTY = Listing(np.zeros(0), np.zeros(0, np.int64), np.zeros((2, 0)))
