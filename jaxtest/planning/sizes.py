"""How many samples a statistic needs to meet a false alarm and a miss."""

import bisect
import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxtest.checks import MAX_SAMPLES, Values, as_count, as_numbers, as_probability
from jaxtest.engine import Method, Statistic, evaluate, prepare
from jaxtest.engine.exact import Exact
from jaxtest.engine.monte_carlo import MonteCarlo
from jaxtest.engine.rare_event import RareEvent, RareEventWarning
from jaxtest.levels import lowest_threshold
from jaxtest.problem import Problem
from jaxtest.results import Estimate, Result

QUICK_TYPES = 10**6  # the default method is exact up to here
PATIENCE = 10  # sizes in a row that must agree before a scan ends
FINEST_STEP = 200  # a simulation cannot tell apart sizes that differ by less than one part in this many
LONGEST_SCAN = 500  # steps, after which a scan that has found nothing speeds up
FEWEST_TRIALS, HITS = 200_000, 2000  # the default method simulates at least so many, and enough for so many errors
RAREST_SIMULATED = 1e-3  # under this it uses RareEvent


class SampleSize(NamedTuple):
    """The smallest `n` found at which `statistic >= threshold` meets both targets, and its errors there.

    Attributes:
        n: the length of the test sample.
        n_train: those of the training samples that go with it.
        threshold: the rule decides 1 from here up.
        false_alarm: at that threshold.
        miss: likewise.
        steady_n: counts are whole, so errors rise and fall with n, and a larger n can fail. This is the first of ten
            sizes in a row that all meet the targets, each with its own threshold, or None if no such run was found.

    Examples:
        >>> import jaxtest as jt
        >>> plan = jt.sample_size(lambda x: x[1], [0.8, 0.2], [0.4, 0.6], false_alarm=0.05, miss=0.05)
        >>> plan.n, plan.threshold
        (17, 6.5)
    """

    n: int
    n_train: tuple[int, int]
    threshold: float
    false_alarm: Estimate
    miss: Estimate
    steady_n: int | None


class _Probe(NamedTuple):
    """One size, with its best rule. `log_floor` is the miss of the randomised rule, which is smooth in n."""

    rule: SampleSize
    log_miss: float
    log_floor: float


def _probe(problem: Problem, result: Result, false_alarm: float) -> _Probe:
    """The lowest threshold whose false alarm is surely low enough. Its miss is the top of the level's interval."""
    thresholds, alarms, misses = result.curve
    surely = lowest_threshold(alarms, false_alarm, "log_high")
    at = min(surely, len(thresholds) - 1)
    rule = SampleSize(problem.n, problem.n_train, float(thresholds[at]), alarms[at], misses[at], None)
    log_miss = float(rule.miss.log_high) if at == surely else 0.0
    # Only an exact curve is steady enough to scan size by size below the first success.
    floor = result.at_false_alarm(false_alarm, randomized=True).miss.log_value if result.trials == 0 else log_miss
    return _Probe(rule, log_miss, float(floor))


def _automatic(problem: Problem, statistic: Statistic, rarest: float) -> Method:
    with contextlib.suppress(ValueError):
        (bound,) = prepare(problem.model, {"statistic": statistic}).values()
        if not Exact(QUICK_TYPES).refusal_to_enumerate(problem.model, "statistic", bound):
            return Exact()
    if rarest < RAREST_SIMULATED:
        return RareEvent(FEWEST_TRIALS)
    return MonteCarlo(max(FEWEST_TRIALS, math.ceil(HITS / rarest)))


def _aimed(method: Method, level: float) -> Method:
    """`method`, told where its curve will be read, if it has a use for that."""
    if isinstance(method, Exact | RareEvent) or (isinstance(method, MonteCarlo) and method.width):
        return dataclasses.replace(method, levels=(level,))
    return method


def _first_bracket(probe: Callable[[int], _Probe], goal: float, max_n: int) -> tuple[int, int]:
    """A size that fails, or 0, and a larger one that does not."""
    tried = [0]
    while tried[-1] < max_n:
        # With fixed training data more samples can hurt, so the steps are short at first.
        tried.append(min(max_n, max(tried[-1] + 1, int(tried[-1] * (1.5 if tried[-1] < 10**4 else 4)))))
        if probe(tried[-1]).log_floor <= goal:
            return tried[-2], tried[-1]
    centre = min(tried[1:], key=lambda n: probe(n).log_floor)
    nearby = np.unique(np.geomspace(max(1, centre / 1.5), min(max_n, centre * 1.5), 12).astype(int)).tolist()
    best = min([centre, *nearby], key=lambda n: probe(n).log_floor)
    if probe(best).log_floor <= goal:
        return max(n for n in tried if n < best), best
    rule = probe(best).rule
    limited = f" with n_train={rule.n_train}" if any(rule.n_train) else ""
    raise ValueError(
        f"no n up to {max_n:,} meets the targets: the lowest miss found at that false alarm is "
        f"{math.exp(probe(best).log_miss):.3g}, at n={best:,}{limited}. "
        f"Use {'more training data, ' if limited else ''}another statistic or looser targets"
    )


def _scan(probe: Callable[[int], _Probe], goal: float, n: int, max_n: int) -> SampleSize:
    """The smallest size that works, near `n`, where the randomised rule starts to."""
    step = 1 if probe(n).rule.miss.log_low == probe(n).rule.miss.log_high else max(1, n // FINEST_STEP)
    lowest = n
    while (n := n - step) >= max(1, lowest - PATIENCE * step):
        if probe(n).log_floor <= goal:
            lowest = n
    run: list[int] = []
    first, n = None, lowest
    while n <= max_n and len(run) < PATIENCE and (first is None or n < first.n + 10 * PATIENCE * step):
        run = [*run, n] if probe(n).log_miss <= goal else []
        first = first or (probe(n).rule if run else None)
        n += step if first or n < lowest + LONGEST_SCAN * step else (n - lowest) // 10
    if first is None:
        raise ValueError(f"no n up to {max_n:,} meets the targets, though a randomised rule does at n={lowest:,}")
    return first._replace(steady_n=run[0] if len(run) == PATIENCE else None)


def sample_size(
    statistic: Statistic,
    p0: Values,
    p1: Values,
    *,
    false_alarm: float,
    miss: float,
    n_train: Any = 0,
    ratio: Any = None,
    train_laws: Values | None = None,
    method: Method | None = None,
    max_n: int = MAX_SAMPLES,
) -> SampleSize:
    """The smallest n at which some threshold on `statistic` meets both a false alarm and a miss.

    A simulated error meets its target only if its whole interval does, with the threshold's scatter counted in.

    Args:
        statistic: a function of one trial, as for `evaluate`.
        p0: the law under hypothesis 0, [|A|].
        p1: the law under hypothesis 1.
        false_alarm: the most that is allowed.
        miss: likewise.
        n_train: the training sizes, if they are fixed: one number or a pair.
        ratio: or else what they are times n, rounded up: one number or a pair.
        train_laws: a pair of laws that the training samples follow, in place of `p0` and `p1`.
        method: by default `Exact` where that is quick, and otherwise `MonteCarlo`, or `RareEvent` for a target
            under 0.001.
        max_n: the largest n to try.

    Returns:
        The size, with its threshold and errors.

    Raises:
        ValueError: if no n up to `max_n` will do, as happens when the training data is too little.

    Examples:
        >>> import jaxtest as jt
        >>> jt.sample_size(lambda x: x[1], [0.8, 0.2], [0.4, 0.6], false_alarm=0.05, miss=0.05).n
        17
    """
    false_alarm = as_probability("false_alarm", false_alarm)
    miss = as_probability("miss", miss)
    rarest = min(false_alarm, miss)
    max_n = as_count("max_n", max_n, least=1, limit=MAX_SAMPLES)
    if p1 is None:
        raise ValueError("sample_size needs p1, the law under which the miss is to be met")
    base = Problem(p0, p1, 1, n_train, train_laws=train_laws)
    if ratio is not None:
        ratios = as_numbers("ratio", ratio)
        if any(base.n_train):
            raise ValueError("give n_train or ratio, not both")
        if ratios.shape not in ((), (2,)) or not 0 <= ratios.min() <= ratios.max() <= MAX_SAMPLES:
            raise ValueError(f"ratio must be one number or a pair, from 0 to {MAX_SAMPLES:,}, not {ratio!r:.80}")
        max_n = min(max_n, int(MAX_SAMPLES / max(1, ratios.max())))
    if isinstance(method, MonteCarlo) and method.trials * rarest < 10:
        raise ValueError(f"{method.trials:,} trials cannot resolve an error of {rarest}; use more, or RareEvent")

    def problem_at(n: int) -> Problem:
        return base.resized(n, n_train if ratio is None else np.ceil(ratios * n * (1 - 1e-12)))

    @functools.cache
    def probe(using: Method | None, n: int) -> _Probe:
        problem = problem_at(n)
        try:
            chosen = _aimed(using or _automatic(problem, statistic, rarest), false_alarm)
            return _probe(problem, evaluate(problem, {"statistic": statistic}, chosen)["statistic"], false_alarm)
        except ValueError:
            if n > 1 and (ratio is None or 1 not in problem.n_train):  # unbiased estimates need two samples
                raise
            nothing = Estimate.from_logs(0.0)
            return _Probe(SampleSize(n, problem.n_train, math.nan, nothing, nothing, None), 0.0, 0.0)

    prepare(problem_at(1).model, {"statistic": statistic})
    goal = math.log(miss) + 1e-14  # so that a miss which equals its target on paper meets it
    final = functools.partial(probe, method)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RareEventWarning)  # such an interval is wide, and so meets no target
        # Exact would exhaust its budget on the way to finding that no n will do.
        low, high = _first_bracket(functools.partial(probe, None) if isinstance(method, Exact) else final, goal, max_n)
        n = bisect.bisect_left(range(high), True, low + 1, key=lambda n: final(n).log_floor <= goal)
        return _scan(final, goal, n, max_n)
