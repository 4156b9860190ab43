"""`RareEvent` on a sum: each point of the curve is estimated from the pairs of the one rung that suits it best.

Pairs that share a half are not independent. So the halves of each side are dealt into groups, and the variance is
that among the left groups plus that among the right. No weight in a tail exceeds the weight at its threshold, which
bounds what the draws can have missed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.special import logsumexp, stdtrit

from jaxtest.engine.distributions import Points
from jaxtest.engine.job import Job, Span
from jaxtest.engine.sums import ladder
from jaxtest.engine.sums.distribution import Tails
from jaxtest.engine.sums.pairs import Pairer, Pairs
from jaxtest.engine.sums.tilts import Tilt, Tilter, given_finite
from jaxtest.engine.weighted import Summary
from jaxtest.results import Moments

GROUPS = 32  # of each side's halves
SIDES = 2  # the first rungs, which draw the true law: one for each side of its median
UNIT = 2**18  # draws of each half. Only those of one unit are paired.
PILOT = 2**13  # draws of the true law, which show where its middle is
GOAL_SHARE = 0.8  # of the draws, for the rungs at the thresholds and levels that were asked for
FEWEST_DRAWS = 2**9  # from a rung
CENTRE_POINTS, RUNG_POINTS, GOAL_POINTS = 2048, 256, 1024  # of the curve, for each rung of that kind
MOST_FINE_RUNGS = 18  # with more rungs than this, those at goals get only RUNG_POINTS too
FAR_QUANTILE = 0.98  # of the true law, past which its draws are too few to serve
GAP_SLACKS = 4  # two values are surely no tie if they are this many slacks apart
RUNG_REACH = -1, 3  # deviations from its aim, between which a rung's points lie
OFFSET = (math.sqrt(5) - 1) / 2  # of those points, in steps, which keeps them off any lattice of values
LARGEST_LOG = 200  # of a weight over that at its rung's aim. A point with heavier ones is not served by that rung.


class _Sums(NamedTuple):
    """What the units so far have found."""

    totals: np.ndarray  # [hypotheses, points]: each tail times its rung's draws, over the weight at the rung's aim
    variances: np.ndarray  # of the totals
    crowding: np.ndarray  # [hypotheses, points]: the largest share of a unit's halves that had the same totals
    least: np.ndarray  # [points]: of the values from each point to the next
    greatest: np.ndarray
    summary: Summary  # of each hypothesis's finite values
    kinds: np.ndarray  # [hypotheses, 3]: the weight of finite values, of -inf and of +inf

    def add(self, other: _Sums) -> _Sums:
        return _Sums(
            self.totals + other.totals,
            self.variances + other.variances,
            np.maximum(self.crowding, other.crowding),
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
            self.summary.add(other.summary),
            self.kinds + other.kinds,
        )


@dataclass
class _Rung:
    """A tilt, how many draws it gets, and how far under a threshold a tie may lie."""

    tilt: Tilt
    draws: int
    slack: float

    def heights(self, thresholds: np.ndarray) -> np.ndarray:
        """The least height of a trial in this rung's tail from each threshold."""
        return self.tilt.sign * (thresholds - self.slack)

    def log_bounds(self, thresholds: np.ndarray, log_share: np.ndarray | float) -> np.ndarray:
        """The most that trials in each tail can add to it, if their chance under the tilt is exp(`log_share`)."""
        tilt = self.tilt
        heights = self.heights(thresholds)
        # Past the cap, a trial with a capped entry may weigh as much as one at the cap. The true law bounds those too.
        log_capped = logsumexp(np.append(tilt.terms.log_chances[tilt.is_capped], -np.inf)) - tilt.terms.log_match
        of_capped = np.minimum(tilt.log_weight(np.minimum(heights, tilt.cap)) + log_share, log_capped)
        highest = tilt.terms.by_row(np.maximum, tilt.sign * tilt.terms.values).sum()
        return np.where(heights > highest, -np.inf, np.maximum(tilt.log_weight(heights) + log_share, of_capped))


class _Hypothesis:
    """The rungs of one hypothesis.

    Attributes:
        centres: the true law, for the tails on either side of its `pivot`; and if terms can be infinite, the same
            given that the sum is finite.
        pivot: the median of all values.
        typical: finite values, ascending.
        median: of those.
    """

    def __init__(self, tilter: Tilter, seed: tuple[int | str, ...]) -> None:
        assert tilter.terms is not None
        self.tilter = tilter
        self.centres = [Tilt.none(tilter.terms, sign) for sign in (1, -1)]
        values = Pairer(self.centres[0]).pairs((*seed, "pilot"), PILOT).values
        self.pivot = np.quantile(values, 0.5, method="lower") if len(values) else tilter.terms.rough_mean
        if np.isinf(tilter.terms.values).any():
            self.centres.append(given_finite(tilter.terms))
            values = Pairer(self.centres[-1]).pairs((*seed, "finite"), PILOT).values
        self.typical = np.sort(values) if len(values) else np.array([tilter.terms.rough_mean])
        self.median = np.quantile(self.typical, 0.5, method="lower")

    def first_step(self, sign: int) -> float:
        """From the median to where the true law's draws grow few, or else any small step."""
        far = np.quantile(sign * self.typical, FAR_QUANTILE) - sign * self.median
        terms = self.centres[0].terms
        gaps = np.abs(np.diff(terms.values[np.isfinite(terms.values)]))
        return max(far, gaps[gaps > 0].min() / 2 if gaps.any() else 1)

    def rungs(self, sign: int, goals: np.ndarray | None, trials: int) -> list[_Rung]:
        """For the `goals`, or without any for the whole tail on the side `sign`."""
        if goals is None:
            aimed = []
            others = list(ladder.outwards(self.tilter, sign, sign * self.median, self.first_step(sign)))
        else:
            goals = goals[np.isfinite(goals) | (goals == self.centres[0].terms.values.max())]
            aimed = ladder.at_goals(self.tilter, 1, goals[goals > self.pivot])
            aimed += ladder.at_goals(self.tilter, -1, -goals[goals <= self.pivot][::-1])
            others = []
        others = [*self.centres, *others]
        share = GOAL_SHARE if aimed else 0
        shares = [(1 - share) / len(others)] * len(others) + [share / max(len(aimed), 1)] * len(aimed)
        return [
            _Rung(tilt, GROUPS * math.ceil(max(own * trials, FEWEST_DRAWS) / GROUPS), self.tilter.slack(tilt))
            for tilt, own in zip([*others, *aimed], shares, strict=True)
        ]

    def points(self, rungs: list[_Rung], goals: np.ndarray | None) -> np.ndarray:
        """Thresholds that resolve the curve near each rung."""

        def between(low: float, high: float, count: int) -> np.ndarray:
            return low + (high - low) * (np.arange(count) + OFFSET) / count

        low = self.typical[0] - self.first_step(-1)
        high = self.typical[-1] + self.first_step(1)
        marks = np.unique(np.quantile(self.typical, np.linspace(0, 1, CENTRE_POINTS), method="lower"))
        is_gap = np.diff(marks) > GAP_SLACKS * rungs[0].slack
        found = [between(low, high, RUNG_POINTS), (marks[:-1] + OFFSET * np.diff(marks))[is_gap]]
        count = RUNG_POINTS if goals is None or len(rungs) > MOST_FINE_RUNGS else GOAL_POINTS
        for rung in rungs[len(self.centres) :]:
            tilt = rung.tilt
            low, high = tilt.aim + np.array(RUNG_REACH) * tilt.deviation
            found.append(tilt.sign * between(low, high, count))
        return np.concatenate(found)

    def serving(self, rungs: list[_Rung], thresholds: np.ndarray) -> np.ndarray:
        """For each threshold, the rung on its side of the pivot whose draws can miss the least."""
        best = np.full(len(thresholds), np.inf)
        chosen = np.zeros(len(thresholds), int)
        for index, rung in enumerate(rungs):
            tilt = rung.tilt
            bounds = rung.log_bounds(thresholds, tilt.log_match - math.log(rung.draws))
            is_near = tilt.log_weight(rung.heights(thresholds)) < tilt.log_bound + LARGEST_LOG
            is_better = ((thresholds > self.pivot) == (tilt.sign > 0)) & is_near & (bounds < best)
            best[is_better] = bounds[is_better]
            chosen[is_better] = index
        return chosen


class Sampled:
    """One statistic's run, with a tilter for each hypothesis."""

    def __init__(self, job: Job, tilters: Sequence[Tilter], trials: int, seed: int, levels: tuple[float, ...]) -> None:
        self.job = job
        self.trials = trials
        self.seed = seed
        count = len(tilters)
        hypotheses = job.map(count, lambda index: _Hypothesis(tilters[index], (seed, index)))
        null = hypotheses[0]
        self.centres = [len(each.centres) for each in hypotheses]
        self.given = job.given
        at_levels = [ladder.at_level(null.tilter, null.median, null.first_step(1), level) for level in levels]
        goals = np.unique(np.concatenate([self.given, *at_levels])) if len(self.given) or levels else None
        self.rungs = job.map(count, lambda index: hypotheses[index].rungs(-1 if index else 1, goals, trials))
        own = [each.points(rungs, goals) for each, rungs in zip(hypotheses, self.rungs, strict=True)]
        self.thresholds = np.unique(np.concatenate([self.given, [-np.inf, np.inf], *(own if job.whole_curve else [])]))
        self.serving = [
            each.serving(rungs, self.thresholds) for each, rungs in zip(hypotheses, self.rungs, strict=True)
        ]

    def distributions(self, stage: str, span: Span, confidence: float) -> list[Tails]:
        """Does the run."""
        units = [
            (hypothesis, index, first)
            for hypothesis, rungs in enumerate(self.rungs)
            for index, rung in enumerate(rungs)
            for first in range(0, rung.draws, UNIT)
        ]
        sums = self.job.fold(stage, len(units), lambda unit: self._work(*units[unit]), _Sums.add, self._empty(), span)
        points, kept = self._points(sums)
        found = []
        for hypothesis, rungs in enumerate(self.rungs):
            logs = self._intervals(hypothesis, sums, confidence)
            is_upper = np.array([rung.tilt.sign > 0 for rung in rungs])[self.serving[hypothesis]]
            moments = _moments(sums, hypothesis)
            found.append(Tails.of("rare_event", self.trials, points, moments, logs[:, kept], is_upper[kept]))
        return found

    def _empty(self) -> _Sums:
        count = len(self.rungs)
        totals, variances, crowding = np.zeros((3, count, len(self.thresholds)))
        least = np.full(len(self.thresholds), np.inf)
        return _Sums(totals, variances, crowding, least, -least, Summary.empty(count), np.zeros((count, 3)))

    def _work(self, hypothesis: int, index: int, first: int) -> _Sums:
        rung = self.rungs[hypothesis][index]
        draws = min(UNIT, rung.draws - first)
        pairs = Pairer(rung.tilt).pairs((self.seed, hypothesis, index, first), draws)
        sums = self._empty()
        bins = (self.thresholds - rung.slack).searchsorted(pairs.values, "right") - 1
        np.minimum.at(sums.least, bins, pairs.values)
        np.maximum.at(sums.greatest, bins, pairs.values)
        served = np.flatnonzero(self.serving[hypothesis] == index)
        totals, variances = _tails(rung.tilt, pairs, bins, served, draws)
        sums.totals[hypothesis, served] = totals
        sums.variances[hypothesis, served] = variances
        sums.crowding[hypothesis, served] = pairs.most_alike / draws
        weights = pairs.multiples / draws
        is_true_law = index < SIDES
        has_infinite_terms = self.centres[hypothesis] > SIDES
        is_true_law_if_finite = index == SIDES if has_infinite_terms else is_true_law
        if is_true_law:
            kinds = np.isfinite(pairs.values), pairs.values == -np.inf, pairs.values == np.inf
            sums.kinds[hypothesis] = [weights[each].sum() for each in kinds]
        if is_true_law_if_finite:
            for field, value in zip(sums.summary, Summary(weights, pairs.values, 0).pooled(), strict=True):
                field[hypothesis] = value
        return sums

    def _points(self, sums: _Sums) -> tuple[Points, np.ndarray]:
        """The thresholds that were given or have a value drawn just above them, and which ones those are."""
        is_kept = (sums.least <= sums.greatest) | np.isin(self.thresholds, self.given) | np.isinf(self.thresholds)
        kept = np.flatnonzero(is_kept)
        slack = max(rung.slack for rungs in self.rungs for rung in rungs)
        is_one_value = (sums.least <= sums.greatest) & (sums.greatest <= sums.least + 2 * slack)
        is_one_value[kept[-2:]] = False, True  # there may be finite values above all that were drawn
        return Points(self.thresholds[kept], ~is_one_value[kept]), kept

    def _intervals(self, hypothesis: int, sums: _Sums, confidence: float) -> np.ndarray:
        """The logs [3, points] of each point's own tail, with the ends of its interval."""
        logs = np.empty((3, len(self.thresholds)))
        deviations = stdtrit(GROUPS - 1, (1 + confidence) / 2)
        unseen = math.log(2 / (1 - confidence))  # draws that a part of a tail may expect, and yet have none
        for index, rung in enumerate(self.rungs[hypothesis]):
            served = self.serving[hypothesis] == index
            thresholds = self.thresholds[served]
            totals, variances, crowding = (field[hypothesis, served] for field in sums[:3])
            margins = deviations * np.sqrt(variances) / totals.clip(min=np.finfo(float).tiny)
            with np.errstate(divide="ignore"):
                value = np.log(totals / rung.draws) + rung.tilt.log_bound
                low = value + np.log1p(-margins.clip(max=1))
            missed = rung.log_bounds(thresholds, np.log(unseen * crowding / rung.draws))
            high = np.logaddexp(np.logaddexp(value + margins, missed), rung.tilt.terms.log_outside)
            logs[:, served] = value, low, high
        return logs


def _tails(tilt: Tilt, pairs: Pairs, bins: np.ndarray, served: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """One unit's part of `_Sums.totals` and `variances`, at the `served` points. `bins` are the pairs' own."""
    reached = served.searchsorted(bins, "right")
    weights = pairs.multiples / draws * np.exp(np.minimum(tilt.theta * (tilt.aim - pairs.heights), LARGEST_LOG))
    columns = len(served) + 1
    variances = np.zeros(len(served))
    for halves in pairs.lefts, pairs.rights:
        by_bin = np.bincount(halves % GROUPS * columns + reached, weights, GROUPS * columns).reshape(GROUPS, columns)
        tails = by_bin[:, :0:-1].cumsum(axis=1)[:, ::-1] if tilt.sign > 0 else by_bin[:, :-1].cumsum(axis=1)
        variances += GROUPS * tails.var(axis=0, ddof=1)
    return tails.sum(axis=0), variances


def _moments(sums: _Sums, hypothesis: int) -> Moments:
    mass, mean, variance = (float(field[hypothesis]) for field in sums.summary)
    infinite = sums.kinds[hypothesis, 1:] / max(sums.kinds[hypothesis].sum(), np.finfo(float).tiny)
    return Moments(mean if mass else np.nan, variance if mass else np.nan, *infinite.tolist())
