"""Reweighting a table's entries by exp(θ height + μ · counts), so that a rare tail becomes typical.

An entry's *height* is its term, negated for a lower tail, so that rare is always high. The symbols stay independent.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxtest.engine.scoring import scores
from jaxtest.engine.sums.terms import Terms, is_sum, tabulate
from jaxtest.engine.ties import Errors, among
from jaxtest.engine.tracing.bound import Bound
from jaxtest.model import Model
from jaxtest.sources import Source

MOST_STEPS = 60  # of Newton's method. Any tilt gives a right answer, and a better one only a quicker.
MOST_CUTS = 30  # of a step, each to a quarter
CLOSE_ENOUGH = 1e-3  # nats that are left to gain
LEAST_DEVIATION = 1e-100  # under which a quantity is taken not to vary
STALLED = 0.01  # of the deviation: a usual step between heights under this shows that rare ones make it
FRESH_START = 0.05  # θ times that usual step
MOST_GAIN = 400  # nats that one step may aim at
HEIGHT_RIDGE, COUNT_RIDGE = 1e-13, 1e-8  # of a mean, which is added to its deviation
FURTHEST = 1e110  # a height that no finite sum of a table's terms comes near
LEAST_UNEXPLAINED = 1e-10  # of a sum's variance, that its totals must leave for a tilt to have something to work on
DEPTHS = tuple(48 * 1.5**power for power in range(12))  # of tables, up to chances of 1e-1800
SPARE_DEPTH = 20  # nats by which the chance of what a table leaves out should lie under a tail
CAP_MARGIN = 1e-12  # of the numbers that a cap is made from, so that their rounding cannot make it too low
WITNESSES = 32  # trials whose rounding errors are bounded, for a tilt's slack
WITNESS_QUANTILES = 0.001, 0.999  # between which each of their entries is drawn
TRUE_LAW_TRACE = 1e-12  # of the true law in that draw, for a row whose tilt lies wholly on capped entries
SLACK = 2  # times the witnesses' largest rounding error, within which values are ties


class _Shape(NamedTuple):
    """The mean and covariance of (height, totals) under a tilt."""

    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class Tilt:
    """One reweighting, for the upper tail if `sign` is 1 and the lower if it is -1.

    A trial with the right totals has exp(`log_weight`) times the chance that it has when its entries are drawn by
    their `chances`.

    Attributes:
        aim: the height that it was fitted to.
        heights: [entries], finite. Those that reach `cap` on their own are cut down to where they just do.
        is_counted: [entries], false for those that keep a trial out of the tail.
        slopes: θ, which is not negative, and then μ.
    """

    terms: Terms
    sign: int
    aim: float
    cap: float
    heights: np.ndarray
    is_counted: np.ndarray
    slopes: np.ndarray

    @staticmethod
    def none(terms: Terms, sign: int) -> Tilt:
        """The true law."""
        entries = len(terms.values)
        return Tilt(terms, sign, 0.0, np.inf, np.zeros(entries), np.ones(entries, bool), np.zeros(1 + len(terms.sizes)))

    @staticmethod
    def plain(terms: Terms) -> Tilt:
        """The true law of the finite entries, with the terms as heights."""
        is_finite = np.isfinite(terms.values)
        return replace(Tilt.none(terms, 1), heights=np.where(is_finite, terms.values, 0), is_counted=is_finite)

    @property
    def theta(self) -> float:
        return self.slopes[0]

    @functools.cached_property
    def _normalised(self) -> tuple[np.ndarray, np.ndarray]:
        terms = self.terms
        logs = terms.log_chances + self.theta * self.heights + np.einsum("s,se->e", self.slopes[1:], terms.counts)
        logs = np.where(self.is_counted, logs, -np.inf)
        peaks = terms.by_row(np.maximum, logs)
        weights = np.exp(logs - terms.spread(peaks))
        sums = terms.by_row(np.add, weights)
        return weights / terms.spread(sums), peaks + np.log(sums)

    @property
    def chances(self) -> np.ndarray:
        """[entries], which sum to 1 in each row."""
        return self._normalised[0]

    def log_weight(self, heights: np.ndarray | float) -> np.ndarray:
        """For trials whose entries' `heights` add up to these. It is also Chernoff's bound on the tail from there."""
        log_scale = self._normalised[1].sum() - self.slopes[1:] @ self.terms.sizes - self.terms.log_match
        with np.errstate(over="ignore"):
            return log_scale - (self.theta * heights if self.theta else np.zeros_like(heights))

    @property
    def log_bound(self) -> float:
        """Chernoff's, on the tail from the `aim`. A fit makes it least."""
        return float(self.log_weight(self.aim))

    @functools.cached_property
    def shape(self) -> _Shape:
        features = np.vstack([self.heights, self.terms.counts])
        means = self.terms.by_row(np.add, features * self.chances)
        features -= self.terms.spread(means)
        # einsum, unlike BLAS, rounds alike on any number of cores.
        return _Shape(means.sum(axis=1), np.einsum("ie,je->ij", features * self.chances, features))

    @property
    def deviation(self) -> float:
        """Roughly that of the height, among trials with the right totals."""
        covariance = self.shape.covariance
        explained = covariance[0, 1:] @ _solve(covariance[1:, 1:], covariance[0, 1:])
        return math.sqrt(max(covariance[0, 0] - explained, 0))

    @property
    def log_match(self) -> float:
        """Roughly the log of the chance that the totals come out right."""
        variances = np.linalg.eigvalsh(self.shape.covariance[1:, 1:])
        return -np.log(np.maximum(2 * np.pi * variances, 1)).sum() / 2

    @property
    def log_tail(self) -> float:
        """Roughly the log of the chance of reaching the `aim`, by the saddlepoint approximation."""
        steepness = max(math.sqrt(2 * math.pi) * self.theta * self.deviation, 2)
        return self.log_bound + self.log_match - math.log(steepness)

    @property
    def is_capped(self) -> np.ndarray:
        """[entries]: whether a height was cut down."""
        return self.is_counted & (self.sign * self.terms.values > self.heights) & (self.cap < np.inf)


def _solve(covariance: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """covariance⁻¹ vector, leaving out the directions in which nothing varies."""
    deviations = np.sqrt(np.diag(covariance))
    scales = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > LEAST_DEVIATION)
    return scales * (np.linalg.pinv(covariance * scales * scales[:, None], rtol=1e-12) @ (scales * vector))


class Floors(NamedTuple):
    """Lower bounds on heights: `entries` [entries] add up to `total` in every trial, give or take the `rounding`."""

    entries: np.ndarray
    total: float
    rounding: float

    @staticmethod
    def of(terms: Terms, sign: int) -> Floors:
        """A multiple of the counts adds the same to every trial, so the heights' trend may give higher ones."""
        covariance = Tilt.plain(terms).shape.covariance
        heights = np.where(sign * terms.values > -np.inf, sign * terms.values, np.inf)
        options = []
        for trend in np.zeros(len(terms.sizes)), sign * _solve(covariance[1:, 1:], covariance[0, 1:]):
            linear = np.einsum("s,se->e", trend, terms.counts)
            least = terms.by_row(np.minimum, heights - linear)
            rounding = CAP_MARGIN * (np.abs(least).sum() + np.abs(trend) @ terms.sizes)
            options.append(Floors(terms.spread(least) + linear, least.sum() + trend @ terms.sizes, rounding))
        return max(options, key=lambda floors: floors.total - floors.rounding)

    def limits(self, cap: float) -> np.ndarray:
        """[entries]: the height from which one makes a trial reach `cap`, however low its other entries are.

        Cutting heights down to these changes no decision up to `cap`. Without that, a term that grows fast would draw
        all of a tilt to one symbol.
        """
        return self.entries + max(cap - self.total, 0) + self.rounding + CAP_MARGIN * abs(cap)


def _improved(tilt: Tilt) -> Tilt | None:
    """After a damped Newton step on Chernoff's bound, or None if there is little left to gain."""
    mean, covariance = tilt.shape
    wanted = np.append(tilt.aim, tilt.terms.sizes)
    gradient = mean - wanted
    # At the very end of a tail nothing varies any more, and rounding alone would call for a huge step.
    ridges = np.append(HEIGHT_RIDGE, np.full(len(tilt.terms.sizes), COUNT_RIDGE))
    covariance = covariance + np.diag((ridges * (np.abs(mean) + np.abs(wanted))) ** 2)
    covariance[0, 0] *= 1 + LEAST_UNEXPLAINED  # so that θ moves even if the heights only follow the totals
    step = -_solve(covariance, gradient)
    if tilt.theta + step[0] < 0:  # θ goes to 0, and μ to its best there
        step[0] = -tilt.theta
        step[1:] = -_solve(covariance[1:, 1:], gradient[1:] + covariance[1:, 0] * step[0])
    gain = -gradient @ step
    if gain < CLOSE_ENOUGH:
        return None
    step *= min(MOST_GAIN / gain, 1)
    for cut in range(MOST_CUTS):
        stepped = replace(tilt, slopes=tilt.slopes + step / 4**cut)
        if stepped.log_bound < tilt.log_bound:
            return stepped
    return None


def _usual_step(tilt: Tilt) -> float:
    """The median difference between the heights of neighbouring entries, or 0."""
    is_counted = tilt.is_counted[1:] & tilt.is_counted[:-1]
    steps = np.abs(np.diff(tilt.heights))[is_counted]
    weights = np.exp(np.minimum(tilt.terms.log_chances[1:], tilt.terms.log_chances[:-1]))[is_counted] * (steps > 0)
    return float(np.quantile(steps, 0.5, weights=weights, method="inverted_cdf")) if weights.any() else 0.0


def _fit(terms: Terms, sign: int, aim: float, cap: float, near: Tilt | None) -> Tilt:
    is_counted = sign * terms.values > -np.inf
    heights = np.where(is_counted, np.minimum(sign * terms.values, Floors.of(terms, sign).limits(cap)), 0)
    tilt = Tilt(terms, sign, aim, cap, heights, is_counted, np.zeros(1 + len(terms.sizes)))
    if near is not None:
        tilt = min(tilt, replace(tilt, slopes=near.slopes), key=lambda each: each.log_bound)
    tilt = _converged(tilt)
    # A rare and very low entry makes the variance so large that Newton's steps go nowhere. A fresh start passes it.
    is_short = aim - tilt.shape.mean[0] > 0
    if is_short and 0 < (usual := _usual_step(tilt)) < STALLED * math.sqrt(tilt.shape.covariance[0, 0]):
        fresh = _converged(replace(tilt, slopes=np.append(FRESH_START / usual, 0 * tilt.slopes[1:])))
        tilt = min(tilt, fresh, key=lambda each: each.log_bound)
    return tilt


def given_finite(terms: Terms) -> Tilt:
    """The true law of the trials whose sum is finite, for the tail that the others are not in."""
    sign = -1 if terms.values.max() == np.inf else 1
    return given_counted(replace(Tilt.none(terms, sign), is_counted=np.isfinite(terms.values)))


def given_counted(tilt: Tilt) -> Tilt:
    """The true law of the trials that `tilt` counts."""
    return _converged(replace(Tilt.none(tilt.terms, tilt.sign), is_counted=tilt.is_counted))


def _converged(tilt: Tilt) -> Tilt:
    for _ in range(MOST_STEPS):
        if tilt.log_bound < tilt.terms.log_outside or (better := _improved(tilt)) is None:
            break
        tilt = better
    return tilt


class Tilter:
    """Makes the tilts of one statistic under one hypothesis, each on a table as deep as its tail needs."""

    def __init__(self, statistic: Bound, sources: list[Source]) -> None:
        self.statistic = statistic
        self._table = functools.cache(functools.partial(tabulate, statistic, sources))

    @property
    def terms(self) -> Terms | None:
        """The shallowest table, if there is one. Without it there are no tilts."""
        return self._table(DEPTHS[0])

    def tilt(self, sign: int, aim: float, cap: float, near: Tilt | None = None) -> Tilt:
        """For the tail from the height `aim`, and on to `cap`. A tilt that is `near` saves work."""
        aim, cap = np.clip([aim, cap], -FURTHEST, FURTHEST)
        shallowest = np.inf if near is None else near.terms.log_outside
        for depth in DEPTHS:
            if (terms := self._table(depth)) is None:
                break
            if terms.log_outside <= shallowest:
                near = _fit(terms, sign, aim, cap, near)
                if terms.log_outside < near.log_tail - SPARE_DEPTH:
                    break
        assert near is not None
        return near

    def slack(self, tilt: Tilt) -> float:
        """How far under a threshold near this tilt's aim a sum may come out, if it equals it on paper.

        It goes by the statistic's own bound on its rounding, for counts drawn from the tilt. They need not have the
        right totals to show that, but must not hold an entry so large that it decides alone. A trial with
        an empty sample has a NaN for its error, which is left out.
        """
        terms = tilt.terms
        usable = ~tilt.is_capped & np.isfinite(terms.values)
        chances = np.where(usable, tilt.chances + TRUE_LAW_TRACE * np.exp(terms.log_chances), 0)
        ends = np.cumsum(chances / terms.spread(terms.by_row(np.add, chances)).clip(min=1e-300))
        rows = np.append(0, ends)[terms.starts]
        shares = np.random.default_rng(0).uniform(*WITNESS_QUANTILES, (WITNESSES, len(terms.lengths)))
        entries = ends.searchsorted(rows[:-1] + shares * np.diff(rows)).clip(terms.starts[:-1], terms.starts[1:] - 1).T
        counts = dict(zip(self.statistic.samples, terms.counts[:, entries], strict=True))
        errors = Errors(self.statistic).of(scores(self.statistic, counts), among(counts))
        sizes = np.where(usable[entries], np.abs(terms.values[entries]), 0).sum(axis=0)
        likeliest = terms.at_likeliest(terms.values, np.isfinite(terms.values))
        adding = len(entries) * np.finfo(float).eps * max(sizes.max(), abs(tilt.aim), np.abs(likeliest).sum())
        return SLACK * np.nan_to_num(errors).max() + adding + np.finfo(float).tiny


def tilters_of(model: Model, statistic: Bound) -> list[Tilter] | None:
    """One for each hypothesis, if the statistic is a sum whose terms can be tabulated."""
    if not is_sum(model, statistic):
        return None
    sources = (model.sources(statistic.samples, index) for index in range(len(model.hypotheses)))
    tilters = [Tilter(statistic, list(each.values())) for each in sources]
    return tilters if all(each.terms is not None and _is_resolved(each.terms) for each in tilters) else None


def _is_resolved(terms: Terms) -> bool:
    """Whether a tilt can see how the sum varies among trials with the right totals.

    It cannot if the sum so nearly follows the totals that rounding hides the rest. A sum that follows them exactly is
    constant, and so passes.
    """
    tilt = Tilt.plain(terms)
    share = tilt.deviation**2 / max(tilt.shape.covariance[0, 0], np.finfo(float).tiny)
    if share >= LEAST_UNEXPLAINED:
        return True
    trend = _solve(tilt.shape.covariance[1:, 1:], tilt.shape.covariance[0, 1:])
    rest = np.where(tilt.is_counted, tilt.heights - np.einsum("s,se->e", trend, terms.counts), np.nan)
    spreads = terms.by_row(np.fmax, rest) - terms.by_row(np.fmin, rest)
    return bool(spreads.max() <= CAP_MARGIN * np.abs(tilt.heights).max())
