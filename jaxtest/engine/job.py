"""One run of a method: shares its units of work among threads and devices, and merges them in order."""

import contextlib
import hashlib
import math
import pickle
from collections.abc import Callable, Generator, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np

from jaxtest.engine import devices, probes
from jaxtest.engine.distributions import Distributions
from jaxtest.engine.tracing.bound import Bound
from jaxtest.model import Model
from jaxtest.sources import Sampler, Source
from jaxtest.tuning import Tuning, local_devices

# Counts the changes to the engine that mend results. Work stored under an earlier revision is never built on.
REVISION = 2
WORTH_A_THREAD = 2**17  # values or counts, under which handing work to a thread costs more than it saves

type Span = tuple[float, float]  # a stage's part of the progress: from where to where


class Checkpoint(Protocol):
    """Somewhere to keep the tallies of one run, so that it can go on after an interruption.

    What was saved is used only by a run of the same problem, statistics, thresholds and method, on a like device.

    Examples:
        >>> import jaxtest as jt
        >>> class InMemory:
        ...     saved = None
        ...     def load(self): return self.saved
        ...     def due(self): return True
        ...     def save(self, arrays): self.saved = arrays
        >>> problem, kept = jt.Problem([0.8, 0.2], [0.4, 0.6], n=20, n_train=20), InMemory()
        >>> _ = jt.evaluate(problem, {"g": jt.stats.gutman}, jt.Exact(), checkpoint=kept)
        >>> kept.saved is None
        False
    """

    def load(self) -> dict[str, np.ndarray] | None:
        """What was last saved, if anything."""

    def due(self) -> bool:
        """Whether it is time to save."""

    def save(self, arrays: dict[str, np.ndarray], /) -> None:
        """Keep these in place of what was there."""


class Method(Hashable, Protocol):
    """A way to find distributions: `MonteCarlo`, `Exact` or `RareEvent`. Its `repr` must show all its settings."""

    @property
    def follows_thresholds(self) -> bool:
        """Whether its answer at one threshold depends on which others it was given."""

    def check(self, model: Model, statistics: Mapping[str, Bound]) -> None:
        """Raise ValueError, with little or no work, if it cannot do this. The message names a method that can."""

    def run(self, job: Job) -> Mapping[str, Distributions]:
        """The distributions of each of the job's statistics."""


def check_method(method: object) -> None:
    """Refuse what is no method."""
    if isinstance(method, type) or not hasattr(method, "run"):
        raise ValueError(f"method must be MonteCarlo(trials), Exact() or RareEvent(trials), not {method!r:.80}")


def in_order[T](units: range, work: Callable[[int], T]) -> Generator[T]:
    """work(unit) for each unit, on all cores or devices, with only a few finished ones waiting at a time."""
    places = local_devices()
    threads = min(devices.threads(), len(units))
    if len(units) == 1 or (len(places) == 1 and jax.default_device.value is None):
        places = [None]  # naming the device that would be used anyway compiles every kernel a second time

    def placed(unit: int) -> T:
        with devices.settings(places[unit % len(places)]):
            return work(unit)

    if threads <= 1:
        yield from map(placed, units)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(placed, units, buffersize=2 * threads)


def _description(source: Source) -> tuple[object, ...]:
    return type(source).__name__, *vars(source).values()


@dataclass
class Job:
    """What a method is to do, and the means to do it.

    Attributes:
        thresholds: those at which the distributions must be known, if any.
        whole_curve: whether they are wanted everywhere else too.
    """

    model: Model
    statistics: dict[str, Bound]
    method: Method
    thresholds: np.ndarray | None = None
    _: KW_ONLY
    whole_curve: bool = True
    progress: Callable[[float], None] | None = None
    checkpoint: Checkpoint | None = None
    _reported: float = field(default=0.0, init=False)

    @property
    def tuning(self) -> Tuning:
        """The sizes that its statistics were prepared for."""
        return next(iter(self.statistics.values())).tuning

    @property
    def given(self) -> np.ndarray:
        """The distinct `thresholds`, ascending, of which there may be none."""
        return np.unique([] if self.thresholds is None else self.thresholds)

    def span(self, statistic: int, done: float = 0) -> Span:
        """The part of the progress that is left for the statistic with that number, once a share of it is `done`."""
        return (statistic + done) / len(self.statistics), (statistic + 1) / len(self.statistics)

    @cached_property
    def _saved(self) -> dict[str, np.ndarray]:
        """Every stage's tally so far. It is of use only to the same statistics, in order, cut into the same units."""
        model = self.model
        statistics = [
            (probes.fingerprint(model, each), each.origin.laws, each.lumpable) for each in self.statistics.values()
        ]
        versions = REVISION, jax.__version__, np.__version__, local_devices()[0].device_kind
        question = model.hypotheses, model.looks
        digest = hashlib.sha256(repr((statistics, question, self.method, self.tuning, versions)).encode())
        sources = [(name, *_description(source)) for name, source in model.draws.items()]
        for part in jax.tree.leaves((sources, dict(model.known), self.thresholds)):
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else pickle.dumps(part))
        found = dict(self.checkpoint.load() or {}) if self.checkpoint else {}
        return found if found.get("job") == digest.hexdigest() else {"job": np.asarray(digest.hexdigest())}

    def map[T](self, units: int, work: Callable[[int], T], size: float = math.inf) -> list[T]:
        """[work(0), work(1), ...], on all cores or devices unless each one's `size` is too small to repay threads."""
        return list(in_order(range(units), work) if size > WORTH_A_THREAD else map(work, range(units)))

    def samplers(self, sources: Mapping[str, Source], trials: int, size: float) -> dict[str, Sampler]:
        """A sampler for each draw, built once for all whose sources are equal. `size` is as for `map`."""
        keys = {name: hashlib.sha256(pickle.dumps(_description(each))).digest() for name, each in sources.items()}
        distinct = list({keys[name]: source for name, source in sources.items()}.items())
        built = self.map(len(distinct), lambda index: distinct[index][1].sampler(trials, self.tuning), size)
        sampler_of = {key: sampler for (key, _), sampler in zip(distinct, built, strict=True)}
        return {name: sampler_of[key] for name, key in keys.items()}

    def fold[T](
        self, stage: str, units: int, work: Callable[[int], T], merge: Callable[[T, T], T], empty: T, span: Span
    ) -> T:
        """`empty` merged with each work(unit) in turn, so that the result does not depend on where they ran.

        A tally is a pytree of NumPy arrays, checkpointed under the name `stage`.
        """
        stage = f"{stage} in {units} units"  # work that was cut up in another way cannot be carried on
        structure: Any = jax.tree.structure(empty)
        keys = [f"{stage}.{leaf}" for leaf in range(structure.num_leaves)]
        tally, done = empty, 0
        if self.checkpoint and stage in self._saved:
            tally = structure.unflatten(self._saved[key][()] for key in keys)
            done = int(self._saved[stage])
        with contextlib.closing(in_order(range(done, units), work)) as parts:
            for part in parts:
                tally = merge(tally, part)
                done += 1
                if self.checkpoint:
                    self._saved[stage] = np.asarray(done)
                    self._saved.update(zip(keys, map(np.asarray, jax.tree.leaves(tally)), strict=True))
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
