"""The first attempt at every fit: Newton's method on moments, which two matrix products give for a whole tile.

It vouches only for well-conditioned interior maxima, which are nearly all that a simulation meets.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.mismatched.basis import Basis
from jaxtest.mismatched.lanes import Progress, Survey, descend, revise, tile_width
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import Status, is_at_optimum
from jaxtest.numerics import horner, log1p

STEPS = 12
MOST_PRODUCTS = 2**24  # entries in the table of the features' pairwise products
LEAST_PIVOT = 1e-7  # relative to the second moment; under it, too few of the Hessian's digits are left


def is_affordable(d: int, size: int) -> bool:
    """Whether the table of pairwise products is small enough to build."""
    return math.comb(d + 2, 2) * size <= MOST_PRODUCTS


def fit_quickly(q: Array, basis: Basis) -> Progress:
    """Fit each column of `q` [|A|, lanes]. The parameters come back as coefficients of `basis.plain`."""
    d, lanes = len(basis.white), q.shape[-1]
    white = basis.white[:, d:]
    target = white @ (q - basis.p0[:, None])
    survey = functools.partial(_survey, white, _products(white, basis.p0), jnp.diag(basis.plain) == 0)
    width = tile_width(lanes, len(q) + d * d, most=256)

    def sweep(number: Array, fits: Progress) -> Progress:
        # The first sweep moves on from a tile's slowest lanes, and the second packs them into tiles of their own.
        def work(chosen: Array) -> Progress:
            leave = jnp.where(number == 0, width // 8, 0)
            return descend(newton(), functools.partial(survey, target[:, chosen]), fits.params[:, chosen], STEPS, leave)

        return revise(fits, fits.status == Status.NOT_CONVERGED, width, work)

    # At r = 0 the loss is 0 and the Hessian is the identity, so the first step needs no survey.
    start, _ = newton().update(-target, newton().init(target), value=jnp.zeros(lanes), solve=lambda gradient: gradient)
    fits = Progress(start, jnp.zeros(lanes), jnp.full(lanes, Status.NOT_CONVERGED, jnp.int32))
    fits = lax.fori_loop(0, 2, sweep, fits)
    return fits._replace(params=basis.white[:, :d].T @ fits.params)


def _products(white: Array, p0: Array) -> Array:
    """p0 times the product of each pair from 1, ψ_1, ..., ψ_d, in the order of an upper triangle."""
    functions = jnp.vstack([jnp.ones_like(p0), white])
    first, second = np.triu_indices(len(functions))
    return p0 * functions[first] * functions[second]


def _survey(white: Array, products: Array, absent: Array, target: Array, r: Array) -> Survey:
    d = len(white)
    # Working with exp(f) - 1, and the moments' change from those of p0, keeps values near 1e-10 accurate.
    change = products @ _expm1(white.T @ r)
    at_p0 = products[d + 1 :].sum(axis=1, keepdims=True)
    scale = 1 / (1 + change[0])
    mean, second = change[1 : d + 1] * scale, (change[d + 1 :] + at_p0) * scale
    pair = np.zeros((d, d), int)
    pair[np.triu_indices(d)] = np.arange(len(second))
    hessian = second[np.maximum(pair, pair.T)] - mean[:, None] * mean + jnp.diag(absent)[..., None]
    floor = LEAST_PIVOT * (1 + second[np.diag(pair)])
    value = (r * target).sum(axis=0) - log1p(change[0])
    gradient = mean - target
    direction = -_solve(hessian, floor, gradient)
    decrement = -(gradient * direction).sum(axis=0)
    reach = (jnp.abs(direction) * jnp.ptp(white, axis=1, keepdims=True)).sum(axis=0)
    done = is_at_optimum(value, decrement, reach)
    status = jnp.where(done, jnp.int32(Status.CONVERGED), jnp.int32(Status.NOT_CONVERGED))
    verdict = Progress(r + direction, value + decrement / 2, status)
    return Survey(verdict, done, gradient, {"value": -value, "solve": functools.partial(_solve, hessian, floor)})


def _expm1(f: Array) -> Array:
    """exp(f) - 1, in two thirds of the time of XLA's own."""
    return jnp.where(jnp.abs(f) < 1 / 32, f * horner(f, [1 / math.factorial(k) for k in range(1, 9)]), jnp.exp(f) - 1)


def _solve(hessian: Array, floor: Array, vector: Array) -> Array:
    """H⁻¹v for each lane by Gauss-Jordan elimination, or NaN where a pivot is under its floor."""
    system = jnp.concatenate([hessian, vector[:, None]], axis=1)
    for k in range(len(hessian)):
        column, rest = system[:, :1], system[:, 1:]
        row = rest[k] * jnp.where(column[k] > floor[k], 1 / column[k], jnp.nan)
        system = jnp.where(jnp.arange(len(hessian))[:, None, None] == k, row, rest - column * row)
    return system[:, 0]
