"""Error probabilities by summing over every type."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping

import jax
import numpy as np
from jax import Array, lax

from jaxtest.checks import MAX_TRIALS, as_count, as_probability
from jaxtest.engine import listing
from jaxtest.engine.devices import kernel
from jaxtest.engine.enumeration import Positions, Types, Walk, chances, is_shallow, sample_laws, step
from jaxtest.engine.job import Job
from jaxtest.engine.listing import Listing
from jaxtest.engine.scoring import in_blocks, lanes_for, refuse_nan, scores
from jaxtest.engine.ties import Errors, Inputs, Ties, among
from jaxtest.engine.tracing.binding import Bound
from jaxtest.engine.tracing.tabulation import tabulated
from jaxtest.engine.weighted import Bins, Grid, Running, Summary, Tally, merge, moments
from jaxtest.levels import is_within
from jaxtest.problem import Problem
from jaxtest.results import Curve, Estimate, Result

MAX_DISTINCT = 2**21  # up to about this many distinct values, each is kept
MOST_OPENED = 2**21  # and as many from the bins that hold the levels
LARGEST = np.finfo(float).max
STEPS = 128  # types that a lane walks through in one unit of work, if their values are kept
BINNED_STEPS = 256  # and if only bins are, which cost as much to merge however few the types
PILOT_BLOCKS = 8
CELLS_PER_TYPE = 64  # a type with more counts than this is charged to the budget as several


@dataclasses.dataclass(frozen=True)
class Exact:
    """Sum the multinomial probabilities of all types of the samples that a statistic names.

        false alarm = Σ P0(x) P0(train0) P1(train1) 1{statistic ≥ threshold}

    and likewise for the miss. A sample of size n has C(n + |A| - 1, n) types (thesis, section 2.2). The sums
    are kept as logs, so `log_value` is right far below 1e-308. Up to about two million distinct values, the
    curve has a point for each and the AUC is exact. Past that it has some thousands of points, each still
    exact, and the AUC's `low` and `high` bracket it.

    Args:
        budget: the most types to enumerate for one statistic; more is refused before any work. A type of more
            than 64 counts, over all its samples, is charged in proportion.
        levels: the false alarms at which the curve will be read. It then has a point for every value near each,
            at the cost of a second pass. At any other level, such a curve's miss comes as a bracket.

    >>> import jaxtest as jt
    >>> problem = jt.Problem([0.5, 0.5], [0.1, 0.9], n=10)
    >>> result = jt.evaluate(problem, {"ones": lambda x: x[1]}, jt.Exact(), thresholds=[10])["ones"]
    >>> round(float(1 / result.false_alarm.value[0]))
    1024
    """

    budget: int = 10**9
    _: dataclasses.KW_ONLY
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            budget=as_count("budget", self.budget, least=1, limit=MAX_TRIALS),
            levels=tuple(as_probability("levels", level) for level in np.atleast_1d(self.levels)),
        )

    def check(self, problem: Problem, statistics: Mapping[str, Bound]) -> None:
        """Raise ValueError if a statistic needs more than the budget. This does no work."""
        for name, bound in statistics.items():
            log_count = Types(problem, bound.samples).log_count
            self.charge(f"statistic {name!r}", log_count, problem.alphabet_size * len(bound.samples))

    def charge(self, subject: str, log_count: float, cells: int) -> None:
        """Refuse exp(`log_count`) types of `cells` counts each if they are over the budget."""
        log_work = log_count + math.log(max(cells / CELLS_PER_TYPE, 1))
        if log_work > math.log(self.budget + 0.5):
            work = f" of {cells:,} counts, the work of {_written(log_work)}" if log_work > log_count else ""
            raise ValueError(
                f"Exact would enumerate {_written(log_count)} types{work} for {subject}, and the limit is "
                f"budget={self.budget:,}. Use MonteCarlo, or RareEvent for small probabilities, or raise the budget"
            )

    def run(self, job: Job) -> dict[str, Result]:
        """One result for each statistic of the job."""
        self.check(job.problem, job.statistics)
        statistics = enumerate(job.statistics.items())
        return {name: _Enumeration(job, bound, index, self.levels).result() for index, (name, bound) in statistics}


def _written(log_count: float) -> str:
    exponent, fraction = divmod(log_count / math.log(10), 1)
    return f"{math.exp(log_count):,.0f}" if exponent < 10 else f"{10**fraction:.2f}e{exponent:.0f}"


def _visit(
    bound: Bound, walks: dict[str, Walk], positions: Positions, live: Array
) -> tuple[Positions, tuple[Array, list[Array]]]:
    """The next positions, with the values and chances there. Stepping first lets XLA update positions in place."""
    positions = step(walks, positions, live)
    return positions, (bound.score({name: at.counts for name, at in positions.items()}), chances(walks, positions))


_advance = kernel(_visit)


@kernel
def _walk_into_bins(
    bound: Bound, walks: dict[str, Walk], starts: Positions, left: Array, grid: Grid
) -> tuple[Tally, Summary]:
    """One unit's tally and summary. Each lane has `left` types to visit."""

    def advance(taken: Array, carry: tuple[Positions, Running]) -> tuple[Positions, Running]:
        following, visited = _visit(bound, walks, carry[0], taken < left)
        return following, carry[1].add(grid, *visited)

    empty = Running.start(grid, 2, len(left), shallow=is_shallow(walks))
    return lax.fori_loop(np.int32(0), left.max(), advance, (starts, empty))[1].finish(grid)


_locate = kernel(lambda grid, values: grid.locate(values))


class _Enumeration:
    """One statistic's passes over its types."""

    def __init__(self, job: Job, bound: Bound, stage: int, levels: tuple[float, ...]) -> None:
        self.job, self.stage, self.levels = job, stage, levels
        self.span = stage / len(job.statistics), (stage + 1) / len(job.statistics)
        self.types = Types(job.problem, bound.samples)
        self.count, self.walks = self.types.count, self.types.walks()
        self.sizes_and_laws = {sample: sample_laws(job.problem, sample) for sample in bound.samples}
        reach = {sample: (laws.max(axis=0), size) for sample, (size, laws) in self.sizes_and_laws.items()}
        self.plain = bound
        self.bound = jax.device_put(tabulated(bound, reach, self.count, tails=True))
        self.lanes = lanes_for(job.problem.alphabet_size * len(bound.samples))

    def result(self) -> Result:
        bins, summary = self.every_value() if self.count <= MAX_DISTINCT else self.binned()
        thresholds, index, coarse, reported = bins.points(self.job.thresholds)
        below, above = bins.tally.tails()
        false_alarm, miss = above[0, index] - above[0, 0], below[1, index] - below[1, -1]
        curve = Curve(thresholds, Estimate.from_logs(false_alarm), Estimate.from_logs(miss))
        low, high = bins.auc()
        auc = Estimate.from_values((low + high) / 2, low, high)
        return Result(self.job.problem, "exact", 0, curve, reported, auc, moments(bins.tally, summary), coarse)

    def units(self, length: int) -> int:
        return -(-self.count // (self.lanes * length))

    def stretches(self, unit: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The rank at which each lane starts in a unit of `length` steps, and how many types it visits."""
        steps = min(length, -(-self.count // self.lanes) - unit * length)
        starts = unit * self.lanes * length + steps * np.arange(self.lanes)
        return starts, (self.count - starts).clip(0, steps).astype(np.int32)

    def values_in(self, length: int, unit: int, ties: Ties | None = None, edges: np.ndarray | None = None) -> Listing:
        """The distinct values of one unit, settled by any `ties`. With `edges`, only those between a pair of them."""
        starts, left = self.stretches(unit, length)
        positions, blocks = self.types.positions(starts - 1), []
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
        return lambda places: self.types.at(found.ranks[places])

    def tied(self, found: Listing, thresholds: np.ndarray) -> Tally:
        """A bin for each set of values that are equal on paper, going by each one's own rounding error."""
        errors, places = (
            Errors(self.plain),
            np.array_split(np.arange(len(found.values)), len(found.values) // 2**16 + 1),
        )
        parts = self.job.map(
            len(places), lambda part: errors.of(found.values[places[part]], self.inputs(found), places[part])
        )
        return found.tied(np.concatenate(parts), thresholds)

    def every_value(self) -> tuple[Bins, Summary]:
        work = functools.partial(self.values_in, STEPS)
        found = self.job.fold(f"values{self.stage}", self.units(STEPS), work, Listing.merged, listing.EMPTY, self.span)
        given = np.unique([] if self.job.thresholds is None else self.job.thresholds)
        tally = self.tied(found, given)
        return Bins(tally, np.zeros(len(tally.low), bool), given, given), Summary.of(found.tally())

    def binned(self) -> tuple[Bins, Summary]:
        """The values in bins, unless the bins mix values of which there seem to be few enough to keep."""
        pilots = self.pilot()
        ties = Ties.witnessed(self.plain, self.job.thresholds, pilots)
        null, alternative, anywhere = (np.sort(values[~np.isnan(values)]) for values, _ in pilots)
        # Fewer bins stay in cache. More tighten the AUC's bracket, which matters only if the hypotheses overlap.
        ordered = np.searchsorted(null, alternative).sum() / max(len(null) * len(alternative), 1)
        grid = Grid.fit([null, alternative], [anywhere], ties.cuts, 2**15 if 0.01 < ordered < 0.99 else 2**13)
        types = Types(self.job.problem, self.bound.samples, logs=False)
        # Longer units in a large job, and a multiple of four of them so that threads end together.
        longest = BINNED_STEPS * min(max(self.units(BINNED_STEPS) // 16, 1), 4)
        length = -(-self.units(1) // (4 * self.units(4 * longest)))
        tally, summary = self.job.fold(
            f"bins{self.stage}x{length}",
            self.units(length),
            functools.partial(self.bins_in, grid, ties, types, types.walks(), length),
            merge,
            (Tally.empty(2, grid.size), Summary.empty(2)),
            self.span,
        )
        bins = tally.grouped(ties)
        # Good and Turing: the share of types whose value the pilot missed is about the share that it met once.
        apart = np.concatenate([[True], anywhere[:-1] < ties.tolerance.under(anywhere[1:]), [True]])
        few = np.mean(apart[:-1] & apart[1:]) * self.count <= MAX_DISTINCT
        return self.every_value() if few and bins.mixed.any() else (self.opened_at_levels(bins, ties), summary)

    def bins_in(
        self, grid: Grid, ties: Ties, types: Types, walks: dict[str, Walk], length: int, unit: int
    ) -> tuple[Tally, Summary]:
        starts, left = self.stretches(unit, length)
        tally, summary = jax.device_get(_walk_into_bins(self.bound, walks, types.positions(starts - 1), left, grid))
        has_nan = tally.log_mass[:, -1].max() > -np.inf
        if has_nan or ties.any_in_doubt(np.sort(tally.high[:-1])):
            # The slow way, beside the counts, which decide the values in doubt and explain a NaN.
            found = self.values_in(length, unit, ties)
            index = in_blocks(functools.partial(_locate, grid), found.values, self.lanes)
            return found.in_bins(index, grid.size), summary
        return tally, summary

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
            gaps = np.concatenate([[-np.inf], tally.high[:-1] / 2 + tally.low[1:] / 2, [np.inf]]).clip(
                -LARGEST, LARGEST
            )
            edges = np.column_stack([gaps[chosen], gaps[chosen + 1]]).ravel()
            opened, mixed = self.between(edges, ties, f"levels{self.stage}-{attempt}")
            others = np.setdiff1d(np.arange(len(tally.low)), chosen)
            tally = Tally(*(np.concatenate(pair, axis=-1) for pair in zip(tally.select(others), opened, strict=True)))
            order = tally.low.argsort()
            bins = bins._replace(tally=tally.select(order), mixed=np.append(bins.mixed[others], mixed)[order])
        return bins

    def between(self, edges: np.ndarray, ties: Ties, stage: str) -> tuple[Tally, np.ndarray]:
        """Bins for the values between each pair of `edges`, and whether each is mixed: none is, if they can be kept."""
        work, units = functools.partial(self.values_in, STEPS, ties=ties, edges=edges), self.units(STEPS)
        try:
            found = self.job.fold(stage, units, work, Listing.merged_up_to(MOST_OPENED), listing.EMPTY, self.span)
        except listing.TooMany as overflow:
            cuts = np.union1d(edges, ties.tolerance.under(overflow.values[:: -(-len(overflow.values) // 2**12)]))
        else:
            tally = self.tied(found, np.zeros(0))
            return tally, np.zeros(len(tally.low), bool)

        def binned(unit: int) -> Tally:
            found = work(unit)
            return found.in_bins(cuts.searchsorted(found.values, "right"), len(cuts) + 1)

        tally = self.job.fold(f"{stage}-bins", units, binned, Tally.add, Tally.empty(2, len(cuts) + 1), self.span)
        tally = tally.occupied()
        return tally, tally.low < ties.tolerance.under(tally.high)

    def pilot(self) -> list[tuple[np.ndarray, Inputs]]:
        """Values of draws under each hypothesis, and of types taken uniformly. They only shape the bins."""
        generator = np.random.default_rng(0)

        def draws(hypothesis: int) -> dict[str, np.ndarray]:
            return {
                sample: generator.multinomial(size, laws[hypothesis % len(laws)], self.lanes).T
                for sample, (size, laws) in self.sizes_and_laws.items()
            }

        anywhere = self.types.at(np.sort(generator.integers(self.count, size=PILOT_BLOCKS * self.lanes)))
        return [(scores(self.bound, counts), among(counts)) for counts in (draws(0), draws(1), anywhere)]
