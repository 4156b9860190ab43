"""What is drawn in a trial. A source is the law of one sample's counts, and knows how to sample itself."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jax import Array

from jaxtest.sampling import hypergeometric, sampler_for, tables
from jaxtest.tuning import Tuning


class Sampler(Protocol):
    """A pytree, such as a NamedTuple of arrays, that draws counts inside a kernel."""

    def draw(self, states: Array) -> Array:
        """Integer counts [*shape, lanes], for the trials with these random `states` [lanes]: see `sampling.bits`."""


class Source(Protocol):
    """The law of a sample's counts. This much runs through `MonteCarlo`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the counts, as a statistic sees them."""

    @property
    def total(self) -> int | None:
        """What the counts add up to, or None where that varies."""

    def sampler(self, trials: int, tuning: Tuning) -> Sampler:
        """A sampler that suits about that many draws."""


@dataclass(frozen=True, eq=False)
class Multinomial:
    """The counts of `total` independent symbols from one `law` [|A|]."""

    law: np.ndarray
    total: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.law.shape

    def sampler(self, trials: int, tuning: Tuning) -> Sampler:
        return tables.widened(sampler_for(self.law, self.total, trials, tuning))


@dataclass(frozen=True, eq=False)
class Hypergeometric:
    """The counts of `total` symbols taken without replacement from the `pooled` counts [|A|] of two samples.

    This is the law of one sample in a permutation test. The other sample is what is left.
    """

    pooled: np.ndarray
    total: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pooled.shape

    def sampler(self, trials: int, tuning: Tuning) -> Sampler:
        return hypergeometric.build(self.pooled, self.total, trials, tuning)
