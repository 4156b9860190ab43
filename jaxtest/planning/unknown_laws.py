"""A rule's error when one law is unknown, by whichever route is open: a polynomial, a family's laws, or a search."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

from jaxtest import stats, theory
from jaxtest.engine import Method, Statistic, devices, evaluate, prepare
from jaxtest.engine.aiming import aimed
from jaxtest.engine.exact import Exact
from jaxtest.engine.job import check_method
from jaxtest.engine.monte_carlo import MonteCarlo
from jaxtest.engine.rare_event import RareEvent
from jaxtest.engine.worst import maxima, regions
from jaxtest.engine.worst.alternatives import Alternatives
from jaxtest.engine.worst.thresholds import lowest_safe
from jaxtest.estimates import Estimate
from jaxtest.labels import alphabet_of, labelled
from jaxtest.levels import Field, lowest_threshold
from jaxtest.planning import law_search
from jaxtest.planning.law_search import Sampled, reseeded
from jaxtest.problem import Problem
from jaxtest.results import Result

ENUMERATED = Exact(10**8)  # the default method, where it is in reach
SIMULATED, WEIGHTED = MonteCarlo(2**20), RareEvent(2**17)  # and where it is not
RAREST_SIMULATED = 1e-3  # the second takes over under this
CERTIFIED_WITHIN = 0.02  # of its value, for a proved bracket to count as certified
SURE = 0.9999  # the confidence with which a simulated threshold is within its level, at the laws that were found
TIE_ROOM = 1e-9  # by which theory's bounds are taken lower than the threshold, for the values that tie with it
LOG_LEAST = -700.0  # of the false alarms for which theory's thresholds are worked out
BEYOND = np.geomspace(1e-4, 1e4, 200)  # thresholds that are tried above a statistic's mean, in units of its size
CONFIRMATION = 3  # the stage whose trials are fresh
HITS_AT_LEVEL = 10**4  # false alarms that are enough to place a threshold, if a method leaves its trials open


class Found(NamedTuple):
    """A rule's worst error, as the public results hold it."""

    threshold: float
    error: Estimate
    law: np.ndarray
    certified: bool


def name_of(statistic: Statistic) -> str:
    """What messages call a statistic that came without a name."""
    return getattr(getattr(statistic, "func", statistic), "__name__", "statistic")


def _for_searching(method: Any, level: float = 1.0) -> Any:
    """The method with a set number of trials. A `width` is for the error that is reported, and its cap can be vast."""
    if not isinstance(method, MonteCarlo) or method.width is None:
        return method
    enough = max(SIMULATED.trials, math.ceil(HITS_AT_LEVEL / level))
    return MonteCarlo(min(method.trials, enough), method.seed, confidence=method.confidence)


def _gutman_bound(threshold: float, *sizes: int) -> float:
    """The least false alarm whose finite-sample threshold this one reaches."""

    def excess(log_level: float) -> float:
        return float(theory.gutman_finite_sample_threshold(math.exp(log_level), *sizes)) - threshold

    if excess(-TIE_ROOM) >= 0:
        return 1.0
    return math.exp(LOG_LEAST if excess(LOG_LEAST) <= 0 else brentq(excess, LOG_LEAST, -TIE_ROOM) + TIE_ROOM)


class UnknownLaw:
    """The false alarm when `x` and `train0` share an unknown law, or with a `p0` the miss when p1 is unknown.

    Args:
        statistic: the rule.
        symbols: any vector over the alphabet, with its labels if it has them.
        n, n_train: as for a `Problem`.
        p0: the law under hypothesis 0, if the miss is meant.
        family: the laws [laws, |A|] that the unknown one may be, if not all.
        method: by default `enumeration` where that is in reach, and otherwise simulation.
        enumeration: the `Exact` whose budget says what is in reach.
    """

    def __init__(
        self,
        statistic: Statistic,
        symbols: np.ndarray,
        n: Any,
        n_train: Any,
        *,
        p0: np.ndarray | None = None,
        family: np.ndarray | None = None,
        method: Method | None = None,
        enumeration: Exact = ENUMERATED,
    ) -> None:
        if method is not None:
            check_method(method)
        self.statistic = statistic
        self.name = name_of(statistic)
        self.alphabet = alphabet_of(symbols)
        self.sizes = n, n_train
        self.p0 = p0
        self.hypothesis = int(p0 is not None)
        self.family = family
        # Trials are spent where the question reads the curve, whatever levels the method came with.
        self.method = dataclasses.replace(method, levels=()) if isinstance(method, MonteCarlo | RareEvent) else method
        self.enumeration = enumeration
        self.uniform = self.problem(np.full(len(symbols), 1 / len(symbols)))
        self._check_arguments()
        (self.bound,) = prepare(self.uniform.model, {self.name: statistic}).values()
        self.names_the_law = f"p{self.hypothesis}" in self.bound.origin.laws
        if self.names_the_law and family is None:
            raise ValueError(
                f"statistic {self.name!r} is told p{self.hypothesis}, the law that is to be unknown, so it is another "
                "rule for each law. Bind that law with functools.partial, or give a family of `laws`"
            )

    def _check_arguments(self) -> None:
        """A false alarm that depends on a second law has no worst case over one."""
        if self.hypothesis:
            return
        both = Problem(self.uniform.p0, self.uniform.p0, *self.sizes)
        (bound,) = prepare(both.model, {self.name: self.statistic}).values()
        if "train1" in bound.samples or "p1" in bound.origin.laws:
            raise ValueError(
                f"statistic {self.name!r} sees train1 or p1, so its false alarm depends on more than the law that x "
                "and train0 share. Bind those with functools.partial"
            )

    def problem(self, law: np.ndarray) -> Problem:
        """With the unknown law filled in."""
        law = labelled(law, self.alphabet)
        return Problem(law, None, *self.sizes) if self.p0 is None else Problem(self.p0, law, *self.sizes)

    def _regions(self) -> regions.Regions | None:
        """The error as a polynomial, if it is one and the method reaches it."""
        method = self.method or self.enumeration
        if self.names_the_law or not isinstance(method, Exact):
            return None
        refusal = regions.refusal(self.uniform.model, self.bound, self.hypothesis, method)
        if refusal and self.method and self.family is None:
            raise refusal
        return None if refusal else regions.Regions(self.uniform.model, self.bound, self.hypothesis)

    def _proved(self, threshold: float, found: maxima.Maximum) -> Found:
        error = Estimate.from_logs(found.log_value, found.log_value, found.log_high)
        is_narrow = found.log_high <= found.log_value + math.log1p(CERTIFIED_WITHIN)
        return Found(threshold, error, labelled(found.law, self.alphabet), bool(is_narrow))

    def _evaluate(self, law: np.ndarray, method: Method, threshold: Any = None) -> Result:
        return evaluate(self.problem(law), {self.name: self.statistic}, method, thresholds=threshold)[self.name]

    def _error(self, law: np.ndarray, method: Method, threshold: float) -> Estimate:
        result = self._evaluate(law, method, threshold)
        return (result.miss if self.hypothesis else result.false_alarm)[0]

    def _needed(self, law: np.ndarray, method: Method, level: float, end: Field) -> float:
        """The lowest threshold at which that end of one law's false alarm is within the level, or else +inf."""
        method = aimed(method, [level])
        result = self._evaluate(law, method)
        at = lowest_threshold(result.curve.false_alarm, level, end)
        mean, variance, *_ = np.nan_to_num(result.moments[0])
        if at == len(result.thresholds) - 1:  # a curve has no threshold between its highest value and +inf
            result = self._evaluate(law, method, mean + (abs(mean) + math.sqrt(variance) or 1) * BEYOND)
            at = lowest_threshold(result.curve.false_alarm, level, end)
        return float(np.append(result.curve.thresholds, np.inf)[at])

    def _methods(self, level: float = 1.0) -> list[Any]:
        """The methods to try law by law: the last, unless an earlier one finds an error that it can resolve."""
        if self.method:
            return [self.method]
        refusal = self.enumeration.refusal_to_enumerate(self.uniform.model, self.name, self.bound)
        if self.family is not None and not refusal:
            return [self.enumeration]
        return [WEIGHTED] if level < RAREST_SIMULATED else [SIMULATED, WEIGHTED]

    def _starts(self, method: Sampled, among: Alternatives | None) -> list[np.ndarray]:
        if among:
            return list(law_search.alternative_laws(among, method.seed))
        shorter = min(source.total or 1 for source in self.uniform.model.sources(self.bound.samples).values())
        return list(law_search.shared_laws(self.uniform.alphabet_size, shorter, method.seed))

    def _theory_bound(self, threshold: float, among: Alternatives | None) -> float:
        """What the error cannot exceed for any law: a finite-sample bound if the rule has one, and otherwise 1."""
        sizes = self.uniform.n, self.uniform.n_train[0], self.uniform.alphabet_size
        if self.statistic is stats.gutman and not among:
            return _gutman_bound(threshold - TIE_ROOM, *sizes)
        if self.statistic is stats.variation and not among:
            return float(theory.variation_bounds(threshold - TIE_ROOM, 0, *sizes).false_alarm)
        if self.statistic is stats.variation and among and among.measure == "total_variation":
            return float(theory.variation_bounds(threshold, among.distance, *sizes).miss)
        return 1.0

    def _confirmed(
        self, laws: Sequence[np.ndarray], method: Any, threshold: float, among: Alternatives | None
    ) -> Found:
        """The worst of some laws: a whole family, or else the one that a search found."""
        law = laws[0]
        if self.family is None:
            log_high = math.log(max(self._theory_bound(threshold, among), np.finfo(float).tiny))
        else:
            errors = [self._error(each, method, threshold) for each in laws]
            law = laws[int(np.argmax([each.log_value for each in errors]))]
            log_high = max(each.log_high for each in errors)  # the truly worst law's interval is among these
        is_exact = isinstance(method, Exact)
        error = self._error(law, method if is_exact else reseeded(method, CONFIRMATION), threshold)
        error = Estimate.from_logs(error.log_value, error.log_low, max(log_high, error.log_value))
        return Found(threshold, error, labelled(law, self.alphabet), is_exact)

    def _candidates(
        self, score: law_search.Score, method: Any, among: Alternatives | None, likely: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        if self.family is not None:
            return list(self.family)
        return law_search.finalists(score, [*likely, *self._starts(method, among)], _for_searching(method), among)

    def _log_error_at(self, threshold: float) -> law_search.Score:
        return lambda law, method: self._error(law, method, threshold).log_value

    def worst(self, threshold: float, among: Alternatives | None = None) -> Found:
        """The largest error at a threshold: over the family, or `among` some alternatives, or over all laws."""
        with devices.settings():
            if enumerated := self._regions():
                error = enumerated.error_at(threshold)
                if self.family is not None:
                    return self._proved(threshold, maxima.largest_at(error, self.family))
                return self._proved(threshold, maxima.maximum(error, among))
        score = self._log_error_at(threshold)
        for method in self._methods():
            found = self._confirmed(self._candidates(score, method, among), method, threshold, among)
            if found.error.value >= RAREST_SIMULATED or math.isinf(threshold):
                break
        return found

    def within(self, level: float, likely: Sequence[np.ndarray] = (), *, search: bool = True) -> Found | None:
        """The lowest threshold whose worst false alarm is within a level, if any is.

        Where it must be simulated, the `likely` laws join the `search`, or else stand in for it.
        """
        with devices.settings():
            if enumerated := self._regions():
                safe = lowest_safe(enumerated, level, self.family)
                return safe and self._proved(*safe)
        method = self._methods(level)[0]
        if isinstance(method, MonteCarlo) and method.trials * level < 100:
            raise ValueError(f"{method.trials:,} trials cannot find a threshold for {level}; use more, or RareEvent")

        def score(law: np.ndarray, method: Sampled) -> float:
            return self._needed(law, method, level, "log_value")

        searching = _for_searching(method, level)
        sure = method if isinstance(method, Exact) else type(method)(searching.trials, method.seed, confidence=SURE)
        laws = self._candidates(score, searching, None, likely) if search else list(likely)
        threshold = max(self._needed(law, sure, level, "log_high") for law in laws)
        # The law that needs the highest threshold can have little chance above it, and another law far more.
        while self.family is None:
            error = self._log_error_at(threshold)
            laws = self._candidates(error, searching, None, laws) if search else laws
            laws = sorted(laws, key=lambda law: -error(law, searching))
            worst_is_within = self._error(laws[0], sure, threshold).high <= level
            needed = threshold if worst_is_within else self._needed(laws[0], sure, level, "log_high")
            if needed <= threshold:
                break
            threshold = needed
        found = self._confirmed(laws, method, threshold, None)
        return None if found.threshold == np.inf and found.error.value > level else found
