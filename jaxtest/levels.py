"""Reading a curve at a false-alarm level, where the threshold is as uncertain as the errors are.

The miss at a level is that of the lowest threshold whose true false alarm is within it. So its interval runs from
the miss's lower end at the lowest threshold whose false alarm *might* be within the level, to its upper end at the
lowest whose false alarm *surely* is. After a curve's last threshold comes the rule that never decides 1.
"""

from typing import Any, Literal

import numpy as np

from jaxtest.estimates import Estimate

type Field = Literal["log_value", "log_low", "log_high"]

FIRST_WINDOW = 12  # thresholds looked at on one side of the estimate, since each one's interval takes time


def _log(level: float) -> float:
    with np.errstate(divide="ignore"):
        return np.log(np.float64(level))


def is_within(log_false_alarm: Any, level: float) -> Any:
    """Whether a false alarm is at most `level`. One that equals it on paper meets it."""
    return log_false_alarm <= _log(level) + 1e-14


def lowest_threshold(false_alarm: Estimate, level: float, field: Field = "log_value") -> int:
    """The first place on a curve from which this end of the false alarm is within `level`, or its length if none is."""
    length = len(false_alarm.log_value)
    at = int(np.append(is_within(false_alarm.log_value, level), True).argmax())
    window = FIRST_WINDOW
    while field == "log_high" and at < length:
        within = is_within(false_alarm[at : at + window].log_high, level)
        if within.any():
            return at + int(within.argmax())
        at = min(at + window, length)
        window = 4 * window
    while field == "log_low" and at > 0:
        within = is_within(false_alarm[max(at - window, 0) : at].log_low, level)[::-1]
        if not within.all():
            return at - int(within.argmin())
        at = max(at - window, 0)
        window = 4 * window
    return at


def error_at(errors: Estimate, at: int, never: float) -> Estimate:
    """The error at a place on a curve, or `never`, that of the rule after its last threshold."""
    if at < len(errors.log_value):
        return errors[at]
    return errors[0] if np.isnan(errors.log_value[0]) else Estimate.from_values(never, never, never)  # without p1


def lower_share(log_false_alarm: float, log_lower: float, level: float) -> float:
    """How often to use the next lower threshold, whose false alarm is exp(`log_lower`), to meet `level` exactly."""
    if log_false_alarm >= _log(level):
        return 0.0
    have, want = np.exp(np.array([log_false_alarm, _log(level)]) - log_lower)
    return float((want - have) / (1 - have))


def log_mixture(log_first: float, log_second: float, share: float) -> float:
    """The log error of a rule that follows the second of two rules with probability `share`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return min(np.logaddexp(np.log1p(-share) + log_first, np.log(share) + log_second), 0)


def log_miss_bound(
    false_alarm: Estimate, miss: Estimate, coarse: np.ndarray, level: float, field: Field, randomized: bool
) -> float:
    """The log of one end of the interval for the miss at `level`.

    Where the curve is `coarse`, the best threshold may lie anywhere between two of its points.
    """
    at = lowest_threshold(false_alarm, level, field)
    bound = getattr(error_at(miss, at, 1), field)
    if at == 0:
        return bound
    if coarse[at - 1]:
        return miss[at - 1].log_low if field == "log_low" else bound
    if not randomized:
        return bound
    share = lower_share(getattr(error_at(false_alarm, at, 0), field), getattr(false_alarm[at - 1], field), level)
    return log_mixture(bound, getattr(miss[at - 1], field), share)
