"""What every method returns: a ROC curve with its uncertainty, and what can be read from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxtest.checks import as_numbers
from jaxtest.estimates import Estimate, Frequency
from jaxtest.levels import error_at, is_within, log_miss_bound, log_mixture, lower_share, lowest_threshold
from jaxtest.model import Model
from jaxtest.problem import Problem

__all__ = ["Curve", "Estimate", "Frequency", "Moments", "OperatingPoint", "Result"]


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
    """A rule and its errors, as `Result.at_false_alarm` gives them.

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


def _mixture(first: Estimate, second: Estimate, share: float) -> Estimate:
    """The error of a rule that follows the second of two rules with probability `share`."""
    fields = ("log_value", "log_low", "log_high")
    return Estimate.from_logs(*(log_mixture(getattr(first, name), getattr(second, name), share) for name in fields))


def _as_level(level: float) -> float:
    wanted = as_numbers("level", level)
    if wanted.ndim or not 0 <= wanted <= 1:
        raise ValueError(f"level must be one probability, from 0 to 1, not {level!r:.80}")
    return float(wanted)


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

    @cached_property
    def thresholds(self) -> np.ndarray:
        """The rule decides 1 when the statistic is at least the threshold."""
        return self.curve.thresholds if self.reported is None else self.curve.thresholds[self.reported]

    @cached_property
    def false_alarm(self) -> Estimate:
        """P(decide 1 | hypothesis 0) at each threshold."""
        return self.curve.false_alarm if self.reported is None else self.curve.false_alarm[self.reported]

    @cached_property
    def miss(self) -> Estimate:
        """P(decide 0 | hypothesis 1) at each threshold."""
        return self.curve.miss if self.reported is None else self.curve.miss[self.reported]

    def at_false_alarm(self, level: float, *, randomized: bool = False) -> OperatingPoint:
        """The lowest threshold on the whole curve whose estimated false alarm is at most `level`.

        Ties can leave that false alarm well under the level; `randomized` then mixes in the next lower threshold
        to meet it exactly. Where even +inf has too many false alarms, the rule never decides 1.

        The interval of `miss` covers the true miss at that level: it allows for the doubt about the threshold,
        and for the gaps of a coarse curve. Where the result does not `resolve` the level, it reaches up to 1.

        Args:
            level: the most false alarm that is allowed, from 0 to 1.
            randomized: whether the rule may toss a coin.

        Returns:
            The rule and its errors.

        Raises:
            ValueError: if `level` is no probability.
        """
        level = _as_level(level)
        thresholds, false_alarms, misses = self.curve
        at = lowest_threshold(false_alarms, level)
        threshold = lower_threshold = float(thresholds[at]) if at < len(thresholds) else np.nan
        false_alarm = error_at(false_alarms, at, 0)
        miss = error_at(misses, at, 1)
        share = lower_share(false_alarm.log_value, false_alarms.log_value[at - 1], level) if randomized and at else 0.0
        if share:
            lower_threshold = float(thresholds[at - 1])
            false_alarm = _mixture(false_alarm, false_alarms[at - 1], share)
            miss = _mixture(miss, misses[at - 1], share)
        log_low = min(miss.log_value, log_miss_bound(false_alarms, misses, self.coarse, level, "log_low", randomized))
        log_high = max(miss.log_value, log_miss_bound(false_alarms, misses, self.coarse, level, "log_high", randomized))
        low = min(np.exp(log_low), miss.value)
        high = max(np.exp(log_high), miss.value)
        miss = Estimate(miss.value, low, high, miss.log_value, log_low, log_high)
        return OperatingPoint(threshold, false_alarm, miss, lower_threshold, share)

    def resolves(self, level: float) -> bool:
        """Whether the trials can tell a false alarm from `level`. If not, `miss.low` is all that is known there."""
        level = _as_level(level)
        last = self.curve.false_alarm[-1]
        is_met = lowest_threshold(self.curve.false_alarm, level, "log_high") < len(self.curve.thresholds)
        return is_met or not is_within(last.log_low, level)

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
            arrays |= {f"{name}.{part}": array for part, array in estimate.to_arrays().items()}
        return arrays if self.reported is None else arrays | {"reported": self.reported}

    @staticmethod
    def from_arrays(problem: Problem, arrays: Mapping[str, np.ndarray]) -> Result:
        """The result that `to_arrays` described."""

        def estimate(prefix: str) -> Estimate:
            return Estimate.from_arrays({k.removeprefix(prefix): arrays[k] for k in arrays if k.startswith(prefix)})

        curve = Curve(arrays["thresholds"], estimate("false_alarm."), estimate("miss."))
        null, alternative = (Moments(*row) for row in arrays["moments"].tolist())
        method = str(arrays["method"])
        trials = int(arrays["trials"])
        auc = estimate("auc.")
        route = str(arrays.get("route", "general"))
        # Version 0.1.0 did not store this. Only an AUC without a bracket shows that its curve has every value.
        coarse = arrays.get("coarse", np.isfinite(curve.thresholds) & (auc.low < auc.high))
        return Result(problem, method, trials, curve, arrays.get("reported"), auc, (null, alternative), coarse, route)

    def __repr__(self) -> str:
        return f"Result({self.method}, trials={self.trials}, {len(self.thresholds)} thresholds, auc={self.auc})"
