"""Simulated trials: draws blocks of counts and scores every statistic on them."""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine import devices
from jaxtest.engine.binding import Bound
from jaxtest.engine.job import Job
from jaxtest.engine.tabulation import tabulated
from jaxtest.problem import Problem
from jaxtest.sampling import Sampler, bits, sampler_for, short, sparse, tables

# The draws of one trial. The hypotheses share the training data.
ROLES = {"x": ("x0", "x1"), "train0": ("train0", "train0"), "train1": ("train1", "train1")}

ROW_COST = 16  # symbols of a whole type that cost as much as one row of the short form

Scores = dict[str, tuple[Any, ...]]


def _tiles(work: Callable[[Array], Array], tiles: int, used: int) -> Array:
    """`work` for the first `used` of a block's tiles, stacked. A tile fits a CPU's cache; a block hides the call."""
    once = jax.jit(work)  # traced once for both uses
    if tiles == 1:
        return once(0)[None]
    tile = jax.eval_shape(once, used)

    def add(index: Array, block: Array) -> Array:
        return lax.dynamic_update_index_in_dim(block, once(index), index, 0, allow_negative_indices=False)

    return lax.fori_loop(0, used, add, jnp.zeros((tiles, *tile.shape), tile.dtype))


def _drawn(draw: Callable[[Array], Array], stream: Array, first: int, used: int, shape: tuple[int, int]) -> Array:
    tiles, lanes = shape
    return _tiles(lambda tile: draw(bits.states(stream, first + tile * lanes, lanes)), tiles, used)


def _scored(score: Callable[[Any], Array], samples: Mapping[str, Array], used: int) -> Array:
    def work(tile: Array) -> Array:
        return score(jax.tree.map(lambda block: lax.dynamic_index_in_dim(block, tile, keepdims=False), samples))

    return _tiles(work, len(jax.tree.leaves(samples)[0]), used).ravel()


@functools.partial(devices.kernel, static_argnames="shape")
def draw_counts(sampler: Sampler, stream: Array, first: int, used: int, shape: tuple[int, int]) -> Array:
    """Counts [tiles, |A|, lanes] for the trials from `first` on."""
    return _drawn(sampler.draw, stream, first, used, shape)


@functools.partial(devices.kernel, static_argnames=("shape", "length"))
def draw_symbols(
    sampler: sparse.Sparse, stream: Array, first: int, used: int, shape: tuple[int, int], length: int
) -> Array:
    """The sequences [tiles, length, lanes] that `draw_counts` would count, padded with |A|."""
    positions = jnp.arange(length, dtype=jnp.int32)
    symbols = _drawn(lambda states: sampler.symbols(states, positions), stream, first, used, shape)
    return jnp.where(positions[:, None] < sampler.n, symbols, len(sampler.p))


@devices.kernel
def score_counts(statistic: Bound, counts: Mapping[str, Array], used: int) -> Array:
    """The statistic for each trial. It is compiled apart from the samplers, so that each is compiled only once."""
    return _scored(statistic.score, counts, used)


@functools.partial(devices.kernel, static_argnames="size")
def score_symbols(
    statistic: Bound, symbols: Mapping[str, Array], laws: Mapping[str, Array], used: int, size: int
) -> Array:
    """The statistic for each trial, on the short form of its sequences."""
    room = devices.block_size() // 8
    return _scored(lambda tile: statistic.score(short.short_form(tile, laws, size, room)), symbols, used)


def _sample(problem: Problem, role: str) -> tuple[np.ndarray, int]:
    """The law and size of one draw."""
    side = int(role[-1])
    return (problem.p0, problem.p1)[side], problem.n if role[0] == "x" else problem.n_train[side]


def short_rows(problem: Problem, statistic: Bound) -> int | None:
    """The length of the short form, if this statistic can take it and it is much shorter than the alphabet."""
    rows = sum(short.padded_length(_sample(problem, ROLES[name][0])[1]) for name in statistic.samples)
    if ROW_COST * rows > problem.alphabet_size or not statistic.lumpable:
        return None
    return rows if all(np.count_nonzero(getattr(problem, law)) > rows for law in statistic.source.laws) else None


def _block_shape(width: int, count: int, on_cpu: bool) -> tuple[int, int]:
    """(tiles, lanes). There are only a few for each width, so that little is compiled."""
    fewest = 4 if width <= 2**17 else 3  # 16 lanes vectorise better, where memory allows
    block = 1 << max(fewest, (devices.block_size() // width).bit_length() - 1)
    for share in 3, 0.5:  # the last block's spare trials are wasted, which matters less once blocks are small
        if count < share * block:
            block = max(min(block, 16), block // 8)
    lanes = min(block, 4096) if on_cpu else block
    return block // lanes, lanes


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

        samples = {role: (role[-1], _sample(job.problem, role)[1]) for role in roles}
        distinct = list({sample: role for role, sample in samples.items()}.items())

        def build(index: int) -> Sampler:
            return tables.widened(sampler_for(*_sample(job.problem, distinct[index][1]), count, self.on_cpu))

        def each(units: int, work: Callable[[int], Any]) -> list[Any]:
            return job.map(units, work) if count * self.width > 2**20 else list(map(work, range(units)))

        built = each(len(distinct), build)
        by_sample = {sample: sampler for (sample, _), sampler in zip(distinct, built, strict=True)}
        self._samplers = {role: by_sample[sample] for role, sample in samples.items()}

        def quickest(index: int) -> Bound:
            bound, side = list(self.statistics.values())[index // 2], index % 2
            drawn = {name: _sample(job.problem, ROLES[name][side]) for name in bound.samples}
            return bound if rows else tabulated(bound, drawn, count)

        self._scorers = each(2 * len(statistics), quickest)  # under each hypothesis in turn
        self._placed: dict[Any, Any] = {}
        self._lock = threading.Lock()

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

    def _block(self, first: int, stop: int) -> Scores:
        samplers, scorers, laws = self._on_device()
        used = min(-(-(stop - first) // self.shape[1]), self.shape[0])
        score: Callable[[Bound, dict[str, Array], int], Array] = score_counts
        if self.rows:
            drawn = {
                role: draw_symbols(
                    sampler,
                    self.streams[role],
                    first,
                    used,
                    self.shape,
                    short.padded_length(_sample(self.problem, role)[1]),
                )
                for role, sampler in samplers.items()
            }

            def score(bound: Bound, symbols: dict[str, Array], used: int) -> Array:
                named = {law: laws[law] for law in bound.program.inputs if law in laws}
                return score_symbols(bound, symbols, named, used, self.problem.alphabet_size)
        else:
            drawn = {
                role: draw_counts(each, self.streams[role], first, used, self.shape) for role, each in samplers.items()
            }
        values = [
            score(bound, {each: drawn[ROLES[each][index % 2]] for each in bound.samples}, used)
            for index, bound in enumerate(scorers)
        ]
        return {name: tuple(values[2 * index : 2 * index + 2]) for index, name in enumerate(self.statistics)}

    def _nan_error(self, name: str, side: int, trial: int) -> ValueError:
        roles = {sample: ROLES[sample][side] for sample in self.whole[name].samples}
        counts = {
            each: draw_counts(self._samplers[role], self.streams[role], trial, 1, (1, 1))
            for each, role in roles.items()
        }
        return self.whole[name].nan_error({sample: np.ravel(row) for sample, row in counts.items()})

    def scores(self, first: int, count: int) -> Scores:
        """Each statistic's values [count] under both hypotheses: in NumPy on a CPU, else on the device."""
        scores = self._gathered(first, count) if self.on_cpu else self._joined(first, count)
        for name, pair in scores.items():
            for side, values in enumerate(pair):
                if np.isnan(values.max()):
                    raise self._nan_error(name, side, first + int(np.isnan(values).argmax()))
        return scores

    def _blocks(self, first: int, count: int) -> Iterator[Scores]:
        """Each block, once the next is launched. Launching all would keep all their counts in memory together."""
        ahead = self._block(first, first + count)
        for start in range(first + self.block, first + count, self.block):
            ready, ahead = ahead, self._block(start, first + count)
            yield jax.block_until_ready(ready)
        yield ahead

    def _gathered(self, first: int, count: int) -> Scores:
        scores = {name: (np.empty(count), np.empty(count)) for name in self.statistics}
        for start, block in zip(range(0, count, self.block), self._blocks(first, count), strict=True):
            for name, pair in scores.items():
                for values, part in zip(pair, block[name], strict=True):
                    values[start : start + self.block] = np.asarray(part)[: count - start]
        return scores

    def _joined(self, first: int, count: int) -> Scores:
        blocks = list(self._blocks(first, count))
        return {
            name: tuple(jnp.concatenate([block[name][side] for block in blocks])[:count] for side in (0, 1))
            for name in self.statistics
        }
