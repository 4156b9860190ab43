"""Plain simulation: a pilot chooses the thresholds, and the rest of the trials stream through a tally."""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtest.checks import MAX_TRIALS, as_count, as_probability
from jaxtest.engine import devices, repeats, tally, thresholds
from jaxtest.engine.job import Job
from jaxtest.engine.ties import Ties
from jaxtest.engine.tracing.binding import Bound
from jaxtest.engine.trials import Trials, short_rows
from jaxtest.results import Estimate, Result

REFINEMENTS = 2  # further passes, for a statistic whose pilot misled the choice of thresholds
LEVEL_MARGIN = 1.3  # on the trials that a level's interval seems to need, since its width is itself a noisy figure
GROWTH = 16  # the most that a run grows by at a time, if its interval at a level was too wide
type Pair = tuple[tally.Tally, tally.Tally]


class Grid(NamedTuple):
    """What one statistic's values are counted between, and what its pilot showed."""

    cuts: np.ndarray  # ascending
    ties: Ties
    blind: float  # how many equal values a bin may hold without the pilot having seen two of them

    @property
    def holds_one_value(self) -> np.ndarray:
        """For the bin from each cut to the next, whether all in it are ties."""
        return thresholds.holds_one_value(self.cuts, self.ties.tolerance)

    def with_cuts(self, chosen: np.ndarray) -> Grid:
        """With the cuts of the user's thresholds, and those `chosen` that lie clear of them."""
        given, cuts = self.ties.thresholds, self.ties.cuts
        is_clear = cuts.searchsorted(chosen) == given.searchsorted(chosen)
        return self._replace(cuts=np.union1d(np.append(chosen[is_clear], thresholds.ALWAYS), cuts))


def _units(trials: Trials, first: int, stop: int) -> range:
    """Where each unit of work starts. The size depends on the job alone, so threads and devices change nothing."""
    if trials.on_cpu:
        # Long enough to outweigh looking up the thresholds, but under a second's work and 16 MB of values.
        longest = min(max(2**18, 256 * math.isqrt(stop)), 2**27 // trials.width, 2**21)
        size = max(min(longest, max((stop - first) // 16, 2**16 // trials.width)), trials.block)
        units = -(-(stop - first) // size)
        size = -(-(stop - first) // max(1, units - units % 4 if units > 16 else units))  # so that threads end together
    else:
        size = min(devices.block_size() // 4, 64 * trials.block)
    return range(first, stop, max(1, -(-size // trials.grain)) * trials.grain)


def _unit(units: range, index: int) -> range:
    """The trials in one of the `units`."""
    return range(units[index], min(units[index] + units.step, units.stop))


def _pilot(job: Job, trials: Trials, count: int, stage: str, span: tuple[float, float]) -> list[tuple[Any, ...]]:
    """Each statistic's first `count` values under both hypotheses, sorted."""
    units = _units(trials, 0, count)

    def work(unit: int) -> list[Any]:
        return jax.device_get(list(trials.scores(_unit(units, unit)).values()))

    def join(a: list[Any], b: list[Any]) -> list[Any]:
        return jax.tree.map(np.append, a, b)

    pairs = job.fold(stage, len(units), work, join, [(np.empty(0), np.empty(0))] * len(trials.statistics), span)
    each = job.map(2 * len(pairs), lambda index: np.sort(pairs[index // 2][index % 2]), count)
    return list(zip(each[::2], each[1::2], strict=True))


def _grid(pilots: tuple[Any, ...], count: int, ties: Ties) -> Grid:
    repeated = max(np.count_nonzero(np.isfinite(values[1:]) & (values[1:] == values[:-1])) for values in pilots)
    blind = 16 * count / len(pilots[0]) * min(1, 10 * repeated / len(pilots[0]))
    grid = Grid(thresholds.choose(pilots, count, ties.tolerance), ties, blind)
    return grid.with_cuts(grid.cuts) if len(ties.cuts) else grid


def _tallies(
    job: Job, trials: Trials, pilots: list[Any], grids: list[Grid], count: int, stage: str, span: tuple[float, float]
) -> list[Pair]:
    """Each statistic's tallies of all `count` trials, the pilot's included."""
    units, cuts = _units(trials, len(pilots[0][0]), count), [grid.cuts for grid in grids]

    def summarise(values: Any, at: np.ndarray) -> tally.Tally:
        if isinstance(values, np.ndarray):
            return tally.summarise(values, at)
        padded = np.pad(at, (0, (1 << len(at).bit_length()) - len(at)), mode="edge")  # few shapes to compile
        found = tally.summarise(values, padded)
        return found._replace(below=found.below[: len(at)])

    def work(unit: int) -> list[Any]:
        scores = trials.scores(_unit(units, unit)).values()
        return [tuple(summarise(values, at) for values in pair) for pair, at in zip(scores, cuts, strict=True)]

    def merge(a: list[Any], b: list[Any]) -> list[Any]:
        return [tuple(map(tally.merge, *pairs, strict=True)) for pairs in zip(a, b, strict=True)]

    start = [tuple(tally.summarise(values, at) for values in pair) for pair, at in zip(pilots, cuts, strict=True)]
    if not isinstance(trials, repeats.FewTypes) or not units:
        return job.fold(stage, len(units), work, merge, start, span)
    add = functools.partial(jax.tree.map, np.add)
    hits = job.fold(stage, len(units), lambda unit: trials.hits(_unit(units, unit)), add, trials.no_hits(), span)
    pairs = zip(trials.values(hits), cuts, strict=True)
    return merge(start, [[tally.of_repeats(*each, at) for each in pair] for pair, at in pairs])


def _refined(grid: Grid, pair: Pair, count: int) -> Grid | None:
    """A finer grid, if some bin holds too much."""
    counts = tally.bin_counts(pair, count)
    bins = np.flatnonzero(thresholds.too_coarse(counts, grid.blind) & ~grid.holds_one_value)
    if not bins.size:
        return None
    extremes = np.array([each.extremes for each in pair])
    return grid.with_cuts(thresholds.refine(grid.cuts, bins, counts, extremes, grid.ties.tolerance))


@dataclass(frozen=True)
class MonteCarlo:
    """Simulate `trials` trials under each hypothesis. Errors come with Clopper-Pearson intervals.

    All statistics are scored on the same trials, and the hypotheses share each trial's training data.
    A `seed` gives the same result whatever the number of threads or devices.

    With a `width`, `trials` is only a cap. The run is then as long as it takes for the intervals of both errors to
    be that narrow (that fraction of the value, if `relative`), at the false-alarm `levels`, or else at the
    thresholds given to `evaluate`, or else everywhere. Separate, shorter runs plan that length, so the intervals
    are as valid as those of a fixed one. If one at a level still comes out too wide, the run is made longer.
    """

    trials: int
    seed: int = 0
    _: KW_ONLY
    confidence: float = 0.95
    width: float | None = None
    relative: bool = False
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            trials=as_count("trials", self.trials, least=1, limit=MAX_TRIALS),
            seed=as_count("seed", self.seed, least=0, limit=math.inf),
            confidence=as_probability("confidence", self.confidence),
            width=None if self.width is None else as_probability("width", self.width),
            levels=tuple(as_probability("levels", level) for level in np.atleast_1d(self.levels)),
        )
        if self.width is None and (self.relative or self.levels):
            raise ValueError("relative and levels say where a width applies, so they need a width")

    def run(self, job: Job) -> dict[str, Result]:
        """A result for each of the job's statistics."""
        count = self.planned(lambda trials, label: self._errors(self.simulate(job, trials, label, 0.0)))
        results = self.simulate(job, count)
        # Where a level lies close to a step of the false alarm, no shorter run shows how long its interval stays wide.
        while self.levels and count < self.trials and (excess := self._excess(self._errors(results))) > 1:
            count = math.ceil(min(count * np.clip(LEVEL_MARGIN * excess**2, 2, GROWTH), self.trials))
            results = self.simulate(job, count, stage=f"longer{count}")
        return results

    def _errors(self, results: dict[str, Result]) -> list[Estimate]:
        """The errors that the `width` applies to. At a level that is not resolved, nothing is known."""
        if not all(result.resolves(level) for result in results.values() for level in self.levels):
            return [Estimate.from_values(0, 0, np.inf)]
        points: list[Any] = [result.at_false_alarm(level) for result in results.values() for level in self.levels]
        return [error for point in points or results.values() for error in (point.false_alarm, point.miss)]

    def _excess(self, errors: list[Estimate]) -> float:
        """How many times too wide the widest of these single intervals is."""
        with np.errstate(divide="ignore"):
            return (
                max((error.high - error.low) / (error.value if self.relative else 1) for error in errors) / self.width
            )

    def planned(self, simulate: Callable[[int, str], list[Estimate]]) -> int:
        """The trials to run. For a `width`, `simulate(trials, label)` gives the errors of runs that are put aside."""
        if self.width is None:
            return self.trials
        z, count = NormalDist().inv_cdf((1 + self.confidence) / 2), 2**12

        def needed(p: np.ndarray) -> float:
            # A Clopper-Pearson interval is at most 2z √(p(1 - p)/T) + 3.7/T wide; solved for T.
            with np.errstate(divide="ignore", invalid="ignore"):
                goal, normal, rest = self.width * np.where(self.relative, p, 1), z * np.sqrt(p * (1 - p)), z * z
                return np.nan_to_num(((normal + np.sqrt(normal**2 + goal * rest)) / goal) ** 2, nan=np.inf).max()

        most = math.inf if self.relative or self.levels else needed(np.array(0.5))
        while 8 * count < min(most, self.trials):
            errors = simulate(count, f"plan{count}")
            value = np.concatenate([np.ravel(error.value) for error in errors])
            # Four standard errors to the costly side, so that the width is very seldom missed.
            slack = 4 * np.sqrt(value * (1 - value) / count) + 8 / count
            low, high = (value - slack).clip(min=0), (value + slack).clip(max=1)
            most = 1.05 * needed(low if self.relative else np.clip(0.5, low, high))
            if self.levels:  # the threshold scatters too, and that width also falls as 1 / √trials
                most = max(most, LEVEL_MARGIN * count * self._excess(errors) ** 2)
            count *= 4
        return math.ceil(min(most, self.trials))

    def simulate(
        self, job: Job, count: int, label: str = "run", share: float = 1.0, stage: str = ""
    ) -> dict[str, Result]:
        """The results of the first `count` trials of the stream `label`, which make this `share` of the progress.

        Their tallies are checkpointed under `stage`, or else under the label.
        """
        groups: dict[tuple[int | None, type[Trials]], dict[str, Bound]] = {}
        for name, bound in job.statistics.items():
            rows = short_rows(job.problem, bound)
            groups.setdefault((rows, repeats.kind_for(job.problem, bound, rows, count)), {})[name] = bound
        results: dict[str, Result] = {}
        for index, ((rows, kind), statistics) in enumerate(groups.items()):
            trials = kind(job, statistics, rows, (self.seed, label), count)
            span = share * index / len(groups), share * (index + 1) / len(groups)
            results |= self._stream(job, trials, count, f"{stage or label}-{index}", span)
        return {name: results[name] for name in job.statistics}

    def _stream(self, job: Job, trials: Trials, count: int, stage: str, span: tuple[float, float]) -> dict[str, Result]:
        size = min(max(2**17, 64 * math.isqrt(count)), 2**21)
        size += -size % trials.block if trials.on_cpu else 0  # the rest of the last block is drawn anyway
        middle = span[0] + (span[1] - span[0]) * min(1, size / count)
        pilots = _pilot(job, trials, min(size, count), f"{stage}-pilot", (span[0], middle))
        grids = [_grid(pair, count, ties) for pair, ties in zip(pilots, trials.ties.values(), strict=True)]
        for attempt in range(REFINEMENTS + 1):
            pairs = _tallies(job, trials, pilots, grids, count, f"{stage}-pass{attempt}", (middle, span[1]))
            if count <= size or attempt == REFINEMENTS:
                break
            finer = [_refined(grid, pair, count) for grid, pair in zip(grids, pairs, strict=True)]
            if not any(finer):
                break
            grids = [new or old for new, old in zip(finer, grids, strict=True)]
        named = zip(trials.statistics.items(), grids, pairs, strict=True)
        return {name: self._result(job, bound, grid, pair, count) for (name, bound), grid, pair in named}

    def _result(self, job: Job, statistic: Bound, grid: Grid, pair: Pair, count: int) -> Result:
        counts, one_value = tally.bin_counts(pair, count), grid.holds_one_value
        occupied = counts.sum(axis=0) > 0
        asked = grid.cuts.searchsorted(grid.ties.cuts)
        kept = occupied.copy()
        kept[np.append(asked, [0, -1])] = True
        at = np.flatnonzero(kept)
        shown = thresholds.in_gaps(grid.cuts[np.append(0, at[:-1] + 1)], grid.cuts[at])
        shown[at.searchsorted(asked)] = grid.ties.thresholds
        curve = tally.curve(pair, shown, at, count, self.confidence)
        reported = None if job.thresholds is None else shown.searchsorted(job.thresholds)
        auc = tally.auc(counts, one_value, statistic.samples != ("x",), self.confidence)
        moments = tally.moments(pair[0], count), tally.moments(pair[1], count)
        return Result(job.problem, "monte_carlo", count, curve, reported, auc, moments, (occupied & ~one_value)[at])
