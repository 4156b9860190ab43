"""One call of `evaluate`: shares its units of work among threads and devices, and merges them in order."""

import contextlib
import hashlib
import math
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np

from jaxtest.engine import devices, probes, scoring
from jaxtest.engine.tracing.binding import Bound
from jaxtest.problem import Problem

# Counts the changes to the engine that can alter a result. Work stored under an earlier revision is never built on.
REVISION = 2


class Checkpoint(Protocol):
    """Somewhere to keep the tallies of one run, so that it can go on after an interruption."""

    def load(self) -> dict[str, np.ndarray] | None:
        """What was last saved, if anything."""

    def due(self) -> bool:
        """Whether it is time to save."""

    def save(self, arrays: dict[str, np.ndarray], /) -> None:
        """Keep these in place of what was there."""


def _in_order[T](units: range, work: Callable[[int], T]) -> Generator[T]:
    """work(unit) for each unit, with only a few finished ones waiting at a time."""
    places, threads = devices.available(), min(devices.threads(), len(units))

    def placed(unit: int) -> T:
        with devices.settings(places[unit % len(places)]):
            return work(unit)

    if threads <= 1:
        yield from map(placed, units)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(placed, units, buffersize=2 * threads)


@dataclass
class Job:
    """What a method is to do, and the means to do it. `label` describes the method and its settings."""

    problem: Problem
    statistics: dict[str, Bound]
    thresholds: np.ndarray | None = None
    progress: Callable[[float], None] | None = None
    checkpoint: Checkpoint | None = None
    label: str = ""
    _reported: float = field(default=0.0, init=False)

    @cached_property
    def _saved(self) -> dict[str, np.ndarray]:
        """Every stage's tally so far. It is of use only to the same statistics, in order, cut into the same units."""
        problem, thresholds = self.problem, None if self.thresholds is None else self.thresholds.tolist()
        statistics = [
            (probes.fingerprint(problem, each), each.origin.laws, each.lumpable) for each in self.statistics.values()
        ]
        work = problem.n, problem.n_train, statistics, thresholds, self.label
        sizes = devices.on_cpu(), devices.block_size(), scoring.lanes_for(problem.alphabet_size)
        versions = REVISION, jax.__version__, np.__version__, devices.available()[0].device_kind
        text = repr((work, sizes, versions))
        digest = hashlib.sha256(text.encode() + problem.p0.tobytes() + problem.p1.tobytes()).hexdigest()
        found = dict(self.checkpoint.load() or {}) if self.checkpoint else {}
        return found if found.get("job") == digest else {"job": np.asarray(digest)}

    def map[T](self, units: int, work: Callable[[int], T], size: float = math.inf) -> list[T]:
        """[work(0), work(1), ...], on all cores or devices unless each one's `size` is too small to repay threads."""
        return list(_in_order(range(units), work) if size > 2**17 else map(work, range(units)))

    def fold[T](
        self,
        stage: str,
        units: int,
        work: Callable[[int], T],
        merge: Callable[[T, T], T],
        empty: T,
        span: tuple[float, float] = (0.0, 1.0),
    ) -> T:
        """`empty` merged with each work(unit) in turn, so that the result does not depend on where they ran.

        A tally is a pytree of NumPy arrays, checkpointed under the name `stage`. `span` is this stage's part
        of the progress.
        """
        shape: Any = jax.tree.structure(empty)
        tally, done = empty, 0
        keys = [f"{stage}.{leaf}" for leaf in range(shape.num_leaves)]
        if self.checkpoint and stage in self._saved:
            tally, done = shape.unflatten(self._saved[key][()] for key in keys), int(self._saved[stage])
        with contextlib.closing(_in_order(range(done, units), work)) as parts:
            for part in parts:
                tally, done = merge(tally, part), done + 1
                if self.checkpoint:
                    self._saved.update(
                        zip([stage, *keys], map(np.asarray, [done, *jax.tree.leaves(tally)]), strict=True)
                    )
                    if self.checkpoint.due():
                        self.checkpoint.save(dict(self._saved))
                self.report(span[0] + (span[1] - span[0]) * done / units)
        return tally

    def report(self, fraction: float) -> None:
        """Tell the user how much is done. It never goes down."""
        fraction = min(fraction, 1.0)
        if self.progress and fraction > self._reported:
            self._reported = fraction
            self.progress(fraction)
