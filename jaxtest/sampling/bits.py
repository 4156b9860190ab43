"""Random bits addressed by counters: what a trial draws depends on its number, never on its block or thread.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), two multiplications for 64 bits. One sequence of it
gives each trial a state, and the sequence that starts at that state gives the trial's draws.
Everything here needs 64-bit types enabled.
"""

import hashlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

type Seed = tuple[int | str, ...]  # the user's seed, then labels


def stream(*labels: str | int) -> np.uint64:
    """The start of an independent sequence for each list of labels, the first of which is a seed of any size."""
    digest = hashlib.blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def skip(state: Any, words: Any) -> Array:
    """The state whose sequence is that of `state` without its first `words`."""
    return state + jnp.asarray(words).astype(jnp.uint64) * np.uint64(0x9E3779B97F4A7C15)


def word(state: Any, index: Any) -> Array:
    """64 random bits: number `index` in the sequence that starts at `state`. Both broadcast."""
    z = skip(state, jnp.asarray(index).astype(jnp.uint64) + np.uint64(1))
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def states(start: Any, first_trial: Any, lanes: int) -> Array:
    """The states [lanes] of consecutive trials in the stream `start`."""
    return word(start, first_trial + jnp.arange(lanes, dtype=jnp.int64))


def uniform(state: Any, index: Any) -> Array:
    """A float64 strictly between 0 and 1, with 52 random bits."""
    return ((word(state, index) >> 12) | np.uint64(0x3FF << 52)).view(jnp.float64) - (1 - 2.0**-53)
