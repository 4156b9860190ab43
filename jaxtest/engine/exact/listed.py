"""The types of a Markov sample, which are listed by a recursion and then walked through by their places in the list."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.model import Model
from jaxtest.paths import Growth, Paths, log_most, log_visited
from jaxtest.sources import Multinomial, Transitions
from jaxtest.tuning import power_over

QUICKLY_LISTED = 10**7  # types on the way, up to which listing them is the way to count them
MOST_COUNTS = 2**27  # in a list


def growths(model: Model, slots: Iterable[str]) -> dict[str, Growth]:
    """How each of these slots grows, under each hypothesis. Raises ValueError if Exact cannot follow its source."""
    found = {}
    for slot in slots:
        sources: list[Any] = [model.draws[hypothesis[slot]] for hypothesis in model.hypotheses]
        kinds = {(type(source), source.total) for source in sources}
        if len(kinds) > 1 or not isinstance(sources[0], Multinomial | Transitions):
            raise ValueError("Exact can enumerate only multinomial or Markov samples, each of one size. Use MonteCarlo")
        laws = np.stack([source.law for source in sources], axis=-1)
        is_chain = isinstance(sources[0], Transitions)
        found[slot] = Growth(laws, np.stack([source.start for source in sources], axis=-1) if is_chain else None)
    return found


class Place(NamedTuple):
    """Where each lane is in a list of types."""

    counts: Any  # [|A|, |A|, lanes]
    rank: Any
    is_live: Any


class ListWalk(NamedTuple):
    """What the device needs to step through a list, as `walks.Walk` does through multinomial types."""

    length: Any
    counts: Any  # [|A|, |A|, types], padded so that few shapes are compiled
    log_mass: Any  # [hypotheses, types]
    factors: None = None  # it is never linear

    def log_probability(self, place: Place) -> Array:
        return jnp.where(place.is_live, self.log_mass[:, place.rank], -jnp.inf)

    def step(self, place: Place, live: Array) -> tuple[Place, Array]:
        wrapped = place.rank == self.length - 1
        rank = jnp.where(wrapped, 0, place.rank + 1)
        return Place(self.counts[..., rank], rank, live), wrapped


class ListedSample:
    """The types of one run of a chain. Counts that can end in several states are listed once for each.

    Attributes:
        log_count: of the types, or of a bound on them where listing them would take long.
        log_work: of the types that the recursion may visit.
    """

    log_least = -math.inf  # no probability is known to be too large to underflow

    def __init__(self, size: int, growth: Growth) -> None:
        self.size = size
        self._growth = {"chain": growth}
        self.log_work = log_visited(self._growth, size)
        self.log_count = float(log_most(self._growth, size))
        if self.log_work < math.log(QUICKLY_LISTED):
            self.log_work = 0.0
            self.log_count = math.log(self.count)
        elif self.log_count + 2 * math.log(len(growth.laws)) > math.log(MOST_COUNTS):
            raise ValueError(
                f"Exact would list up to 1e{self.log_count / math.log(10):.0f} types for {size:,} transitions of this "
                f"chain, and holds at most {MOST_COUNTS:,} counts. Use MonteCarlo"
            )

    @functools.cached_property
    def _listed(self) -> tuple[np.ndarray, np.ndarray]:
        paths = Paths.start(self._growth, self.size).grown_to(self.size).possible()
        return paths.counts("chain"), paths.log_mass.T

    @property
    def count(self) -> int:
        return self._listed[0].shape[-1]

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """The types [|A|, |A|, lanes] with these ranks."""
        return self._listed[0][..., ranks]

    def position(self, ranks: np.ndarray, log_scale: float | None) -> Place:
        """Lanes at these ranks."""
        return Place(self.at(ranks), ranks.astype(np.int32), np.ones(len(ranks), bool))

    def drawn(self, generator: np.random.Generator, hypothesis: int, lanes: int) -> np.ndarray:
        """Random types under one hypothesis."""
        log_mass = self._listed[1]
        chances = np.exp(log_mass[hypothesis % len(log_mass)])
        return self.at(generator.choice(self.count, lanes, p=chances / chances.sum()))

    def walk(self, linear: bool) -> ListWalk:
        """What the device needs to step through these types."""
        padding = power_over(self.count, 4) - self.count
        counts, log_mass = (np.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, padding)]) for each in self._listed)
        return ListWalk(np.int32(self.count), counts, log_mass)
