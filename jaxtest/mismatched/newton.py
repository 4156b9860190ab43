"""The damped Newton step, as an optax transformation."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
lazy import optax

from jaxtest.fusion import sum_rows
from jaxtest.numerics import log1p

# An alias is evaluated only when it is looked into, so annotating with these does not import optax.
type Optimizer = optax.GradientTransformation
type OptimizerState = optax.OptState

LEAST_DECREMENT = 1e-30  # keeps the damping from being 0 / 0 at the minimum
LOSS_ROUNDING = 1e-9  # a rise by less than this share of the loss is taken for rounding
BACKTRACK = 3  # a step after which the loss rose is divided by this


class NewtonState(NamedTuple):
    """What `newton` remembers of each problem, so that it can take back a step that was too long."""

    value: Array  # the loss at the last point that was accepted
    step: Array  # from that point to the present one
    was_long: Array  # whether `search` made that step longer than Newton's


def newton() -> optax.GradientTransformationExtraArgs:
    """Newton's method for a smooth convex loss, damped far from the minimum: the default optimiser of the fit.

    The step is -t H⁻¹g. With λ² = gᵀH⁻¹g, t is near 1 for small λ, which keeps convergence quadratic, and
    falls like log(λ)/λ, as suits a sum of exponentials. If the loss rose, the last step is cut to a third instead.

    The parameters are one array [d, ...], whose later axes hold independent problems. Besides the gradient,
    `update` takes the loss as `value`, and `solve`, which multiplies by H⁻¹. It may be given `search`, which maps
    a direction to the t that minimises the loss along it, and then uses that in place of its own damping.

    Returns:
        An optax transformation, whose state is a `NewtonState`.

    Raises:
        TypeError: From its `update`, if `value` or `solve` is missing.

    Examples:
        Minimise exp(r) - 2r, whose gradient is exp(r) - 2 and whose Hessian is exp(r):

        >>> optimizer = newton()
        >>> r = jnp.array([3.0])
        >>> state = optimizer.init(r)
        >>> for _ in range(12):
        ...     loss = (jnp.exp(r) - 2 * r).sum()
        ...     step, state = optimizer.update(jnp.exp(r) - 2, state, value=loss, solve=lambda g: g / jnp.exp(r))
        ...     r += step
        >>> print(f"{jnp.exp(r[0]):.3f}")
        2.000
    """
    return optax.GradientTransformationExtraArgs(_init, _update)


def is_newton(optimizer: Optimizer | None) -> bool:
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
    **for_other_optimizers: object,
) -> tuple[Array, NewtonState]:
    direction = -solve(gradient)
    if search is not None:
        # A long step races to a minimum at infinity, but overshoots in other directions. A plain step mends that.
        length = jnp.minimum(search(direction), jnp.where(state.was_long, 1, jnp.inf))
        return length * direction, NewtonState(value, length * direction, length > 1)
    decrement = jnp.maximum(-sum_rows(gradient * direction), LEAST_DECREMENT)  # λ²
    excess = decrement / (1 + jnp.sqrt(decrement))
    step = jnp.where(jnp.isfinite(decrement), log1p(excess) / excess * direction, 0)
    rose = ~(value <= state.value + LOSS_ROUNDING * jnp.abs(state.value))  # a NaN counts as a rise
    state = state._replace(
        value=jnp.where(rose, state.value, value),
        step=jnp.where(rose, state.step / BACKTRACK, step),
    )
    # Where the loss rose, go back from the end of the old step to the end of the shortened one.
    return jnp.where(rose, (1 - BACKTRACK) * state.step, step), state
