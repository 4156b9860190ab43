"""The first attempt at a large block of fits: Newton's steps in float32, and one look in float64 at where they end.

Float32 only finds the point. The value, and the slope that shows it to be the maximum, come from float64.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtest.fusion import sum_rows, unfused
from jaxtest.mismatched import cholesky
from jaxtest.mismatched.family import Family
from jaxtest.mismatched.lanes import Fits, with_tile
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import TOLERANCE, Status
from jaxtest.numerics import log1p

STEPS = 6
NEAR = 3e-6  # of the value: from a decrement this small, one more step usually ends within the tolerance
LEFT = 5  # a tile stops once only one lane in this many is not yet near


def fit_hastily(family: Family, target: Array, width: int) -> Fits:
    """Fit the means `target` [d, lanes], `width` lanes at a time. Unfinished fits get a good point to go on from."""
    lanes, rough = target.shape[1], family.astype(jnp.float32)

    def tile(index: Array, fits: Fits) -> Fits:
        first = jnp.minimum(index * width, lanes - width)
        part = lax.dynamic_slice_in_dim(target, first, width, axis=1)
        found = _approach(rough, unfused(first, lambda: part.astype(jnp.float32)))
        return with_tile(fits, _checked(family, unfused(first, lambda: part), *found), first)

    return lax.fori_loop(0, -(-lanes // width), tile, Fits.starting_at(jnp.zeros_like(target)))


def _approach(family: Family, target: Array) -> tuple[Array, Array, Any]:
    """The last point, the reach of the step to it, and the Hessian's factor before that step."""
    optimizer, start = newton(), family.start(target)

    @jax.jit  # traced once for both uses
    def step(r: Array) -> tuple[Array, Array, Array, Any]:
        _, mean, second = family.moments(r)
        factor, gradient = cholesky.factorise(mean, second), mean - target
        # The loss is mostly rounding near the end, so it is withheld. A lane that overshoots fails the check.
        solve, no_loss = functools.partial(cholesky.solve, factor), jnp.zeros_like(r[0])
        update, _ = optimizer.update(gradient, optimizer.init(r), value=no_loss, solve=solve)
        far = sum_rows(gradient * update + NEAR / 2 * r * target) < 0
        return far, r + update, family.reach(update), factor

    def unfinished(carry: tuple[Array, Any]) -> Array:
        count, (far, *_) = carry
        return (count < STEPS) & (LEFT * far.sum(dtype=jnp.int32) > len(far))

    far, _, *rest = jax.tree.map(jnp.ones_like, jax.eval_shape(step, start))
    carry: Any = 0, (far, start, *rest)
    return lax.while_loop(unfinished, lambda carry: (carry[0] + 1, step(carry[1][1])), carry)[1][1:]


def _checked(family: Family, target: Array, r: Array, reach: Array, factor: Any) -> Fits:
    r = r.astype(target.dtype)
    excess, mean, _ = family.first_order().moments(r)
    value, slope = unfused(r, lambda: sum_rows(r * target) - log1p(excess)), (target - mean).astype(jnp.float32)
    direction = cholesky.solve(factor, slope)
    decrement = sum_rows(slope * direction)
    # The Hessian has changed by at most a factor exp(reach), so the decrement is off by less than half.
    done = (reach + family.reach(direction) < 0.25) & (decrement <= 4 * TOLERANCE * value)
    status = jnp.where(done, jnp.int32(Status.CONVERGED), jnp.int32(Status.NOT_CONVERGED))
    return Fits(jnp.where(done, r + direction, jnp.where(value > 0, r, 0)), value + decrement / 2, status)
