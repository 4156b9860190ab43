"""The fit that copes with everything: boundaries, infinite values, tiny probabilities and any optax optimiser.

The parameters are a function f in the form of `basis.py`, [d + |A|, lanes], and the loss is log p0(exp f) - q(f).
At every step the basis is made orthogonal under each lane's fitted law w ∝ p0 exp f.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxtest.mismatched.basis import EPSILON, Basis, orthogonalise
from jaxtest.mismatched.lanes import Fits, Survey, descend, in_tiles, take, tile_width
from jaxtest.mismatched.line_search import line_search
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import TOLERANCE, Status, is_at_optimum, is_resolved
from jaxtest.numerics import log, log1p

NEWTON_STEPS = 3000
OTHER_STEPS = 20_000
LARGEST_START = 1e3  # rebuilding f from larger coefficients would cost digits
NEGLIGIBLE = -100.0  # the log of a probability too small to move any moment


def fit_carefully(laws: Callable[[Array], Array], basis: Basis, optimizer: Any, fits: Fits, eligible: Array) -> Fits:
    """`fits`, in coefficients of `basis.plain`, with the unfinished ones carried on. `laws(lanes)` gives their q."""
    d, length = basis.plain.shape

    def work(chosen: Array, fits: Fits, leave: Array) -> Fits:
        q = laws(chosen)
        if optimizer is None:
            r = take(fits.params, chosen)
            start = _anchor(basis.plain.T @ jnp.where(jnp.abs(r).sum(axis=0) < LARGEST_START, r, 0), q)
            # A distant symbol of tiny probability can make the decrement look small, so Newton goes further.
            done = descend(newton(), functools.partial(_survey, basis, q, EPSILON), start, NEWTON_STEPS, leave)
        else:
            survey = functools.partial(_survey, basis, q, TOLERANCE)
            start = jnp.zeros((length, len(chosen)))  # afresh, since the optimiser's state is not kept between sweeps
            done = descend(_on_white_coefficients(optimizer, basis, q), survey, start, OTHER_STEPS, leave)
        return done._replace(params=done.params[:d])

    return in_tiles(fits, eligible, tile_width(len(eligible), d * length, most=48), work)


def tilted(p0: Array, f: Array) -> tuple[Array, Array]:
    """log(w / p0) for w ∝ p0 exp f, and log p0(exp f), which keeps its digits when near 0. Symbols come first."""
    logits = jnp.where(p0 > 0, log(p0) + f, -jnp.inf)
    top = lax.stop_gradient(logits.max(axis=0))
    rough = top + log(jnp.exp(logits - top).sum(axis=0))
    log_total = rough + log1p((p0 * jnp.expm1(jnp.where(p0 > 0, f - rough, 0))).sum(axis=0))
    return f - log_total, log_total


def _anchor(function: Array, q: Array) -> Array:
    """`function` less its mean under q, so that no large constant swamps the values that matter."""
    return function.at[-len(q) :].add(-(q * function[-len(q) :]).sum(axis=0))


def _survey(basis: Basis, q: Array, boundary_tolerance: float, params: Array) -> Survey:
    d, p0 = len(basis.plain), basis.p0[:, None]
    f = params[d:]
    log_ratio, log_total = tilted(p0, f)
    log_w = log(p0) + log_ratio
    w = jnp.exp(log_w)
    value = (q * f).sum(axis=0) - log_total
    functions, variance = orthogonalise(jnp.broadcast_to(basis.plain[..., None], (d, *params.shape)), w)

    # Where w has no variance and the slope is within the features' rounding, q's moments lie on a face of
    # their hull. Following that slope would fit the rounding, and could gain any amount.
    slope = (functions[:, d:] * (w - q)).sum(axis=1)
    rounding = basis.noise * (jnp.abs(w - q).sum(axis=0) + 4 * EPSILON)
    spent = (variance < basis.noise) & (jnp.abs(slope) <= rounding)
    inverse = jnp.where(spent, 0, 1 / (variance + EPSILON**2))

    def solve(gradient: Array) -> Array:
        along = inverse * (functions[:, d:] * gradient[d:]).sum(axis=1)
        return _anchor((along[:, None] * functions).sum(axis=0), q)

    gradient = jnp.concatenate([jnp.zeros_like(params[:d]), w - q])
    direction = -solve(gradient)
    decrement = (inverse * slope**2).sum(axis=0)
    change = direction[d:]
    reach = jnp.where(log_w + jnp.maximum(change, 0) > NEGLIGIBLE, jnp.abs(change), 0).max(axis=0) + decrement
    optimal = is_at_optimum(value, decrement, reach)
    finite = optimal | (decrement <= boundary_tolerance * value)
    on_face = ~optimal | (spent & (jnp.diag(basis.plain) > 0)[:, None]).any(axis=0)
    on_face &= ((q > 0) != (p0 > 0)).any(axis=0)
    # If q(f) exceeds f throughout the support, no multiple of f is best.
    margin = (q * f).sum(axis=0) - jnp.where(p0 > 0, f, -jnp.inf).max(axis=0)
    infinite = (margin > 8 * basis.noise * jnp.abs(params[:d]).sum(axis=0)) & ((q > 0) & (p0 == 0)).any(axis=0)

    blurred = finite & ~is_resolved(value, params[:d], jnp.sqrt(((w - q) ** 2).sum(axis=0)))
    status = jnp.where(finite & ~blurred, jnp.where(on_face, Status.UNATTAINED, Status.CONVERGED), Status.NOT_CONVERGED)
    status = jnp.where(infinite, Status.INFINITE, status).astype(jnp.int32)
    verdict = Fits(
        params + jnp.where(optimal, direction, 0), jnp.where(blurred, jnp.nan, value + decrement / 2), status
    )
    extra = {"value": -value, "solve": solve, "search": lambda direction: line_search(log_w, direction[d:], f)}
    return Survey(verdict, gradient, extra)


def _on_white_coefficients(optimizer: Any, basis: Basis, q: Array) -> Any:
    """An optimiser of one vector, run in each lane on the coefficients of `basis.white`, where its job is easiest."""
    import optax

    d = len(basis.white)
    white = basis.white[:, d:]
    optimizer = optax.with_extra_args_support(optimizer)

    def update_one(gradient: Array, state: Any, r: Array, value: Array, q: Array) -> tuple[Array, Any]:
        def loss(r: Array) -> Array:
            return tilted(basis.p0, r @ white)[1] - q @ (r @ white)

        return optimizer.update(gradient, state, r, value=value, grad=gradient, value_fn=loss)

    def init(params: Array) -> tuple[Array, Any]:
        r = jnp.zeros((params.shape[1], d))
        return r, jax.vmap(optimizer.init)(r)

    def update(
        gradient: Array, state: tuple[Array, Any], params: Array, *, value: Array, **_: Any
    ) -> tuple[Array, Any]:
        r, inner = state
        step, inner = jax.vmap(update_one)((white @ gradient[d:]).T, inner, r, value, q.T)
        return (step @ basis.white).T, (r + step, inner)

    return optax.GradientTransformationExtraArgs(init, update)
