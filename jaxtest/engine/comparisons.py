"""The view that `compare` takes: by how much one rule's errors and AUC differ from another's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple, cast

import numpy as np

from jaxtest.checks import Values, as_levels
from jaxtest.engine import curves, devices, evaluate, model_of
from jaxtest.engine.aiming import aimed
from jaxtest.engine.job import Job, Method, check_method
from jaxtest.engine.monte_carlo import MonteCarlo, pairing
from jaxtest.engine.monte_carlo.tally import Counted
from jaxtest.engine.tracing.binding import prepare
from jaxtest.engine.tracing.bound import Statistic
from jaxtest.estimates import Estimate, Frequency
from jaxtest.levels import lowest_threshold
from jaxtest.model import Model
from jaxtest.problem import Problem
from jaxtest.results import Result


@dataclass(frozen=True, eq=False)
class Difference:
    """One probability less another, or an array of such differences, with an interval.

    As with an `Estimate`, indexing an array of them gives a `Difference`, and `float` and formats go by the value.

    Attributes:
        value: the estimate, from -1 to 1.
        low: the lower end of its interval.
        high: the upper end.

    Examples:
        >>> both = Difference(np.array([0.1, -0.02]), low=np.array([0.05, -0.03]), high=np.array([0.15, -0.01]))
        >>> print(f"{both[1]:.3f}, at most {both[1].high}")
        -0.020, at most -0.01
    """

    value: Any
    low: Any
    high: Any

    def __getitem__(self, index: Any) -> Difference:
        return Difference(self.value[index], self.low[index], self.high[index])

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)


class Comparison(NamedTuple):
    """A rule against the baseline. Each difference is the rule's figure less the baseline's.

    Attributes:
        result: the rule's own.
        baseline: the baseline's.
        auc: positive if the rule is better.
        false_alarm: [thresholds], at each pair of the rules' thresholds. It is empty if none were given.
        miss: likewise.
        miss_at_levels: [levels], with each rule at its own threshold for that false alarm.

    Examples:
        >>> import jaxtest as jt
        >>> rules = {"gutman": jt.stats.gutman, "bayes": jt.stats.bayes_ratio}
        >>> versus = jt.compare(jt.Problem([0.8, 0.2], [0.4, 0.6], n=10, n_train=10), rules, jt.Exact())["bayes"]
        >>> bool(versus.auc.low > 0)
        True
    """

    result: Result
    baseline: Result
    auc: Difference
    false_alarm: Difference
    miss: Difference
    miss_at_levels: Difference


def _apart(first: Estimate, second: Estimate) -> Difference:
    """From the two intervals alone, which holds however the estimates depend on each other."""
    return Difference(first.value - second.value, first.low - second.high, first.high - second.low)


def _misses_at(result: Result, levels: Sequence[float]) -> Estimate:
    return result.at_false_alarm(levels).miss if levels else Estimate.from_logs([])


def _reported(result: Result) -> np.ndarray:
    return np.zeros(0, int) if result.reported is None else result.reported


def _unpaired(result: Result, baseline: Result, levels: Sequence[float]) -> Comparison:
    false_alarm, miss = (
        _apart(own[_reported(result)], other[_reported(baseline)])
        for own, other in zip(result.curve[1:], baseline.curve[1:], strict=True)
    )
    at_levels = _apart(_misses_at(result, levels), _misses_at(baseline, levels))
    return Comparison(result, baseline, _apart(result.auc, baseline.auc), false_alarm, miss, at_levels)


def _discordant(first: Frequency, second: Frequency) -> Difference:
    """The difference of the chances of two events that exclude each other: that only this rule errs, and only that.

    Each one's Clopper-Pearson interval gives its scatter towards either end, and the two are combined with their
    correlation, as in Newcombe's interval for paired proportions.
    """
    p, q = first.value, second.value
    correlation = np.sqrt(p * q / np.maximum((1 - p) * (1 - q), np.finfo(float).tiny))  # less the sign

    def reach(one: Any, other: Any) -> Any:
        return np.sqrt(one**2 + other**2 + 2 * correlation * one * other)

    down = reach(p - first.low, second.high - q)
    up = reach(first.high - p, q - second.low)
    return Difference(p - q, np.maximum(p - q - down, -1), np.minimum(p - q + up, 1))


def _places(result: Result, levels: Sequence[float], is_baseline: bool) -> np.ndarray:
    """Where a curve is read: at the given thresholds, and then for each end of each level's difference.

    The miss at a level lies between those at the lowest threshold that might meet it and the lowest that surely does.
    """
    alarms = result.curve.false_alarm
    might = np.array([lowest_threshold(alarms, level, "log_low") for level in levels], int)
    might -= (might > 0) & result.coarse[might - 1]
    surely = np.array([lowest_threshold(alarms, level, "log_high") for level in levels], int)
    return np.concatenate([_reported(result), *((surely, might) if is_baseline else (might, surely))])


def _paired(unpaired: Comparison, places: np.ndarray, pairs: pairing.Pairs, auc_slack: float) -> Comparison:
    """The same differences, with intervals from what the two rules did on each trial."""
    result, baseline = unpaired.result, unpaired.baseline
    trials = result.trials
    confidence = cast(Frequency, result.curve.false_alarm).confidence

    def alone(hypothesis: int) -> list[Frequency]:
        """How often each rule decided 1 while the other did not."""
        tails = [each.curve.miss.complement() if hypothesis else each.curve.false_alarm for each in (result, baseline)]
        hits = (cast(Frequency, tail.appended(0)).hits[at] for tail, at in zip(tails, places, strict=True))
        return [Frequency(each - pairs.both[hypothesis], trials, confidence) for each in hits]

    given = len(_reported(result))
    false_alarm = _discordant(*alone(0))[:given]
    if len(pairs.both) == 1:  # without p1 the rest is NaN
        return unpaired._replace(false_alarm=false_alarm)
    misses = _discordant(*reversed(alone(1)))
    value = unpaired.miss_at_levels.value
    low = np.minimum(misses.low[given : given + len(value)], value)
    high = np.maximum(misses.high[given + len(value) :], value)

    variance = max(pairs.squares / trials - (pairs.total / trials) ** 2, 0)
    margin = NormalDist().inv_cdf((1 + confidence) / 2) * math.sqrt(variance / trials) + auc_slack
    gain = unpaired.auc.value
    auc = Difference(gain, max(gain - margin, -1.0), min(gain + margin, 1.0))
    return Comparison(result, baseline, auc, false_alarm, misses[:given], Difference(value, low, high))


def _simulated(
    problem: Problem | Model, job: Job, given: Mapping[str, curves.Given], baseline: str, levels: Sequence[float]
) -> dict[str, Comparison]:
    """One run at all the rules' thresholds, and a second pass that pairs its trials."""
    method = cast(MonteCarlo, job.method)
    with devices.settings():
        found = cast(Mapping[str, Sequence[Counted]], method.run(job))
        results = {name: curves.result(problem, each, given[name]) for name, each in found.items()}
        standard = results.pop(baseline)
        theirs = _places(standard, levels, is_baseline=True)
        places = {name: np.stack([_places(each, levels, is_baseline=False), theirs]) for name, each in results.items()}
        pairs = pairing.paired(method.first(job, standard.trials), found, baseline, places)
    slack = {name: each[0].auc_slack(each[-1]) for name, each in found.items()}
    return {
        name: _paired(_unpaired(each, standard, levels), places[name], pairs[name], slack[name] + slack[baseline])
        for name, each in results.items()
    }


def compare(
    problem: Problem | Model,
    statistics: Mapping[str, Statistic],
    method: Method,
    *,
    baseline: str | None = None,
    thresholds: Values | Mapping[str, Values] | None = None,
    levels: Values = (),
) -> dict[str, Comparison]:
    """By how much each rule's errors and AUC differ from a baseline's.

    `MonteCarlo` scores all rules on the same trials, so the luck that they share cancels, and the intervals are
    paired. That takes a second pass over the trials. With another method an interval spans those of the two rules,
    which for `Exact` leaves the difference exact.

    Args:
        problem: the laws and sample sizes.
        statistics: two or more, as for `evaluate`.
        method: `MonteCarlo(trials)`, `Exact()` or `RareEvent(trials)`.
        baseline: the name of the rule that the others are set against, by default the first.
        thresholds: where to compare the errors: for all statistics, or in a mapping for each by name, as many each.
        levels: the false alarms at which to compare the misses.

    Returns:
        A `Comparison` for each name but the baseline's.

    Raises:
        ValueError: as `evaluate` does, or if the rules or their thresholds do not pair up.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.5, 0.3, 0.2], [0.3, 0.3, 0.4], n=30, n_train=30)
        >>> rules = {"difference": jt.stats.gutman_difference, "bayes": jt.stats.bayes_ratio}
        >>> versus = jt.compare(problem, rules, jt.MonteCarlo(10**5), thresholds=0)["bayes"]
        >>> bool(-0.01 < versus.miss.low[0] < versus.miss.high[0] < 0.01)
        True
    """
    check_method(method)
    model = model_of(problem)
    bound = prepare(model, statistics)
    baseline = next(iter(bound)) if baseline is None else baseline
    if len(bound) < 2 or baseline not in bound:
        raise ValueError(f"compare needs the baseline {baseline!r} and another statistic, but has {list(bound)}")
    levels = as_levels(levels)
    given = curves.Given.for_each(bound, thresholds)
    asked = [each.asked for each in given.values() if each.asked is not None]
    if asked and [len(each) for each in asked] != [len(asked[0])] * len(bound):
        raise ValueError("thresholds are compared in order, so every statistic needs as many as the baseline")
    method = aimed(method, levels)
    if isinstance(method, MonteCarlo):
        job = Job(model, bound, method, np.unique(asked) if asked else None)
        return _simulated(problem, job, given, baseline, levels)
    results = evaluate(problem, statistics, method, thresholds=thresholds)
    standard = results.pop(baseline)
    return {name: _unpaired(each, standard, levels) for name, each in results.items()}
