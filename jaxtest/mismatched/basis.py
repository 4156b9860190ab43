"""Rewriting the user's features in forms that depend only on their span.

A function in the span is held as one vector [d + |A|]: its d coefficients, then its values. Linear operations
then keep the two in step, and the values never have to be rebuilt from large coefficients that cancel.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

EPSILON = float(np.finfo(np.float64).eps)
MANTISSA_BITS = 52  # of a float64
# What our own arithmetic may add to the rounding that the features came with, relative to their largest value.
EVALUATION_ERROR = 8 * EPSILON
ELIMINATION_ERROR = 16 * EPSILON
LEAST_VARIANCE = 1e-100  # so that a row of zeros can be divided by its variance


class Basis(NamedTuple):
    """The features modulo constants on the support of p0. Each dependent row has become a row of zeros."""

    p0: Array  # [|A|]
    scale: Array  # [d]: powers of two, so that dividing by them rounds nothing
    scaled: Array  # [d, d + |A|]: the user's rows over `scale`; all coefficients refer to these
    whitened: Array  # [d, d + |A|]: orthonormal under p0, so that the Hessian at r = 0 is the identity
    rounding: Array  # [d, 1]: how far off each value in a row of `scaled` may be, in the type that it came in
    vanishing: Array  # [d, |A|]: the functions of the span that are 0 on the support, in units of their rounding
    vanishing_error: Array  # [|A|]: how far off `vanishing` may be, in those units, at each symbol off the support

    @property
    def independent(self) -> Array:
        """Which rows [d] are independent."""
        return jnp.diag(self.scaled) > 0


def centre(functions: Array, weights: Array) -> Array:
    """`functions` [d, d + |A|, ...] less their means under `weights` [|A|, ...]."""
    d = len(functions)
    coefficients = functions[:, :d]
    values = functions[:, d:]
    return jnp.concatenate([coefficients, values - (weights * values).sum(axis=1, keepdims=True)], axis=1)


def orthogonalise(functions: Array, weights: Array) -> tuple[Array, Array]:
    """Uncorrelated functions with the same span, and their variances [d, ...], by pivoted Gram-Schmidt.

    Factoring a covariance matrix would square the condition number. Taking the row of most variance first keeps
    every multiplier under 1, so that a direction with no variance spoils no other.
    """
    d = len(functions)
    index = jnp.arange(d).reshape(d, *[1] * (weights.ndim - 1))

    def variances(rows: Array) -> Array:
        return (weights * rows[:, d:] ** 2).sum(axis=1)

    def eliminate(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, waiting = state  # `waiting` marks the rows that have not been a pivot yet
        variance = jnp.where(waiting, variances(rows), -1)
        largest = variance.max(axis=0)
        chosen = index == jnp.where(variance == largest, index, d).min(axis=0)
        pivot = jnp.where(chosen[:, None], rows, 0).sum(axis=0)
        waiting &= ~chosen
        covariance = (weights * pivot[d:] * rows[:, d:]).sum(axis=1)
        multiplier = jnp.where(waiting & (largest > 0), covariance / largest, 0)
        return rows - multiplier[:, None] * pivot, waiting

    rows = centre(functions, weights)
    rows, _ = lax.fori_loop(0, d, eliminate, (rows, jnp.ones(rows[:, 0].shape, bool)))
    rows = centre(rows, weights)
    return rows, variances(rows)


def basis_of(p0: Array, features: Array) -> Basis:
    """The span of `features` [d, |A|], in which a row counts as dependent if its type's rounding could explain it."""
    d = len(features)
    support = p0 > 0
    eps = float(jnp.finfo(features.dtype).eps) if jnp.issubdtype(features.dtype, jnp.floating) else EPSILON
    features = features.astype(jnp.float64)
    scale, largest = _scale(features, support)
    all_rows = jnp.hstack([jnp.eye(d), features / scale[:, None]])

    # Dependence is judged under the uniform law on the support, so that a rare symbol counts as much as any other.
    size = support.sum(dtype=jnp.float64)
    rows, variance = orthogonalise(all_rows, support / size)
    magnitude = jnp.linalg.norm(rows[:, :d] * largest, axis=1)
    noise = magnitude * (eps / 2 + ELIMINATION_ERROR) * (1 + jnp.sqrt(d / size))  # what rounding leaves of a row of 0
    independent = (variance > noise**2)[:, None]
    scaled = jnp.where(independent, all_rows, 0)

    exact = (features == jnp.round(features)).all(axis=1) & (scale < 1 / eps)  # whole numbers were never rounded
    extrapolation = jnp.abs(jnp.where(independent, rows[:, d:] / jnp.sqrt(variance)[:, None], 0)).sum(axis=0)
    uncorrelated, variance = orthogonalise(scaled, p0)
    return Basis(
        p0=p0,
        scale=scale,
        scaled=scaled,
        whitened=uncorrelated / jnp.sqrt(floored(variance, uncorrelated))[:, None],
        rounding=(largest * (jnp.where(exact, 0, eps) + EVALUATION_ERROR))[:, None],
        vanishing=jnp.where(independent | support, 0, rows[:, d:] / noise[:, None]),
        vanishing_error=jnp.where(support, 0, 1 + jnp.abs(all_rows[:, d:]).max(axis=0) + extrapolation),
    )


def floored(variance: Array, functions: Array) -> Array:
    """`variance`, raised to what rounding alone gives `functions` [d, d + |A|, ...]."""
    coefficients = functions[:, : len(functions)]
    return variance + (EPSILON * jnp.abs(coefficients).sum(axis=1)) ** 2 + LEAST_VARIANCE


def _scale(features: Array, support: Array) -> tuple[Array, Array]:
    """The largest magnitude of each row, on the support if it has any there, as a power of two times the rest."""
    largest = jnp.abs(jnp.where(support, features, 0)).max(axis=1)
    largest = jnp.where(largest > 0, largest, jnp.abs(features).max(axis=1))
    largest = jnp.where(largest > 0, largest, 1)
    bits = lax.bitcast_convert_type(largest, jnp.int64)
    power = lax.bitcast_convert_type(bits >> MANTISSA_BITS << MANTISSA_BITS, jnp.float64)
    return power, largest / power
