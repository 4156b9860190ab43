"""Solving with each lane's covariance matrix, by Cholesky's method."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

MOST_UNROLLED = 12  # features; past it, the elimination takes too long to compile
LEAST_PIVOT = {"float64": 1e-7, "float32": 1e-3}  # of the second moment; under it, too few digits are left

# Up to MOST_UNROLLED features, the upper factor's entries [lanes] by (row, column). Past it, the lower [lanes, d, d].
type Factor = dict[tuple[int, int], Array] | Array


def factorise(mean: Array, second: Array) -> Factor:
    """The factor, from the means [d, lanes] and a triangle of second moments. It is NaN where a pivot is too small."""
    d = len(mean)
    pair = np.zeros((d, d), int)  # the row of `second` that belongs to each pair of features
    pair[np.triu_indices(d)] = np.arange(len(second))
    floor = [LEAST_PIVOT[mean.dtype.name] * (1 + second[pair[k, k]]) for k in range(d)]
    if d > MOST_UNROLLED:
        lower = jnp.linalg.cholesky((second[pair] - mean[:, None] * mean).T, symmetrize_input=False)
        sound = (jnp.stack(floor) < jnp.diagonal(lower, axis1=1, axis2=2).T ** 2).all(axis=0)
        return jnp.where(sound[:, None, None], lower, jnp.nan)

    # Entry by entry, each a loop over lanes. Each ends in a division or a root, which XLA stores for its users.
    upper: dict[tuple[int, int], Array] = {}
    for k, j in itertools.combinations_with_replacement(range(d), 2):
        rest = second[pair[k, j]] - mean[k] * mean[j] - sum(upper[i, k] * upper[i, j] for i in range(k))
        upper[k, j] = jnp.sqrt(jnp.where(rest > floor[k], rest, jnp.nan)) if j == k else rest / upper[k, k]
    return upper


def solve(factor: Factor, vector: Array) -> Array:
    """The inverse covariance times `vector` [d, lanes], by forward and then back substitution."""
    d = len(vector)
    x = list(vector)
    if not isinstance(factor, dict):
        return cho_solve((factor, True), vector.T[..., None])[..., 0].T
    for k in range(d):
        x[k] = (x[k] - sum(factor[i, k] * x[i] for i in range(k))) / factor[k, k]
    for k in reversed(range(d)):
        x[k] = (x[k] - sum(factor[k, j] * x[j] for j in range(k + 1, d))) / factor[k, k]
    return jnp.stack(lax.optimization_barrier(x))  # fused into the stack, each row would repeat the elimination
