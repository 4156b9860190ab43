"""The types that some samples reach as they grow a symbol at a time, each with the probability of its paths.

A type is kept as a *key*: its counts, and for a Markov chain its last state, as fields of a few 64-bit words.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import gammaln, logsumexp

KEY_BITS = 60  # that are used of each word
MOST_SUMMED = 10**6  # lengths whose types are counted one by one, for a budget


class Growth(NamedTuple):
    """How one sample grows under each of H hypotheses."""

    laws: np.ndarray  # [|A|, H], or for a chain its transitions [|A|, |A|, H]
    start: np.ndarray | None = None  # [|A|, H]: the law of a chain's first state

    @property
    def cells(self) -> np.ndarray:
        """The flat places of the counts that can occur."""
        return np.flatnonzero(self.laws.any(axis=-1))

    def log_most(self, length: np.ndarray) -> np.ndarray:
        """The log of the number of types of that length, or for a chain of a bound on it."""
        if self.start is None:
            return _log_multisets(length, len(self.cells))
        # The first and last states fix what flows in and out of each state, and with that one count a state.
        ways_out = self.laws.any(axis=-1).sum(axis=1)
        by_counts = math.log(len(ways_out)) + _log_multisets(length, len(self.cells) - len(ways_out) + 1)
        return math.log(self.start.any(axis=-1).sum()) + np.minimum(by_counts, length * math.log(ways_out.max()))


def _log_multisets(length: np.ndarray, kinds: int) -> np.ndarray:
    return gammaln(length + kinds) - gammaln(length + 1) - gammaln(kinds)


def log_most(samples: Mapping[str, Growth], length: Any) -> np.ndarray:
    """The log of the most types that some samples of one length can have together."""
    return sum((each.log_most(np.asarray(length)) for each in samples.values()), np.zeros(np.shape(length)))


def log_visited(samples: Mapping[str, Growth], length: int) -> float:
    """And on the whole way to that length."""
    if length > MOST_SUMMED:
        return float(log_most(samples, length)) + math.log(length)
    return logsumexp(log_most(samples, np.arange(1, length + 1)))


def field_places(fields: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The word of a key that holds each of these fields, and its first bit there."""
    words, places = np.divmod(fields, KEY_BITS // bits)
    return words, places * bits


def _log(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)


class _Sample(NamedTuple):
    """A sample's place in the keys."""

    growth: Growth
    cells: np.ndarray
    fields: np.ndarray  # one for each of the cells, and then for a chain one for its state
    moves: np.ndarray  # [words, cells]: what a count in each cell adds to a key


@dataclass(frozen=True)
class Paths:
    """Distinct types of some samples, which all have one `length`.

    Attributes:
        bits: in a field.
        keys: [words, types].
        log_mass: [types, ..., H], the log probability of each under each hypothesis.
    """

    samples: dict[str, _Sample]
    bits: int
    length: int
    keys: np.ndarray
    log_mass: np.ndarray

    @staticmethod
    def start(samples: Mapping[str, Growth], longest: int) -> Paths:
        """The empty samples, with room in their keys for the `longest` that they will get."""
        bits = max([longest, *(len(each.laws) for each in samples.values() if each.start is not None)]).bit_length()
        ends = np.cumsum([0, *(len(each.cells) + (each.start is not None) for each in samples.values())])
        words = np.arange(max(math.ceil(ends[-1] / (KEY_BITS // bits)), 1))[:, None]
        paths = Paths({}, bits, 0, np.zeros((len(words), 1), np.int64), np.zeros((1, 1)))
        for (name, growth), first, end in zip(samples.items(), ends, ends[1:], strict=False):
            fields = np.arange(first, end)
            word, shift = field_places(fields, bits)
            moves = np.where(words == word, 1 << shift, 0)
            if growth.start is not None:
                moves, of_state = moves[:, :-1], moves[:, -1:]
                origins, ends_of_cells = np.divmod(growth.cells, len(growth.laws))
                moves = moves + of_state * (ends_of_cells - origins)
                paths = paths._in_each_state(of_state, growth.start)
            paths.samples[name] = _Sample(growth, growth.cells, fields, moves)
        return paths

    def _in_each_state(self, of_state: np.ndarray, start: np.ndarray) -> Paths:
        """With a chain added, in each of its first states. `of_state` [words, 1] is the key of its state 1."""
        keys = self.keys[:, :, None] + (of_state * np.arange(len(start)))[:, None]
        log_mass = self.log_mass[:, None] + _log(start)
        return replace(self, keys=keys.reshape(len(keys), -1), log_mass=log_mass.reshape(-1, start.shape[1])).possible()

    def times(self, log_factors: np.ndarray) -> Paths:
        """With each mass split into parts [..., H]."""
        return replace(self, log_mass=np.expand_dims(self.log_mass, tuple(range(1, log_factors.ndim))) + log_factors)

    def possible(self) -> Paths:
        """Without the types that have no mass."""
        is_kept = self.log_mass.reshape(len(self.log_mass), -1).max(axis=1) > -np.inf
        return replace(self, keys=self.keys[:, is_kept], log_mass=self.log_mass[is_kept])

    def _read(self, fields: np.ndarray) -> np.ndarray:
        words, shifts = field_places(fields, self.bits)
        return self.keys[words] >> shifts[:, None] & (2**self.bits - 1)

    def counts(self, name: str) -> np.ndarray:
        """One sample's counts [..., types]."""
        growth, cells, fields, _ = self.samples[name]
        shape = growth.laws.shape[:-1]
        counts = np.zeros((math.prod(shape), self.keys.shape[1]), np.int32)
        counts[cells] = self._read(fields[: len(cells)])
        return counts.reshape(*shape, -1)

    def states(self, name: str) -> np.ndarray:
        """One chain's last state [types]."""
        return self._read(self.samples[name].fields[-1:])[0]

    def _with_symbol(self, name: str) -> Paths:
        """After one more symbol of one sample."""
        growth, cells, _, moves = self.samples[name]
        parents: list[Any] = [slice(None)] * len(cells)
        if growth.start is not None:
            states = self.states(name)
            in_state = [np.flatnonzero(states == state) for state in range(len(growth.laws))]
            parents = [in_state[origin] for origin in cells // len(growth.laws)]
        children = [self.keys[:, own] + move[:, None] for own, move in zip(parents, moves.T, strict=True)]
        keys = np.concatenate(children, axis=1)
        order = np.lexsort(keys)
        keys = keys[:, order]
        is_new = np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))
        targets = np.empty(len(order), np.intp)
        targets[order] = np.cumsum(is_new) - 1
        # A cell takes distinct types to distinct types, so its masses can be added all at once.
        log_chances = _log(growth.laws.reshape(-1, growth.laws.shape[-1])[cells])
        log_mass = np.full(
            (is_new.sum(), *np.broadcast_shapes(self.log_mass.shape[1:], log_chances.shape[1:])), -np.inf
        )
        by_cell = np.split(targets, np.cumsum([each.shape[1] for each in children[:-1]], dtype=int))
        for own, places, log_chance in zip(parents, by_cell, log_chances, strict=True):
            log_mass[places] = np.logaddexp(log_mass[places], self.log_mass[own] + log_chance)
        return replace(self, keys=keys[:, is_new], log_mass=log_mass)

    def grown_to(self, length: int) -> Paths:
        """When each sample has that length."""
        paths = self
        for _ in range(self.length, length):
            for name in self.samples:
                paths = paths._with_symbol(name)
        return replace(paths, length=length)
