"""The usual fit: Newton's method on moments.

It vouches only for well-conditioned interior maxima, which are nearly all that a simulation meets.
"""

import functools

import jax.numpy as jnp
from jax import Array

from jaxtest.fusion import sum_rows
from jaxtest.mismatched import cholesky
from jaxtest.mismatched.basis import Basis
from jaxtest.mismatched.exponential_family import ExponentialFamily, combined
from jaxtest.mismatched.float32 import fit_in_float32
from jaxtest.mismatched.lanes import Evaluation, Fits, descend, in_tiles, take, tile_width
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import Status, is_at_optimum, is_resolved
from jaxtest.numerics import log1p

MOST_STEPS = 12  # a fit that needs more is left to `general`
LEAST_FLOAT32_LANES = 1024  # from here on, a first attempt in float32 repays its compilation
# The lanes in a tile on a CPU.
MOST_FLOAT32_LANES = 512
MOST_LANES = 224  # rows a power of two long would collide in the cache


def fit_interior(target: Array, basis: Basis, eligible: Array) -> Fits:
    """Fit the means `target` [d, lanes] of `basis.whitened`. The results are coefficients of `basis.scaled`."""
    d, lanes = target.shape
    family = ExponentialFamily.of(basis)
    entries = len(basis.p0) + d * d  # that a lane works on: its law and its Hessian

    def fit_tile(chosen: Array, fits: Fits, stragglers: Array) -> Fits:
        evaluate = functools.partial(_evaluate, family, take(target, chosen))
        return descend(newton(), evaluate, take(fits.params, chosen), MOST_STEPS, stragglers)

    if lanes >= LEAST_FLOAT32_LANES:
        fits = fit_in_float32(family, target, tile_width(lanes, entries, MOST_FLOAT32_LANES, full=True))
        fits = fits._replace(status=jnp.where(eligible, fits.status, jnp.int32(Status.NOT_CONVERGED)))
    else:
        fits = Fits.starting_at(family.start(target))
    width = tile_width(lanes, entries, most=MOST_LANES)
    r, value, status = in_tiles(fits, eligible, width, fit_tile)
    r = combined(basis.whitened[:, :d], r)
    # This fit never forms w, so it assumes a large residual. `general` judges the doubtful fits again.
    status = jnp.where(is_resolved(value, r, residual=1.0), status, jnp.int32(Status.NOT_CONVERGED))
    return Fits(r, value, status)


def _evaluate(family: ExponentialFamily, target: Array, r: Array) -> Evaluation:
    """The loss at `r`, and whether the fit can stop there."""
    excess, mean, second = family.moments(r)
    solve = functools.partial(cholesky.solve, cholesky.factorise(mean, second))
    value = sum_rows(r * target) - log1p(excess)
    gradient = mean - target
    direction = -solve(gradient)
    decrement = -sum_rows(gradient * direction)
    done = is_at_optimum(value, decrement, family.max_change(direction))
    status = jnp.where(done, jnp.int32(Status.CONVERGED), jnp.int32(Status.NOT_CONVERGED))
    # After an overshoot the decrement may be NaN, but the optimiser can still step back.
    result = Fits(r + direction, jnp.nan_to_num(value + decrement / 2), status)
    return Evaluation(result, gradient, {"value": -value, "solve": solve})
