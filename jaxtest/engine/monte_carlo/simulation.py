"""A run of fixed length: a pilot chooses the cuts, and the rest of the trials stream through a tally."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxtest.engine.distributions import Points, in_gaps
from jaxtest.engine.job import Job, Span
from jaxtest.engine.monte_carlo import repeats, tally, thresholds
from jaxtest.engine.monte_carlo.histogram import Histograms
from jaxtest.engine.monte_carlo.tally import Counted, Tally
from jaxtest.engine.monte_carlo.trials import Trials, short_rows
from jaxtest.engine.ties import Ties
from jaxtest.engine.tracing.bound import Bound
from jaxtest.sampling.bits import Seed
from jaxtest.tuning import ENOUGH_UNITS, UNITS_MULTIPLE, even_share

REFINEMENTS = 2  # further passes, for a statistic whose pilot misled the choice of cuts
LEAST_PILOT, MOST_PILOT = 2**17, 2**21  # trials
PILOT_PER_ROOT = 64  # times √trials, in between: several for each cut
# A CPU's unit of work is long enough to outweigh looking up the cuts, but under a second's work and 16 MB of values.
UNIT_VALUES, MOST_UNIT_VALUES, UNIT_PER_ROOT = 2**18, 2**21, 256
LEAST_UNIT_COUNTS, MOST_UNIT_COUNTS = 2**16, 2**27
ACCELERATOR_BLOCKS = 128  # in one of an accelerator's units, whose trials an int32 must still count
# A tie that holds this many of the run's trials for each of the pilot's shows twice in the pilot, all but surely.
SURELY_SEEN = 16
LATTICE_SHARE = 0.1  # of a pilot's values repeat, where a statistic surely has ties

type Pilots = list[np.ndarray]  # one statistic's first values under each hypothesis, sorted


class Cuts(NamedTuple):
    """What one statistic's values are counted between."""

    at: np.ndarray  # ascending
    ties: Ties
    unseen_ties: float  # how many equal values a bin may hold without the pilot having seen two of them

    @staticmethod
    def chosen(pilots: Pilots, count: int, ties: Ties) -> Cuts:
        """Cuts that resolve the curve of a run of `count` trials."""
        size = len(pilots[0])
        repeated = max(np.count_nonzero(np.isfinite(values[1:]) & (values[1:] == values[:-1])) for values in pilots)
        unseen_ties = SURELY_SEEN * count / size * min(1, repeated / size / LATTICE_SHARE)
        return Cuts(thresholds.ALWAYS, ties, unseen_ties).including(thresholds.choose(pilots, count, ties.tolerance))

    @property
    def holds_one_value(self) -> np.ndarray:
        """For the bin from each cut to the next, whether all in it are ties."""
        return thresholds.holds_one_value(self.at, self.ties.tolerance)

    def including(self, chosen: np.ndarray) -> Cuts:
        """With the cuts of the user's thresholds, and those `chosen` that lie clear of them, in place of its own."""
        given = self.ties.thresholds
        cuts = self.ties.cuts
        if not len(given):
            return self._replace(at=chosen)
        is_clear = cuts.searchsorted(chosen) == given.searchsorted(chosen)
        return self._replace(at=np.union1d(np.append(chosen[is_clear], thresholds.ALWAYS), cuts))

    def refined(self, tallies: list[Tally], count: int) -> Cuts | None:
        """Finer cuts, if some bin holds too much."""
        counts = tally.bin_counts(tallies, count)
        bins = np.flatnonzero(thresholds.too_coarse(counts, self.unseen_ties) & ~self.holds_one_value)
        if not bins.size:
            return None
        extremes = np.array([each.extremes for each in tallies])
        return self.including(thresholds.refine(self.at, bins, counts, extremes, self.ties.tolerance))

    def points(self, counts: np.ndarray, one_value: np.ndarray) -> tuple[Points, np.ndarray]:
        """A threshold in the gap under each bin that holds any of the `counts`, and those given; and their cuts."""
        occupied = counts.sum(axis=0) > 0
        given = self.at.searchsorted(self.ties.cuts)
        is_kept = occupied.copy()
        is_kept[np.append(given, [0, -1])] = True
        kept = np.flatnonzero(is_kept)
        shown = in_gaps(self.at[np.append(0, kept[:-1] + 1)], self.at[kept])
        shown[kept.searchsorted(given)] = self.ties.thresholds
        return Points(shown, (occupied & ~one_value)[kept]), kept


def _units(trials: Trials, first: int, stop: int) -> range:
    """Where each unit of work starts. The size depends on the job alone, so threads and devices change nothing."""
    if not trials.tuning.on_cpu:
        return range(first, stop, ACCELERATOR_BLOCKS * trials.block)
    longest = max(UNIT_VALUES, UNIT_PER_ROOT * math.isqrt(stop))
    longest = min(longest, MOST_UNIT_COUNTS // trials.width, MOST_UNIT_VALUES)
    wanted = max((stop - first) // ENOUGH_UNITS, LEAST_UNIT_COUNTS // trials.width)
    size = max(min(longest, wanted), trials.block)
    tiles = max(math.ceil((stop - first) / trials.tile), 1)
    multiple = UNITS_MULTIPLE if stop - first >= ENOUGH_UNITS * size else 1
    return range(first, stop, even_share(tiles, math.ceil(size / trials.tile), multiple) * trials.tile)


def _unit(units: range, index: int) -> range:
    """The trials in one of the `units`."""
    return range(units[index], min(units[index] + units.step, units.stop))


@dataclass(frozen=True)
class Run:
    """The first `count` trials of the random stream `seed`, for every statistic of a job."""

    job: Job
    count: int
    seed: Seed
    confidence: float

    @property
    def _pilot_size(self) -> int:
        return min(max(LEAST_PILOT, PILOT_PER_ROOT * math.isqrt(self.count)), MOST_PILOT, self.count)

    def distributions(self, stage: str, span: Span) -> dict[str, list[Counted]]:
        """Does the run."""
        groups = self._groups()
        found: dict[str, list[Counted]] = {}
        ends = np.linspace(*span, len(groups) + 1).tolist()
        for index, ((rows, kind), statistics) in enumerate(groups.items()):
            trials = kind(self.job, statistics, rows, self.seed, self.count, self._pilot_size)
            found |= self._stream(trials, f"{stage}-{index}", (ends[index], ends[index + 1]))
        return {name: found[name] for name in self.job.statistics}

    def again(self) -> list[Trials]:
        """The run's trials, for going through them in order: one `Trials` for each group of statistics."""
        groups = self._groups().items()
        return [Trials(self.job, each, rows, self.seed, self.count, self._pilot_size) for (rows, _), each in groups]

    def _groups(self) -> dict[tuple[int | None, type[Trials]], dict[str, Bound]]:
        """Statistics that take their trials in the same form share the draws."""
        model = self.job.model
        groups: dict[tuple[int | None, type[Trials]], dict[str, Bound]] = {}
        for name, bound in self.job.statistics.items():
            rows = short_rows(model, bound)
            groups.setdefault((rows, repeats.kind_for(model, bound, rows, self.count)), {})[name] = bound
        return groups

    def _stream(self, trials: Trials, stage: str, span: Span) -> dict[str, list[Counted]]:
        size = self._pilot_size
        if trials.tuning.on_cpu:
            size += -size % trials.block  # the rest of the last block is drawn anyway
        middle = span[0] + (span[1] - span[0]) * min(1, size / self.count)
        pilots = self._pilots(trials, min(size, self.count), f"{stage}-pilot", (span[0], middle))
        cuts = [self._first_cuts(each, ties) for each, ties in zip(pilots, trials.ties.values(), strict=True)]
        for attempt in range(REFINEMENTS + 1):
            tallies = self._tallies(trials, pilots, cuts, f"{stage}-pass{attempt}", (middle, span[1]))
            if self.count <= size or attempt == REFINEMENTS or not self.job.whole_curve:
                break
            finer = [each.refined(found, self.count) for each, found in zip(cuts, tallies, strict=True)]
            if not any(finer):
                break
            cuts = [new or old for new, old in zip(finer, cuts, strict=True)]
        named = zip(trials.whole.items(), cuts, tallies, strict=True)
        return {name: self._counted(bound, each, found) for (name, bound), each, found in named}

    def _first_cuts(self, pilots: Pilots, ties: Ties) -> Cuts:
        if self.job.whole_curve:
            return Cuts.chosen(pilots, self.count, ties)
        return Cuts(thresholds.ALWAYS, ties, 0).including(thresholds.ALWAYS)

    def _pilots(self, trials: Trials, count: int, stage: str, span: Span) -> list[Pilots]:
        """Each statistic's first `count` values."""
        units = _units(trials, 0, count)

        def work(unit: int) -> list[Pilots]:
            return list(trials.scores(_unit(units, unit)).values())

        def join(first: list[Pilots], second: list[Pilots]) -> list[Pilots]:
            return jax.tree.map(np.append, first, second)

        empty = [[np.empty(0)] * len(self.job.model.hypotheses)] * len(trials.statistics)
        pilots = self.job.fold(stage, len(units), work, join, empty, span)
        if len(units) == 1:  # each unit is sorted
            return pilots
        arrays, structure = jax.tree.flatten(pilots)
        return jax.tree.unflatten(structure, self.job.map(len(arrays), lambda index: np.sort(arrays[index]), count))

    def _tallies(
        self, trials: Trials, pilots: list[Pilots], cuts: list[Cuts], stage: str, span: Span
    ) -> list[list[Tally]]:
        """Each statistic's tallies of all the trials, the pilot's included, under each hypothesis."""
        units = _units(trials, len(pilots[0][0]), self.count)
        edges = [each.at for each in cuts]
        histograms = Histograms(trials, edges, pilots) if units and not trials.tuning.on_cpu else None

        def summarised(scores: list[Pilots]) -> list[list[Tally]]:
            return [[tally.summarise(values, at) for values in own] for own, at in zip(scores, edges, strict=True)]

        def work(unit: int) -> list[list[Tally]]:
            numbers = _unit(units, unit)
            return histograms.tallies(numbers) if histograms else summarised(list(trials.scores(numbers).values()))

        def merge(first: list[list[Tally]], second: list[list[Tally]]) -> list[list[Tally]]:
            return [list(map(tally.merge, *pair, strict=True)) for pair in zip(first, second, strict=True)]

        return self.job.fold(stage, len(units), work, merge, summarised(pilots), span)

    def _counted(self, statistic: Bound, cuts: Cuts, tallies: list[Tally]) -> list[Counted]:
        one_value = cuts.holds_one_value
        points, kept = cuts.points(tally.bin_counts(tallies, self.count), one_value)
        paired = any(map(self.job.model.is_shared, statistic.samples))
        return [Counted(each, self.count, self.confidence, points, kept, one_value, paired) for each in tallies]
