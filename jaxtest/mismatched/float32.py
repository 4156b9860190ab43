"""The first attempt at a large block of fits: Newton's steps in float32, and one look in float64 at where they end.

Float32 only finds the point. The value, and the slope that shows it to be the maximum, come from float64.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtest.fusion import sum_rows, unfused
from jaxtest.mismatched import cholesky
from jaxtest.mismatched.exponential_family import ExponentialFamily
from jaxtest.mismatched.lanes import Fits, with_tile
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import TOLERANCE, Status
from jaxtest.numerics import log1p

MOST_STEPS = 6
NEAR = 3e-6  # of the value: from a decrement this small, one more step usually ends within the tolerance
LANES_PER_STRAGGLER = 5  # a tile stops once only one lane in this many is not yet near
# The check uses the Hessian from before the last step. If log probabilities have moved by under MOST_DRIFT since,
# it is within a factor exp(MOST_DRIFT), and the decrement is off by less than half. The value, which adds half of
# the decrement, is then off by less than a quarter of it.
MOST_DRIFT = 0.25
LARGEST_DECREMENT = 4 * TOLERANCE  # of the value


class _Iterate(NamedTuple):
    """Where a Newton step has led."""

    is_far: Array  # [lanes]: whether the decrement before the step was still above NEAR
    r: Array  # [d, lanes]
    max_change: Array  # [lanes]: a bound on the step's change to any log probability
    factor: cholesky.Factor  # of the Hessian before the step


def fit_in_float32(family: ExponentialFamily, target: Array, width: int) -> Fits:
    """Fit the means `target` [d, lanes], `width` lanes at a time. Unfinished fits get a good point to go on from."""
    lanes = target.shape[1]
    family32 = family.astype(jnp.float32)

    def fit_tile(index: Array, fits: Fits) -> Fits:
        first = jnp.minimum(index * width, lanes - width)  # the last tile overlaps the one before
        part = lax.dynamic_slice_in_dim(target, first, width, axis=1)
        last = _iterate(family32, unfused(part.astype(jnp.float32)))
        checked = _check_in_float64(family, unfused(part), last)
        return with_tile(fits, checked, first)

    tiles = (lanes + width - 1) // width
    return lax.fori_loop(0, tiles, fit_tile, Fits.starting_at(jnp.zeros_like(target)))


def _iterate(family: ExponentialFamily, target: Array) -> _Iterate:
    """Takes Newton steps until most lanes are near their maximum."""
    optimizer = newton()
    start = family.start(target)

    @jax.jit  # traced once for both uses
    def step(r: Array) -> _Iterate:
        _, mean, second = family.moments(r)
        factor = cholesky.factorise(mean, second)
        gradient = mean - target
        solve = functools.partial(cholesky.solve, factor)
        # The loss is mostly rounding near the end, so it is withheld. A lane that overshoots fails the check.
        no_loss = jnp.zeros_like(r[0])
        update, _ = optimizer.update(gradient, optimizer.init(r), value=no_loss, solve=solve)
        # The decrement is about -gradient · update, and the value about r · target / 2.
        is_far = sum_rows(gradient * update + NEAR / 2 * r * target) < 0
        return _Iterate(is_far, r + update, family.max_change(update), factor)

    def unfinished(carry: tuple[int | Array, _Iterate]) -> Array:
        count, last = carry
        return (count < MOST_STEPS) & (LANES_PER_STRAGGLER * last.is_far.sum(dtype=jnp.int32) > len(last.is_far))

    def advance(carry: tuple[int | Array, _Iterate]) -> tuple[int | Array, _Iterate]:
        count, last = carry
        return count + 1, step(last.r)

    all_far = jax.tree.map(jnp.ones_like, jax.eval_shape(step, start))
    carry: tuple[int | Array, _Iterate] = (0, all_far._replace(r=start))
    _, last = lax.while_loop(unfinished, advance, carry)
    return last


def _check_in_float64(family: ExponentialFamily, target: Array, last: _Iterate) -> Fits:
    """The value at `last.r`, which has converged if the slope there is small enough."""
    r = last.r.astype(target.dtype)
    excess, mean, _ = family.first_order().moments(r)
    value = unfused(sum_rows(r * target) - log1p(excess))
    slope = (target - mean).astype(jnp.float32)
    direction = cholesky.solve(last.factor, slope)
    decrement = sum_rows(slope * direction)
    drift = last.max_change + family.max_change(direction)
    done = (drift < MOST_DRIFT) & (decrement <= LARGEST_DECREMENT * value)
    status = jnp.where(done, jnp.int32(Status.CONVERGED), jnp.int32(Status.NOT_CONVERGED))
    # An unfinished fit goes on from r only if that beats r = 0, whose value is 0.
    params = jnp.where(done, r + direction, jnp.where(value > 0, r, 0))
    return Fits(params, value + decrement / 2, status)
