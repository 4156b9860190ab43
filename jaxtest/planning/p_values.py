"""Is this sample unusual?"""

import dataclasses
import inspect
import math
from typing import Any, cast

import numpy as np
from scipy.special import logsumexp

from jaxtest.checks import (
    LAWS,
    MAX_SAMPLES,
    SAMPLES,
    as_law,
    as_numbers,
    check_counts,
    check_one_alphabet,
)
from jaxtest.engine import devices, prepare
from jaxtest.engine.exact import Exact
from jaxtest.engine.job import Job
from jaxtest.engine.monte_carlo import MonteCarlo
from jaxtest.engine.rare_event import RareEvent
from jaxtest.engine.scoring import lanes_for, refuse_nan, scores
from jaxtest.engine.targets import Hypothesis, Shuffle
from jaxtest.engine.ties import Errors, Ties, among
from jaxtest.engine.tracing.binding import Bound, Statistic
from jaxtest.estimates import Estimate, Frequency
from jaxtest.labels import align, alphabet_of, labelled
from jaxtest.planning.tables import Tables
from jaxtest.problem import Problem
from jaxtest.sampling import bits

BLOCKS = 8  # in one unit of work


def p_value(
    statistic: Statistic, method: Exact | MonteCarlo | RareEvent, *, x: Any, p0: Any = None, train0: Any = None
) -> Estimate:
    """The probability under hypothesis 0 that `statistic` is at least what it is on the counts `x` [|A|].

    With `p0` [|A|], the samples are drawn from `p0`: a test of fit. With only the counts `train0` [|A|], the
    law is unknown, and the probability is conditional on the pooled counts m = x + train0,

        P(x | m) = Π C(m_a, x_a) / C(n + N, n),

    which makes a permutation test, or Fisher's exact test. Bind anything else with `functools.partial`.
    Count raw sequences first, with `count_symbols` or `count_labels`.

    A simulated p-value is never 0. `MonteCarlo` gives (hits + 1) / (trials + 1) (Phipson and Smyth, 2010), and
    `RareEvent` gives its upper bound if no draw was as extreme. `low` and `high` bound the true p-value.

    >>> import jaxtest as jt
    >>> round(float(jt.p_value(jt.stats.hoeffding, jt.Exact(), x=[9, 1], p0=[0.5, 0.5]).value) * 1024)
    22
    """
    if not isinstance(method, Exact | MonteCarlo | RareEvent):
        raise ValueError(f"method must be MonteCarlo(trials), Exact() or RareEvent(trials), not {method!r:.80}")
    counts, problem = _observed(x, p0, train0)
    bound = _bind(statistic, problem, {*counts, *(["p0"] if p0 is not None else [])})
    with devices.settings():
        columns = {sample: values[:, None] for sample, values in counts.items()}
        observed = scores(bound, columns)
        refuse_nan(bound, observed, columns)
        least = observed - Errors(bound).of(observed, among(columns))  # that the observed value can be on paper
        job = Job(problem, {bound.name: bound}, least)
        pooled = None if p0 is not None else counts["x"] + counts["train0"]
        if pooled is not None and np.count_nonzero(pooled) == 1:  # the observed table is the only one
            return Estimate.from_logs(0.0)
        if isinstance(method, RareEvent):
            target = Hypothesis(bound, problem, 0) if pooled is None else Shuffle(bound, pooled, problem.n)
            return _positive(method.upper_tail(job, target))
        tail = _tail(job, bound, method, pooled)
    return _counting_the_sample(tail) if isinstance(tail, Frequency) else tail


def _as_type(name: str, values: Any) -> np.ndarray:
    array = as_numbers(name, values)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector with a count for each symbol, but has shape {array.shape}")
    check_counts(name, array)
    if array.dtype.kind == "f" and np.any(array % 1):
        raise ValueError(f"{name} must hold counts, which are whole numbers, but holds {array[array % 1 != 0][0]}")
    return array.astype(np.int64)


def _observed(x: Any, p0: Any, train0: Any) -> tuple[dict[str, np.ndarray], Problem]:
    """The checked counts, and a problem with their sizes whose law is `p0`, or else the pooled type."""
    given = {name: value for name, value in {"x": x, "p0": p0, "train0": train0}.items() if value is not None}
    if "x" not in given or len(given) == 1:
        raise ValueError("p_value needs the counts x, and either the law p0 or the counts train0 to compare them with")
    given = align(given)
    arrays = {name: (as_law if name == "p0" else _as_type)(name, value) for name, value in given.items()}
    check_one_alphabet(arrays)
    counts = {name: array for name, array in arrays.items() if name != "p0"}
    pooled = np.sum(list(counts.values()), axis=0)
    if p0 is None and pooled.sum() >= MAX_SAMPLES:
        raise ValueError(f"x and train0 hold {pooled.sum():,} samples together, and the limit is {MAX_SAMPLES - 1:,}")
    law, n = arrays.get("p0", labelled(pooled / pooled.sum(), alphabet_of(given["x"]))), counts["x"].sum()
    return counts, Problem(law, law, n, (pooled.sum() - n, 0))


def _bind(statistic: Statistic, problem: Problem, given: set[str]) -> Bound:
    name = getattr(getattr(statistic, "func", statistic), "__name__", "statistic")
    parameters = inspect.signature(statistic).parameters.values() if callable(statistic) else ()
    for twice in given & set(getattr(statistic, "keywords", ())) - {"p0"}:
        raise ValueError(f"{twice} is both passed to p_value and bound to statistic {name!r}; pass it only")
    for parameter in parameters:
        needed = parameter.default is parameter.empty or (parameter.default is None and parameter.name in LAWS)
        if needed and parameter.name in {*SAMPLES, "p0", "p1"} - given:
            remedy = "pass it to p_value" if parameter.name in ("p0", "train0") else "bind it with functools.partial"
            raise ValueError(f"statistic {name!r} needs {parameter.name}: {remedy}")
    return prepare(problem, {name: statistic})[name].order_only()


def _counting_the_sample(tail: Frequency) -> Estimate:
    value = (tail.hits + 1) / (tail.trials + 1)
    return Estimate.from_values(value, tail.low, max(tail.high, value))


def _positive(tail: Estimate) -> Estimate:
    """`tail` with a value above 0. Below float64's range, the logs alone stay right."""
    log_value = tail.log_value if tail.log_value > -np.inf else tail.log_high
    value, high = np.maximum(np.exp([log_value, tail.log_high]), np.finfo(float).tiny)
    return Estimate(value, tail.low, high, log_value, tail.log_low, tail.log_high)


def _tail(job: Job, bound: Bound, method: Exact | MonteCarlo, pooled: np.ndarray | None) -> Estimate:
    """The chance of reaching the job's one threshold, given any `pooled` counts."""
    if isinstance(method, Exact):
        if pooled is None:
            return dataclasses.replace(method, levels=()).run(job)[bound.name].false_alarm[0]
        tables = Tables(pooled, job.problem.n, method)  # refuses before any work
        return _Permutations(job, bound, pooled).summed(tables)
    permutations = None if pooled is None else _Permutations(job, bound, pooled)

    def simulate(trials: int, label: str) -> Frequency:
        if permutations is not None:
            return permutations.simulated(method, trials, label)
        return cast(Frequency, method.simulate(job, trials, label)[bound.name].false_alarm[0])

    return simulate(
        dataclasses.replace(method, levels=()).planned(lambda trials, label: [simulate(trials, label)]), "run"
    )


class _Permutations:
    """How often the statistic reaches the job's threshold when the pooled counts are dealt out at random."""

    def __init__(self, job: Job, bound: Bound, pooled: np.ndarray) -> None:
        self.job, self.bound, self.pooled = job, bound, pooled
        lanes = lanes_for(2 * len(pooled))
        self.unit = BLOCKS * lanes
        pilot = self.counts(self.dealt(bits.stream(0), lanes))
        self.ties = Ties.witnessed(bound, job.thresholds, [(scores(bound, pilot), among(pilot))])

    def counts(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {"x": x, "train0": self.pooled[:, None] - x}

    def dealt(self, stream: np.uint64, trials: int) -> np.ndarray:
        return np.random.default_rng(stream).multivariate_hypergeometric(self.pooled, self.job.problem.n, trials).T

    def reaches(self, x: np.ndarray) -> np.ndarray:
        counts = self.counts(x)
        values = scores(self.bound, counts)
        refuse_nan(self.bound, values, counts)
        return self.ties.settled(values, among(counts)) >= self.ties.cuts[0]

    def simulated(self, method: MonteCarlo, trials: int, label: str) -> Frequency:
        labels = ("shuffle",) if label == "run" else ("shuffle", label)

        def count_hits(unit: int) -> int:
            x = self.dealt(bits.stream(method.seed, *labels, unit), min(self.unit, trials - unit * self.unit))
            return int(self.reaches(x).sum())

        hits = self.job.fold("hits", math.ceil(trials / self.unit), count_hits, int.__add__, 0)
        return Frequency(hits, trials, method.confidence)

    def summed(self, tables: Tables) -> Estimate:
        def weigh(unit: int) -> np.ndarray:
            block = tables.at(np.arange(unit * self.unit, min((unit + 1) * self.unit, tables.count)))
            log_weights = tables.log_weights(block)
            return logsumexp([np.where(self.reaches(block[0]), log_weights, -np.inf), log_weights], axis=1)

        units = math.ceil(tables.count / self.unit)
        tail, total = self.job.fold("tables", units, weigh, np.logaddexp, np.full(2, -np.inf))
        return Estimate.from_logs(min(tail - total, 0))
