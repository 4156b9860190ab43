"""Ties: values that are equal on paper, and differ only by rounding.

A value reaches a threshold if it falls short by no more than its own rounding error, which `tracing.rounding` bounds.
That bound costs many times what the value does. So a run works it out for some pilot trials, the *witnesses*, and
after that only for the trials that the witnesses leave in doubt.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxtest.engine.scoring import scores
from jaxtest.engine.tracing import rounding
from jaxtest.engine.tracing.binding import Bound

type Inputs = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # which trials -> their counts [|A|, trials]

WITNESS_COUNTS = 2**14  # in one block of witnesses, over all symbols and samples
MOST_WITNESSES, FEWEST_WITNESSES = 1024, 8
DOUBT = 2**10  # a value is in doubt if it is within this many of the witnesses' errors under a threshold
LEAST_DOUBT = 2.0**-36  # or within this share of the threshold
FAR_RELATIVE = 2.0**-40  # the most relative error that is carried over to values beyond every witness
TINY = np.finfo(float).tiny  # XLA takes anything smaller for 0


def among(counts: Mapping[str, np.ndarray]) -> Inputs:
    """The `Inputs` of trials whose counts [|A|, trials] are at hand."""
    return lambda trials: {name: array[:, trials] for name, array in counts.items()}


class Errors:
    """Bounds on the rounding errors of one statistic's values."""

    def __init__(self, statistic: Bound) -> None:
        self._bound = statistic.error_bound()
        cells = statistic.program.shape[0] * len(statistic.program.inputs)
        self.lanes = 1 << int(np.clip(WITNESS_COUNTS // cells, FEWEST_WITNESSES, MOST_WITNESSES)).bit_length() - 1

    def of(self, values: np.ndarray, inputs: Inputs, trials: np.ndarray | None = None) -> np.ndarray:
        """The bound for each of `values`, which are those of these `trials`, or else of the first ones."""
        trials = np.arange(len(values)) if trials is None else trials
        step = 64 * self.lanes  # the counts of that many are held at a time
        parts = [scores(self._bound, inputs(trials[at : at + step]), self.lanes) for at in range(0, len(trials), step)]
        return rounding.absolute(np.concatenate([np.zeros(0), *parts]), values)


class Tolerance:
    """How far apart ties may lie at any value, going by the witnesses on either side of it.

    It places the engine's own thresholds between ties. The more precise of the two witnesses counts, so that one
    with a huge error merges nothing but itself.
    """

    def __init__(self, values: np.ndarray, errors: np.ndarray) -> None:
        if not (len(values) and values[0] <= 0 <= values[-1]):  # errors may shrink with the values, on the way to 0
            at = values.searchsorted(0)
            values, errors = np.insert(values, at, 0), np.insert(errors, at, 0)
        with np.errstate(over="ignore"):
            relative = np.divide(errors, np.abs(values), out=np.full(len(values), np.inf), where=values != 0)
        errors = np.pad(errors, 1, constant_values=np.inf)
        relative = np.pad(relative.clip(max=1), 1, constant_values=FAR_RELATIVE)
        self._values = values
        self._absolute = np.minimum(errors[:-1], errors[1:])
        self._relative = np.minimum(relative[:-1], relative[1:])

    def at(self, values: np.ndarray) -> np.ndarray:
        """The most that two ties at each of `values` differ by."""
        gap = self._values.searchsorted(values)
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        return np.maximum(self._absolute[gap], self._relative[gap] * sizes)

    def under(self, values: np.ndarray) -> np.ndarray:
        """Thresholds that each of `values` reaches, with all its ties."""
        with np.errstate(over="ignore"):
            return np.maximum(values - self.at(values), np.minimum(values, -np.finfo(float).max))

    def over(self, values: np.ndarray) -> np.ndarray:
        """Thresholds that neither each of `values` nor any of its ties reaches."""
        with np.errstate(over="ignore"):
            return np.nextafter(values + self.at(values).clip(min=TINY), np.inf)


def lifted(values: np.ndarray, errors: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """`values`, each raised to the highest of the ascending `thresholds` that it is within its error of."""
    with np.errstate(over="ignore"):
        highest = np.minimum(values + errors, np.finfo(float).max)
    reached = np.append(-np.inf, thresholds)[thresholds.searchsorted(highest, "right")]
    return np.maximum(values, reached)


def boundaries(values: np.ndarray, errors: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Whether each of the ascending `values`, from the second on, differs on paper from the one before.

    Ties are all within their errors of one number. A chain of neighbours that has no such number is broken at its
    widest links, so that a value with a large error cannot join two with small ones. No tie lies across a threshold.
    """
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        strain = np.nan_to_num(np.diff(values) / (errors[:-1] + errors[1:]), nan=0)  # over 1, and they are apart
        least, most = values - errors, values + errors
    apart = (strain > 1) | (np.diff(thresholds.searchsorted(values, "right")) > 0)
    while not apart.all():
        starts = np.flatnonzero(np.append(True, apart))
        is_chain = np.maximum.reduceat(least, starts) > np.minimum.reduceat(most, starts)
        if not is_chain.any():
            break
        widest = np.maximum.reduceat(np.append(np.where(apart, 0, strain), 0), starts)
        group = np.cumsum(apart)
        apart |= is_chain[group] & (strain >= widest[group] / 2)
    return apart


def witnesses_among(values: np.ndarray, thresholds: np.ndarray, count: int) -> np.ndarray:
    """About `count` trials with different finite `values`: from end to end, and just under each threshold."""
    distinct, trials = np.unique(values, return_index=True)
    finite = np.isfinite(distinct)
    distinct, trials = distinct[finite], trials[finite]
    if len(distinct) <= count:
        return trials
    nearest = np.unique(distinct.searchsorted(thresholds).clip(min=1) - 1)
    nearest = nearest[:: -(-2 * len(nearest) // count) or 1]
    spaced = np.linspace(0, len(distinct) - 1, count - len(nearest)).astype(int)
    return trials[np.union1d(spaced, nearest)]


class Ties:
    """How one statistic's values stand to the ascending `thresholds` that the user gave.

    A value reaches a threshold if it is at least that threshold's *cut*, once it has been `settled`. The cut lies
    under the threshold by the least error of the witnesses that it matters to. Values further under it are in doubt,
    as far as any witness's error could reach many times over, and `settled` goes by their own errors.
    """

    def __init__(self, errors: Errors, thresholds: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> None:
        """From the witnesses' `values`, and the `bounds` on their errors."""
        order = values.argsort()
        values, bounds = values[order], bounds[order]
        self.errors, self.thresholds = errors, thresholds
        self.tolerance = Tolerance(values, bounds)
        self.cuts = self._doubts = thresholds
        if len(thresholds):
            with np.errstate(over="ignore", invalid="ignore"):
                doubts = np.where(np.isinf(thresholds), thresholds, thresholds - _doubt(thresholds, values, bounds))
            self._doubts = np.minimum.accumulate(doubts[::-1])[::-1]
            self.cuts = _cuts(thresholds, self._doubts, values, bounds)

    @classmethod
    def witnessed(
        cls, statistic: Bound, thresholds: np.ndarray | None, pilots: Sequence[tuple[np.ndarray, Inputs]]
    ) -> Self:
        """With witnesses from each of some `pilots`: the values of some trials, and their inputs."""
        errors = Errors(statistic)
        thresholds = np.zeros(0) if thresholds is None else np.unique(thresholds)
        values, counts = [], []
        for pilot, inputs in pilots:
            chosen = witnesses_among(pilot, thresholds, max(errors.lanes // len(pilots), 2))
            if len(chosen):
                values.append(pilot[chosen])
                counts.append(inputs(chosen))
        together = np.concatenate([np.zeros(0), *values])
        joined = {name: np.concatenate([each[name] for each in counts], axis=1) for name in counts[0]} if counts else {}
        return cls(errors, thresholds, together, errors.of(together, among(joined)))

    def in_doubt(self, values: np.ndarray) -> np.ndarray:
        """Whether only its own error can say which thresholds each value reaches."""
        if len(self.cuts) == 1:
            return (self._doubts[0] <= values) & (values < self.cuts[0])
        return self._doubts.searchsorted(values, "right") > self.cuts.searchsorted(values, "right")

    def any_in_doubt(self, ordered: Any) -> bool:
        """The same for any of some sorted values, on the host or on a device."""
        return bool(len(self.cuts)) and bool(
            (ordered.searchsorted(self._doubts) < ordered.searchsorted(self.cuts)).any()
        )

    def settled(self, values: np.ndarray, inputs: Inputs) -> np.ndarray:
        """`values`, with those in doubt raised to any threshold that they are within their own errors of."""
        doubtful = np.flatnonzero(self.in_doubt(values)) if len(self.cuts) else ()
        if not len(doubtful):
            return values
        distinct, first, which = np.unique(values[doubtful], return_index=True, return_inverse=True)
        errors = self.errors.of(distinct, inputs, doubtful[first])
        values = values.copy()
        values[doubtful] = lifted(distinct, errors, self.thresholds)[which]
        return values


def _doubt(thresholds: np.ndarray, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """How far under each threshold a value is in doubt. Witnesses larger than the threshold count in proportion."""
    sizes = np.abs(thresholds)
    order = np.abs(values).argsort()
    witnesses, errors = np.abs(values[order]), errors[order]
    smaller = witnesses.searchsorted(sizes, "right")
    # The next larger one counts in full, since an error need not shrink with the value.
    absolute = np.maximum.accumulate(np.concatenate([[0], errors, [0]]))[smaller + 1]
    relative = np.maximum.accumulate(np.append(errors / witnesses.clip(min=TINY), 0)[::-1])[::-1][smaller]
    return np.maximum(DOUBT * np.maximum(absolute, relative * sizes), LEAST_DOUBT * sizes)


def _cuts(thresholds: np.ndarray, doubts: np.ndarray, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    cuts = thresholds.copy()
    firsts, ends = values.searchsorted(doubts), values.searchsorted(thresholds)
    for index in np.flatnonzero(firsts < ends):
        near = slice(firsts[index], ends[index])
        if np.all(values[near] + errors[near] >= thresholds[index]):
            cuts[index] -= errors[near].min()
    cuts[1:] = np.maximum(cuts[1:], np.nextafter(thresholds[:-1], np.inf))
    return cuts
