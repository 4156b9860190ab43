"""The sampler for permutation tests: counts taken without replacement, which NumPy draws on the host."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _on_host(seeds: Array, pooled: Array, total: Array) -> np.ndarray:
    generator = np.random.default_rng(np.asarray(seeds)[0])
    counts = generator.multivariate_hypergeometric(np.asarray(pooled), int(total), len(seeds))
    return counts.T.astype(np.int32)


class Hypergeometric(NamedTuple):
    """Takes `total` of the `pooled` counts [|A|]."""

    pooled: Any
    total: Any

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes]. The first of the `states` [lanes] seeds them all, so a trial depends on its tile."""
        seeds = jax.lax.bitcast_convert_type(states, jnp.uint32)  # the host's thread has no 64-bit types
        counts = jax.ShapeDtypeStruct((len(self.pooled), len(states)), np.int32)
        return jax.pure_callback(_on_host, counts, seeds, self.pooled, self.total)
