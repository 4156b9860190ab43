"""`confusion` by `RareEvent`.

Plain simulation comes first, and settles the common answers. Each rare one then gets a proposal of its own, fitted as
for the tail of a statistic that is high where the rule gives that answer. A row's likeliest answer takes what is left.
"""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy.special import logsumexp

from jaxtest.engine.decisions import simulated
from jaxtest.engine.decisions.answers import Answers, lengths_of
from jaxtest.engine.decisions.judge import Judge, Settler
from jaxtest.engine.job import Job, Span
from jaxtest.engine.rare_event import RareEvent, pilot, warn_of_few_trials
from jaxtest.engine.rare_event.intervals import KINDS, Side, falling_tail, kinds_of, with_undrawn
from jaxtest.engine.rare_event.search import Tail
from jaxtest.engine.rare_event.targets import Mistake
from jaxtest.engine.rare_event.weighing import BLOCKS, weighed_blocks
from jaxtest.engine.tracing.bound import Bound
from jaxtest.estimates import Estimate, complement, quiet_log
from jaxtest.model import Model
from jaxtest.sampling.bits import Seed

ENOUGH_HITS = 1000  # an answer with this many is known to about 6%, and needs no proposal
LARGEST = np.finfo(float).max


def check(model: Model, rule: Bound) -> None:
    """Raise ValueError if there is no proposal for the rule's samples."""
    if model.looks:
        raise ValueError("RareEvent has no proposals for sequential tests. Use Exact or MonteCarlo with looks")
    if model.multinomials(model.slots(rule.samples)) is None:
        raise ValueError("RareEvent has proposals only for independent symbols. Use Exact or MonteCarlo")


def _lead(values: Array, which: Array) -> Array:
    """How far a class's score is over the best of the others."""
    own = values[which]
    other = jnp.where(jnp.arange(len(values)) == which, -jnp.inf, values).max()
    return jnp.where(own == other, 0, own - other)


def _deciding(values: Array, which: Array, lowest: Array, slack: Array) -> Array:
    """A class's score where it leads, within `slack`. Elsewhere it is under the `lowest` threshold by its deficit."""
    lead = _lead(values, which) + slack
    own = jnp.clip(values[which], -LARGEST, LARGEST)
    return jnp.where(lead >= 0, own, jnp.minimum(own, lowest) + lead)


def _rejecting(values: Array) -> Array:
    """High where every score is low."""
    return -values.max()


class _Aim:
    """One answer under one hypothesis, at some of the thresholds: those at these `places`, from likeliest to rarest."""

    def __init__(self, job: Job, settler: Settler, hypothesis: int, answer: int, places: np.ndarray) -> None:
        self.job = job
        self.settler = settler
        self.hypothesis = hypothesis
        self.answer = answer
        self.rejects = answer == job.model.classes
        self.places = places[::-1] if self.rejects else places
        self.slots = job.model.slots(settler.quick.rule.samples)

    def _tail(self) -> Tail:
        """A statistic, with a goal for each place that it reaches where the rule gives the answer."""
        judge = self.settler.quick
        thresholds = np.asarray(judge.thresholds)[self.places].clip(-LARGEST, LARGEST)
        margins = judge.margins.at(0)
        sizes = np.where(np.abs(thresholds) < LARGEST, np.abs(thresholds), 1)
        slack = np.maximum(margins.tie, margins.tie_share * sizes)
        if self.rejects:
            statistic = judge.rule.followed_by(_rejecting)
            goals = np.nextafter(slack - thresholds, np.inf)
        elif thresholds[0] == -LARGEST:
            statistic = judge.rule.followed_by(_lead, np.int32(self.answer))
            goals = -slack
        else:
            goals = thresholds - slack
            statistic = judge.rule.followed_by(_deciding, np.int32(self.answer), goals[0], slack[0])
        sources = self.job.model.multinomials(self.slots) or []
        return Tail(Mistake(statistic, sources, self.hypothesis, self.answer), 1, goals)

    def _no_weight(self) -> np.ndarray:
        return np.full((2, KINDS, len(self.places)), -np.inf)

    def _sums(self, fit: pilot.Fit, seed: Seed, trials: int, total: int) -> np.ndarray:
        """The logs [2, KINDS, places] of some trials' weights: of those that give the answer, and of the rest."""
        sums = self._no_weight()
        for cells, log_weights, log_without, log_tails in weighed_blocks(fit, seed, trials, total):
            verdict = self.settler.verdict(dict(zip(self.slots, cells, strict=True)))
            is_reached = self.places[:, None] < verdict.reached
            shares = 1.0 - is_reached if self.rejects else is_reached * verdict.shares[self.answer]
            kinds = kinds_of(log_weights + quiet_log([shares, 1 - shares]), log_without, log_tails)
            sums = np.logaddexp(sums, np.stack([logsumexp(each, axis=-1) for each in kinds], axis=1))
        return sums

    def estimate(self, method: RareEvent, stage: str, span: Span) -> tuple[Estimate, np.ndarray]:
        """The answer's chance at each of the places, and whether it has too few effective trials."""
        seed = method.seed, self.hypothesis, self.answer, int(self.places[0])
        fit = pilot.fit(self._tail(), (*seed, "pilot"), method.trials)
        unit = BLOCKS * fit.tail.target.lanes
        starts = range(0, method.trials, unit)

        def work(index: int) -> np.ndarray:
            return self._sums(fit, (*seed, index), min(unit, method.trials - starts[index]), method.trials)

        sums = self.job.fold(stage, len(starts), work, np.logaddexp, self._no_weight(), span)
        own, rest = (Side(*each) for each in sums)
        own = with_undrawn(own, rest, fit, method.trials)
        return falling_tail(own, rest, method.confidence), ~own.trusted()


def _aims(job: Job, settler: Settler, is_rare: np.ndarray) -> Iterator[_Aim]:
    """For the entries [T, H, M + 1] that are rare. Leading with any score at all is a tail of its own."""
    is_lowest = job.given == -np.inf
    for hypothesis, answer in np.argwhere(is_rare.any(axis=0)).tolist():
        for among in is_lowest, ~is_lowest:
            if len(places := np.flatnonzero(is_rare[:, hypothesis, answer] & among)):
                yield _Aim(job, settler, hypothesis, answer, places)


def _completed(logs: np.ndarray, is_likeliest: np.ndarray) -> np.ndarray:
    """`logs` [3, T, H, M + 1], in which each row's likeliest answer has what the others leave."""
    others = logsumexp(np.where(is_likeliest, -np.inf, logs), axis=-1, keepdims=True)
    return np.where(is_likeliest, complement(others), logs)


def run(job: Job, rule: Bound, method: RareEvent) -> Answers:
    """The answers of the job's one rule."""
    quick = Judge.quick(job, rule)
    plain = simulated.Run(job, quick, (method.seed, "run"), method.trials).answers("plain", (0, 0), method.confidence)
    value = plain.matrix.value
    logs = plain.matrix.logs
    is_likeliest = np.arange(value.shape[-1]) == value.argmax(axis=-1, keepdims=True)
    is_rare = (value < ENOUGH_HITS / method.trials) & ~is_likeliest
    never_rejects = job.given == -np.inf
    is_rare[never_rejects, :, -1] = False
    logs[:, never_rejects, :, -1] = -np.inf
    aims = list(_aims(job, Settler(quick), is_rare)) if is_rare.any() else []
    ends = np.linspace(0, 1, len(aims) + 1).tolist()
    wide = []
    for index, aim in enumerate(aims):
        estimate, is_wide = aim.estimate(method, f"aim{index}", (ends[index], ends[index + 1]))
        logs[:, aim.places, aim.hypothesis, aim.answer] = estimate.logs
        wide += estimate.log_high[is_wide].tolist()
    if wide:
        warn_of_few_trials(f"matrix of rule {rule.name!r} at {len(wide)} of its {value.size} entries", max(wide))
    logs = _completed(logs, is_likeliest)
    not_rejecting = complement(logs[..., -1:])
    deciding = np.where(is_likeliest[..., -1:], logsumexp(logs[..., :-1], axis=-1, keepdims=True), not_rejecting)
    samples = np.full(value.shape[:-1], float(lengths_of(job.model)[-1]))
    matrix, stops = (Estimate.from_logs(*np.minimum(each, 0)) for each in (logs, deciding))
    return Answers("rare_event", method.trials, matrix, stops, Estimate.from_values(samples, samples, samples))
