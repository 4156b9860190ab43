"""A distribution that is known at some thresholds, from the tail on one side of each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jaxtest.engine.distributions import Points, never_zero
from jaxtest.estimates import Estimate, complement
from jaxtest.levels import tightened_highs, tightened_lows
from jaxtest.results import Moments

AREA_ROUNDING = 1e-12  # of an AUC, which is made of differences between tails that may be near 1
LOG_NOTHING = np.log(1e-300)  # an interval from 0 to under this says all that there is to say
WIDE = 2  # the ratio of an interval's ends from which it tells little


@dataclass(frozen=True)
class Tails:
    """Each of the `points` has the log chance of reaching it and of falling short, as [value, low, high]."""

    route: ClassVar[str] = "sum"
    method: str
    trials: int
    points: Points
    moments: Moments
    log_at_least: np.ndarray
    log_below: np.ndarray

    @staticmethod
    def of(method: str, trials: int, points: Points, moments: Moments, logs: np.ndarray, is_upper: np.ndarray) -> Tails:
        """From the `logs` [3, points] of the upper tail where a point `is_upper`, and else of the lower.

        Values from separate tilts may be a little out of order, and are moved to be in it.
        """
        logs = np.minimum(logs, 0)
        at_least = np.where(is_upper, logs, complement(logs))
        below = np.where(is_upper, complement(logs), logs)
        at_least[0] = np.maximum.accumulate(at_least[0, ::-1])[::-1]
        below[0] = np.maximum.accumulate(below[0])
        for each in at_least, below:
            each[1] = np.minimum(each[1], each[0])
            each[2] = np.maximum(each[2], each[0])
        at_least[:, 0] = 0
        below[:, 0] = -np.inf
        return Tails(method, trials, points, moments, at_least, below)

    def at_least(self, thresholds: np.ndarray | None = None) -> Estimate:
        return Estimate.from_logs(*self.log_at_least[:, self.points.places(thresholds)])

    def below(self, thresholds: np.ndarray | None = None) -> Estimate:
        return Estimate.from_logs(*self.log_below[:, self.points.places(thresholds)])

    def p_values(self, thresholds: np.ndarray) -> Estimate:
        return never_zero(self.at_least(thresholds)) if self.trials else self.at_least(thresholds)

    def is_wide(self, upper: bool) -> np.ndarray:
        """At each point, whether the interval of that tail tells little."""
        value, low, high = self.log_at_least if upper else self.log_below
        return (high > low + np.log(WIDE)) & ((value > -np.inf) | (high > LOG_NOTHING))

    def auc(self, alternative: Tails) -> Estimate:
        """Its interval takes both curves at their worst, and the values between two points in their worst order."""
        null, other = (
            np.exp(np.pad(each.log_at_least, ((0, 0), (0, 1)), constant_values=-np.inf)) for each in (self, alternative)
        )
        # Of the pairs that lie within one step, the share in the right order: for the value, the low end and the high.
        share_first = np.where(self.points.coarse, [[0.5], [0.0], [1.0]], 0.5)
        # A lower false alarm and a higher power both raise the area. Each band is made to fall, as a tail does.
        null = np.stack([null[0], tightened_highs(null[2]), tightened_lows(null[1])])
        other = np.stack([other[0], tightened_lows(other[1]), tightened_highs(other[2])])
        areas = (-np.diff(null) * (share_first * other[:, :-1] + (1 - share_first) * other[:, 1:])).sum(axis=1)
        rounding = AREA_ROUNDING * np.array([0, -1, 1])
        value, low, high = (areas + rounding).clip(0, 1)
        return Estimate.from_values(value, min(low, value), max(high, value))
