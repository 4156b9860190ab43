"""Transition counts of a Markov chain, drawn in *leaps* of several steps each.

For each state, an alias table holds every outcome of a leap from it, with a *payload* that says what it did. The first
leap takes the steps that are left over, from a table of its own. There are two kinds of payload:

- On a few states it holds the leap's counts, as fields that are added in one go. Paths with the same counts are then
  one outcome, so a leap on two states can be a hundred steps long.
- Otherwise it lists the leap's transitions, which are counted one by one.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import lookup, scatter, unfused
from jaxtest.paths import KEY_BITS, Growth, Paths, field_places
from jaxtest.sampling import alias, bits, sparse
from jaxtest.tuning import Tuning, power_of_two_under

FEW_STATES = 5  # up to which a payload holds counts
FIELD_BITS = 7, 15, 30  # of those counts: the fewest that hold n
LISTING_BITS = 50  # of a payload that lists transitions. Its last state stands above them.
LEAST_ENTRIES, MOST_ENTRIES = 2**8, 2**17  # in the table for a leap; more would not stay in a CPU's cache
LEAPS_PER_ENTRY = 2**7  # that a run must take for each entry that is built on the way to its table
LONGEST_LEAP = 128


class _Outcomes(NamedTuple):
    """Those of a leap from one state."""

    chances: np.ndarray
    payloads: np.ndarray  # [words, outcomes]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Leaps:
    """Draws a chain's transition counts. Each table has a row for each state: first for the first leap, then the rest.

    Attributes:
        first: draws the first state.
        log_width: of the tables' rows.
        payloads: [words][entries], beside the alias `table`.
        field_bits: of a count in a payload, or 0 if the payloads list transitions.
        steps: in a leap, if they do.
    """

    first: sparse.Sparse
    leaps: Any
    log_width: Any
    table: Any
    payloads: list[Any]
    field_bits: int = dataclasses.field(metadata={"static": True})
    steps: int = dataclasses.field(metadata={"static": True})

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.first.p)

    def run(self, states: Array) -> tuple[Array, Array]:
        """Counts [|A|, |A|, lanes] for the trials with these random `states`, and the chain's last state [lanes]."""
        return self.grow(states, self.first.symbols(states, jnp.array([-1]))[0])

    def draw(self, states: Array) -> Array:
        return self.run(states)[0]

    @property
    def memory(self) -> _LastState:
        """A sampler of the state [lanes] in which the same trials end."""
        return _LastState(self)

    def grow(self, states: Array, memory: Array) -> tuple[Array, Array]:
        """The same, from the chain's state in `memory`."""
        counts, last = (self._added if self.field_bits else self._listed)(states, memory)
        return counts.reshape(self.size, self.size, -1), last

    def _leap(self, states: Array, index: Array, at: Array) -> list[Array]:
        """The payload [words][lanes] of one leap from the chain's state `at`."""
        start = (at + jnp.where(index > 0, self.size, 0).astype(jnp.int32)) << self.log_width
        entry = unfused(start + alias.draw(self.table, start, self.log_width, bits.word(states, index)))
        return [unfused(lookup(words, entry)) for words in self.payloads]

    def _added(self, states: Array, at: Array) -> tuple[Array, Array]:
        def leap(index: Array, carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
            sums, at = carry
            payload = self._leap(states, index, at)
            sums = [total + (word & (2**KEY_BITS - 1)) for total, word in zip(sums, payload, strict=True)]
            return sums, (payload[0] >> KEY_BITS).astype(jnp.int32)

        sums, last = lax.fori_loop(0, self.leaps, leap, ([jnp.zeros(len(at), jnp.int64)] * len(self.payloads), at))
        places = zip(*field_places(np.arange(self.size**2), self.field_bits), strict=True)
        counts = [(sums[word] >> shift).astype(jnp.int32) & (2**self.field_bits - 1) for word, shift in places]
        return jnp.stack(counts), last

    def _listed(self, states: Array, at: Array) -> tuple[Array, Array]:
        lanes = len(at)
        cell_bits = _cell_bits(self.size)
        shifts = cell_bits * np.arange(self.steps)[:, None]

        def leap(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            counts, at = carry
            (payload,) = self._leap(states, index, at)
            cells = (payload >> shifts).astype(jnp.int32) & (2**cell_bits - 1)
            places = unfused(cells * lanes + jnp.arange(lanes, dtype=jnp.int32))
            counts = scatter(lax.scatter_add, counts, places, jnp.ones(places.shape, jnp.int32))
            return counts, (payload >> LISTING_BITS).astype(jnp.int32)

        counts, last = lax.fori_loop(0, self.leaps, leap, (jnp.zeros(self.size**2 * lanes, jnp.int32), at))
        return counts.reshape(-1, lanes), last


class _LastState(NamedTuple):
    leaps: Leaps

    def draw(self, states: Array) -> Array:
        return self.leaps.run(states)[1]


def _cell_bits(size: int) -> int:
    """Enough for each transition's place, and for one past them all, which stands for no step."""
    return (size**2).bit_length()


def _with_counts(matrix: np.ndarray, field_bits: int) -> Iterator[list[_Outcomes]]:
    """Each state's outcomes for leaps of 1, 2, ... steps, with counts for payloads."""
    size = len(matrix)
    words, shifts = field_places(np.arange(size**2), field_bits)
    packing = np.where(np.arange(words[-1] + 1)[:, None] == words, 1 << shifts, 0)
    paths = Paths.start({"leap": Growth(matrix[..., None], np.eye(size))}, LONGEST_LEAP)
    for steps in range(1, LONGEST_LEAP + 1):
        paths = paths.grown_to(steps)
        payloads = packing @ paths.counts("leap").reshape(size**2, -1)
        payloads[0] += paths.states("leap") << KEY_BITS
        yield [_Outcomes(np.exp(own[own > -np.inf]), payloads[:, own > -np.inf]) for own in paths.log_mass.T]


def _with_lists(matrix: np.ndarray) -> Iterator[list[_Outcomes]]:
    """The same with lists for payloads. A place that is not yet used has all its bits set."""
    size = len(matrix)
    cell_bits = _cell_bits(size)
    found = [_Outcomes(np.ones(1), np.array([[state << LISTING_BITS | 2**LISTING_BITS - 1]])) for state in range(size)]

    def extended(outcomes: _Outcomes, shift: int) -> _Outcomes:
        lasts, lists = np.divmod(outcomes.payloads[0], 2**LISTING_BITS)
        parents, ends = np.nonzero(matrix[lasts])
        cells = lasts[parents] * size + ends
        payloads = ends << LISTING_BITS | lists[parents] - ((2**cell_bits - 1 - cells) << shift)
        return _Outcomes(outcomes.chances[parents] * matrix.ravel()[cells], payloads[None])

    ways_out = np.count_nonzero(matrix, axis=1).max()
    for shift in range(0, LISTING_BITS - cell_bits + 1, cell_bits):
        if shift and size * ways_out * max(len(each.chances) for each in found) > MOST_ENTRIES:
            return
        found = [extended(each, shift) for each in found]
        yield found


def build(matrix: np.ndarray, start: np.ndarray, n: int, trials: int, tuning: Tuning) -> Leaps:
    """The sampler for about that many runs of n transitions, with the longest leaps that they repay."""
    size = len(matrix)
    field_bits = next(each for each in FIELD_BITS if n < 2**each) if size <= FEW_STATES else 0
    by_length: list[list[_Outcomes]] = []
    built = 0
    for outcomes in itertools.islice(_with_counts(matrix, field_bits) if field_bits else _with_lists(matrix), n):
        entries = size * max(len(each.chances) for each in outcomes)
        built += entries
        affordable = trials * n / (len(by_length) + 1) / tuning.draw_gain / LEAPS_PER_ENTRY
        if by_length and (entries > MOST_ENTRIES or built > max(affordable, LEAST_ENTRIES)):
            break
        by_length.append(outcomes)
    leaps = math.ceil(n / len(by_length))
    steps = math.ceil(n / leaps)
    rows = by_length[n - (leaps - 1) * steps - 1] + by_length[steps - 1]
    width = 2 * power_of_two_under(max(len(each.chances) for each in rows) - 1)
    table, *payloads = (alias.allocate(len(rows) * width) for _ in range(1 + len(rows[0].payloads)))
    for first, (chances, words) in zip(itertools.count(0, width), rows):
        table[first : first + width] = alias.build(np.pad(chances, (0, width - len(chances)))[None])
        for payload, word in zip(payloads, words, strict=True):
            payload[first : first + len(word)] = word
    return Leaps(
        first=sparse.build(start, 1),
        leaps=np.int32(leaps),
        log_width=np.int32(width.bit_length() - 1),
        table=table,
        payloads=payloads,
        field_bits=field_bits,
        steps=0 if field_bits else steps,
    )
