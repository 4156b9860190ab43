"""The damped Newton step, as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
lazy import optax

from jaxtest.fusion import sum_rows
from jaxtest.numerics import log1p


class NewtonState(NamedTuple):
    """The loss at the last point that was accepted, and the step from there to the present one."""

    value: Array
    step: Array
    was_long: Array  # whether that step was longer than Newton's


def newton() -> optax.GradientTransformationExtraArgs:
    """Newton's method for a smooth convex loss, damped far from the minimum: the default optimiser of the fit.

    The step is -t H⁻¹g. With λ² = gᵀH⁻¹g, t is near 1 for small λ, which keeps convergence quadratic, and
    falls like log(λ)/λ, as suits a sum of exponentials. If the loss rose, the last step is cut to a third instead.

    The parameters are one array [d, ...], whose later axes hold independent problems. Besides the gradient,
    `update` takes the loss as `value`, and `solve`, which multiplies by H⁻¹. It may be given `search`, which maps
    a direction to the t that minimises the loss along it, and then uses that in place of its own damping.

    >>> optimizer, r = newton(), jnp.array([3.0])
    >>> state = optimizer.init(r)
    >>> for _ in range(12):  # minimise exp(r) - 2r
    ...     loss, solve = (jnp.exp(r) - 2 * r).sum(), lambda g: g / jnp.exp(r)
    ...     step, state = optimizer.update(jnp.exp(r) - 2, state, value=loss, solve=solve)
    ...     r += step
    >>> print(f"{jnp.exp(r[0]):.3f}")
    2.000
    """
    return optax.GradientTransformationExtraArgs(_init, _update)


def is_newton(optimizer: Any) -> bool:
    """Whether `optimizer` came from `newton`."""
    return getattr(optimizer, "update", None) is _update


def _init(params: Array) -> NewtonState:
    shape = params.shape[1:]
    return NewtonState(jnp.full(shape, jnp.inf, params.dtype), jnp.zeros_like(params), jnp.zeros(shape, bool))


def _update(
    gradient: Array,
    state: NewtonState,
    params: Array | None = None,
    *,
    value: Array,
    solve: Callable[[Array], Array],
    search: Callable[[Array], Array] | None = None,
    **for_other_optimizers: Any,
) -> tuple[Array, NewtonState]:
    direction = -solve(gradient)
    if search is not None:
        # A long step races to a minimum at infinity, but overshoots in other directions. A plain step mends that.
        length = jnp.minimum(search(direction), jnp.where(state.was_long, 1, jnp.inf))
        return length * direction, NewtonState(value, length * direction, length > 1)
    decrement = jnp.maximum(-sum_rows(gradient * direction), 1e-30)
    excess = decrement / (1 + jnp.sqrt(decrement))
    step = jnp.where(jnp.isfinite(decrement), log1p(excess) / excess * direction, 0)
    rose = ~(value <= state.value + 1e-9 * jnp.abs(state.value))
    state = state._replace(value=jnp.where(rose, state.value, value), step=jnp.where(rose, state.step / 3, step))
    return jnp.where(rose, -2 * state.step, step), state
