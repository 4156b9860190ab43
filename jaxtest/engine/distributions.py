"""What every method returns: the distribution of one statistic under one hypothesis."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from jaxtest.estimates import Estimate
from jaxtest.results import Moments


class Points(NamedTuple):
    """Where a statistic's distributions are known, under all hypotheses alike."""

    thresholds: np.ndarray  # ascending from -inf to +inf, the job's own among them
    coarse: np.ndarray  # whether several values lie between each threshold and the next

    def places(self, thresholds: np.ndarray | None) -> np.ndarray | slice:
        """An index for some of the thresholds, or for all."""
        return slice(None) if thresholds is None else self.thresholds.searchsorted(thresholds)


class Distribution(Protocol):
    """Counted by `MonteCarlo`, summed by `Exact` or weighted by `RareEvent`. Thresholds must be among its `points`."""

    @property
    def method(self) -> str:
        """The name of the method that found it."""

    @property
    def route(self) -> str:
        """Either "sum", if the method used that the statistic is a sum over symbols, or else "general"."""

    @property
    def trials(self) -> int:
        """How many were drawn, or 0."""

    @property
    def points(self) -> Points:
        """Where it is known."""

    @property
    def moments(self) -> Moments:
        """The mean and variance of the finite values, and the chance of each infinity."""

    def at_least(self, thresholds: np.ndarray | None = None) -> Estimate:
        """The chance of reaching each threshold, by default of all the points."""

    def below(self, thresholds: np.ndarray | None = None) -> Estimate:
        """The chance of falling short. Each tail is summed from its own end, so both keep their digits."""

    def p_values(self, thresholds: np.ndarray) -> Estimate:
        """`at_least`, for values that were observed. One that comes from sampling is then never 0."""

    def auc(self, alternative: Self) -> Estimate:
        """The chance that a value under `alternative` is above one under this, with ties counting half."""


type Distributions = Sequence[Distribution]  # of one statistic, under each hypothesis


def never_zero(tail: Estimate) -> Estimate:
    """A sampled tail as a p-value: where no draw was as extreme, its upper bound. Past float64 the logs stay right."""
    log_value = np.where(tail.log_value > -np.inf, tail.log_value, tail.log_high)
    value, high = np.maximum(np.exp([log_value, tail.log_high]), np.finfo(float).tiny)
    return Estimate(value, tail.low, high, log_value, tail.log_low, tail.log_high)


def in_gaps(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Thresholds that decide as those `above` do, given that no value lies between them and `below`.

    Users apply a threshold to a statistic of their own data, often in float32. If it sat on a value, rounding
    would then lose that whole outcome.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        floor = above - 2 * np.maximum(np.abs(above), 1)  # for a gap that has no lower end
        middle = np.maximum(below, floor) / 2 + above / 2
        return np.where(np.isfinite(middle) & (middle > below), middle, above)
