"""How a fit ended, and how accurate it must be to count as finished."""

import enum

import jax.numpy as jnp
from jax import Array

from jaxtest.fusion import sum_rows
from jaxtest.mismatched.basis import EPSILON

# Far enough under the engine's tolerance for ties that types with equal values stay tied.
TOLERANCE = 1e-12
RESOLUTION = 1e-3  # a value that the features' own rounding could move by more than this share is withheld
ABSOLUTE_RESOLUTION = 1e-13  # a doubt this small is accepted whatever the value, which may be 0
LEAST_VALUE = 1e-30  # for smaller values, the tolerance stops shrinking
SHORT_STEP = 0.5  # a change to a log probability that is safely under the 1 that `is_at_optimum` needs


class Status(enum.IntEnum):
    """How a fit ended. Compare it with the integers in `Fit.status`.

    Args:
        value: One of those integers.

    Raises:
        ValueError: If no status has that number.

    Examples:
        >>> from jaxtest import fit_mismatched
        >>> fit = fit_mismatched([0.0, 0.0, 1.0], [1 / 3, 1 / 3, 1 / 3], [[0, 1, 2]])  # the largest possible mean
        >>> Status(int(fit.status))
        <Status.UNATTAINED: 1>
    """

    CONVERGED = 0
    """The supremum is finite and `r` attains it."""
    UNATTAINED = 1
    """The supremum is finite, but only approached as r grows: q's moments lie on the boundary of those possible."""
    INFINITE = 2
    """No law on the support of p0 has q's moments."""
    NOT_CONVERGED = 3
    """The optimiser stopped short of a value that could be vouched for. The value is NaN."""


def is_at_optimum(value: Array, decrement: Array, max_change: Array) -> Array:
    """Whether `value + decrement / 2` is the maximum, judged by a Newton step that need not be taken.

    `decrement` is the squared Newton decrement, and `max_change` bounds the step's change u to any log probability.
    The step turns the fitted law w into w (1 + u), which has exactly q's moments. For max_change < 1 that is a law,
    so a maximum exists, and the quadratic model misses it by at most about decrement * max_change / 6.
    """
    return (max_change < SHORT_STEP) & (decrement * max_change / 6 <= TOLERANCE * jnp.maximum(value, LEAST_VALUE))


def is_resolved(value: Array, r: Array, residual: Array | float) -> Array:
    """Whether float64 features fix the value to RESOLUTION. `r` is [d, lanes], and `residual` is Σ |q - w|.

    Rounding moves f = r · features at each symbol, and the value by that times q - w. It matters only if the data
    sit in a small corner of the alphabet, where smooth features look alike and r has to be huge.
    """
    doubt = EPSILON / 4 * sum_rows(jnp.abs(r)) * residual  # on average, a scaled feature is rounded by EPSILON / 4
    return doubt <= RESOLUTION * jnp.abs(value) + ABSOLUTE_RESOLUTION
