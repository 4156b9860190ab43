"""Simulated trials: draws blocks of counts, and scores every statistic on them under every hypothesis."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxtest.engine import scoring
from jaxtest.engine.job import Job
from jaxtest.engine.monte_carlo import blocks, lumping
from jaxtest.engine.ties import Inputs, Ties
from jaxtest.engine.tracing.binding import shortened
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.tabulation import tabulated
from jaxtest.model import Model
from jaxtest.sampling import bits, short
from jaxtest.sampling.bits import Seed
from jaxtest.tuning import SHRINK, Tuning, local_devices, power_of_two_under

WITNESS_POOL = 2**12  # the witnesses to rounding errors are picked among this many first trials
ROW_COST = 16  # symbols of a whole type that cost as much as one row of the short form
FEWEST_LANES = 16  # in a block, since fewer vectorise badly; half as many on alphabets longer than WIDE, for memory
WIDE = 2**17
MOST_TRIALS = 2**23  # in a block, so that an int32 counts those of a unit
PICKED_AT_ONCE = 2**10  # trials, of those few that the host needs from an accelerator
TABLE_SHARE = 8  # building samplers and tables is at most one part in this many of a run's work
PASSED_BYTES = 2**17  # on a CPU, passing an array up to this size with each call is quicker than placing it once
SHORTENED_AT_ONCE = 64  # trials, of those few whose short form the host needs

type Scores = dict[str, list[Any]]  # each statistic's values under each hypothesis
type Pair = tuple[str, int]  # a statistic and a hypothesis
type Numbers = range | np.ndarray  # of trials
type Drawn = dict[str, Array]  # a block of each draw's counts [tiles, |A|, lanes], or for the short form its sequences


def short_rows(model: Model, statistic: Bound) -> int | None:
    """The length of the short form, if this statistic can take it and it is much shorter than the alphabet."""
    sources = model.multinomials(statistic.samples)
    if sources is None or not statistic.lumpable:
        return None
    rows = sum(short.padded_length(source.total) for source in sources[0].values())
    has_room = all(np.count_nonzero(model.known[law]) > rows for law in statistic.origin.laws)
    return rows if has_room and ROW_COST * rows <= statistic.program.shape[0] else None


def _block_shape(width: int, count: int, tuning: Tuning) -> tuple[int, int]:
    """(tiles, lanes) for trials of `width` counts. There are only a few for each width, so that little is compiled."""
    block = max(FEWEST_LANES if width <= WIDE else FEWEST_LANES // 2, power_of_two_under(tuning.block // width))
    block = min(block, MOST_TRIALS)
    for blocks_filled in 3, 0.5:  # the last block's spare trials are wasted, which matters less once blocks are small
        if count < blocks_filled * block:
            block = max(min(block, FEWEST_LANES), block // SHRINK)
    lanes = min(block, tuning.most_lanes) if tuning.on_cpu else block
    return block // lanes, lanes


def _sorted(values: np.ndarray) -> np.ndarray:
    values.sort()
    return values


class Trials:
    """The trials of one seed, for statistics that all take whole counts or all take a short form of `rows`.

    Attributes:
        pairs: each statistic with each hypothesis.
        whole: the statistics as they were given.
        statistics: the same, in the form that they are run in.
        width: the counts, or rows, in one sample of a trial.
        block: the trials in one call of a kernel, which are laid out as `shape`, (tiles, lanes).
        ties: each statistic's, from the first block.
    """

    def __init__(
        self, job: Job, statistics: dict[str, Bound], rows: int | None, seed: Seed, count: int, pilot: int
    ) -> None:
        """For a run of `count` trials, of which the first `pilot` or more will be wanted on the host."""
        self.model = job.model
        self.tuning = job.tuning
        self.rows = rows
        self.whole = statistics
        self.statistics = {name: shortened(bound, rows) if rows else bound for name, bound in statistics.items()}
        names = self.model.draws_of(sample for bound in statistics.values() for sample in bound.samples)
        self.sources = {name: self.model.draws[name] for name in names}
        self.streams = {name: bits.stream(*seed, name) for name in names}
        self.size = max(math.prod(source.shape) for source in self.sources.values())
        self.width = rows or self.size
        self.shape = _block_shape(self.width, count, self.tuning)
        self.block = math.prod(self.shape)

        building = count * self.width / TABLE_SHARE
        self.samplers = job.samplers(self.sources, count, building)
        self.pairs = [(name, hypothesis) for name in statistics for hypothesis in range(len(self.model.hypotheses))]
        scorers = job.map(len(self.pairs), lambda index: self._scorer(*self.pairs[index], count), building)
        self._scorers = dict(zip(self.pairs, scorers, strict=True))
        self._placed: dict[Any, Any] = {}
        self._lock = threading.Lock()

        self._first_trials = range(min(self.block, count if self.tuning.on_cpu else pilot))
        drawn = self.draw(self._first_trials)
        # These are kept for the run, so that witnesses cost no draws of their own.
        self._first_scores = self._score(drawn, self._first_trials)
        self.ties = {name: self._ties(name, drawn, job.thresholds, count) for name in statistics}

    @property
    def tile(self) -> int:
        """How many trials fill a tile. A unit of work wastes least if it is a multiple of that."""
        return self.shape[1]

    def scores(self, trials: range) -> Scores:
        """Each statistic's sorted values under each hypothesis, on the host."""
        scores = {name: list(map(_sorted, own)) for name, own in self._gathered(trials).items()}
        for name, own in scores.items():
            if any(np.isnan(values[-1]) or self.ties[name].any_in_doubt(values) for values in own):
                return self._settled(trials)
        return scores

    def _scorer(self, name: str, hypothesis: int, count: int) -> Bound:
        """What to run on the counts under one hypothesis."""
        statistic = self.statistics[name]
        sources = self.model.sources(statistic.samples, hypothesis)
        return statistic if self.rows else tabulated(statistic, [sources], count)

    def on_device(self) -> Any:
        """The samplers, scorers and laws, copied to this thread's device only once."""
        device = local_devices()[0]

        def place(array: Any) -> Any:
            is_passed = self.tuning.on_cpu and getattr(array, "nbytes", 0) <= PASSED_BYTES
            return array if is_passed else jax.device_put(array)

        with self._lock:
            if device not in self._placed:
                laws = {name: np.asarray(law) for name, law in self.model.known.items()} if self.rows else {}
                self._placed[device] = jax.tree.map(place, (self.samplers, self._scorers, laws))
            return self._placed[device]

    def blocks_of(self, trials: range) -> list[range]:
        """These trials, a block at a time."""
        return [trials[start : start + self.block] for start in range(0, len(trials), self.block)]

    def draw(self, trials: Numbers) -> Drawn:
        """Every draw of up to a block of trials."""
        samplers, _, _ = self.on_device()
        used = math.ceil(len(trials) / self.shape[1])
        which = trials.start if isinstance(trials, range) else np.resize(trials, self.shape)
        drawn = {}
        for name, source in self.sources.items():
            given = samplers[name], self.streams[name], which, used, self.shape
            if self.rows and source.total:
                drawn[name] = blocks.draw_symbols(*given, short.padded_length(source.total))
            else:
                drawn[name] = blocks.draw_counts(*given)
        return drawn

    def _samples(self, drawn: Drawn, name: str, hypothesis: int) -> Drawn:
        """What one statistic sees under one hypothesis."""
        return {sample: drawn[self.model.hypotheses[hypothesis][sample]] for sample in self.statistics[name].samples}

    def _laws(self, name: str) -> dict[str, Any]:
        """The laws that a statistic's short form is cut from."""
        _, _, laws = self.on_device()
        return {law: laws[law] for law in self.statistics[name].origin.laws}

    def values(self, drawn: Drawn, trials: Numbers, pair: Pair) -> Array:
        """One statistic's values [block] under one hypothesis, on the device. The first are those of the `trials`."""
        _, scorers, _ = self.on_device()
        used = math.ceil(len(trials) / self.shape[1])
        samples = self._samples(drawn, *pair)
        if self.rows:
            return blocks.score_symbols(scorers[pair], samples, self._laws(pair[0]), used, self.size)
        return blocks.score_counts(scorers[pair], samples, used)

    def _score(self, drawn: Drawn, trials: Numbers) -> Scores:
        """All `values`, for the host. An accelerator hands over each at once, so that many take no more of its room."""
        scores: Scores = {name: [] for name in self.statistics}
        for pair in self.pairs:
            values = self.values(drawn, trials, pair)
            if not self.tuning.on_cpu:
                values = jax.device_get(blocks.first(values, 2 * power_of_two_under(len(trials) - 1)))
            scores[pair[0]].append(values)
        return scores

    def _block(self, trials: Numbers) -> Scores:
        if isinstance(trials, range) and trials.start == 0 and trials.stop <= self._first_trials.stop:
            return self._first_scores
        return self._score(self.draw(trials), trials)

    def _blocks(self, trials: Numbers) -> Iterator[Scores]:
        """Each block, once the next is launched. Launching all would keep all their counts in memory together."""
        ahead = self._block(trials[: self.block])
        for start in range(self.block, len(trials), self.block):
            ready = ahead
            ahead = self._block(trials[start : start + self.block])
            yield jax.block_until_ready(ready)
        yield ahead

    def _gathered(self, trials: Numbers) -> Scores:
        count = len(trials)
        scores = {name: [np.empty(count) for _ in self.model.hypotheses] for name in self.statistics}
        for start, block in zip(range(0, count, self.block), self._blocks(trials), strict=True):
            for name, hypothesis in self.pairs:
                part = np.asarray(block[name][hypothesis])
                scores[name][hypothesis][start : start + self.block] = part[: count - start]
        return scores

    def at(self, block: Array, places: np.ndarray) -> np.ndarray:
        """The trials [..., places] at some places in a `block` [tiles, ..., lanes], on the host."""
        tiles, lanes = np.divmod(places, self.shape[1])
        if self.tuning.on_cpu:
            return np.moveaxis(np.asarray(block)[tiles, ..., lanes], 0, -1)
        pick = functools.partial(blocks.picked, block)
        return scoring.in_blocks(pick, (tiles, lanes), min(self.block, PICKED_AT_ONCE))

    def _picked(self, drawn: Drawn, name: str, hypothesis: int) -> Inputs:
        """What was drawn of a statistic's samples, at any places in a block."""
        samples = self._samples(drawn, name, hypothesis)
        return lambda places: {sample: self.at(block, places) for sample, block in samples.items()}

    def _counts(self, drawn: Drawn, name: str, hypothesis: int) -> Inputs:
        """The same as whole counts."""
        picked = self._picked(drawn, name, hypothesis)
        return (lambda places: lumping.whole_counts(picked(places), self.size)) if self.rows else picked

    def _inputs(self, drawn: Drawn, name: str, hypothesis: int) -> Inputs:
        """The same in the form that the statistic is run on."""
        picked = self._picked(drawn, name, hypothesis)
        if not self.rows:
            return picked
        shorten = functools.partial(blocks.short_form, laws=self._laws(name), size=self.size, tuning=self.tuning)
        return lambda places: scoring.in_blocks(shorten, picked(places), min(self.shape[1], SHORTENED_AT_ONCE))

    def _ties(self, name: str, drawn: Drawn, thresholds: np.ndarray | None, count: int) -> Ties:
        pool = min(len(self._first_trials), WITNESS_POOL)
        values = [np.asarray(scores)[:pool] for scores in self._first_scores[name]]
        pilots = [(each, self._inputs(drawn, name, hypothesis)) for hypothesis, each in enumerate(values)]
        ties = Ties.witnessed(self.statistics[name], thresholds, pilots)
        for hypothesis, each in enumerate(values if self.rows else []):
            counts = self._counts(drawn, name, hypothesis)
            lumping.check(self.whole[name], each, counts, ties.tolerance, count * self.width)
        return ties

    def settled(self, drawn: Drawn, pair: Pair, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The `values` at some `places` in a block, once their counts have decided those in doubt. A NaN is refused."""
        name = pair[0]
        if len(bad := np.flatnonzero(np.isnan(values))[:1]):
            scoring.refuse_nan(self.whole[name], values[bad], self._counts(drawn, *pair)(places[bad]))
        inputs = self._inputs(drawn, *pair)
        return self.ties[name].settled(values, lambda chosen: inputs(places[chosen]))

    def _settled(self, trials: range) -> Scores:
        """`scores` the slow way, with each block's counts at hand."""
        parts: Scores = {name: [[] for _ in self.model.hypotheses] for name in self.statistics}
        for block in self.blocks_of(trials):
            drawn = self.draw(block)
            scores = self._score(drawn, block)
            for name, hypothesis in self.pairs:
                values = np.asarray(scores[name][hypothesis])[: len(block)]
                parts[name][hypothesis].append(self.settled(drawn, (name, hypothesis), values, np.arange(len(block))))
        return {name: [_sorted(np.concatenate(each)) for each in own] for name, own in parts.items()}
