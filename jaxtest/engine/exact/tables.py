"""Exact permutation tests: sums over the 2 × |A| tables that have the margins of an observed one."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from jax import Array

from jaxtest.engine.devices import kernel
from jaxtest.engine.exact.walks import log_poisson
from jaxtest.engine.job import in_order
from jaxtest.engine.scoring import in_blocks, refuse_nan, scores
from jaxtest.engine.ties import Ties, among
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.weighted import log_sums, log_sums_onwards
from jaxtest.estimates import Estimate
from jaxtest.sources import Hypergeometric

MOST_WITNESSED = 64  # sources whose tables are witnesses to rounding errors, beside the observed ones
BLOCKS = 8  # in one unit of work

type Charge = Callable[[str, float, int], None]  # `Exact.charge`
type Blame = Callable[[int], contextlib.AbstractContextManager[None]]  # names a row in the errors raised inside it


@kernel
def _log_weights(block: tuple[Array, Array]) -> Array:
    """Hypergeometric log-probabilities of tables [2, |A|, lanes], up to a constant: those of Poisson cells."""
    tables, means = block
    return log_poisson(tables.astype(float), means).sum(axis=(0, 1))


class Tables:
    """Every table that a source can give, by rank. Its pooled counts must hold two symbols or more.

    The smaller row is filled from the rarest symbol to the commonest. `_below[k][t]` counts the ways to finish
    it with the commonest k + 2 symbols, summed over all amounts under t that the others may have taken.
    """

    def __init__(self, source: Hypergeometric, budget: Charge) -> None:
        pooled = self._pooled = source.pooled
        self._sizes = np.array([source.total, pooled.sum() - source.total])
        self.means = np.outer(self._sizes / self._sizes.sum(), pooled)
        self._order = np.argsort(-pooled, kind="stable")[: np.count_nonzero(pooled)]
        self._caps = pooled[self._order]
        self._size = int(self._sizes.min())
        most = np.minimum(self._caps.sum() - np.cumsum(self._caps), self._size)  # that the later symbols can take

        def charge(least: float) -> None:
            budget("this p-value, if not more", math.log(max(least, 1)), 2 * len(pooled))

        charge(float(most[1]) ** 2 / 2)  # a first count from below, before an array of that length is made
        taken = np.arange(most[1] + 1)
        ways = np.maximum(np.minimum(self._caps[1], self._size - taken) - self._fewest(taken) + 1, 0)
        self._below = []
        for cap, reach in zip(self._caps[2:], most[2:], strict=True):
            charge(ways.sum(dtype=float))
            below = np.append(0, np.cumsum(ways))
            self._below.append(below)
            ways = below[np.minimum(taken[: reach + 1] + cap + 1, len(ways))] - below[: reach + 1]
        self.count = int(ways[0])
        charge(self.count)

    def _fewest(self, taken: np.ndarray) -> np.ndarray:
        """The least that the second commonest symbol must give."""
        return np.maximum(self._size - self._caps[0] - taken, 0)

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """The tables [2, |A|, ranks]."""
        row = np.zeros((len(self._pooled), len(ranks)), np.int32)
        taken = np.zeros_like(ranks)
        for symbol, below in zip(self._order[:1:-1], reversed(self._below), strict=True):
            place = below[taken] + ranks
            now = np.searchsorted(below, place, side="right") - 1
            row[symbol] = now - taken
            taken = now
            ranks = place - below[now]
        second = self._fewest(taken) + ranks
        row[self._order[1]] = second
        row[self._order[0]] = self._size - taken - second
        rows = [row, self._pooled[:, None] - row]
        return np.stack(rows if self._size == self._sizes[0] else rows[::-1], dtype=np.int32)


def _spans(starts: np.ndarray, first: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
    """The sources that have tables in this stretch of all of them, each from its one of `starts`; and their ranks."""
    for index in range(starts.searchsorted(first, "right") - 1, starts.searchsorted(stop)):
        yield index, np.arange(max(first, starts[index]), min(stop, starts[index + 1])) - starts[index]


def tail_sums(
    statistic: Bound,
    asked: Sequence[tuple[Tables, np.ndarray]],
    observed: Mapping[str, np.ndarray],
    thresholds: np.ndarray,
    blame: Blame,
) -> list[Estimate]:
    """For each source's tables and rows in `asked`, the chance that the statistic reaches each row's threshold.

    Most sources have few tables, so those of many share each unit of work.
    """
    listed = [tables for tables, _ in asked]
    starts = np.cumsum([0, *(tables.count for tables in listed)])

    def scored(spans: list[tuple[int, np.ndarray]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tables = np.concatenate([listed[index].at(ranks) for index, ranks in spans], axis=-1)
        owners = np.repeat([index for index, _ in spans], [len(ranks) for _, ranks in spans])
        values = scores(statistic, _samples(tables))
        with blame(asked[owners[np.isnan(values).argmax()]][1][0]):
            refuse_nan(statistic, values, _samples(tables))
        return tables, owners, values

    anywhere = np.unique(np.linspace(0, starts[-1] - 1, statistic.lanes).astype(np.int64))
    owners = starts.searchsorted(anywhere, "right") - 1
    chosen = np.unique(owners)[:: -(-len(asked) // MOST_WITNESSED)]
    tables, _, values = scored([(index, anywhere[owners == index] - starts[index]) for index in chosen])
    ties = Ties.witnessed(
        statistic, thresholds, [(values, among(_samples(tables))), (scores(statistic, observed), among(observed))]
    )

    # A source has a slot for its tables under all its thresholds, and one from each of those up to the next.
    stride = len(ties.cuts) + 1
    keys = [
        index * stride + 1 + ties.thresholds.searchsorted(thresholds[rows]) for index, (_, rows) in enumerate(asked)
    ]
    slot_keys = np.unique(np.concatenate([stride * np.arange(len(asked)), *keys]))
    means = np.stack([each.means for each in listed], axis=-1)
    unit = BLOCKS * statistic.lanes

    def weigh(number: int) -> np.ndarray:
        tables, owners, values = scored(list(_spans(starts, number * unit, min((number + 1) * unit, starts[-1]))))
        reached = ties.cuts.searchsorted(ties.settled(values, among(_samples(tables))), "right")
        slots = slot_keys.searchsorted(owners * stride + reached, "right") - 1
        log_weights = in_blocks(_log_weights, (tables, np.take(means, owners, axis=-1)), statistic.lanes)
        return log_sums(slots, log_weights, len(slot_keys))

    log_masses = functools.reduce(np.logaddexp, in_order(range(math.ceil(starts[-1] / unit)), weigh))
    ends = slot_keys.searchsorted(stride * np.arange(len(asked) + 1))
    answers = []
    for own, (first, stop) in zip(keys, itertools.pairwise(ends), strict=True):
        log_tails = log_sums_onwards(log_masses[first:stop])
        answers.append(Estimate.from_logs(log_tails[slot_keys[first:stop].searchsorted(own)] - log_tails[0]))
    return answers


def _samples(tables: np.ndarray) -> dict[str, np.ndarray]:
    return {"x": tables[0], "train0": tables[1]}
