"""The weighted draws of one statistic, and the distributions that they give."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
lazy from scipy.special import ndtri

from jaxtest.engine.distributions import Points, never_zero
from jaxtest.engine.job import Job
from jaxtest.engine.rare_event import pilot
from jaxtest.engine.rare_event.drawing import draw
from jaxtest.engine.rare_event.intervals import KINDS, Side, audited_tails, falling_tail
from jaxtest.engine.rare_event.search import Tail
from jaxtest.engine.rare_event.shares import BASE_SHARE
from jaxtest.engine.rare_event.targets import Target
from jaxtest.engine.rare_event.weighing import Weighing, block_lanes
from jaxtest.engine.ties import Inputs, Ties
from jaxtest.engine.weighted import Binning, Bins, Summary, Tally, merge, moments
from jaxtest.estimates import Estimate
from jaxtest.results import Moments
from jaxtest.sampling.bits import Seed

BINS = 2**12
BLOCKS = 16  # in one unit of work
PILOT_SHARE = 0.25  # of the time, roughly, for the progress


@dataclasses.dataclass(frozen=True)
class Weighted:
    """A distribution from importance weights. `upper` and `lower` hold those on either side of each of its points."""

    method: ClassVar[str] = "rare_event"
    route: ClassVar[str] = "general"
    trials: int
    confidence: float
    points: Points
    upper: Side
    lower: Side
    moments: Moments
    bins: Bins

    @cached_property
    def _at_least(self) -> Estimate:
        return _sure_at_first(falling_tail(self.upper, self.lower, self.confidence))

    @cached_property
    def _below(self) -> Estimate:
        lower, upper = (Side(*(sums[::-1] for sums in side)) for side in (self.lower, self.upper))
        return _sure_at_first(falling_tail(lower, upper, self.confidence)[::-1])

    def at_least(self, thresholds: np.ndarray | None = None) -> Estimate:
        return self._at_least[self.points.places(thresholds)]

    def below(self, thresholds: np.ndarray | None = None) -> Estimate:
        return self._below[self.points.places(thresholds)]

    def p_values(self, thresholds: np.ndarray) -> Estimate:
        return never_zero(self.at_least(thresholds))

    def is_wide(self, upper: bool) -> np.ndarray:
        """At each point, whether that tail is not trusted."""
        return ~(self.upper if upper else self.lower).trusted()

    def auc(self, alternative: Weighted) -> Estimate:
        """The bins' bracket, widened by the delta method and by the heaviest weight, for overlap that no draw met."""
        low, high = self.bins.auc()
        auc = (low + high) / 2
        first, second = self.bins.tally.probabilities()
        # A draw's influence is the share of the other hypothesis's draws that it is rightly ordered with.
        influence = np.stack([1 - np.cumsum(second) + second / 2, np.cumsum(first) - first / 2]) - auc
        log_weights = self.bins.tally.log_mass[:2]
        log_squares = self.bins.tally.log_mass[2:4]
        log_sums = np.logaddexp.reduce(log_weights, axis=1)
        variance = (np.exp(log_squares - 2 * log_sums[:, None]) * influence**2).sum()
        heaviest = np.exp(-log_sums.min()) / BASE_SHARE
        z = ndtri((1 + self.confidence) / 2)
        margin = z * np.sqrt(variance) + z**2 * heaviest
        return Estimate.from_values(auc, max(low - margin, 0.0), min(high + margin, 1.0))


def _sure_at_first(error: Estimate) -> Estimate:
    """`error` with no doubt at the threshold -inf, where the rule always decides 1."""
    ends = (np.append(error.log_value[0], end[1:]) for end in (error.log_low, error.log_high))
    return Estimate.from_logs(error.log_value, *ends)


class Simulation:
    """Weighted draws for the first target's upper tail and the others' lower ones, from proposals fitted to them."""

    def __init__(self, job: Job, targets: Sequence[Target], trials: int, seed: int, levels: tuple[float, ...]) -> None:
        self.job = job
        self.trials = trials
        self.seed = seed
        self.unit = BLOCKS * block_lanes(targets[0], trials)
        statistic = targets[0].bound
        typical = job.map(len(targets), lambda index: _typical(targets[index], (seed, "typical", index)))
        tolerance = Ties.witnessed(statistic, job.thresholds, typical).tolerance
        goals = np.unique(tolerance.under(np.append(job.given, self._thresholds_at(levels, targets[0]))))
        goals = goals[goals > -np.inf]
        tails = [Tail(targets[0], 1, goals), *(Tail(each, -1, np.nextafter(-goals, np.inf)) for each in targets[1:])]
        self.fits = job.map(len(tails), lambda index: pilot.fit(tails[index], (seed, "pilot", index), trials))
        deep = [_deep(fit, (seed, "witnesses", index)) for index, fit in enumerate(self.fits)]
        self.ties = Ties.witnessed(statistic, job.thresholds, [*typical, *deep])
        heights = [fit.tail.sign * fit.heights for fit in self.fits]
        self.binning = Binning.fit([values for values, _ in typical], heights, self.ties.cuts, BINS)
        self.weighings = [
            Weighing(fit, self.ties, dataclasses.replace(self.binning, middles=self.binning.middles[[index]]), trials)
            for index, fit in enumerate(self.fits)
        ]

    def _thresholds_at(self, levels: tuple[float, ...], null: Target) -> np.ndarray:
        """Roughly where the false alarm is at each level, by a pilot of its own."""
        if not levels:
            return np.zeros(0)
        return pilot.fit(Tail(null, 1, np.zeros(0)), (self.seed, "levels"), self.trials).heights_at(levels)

    def distributions(self, stage: int, confidence: float) -> list[Weighted]:
        """Does the run. Its tally has a row for each kind of weight and each target, the targets running fastest."""
        count = len(self.fits)
        empty = Tally.empty(KINDS * count, self.binning.size), Summary.empty(count)
        span = self.job.span(stage, PILOT_SHARE)
        tally, summary = self.job.fold(f"weights{stage}", -(-self.trials // self.unit), self._work, merge, empty, span)
        bins = tally.grouped(self.ties)
        points, first_bins = bins.points()
        given = None if self.job.thresholds is None else points.thresholds.searchsorted(self.job.thresholds)
        below, above = audited_tails(bins.tally, self.fits, self.trials, first_bins, given)
        return [
            Weighted(
                self.trials, confidence, points, Side(*above[index::count]), Side(*below[index::count]), each, bins
            )
            for index, each in enumerate(moments(bins.tally, summary))
        ]

    def _work(self, unit: int) -> tuple[Tally, Summary]:
        trials = min(self.unit, self.trials - unit * self.unit)
        found = [weighing.tally((self.seed, index, unit), trials) for index, weighing in enumerate(self.weighings)]
        tallies, summaries = zip(*found, strict=True)
        lows, highs, masses = (np.stack(field, axis=-2) for field in zip(*tallies, strict=True))
        tally = Tally(lows.min(axis=0), highs.max(axis=0), masses.reshape(-1, masses.shape[-1]))
        return tally, Summary(*map(np.concatenate, zip(*summaries, strict=True)))


def _scored(target: Target, cells: np.ndarray, log_excess: np.ndarray) -> tuple[np.ndarray, Inputs]:
    """The values of those draws that are possible, and their counts."""
    possible = log_excess > -np.inf
    return target.values(cells, log_excess)[possible], target.inputs(cells[..., possible])


def _typical(target: Target, seed: Seed) -> tuple[np.ndarray, Inputs]:
    """Draws from the base law, which shape the bins and show how far ties lie apart."""
    cells = draw(target, seed, target.laws[None], target.lanes)
    return _scored(target, cells, target.log_excess(cells))


def _deep(fit: pilot.Fit, seed: Seed) -> tuple[np.ndarray, Inputs]:
    """Draws from a fitted proposal, which show the same in the tail."""
    cells, log_excess, _ = fit.proposal.sample(seed, fit.tail.target.lanes)
    return _scored(fit.tail.target, cells, log_excess)
