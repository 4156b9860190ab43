"""The best rule at one sample size: its threshold for p0 or for every law, and its errors."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxtest.chains import Markov
from jaxtest.engine import Method, Statistic, evaluate, prepare
from jaxtest.engine.aiming import aimed
from jaxtest.engine.exact import Exact
from jaxtest.engine.monte_carlo import MonteCarlo
from jaxtest.engine.rare_event import RareEvent
from jaxtest.levels import lowest_threshold
from jaxtest.planning.law_search import rescaled
from jaxtest.planning.unknown_laws import RAREST_SIMULATED, UnknownLaw, name_of
from jaxtest.planning.worst_cases import WorstCase
from jaxtest.problem import Problem
from jaxtest.results import Estimate, Result

QUICK_TYPES = 10**6  # the default method is exact up to here
QUICK_FOR_EVERY_LAW = Exact(10**7)  # and a universal threshold is proved as far as this reaches
NEAR = 1.5  # past that, sizes within this factor share one search for the worst law
FEWEST_TRIALS, HITS = 200_000, 2000  # the default method simulates at least so many, and enough for so many errors
RAREST_ON_CHAINS = 1e-5  # `RareEvent` takes no chains, and to simulate a rarer error at each size would take hours


class SampleSize(NamedTuple):
    """The smallest `n` found at which `statistic >= threshold` meets both targets, and its errors there.

    Attributes:
        n: the length of the test sample.
        n_train: those of the training samples that go with it.
        threshold: the rule decides 1 from here up.
        false_alarm: at that threshold: under p0, or for a universal plan its worst over all shared laws.
        miss: at that threshold, under p1.
        steady_n: counts are whole, so errors rise and fall with n, and a larger n can fail. This is the first of ten
            sizes in a row that all meet the targets, each with its own threshold, or None if no such run was found.
            If the training size was solved for, it is one of those.
        worst_case: for a universal plan, the worst law and whether the false alarm is certified; otherwise None.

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
    worst_case: WorstCase | None = None


class Probe(NamedTuple):
    """One size, with its best rule. `log_floor` is the miss of the randomised rule, which is smooth in n."""

    rule: SampleSize
    log_miss: float
    log_floor: float


def _probe(problem: Problem, result: Result, false_alarm: float) -> Probe:
    """The lowest threshold whose false alarm is surely low enough. Its miss is the top of the level's interval."""
    thresholds, alarms, misses = result.curve
    surely = lowest_threshold(alarms, false_alarm, "log_high")
    at = min(surely, len(thresholds) - 1)
    rule = SampleSize(problem.n, problem.n_train, float(thresholds[at]), alarms[at], misses[at], None)
    log_miss = float(rule.miss.log_high) if at == surely else 0.0
    # Only an exact curve is steady enough to scan size by size below the first success.
    floor = result.at_false_alarm(false_alarm, randomized=True).miss.log_value if result.trials == 0 else log_miss
    return Probe(rule, log_miss, float(floor))


def _automatic(problem: Problem, statistic: Statistic, rarest: float) -> Method:
    is_chain = isinstance(problem.p0, Markov)
    can_sample = not is_chain or rarest >= RAREST_ON_CHAINS
    reach = Exact(QUICK_TYPES) if can_sample else Exact()
    with contextlib.suppress(ValueError):
        (bound,) = prepare(problem.model, {"statistic": statistic}).values()
        if not reach.refusal_to_enumerate(problem.model, "statistic", bound):
            return Exact()
    if rarest < RAREST_SIMULATED and not is_chain:
        return RareEvent(FEWEST_TRIALS)
    if not can_sample:
        raise ValueError(
            f"on Markov chains at n={problem.n:,}, an error of {rarest:g} has to be simulated, which takes about "
            f"{HITS / rarest:.0e} trials for each size. Pass a MonteCarlo as the method if you can wait for that"
        )
    return MonteCarlo(max(FEWEST_TRIALS, math.ceil(HITS / rarest)))


def log_goal(miss: float) -> float:
    """The most that a log miss may be. One that equals its target on paper meets it."""
    return math.log(miss) + 1e-14


def _impossible(problem: Problem) -> Probe:
    """A size at which no rule is to be had."""
    nothing = Estimate.from_logs(0.0)
    return Probe(SampleSize(problem.n, problem.n_train, math.nan, nothing, nothing, None), 0.0, 0.0)


@dataclasses.dataclass
class Rules:
    """Finds and remembers the best rule of each size, whose false alarm is within `level`.

    Attributes:
        miss: that which is to be met.
        has_ratio: whether the training sizes grow with n.
        worst_laws: those of universal rules, at the sizes where they were looked for. Where that is by simulation,
            a size near one of these borrows its law and saves the search.
    """

    statistic: Statistic
    problem_at: Callable[[int], Problem]
    level: float
    miss: float
    is_universal: bool
    has_ratio: bool
    probes: dict[tuple[Method | None, int], Probe] = dataclasses.field(default_factory=dict)
    worst_laws: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)

    def probe(self, using: Method | None, size: int) -> Probe:
        """By that method, or the default one."""
        if (using, size) not in self.probes:
            self.probes[using, size] = self._best(using, size, may_borrow=True)
        return self.probes[using, size]

    def stands(self, using: Method | None, size: int) -> bool:
        """Whether the size's probe is final. One that borrowed its law is done again, with a search of its own."""
        worst = self.probe(using, size).rule.worst_case
        if worst is None or worst.certified or size in self.worst_laws:
            return True
        self.probes[using, size] = self._best(using, size, may_borrow=False)
        return False

    def _best(self, using: Method | None, size: int, may_borrow: bool) -> Probe:
        problem = self.problem_at(size)
        try:
            method = using or _automatic(problem, self.statistic, min(self.level, self.miss))
            known = _probe(problem, self._evaluate(problem, aimed(method, [self.level])), self.level)
            if not self.is_universal or known.log_floor > log_goal(self.miss):  # then no threshold will do
                return known
            found = self._threshold_for_every_law(size, using if isinstance(using, Exact) else None, may_borrow)
        except ValueError:
            if size > 1 and not (self.has_ratio and 1 in problem.n_train):
                raise
            return _impossible(problem)  # unbiased estimates need two samples
        if found is None:
            return _impossible(problem)
        # With other training laws, the problem's own false alarm is not among those of shared laws.
        if problem.train_laws is not None and known.rule.threshold > found.threshold:
            return known
        result = self._evaluate(problem, method, found.threshold)
        rule = SampleSize(problem.n, problem.n_train, found.threshold, found.false_alarm, result.miss[0], None, found)
        log_miss = float(rule.miss.log_high)
        # One step down the curve the miss is steadier in n, much as a randomised rule's is.
        lower = result.curve.miss[max(result.curve.thresholds.searchsorted(found.threshold) - 1, 0)]
        return Probe(rule, log_miss, log_miss if result.trials else float(lower.log_value))

    def _evaluate(self, problem: Problem, method: Method, threshold: float | None = None) -> Result:
        name = name_of(self.statistic)
        return evaluate(problem, {name: self.statistic}, method, thresholds=threshold)[name]

    def _threshold_for_every_law(self, size: int, exact: Exact | None, may_borrow: bool) -> WorstCase | None:
        problem = self.problem_at(size)
        nearest = min(self.worst_laws, key=lambda other: abs(math.log(other / size)), default=None)
        p0 = np.asanyarray(problem.p0)  # with its labels
        likely = [np.asarray(p0)]
        borrows = False
        if nearest is not None:
            likely += [self.worst_laws[nearest], rescaled(self.worst_laws[nearest], size / nearest)]
            borrows = may_borrow and 1 / NEAR < size / nearest < NEAR
        question = UnknownLaw(
            self.statistic, p0, problem.n, problem.n_train, method=exact, enumeration=QUICK_FOR_EVERY_LAW
        )
        found = question.within(self.level, likely, search=not borrows)
        if found and not borrows:
            self.worst_laws[size] = np.asarray(found.law)
        return found and WorstCase(*found)
