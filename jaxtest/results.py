"""What every method returns: a ROC curve with its uncertainty, and what can be read from it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxtest import levels
from jaxtest.checks import Values, as_numbers, as_prior
from jaxtest.estimates import LOG_FIELDS, Estimate, Frequency
from jaxtest.labels import read
from jaxtest.levels import Reading
from jaxtest.model import Model
from jaxtest.problem import Problem

__all__ = ["Curve", "Estimate", "Frequency", "Moments", "OperatingPoint", "Result"]

MISS_ROUNDING = 1e-13  # of a summed miss near 1


class Curve(NamedTuple):
    """Both errors of the rule `statistic >= threshold`, for thresholds that rise from -inf to +inf."""

    thresholds: np.ndarray
    false_alarm: Estimate
    miss: Estimate


class Moments(NamedTuple):
    """A summary of a statistic under one hypothesis.

    Attributes:
        mean: of its finite values.
        variance: of its finite values.
        minus_infinity: the chance that it is -inf.
        plus_infinity: the chance that it is +inf.

    Examples:
        >>> import jaxtest as jt
        >>> result = jt.evaluate(jt.Problem([0.5, 0.5], n=8), {"first": lambda x: x[0]}, jt.Exact())["first"]
        >>> round(result.moments[0].mean, 6), round(result.moments[0].variance, 6)
        (4.0, 2.0)
    """

    mean: float
    variance: float
    minus_infinity: float
    plus_infinity: float


class OperatingPoint(NamedTuple):
    """A rule and its errors, as `Result.at_false_alarm` gives them. For several levels, each field is an array.

    Attributes:
        threshold: the rule decides 1 when `statistic >= threshold`, which for NaN is never.
        false_alarm: P(decide 1 | hypothesis 0).
        miss: P(decide 0 | hypothesis 1).
        lower_threshold: a randomised rule may also decide 1 when `statistic >= lower_threshold`.
        lower_probability: the chance that it then does.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.5, 0.5], [0.9, 0.1], n=5)
        >>> point = jt.evaluate(problem, {"first": lambda x: x[0]}, jt.Exact())["first"].at_false_alarm(0.05)
        >>> print(f"{point.threshold:.1f} {point.false_alarm:.5f} {point.miss:.5f}")
        4.5 0.03125 0.40951
    """

    threshold: float
    false_alarm: Estimate
    miss: Estimate
    lower_threshold: float
    lower_probability: float


def _as_levels(level: Values) -> np.ndarray:
    wanted = as_numbers("level", level)
    if not wanted.size or not np.all((wanted >= 0) & (wanted <= 1)):
        raise ValueError(f"level must be one probability, from 0 to 1, or a list of them, not {level!r:.80}")
    return wanted.astype(float)


def _both_chances(prior: Values) -> np.ndarray:
    """The chances of both hypotheses, from those or from that of hypothesis 1."""
    given = as_numbers("prior", read("prior", prior))
    if given.shape == (2,):
        return as_prior(prior, (0, 1))
    if given.ndim or not 0 <= given <= 1:
        raise ValueError(f"prior must be the chance of hypothesis 1, or the chances of both, not {prior!r:.80}")
    return np.array([1 - given, given], float)


def _stacked(points: list[OperatingPoint], shape: tuple[int, ...]) -> OperatingPoint:
    """One point, or several as one whose fields are arrays of that shape."""
    if not shape:
        return points[0]
    fields: Any = (
        Estimate.stacked(field, shape) if isinstance(field[0], Estimate) else np.reshape(field, shape)
        for field in zip(*points, strict=True)
    )
    return OperatingPoint(*fields)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """How often one statistic errs on one problem.

    `thresholds`, `false_alarm` and `miss` have an entry for each threshold that was asked for, in that order,
    or else for each on the whole `curve`.

    Attributes:
        problem: what was evaluated.
        method: the name of the method.
        trials: how many were sampled under each hypothesis, or 0 if none.
        curve: both errors at every threshold that the method kept.
        reported: where on the curve the user's thresholds are, if any were given.
        auc: P(statistic under 1 > statistic under 0), with ties counting half.
        moments: the statistic's `Moments` under each hypothesis.
        coarse: for each threshold on the curve, whether several values lie between it and the next.
        route: "sum" if the method used that the statistic is a sum over symbols, and otherwise "general".
        powers: the power along the curve, where one less the miss would lose its digits.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.5, 0.5], [0.9, 0.1], n=5)
        >>> result = jt.evaluate(problem, {"first": lambda x: x[0]}, jt.Exact(), thresholds=[4, 5])["first"]
        >>> result.false_alarm.value.round(5).tolist()
        [0.1875, 0.03125]
    """

    problem: Problem | Model
    method: str
    trials: int
    curve: Curve
    reported: np.ndarray | None
    auc: Estimate
    moments: tuple[Moments, Moments]
    coarse: np.ndarray
    route: str = "general"
    powers: Estimate | None = None

    @functools.cached_property
    def thresholds(self) -> np.ndarray:
        """The rule decides 1 when the statistic is at least the threshold."""
        return self._where_asked(self.curve.thresholds)

    @functools.cached_property
    def false_alarm(self) -> Estimate:
        """P(decide 1 | hypothesis 0) at each threshold."""
        return self._where_asked(self.curve.false_alarm)

    @functools.cached_property
    def miss(self) -> Estimate:
        """P(decide 0 | hypothesis 1) at each threshold."""
        return self._where_asked(self.curve.miss)

    @functools.cached_property
    def power(self) -> Estimate:
        """P(decide 1 | hypothesis 1) at each threshold, with its digits however small it is."""
        return self._where_asked(self._powers)

    def _where_asked[T: (np.ndarray, Estimate)](self, along_curve: T) -> T:
        """The entries at the user's thresholds, or all if there are none."""
        return along_curve if self.reported is None else along_curve[self.reported]

    @functools.cached_property
    def _powers(self) -> Estimate:
        miss = self.curve.miss
        if self.powers is not None or isinstance(miss, Frequency):
            return self.powers or miss.complement()
        # A stored result may have only its misses, and they say nothing of a power under their rounding.
        widened = Estimate.from_logs(miss.log_value, miss.log_low - MISS_ROUNDING, miss.log_high + MISS_ROUNDING)
        return widened.complement()

    def at_false_alarm(self, level: Values, *, randomized: bool = False) -> OperatingPoint:
        """The lowest threshold on the whole curve whose estimated false alarm is at most `level`.

        Ties can leave that false alarm well under the level; `randomized` then mixes in the next lower threshold
        to meet it exactly. Where even +inf has too many false alarms, the rule never decides 1.

        The interval of `miss` covers the true miss at that level: it allows for the doubt about the threshold,
        and for the gaps of a coarse curve. Where the result does not `resolve` the level, it reaches up to 1.

        Args:
            level: the most false alarm that is allowed, from 0 to 1, or a list of such levels.
            randomized: whether the rule may toss a coin.

        Returns:
            The rule and its errors, with an entry for each level if there are several.

        Raises:
            ValueError: if `level` is no probability.
        """
        wanted = _as_levels(level)
        _, false_alarms, misses = self.curve
        readings = (levels.at_level(false_alarms, misses, self.coarse, each, randomized) for each in wanted.flat)
        return _stacked(list(map(self._point, readings)), wanted.shape)

    def at_miss(self, level: Values, *, randomized: bool = False) -> OperatingPoint:
        """The highest threshold on the whole curve whose estimated miss is at most `level`.

        It mirrors `at_false_alarm`: the interval of `false_alarm` covers the true false alarm at that miss.

        Args:
            level: the most miss that is allowed, from 0 to 1, or a list of such levels.
            randomized: whether the rule may toss a coin, to meet the level exactly.

        Returns:
            The rule and its errors, with an entry for each level if there are several.

        Raises:
            ValueError: if `level` is no probability, or the problem has no p1.

        Examples:
            >>> import jaxtest as jt
            >>> problem = jt.Problem([0.5, 0.5], [0.9, 0.1], n=5)
            >>> result = jt.evaluate(problem, {"first": lambda x: x[0]}, jt.Exact())["first"]
            >>> result.at_miss([0.1, 0.5]).false_alarm.value.round(5).tolist()
            [0.1875, 0.03125]
        """
        wanted = _as_levels(level)
        false_alarms, misses = self._both_errors()
        turned = misses.appended(1)[::-1], false_alarms.appended(0)[::-1], np.append(self.coarse[::-1], False)
        points = []
        for each in wanted.flat:
            back, share, miss, false_alarm = levels.at_level(*turned, each, randomized)
            at = max(len(self.coarse) - back, 0)  # the curve starts with a rule that never misses
            reading = Reading(at + 1, 1 - share, false_alarm, miss) if share else Reading(at, 0.0, false_alarm, miss)
            points.append(self._point(reading))
        return _stacked(points, wanted.shape)

    def power_at(self, level: Values, *, randomized: bool = False) -> Estimate:
        """One less the miss of `at_false_alarm`, with its digits however small it is.

        Args:
            level: the most false alarm that is allowed, from 0 to 1, or a list of such levels.
            randomized: whether the rule may toss a coin.

        Returns:
            The power, in an interval that allows for the doubt about the threshold.

        Raises:
            ValueError: if `level` is no probability, or the problem has no p1.

        Examples:
            >>> import jaxtest as jt
            >>> problem = jt.Problem([0.1, 0.9], [0.2, 0.8], n=50)
            >>> result = jt.evaluate(problem, {"first": lambda x: x[0]}, jt.Exact())["first"]
            >>> print(f"{result.power_at(2e-50):.4g}")
            1.126e-35
        """
        wanted = _as_levels(level)
        false_alarms, _ = self._both_errors()
        found = [levels.power_at_level(false_alarms, self._powers, self.coarse, at, randomized) for at in wanted.flat]
        return Estimate.stacked(found, wanted.shape)[()]

    def equal_error(self) -> OperatingPoint:
        """The rule whose false alarm equals its miss. Between two thresholds, it tosses a coin to make them so.

        Returns:
            The rule. Both of its errors are the equal error, in an interval that covers the true one.

        Raises:
            ValueError: if the problem has no p1.

        Examples:
            >>> import jaxtest as jt
            >>> problem = jt.Problem([0.2, 0.8], [0.8, 0.2], n=3)
            >>> print(f"{jt.evaluate(problem, {'first': lambda x: x[0]}, jt.Exact())['first'].equal_error().miss:.3f}")
            0.104
        """
        return self._point(levels.at_equal_errors(*self._both_errors(), self.coarse))

    def bayes_error(self, prior: Values = 0.5) -> Estimate:
        """The least chance of a wrong decision that any threshold has, if the hypotheses have these chances.

        Args:
            prior: the chance of hypothesis 1, or the chances of both.

        Returns:
            That chance, in an interval that allows for the choice among thresholds. `at_prior` gives the threshold.

        Raises:
            ValueError: if `prior` is no probability, or the problem has no p1.

        Examples:
            >>> import jaxtest as jt
            >>> problem = jt.Problem([0.2, 0.8], [0.8, 0.2], n=1)
            >>> result = jt.evaluate(problem, {"first": lambda x: x[0]}, jt.Exact())["first"]
            >>> print(f"{result.bayes_error(0.5):.2f} {result.bayes_error(0.1):.2f}")
            0.20 0.10
        """
        _, error = self._least_risk(prior)
        return error

    def at_prior(self, prior: Values = 0.5) -> OperatingPoint:
        """The rule that attains the `bayes_error` for the same `prior`, and its two errors."""
        reading, _ = self._least_risk(prior)
        return self._point(reading)

    def _least_risk(self, prior: Values) -> tuple[Reading, Estimate]:
        return levels.at_prior(*self._both_errors(), self.coarse, _both_chances(prior), is_sampled=self.trials > 0)

    def resolves(self, level: Values) -> Any:
        """Whether the trials can tell a false alarm from each `level`. If not, only `miss.low` is known there."""
        wanted = _as_levels(level)
        false_alarms = self.curve.false_alarm

        def is_resolved(level: float) -> bool:
            is_met = levels.lowest_threshold(false_alarms, level, "log_high") < len(self.curve.thresholds)
            return is_met or not levels.is_within(false_alarms[-1].log_low, level)

        return np.vectorize(is_resolved)(wanted) if wanted.ndim else is_resolved(float(wanted))

    def _both_errors(self) -> tuple[Estimate, Estimate]:
        if np.isnan(self.curve.miss.log_value[0]):
            raise ValueError("this needs the misses, but the problem has no p1")
        return self.curve.false_alarm, self.curve.miss

    def _point(self, reading: Reading) -> OperatingPoint:
        at, share, false_alarm, miss = reading
        thresholds = self.curve.thresholds
        threshold = float(thresholds[at]) if at < len(thresholds) else np.nan
        return OperatingPoint(threshold, false_alarm, miss, float(thresholds[at - 1]) if share else threshold, share)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything but the problem, as arrays that need no pickling."""
        arrays = {
            "method": np.asarray(self.method),
            "trials": np.asarray(self.trials),
            "thresholds": self.curve.thresholds,
            "moments": np.asarray(self.moments),
            "coarse": self.coarse,
            "route": np.asarray(self.route),
        }
        estimates = {"false_alarm": self.curve.false_alarm, "miss": self.curve.miss, "auc": self.auc}
        for name, estimate in estimates.items():
            arrays |= estimate.to_arrays(f"{name}.")
        if self.powers is not None:
            arrays |= {f"power.{part}": getattr(self.powers, part) for part in LOG_FIELDS}
        return arrays if self.reported is None else arrays | {"reported": self.reported}

    @staticmethod
    def from_arrays(problem: Problem, arrays: Mapping[str, np.ndarray]) -> Result:
        """The result that `to_arrays` described."""
        estimate = functools.partial(Estimate.from_arrays, arrays)
        curve = Curve(arrays["thresholds"], estimate("false_alarm."), estimate("miss."))
        null, alternative = (Moments(*row) for row in arrays["moments"].tolist())
        method = str(arrays["method"])
        trials = int(arrays["trials"])
        auc = estimate("auc.")
        route = str(arrays.get("route", "general"))
        # Version 0.1.0 did not store this. Only an AUC without a bracket shows that its curve has every value.
        coarse = arrays.get("coarse", np.isfinite(curve.thresholds) & (auc.low < auc.high))
        reported = arrays.get("reported")
        log_powers = [arrays[f"power.{part}"] for part in LOG_FIELDS if f"power.{part}" in arrays]
        powers = Estimate.from_logs(*log_powers) if log_powers else None
        return Result(problem, method, trials, curve, reported, auc, (null, alternative), coarse, route, powers)

    def __repr__(self) -> str:
        return f"Result({self.method}, trials={self.trials}, {len(self.thresholds)} thresholds, auc={self.auc})"
