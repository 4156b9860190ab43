"""One statistic's passes over its types: each value kept, or values in bins, with those at the levels opened."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np
from jax import Array, lax

from jaxtest.engine.devices import kernel
from jaxtest.engine.distributions import Points
from jaxtest.engine.exact import listing
from jaxtest.engine.exact.listing import Listing
from jaxtest.engine.exact.units import Stretches, Units
from jaxtest.engine.exact.walks import Positions, Types, Walk, chances, is_linear, step
from jaxtest.engine.job import Job
from jaxtest.engine.scoring import in_blocks, refuse_nan, scores
from jaxtest.engine.ties import Errors, Inputs, Ties, among
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.tabulation import tabulated
from jaxtest.engine.weighted import Binning, Bins, Running, Summary, Tally, merge, moments
from jaxtest.estimates import Estimate
from jaxtest.levels import is_within
from jaxtest.results import Moments
from jaxtest.tuning import CPU, ENOUGH_UNITS, UNITS_MULTIPLE

MAX_DISTINCT = 2**21  # up to about this many distinct values, each is kept
MOST_OPENED = 2**21  # and as many from the bins that hold the levels
NARROWER_BINS = 2**12  # that more than those are shared among
STEPS = 128  # types that a lane walks through in one unit of work, if their values are kept
BINNED_STEPS = 256  # and if only bins are, which cost as much to merge however few the types
MOST_LENGTHENING = 4  # a job with more than enough units makes them up to this many times longer
# The host finds where each lane starts, so on an accelerator each takes this many steps, or else there are fewer.
ACCELERATOR_STEPS = 2048
MOST_LISTED = 2**22  # types whose values the host holds at once
# Fewer bins stay in cache. More tighten the AUC's bracket, which matters only if the hypotheses overlap.
FEW_BINS, MANY_BINS = 2**13, 2**15
OVERLAP = 0.01  # how far the AUC must be from 0 and 1 for that
PILOT_BLOCKS = 8  # of types taken uniformly
BOUNDED_AT_ONCE = 2**16  # values whose rounding errors one thread works out
LARGEST = np.finfo(float).max


@dataclass(frozen=True)
class Enumerated:
    """A distribution from summing over types: the log probability under each of its `points`, and from each up."""

    method: ClassVar[str] = "exact"
    route: ClassVar[str] = "general"
    trials: ClassVar[int] = 0
    points: Points
    log_below: np.ndarray
    log_at_least: np.ndarray
    moments: Moments
    bins: Bins

    def at_least(self, thresholds: np.ndarray | None = None) -> Estimate:
        return Estimate.from_logs(self.log_at_least[self.points.places(thresholds)])

    def below(self, thresholds: np.ndarray | None = None) -> Estimate:
        return Estimate.from_logs(self.log_below[self.points.places(thresholds)])

    def p_values(self, thresholds: np.ndarray) -> Estimate:
        return self.at_least(thresholds)

    def auc(self, alternative: Enumerated) -> Estimate:
        """A bracket, whose ends meet if every bin holds one value."""
        low, high = self.bins.auc()
        return Estimate.from_values((low + high) / 2, low, high)


def _visit(
    bound: Bound, walks: dict[str, Walk], positions: Positions, live: Array
) -> tuple[Positions, tuple[Array, list[Array]]]:
    """The next positions, with the values and chances there. Stepping first lets XLA update positions in place."""
    positions = step(walks, positions, live)
    return positions, (bound.score({name: at.counts for name, at in positions.items()}), chances(walks, positions))


_advance = kernel(_visit)


@kernel
def _walk_into_bins(
    bound: Bound, walks: dict[str, Walk], starts: Positions, left: Array, binning: Binning
) -> tuple[Tally, Summary]:
    """One unit's tally and summary. Each lane has `left` types to visit."""

    def advance(taken: Array, carry: tuple[Positions, Running]) -> tuple[Positions, Running]:
        following, visited = _visit(bound, walks, carry[0], taken < left)
        return following, carry[1].add(binning, *visited)

    empty = Running.start(binning, 2, len(left), linear=is_linear(walks))
    return lax.fori_loop(np.int32(0), left.max(), advance, (starts, empty))[1].finish(binning)


_locate = kernel(lambda binning, values: binning.locate(values))


class Enumeration:
    """One statistic's passes over its types. The walks carry two hypotheses, so a single one is carried twice."""

    def __init__(self, job: Job, bound: Bound, stage: int, levels: tuple[float, ...]) -> None:
        self.job = job
        self.stage = stage
        self.levels = levels if job.whole_curve else ()
        self.span = job.span(stage)
        self.types = Types(job.model, bound.samples)
        self.count = self.types.count
        self.walks = self.types.walks()
        self.plain = bound
        if sources := job.model.multinomials(bound.samples):
            bound = tabulated(bound, sources, self.count, tails=True)
        self.bound = jax.device_put(bound)
        self.listed_units = Units(self.count, bound.lanes, STEPS)

    def distributions(self) -> list[Enumerated]:
        """Does the work."""
        bins, summary = self.every_value() if self.count <= MAX_DISTINCT else self.binned()
        points, first_bins = bins.points()
        below, above = bins.tally.tails()
        log_below = below[:, first_bins] - below[:, -1:]
        log_at_least = above[:, first_bins] - above[:, :1]
        found = zip(self.job.model.hypotheses, log_below, log_at_least, moments(bins.tally, summary), strict=False)
        return [Enumerated(points, lower, upper, each, bins) for _, lower, upper, each in found]

    def binned_units(self) -> Units:
        """The units of a pass whose values go into bins."""
        tuning = self.job.tuning
        if not tuning.on_cpu:
            lanes = tuning.lanes(self.plain.width, self.count / ACCELERATOR_STEPS)
            return Units(self.count, lanes, ACCELERATOR_STEPS).evened(1)
        units = self.listed_units._replace(steps=BINNED_STEPS)
        lengthening = min(max(units.number // ENOUGH_UNITS, 1), MOST_LENGTHENING)
        return units._replace(steps=BINNED_STEPS * lengthening).evened(UNITS_MULTIPLE)

    def values_in(self, stretches: Stretches, ties: Ties | None = None, edges: np.ndarray | None = None) -> Listing:
        """The distinct values of some types, settled by any `ties`. With `edges`, only those between a pair of them."""
        starts, left = stretches
        positions = self.types.positions(starts - 1)
        blocks = []
        for taken in range(left[0]):
            positions, block = _advance(self.bound, self.walks, positions, taken < left)
            blocks.append(block)
        values, log_probability = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
        found = Listing(values, (starts + np.arange(left[0])[:, None]).ravel(), log_probability)
        found = found.select(np.flatnonzero(log_probability.max(axis=0) > -np.inf))
        bad = found.select(np.flatnonzero(np.isnan(found.values))[:1])
        refuse_nan(self.bound, bad.values, self.types.at(bad.ranks))
        if ties is not None:
            found = found._replace(values=ties.settled(found.values, self.inputs(found)))
        return (found if edges is None else found.between(edges)).distinct()

    def inputs(self, found: Listing) -> Inputs:
        """The types behind listed values."""
        return lambda places: self.types.at(found.ranks[places])

    def tied(self, found: Listing, thresholds: np.ndarray) -> Tally:
        """A bin for each set of values that are equal on paper, going by each one's own rounding error."""
        errors = Errors(self.plain)
        places = np.array_split(np.arange(len(found.values)), len(found.values) // BOUNDED_AT_ONCE + 1)
        parts = self.job.map(
            len(places), lambda part: errors.of(found.values[places[part]], self.inputs(found), places[part])
        )
        return found.tied(np.concatenate(parts), thresholds)

    def every_value(self) -> tuple[Bins, Summary]:
        """A bin for each value that differs on paper."""
        units = self.listed_units

        def work(unit: int) -> Listing:
            return self.values_in(units.stretches(unit))

        found = self.job.fold(f"values{self.stage}", units.number, work, Listing.merged, listing.EMPTY, self.span)
        given = self.job.given
        tally = self.tied(found, given)
        return Bins(tally, np.zeros(len(tally.low), bool), given, given), Summary.of(found.tally())

    def binned(self) -> tuple[Bins, Summary]:
        """The values in bins, unless the bins mix values of which there seem to be few enough to keep."""
        pilots = self.pilot()
        ties = Ties.witnessed(self.plain, self.job.thresholds, pilots)
        null, alternative, anywhere = (np.sort(values[~np.isnan(values)]) for values, _ in pilots)
        auc = np.searchsorted(null, alternative).sum() / max(len(null) * len(alternative), 1)
        overlaps = len(self.job.model.hypotheses) > 1 and OVERLAP < auc < 1 - OVERLAP
        binning = Binning.fit([null, alternative], [anywhere], ties.cuts, MANY_BINS if overlaps else FEW_BINS)
        types = Types(self.job.model, self.bound.samples, logs=False)
        units = self.binned_units()
        walks = types.walks()
        tally, summary = self.job.fold(
            f"bins{self.stage}x{units.steps}",
            units.number,
            lambda unit: self.bins_in(binning, ties, types, walks, units.stretches(unit)),
            merge,
            (Tally.empty(2, binning.size), Summary.empty(2)),
            self.span,
        )
        bins = tally.grouped(ties)
        # Good and Turing: the share of types whose value the pilot missed is about the share that it met once.
        apart = np.concatenate([[True], anywhere[:-1] < ties.tolerance.under(anywhere[1:]), [True]])
        few = np.mean(apart[:-1] & apart[1:]) * self.count <= MAX_DISTINCT
        if few and bins.mixed.any() and self.job.whole_curve:
            return self.every_value()
        return self.opened_at_levels(bins, ties), summary

    def bins_in(
        self, binning: Binning, ties: Ties, types: Types, walks: dict[str, Walk], stretches: Stretches
    ) -> tuple[Tally, Summary]:
        """The values of some types, in bins."""
        starts, left = stretches
        tally, summary = jax.device_get(_walk_into_bins(self.bound, walks, types.positions(starts - 1), left, binning))
        if not tally.needs_the_counts(ties):
            return tally, summary
        if left.sum() > MOST_LISTED:
            return merge(*(self.bins_in(binning, ties, types, walks, half) for half in stretches.halves()))
        # The slow way, beside the counts, which decide the values in doubt and explain a NaN.
        found = self.values_in(stretches, ties)
        index = in_blocks(functools.partial(_locate, binning), found.values, self.plain.lanes)
        return found.in_bins(index, binning.size), summary

    def opened_at_levels(self, bins: Bins, ties: Ties) -> Bins:
        """`bins`, with a bin for each value in those where the false alarm passes one of the levels.

        Too many values to keep are first shared among narrower bins, of which one is opened in turn.
        """
        for attempt in itertools.count():
            tally = bins.tally
            above = tally.tails()[1][0]
            passed = [np.argmax(is_within(above - above[0], level)) - 1 for level in self.levels]
            chosen = np.unique([at for at in passed if at >= 0 and bins.mixed[at]]).astype(int)
            if not len(chosen):
                break
            # Another kernel may round otherwise, so each window reaches into the gaps around its bin.
            gaps = np.concatenate([[-np.inf], tally.high[:-1] / 2 + tally.low[1:] / 2, [np.inf]])
            gaps = gaps.clip(-LARGEST, LARGEST)
            edges = np.column_stack([gaps[chosen], gaps[chosen + 1]]).ravel()
            opened, mixed = self.between(edges, ties, f"levels{self.stage}-{attempt}")
            others = np.setdiff1d(np.arange(len(tally.low)), chosen)
            tally = Tally(*(np.concatenate(pair, axis=-1) for pair in zip(tally.select(others), opened, strict=True)))
            order = tally.low.argsort()
            bins = bins._replace(tally=tally.select(order), mixed=np.append(bins.mixed[others], mixed)[order])
        return bins

    def between(self, edges: np.ndarray, ties: Ties, stage: str) -> tuple[Tally, np.ndarray]:
        """Bins for the values between each pair of `edges`, and whether each is mixed: none is, if they can be kept."""
        units = self.listed_units.number

        def work(unit: int) -> Listing:
            return self.values_in(self.listed_units.stretches(unit), ties, edges)

        try:
            found = self.job.fold(stage, units, work, Listing.merged_up_to(MOST_OPENED), listing.EMPTY, self.span)
        except listing.TooMany as overflow:
            stride = math.ceil(len(overflow.values) / NARROWER_BINS)
            cuts = np.union1d(edges, ties.tolerance.under(overflow.values[::stride]))
        else:
            tally = self.tied(found, np.zeros(0))
            return tally, np.zeros(len(tally.low), bool)

        def binned(unit: int) -> Tally:
            found = work(unit)
            return found.in_bins(cuts.searchsorted(found.values, "right"), len(cuts) + 1)

        tally = self.job.fold(f"{stage}-bins", units, binned, Tally.add, Tally.empty(2, len(cuts) + 1), self.span)
        tally = tally.occupied()
        return tally, tally.mixed(ties)

    def pilot(self) -> list[tuple[np.ndarray, Inputs]]:
        """Values of draws under each hypothesis, and of types taken uniformly. They only shape the bins."""
        generator = np.random.default_rng(0)
        lanes = CPU.lanes(self.plain.width)  # the host draws and sorts them

        def draws(hypothesis: int) -> dict[str, np.ndarray]:
            return {sample: self.types.drawn(sample, generator, hypothesis, lanes) for sample in self.plain.samples}

        anywhere = self.types.at(np.sort(generator.integers(self.count, size=PILOT_BLOCKS * lanes)))
        return [(scores(self.bound, counts), among(counts)) for counts in (draws(0), draws(1), anywhere)]
