"""The first attempt at every fit: Newton's method on moments, which two matrix products give for a whole tile.

It vouches only for well-conditioned interior maxima, which are nearly all that a simulation meets.
"""

import functools
import itertools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxtest.mismatched.basis import Basis
from jaxtest.mismatched.lanes import Fits, Survey, descend, in_tiles, take, tile_width
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import Status, is_at_optimum, is_resolved
from jaxtest.numerics import horner, log1p

STEPS = 12
MOST_PRODUCTS = 2**24  # entries in the table of the features' pairwise products
MOST_UNROLLED = 12  # features; past it, the elimination takes too long to compile
LEAST_PIVOT = 1e-7  # relative to the second moment; under it, too few of the Hessian's digits are left


def is_affordable(d: int, size: int) -> bool:
    """Whether the table of pairwise products is small enough to build."""
    return math.comb(d + 2, 2) * size <= MOST_PRODUCTS


def fit_quickly(target: Array, basis: Basis, eligible: Array) -> Fits:
    """Fit the means `target` [d, lanes] of `basis.white`. The parameters come back as coefficients of `basis.plain`."""
    d, lanes = target.shape
    white = basis.white[:, d:]
    survey = functools.partial(_survey, white, _products(white, basis.p0), ~basis.present)

    def work(chosen: Array, fits: Fits, leave: Array) -> Fits:
        start = take(fits.params, chosen)
        return descend(newton(), functools.partial(survey, take(target, chosen)), start, STEPS, leave)

    # To first order the fit is w = p0 (1 + z). Starting from the nearest f to log(1 + z) ≈ z / (1 + z/2) saves a step.
    z = _combined(white, target)
    start = (basis.p0 * white) @ (z / (1 + jnp.maximum(z, -1) / 2))
    width = tile_width(lanes, len(basis.p0) + d * d, most=448)  # rows a power of two long would collide in the cache
    r, value, status = in_tiles(Fits.starting_at(start), eligible, width, work)
    r = _combined(basis.white[:, :d], r)
    return Fits(r, value, jnp.where(is_resolved(value, r, 1.0), status, jnp.int32(Status.NOT_CONVERGED)))


def _combined(rows: Array, coefficients: Array) -> Array:
    """rows.T @ coefficients. XLA's product with a transposed matrix is several times slower on a CPU."""
    if len(rows) > MOST_UNROLLED:
        return rows.T @ coefficients
    return functools.reduce(jnp.add, map(jnp.outer, rows, coefficients))


def _products(white: Array, p0: Array) -> Array:
    """p0 times the product of each pair from 1, ψ_1, ..., ψ_d, in the order of an upper triangle."""
    functions = jnp.vstack([jnp.ones_like(p0), white])
    first, second = np.triu_indices(len(functions))
    return p0 * functions[first] * functions[second]


def _survey(white: Array, products: Array, absent: Array, target: Array, r: Array) -> Survey:
    d = len(white)
    # Working with exp(f) - 1, and the moments' change from those of p0, keeps values near 1e-10 accurate.
    change = products @ _expm1(_combined(white, r))
    at_p0 = products[d + 1 :].sum(axis=1) + jnp.diag(absent)[np.triu_indices(d)]
    scale = 1 / (1 + change[0])
    mean, second = change[1 : d + 1] * scale, (change[d + 1 :] + at_p0[:, None]) * scale
    solve = _solver(mean, second)
    value = (r * target).sum(axis=0) - log1p(change[0])
    gradient = mean - target
    direction = -solve(gradient)
    decrement = -(gradient * direction).sum(axis=0)
    reach = (jnp.abs(direction) * jnp.ptp(white, axis=1, keepdims=True)).sum(axis=0)
    status = jnp.where(is_at_optimum(value, decrement, reach), Status.CONVERGED, Status.NOT_CONVERGED)
    # After an overshoot the decrement may be NaN, but the optimiser can still step back.
    verdict = Fits(r + direction, jnp.nan_to_num(value + decrement / 2), status.astype(jnp.int32))
    return Survey(verdict, gradient, {"value": -value, "solve": solve})


def _expm1(f: Array) -> Array:
    """exp(f) - 1 as 2^k (exp(x) - 1) + 2^k - 1 with |x| < 0.35, in a third of the time of XLA's own."""
    f = jnp.clip(f, -700, 700)
    k = jnp.round(f / math.log(2))
    x = f - k * math.log(2)
    power = lax.bitcast_convert_type(lax.bitcast_convert_type(k + (2.0**52 + 1023), jnp.int64) << 52, jnp.float64)
    # Four short chains of products run side by side.
    square = x * x
    a, b, c, d = (
        horner(square * square, [1 / math.factorial(j) for j in range(first, 14, 4)]) for first in (2, 3, 4, 5)
    )
    return power * (x + square * (a + x * b + square * (c + x * d))) + (power - 1)


def _solver(mean: Array, second: Array) -> Callable[[Array], Array]:
    """Multiplication by the inverse of each lane's covariance, given its means and a triangle of second moments.

    The result is NaN where a pivot is too small to trust.
    """
    d = len(mean)
    pair = np.zeros((d, d), int)
    pair[np.triu_indices(d)] = np.arange(len(second))
    floor = [LEAST_PIVOT * (1 + second[pair[k, k]]) for k in range(d)]
    if d > MOST_UNROLLED:
        lower = jnp.linalg.cholesky((second[pair] - mean[:, None] * mean).T, symmetrize_input=False)
        sound = (jnp.stack(floor) < jnp.diagonal(lower, axis1=1, axis2=2).T ** 2).all(axis=0)
        return lambda vector: jnp.where(sound, cho_solve((lower, True), vector.T[..., None])[..., 0].T, jnp.nan)

    # Cholesky's method entry by entry, each a loop over lanes. XLA never repeats a division, so each is stored once.
    upper: dict[tuple[int, int], Array] = {}
    for k, j in itertools.combinations_with_replacement(range(d), 2):
        rest = second[pair[k, j]] - mean[k] * mean[j] - sum(upper[i, k] * upper[i, j] for i in range(k))
        upper[k, j] = jnp.sqrt(jnp.where(rest > floor[k], rest, jnp.nan)) if j == k else rest / upper[k, k]

    def solve(vector: Array) -> Array:
        x = list(vector)
        for k in range(d):
            x[k] = (x[k] - sum(upper[i, k] * x[i] for i in range(k))) / upper[k, k]
        for k in reversed(range(d)):
            x[k] = (x[k] - sum(upper[k, j] * x[j] for j in range(k + 1, d))) / upper[k, k]
        return jnp.stack(x)

    return solve
