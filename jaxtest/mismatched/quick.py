"""The usual fit: Newton's method on moments.

It vouches only for well-conditioned interior maxima, which are nearly all that a simulation meets.
"""

import functools

import jax.numpy as jnp
from jax import Array

from jaxtest.fusion import sum_rows
from jaxtest.mismatched import cholesky
from jaxtest.mismatched.basis import Basis
from jaxtest.mismatched.family import Family, combined
from jaxtest.mismatched.hasty import fit_hastily
from jaxtest.mismatched.lanes import Fits, Survey, descend, in_tiles, take, tile_width
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import Status, is_at_optimum, is_resolved
from jaxtest.numerics import log1p

STEPS = 12
MANY = 1024  # lanes from which a first attempt in float32 repays its compilation


def fit_quickly(target: Array, basis: Basis, eligible: Array) -> Fits:
    """Fit the means `target` [d, lanes] of `basis.white`. The parameters come back as coefficients of `basis.plain`."""
    d, lanes = target.shape
    family, entries = Family.of(basis), len(basis.p0) + d * d

    def work(chosen: Array, fits: Fits, leave: Array) -> Fits:
        survey = functools.partial(_survey, family, take(target, chosen))
        return descend(newton(), survey, take(fits.params, chosen), STEPS, leave)

    if lanes >= MANY:
        fits = fit_hastily(family, target, tile_width(lanes, entries, most=512))
        fits = fits._replace(status=jnp.where(eligible, fits.status, jnp.int32(Status.NOT_CONVERGED)))
    else:
        fits = Fits.starting_at(family.start(target))
    width = tile_width(lanes, entries, most=224)  # rows a power of two long would collide in the cache
    r, value, status = in_tiles(fits, eligible, width, work)
    r = combined(basis.white[:, :d], r)
    return Fits(r, value, jnp.where(is_resolved(value, r, 1.0), status, jnp.int32(Status.NOT_CONVERGED)))


def _survey(family: Family, target: Array, r: Array) -> Survey:
    excess, mean, second = family.moments(r)
    solve = functools.partial(cholesky.solve, cholesky.factorise(mean, second))
    value = sum_rows(r * target) - log1p(excess)
    gradient = mean - target
    direction = -solve(gradient)
    decrement = -sum_rows(gradient * direction)
    done = is_at_optimum(value, decrement, family.reach(direction))
    status = jnp.where(done, jnp.int32(Status.CONVERGED), jnp.int32(Status.NOT_CONVERGED))
    # After an overshoot the decrement may be NaN, but the optimiser can still step back.
    verdict = Fits(r + direction, jnp.nan_to_num(value + decrement / 2), status)
    return Survey(verdict, gradient, {"value": -value, "solve": solve})
