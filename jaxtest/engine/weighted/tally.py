"""Weighted bins on the host: merging them, joining ties, and reading tails, the AUC and moments from them."""

from typing import Any, NamedTuple

import numpy as np

from jaxtest.engine.distributions import Points, in_gaps
from jaxtest.engine.ties import Ties
from jaxtest.results import Moments


def log_sums(places: np.ndarray, logs: np.ndarray, count: int) -> np.ndarray:
    """The log of the sum of exp(`logs`) at each of that many places."""
    peaks = np.full(count, -np.inf)
    np.maximum.at(peaks, places, logs)
    with np.errstate(divide="ignore"):
        return peaks + np.log(np.bincount(places, np.exp(logs - peaks[places]), count))


def log_sums_onwards(logs: np.ndarray) -> np.ndarray:
    """The log of the sum of exp(`logs`) from each place to the end of the last axis."""
    return np.logaddexp.accumulate(logs[..., ::-1], axis=-1)[..., ::-1]


class Tally(NamedTuple):
    """Ascending bins of values, `low` to `high` [bins], with the log of each kind of weight in them [kinds, bins]."""

    low: Any
    high: Any
    log_mass: Any

    @classmethod
    def empty(cls, kinds: int, bins: int) -> Tally:
        return cls(np.full(bins, np.inf), np.full(bins, -np.inf), np.full((kinds, bins), -np.inf))

    def add(self, other: Tally) -> Tally:
        """The sum of two tallies with one binning."""
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return Tally(low, high, np.logaddexp(self.log_mass, other.log_mass))

    def select(self, index: np.ndarray) -> Tally:
        return Tally(self.low[index], self.high[index], np.take(self.log_mass, index, axis=1))

    def occupied(self) -> Tally:
        return self.select(np.flatnonzero(self.log_mass.max(axis=0) > -np.inf))

    def join(self, apart: np.ndarray) -> Tally:
        """Neighbouring bins made one, except where `apart` [bins - 1] is true."""
        if apart.all():
            return self
        starts = np.flatnonzero(np.append(True, apart))
        high = self.high[np.append(starts[1:], len(self.high)) - 1]
        return Tally(self.low[starts], high, np.logaddexp.reduceat(self.log_mass, starts, axis=1))

    def mixed(self, ties: Ties) -> np.ndarray:
        """Whether each bin holds values that differ on paper."""
        return self.low < ties.tolerance.under(self.high)

    def needs_the_counts(self, ties: Ties) -> bool:
        """Whether a kernel's tally shows a NaN, in its last bin, or a value that may tie with a threshold."""
        has_nan = self.log_mass[:, -1].max() > -np.inf
        return has_nan or ties.any_in_doubt(np.sort(self.high[:-1]))

    def grouped(self, ties: Ties) -> Bins:
        """The occupied bins, joined wherever a tie may lie across two."""
        tally = self.occupied()
        is_cut = np.diff(ties.cuts.searchsorted(tally.low, "right")) > 0
        tally = tally.join(is_cut | (tally.high[:-1] < ties.tolerance.under(tally.low[1:])))
        return Bins(tally, tally.mixed(ties), ties.thresholds, ties.cuts)

    def tails(self) -> tuple[np.ndarray, np.ndarray]:
        """The log weight [kinds, bins + 1] below each bin, and from it up. Each is summed from its own end."""
        padded = np.pad(self.log_mass, ((0, 0), (1, 1)), constant_values=-np.inf)
        return np.logaddexp.accumulate(padded[:, :-1], axis=1), log_sums_onwards(padded[:, 1:])

    def probabilities(self, kinds: int = 2) -> np.ndarray:
        """The first kinds of weight [kinds, bins], each scaled to sum to 1."""
        mass = np.exp(self.log_mass[:kinds] - self.log_mass[:kinds].max(axis=1, keepdims=True))
        return mass / mass.sum(axis=1, keepdims=True)


class Bins(NamedTuple):
    """A finished tally, in which no tie lies across two bins, and no bin across the cut of a given threshold."""

    tally: Tally
    mixed: np.ndarray  # whether each bin holds values that differ on paper
    thresholds: np.ndarray  # those given, ascending
    cuts: np.ndarray  # what a bin must reach for each

    def points(self) -> tuple[Points, np.ndarray]:
        """A threshold in the gap under each bin, and those given; and the first bin that reaches each."""
        low = self.tally.low
        high = self.tally.high
        first_bins = np.flatnonzero(np.isfinite(low))
        thresholds = in_gaps(np.append(-np.inf, high)[first_bins], low[first_bins])
        is_clear = self.cuts.searchsorted(thresholds, "right") == self.thresholds.searchsorted(thresholds)
        first_bins = first_bins[is_clear]
        thresholds = thresholds[is_clear]
        extra, at = np.unique(np.append(self.thresholds, [-np.inf, np.inf]), return_index=True)
        places = thresholds.searchsorted(extra)
        first_bins = np.insert(first_bins, places, low.searchsorted(np.append(self.cuts, [-np.inf, np.inf])[at]))
        thresholds = np.insert(thresholds, places, extra)
        values_before = np.append(0, np.cumsum(1 + self.mixed))
        coarse = np.diff(values_before[first_bins], append=values_before[-1]) > 1
        return Points(thresholds, coarse), first_bins

    def auc(self) -> tuple[float, float]:
        """A bracket on the AUC from the first two kinds of weight. Its ends meet if every bin is a tie."""
        null, alternative = self.tally.probabilities()
        shared = null * alternative
        half_unknown = shared[self.mixed].sum() / 2
        middle = alternative[1:] @ np.cumsum(null[:-1]) + shared.sum() / 2
        return max(middle - half_unknown, 0.0), min(middle + half_unknown, 1.0)


class Summary(NamedTuple):
    """The weight, mean and variance of the finite values, or of several sets of them along the last axis."""

    mass: Any
    mean: Any
    variance: Any

    @classmethod
    def empty(cls, hypotheses: int) -> Summary:
        return cls(*np.zeros((3, hypotheses)))

    @classmethod
    def of(cls, tally: Tally) -> Summary:
        """From a tally with a single value in each bin."""
        finite = np.isfinite(tally.low)
        return cls(np.where(finite, tally.probabilities(), 0), np.where(finite, tally.low, 0), 0).pooled()

    def pooled(self) -> Summary:
        """The sets along the last axis as one, by the law of total variance."""
        mass = self.mass.sum(axis=-1)
        shares = self.mass / np.where(mass > 0, mass, 1)[..., None]
        with np.errstate(over="ignore", invalid="ignore"):  # a variance may well be past 1e308
            mean = (shares * self.mean).sum(axis=-1)
            gaps = self.mean - mean[..., None]
            return Summary(mass, mean, (shares * gaps * gaps + shares * self.variance).sum(axis=-1))

    def add(self, other: Summary) -> Summary:
        return Summary(*(np.stack(pair, axis=-1) for pair in zip(self, other, strict=True))).pooled()


def merge(done: tuple[Tally, Summary], more: tuple[Tally, Summary]) -> tuple[Tally, Summary]:
    """Two stretches of a run with one binning as one."""
    return done[0].add(more[0]), done[1].add(more[1])


def moments(tally: Tally, summary: Summary) -> list[Moments]:
    """Each hypothesis's moments, from a tally whose first kinds of weight are theirs."""

    def under(hypothesis: int, mass: np.ndarray) -> Moments:
        finite = summary.mass[hypothesis] > 0
        mean, variance = (float(field[hypothesis]) if finite else np.nan for field in summary[1:])
        return Moments(mean, variance, float(mass[tally.high == -np.inf].sum()), float(mass[tally.low == np.inf].sum()))

    return [under(hypothesis, mass) for hypothesis, mass in enumerate(tally.probabilities(len(summary.mass)))]
