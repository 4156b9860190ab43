"""The fit that copes with everything: boundaries, infinite values, tiny probabilities and any optax optimiser.

The parameters are a function f in the form of `basis.py`, [d + |A|, lanes], and the loss is log p0(exp f) - q(f).
At every step the basis is made orthogonal under each lane's fitted law w ∝ p0 exp f.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
lazy import optax

from jaxtest.mismatched.basis import EPSILON, Basis, floored, orthogonalise
from jaxtest.mismatched.lanes import Fits, Survey, descend, in_tiles, take, tile_width
from jaxtest.mismatched.line_search import line_search
from jaxtest.mismatched.newton import newton
from jaxtest.mismatched.status import RESOLUTION, TOLERANCE, Status, is_at_optimum, is_resolved
from jaxtest.numerics import deviance, log, log1p

NEWTON_STEPS = 3000
OTHER_STEPS = 20_000
LARGEST_START = 1e3  # rebuilding f from larger coefficients would cost digits
FLAT = 1e-5  # a variance this small, beside the function's largest square, may be that across a face
NEGLIGIBLE = -100.0  # the log of a probability too small to move any moment


def fit_carefully(laws: Callable[[Array], Array], basis: Basis, optimizer: Any, fits: Fits, eligible: Array) -> Fits:
    """`fits`, in coefficients of `basis.plain`, with the unfinished ones carried on. `laws(lanes)` gives their q."""
    d, length = basis.plain.shape

    def work(chosen: Array, fits: Fits, leave: Array) -> Fits:
        q = laws(chosen)
        survey = functools.partial(_survey, basis, q, optimizer is None)
        if optimizer is None:
            r = take(fits.params, chosen)
            start = _anchor(basis.plain.T @ jnp.where(jnp.abs(r).sum(axis=0) < LARGEST_START, r, 0), q)
            done = descend(newton(), survey, start, NEWTON_STEPS, leave)
        else:
            start = jnp.zeros((length, len(chosen)))  # afresh, since the optimiser's state is not kept between sweeps
            done = descend(_on_white_coefficients(optimizer, basis, q), survey, start, OTHER_STEPS, leave)
        status = jnp.where(_is_blurred(basis, q, done), jnp.int32(Status.NOT_CONVERGED), done.status)
        return Fits(done.params[:d], done.value, status)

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


class _Frame(NamedTuple):
    """Directions that are uncorrelated under each lane's w, in which the Hessian is diagonal."""

    functions: Array  # [d, d + |A|, lanes]; the rest are [d, lanes]
    slope: Array
    inverse: Array  # 1 / variance, or 0 if the direction is spent
    spent: Array  # w has no variance in it, and its slope is only rounding
    level: Array  # it is constant, but for rounding, on the symbols of q
    normal: Array  # it is nearly so, as the normal of a face that holds q would be


def _directions(basis: Basis, w: Array) -> tuple[Array, Array, Array]:
    """Functions that are uncorrelated under each lane's `w`, their variances, and how far rounding may move them."""
    functions, variance = orthogonalise(jnp.broadcast_to(basis.plain[..., None], (*basis.plain.shape, w.shape[1])), w)
    return functions, variance, (jnp.abs(functions[:, : len(functions)]) * basis.rounding).sum(axis=1)


def _frame(basis: Basis, q: Array, w: Array) -> _Frame:
    functions, variance, rounding = _directions(basis, w)
    values = functions[:, len(functions) :]
    slope = (values * (w - q)).sum(axis=1)
    flat = variance < FLAT * jnp.where(basis.p0[:, None] > 0, values**2, 0).max(axis=1)
    # On a face of the hull of possible moments, following a slope that is only rounding could gain any amount.
    spent = flat & (jnp.abs(slope) <= rounding * (jnp.abs(w - q).sum(axis=0) + 4 * EPSILON))
    spread = (q * values**2).sum(axis=1)
    level = spread <= (10 * rounding) ** 2
    inverse = jnp.where(spent, 0, 1 / floored(variance, functions))
    # With mass off the support, q can have the moments of a face without lying on it.
    outside = ((q > 0) & (basis.p0[:, None] == 0)).any(axis=0)
    normal = flat & (level | (spread <= 1e-3 * variance) | spent & outside)
    return _Frame(functions, slope, inverse, spent, level, normal)


def _survey(basis: Basis, q: Array, strict: bool, params: Array) -> Survey:
    d, p0 = len(basis.plain), basis.p0[:, None]
    f = params[d:]
    log_ratio, log_total = tilted(p0, f)
    log_w = log(p0) + log_ratio
    w = jnp.exp(log_w)
    value = (q * f).sum(axis=0) - log_total
    frame = _frame(basis, q, w)

    def solve(gradient: Array) -> Array:
        along = frame.inverse * (frame.functions[:, d:] * gradient[d:]).sum(axis=1)
        return _anchor((along[:, None] * frame.functions).sum(axis=0), q)

    def reach(change: Array) -> Array:
        return jnp.where(log_w + jnp.maximum(change, 0) > NEGLIGIBLE, jnp.abs(change), 0).max(axis=-2)

    gradient = jnp.concatenate([jnp.zeros_like(params[:d]), w - q])
    step, decrement = -solve(gradient), (frame.inverse * frame.slope**2).sum(axis=0)
    optimal = is_at_optimum(value, decrement, reach(step[d:]) + decrement)
    if strict:
        # A distant symbol of tiny probability can also make the decrement small, with much still to gain. So each
        # direction in which the step stays long must be the normal of a face.
        short = reach(-(frame.inverse * frame.slope)[:, None] * frame.functions[:, d:]) < 0.5
        at_face = (decrement <= 1e-2 * TOLERANCE * jnp.maximum(value, 1e-8)) & (short | frame.level).all(axis=0)
    else:
        at_face = decrement <= TOLERANCE * value  # as near as a line search on the loss can get
    on_face = (frame.normal & (frame.spent | ~optimal)).any(axis=0) & ((q > 0) != (p0 > 0)).any(axis=0)
    status = jnp.where(optimal | at_face, jnp.where(on_face, Status.UNATTAINED, Status.CONVERGED), Status.NOT_CONVERGED)
    fitted = params + jnp.where(optimal, step, 0)
    status = jnp.where(_is_infinite(basis, q, fitted), Status.INFINITE, status).astype(jnp.int32)
    extra = {"value": -value, "solve": solve, "search": lambda direction: line_search(log_w, direction[d:], f)}
    return Survey(Fits(fitted, value + decrement / 2, status), gradient, extra)


def _is_infinite(basis: Basis, q: Array, params: Array) -> Array:
    """If q(f) exceeds f throughout the support, every larger multiple of f does better."""
    support, r, f = basis.p0[:, None] > 0, params[: -len(q)], params[-len(q) :]
    margin = (q * f).sum(axis=0) - jnp.where(support, f, -jnp.inf).max(axis=0)
    return (margin > 8 * (jnp.abs(r) * basis.rounding).sum(axis=0) + 1e-9) & ((q > 0) & ~support).any(axis=0)


def _is_blurred(basis: Basis, q: Array, fits: Fits) -> Array:
    """Whether the features' own rounding leaves a finished fit's value in doubt.

    Smooth features look alike on a small corner of the alphabet. Their differences there fade, degree by degree,
    until one is wiped out, and it would then pass for the normal of a face.
    """
    r, p0 = fits.params[: -len(q)], basis.p0[:, None]
    w = jnp.exp(log(p0) + tilted(p0, fits.params[-len(q) :])[0])
    held = (q > 0) | (w > 1e-6)
    _, variance, rounding = _directions(basis, held / held.sum(axis=0, dtype=float))
    wiped, faint = variance < (10 * rounding) ** 2, variance < 100 * rounding
    fading = wiped.any(axis=0) & (faint & ~wiped).any(axis=0)
    harmless = deviance(q, w, q - w).sum(axis=0) <= RESOLUTION * fits.value  # no basis could gain more than that
    resolved = harmless | is_resolved(fits.value, r, jnp.abs(w - q).sum(axis=0)) & ~fading
    return (fits.status <= Status.UNATTAINED) & ~resolved


def _on_white_coefficients(optimizer: Any, basis: Basis, q: Array) -> Any:
    """An optimiser of one vector, run in each lane on the coefficients of `basis.white`, where its job is easiest."""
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
