"""`confusion` by plain simulation. Trials are addressed by number, so no way of cutting them up changes a count."""

import collections
import functools
import math
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtest.ceilings import ceiling_of
from jaxtest.engine.decisions import pools
from jaxtest.engine.decisions.answers import Answers, lengths_of
from jaxtest.engine.decisions.draws import Drawn, Draws, once_a_device
from jaxtest.engine.decisions.judge import CAREFUL_LANES, Judge, refuse
from jaxtest.engine.decisions.packing import packed
from jaxtest.engine.decisions.pools import Pool
from jaxtest.engine.devices import kernel
from jaxtest.engine.job import Job, Span
from jaxtest.engine.monte_carlo import MonteCarlo
from jaxtest.engine.monte_carlo.precision import Precision
from jaxtest.engine.tracing.binding import prepare
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.tabulation import tabulated
from jaxtest.estimates import Estimate
from jaxtest.model import TEST_SAMPLES, stacked
from jaxtest.sampling.bits import Seed
from jaxtest.tuning import ENOUGH_UNITS, SHRINK, Tuning, even_share, power_of_two_under

TILE_SCORES = 2**14  # in a CPU's tile of trials
FEWEST_LANES, MOST_LANES = 32, 2**11  # in such a tile
BLOCK_COUNTS = 2, 8  # the least and the most in a block, as multiples of `Tuning.block`
ENOUGH_TRIALS = 2**15  # in a CPU's block, within those limits, to hide the several calls for each class
ACCELERATOR_TILES = 8  # in a pool with looks, which shrinks by whole tiles
UNIT_BLOCKS = 8  # at most, in a unit of work
EVEN_BLOCKS = 2  # a run has a multiple of this many blocks, filled alike, so that threads end together
FIRST_STEPS = 16  # looks before a pool is first packed
LOOKS_A_CALL = 14  # packing a trial and judging it in full costs about as much as this many looks

type Hypothesis = Mapping[str, str]  # the name of each slot's draw


class Tally(NamedTuple):
    """How many trials decided each class [..., T, M], and how many stopped at each look [..., T, L]."""

    decided: np.ndarray
    stopped: np.ndarray

    def add(self, other: Tally) -> Tally:
        return Tally(self.decided + other.decided, self.stopped + other.stopped)

    def add_at(self, hypothesis: int, other: Tally) -> None:
        """Adds one hypothesis's tally in place."""
        self.decided[hypothesis] += other.decided
        self.stopped[hypothesis] += other.stopped


def _block_shape(model_width: int, classes: int, trials: int, tuning: Tuning, has_looks: bool) -> tuple[int, int]:
    """(tiles, lanes), where a trial draws `model_width` counts and gets a score for each of the `classes`."""
    fewest, most = (times * tuning.block // model_width for times in BLOCK_COUNTS)
    block = np.clip(ENOUGH_TRIALS, fewest, most) if tuning.on_cpu else fewest
    block = power_of_two_under(max(block, FEWEST_LANES))
    while block >= SHRINK * max(trials, FEWEST_LANES):
        block //= SHRINK
    if not tuning.on_cpu:
        tiles = ACCELERATOR_TILES if has_looks else 1
        return tiles, block // tiles
    lanes = min(block, int(np.clip(power_of_two_under(TILE_SCORES // classes), FEWEST_LANES, MOST_LANES)))
    return block // lanes, lanes - lanes // 16  # rows that lie a power of two apart would compete for a place in cache


def _next_steps(steps: int, stopped: float) -> int:
    """How many looks to take in the next call, if that share of the trials `stopped` within this many.

    A trial that stops idles for the rest of the call, and each call costs as much as some looks. This balances the two.
    """
    rate = -math.log1p(-min(stopped, 0.99)) / steps
    return int(np.clip(math.sqrt(2 * LOOKS_A_CALL / max(rate, 1e-9)), 1, 2 * max(steps, FIRST_STEPS)))


@functools.partial(kernel, static_argnames="shape")
def _numbered(first: int, count: int, finished: int, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    """A block's trial numbers, and what each has passed: nothing, or `finished` after the first `count`."""
    places = jnp.arange(math.prod(shape)).reshape(shape)
    return first + places, jnp.where(places < count, 0, finished).astype(jnp.int32)


_stacked = kernel(lambda rows: jnp.stack(rows, axis=1))


def _kind(pool: Pool) -> Hashable:
    """What a spare pool must share with this one: its shape, its device and its thread."""
    return pool.passed.shape, jax.default_device.value, threading.get_ident()


class Run:
    """The first `trials` of the random stream `seed`, for the rule of a `quick` judge."""

    def __init__(self, job: Job, quick: Judge, seed: Seed, trials: int) -> None:
        self.job = job
        self.rule = rule = quick.rule
        self.trials = trials
        model = job.model
        self.tests = model.slots(TEST_SAMPLES)
        self.training = model.slots(sample for sample in rule.samples if sample not in TEST_SAMPLES)
        self.slots = self.tests + self.training
        self.lengths = lengths_of(model)
        self.increments = np.diff(self.lengths, prepend=0)
        self.ends = np.flatnonzero(np.diff(self.increments, append=0))  # of each stretch of equal increments
        self.finished = len(job.given)
        self.draws = Draws(job, model.draws_of(self.slots), seed, trials)
        self.shape = _block_shape(self.draws.width, model.classes or 1, trials, job.tuning, bool(model.looks))
        if model.looks and (ceiling := ceiling_of(rule.origin.function)):
            (bound,) = prepare(replace(model, classes=None), {rule.name: ceiling}).values()
            quick = replace(quick, ceiling=self._with_tables(bound))
        with_tables = replace(quick, rule=self._with_tables(rule))
        self.quick = once_a_device(lambda: with_tables)
        self.careful = once_a_device(quick.careful)
        self._spare_rooms: dict[Hashable, list[Pool]] = collections.defaultdict(list)

    def _with_tables(self, rule: Bound) -> Bound:
        """A rule or its ceiling, with its terms looked up wherever that pays."""
        model = self.job.model
        hypotheses = range(len(model.hypotheses))
        ends = [model, *map(model.at_length, model.looks[:1])]
        cases = [each.sources(self.slots, hypothesis) for each in ends for hypothesis in hypotheses]
        looks = min(len(self.lengths), FIRST_STEPS)  # that most trials take
        return tabulated(rule, cases, self.trials * len(hypotheses) * looks)

    def _empty(self, *leading: int) -> Tally:
        shape = *leading, self.finished
        return Tally(np.zeros((*shape, *self.rule.program.result_shape)), np.zeros((*shape, len(self.lengths))))

    def answers(self, stage: str, span: Span, confidence: float) -> Answers:
        """Does the run."""
        most_tiles, lanes = self.shape
        tiles = math.ceil(self.trials / lanes)
        filled = lanes * even_share(tiles, most_tiles, EVEN_BLOCKS if tiles > most_tiles else 1)  # trials in a block
        unit = filled * int(np.clip(math.ceil(self.trials / filled) // ENOUGH_UNITS, 1, UNIT_BLOCKS))
        starts = range(0, self.trials, unit)

        def work(index: int) -> Tally:
            trials = range(starts[index], min(starts[index] + unit, self.trials))
            blocks = (trials[at : at + filled] for at in range(0, len(trials), filled))
            return functools.reduce(Tally.add, map(self._block, blocks))

        empty = self._empty(len(self.job.model.hypotheses))
        tally = self.job.fold(stage, len(starts), work, Tally.add, empty, span)
        decided, stopped = (each.swapaxes(0, 1) for each in tally)
        return Answers.counted(self.job.model, decided, stopped.round(), self.trials, confidence)

    def _block(self, trials: range) -> Tally:
        """The tally [H, ...] of up to a block of trials."""
        numbers, passed = _numbered(trials.start, len(trials), self.finished, self.shape)
        drawn = self.draws.drawn(trials.start, math.ceil(len(trials) / self.shape[1]), self.shape)
        return self._tally(self.quick(), numbers, passed, drawn, len(trials), self.job.model.hypotheses)

    def _tally(
        self, judge: Judge, numbers: Any, passed: Any, drawn: Drawn, filled: int, hypotheses: Sequence[Hypothesis]
    ) -> Tally:
        """The tally [H, ...] of the first `filled` trials of a block, from the first look on."""
        counts, memories = drawn
        samples = self._samples(counts, hypotheses)
        decided, passed, has_doubt = pools.first_look(judge, samples, passed, math.ceil(filled / passed.shape[1]))
        decided, has_doubt = jax.device_get((decided, has_doubt))
        tally = self._empty(len(hypotheses))
        tally.decided[:] = decided.swapaxes(1, 2)
        tally.stopped[..., 0] = decided.sum(axis=1)
        goes_on = len(self.lengths) > 1
        if not goes_on and not has_doubt.any():
            return tally
        shared = stacked(samples.training, _stacked)
        looks = jnp.zeros(numbers.shape, jnp.int32)
        for index, names in enumerate(hypotheses):
            own = shared | {slot: counts[names[slot]] for slot in self.tests}
            pool = Pool(numbers, looks, passed[index], own, {slot: memories[names[slot]] for slot in self.tests})
            if has_doubt[index]:
                tally.add_at(index, self._doubts(judge, pool, filled, names))
            if goes_on:
                tally.add_at(index, self._later(judge, pool, filled, names))
        return tally

    def _samples(self, counts: dict[str, Any], hypotheses: Sequence[Hypothesis]) -> pools.Samples:
        """A block of each draw's `counts`, sorted by what these hypotheses make of them."""
        tests = sorted({names[slot] for names in hypotheses for slot in self.tests})
        given = {slot: np.searchsorted(tests, [names[slot] for names in hypotheses]) for slot in self.tests}
        training = {slot: counts[hypotheses[0][slot]] for slot in self.training}
        return pools.Samples(training, [counts[name] for name in tests], given)

    def _later(self, judge: Judge, first: Pool, filled: int, names: Hypothesis) -> Tally:
        """The tally of a pool's later looks. Between calls, the trials that go on are packed together."""
        tally = self._empty()
        found = pools.Counts(
            np.zeros(tally.decided.T.shape), np.zeros((len(self.lengths), self.finished + 1), np.int32)
        )
        packing = packed(first, filled, self.finished, self.job.tuning)
        pool = first = first._replace(counts={slot: counts.astype(jnp.int32) for slot, counts in first.counts.items()})
        room = self._room_like(pool)
        steps = FIRST_STEPS
        for _ in self.lengths[1:]:  # each call takes the hindmost trials at least one look further
            if not packing.count or packing.earliest == len(self.lengths) - 1:
                break
            filled = packing.count
            look = packing.earliest + 1
            last = self.ends[self.ends.searchsorted(look)]
            growers = {slot: self.draws.grower(names[slot], int(self.increments[look])) for slot in self.tests}
            settings = np.array([filled, last, min(steps, last + 1 - look)], np.int32)
            moved, found, stops = pools.later_looks(judge, growers, pool, room, found, packing.places, settings)
            room = self._room_like(pool) if pool is first else pool  # other hypotheses need the first one's counts
            pool = moved
            packing = packed(pool, filled, self.finished, self.job.tuning)
            if packing.has_doubt:
                tally = tally.add(self._doubts(judge, pool, filled, names))
            steps = _next_steps(int(settings[-1]), int(stops) / filled)
        decided, changes = jax.device_get(found)
        self._spare_rooms[_kind(room)] += [each for each in (room, pool) if each is not first]
        return tally.add(Tally(decided.T, changes.cumsum(axis=1)[:, :-1].T))

    def _room_like(self, pool: Pool) -> Pool:
        """A pool to overwrite. One that has been used is quicker, since fresh memory has to be mapped page by page."""
        spare = self._spare_rooms[_kind(pool)]
        return spare.pop() if spare else pools.room_like(pool)

    def _doubts(self, judge: Judge, pool: Pool, filled: int, names: Hypothesis) -> Tally:
        """The rest of the tally of a pool's trials in doubt, which are drawn again for a careful judge."""
        marks = np.asarray(pool.passed).ravel()[:filled]
        places = np.flatnonzero(marks < 0)
        if judge.errors:
            tiles, lanes = np.divmod(places[:1], pool.passed.shape[1])
            counts = {slot: np.asarray(each)[tiles, ..., lanes] for slot, each in pool.counts.items()}
            refuse(self.rule, {slot: np.moveaxis(each, 0, -1) for slot, each in counts.items()})
        numbers = np.asarray(pool.numbers).ravel()[places]
        shape = min(self.shape[0], CAREFUL_LANES), CAREFUL_LANES
        block = math.prod(shape)
        tally = self._empty()
        for first in range(0, len(places), block):
            count = len(places[first : first + block])
            own = np.resize(numbers[first : first + block], shape)
            passed = np.full(block, self.finished, np.int32)
            passed[:count] = pools.in_doubt(marks[places[first : first + block]])
            drawn = self.draws.drawn(own, math.ceil(count / CAREFUL_LANES), shape)
            again = self._tally(self.careful(), own, passed.reshape(shape), drawn, count, [names])
            tally = tally.add(Tally(again.decided[0], again.stopped[0]))
        return tally


def run(job: Job, rule: Bound, method: MonteCarlo) -> Answers:
    """The answers of the job's one rule. A width applies to every entry of the matrix."""
    quick = Judge.quick(job, rule)

    def planning_run(count: int, stage: str) -> list[Estimate]:
        matrix = Run(job, quick, (method.seed, stage), count).answers(stage, (0, 0), method.confidence).matrix
        can_reject = job.given > -np.inf
        return [matrix[:, :, :-1], matrix[can_reject, :, -1]]

    trials = method.trials
    if method.width is not None:
        trials = Precision(method.width, method.relative, method.confidence).planned(planning_run, trials)
    return Run(job, quick, (method.seed, "run"), trials).answers("run", (0, 1), method.confidence)
