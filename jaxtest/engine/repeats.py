"""Two ways to score only once the counts that come up again and again. Both lean on the host, so they are for a CPU.

The trials are the same as those of plain `Trials`.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine import blocks, devices, scoring
from jaxtest.engine.ties import among
from jaxtest.engine.tracing.binding import Bound
from jaxtest.engine.trials import ROLES, ROW_COST, Scores, Trials, law_and_size, samples_of
from jaxtest.fusion import scatter
from jaxtest.problem import Problem
from jaxtest.sampling import tables
from jaxtest.sampling.choice import LONG_RUN

MOST_TYPES = 2**19
MOST_COUNTS = 2**23  # in the list of types
REPEATS = 64  # trials for each plausible type
LEAST_ALIKE = 0.25  # the share of trials that must hold nothing but the likeliest symbols
SIFTED = 64, 1024  # the shape of a block in which those are looked for

type Hits = dict[str, tuple[Any, ...]]  # for each statistic and hypothesis, the trials that met each type


def _window(problem: Problem, statistic: Bound, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each sample [samples, |A|]: the least plausible counts, how many there are, and the symbol left to the rest.

    That symbol's count follows from the others, so it is taken to have only one.
    """
    samples = samples_of(problem, statistic, side).values()
    least, most = np.stack([tables.plausible(*sample) for sample in samples], axis=1)
    last = np.arange(problem.alphabet_size) == np.argmax(most - least + (most > 0), axis=1)[:, None]
    return least, np.where(last, 1, most - least + 1), last


def _log_types(problem: Problem, statistic: Bound) -> float:
    return max(np.log(_window(problem, statistic, side)[1]).sum() for side in (0, 1))


@devices.kernel
def _counted(hits: Hits, numbers: Scores, count: int) -> Hits:
    """`hits` with the first `count` of a block's `numbers` added."""

    def add(table: Array, found: Array) -> Array:
        return scatter(
            lax.scatter_add, table, found.astype(jnp.int32), (jnp.arange(len(found)) < count).astype(jnp.int32)
        )

    return jax.tree.map(add, hits, numbers)


class FewTypes(Trials):
    """For a run that is far longer than its list of plausible types. Counting each type also spares the sorting."""

    @staticmethod
    def suits(problem: Problem, statistic: Bound, count: int) -> bool:
        return _log_types(problem, statistic) <= math.log(
            min(MOST_TYPES, MOST_COUNTS / problem.alphabet_size, count / REPEATS)
        )

    @cached_property
    def _length(self) -> int:
        most = max(_log_types(self.problem, statistic) for statistic in self.statistics.values())
        return min(8 ** math.ceil(most / math.log(8) + 1e-6), 2 * MOST_TYPES)  # few shapes to compile

    def _scorer(self, statistic: Bound, side: int, count: int) -> Bound:
        """Stands in for the statistic, and gives each type a number."""
        least, widths, _ = _window(self.problem, statistic, side)
        strides = np.cumprod(widths).reshape(widths.shape) / widths

        def number(x: Any = None, train0: Any = None, train1: Any = None) -> Array:
            samples = [counts for counts in (x, train0, train1) if counts is not None]
            digits = [(each - least[k]).clip(0, widths[k] - 1) * strides[k] for k, each in enumerate(samples)]
            return sum(digits[1:], digits[0]).sum()

        return statistic.replaced(number)

    def _first_values(self, drawn: dict[str, Array], name: str, side: int) -> np.ndarray:
        """A block holds the types' numbers. Those that come up are few, so each is scored for itself."""
        numbers = super()._first_values(drawn, name, side)
        _, places, which = np.unique(numbers, return_index=True, return_inverse=True)
        return scoring.scores(self.statistics[name], self._picked(drawn, name, side, places))[which]

    def _values(self, statistic: Bound, side: int, hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        least, widths, last = (array[..., None] for array in _window(self.problem, statistic, side))
        seen, free = np.flatnonzero(hits), np.flatnonzero(widths > 1)
        counts = np.repeat(np.where(last, 0, least).astype(np.int32), len(seen), axis=2)
        if free.size:
            counts.reshape(-1, len(seen))[free] += np.unravel_index(seen, widths.ravel()[free].astype(int), order="F")
        samples = samples_of(self.problem, statistic, side).values()
        for each, (_, size), where in zip(counts, samples, last, strict=True):
            each[where.argmax()] = size - each.sum(axis=0)
        named = dict(zip(statistic.samples, counts, strict=True))
        values = scoring.scores(statistic, named)
        scoring.refuse_nan(statistic, values, named)
        values = self.ties[statistic.name].settled(values, among(named))
        order = values.argsort()
        return values[order], hits[seen[order]]

    def no_hits(self, dtype: type = np.int64) -> Hits:
        """The hits of no trials."""
        return {name: (np.zeros(self._length, dtype),) * 2 for name in self.statistics}

    def hits(self, trials: range) -> Hits:
        """How often each type comes up in these trials."""
        found = self.no_hits(np.int32)
        for start, block in zip(range(0, len(trials), self.block), self._blocks(trials), strict=True):
            found = _counted(found, block, min(len(trials) - start, self.block))
        return jax.device_get(found)

    def values(self, hits: Hits) -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """For each statistic and hypothesis, the sorted values of the types that came up, and how often each did."""
        return [
            [self._values(bound, side, hits[name][side]) for side in (0, 1)] for name, bound in self.statistics.items()
        ]

    def scores(self, trials: range) -> Scores:
        pairs = zip(self.statistics, self.values(self.hits(trials)), strict=True)
        return {name: tuple(np.repeat(*each) for each in pair) for name, pair in pairs}


def _share_alike(problem: Problem, roles: Iterable[str]) -> float:
    return math.prod(law.max() ** size for law, size in (law_and_size(problem, role) for role in sorted(roles)))


class MostlyAlike(Trials):
    """For nearly degenerate laws and short samples, where many trials hold nothing but each law's likeliest symbol."""

    @staticmethod
    def suits(problem: Problem, statistic: Bound) -> bool:
        return _share_alike(problem, {role for name in statistic.samples for role in ROLES[name]}) >= LEAST_ALIKE

    @property
    def grain(self) -> int:
        filling = 0.9 * super().grain / max(1 - _share_alike(self.problem, self.streams), 1e-9)
        return int(min(filling, math.prod(SIFTED)))

    def _alike(self, trials: range) -> np.ndarray:
        used, samplers = -(-len(trials) // SIFTED[1]), self._on_device()[0]
        parts = [
            blocks.are_plain(samplers[role], stream, trials.start, used, SIFTED)
            for role, stream in self.streams.items()
        ]
        return np.logical_and.reduce(parts).ravel()[: len(trials)]

    def _gathered(self, trials: Any) -> Scores:
        if not all(hasattr(sampler, "is_plain") for sampler in self._samplers.values()):
            return super()._gathered(trials)  # the alphabet is so short that drawing all counts is quickest
        step = math.prod(SIFTED)
        alike = np.concatenate([self._alike(trials[at : at + step]) for at in range(0, len(trials), step)])
        chosen = np.append(np.flatnonzero(~alike), alike.argmax())  # the last speaks for all that are alike

        def spread(found: np.ndarray) -> np.ndarray:
            values = np.full(len(trials), found[-1])
            values[chosen] = found
            return values

        return {name: tuple(map(spread, pair)) for name, pair in super()._gathered(trials.start + chosen).items()}


def kind_for(problem: Problem, statistic: Bound, rows: int | None, count: int) -> type[Trials]:
    """The quickest way to run `count` trials. It does not depend on which other statistics run beside this one."""
    if not devices.on_cpu() or count * (ROW_COST * rows if rows else problem.alphabet_size) < LONG_RUN:
        return Trials
    if not rows and FewTypes.suits(problem, statistic, count):
        return FewTypes
    return MostlyAlike if MostlyAlike.suits(problem, statistic) else Trials
