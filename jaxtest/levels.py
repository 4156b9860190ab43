"""Reading a curve at a false-alarm level, where the threshold is as uncertain as the errors are.

The miss at a level is that of the lowest threshold whose true false alarm is within it. So its interval runs from
the miss's lower end at the lowest threshold whose false alarm *might* be within the level, to its upper end at the
lowest whose false alarm *surely* is. After a curve's last threshold comes the rule that never decides 1.

The false alarm at a level of the miss is the same reading of the curve turned round. The equal error and the Bayes
error are read off the curves of the intervals' ends in the same way.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxtest.estimates import LOG_FIELDS, Estimate, Field, Frequency, quiet_log

FIRST_WINDOW = 12  # thresholds looked at on one side of the estimate, since each one's interval takes time
WINDOW_GROWTH = 4  # from each window of them to the next
# How far off the log of an exact error may be, since its types' log chances are differences of far larger numbers.
# For an error near 1 the first is a share of its complement, and the second is for the last digits of the log itself.
SUM_ROUNDING, LEAST_ROUNDING = 1e-10, 1e-14
STRETCH = 2  # a weighted interval so many times as wide is taken to hold along the whole curve at once


class Reading(NamedTuple):
    """A rule on a curve: the threshold `at` some place, and with probability `share` the one before."""

    at: int
    share: float
    false_alarm: Estimate
    miss: Estimate


def is_within(log_false_alarm: Any, level: float) -> Any:
    """Whether a false alarm is at most `level`. One that equals it on paper meets it."""
    log_level = quiet_log(level)
    return log_false_alarm <= log_level + LEAST_ROUNDING + SUM_ROUNDING * min(-log_level, 1)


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
        window *= WINDOW_GROWTH
    while field == "log_low" and at > 0:
        within = is_within(false_alarm[max(at - window, 0) : at].log_low, level)[::-1]
        if not within.all():
            return at - int(within.argmin())
        at = max(at - window, 0)
        window *= WINDOW_GROWTH
    return at


def error_at(errors: Estimate, at: int, never: float) -> Estimate:
    """The error at a place on a curve, or `never`, that of the rule after its last threshold."""
    if at < len(errors.log_value):
        return errors[at]
    return errors[0] if np.isnan(errors.log_value[0]) else Estimate.from_values(never, never, never)  # without p1


def lower_share(log_false_alarm: float, log_lower: float, level: float) -> float:
    """How often to use the next lower threshold, whose false alarm is exp(`log_lower`), to meet `level` exactly."""
    if log_false_alarm >= quiet_log(level):
        return 0.0
    have, want = np.exp(np.array([log_false_alarm, quiet_log(level)]) - log_lower)
    return float((want - have) / (1 - have))


def log_mixture(log_first: float, log_second: float, share: float) -> float:
    """The log error of a rule that follows the second of two rules with probability `share`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return min(np.logaddexp(np.log1p(-share) + log_first, np.log(share) + log_second), 0)


def _log_error_at_level(
    false_alarm: Estimate, errors: Estimate, coarse: np.ndarray, level: float, randomized: bool, *, are_powers: bool
) -> list[float]:
    """The logs [value, low, high] of the miss at `level`, or of the power if that is what `errors` hold."""

    def read(field: Field, of_false_alarm: Field) -> float:
        """One `field` of the errors, at the threshold that one field of the false alarm picks."""
        at = lowest_threshold(false_alarm, level, of_false_alarm)
        own = getattr(error_at(errors, at, 0 if are_powers else 1), field)
        if at == 0:
            return own
        before = getattr(errors[at - 1], field)
        if coarse[at - 1] and field != "log_value":  # the best threshold may lie anywhere between the two points
            return before if of_false_alarm == "log_low" else own
        if not randomized:
            return own
        alarm, lower = (getattr(error_at(false_alarm, place, 0), of_false_alarm) for place in (at, at - 1))
        return log_mixture(own, before, lower_share(alarm, lower, level))

    # A lower false alarm allows a lower threshold, at which the miss is lower and the power higher.
    picking: tuple[Field, ...] = ("log_value", "log_high", "log_low") if are_powers else LOG_FIELDS
    return list(map(read, LOG_FIELDS, picking, strict=True))


def _mixed(errors: Estimate, at: int, share: float, never: float) -> Estimate:
    """The error of the rule `at` a place, if it follows the one before with probability `share`."""
    first = error_at(errors, at, never)
    if not share:
        return first
    second = errors[at - 1]
    return Estimate.from_logs(*(log_mixture(*pair, share) for pair in zip(first.logs, second.logs, strict=True)))


def _between(error: Estimate, log_low: float, log_high: float) -> Estimate:
    """The same value, in an interval that reaches to these ends."""
    log_low = min(error.log_value, log_low)
    log_high = max(error.log_value, log_high)
    low = min(np.exp(log_low), error.value)
    high = max(np.exp(log_high), error.value)
    return Estimate(error.value, low, high, error.log_value, log_low, log_high)


def at_level(false_alarm: Estimate, miss: Estimate, coarse: np.ndarray, level: float, randomized: bool) -> Reading:
    """The first rule whose false alarm is within `level`, with an interval for the true miss at that level."""
    at = lowest_threshold(false_alarm, level)
    share = 0.0
    if randomized and at:
        share = lower_share(error_at(false_alarm, at, 0).log_value, false_alarm.log_value[at - 1], level)
    _, log_low, log_high = _log_error_at_level(false_alarm, miss, coarse, level, randomized, are_powers=False)
    missed = _between(_mixed(miss, at, share, 1), log_low, log_high)
    return Reading(at, share, _mixed(false_alarm, at, share, 0), missed)


def power_at_level(
    false_alarm: Estimate, power: Estimate, coarse: np.ndarray, level: float, randomized: bool
) -> Estimate:
    """One less the miss of `at_level`, from the power itself so that a tiny one keeps its digits."""
    log_value, log_low, log_high = _log_error_at_level(false_alarm, power, coarse, level, randomized, are_powers=True)
    return _between(Estimate.from_logs(log_value), log_low, log_high)


def tightened_highs(highs: np.ndarray) -> np.ndarray:
    """Upper bounds on a falling curve. One that holds at a point holds at all later ones."""
    return np.minimum.accumulate(highs)


def tightened_lows(lows: np.ndarray) -> np.ndarray:
    """Lower bounds on a falling curve. One that holds at a point holds at all earlier ones."""
    return np.maximum.accumulate(lows[::-1])[::-1]


def _crossing(log_false_alarm: np.ndarray, log_miss: np.ndarray) -> tuple[int, float, float]:
    """Where a curve that ends in the rule never deciding 1 has equal errors: the place, the share, and their log."""
    at = max(int((log_false_alarm <= log_miss).argmax()), 1)
    logs = np.array([log_false_alarm[at - 1 : at + 1], log_miss[at - 1 : at + 1]])
    if logs[:, 1].max() == -np.inf:
        return at, 0.0, -np.inf
    alarms, misses = np.exp(logs - logs.max())
    before, after = alarms - misses
    share = float(np.clip(after / (after - before), 0, 1)) if after < before else 0.0
    return at, share, log_mixture(logs[0, 1], logs[0, 0], share)


def at_equal_errors(false_alarm: Estimate, miss: Estimate, coarse: np.ndarray) -> Reading:
    """The randomised rule whose errors are equal. Its interval is where the curves of the intervals' ends cross."""
    false_alarm = false_alarm.appended(0)
    miss = miss.appended(1)
    at, share, log_value = _crossing(false_alarm.log_value, miss.log_value)

    # The miss falls when it is read backwards.
    least = tightened_lows(false_alarm.log_low), tightened_lows(miss.log_low[::-1])[::-1]
    most = tightened_highs(false_alarm.log_high), tightened_highs(miss.log_high[::-1])[::-1]
    place, _, log_low = _crossing(*least)
    if coarse[place - 1]:
        log_low = max(least[0][place], least[1][place - 1])
    place, _, log_high = _crossing(*most)
    if coarse[place - 1]:
        log_high = min(most[0][place - 1], most[1][place])
    error = _between(Estimate.from_logs(log_value), log_low, log_high)
    return Reading(at, share, error, error)


def _log_high_everywhere(errors: Estimate, is_sampled: bool) -> np.ndarray:
    """Upper ends that hold at every threshold at once, so that the least of them is not low by luck."""
    if isinstance(errors, Frequency):
        return Frequency(errors.hits, errors.trials, 1 - (1 - errors.confidence) / len(errors.hits)).log_high
    if not is_sampled:
        return errors.log_high
    with np.errstate(invalid="ignore"):
        stretched = errors.log_value + STRETCH * (errors.log_high - errors.log_value)
    return np.minimum(np.where(errors.log_value > -np.inf, stretched, errors.log_high), 0)


def at_prior(
    false_alarm: Estimate, miss: Estimate, coarse: np.ndarray, prior: np.ndarray, is_sampled: bool
) -> tuple[Reading, Estimate]:
    """The rule whose errors, weighed by the hypotheses' `prior`, add up to least; and that sum, the Bayes error."""
    log_prior = quiet_log(prior)

    def log_risks(log_false_alarm: np.ndarray, log_miss: np.ndarray) -> np.ndarray:
        """At each threshold, and for the rule that never decides 1."""
        return np.append(np.logaddexp(log_prior[0] + log_false_alarm, log_prior[1] + log_miss), log_prior[1])

    risks = log_risks(false_alarm.log_value, miss.log_value)
    at = int(risks.argmin())
    # Within a coarse step, the false alarms may all come before the misses.
    fewest_alarms = np.where(coarse, np.append(false_alarm.log_low[1:], -np.inf), false_alarm.log_low)
    log_low = log_risks(fewest_alarms, miss.log_low).min()
    log_high = log_risks(*(_log_high_everywhere(errors, is_sampled) for errors in (false_alarm, miss))).min()
    error = _between(Estimate.from_logs(risks[at]), log_low, log_high)
    return Reading(at, 0.0, error_at(false_alarm, at, 0), error_at(miss, at, 1)), error
