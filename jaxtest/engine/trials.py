"""Simulated trials: draws blocks of counts and scores every statistic on them."""

import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.engine import blocks, devices, lumping, scoring
from jaxtest.engine.job import Job
from jaxtest.engine.ties import Inputs, Ties
from jaxtest.engine.tracing.binding import Bound
from jaxtest.engine.tracing.tabulation import tabulated
from jaxtest.problem import Problem
from jaxtest.sampling import Sampler, bits, sampler_for, short, tables

# The draws of one trial. The hypotheses share the training data.
ROLES = {"x": ("x0", "x1"), "train0": ("train0", "train0"), "train1": ("train1", "train1")}

WITNESS_POOL = 2**12  # the witnesses to rounding errors are picked among this many first trials
ROW_COST = 16  # symbols of a whole type that cost as much as one row of the short form

type Scores = dict[str, tuple[Any, ...]]
type Numbers = range | np.ndarray  # of trials


def law_and_size(problem: Problem, role: str) -> tuple[np.ndarray, int]:
    """The law and size of one draw."""
    side = int(role[-1])
    return (problem.p0, problem.p1)[side], problem.n if role[0] == "x" else problem.n_train[side]


def samples_of(problem: Problem, statistic: Bound, side: int) -> dict[str, tuple[np.ndarray, int]]:
    """The law and size of each sample that the statistic names, under one hypothesis."""
    return {name: law_and_size(problem, ROLES[name][side]) for name in statistic.samples}


def short_rows(problem: Problem, statistic: Bound) -> int | None:
    """The length of the short form, if this statistic can take it and it is much shorter than the alphabet."""
    rows = sum(short.padded_length(size) for _, size in samples_of(problem, statistic, 0).values())
    if ROW_COST * rows > problem.alphabet_size or not statistic.lumpable:
        return None
    return rows if all(np.count_nonzero(getattr(problem, law)) > rows for law in statistic.origin.laws) else None


def _block_shape(width: int, count: int, on_cpu: bool) -> tuple[int, int]:
    """(tiles, lanes). There are only a few for each width, so that little is compiled."""
    fewest = 4 if width <= 2**17 else 3  # 16 lanes vectorise better, where memory allows
    block = 1 << max(fewest, (devices.block_size() // width).bit_length() - 1)
    for share in 3, 0.5:  # the last block's spare trials are wasted, which matters less once blocks are small
        if count < share * block:
            block = max(min(block, 16), block // 8)
    lanes = min(block, 4096) if on_cpu else block
    return block // lanes, lanes


def _sorted(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return values.sort(stable=False)
    values.sort()
    return values


class Trials:
    """The trials of one seed, for statistics that all take whole counts or all take a short form of `rows`."""

    def __init__(self, job: Job, statistics: dict[str, Bound], rows: int | None, seed: tuple[Any, ...], count: int):
        self.problem, self.rows, self.on_cpu = job.problem, rows, devices.on_cpu()
        self.width = rows or job.problem.alphabet_size
        self.statistics = {name: bound.shortened(rows) if rows else bound for name, bound in statistics.items()}
        self.whole = statistics
        roles = sorted({role for bound in statistics.values() for name in bound.samples for role in ROLES[name]})
        self.streams = {role: bits.stream(*seed, role) for role in roles}
        self.shape = _block_shape(self.width, count, self.on_cpu)
        self.block = self.shape[0] * self.shape[1]

        samples = {role: (role[-1], law_and_size(job.problem, role)[1]) for role in roles}
        distinct = list({sample: role for role, sample in samples.items()}.items())

        def build(index: int) -> Sampler:
            return tables.widened(sampler_for(*law_and_size(job.problem, distinct[index][1]), count, self.on_cpu))

        each = functools.partial(job.map, size=count * self.width / 8)  # tables are a small part of the work
        built = each(len(distinct), build)
        by_sample = {sample: sampler for (sample, _), sampler in zip(distinct, built, strict=True)}
        self._samplers = {role: by_sample[sample] for role, sample in samples.items()}

        listed = list(self.statistics.values())
        self._scorers = each(2 * len(listed), lambda index: self._scorer(listed[index // 2], index % 2, count))
        self._placed: dict[Any, Any] = {}
        self._lock = threading.Lock()

        first = range(min(self.block, count))
        drawn = self._draw(first)
        self._first = len(first), self._score(drawn, first)  # kept, so that the witnesses cost no draws of their own
        self.ties = {name: self._ties(name, drawn, job.thresholds, count) for name in statistics}

    @property
    def grain(self) -> int:
        """How many trials fill a tile. A unit of work wastes least if it is a multiple of that."""
        return self.shape[1]

    def _scorer(self, statistic: Bound, side: int, count: int) -> Bound:
        """What to run on the counts under one hypothesis."""
        return statistic if self.rows else tabulated(statistic, samples_of(self.problem, statistic, side), count)

    def _on_device(self) -> Any:
        """The samplers, statistics and laws, copied to this thread's device only once."""
        laws = {"p0": self.problem.p0, "p1": self.problem.p1} if self.rows else {}
        device = devices.available()[0]

        def place(array: Any) -> Any:
            # On a CPU, passing a small array with each call is quicker than placing it once.
            return array if self.on_cpu and array.nbytes <= 2**17 else jax.device_put(array)

        with self._lock:
            if device not in self._placed:
                self._placed[device] = jax.tree.map(place, (self._samplers, self._scorers, laws))
            return self._placed[device]

    def _draw(self, trials: Numbers) -> dict[str, Array]:
        """A block of each role's counts [tiles, |A|, lanes], or for the short form its sequences."""
        samplers = self._on_device()[0]
        used = -(-len(trials) // self.shape[1])
        which = trials.start if isinstance(trials, range) else np.resize(trials, self.shape)

        def draw(role: str) -> Array:
            given = samplers[role], self.streams[role], which, used, self.shape
            if not self.rows:
                return blocks.draw_counts(*given)
            return blocks.draw_symbols(*given, short.padded_length(law_and_size(self.problem, role)[1]))

        return {role: draw(role) for role in samplers}

    def _score(self, drawn: dict[str, Array], trials: Numbers) -> Scores:
        _, scorers, laws = self._on_device()
        used = -(-len(trials) // self.shape[1])

        def score(bound: Bound, side: int) -> Array:
            samples = {name: drawn[ROLES[name][side]] for name in bound.samples}
            if not self.rows:
                return blocks.score_counts(bound, samples, used)
            named = {law: laws[law] for law in bound.origin.laws}
            return blocks.score_symbols(bound, samples, named, used, self.problem.alphabet_size)

        values = [score(bound, index % 2) for index, bound in enumerate(scorers)]
        return {name: tuple(values[2 * index : 2 * index + 2]) for index, name in enumerate(self.statistics)}

    def _block(self, trials: Numbers) -> Scores:
        if isinstance(trials, range) and trials.start == 0 and trials.stop <= self._first[0]:
            return self._first[1]
        return self._score(self._draw(trials), trials)

    def _picked(self, drawn: dict[str, Array], name: str, side: int, places: np.ndarray) -> dict[str, np.ndarray]:
        """What was drawn [rows, trials] of each of a statistic's samples, at some `places` in a block."""
        tiles, lanes = np.divmod(places, self.shape[1])
        samples = self.statistics[name].samples
        return {sample: np.asarray(drawn[ROLES[sample][side]])[tiles, :, lanes].T for sample in samples}

    def _inputs(self, drawn: dict[str, Array], name: str, side: int) -> Inputs:
        """A statistic's inputs at any places in a block."""
        picked = functools.partial(self._picked, drawn, name, side)
        if not self.rows:
            return picked
        laws = {law: self._on_device()[2][law] for law in self.statistics[name].origin.laws}
        shorten = functools.partial(blocks.short_form, laws, size=self.problem.alphabet_size)
        return lambda places: scoring.in_blocks(shorten, picked(places), min(self.shape[1], 64))

    def _first_values(self, drawn: dict[str, Array], name: str, side: int) -> np.ndarray:
        count, scores = self._first
        return np.asarray(scores[name][side])[: min(count, WITNESS_POOL)]

    def _ties(self, name: str, drawn: dict[str, Array], thresholds: np.ndarray | None, count: int) -> Ties:
        pilots = [(self._first_values(drawn, name, side), self._inputs(drawn, name, side)) for side in (0, 1)]
        ties = Ties.witnessed(self.statistics[name], thresholds, pilots)
        for side, (values, _) in enumerate(pilots if self.rows else []):
            sequences = functools.partial(self._picked, drawn, name, side)
            lumping.check(self.whole[name], values, sequences, ties.tolerance, count * self.width)
        return ties

    def _nan_error(self, name: str, side: int, trial: int) -> ValueError:
        roles = {sample: ROLES[sample][side] for sample in self.whole[name].samples}
        counts = {
            each: blocks.draw_counts(self._samplers[role], self.streams[role], trial, 1, (1, 1))
            for each, role in roles.items()
        }
        return self.whole[name].nan_error({sample: np.ravel(row) for sample, row in counts.items()})

    def scores(self, trials: range) -> Scores:
        """Each statistic's sorted values under both hypotheses: in NumPy on a CPU, else on the device."""
        scores = self._gathered(trials) if self.on_cpu else self._joined(trials)
        scores = {name: tuple(map(_sorted, pair)) for name, pair in scores.items()}
        for name, pair in scores.items():
            if any(np.isnan(values[-1]) or self.ties[name].any_in_doubt(values) for values in pair):
                return self._settled(trials)
        return scores

    def _settled(self, trials: range) -> Scores:
        """The same, the slow way: beside their counts, which decide the values in doubt and explain a NaN."""
        parts: dict[str, tuple[list[np.ndarray], ...]] = {name: ([], []) for name in self.statistics}
        for start in range(0, len(trials), self.block):
            block = trials[start : start + self.block]
            drawn = self._draw(block)
            for name, pair in self._score(drawn, block).items():
                for side, scored in enumerate(pair):
                    values = np.asarray(scored)[: len(block)]
                    if np.isnan(values).any():
                        raise self._nan_error(name, side, block[int(np.isnan(values).argmax())])
                    parts[name][side].append(self.ties[name].settled(values, self._inputs(drawn, name, side)))
        return {name: tuple(_sorted(np.concatenate(each)) for each in pair) for name, pair in parts.items()}

    def _blocks(self, trials: Numbers) -> Iterator[Scores]:
        """Each block, once the next is launched. Launching all would keep all their counts in memory together."""
        ahead = self._block(trials[: self.block])
        for start in range(self.block, len(trials), self.block):
            ready, ahead = ahead, self._block(trials[start : start + self.block])
            yield jax.block_until_ready(ready)
        yield ahead

    def _gathered(self, trials: Numbers) -> Scores:
        count = len(trials)
        scores = {name: (np.empty(count), np.empty(count)) for name in self.statistics}
        for start, block in zip(range(0, count, self.block), self._blocks(trials), strict=True):
            for name, pair in scores.items():
                for values, part in zip(pair, block[name], strict=True):
                    values[start : start + self.block] = np.asarray(part)[: count - start]
        return scores

    def _joined(self, trials: Numbers) -> Scores:
        parts = list(self._blocks(trials))
        return {
            name: tuple(jnp.concatenate([block[name][side] for block in parts])[: len(trials)] for side in (0, 1))
            for name in self.statistics
        }
