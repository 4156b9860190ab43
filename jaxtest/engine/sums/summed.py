"""`Exact` on a sum: a curve of brackets, at the given thresholds, around the levels, or else at a few dozen points."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxtest.engine.distributions import Points
from jaxtest.engine.job import Job, Span
from jaxtest.engine.sums import ladder
from jaxtest.engine.sums.brackets import WIDEST, Bracket, bracket
from jaxtest.engine.sums.distribution import Tails
from jaxtest.engine.sums.moments import moments
from jaxtest.engine.sums.tilts import Tilter
from jaxtest.levels import is_within
from jaxtest.results import Moments

OFF_LATTICE = 1 / math.e**3  # deviations that are added to a threshold, so that it lies on no lattice of values
CENTRE = np.arange(-2, 2.1, 0.5) + OFF_LATTICE  # deviations from each mean
# A bracket gets one part in this many of the budget: at a given threshold, at one that a curve needs, and at one that
# only narrows the AUC.
GIVEN, NEEDED, EXTRA = 1, 8, 256
LEVEL_STEPS = 24  # thresholds that are tried for a level, at most
FIRST_STRIDE = 0.25  # deviations from the first of them to the next. It doubles until the level lies between two.
LEAST_STRIDE = 0.002  # of the way between the two thresholds that hold a level, at which the next is tried


class Summed:
    """One statistic's brackets, with a tilter for each hypothesis. They are found in turn, to bound the memory."""

    def __init__(self, tilters: Sequence[Tilter], budget: int) -> None:
        self.tilters = tilters
        self.budget = budget
        self._bracket = functools.cache(self._find)

    @functools.cached_property
    def moments(self) -> list[Moments]:
        return [moments(each.terms) for each in self.tilters if each.terms is not None]

    def _find(self, hypothesis: int, threshold: float, parts: int) -> Bracket | None:
        found = bracket(self.tilters[hypothesis], threshold, self.budget // parts, WIDEST)
        return found if found and found.is_useful() else None

    def _point(self, threshold: float, parts: int = NEEDED) -> list[Bracket] | None:
        """The bracket under each hypothesis, if all are within reach."""
        found = (self._bracket(hypothesis, threshold, parts) for hypothesis in range(len(self.tilters)))
        reached = list(itertools.takewhile(bool, found))
        return [each for each in reached if each] if len(reached) == len(self.tilters) else None

    def _start(self, hypothesis: int) -> tuple[float, float]:
        """A typical value, and a step from it."""
        mean, variance, _, _ = self.moments[hypothesis]
        return (mean, math.sqrt(variance) or 1.0) if math.isfinite(mean) else (0.0, 1.0)

    def reaches_the_middle(self) -> bool:
        """Whether it can give a curve at all. A table shows most that cannot, before any moments are worked out."""
        for tilter in self.tilters:
            assert tilter.terms is not None
            if bracket(tilter, tilter.terms.rough_mean, self.budget // NEEDED, WIDEST) is None:
                return False
        return True

    def _around(self, level: float) -> list[float]:
        """Thresholds on both sides of where the false alarm passes `level`, as close as matters."""
        mean, step = self._start(0)
        threshold = np.append(ladder.at_level(self.tilters[0], mean, step, level), mean)[0] + step * OFF_LATTICE
        sides: dict[bool, tuple[float, float]] = {}  # by whether it is within the level: a threshold and its log tail
        for _ in range(LEVEL_STEPS):
            if (found := self._bracket(0, threshold, NEEDED)) is None:
                break
            log_tail = found.upper().logs[0]
            meets = bool(is_within(log_tail, level))
            sides[meets] = threshold, log_tail
            if len(sides) == 1:
                threshold += step * (-FIRST_STRIDE if meets else FIRST_STRIDE)
                step *= 2
                continue
            (low, log_low), (high, log_high) = sides[False], sides[True]
            if high - low <= found.unit or log_low - log_high < 2 * WIDEST:
                break
            # A little past the interpolated place, so that the far end moves too.
            share = (log_low - math.log(level) + WIDEST / 2 * (-1 if meets else 1)) / (log_low - log_high)
            stride = 0.5 if found.unit or log_high == -np.inf else np.clip(share, LEAST_STRIDE, 1 - LEAST_STRIDE)
            threshold = low + (high - low) * stride
        return [threshold for threshold, _ in sides.values()]

    def _chosen(self, levels: tuple[float, ...]) -> Iterator[float]:
        """Thresholds across the middle of each hypothesis, and around the `levels` or else out along the tails."""
        for level in levels:
            yield from self._around(level)
        for hypothesis, tilter in enumerate(self.tilters):
            mean, step = self._start(hypothesis)
            yield from mean + step * CENTRE
            sign = -1 if hypothesis else 1
            rungs = () if levels else ladder.outwards(tilter, sign, sign * mean + CENTRE[-1] * step, step)
            yield from itertools.takewhile(self._point, (sign * rung.aim for rung in rungs))

    def distributions(self, job: Job, levels: tuple[float, ...], span: Span) -> list[Tails] | None:
        """None if a given threshold is out of reach, or with none given the middle of the curve."""
        given = job.given
        points = {}
        for done, threshold in enumerate(given[np.isfinite(given)], 1):
            if (found := self._point(threshold, GIVEN)) is None:
                return None
            points[threshold] = found
            job.report(span[0] + (span[1] - span[0]) * done / (len(given) + len(levels)))
        if not points and not self.reaches_the_middle():
            return None
        if levels or not points:
            points = {each: own for each in self._chosen(levels) if (own := self._point(each))} | points
        elif len(self.tilters) > 1:
            for hypothesis in range(len(self.tilters)):
                mean, step = self._start(hypothesis)
                reached = itertools.takewhile(lambda each: self._point(each, EXTRA), mean + step * CENTRE)
                points = {each: own for each in reached if (own := self._point(each, EXTRA))} | points
        return self._curves(dict(sorted(points.items())))

    def _curves(self, points: dict[float, list[Bracket]]) -> list[Tails]:
        thresholds = np.array([-np.inf, *points, np.inf])
        units = np.array([0, *(min(each.unit for each in own) for own in points.values()), 0])
        holds_one_value = np.append(np.diff(thresholds) <= np.minimum(units[:-1], units[1:]), True)
        found = []
        for hypothesis, (tilter, summary) in enumerate(zip(self.tilters, self.moments, strict=True)):
            assert tilter.terms is not None
            brackets = [Bracket(np.full(3, -np.inf), False), *(own[hypothesis] for own in points.values())]
            # The chance of +inf is known only as well as the moments are, and as the last threshold bounds it.
            value, _, high = brackets[-1].upper().logs
            if tilter.terms.values.max() < np.inf:
                high = min(high, tilter.terms.log_outside)
            value = min(value, math.log(summary.plus_infinity)) if summary.plus_infinity else -np.inf
            brackets.append(Bracket(np.array([value, -np.inf, high]), True))
            logs = np.column_stack([each.logs for each in brackets])
            is_upper = np.array([each.is_upper for each in brackets])
            found.append(Tails.of("exact", 0, Points(thresholds, ~holds_one_value), summary, logs, is_upper))
        return found
