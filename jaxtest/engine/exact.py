"""Error probabilities by summing over every type."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np
from jax import Array, lax

from jaxtest.checks import MAX_TRIALS, as_count
from jaxtest.engine.binding import Bound
from jaxtest.engine.devices import kernel
from jaxtest.engine.enumeration import Positions, Types, Walk, chances, is_shallow, sample_laws, step
from jaxtest.engine.job import Job
from jaxtest.engine.scoring import lanes_for, refuse_nan, scores
from jaxtest.engine.tabulation import tabulated
from jaxtest.engine.thresholds import cut, spread_of
from jaxtest.engine.weighted import Grid, Running, Summary, Tally, merge, moments
from jaxtest.problem import Problem
from jaxtest.results import Curve, Estimate, Result

MAX_DISTINCT = 2**21  # up to about this many distinct values, each is kept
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

    >>> import jaxtest as jt
    >>> problem = jt.Problem([0.5, 0.5], [0.1, 0.9], n=10)
    >>> result = jt.evaluate(problem, {"ones": lambda x: x[1]}, jt.Exact(), thresholds=[10])["ones"]
    >>> round(float(1 / result.false_alarm.value[0]))
    1024
    """

    budget: int = 10**9

    def __post_init__(self) -> None:
        object.__setattr__(self, "budget", as_count("budget", self.budget, least=1, limit=MAX_TRIALS))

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
        return {
            name: _Enumeration(job, bound, index).result() for index, (name, bound) in enumerate(job.statistics.items())
        }


def _written(log_count: float) -> str:
    exponent, fraction = divmod(log_count / math.log(10), 1)
    return f"{math.exp(log_count):,.0f}" if exponent < 10 else f"{10**fraction:.2f}e{exponent:.0f}"


def _visit(bound: Bound, walks: dict[str, Walk], positions: Positions, live: Array) -> tuple[Positions, Any]:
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


def _distinct(tally: Tally, kind: Literal["quicksort", "stable"]) -> Tally:
    """Single values put in order, with equal ones joined."""
    tally = tally.select(np.argsort(tally.low, kind=kind))
    return tally.join(tally.low[1:] != tally.low[:-1])


def _concatenated(*tallies: Tally) -> Tally:
    return Tally(*(np.concatenate(fields, axis=-1) for fields in zip(*tallies, strict=True)))


class _Enumeration:
    """One statistic's pass over its types."""

    def __init__(self, job: Job, bound: Bound, stage: int) -> None:
        self.job, self.stage = job, stage
        self.span = stage / len(job.statistics), (stage + 1) / len(job.statistics)
        self.types = Types(job.problem, bound.samples)
        self.count, self.walks = self.types.count, self.types.walks()
        self.sizes_and_laws = {sample: sample_laws(job.problem, sample) for sample in bound.samples}
        reach = {sample: (laws.max(axis=0), size) for sample, (size, laws) in self.sizes_and_laws.items()}
        self.bound = jax.device_put(tabulated(bound, reach, self.count, tails=True))
        self.lanes = lanes_for(job.problem.alphabet_size * len(bound.samples))

    def result(self) -> Result:
        tally, summary, spread = self.every_value() if self.count <= MAX_DISTINCT else self.binned()
        thresholds, index, reported = tally.points(self.job.thresholds, spread)
        below, above = tally.tails()
        false_alarm, miss = above[0, index] - above[0, 0], below[1, index] - below[1, -1]
        curve = Curve(thresholds, Estimate.from_logs(false_alarm), Estimate.from_logs(miss))
        low, high = tally.auc(spread)
        auc = Estimate.from_values((low + high) / 2, low, high)
        return Result(self.job.problem, "exact", 0, curve, reported, auc, moments(tally, summary))

    def units(self, length: int) -> int:
        return -(-self.count // (self.lanes * length))

    def stretches(self, unit: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The rank at which each lane starts in a unit of `length` steps, and how many types it visits."""
        steps = min(length, -(-self.count // self.lanes) - unit * length)
        starts = unit * self.lanes * length + steps * np.arange(self.lanes)
        return starts, (self.count - starts).clip(0, steps).astype(np.int32)

    def values_in(self, length: int, unit: int) -> Tally:
        """The distinct values of one unit, sorted on the host, which is many times faster at it than XLA."""
        starts, left = self.stretches(unit, length)
        positions, blocks = self.types.positions(starts - 1), []
        for taken in range(left[0]):
            positions, block = _advance(self.bound, self.walks, positions, taken < left)
            blocks.append(block)
        values, log_probability = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
        ranks = (starts + np.arange(left[0])[:, None]).ravel()
        possible = np.flatnonzero(log_probability.max(axis=0) > -np.inf)
        tally = Tally(values, values, log_probability).select(possible)
        bad = possible[np.isnan(tally.low)][:1]
        refuse_nan(self.bound, values[bad], self.types.at(ranks[bad]))
        return _distinct(tally, "quicksort")

    def every_value(self) -> tuple[Tally, Summary, float]:
        def interleave(done: Tally, more: Tally) -> Tally:
            return _distinct(_concatenated(done, more), "stable") if len(done.low) else more  # merges two sorted runs

        work = functools.partial(self.values_in, STEPS)
        tally = self.job.fold(f"values{self.stage}", self.units(STEPS), work, interleave, Tally.empty(2, 0), self.span)
        return tally, Summary.of(tally), spread_of(*tally.quantiles())

    def binned(self) -> tuple[Tally, Summary, float]:
        """The values in bins, unless the bins mix values of which there seem to be few enough to keep."""
        null, alternative, anywhere = self.pilot()
        spread = spread_of(null, alternative)
        cuts = np.zeros(0) if self.job.thresholds is None else cut(self.job.thresholds, spread)
        # Fewer bins stay in cache. More tighten the AUC's bracket, which matters only if the hypotheses overlap.
        ordered = np.searchsorted(null, alternative).sum() / max(len(null) * len(alternative), 1)
        grid = Grid.fit([null, alternative], [anywhere], cuts, 2**15 if 0.01 < ordered < 0.99 else 2**13)
        types = Types(self.job.problem, self.bound.samples, logs=False)
        # Longer units in a large job, and a multiple of four of them so that threads end together.
        longest = BINNED_STEPS * min(max(self.units(BINNED_STEPS) // 16, 1), 4)
        length = -(-self.units(1) // (4 * self.units(4 * longest)))
        tally, summary = self.job.fold(
            f"bins{self.stage}x{length}",
            self.units(length),
            functools.partial(self.bins_in, grid, types, types.walks(), length),
            merge,
            (Tally.empty(2, grid.size), Summary.empty(2)),
            self.span,
        )
        tally = tally.occupied()
        # Good and Turing: the share of types whose value the pilot missed is about the share that it met once.
        apart = np.concatenate([[True], anywhere[:-1] < cut(anywhere[1:], spread), [True]])
        few = np.mean(apart[:-1] & apart[1:]) * self.count <= MAX_DISTINCT
        return self.every_value() if few and not tally.tied(spread).all() else (tally, summary, spread)

    def bins_in(
        self, grid: Grid, types: Types, walks: dict[str, Walk], length: int, unit: int
    ) -> tuple[Tally, Summary]:
        starts, left = self.stretches(unit, length)
        tally, summary = jax.device_get(_walk_into_bins(self.bound, walks, types.positions(starts - 1), left, grid))
        if tally.log_mass[:, -1].max() > -np.inf:
            self.values_in(length, unit)  # finds the counts behind the NaN, and raises
        return tally, summary

    def pilot(self) -> list[np.ndarray]:
        """Sorted values of draws under each hypothesis, and of types taken uniformly. They only shape the bins."""
        generator = np.random.default_rng(0)

        def draws(hypothesis: int) -> dict[str, np.ndarray]:
            return {
                sample: generator.multinomial(size, laws[hypothesis % len(laws)], self.lanes).T
                for sample, (size, laws) in self.sizes_and_laws.items()
            }

        anywhere = self.types.at(np.sort(generator.integers(self.count, size=PILOT_BLOCKS * self.lanes)))
        samples = [np.sort(scores(self.bound, counts)) for counts in (draws(0), draws(1), anywhere)]
        return [values[~np.isnan(values)] for values in samples]
