"""How a fit ended, and how accurate it must be to count as finished."""

import enum

import jax.numpy as jnp
from jax import Array

from jaxtest.fusion import sum_rows
from jaxtest.mismatched.basis import EPSILON

# Far enough under the engine's tolerance for ties that types with equal values stay tied.
TOLERANCE = 1e-12
RESOLUTION = 1e-3  # a value that the features' own rounding could move by more than this share is withheld


class Status(enum.IntEnum):
    """How a fit ended. Compare it with the integers in `Fit.status`."""

    CONVERGED = 0
    """The supremum is finite and `r` attains it."""
    UNATTAINED = 1
    """The supremum is finite, but only approached as r grows: q's moments lie on the boundary of those possible."""
    INFINITE = 2
    """No law on the support of p0 has q's moments."""
    NOT_CONVERGED = 3
    """The optimiser stopped short of a value that could be vouched for. The value is NaN."""


def is_at_optimum(value: Array, decrement: Array, reach: Array) -> Array:
    """Whether `value + decrement / 2` is the maximum, judged by a Newton step that need not be taken.

    `decrement` is the squared Newton decrement, and `reach` bounds the step's change u to any log probability.
    The step turns the fitted law w into w (1 + u), which has exactly q's moments. For reach < 1 that is a law,
    so a maximum exists, and the quadratic model misses it by at most about decrement * reach / 6.
    """
    return (reach < 0.5) & (decrement * reach / 6 <= TOLERANCE * jnp.maximum(value, 1e-30))


def is_resolved(value: Array, r: Array, misfit: Array | float) -> Array:
    """Whether float64 features fix the value to RESOLUTION. `r` is [d, lanes], and `misfit` is Σ |q - w|.

    Rounding moves f = r · features at each symbol, and the value by that times q - w. It matters only if the data
    sit in a small corner of the alphabet, where smooth features look alike and r has to be huge.
    """
    return EPSILON / 4 * sum_rows(jnp.abs(r)) * misfit <= RESOLUTION * jnp.abs(value) + 1e-13
