"""Rewriting the user's features in forms that depend only on their span.

A function in the span is held as one vector [d + |A|]: its d coefficients, then its values. Linear operations
then keep the two in step, and the values never have to be rebuilt from large coefficients that cancel.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

EPSILON = float(np.finfo(np.float64).eps)


class Basis(NamedTuple):
    """The features modulo constants on the support of p0. Each dependent row has become a row of zeros."""

    p0: Array  # [|A|]
    scale: Array  # [d]: powers of two, so that dividing by them rounds nothing
    plain: Array  # [d, d + |A|]: the user's rows over `scale`; all coefficients refer to these
    white: Array  # [d, d + |A|]: orthonormal under p0, so that the Hessian at r = 0 is the identity
    rounding: Array  # [d, 1]: how far off each value in a row of `plain` may be, in the type that it came in
    stray: Array  # [d, |A|]: the functions that vanish on the support, in units of their rounding
    leverage: Array  # [|A|]: how many times that rounding they may be off by, at each symbol off the support

    @property
    def present(self) -> Array:
        """Which rows [d] are independent."""
        return jnp.diag(self.plain) > 0


def centre(functions: Array, weights: Array) -> Array:
    """`functions` [d, d + |A|, ...] less their means under `weights` [|A|, ...]."""
    d = len(functions)
    coefficients, values = functions[:, :d], functions[:, d:]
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
        rows, waiting = state
        variance = jnp.where(waiting, variances(rows), -1)
        largest = variance.max(axis=0)
        chosen = index == jnp.where(variance == largest, index, d).min(axis=0)
        pivot = jnp.where(chosen[:, None], rows, 0).sum(axis=0)
        waiting &= ~chosen
        overlap = (weights * pivot[d:] * rows[:, d:]).sum(axis=1)
        return rows - jnp.where(waiting & (largest > 0), overlap / largest, 0)[:, None] * pivot, waiting

    rows = centre(functions, weights)
    rows, _ = lax.fori_loop(0, d, eliminate, (rows, jnp.ones(rows[:, 0].shape, bool)))
    rows = centre(rows, weights)
    return rows, variances(rows)


def basis_of(p0: Array, features: Array) -> Basis:
    """The span of `features` [d, |A|], in which a row counts as dependent if its type's rounding could explain it."""
    d, support = len(features), p0 > 0
    eps = float(jnp.finfo(features.dtype).eps) if jnp.issubdtype(features.dtype, jnp.floating) else EPSILON
    features = features.astype(jnp.float64)
    scale, largest = _scale(features, support)
    scaled = jnp.hstack([jnp.eye(d), features / scale[:, None]])
    size = support.sum(dtype=jnp.float64)
    rows, variance = orthogonalise(scaled, support / size)
    blur = jnp.linalg.norm(rows[:, :d] * largest, axis=1) * (eps / 2 + 16 * EPSILON) * (1 + jnp.sqrt(d / size))
    independent = (variance > blur**2)[:, None]
    plain = jnp.where(independent, scaled, 0)
    exact = (features == jnp.round(features)).all(axis=1) & (scale < 1 / eps)
    extrapolation = jnp.abs(jnp.where(independent, rows[:, d:] / jnp.sqrt(variance)[:, None], 0)).sum(axis=0)
    white, variance = orthogonalise(plain, p0)
    return Basis(
        p0=p0,
        scale=scale,
        plain=plain,
        white=white / jnp.sqrt(floored(variance, white))[:, None],
        rounding=(largest * (jnp.where(exact, 0, eps) + 8 * EPSILON))[:, None],
        stray=jnp.where(independent | support, 0, rows[:, d:] / blur[:, None]),
        leverage=jnp.where(support, 0, 1 + jnp.abs(scaled[:, d:]).max(axis=0) + extrapolation),
    )


def floored(variance: Array, functions: Array) -> Array:
    """`variance`, raised to what rounding alone gives `functions` [d, d + |A|, ...]."""
    return variance + (EPSILON * jnp.abs(functions[:, : len(functions)]).sum(axis=1)) ** 2 + 1e-100


def _scale(features: Array, support: Array) -> tuple[Array, Array]:
    """The largest magnitude of each row, on the support if it has any there, as a power of two times the rest."""
    largest = jnp.abs(jnp.where(support, features, 0)).max(axis=1)
    largest = jnp.where(largest > 0, largest, jnp.abs(features).max(axis=1))
    largest = jnp.where(largest > 0, largest, 1)
    power = lax.bitcast_convert_type(lax.bitcast_convert_type(largest, jnp.int64) >> 52 << 52, jnp.float64)
    return power, largest / power
