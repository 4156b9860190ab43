"""What every method returns: a ROC curve with its uncertainty, and what can be read from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxtest.checks import as_numbers
from jaxtest.estimates import Estimate, Frequency
from jaxtest.problem import Problem

__all__ = ["Curve", "Estimate", "Frequency", "Moments", "OperatingPoint", "Result"]


class Curve(NamedTuple):
    """Both errors of the rule `statistic >= threshold`, for thresholds that rise from -inf to +inf."""

    thresholds: np.ndarray
    false_alarm: Estimate
    miss: Estimate


class Moments(NamedTuple):
    """A statistic under one hypothesis: the mean and variance of its finite values, and the chance of each infinity."""

    mean: float
    variance: float
    minus_infinity: float
    plus_infinity: float


class OperatingPoint(NamedTuple):
    """A rule and its errors. It decides 1 when `statistic >= threshold`, which for a NaN threshold is never.

    A randomised rule also decides 1, with `lower_probability`, when `statistic >= lower_threshold`.
    """

    threshold: float
    false_alarm: Estimate
    miss: Estimate
    lower_threshold: float
    lower_probability: float


def _mixture(first: Estimate, second: Estimate, share: float) -> Estimate:
    """The error of a rule that follows the second of two rules with probability `share`."""
    with np.errstate(divide="ignore"):
        weights = np.log1p(-share), np.log(share)
    logs = [(getattr(first, name), getattr(second, name)) for name in ("log_value", "log_low", "log_high")]
    return Estimate.from_logs(*(min(np.logaddexp(weights[0] + a, weights[1] + b), 0) for a, b in logs))


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """How often one statistic errs on one problem.

    `thresholds`, `false_alarm` and `miss` have an entry for each threshold that was asked for, in that order,
    or else for each on the whole `curve`. `auc` is P(statistic under 1 > statistic under 0), with ties counting
    half. `moments[h]` describes the statistic under hypothesis h. `trials` is 0 where nothing was sampled.
    """

    problem: Problem
    method: str
    trials: int
    curve: Curve
    reported: np.ndarray | None
    auc: Estimate
    moments: tuple[Moments, Moments]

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
        """
        wanted = as_numbers("level", level)
        if wanted.ndim or not 0 <= wanted <= 1:
            raise ValueError(f"level must be one probability, from 0 to 1, not {level!r:.80}")
        thresholds, false_alarm, miss = self.curve
        with np.errstate(divide="ignore"):
            log_level = np.log(np.float64(wanted))
        allowed = np.flatnonzero(false_alarm.log_value <= log_level + 1e-14)  # an exact level is met, not missed
        if allowed.size:
            at = allowed[0]
            threshold, errors = float(thresholds[at]), (false_alarm[at], miss[at])
        else:
            at = len(thresholds)
            threshold, errors = np.nan, (Estimate.from_logs(-np.inf), Estimate.from_logs(0.0))
        if not randomized or at == 0 or errors[0].log_value >= log_level:
            return OperatingPoint(threshold, *errors, threshold, 0.0)
        lower = false_alarm[at - 1], miss[at - 1]
        have, want = np.exp(np.array([errors[0].log_value, log_level]) - lower[0].log_value)
        share = float((want - have) / (1 - have))
        mixed = _mixture(errors[0], lower[0], share), _mixture(errors[1], lower[1], share)
        return OperatingPoint(threshold, *mixed, float(thresholds[at - 1]), share)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything but the problem, as arrays that need no pickling."""
        arrays = {
            "method": np.asarray(self.method),
            "trials": np.asarray(self.trials),
            "thresholds": self.curve.thresholds,
            "moments": np.asarray(self.moments),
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
        method, trials = str(arrays["method"]), int(arrays["trials"])
        return Result(problem, method, trials, curve, arrays.get("reported"), estimate("auc."), (null, alternative))

    def __repr__(self) -> str:
        return f"Result({self.method}, trials={self.trials}, {len(self.thresholds)} thresholds, auc={self.auc})"
