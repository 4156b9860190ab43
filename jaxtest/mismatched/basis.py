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
    plain: Array  # [d, d + |A|], orthonormal under the uniform law on the support; all coefficients refer to these
    white: Array  # [d, d + |A|], orthonormal under p0, so that the Hessian at r = 0 is the identity
    to_user: Array  # [d, d]: row i holds the coefficients of plain[i] in the user's features
    stray: Array  # [d, |A|]: the functions that vanish on the support, in units of their rounding
    leverage: Array  # [|A|]: how many times that rounding they may be off by, at each symbol off the support
    noise: Array  # how far rounding may have moved the values in `plain`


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
    d = len(features)
    rounding = float(jnp.finfo(features.dtype).eps) if jnp.issubdtype(features.dtype, jnp.floating) else EPSILON
    features, support = features.astype(jnp.float64), p0 > 0
    scale = jnp.abs(jnp.where(support, features, 0)).max(axis=1)
    scale = jnp.where(scale > 0, scale, jnp.abs(features).max(axis=1))
    scale = jnp.where(scale > 0, scale, 1)
    scaled = features / scale[:, None]
    rows, variance = orthogonalise(jnp.hstack([jnp.eye(d), scaled]), support / support.sum(dtype=jnp.float64))
    coefficients, values, spread = rows[:, :d], rows[:, d:], jnp.sqrt(variance)
    length = jnp.sqrt((coefficients**2).sum(axis=1))
    blur = length * (rounding / 2 + 16 * EPSILON) * (1 + jnp.sqrt(d / support.sum(dtype=jnp.float64)))
    independent = spread > blur
    unit = jnp.where(independent, 1 / spread, 0)[:, None]
    plain = jnp.hstack([jnp.diag(independent.astype(jnp.float64)), values * unit])
    white, variance = orthogonalise(plain, p0)
    return Basis(
        p0=p0,
        plain=plain,
        white=white / jnp.sqrt(variance + EPSILON**2)[:, None],
        to_user=coefficients * unit / scale,
        stray=jnp.where(independent[:, None] | support, 0, values / blur[:, None]),
        leverage=jnp.where(support, 0, 1 + jnp.abs(scaled).max(axis=0) + jnp.abs(plain[:, d:]).sum(axis=0)),
        noise=jnp.clip(rounding * (length * unit[:, 0]).max(), 4 * EPSILON, 1e-6),
    )
