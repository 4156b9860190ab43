"""Walking through every type of some samples, with each type's log-probability under both hypotheses.

Finding the type of a given rank takes a search, but stepping from a type to the next takes a few additions.
So the host ranks one starting type for each lane, and the device walks on from there. Where no type is too unlikely
for a float64, the walk is *linear*: it multiplies probabilities, and needs no log or exp. Otherwise it works in logs.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy.special import gammaln

from jaxtest.engine.devices import kernel
from jaxtest.engine.exact.listed import ListedSample, growths
from jaxtest.engine.weighted import LOG_RANGE
from jaxtest.fusion import lookup_apart, sum_rows
from jaxtest.model import Model
from jaxtest.numerics import deviance, log, log_gamma_remainder, log_ratio
from jaxtest.paths import Growth
from jaxtest.tuning import power_over

type Positions = dict[str, Any]  # a `Position` for each sample, or for a chain a `listed.Place`

# From this sample size on, log n! - Σ log c! + Σ c log p would cancel to an error of 1e-10 or more.
LONG = 2**14
WRITTEN_OUT = 8  # up to this many symbols a sum is written out term by term, so that it fuses with its neighbours
# Stands for log 0, so that a count of 0 times it is 0.
LOG_ZERO = -1e290


def log_poisson(count: Array, mean: Array) -> Array:
    """The Poisson log-probability in Loader's (2000) form, which does not cancel at a count of 1e9."""
    some = jnp.maximum(count, 1)
    stirling = log_gamma_remainder(some) + log(some) + math.log(2 * math.pi) / 2
    return -deviance(count, mean, count - mean) - jnp.where(count > 0, stirling, 0)


def _multisets(ranks: np.ndarray, length: int, largest: int) -> np.ndarray:
    """The non-decreasing sequences [length, ranks] over 0, ..., largest that have these colexicographic ranks."""
    tables: list[np.ndarray] = []
    for _ in range(length - 1):
        tables.append(np.cumsum(tables[-1] if tables else np.arange(largest + 1)))  # C(c + k - 1, k) for k = 2, 3, ...
    digits = []
    for table in reversed(tables):
        digits.append(np.searchsorted(table, ranks, side="right") - 1)
        ranks = ranks - table[digits[-1]]
    return np.stack([ranks, *reversed(digits)])


class Position(NamedTuple):
    """Where each lane is among one sample's types. A walk carries the types' probabilities in one of two ways.

    Attributes:
        counts: the types, [|A|, lanes].
        log_ways: on a walk in logs, log n! / Π c! [lanes], or 0 for a long sample; -inf in a lane that is finished.
        probabilities: on a linear walk, the scaled probabilities themselves, [hypotheses][lanes].
    """

    counts: Any
    log_ways: Any = None
    probabilities: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Walk:
    """What the device needs to step through one sample's types. Sizes and laws are data, so they compile nothing."""

    size: Any
    following: np.ndarray  # [|A|]: the next symbol that can occur; |A| after the last, and more for one that cannot
    first: np.ndarray  # the first symbol that can occur
    laws: Any  # [hypotheses, |A|]: n p for a long sample, else log p
    # On a linear walk, √ of a step's ratio of probabilities [symbol raised, count moved]. The real and imaginary
    # parts are the two hypotheses', so that one lookup finds both.
    factors: Any
    long: bool = dataclasses.field(metadata={"static": True})

    def log_probability(self, position: Position) -> Array:
        """The multinomial log-probabilities [hypotheses, lanes]."""
        counts = position.counts.astype(float)
        if self.long:
            terms = log_poisson(counts, self.laws[..., None])
            whole = sum_rows(terms, 1) - log_poisson(self.size, self.size)
            return whole + position.log_ways
        if len(counts) > WRITTEN_OUT:
            log_powers = self.laws @ counts
        else:
            log_powers = sum(map(jnp.outer, self.laws.T, counts, strict=True))
        return jnp.where(log_powers < LOG_ZERO / 2, -jnp.inf, position.log_ways + log_powers)

    def step(self, position: Position, live: Array) -> tuple[Position, Array]:
        """The next types, and whether each lane went from the last type back to the first.

        Lanes that are not `live` get a probability of 0.
        One of the lowest symbol present moves up, and the rest of it moves down to the first symbol
        (Nijenhuis and Wilf's NEXCOM).
        """
        counts = position.counts
        symbols = jnp.arange(len(counts), dtype=jnp.int32)[:, None]
        raised = jnp.where(counts > 0, self.following[:, None], len(counts)).min(axis=0)
        lowest = self.following[:, None] == raised
        wrapped = raised == len(counts)
        moved = jnp.where(lowest, counts, 0).sum(axis=0, dtype=jnp.int32)
        counts = jnp.where(lowest, 0, counts) + (symbols == raised) + (symbols == self.first) * (moved - 1 + wrapped)
        # The number of orderings, n! / Π c!, changes by the factor above / below.
        above = moved.astype(float)
        below = jnp.where(symbols == raised, counts, wrapped).max(axis=0).astype(float)
        if self.factors is None:
            log_ways = 0 if self.long else position.log_ways + log_ratio(above, below, above - below)
            log_ways = jnp.where(wrapped, 0, log_ways)  # the first type has one ordering
            return Position(counts, jnp.where(live, log_ways, -jnp.inf).astype(float)), wrapped
        at = raised * self.factors.shape[1] + moved
        share = live / below
        both = lookup_apart(self.factors.ravel(), at)
        roots = [both.real, both.imag][: len(position.probabilities)]
        probabilities = [
            before * root * (root * share) for before, root in zip(position.probabilities, roots, strict=True)
        ]
        return Position(counts, probabilities=probabilities), wrapped


def is_linear(walks: dict[str, Walk]) -> bool:
    """Whether the walks multiply probabilities, and so need no logs or exps."""
    return all(walk.factors is not None for walk in walks.values())


def chances(walks: dict[str, Walk], positions: Positions, hypotheses: int = 2) -> list[Array]:
    """Each hypothesis's chances [lanes]: logs, or on linear walks the probabilities times exp(-LOG_RANGE / 2)."""
    rows: Any = [
        position.probabilities if is_linear(walks) else walks[sample].log_probability(position)
        for sample, position in sorted(positions.items())
    ]
    combine: Any = math.prod if is_linear(walks) else sum
    return [combine(row[hypothesis % len(row)] for row in rows) for hypothesis in range(hypotheses)]


@kernel
def _log_probabilities(walks: dict[str, Walk], positions: Positions) -> list[Array]:
    return [walks[sample].log_probability(position) for sample, position in positions.items()]


def step(walks: dict[str, Walk], positions: Positions, live: Array) -> Positions:
    """The next positions. The samples turn like an odometer."""
    carry = jnp.array(True)
    following = {}
    for sample, position in sorted(positions.items()):
        stepped, wrapped = walks[sample].step(position, live)
        following[sample] = jax.tree.map(functools.partial(jnp.where, carry), stepped, position)
        carry &= wrapped
    return following


class _Sample:
    """The types of one multinomial sample, over the symbols that it can hold. `laws` is [hypotheses or 1, |A|]."""

    log_work = 0.0  # they need no listing

    def __init__(self, size: int, laws: np.ndarray) -> None:
        self.size = size
        self.laws = laws
        self.support = np.flatnonzero(laws.any(axis=0))
        self.log_count = math.lgamma(size + len(self.support)) - math.lgamma(size + 1) - math.lgamma(len(self.support))
        self.logs = np.log(laws, out=np.full(laws.shape, LOG_ZERO), where=laws > 0)
        self.log_least = size * self.logs[:, self.support].min() - 1e-9  # every type is likelier

    @functools.cached_property
    def count(self) -> int:
        return math.comb(self.size + len(self.support) - 1, self.size)

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """The types [|A|, lanes] with these ranks, by way of their symbols or their partial sums, the fewer."""
        counts = np.zeros((self.laws.shape[1], len(ranks)), np.int32)
        bars = len(self.support) - 1  # as in "stars and bars"
        if self.size < bars:
            for symbols in _multisets(ranks, self.size, bars):
                counts[self.support[symbols], np.arange(len(ranks))] += 1
        else:
            sums = _multisets(self.count - 1 - ranks, bars, self.size)[:bars]
            counts[self.support] = np.diff(sums, axis=0, prepend=0, append=self.size)
        return counts

    def position(self, ranks: np.ndarray, log_scale: float | None) -> Position:
        """Lanes at these ranks. On a linear walk their probabilities are scaled by exp(`log_scale`)."""
        counts = self.at(ranks)
        log_ways = gammaln(self.size + 1) - gammaln(counts + 1).sum(axis=0)
        if log_scale is None:
            return Position(counts, log_ways * (self.size < LONG))
        log_powers = np.einsum("ha,al->hl", self.logs, counts)
        return Position(counts, probabilities=list(np.exp(log_ways + log_powers + log_scale)))

    def drawn(self, generator: np.random.Generator, hypothesis: int, lanes: int) -> np.ndarray:
        """Random types under one hypothesis."""
        return generator.multinomial(self.size, self.laws[hypothesis % len(self.laws)], lanes).T

    def walk(self, linear: bool) -> Walk:
        """What the device needs to step through these types."""
        symbols = self.laws.shape[1]
        following = np.full(symbols, symbols + 1, np.int32)
        following[self.support] = np.append(self.support[1:], symbols)
        long = self.size >= LONG
        return Walk(
            size=np.asarray(float(self.size)),
            following=following,
            first=np.asarray(self.support[0], np.int32),
            laws=self.size * self.laws if long else self.logs,
            factors=self._factors(following) if linear else None,
            long=long,
        )

    def _factors(self, following: np.ndarray) -> np.ndarray:
        """`Walk.factors`. Of `moved` counts of one symbol, one goes to the next symbol and the rest to the first."""
        moved = np.arange(power_over(self.size, 8)).clip(1, self.size)
        logs = self.logs[:, self.support, None]
        first = logs[:, :1]
        log_ways = np.log(moved) * (self.support < self.support[-1])[:, None]
        log_ratios = np.zeros((len(logs), len(following) + 1, len(moved)))
        log_ratios[:, following[self.support]] = log_ways + np.roll(logs, -1, 1) - first + moved * (first - logs)
        return np.exp(log_ratios[0] / 2) + 1j * np.exp(log_ratios[-1] / 2)


def _sample(model: Model, slot: str, growth: Growth) -> _Sample | ListedSample:
    """One slot's types. If the hypotheses share it, its probabilities are kept once."""
    size = model.sources([slot])[slot].total or 0
    kept = slice(1 if model.is_shared(slot) else None)
    if growth.start is None:
        return _Sample(size, growth.laws.T[kept])
    return ListedSample(size, Growth(growth.laws[..., kept], growth.start[..., kept]))


class Types:
    """Every combination of types of the named samples, ranked in the order that `step` visits them.

    Unless `logs` are wanted, the walks are linear wherever every type's probability allows it.
    """

    def __init__(self, model: Model, samples: Iterable[str], *, logs: bool = True) -> None:
        self._samples = {slot: _sample(model, slot, each) for slot, each in growths(model, sorted(samples)).items()}
        log_listed = [sample.log_work for sample in self._samples.values()]
        self.log_count = max([sum(sample.log_count for sample in self._samples.values()), *log_listed])
        self._log_least = sum(sample.log_least for sample in self._samples.values())
        short = all(sample.size < LONG for sample in self._samples.values())
        self._linear = not logs and short and self._log_least > LOG_RANGE

    @property
    def count(self) -> int:
        """How many there are. Look at `log_count` first: this one can have millions of digits."""
        return math.prod(sample.count for sample in self._samples.values())

    def _own_ranks(self, ranks: np.ndarray) -> Iterator[tuple[str, _Sample | ListedSample, np.ndarray]]:
        """Each sample, with its own part of these ranks, which wrap round at either end."""
        for name, sample in self._samples.items():
            ranks, own = np.divmod(ranks, sample.count)
            yield name, sample, own

    def at(self, ranks: np.ndarray) -> dict[str, np.ndarray]:
        """The counts [|A|, lanes] of each sample at these ranks."""
        return {name: sample.at(own) for name, sample, own in self._own_ranks(ranks)}

    def drawn(self, name: str, generator: np.random.Generator, hypothesis: int, lanes: int) -> np.ndarray:
        """Random counts of one sample under one hypothesis."""
        return self._samples[name].drawn(generator, hypothesis, lanes)

    def log_probabilities(self, ranks: np.ndarray) -> np.ndarray:
        """Of the types at these ranks [hypotheses or 1, lanes], for the host. The walks must be in logs."""
        parts = _log_probabilities(self.walks(), self.positions(ranks))
        return sum(map(np.asarray, parts), np.zeros((1, len(ranks))))

    def positions(self, ranks: np.ndarray) -> Positions:
        """Lanes that start at these ranks. On linear walks each sample takes its part of the whole scale."""
        return {
            name: sample.position(own, -LOG_RANGE / 2 * sample.log_least / self._log_least if self._linear else None)
            for name, sample, own in self._own_ranks(ranks)
        }

    def walks(self) -> dict[str, Any]:
        """The first argument of `step`."""
        return {name: sample.walk(self._linear) for name, sample in self._samples.items()}
