"""`confusion` by `Exact`, with looks: a forward recursion over the types of the test samples.

For each type of the training data, the probability of the paths that have not stopped is carried forward a symbol at a
time. At a look, the part whose rule reaches a threshold is taken out, and types that are left with none are dropped.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import logsumexp

from jaxtest.engine.decisions.answers import Answers
from jaxtest.engine.decisions.judge import Judge, Settler
from jaxtest.engine.exact import Exact
from jaxtest.engine.exact.listed import growths
from jaxtest.engine.exact.walks import Types
from jaxtest.engine.job import Job
from jaxtest.engine.tracing.bound import Bound
from jaxtest.model import TEST_SAMPLES, Model
from jaxtest.paths import Growth, Paths, log_most, log_visited

ROOM = 2**20  # probabilities that a unit carries, if it has more than one type of the training data
MOST_CARRIED = 2**27  # and with only one, beyond which a job is refused


class Tally(NamedTuple):
    """The log probability of each answer [T, H, M + 1], and of stopping at each look [T, H, L]."""

    log_matrix: np.ndarray
    log_stops: np.ndarray

    def add(self, other: Tally) -> Tally:
        return Tally(np.logaddexp(self.log_matrix, other.log_matrix), np.logaddexp(self.log_stops, other.log_stops))


def _split(model: Model, rule: Bound) -> tuple[dict[str, Growth], list[str]]:
    """How the test samples grow, and the slots of the training data."""
    tests = model.slots(sample for sample in rule.samples if sample in TEST_SAMPLES)
    return growths(model, tests), [slot for slot in model.slots(rule.samples) if slot not in tests]


def _most_carried(model: Model, tests: dict[str, Growth], thresholds: int) -> float:
    """The most probabilities that go with one type of the training data."""
    with np.errstate(over="ignore"):
        return np.exp(log_most(tests, model.looks[-1])) * thresholds * len(model.hypotheses)


def check(model: Model, rule: Bound, method: Exact, thresholds: int) -> None:
    """Raise ValueError if the rule would meet more types than the budget, or than memory holds, if it never stopped."""
    tests, training = _split(model, rule)
    log_count = Types(model, training).log_count + log_visited(tests, model.looks[-1])
    method.charge(f"rule {rule.name!r} on the way to its last look", log_count, rule.width)
    if (carried := _most_carried(model, tests, thresholds)) > MOST_CARRIED:
        raise ValueError(
            f"Exact would hold up to {carried:.3g} probabilities at the last look of rule {rule.name!r}, and the limit "
            f"is {MOST_CARRIED:,}. Use fewer thresholds, or MonteCarlo"
        )


class _Recursion:
    """The work for one rule. In the shapes, F counts a unit's types of the training data, and K those of the tests."""

    def __init__(self, job: Job, rule: Bound) -> None:
        self.job = job
        self.tests, training = _split(job.model, rule)
        self.training = Types(job.model, training)
        self.settler = Settler(Judge.quick(job, rule))
        self.start = Paths.start(self.tests, job.model.looks[-1])
        self.step = max(1, int(ROOM / _most_carried(job.model, self.tests, len(job.given))))

    def empty(self) -> Tally:
        model = self.job.model
        shape = len(self.job.given), len(model.hypotheses)
        return Tally(np.full((*shape, (model.classes or 0) + 1), -np.inf), np.full((*shape, len(model.looks)), -np.inf))

    def work(self, unit: int) -> Tally:
        """The tally for some types of the training data."""
        tally = self.empty()
        ranks = np.arange(unit * self.step, min((unit + 1) * self.step, self.training.count))
        training = self.training.at(ranks)
        thresholds, hypotheses, _ = tally.log_matrix.shape
        log_training = np.broadcast_to(self.training.log_probabilities(ranks), (thresholds, hypotheses, len(ranks)))
        paths = self.start.times(log_training.swapaxes(1, 2))  # whose log masses are [K, T, F, H]
        for look, length in enumerate(self.job.model.looks):
            paths = paths.grown_to(length)
            log_mass = paths.log_mass
            tests, trainings = np.nonzero((log_mass > -np.inf).any(axis=(1, 3)))
            counts = {slot: paths.counts(slot)[..., tests] for slot in self.tests}
            verdict = self.settler.verdict(
                counts | {slot: each[..., trainings] for slot, each in training.items()}, look
            )
            stopping = np.flatnonzero(verdict.reached)
            if len(stopping):
                places = tests[stopping], slice(None), trainings[stopping]
                stops = (np.arange(thresholds) < verdict.reached[stopping, None])[..., None]
                log_decided = _shared_out(np.where(stops, log_mass[places], -np.inf), verdict.shares[:, stopping])
                log_mass[places] = np.where(stops, -np.inf, log_mass[places])
                np.logaddexp(tally.log_matrix[..., :-1], log_decided, out=tally.log_matrix[..., :-1])
                tally.log_stops[..., look] = np.logaddexp.reduce(log_decided, axis=-1)
                paths = paths.possible()
            if not len(paths.log_mass):
                return tally
        tally.log_matrix[..., -1] = logsumexp(paths.log_mass, axis=(0, 2))
        return tally


def _shared_out(log_mass: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The log of each class's part [T, H, M] of some trials' masses [trials, T, H], by their `shares` [M, trials]."""
    parts = [log_mass[own > 0] + np.log(own[own > 0])[:, None, None] for own in shares]
    return np.stack([np.logaddexp.reduce(part, axis=0) for part in parts], axis=-1)


def run(job: Job, rule: Bound) -> Answers:
    """The answers of the job's one rule."""
    recursion = _Recursion(job, rule)
    units = math.ceil(recursion.training.count / recursion.step)
    return Answers.summed(job.model, *job.fold("paths", units, recursion.work, Tally.add, recursion.empty(), (0, 1)))
