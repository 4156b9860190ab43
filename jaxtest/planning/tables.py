"""The 2 × |A| tables with given margins, which a conditional p-value sums over."""

import functools
import math

import numpy as np
from jax import Array

from jaxtest.engine.devices import kernel
from jaxtest.engine.enumeration import log_poisson
from jaxtest.engine.exact import Exact
from jaxtest.engine.scoring import in_blocks, lanes_for


@kernel
def _log_weights(means: Array, tables: Array) -> Array:
    return log_poisson(tables.astype(float), means[..., None]).sum(axis=(0, 1))


class Tables:
    """Every way to take `n` of the `pooled` counts, which must hold two symbols or more, by rank.

    The smaller row is filled from the rarest symbol to the commonest. `_below[k][t]` counts the ways to finish
    it with the commonest k + 2 symbols, summed over all amounts under t that the others may have taken.
    """

    def __init__(self, pooled: np.ndarray, n: int, method: Exact) -> None:
        self._pooled, self._sizes = pooled, np.array([n, pooled.sum() - n])
        self._order = np.argsort(-pooled, kind="stable")[: np.count_nonzero(pooled)]
        self._caps, self._size = pooled[self._order], int(self._sizes.min())
        most = np.minimum(self._caps.sum() - np.cumsum(self._caps), self._size)  # that the later symbols can take

        def charge(least: float) -> None:
            method.charge("this p-value, if not more", math.log(max(least, 1)), 2 * len(pooled))

        charge(float(most[1]) ** 2 / 2)
        taken = np.arange(most[1] + 1)
        ways = np.maximum(np.minimum(self._caps[1], self._size - taken) - self._fewest(taken) + 1, 0)
        self._below = []
        for cap, reach in zip(self._caps[2:], most[2:], strict=True):
            charge(ways.sum(dtype=float))
            self._below.append(below := np.append(0, np.cumsum(ways)))
            ways = below[np.minimum(taken[: reach + 1] + cap + 1, len(ways))] - below[: reach + 1]
        self.count = int(ways[0])
        charge(self.count)

    def _fewest(self, taken: np.ndarray) -> np.ndarray:
        """The least that the second commonest symbol must give."""
        return np.maximum(self._size - self._caps[0] - taken, 0)

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """The tables [2, |A|, ranks]."""
        row, taken = np.zeros((len(self._pooled), len(ranks)), np.int32), np.zeros_like(ranks)
        for symbol, below in zip(self._order[:1:-1], reversed(self._below), strict=True):
            place = below[taken] + ranks
            now = np.searchsorted(below, place, side="right") - 1
            row[symbol], taken, ranks = now - taken, now, place - below[now]
        second = self._fewest(taken) + ranks
        row[self._order[1]], row[self._order[0]] = second, self._size - taken - second
        rows = [row, self._pooled[:, None] - row]
        return np.stack(rows if self._size == self._sizes[0] else rows[::-1], dtype=np.int32)

    def log_weights(self, tables: np.ndarray) -> np.ndarray:
        """Their hypergeometric log-probabilities, up to a constant: that of independent Poisson cells."""
        means = np.outer(self._sizes / self._sizes.sum(), self._pooled)
        return in_blocks(functools.partial(_log_weights, means), tables, lanes_for(means.size))
