"""Further symbols for a sample of independent ones, which need no memory of those before."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.fusion import unfused

RANGE = 2**62  # of the random numbers that pick a symbol


class Independent(NamedTuple):
    """Draws them with any sampler."""

    sampler: Any

    def grow(self, states: Array, memory: tuple[()]) -> tuple[Array, tuple[()]]:
        return self.sampler.draw(states), memory


class OneSymbol(NamedTuple):
    """Draws one, by where a random number falls among the `edges` [|A| + 1, 1]. That needs no lookup."""

    edges: Any

    @staticmethod
    def of(law: np.ndarray) -> OneSymbol:
        widths = (law * RANGE).astype(np.int64)
        widths[law.argmax()] += RANGE - widths.sum()
        return OneSymbol(np.append(0, np.cumsum(widths))[:, None])

    def grow(self, states: Array, memory: tuple[()]) -> tuple[Array, tuple[()]]:
        number = unfused((states >> 2).astype(jnp.int64))  # a state is itself a random word
        return (self.edges[:-1] <= number) & (number < self.edges[1:]), memory
