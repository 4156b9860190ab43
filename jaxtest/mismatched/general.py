"""The general fit, which handles boundaries, infinite values, tiny probabilities and any optax optimiser.

The parameters are a function f in the form of `basis.py`, [d + |A|, lanes], and the loss is log p0(exp f) - q(f).
At every step the basis is made orthogonal under each lane's fitted law w ∝ p0 exp f.

The means that the features can have form a convex hull. If those of q lie on a face of it, the supremum is only
approached, by moving ever further along the face's normal. Most of this file tells that case from slow progress.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
lazy import optax

from jaxtest.mismatched.basis import EPSILON, Basis, floored, orthogonalise
from jaxtest.mismatched.lanes import Evaluation, Fits, descend, in_tiles, take, tile_width
from jaxtest.mismatched.line_search import line_search
from jaxtest.mismatched.newton import Optimizer, OptimizerState, newton
from jaxtest.mismatched.status import RESOLUTION, SHORT_STEP, TOLERANCE, Status, is_at_optimum, is_resolved
from jaxtest.numerics import deviance, log, log1p

MOST_NEWTON_STEPS = 3000
MOST_OTHER_STEPS = 20_000  # for an optimiser of the user's
MOST_LANES = 48  # in a tile on a CPU
LARGEST_START = 1e3  # rebuilding f from larger coefficients would cost digits
NEGLIGIBLE = -100.0  # the log of a probability too small to move any moment

# Recognising a face.
FLAT = 1e-5  # a direction whose variance under w is under this share of its largest square may be a face's normal
NEARLY_CONSTANT = 1e-3  # and it is one if its mean square under q is under this share of that variance
FACE_TOLERANCE = 1e-2 * TOLERANCE  # tighter, since near a face the decrement only estimates what is left to gain
LEAST_FACE_VALUE = 1e-8  # for smaller values, that tolerance stops shrinking

# Telling a quantity from rounding. A margin is a multiple of a bound on the rounding error.
SUBTRACTION_ERROR = 4 * EPSILON  # of Σ |w - q|
ZERO_MARGIN = 10  # a standard deviation within this margin counts as 0
FAINT_MARGIN = 100  # a variance within this margin has lost about half of its digits
INFINITE_MARGIN = 8  # q(f) must exceed f by this margin, and by LEAST_GAP, to prove the value infinite
LEAST_GAP = 1e-9
LEAST_WEIGHT = 1e-6  # a symbol that q lacks takes part in a fit if w gives it more than this


def fit_general(
    laws: Callable[[Array], Array], basis: Basis, optimizer: Optimizer | None, fits: Fits, eligible: Array
) -> Fits:
    """`fits`, in coefficients of `basis.scaled`, with the unfinished ones carried on. `laws(lanes)` gives their q."""
    d, length = basis.scaled.shape

    def fit_tile(chosen: Array, fits: Fits, stragglers: Array) -> Fits:
        q = laws(chosen)
        evaluate = functools.partial(_evaluate, basis, q, optimizer is None)
        if optimizer is None:
            r = take(fits.params, chosen)
            start = _centred(basis.scaled.T @ jnp.where(jnp.abs(r).sum(axis=0) < LARGEST_START, r, 0), q)
            done = descend(newton(), evaluate, start, MOST_NEWTON_STEPS, stragglers)
        else:
            start = jnp.zeros((length, len(chosen)))  # afresh, since the optimiser's state is not kept between passes
            adapted = _on_whitened_coefficients(optimizer, basis, q)
            done = descend(adapted, evaluate, start, MOST_OTHER_STEPS, stragglers)
        status = jnp.where(_is_lost_in_rounding(basis, q, done), jnp.int32(Status.NOT_CONVERGED), done.status)
        return Fits(done.params[:d], done.value, status)

    return in_tiles(fits, eligible, tile_width(len(eligible), d * length, most=MOST_LANES), fit_tile)


def tilted(p0: Array, f: Array) -> tuple[Array, Array]:
    """log(w / p0) for w ∝ p0 exp f, and log p0(exp f), which keeps its digits when near 0. Symbols come first."""
    logits = jnp.where(p0 > 0, log(p0) + f, -jnp.inf)
    top = lax.stop_gradient(logits.max(axis=0))
    rough = top + log(jnp.exp(logits - top).sum(axis=0))
    log_total = rough + log1p((p0 * jnp.expm1(jnp.where(p0 > 0, f - rough, 0))).sum(axis=0))
    return f - log_total, log_total


def _centred(function: Array, q: Array) -> Array:
    """`function` less its mean under q, so that no large constant swamps the values that matter."""
    return function.at[-len(q) :].add(-(q * function[-len(q) :]).sum(axis=0))


class _Directions(NamedTuple):
    """A basis that is uncorrelated under each lane's w, so that the Hessian is diagonal in it."""

    functions: Array  # [d, d + |A|, lanes]; the other fields are [d, lanes]
    slope: Array  # of the loss along each function: its mean under w less its mean under q
    inverse_variance: Array  # under w, or 0 where `is_exhausted`
    is_exhausted: Array  # w has almost no variance in it and its slope is only rounding, so no step should follow it
    is_constant: Array  # on the symbols of q, but for rounding
    is_normal: Array  # it looks like the normal of a face that holds q's means


def _uncorrelated(basis: Basis, w: Array) -> tuple[Array, Array, Array]:
    """Functions that are uncorrelated under each lane's `w`, their variances, and how far rounding may move them."""
    in_every_lane = jnp.broadcast_to(basis.scaled[..., None], (*basis.scaled.shape, w.shape[1]))
    functions, variance = orthogonalise(in_every_lane, w)
    coefficients = functions[:, : len(functions)]
    rounding = (jnp.abs(coefficients) * basis.rounding).sum(axis=1)
    return functions, variance, rounding


def _directions(basis: Basis, q: Array, w: Array) -> _Directions:
    functions, variance, rounding = _uncorrelated(basis, w)
    values = functions[:, len(functions) :]
    slope = (values * (w - q)).sum(axis=1)
    is_flat = variance < FLAT * jnp.where(basis.p0[:, None] > 0, values**2, 0).max(axis=1)
    # On a face, following a slope that is only rounding could gain any amount.
    is_exhausted = is_flat & (jnp.abs(slope) <= rounding * (jnp.abs(w - q).sum(axis=0) + SUBTRACTION_ERROR))
    mean_square = (q * values**2).sum(axis=1)
    is_constant = mean_square <= (ZERO_MARGIN * rounding) ** 2
    inverse_variance = jnp.where(is_exhausted, 0, 1 / floored(variance, functions))
    # With mass off the support, q can have the means of a face without lying on it.
    off_support = ((q > 0) & (basis.p0[:, None] == 0)).any(axis=0)
    is_normal = is_flat & (is_constant | (mean_square <= NEARLY_CONSTANT * variance) | is_exhausted & off_support)
    return _Directions(functions, slope, inverse_variance, is_exhausted, is_constant, is_normal)


def _evaluate(basis: Basis, q: Array, by_newton: bool, params: Array) -> Evaluation:
    """The loss at `params`, and whether the fit can stop there. At a face, Newton's method meets a stricter test."""
    d = len(basis.scaled)
    p0 = basis.p0[:, None]
    f = params[d:]
    log_ratio, log_total = tilted(p0, f)
    log_w = log(p0) + log_ratio
    w = jnp.exp(log_w)
    value = (q * f).sum(axis=0) - log_total
    directions = _directions(basis, q, w)

    def solve(gradient: Array) -> Array:
        along = directions.inverse_variance * (directions.functions[:, d:] * gradient[d:]).sum(axis=1)
        return _centred((along[:, None] * directions.functions).sum(axis=0), q)

    def max_change(change: Array) -> Array:
        """The largest entry of a `change` to f, among the symbols that matter before or after it."""
        return jnp.where(log_w + jnp.maximum(change, 0) > NEGLIGIBLE, jnp.abs(change), 0).max(axis=-2)

    def search(direction: Array) -> Array:
        return line_search(log_w, direction[d:], f)

    gradient = jnp.concatenate([jnp.zeros_like(params[:d]), w - q])
    step = -solve(gradient)
    decrement = (directions.inverse_variance * directions.slope**2).sum(axis=0)
    at_optimum = is_at_optimum(value, decrement, max_change(step[d:]) + decrement)
    if by_newton:
        # A distant symbol of tiny probability can also make the decrement small, with much still to gain. So each
        # direction in which the step stays long must be the normal of a face.
        steps = -(directions.inverse_variance * directions.slope)[:, None] * directions.functions[:, d:]
        is_short = max_change(steps) < SHORT_STEP
        gains_little = decrement <= FACE_TOLERANCE * jnp.maximum(value, LEAST_FACE_VALUE)
        at_supremum = gains_little & (is_short | directions.is_constant).all(axis=0)
    else:
        at_supremum = decrement <= TOLERANCE * value  # as near as a line search on the loss can get

    has_normal = (directions.is_normal & (directions.is_exhausted | ~at_optimum)).any(axis=0)
    on_face = has_normal & ((q > 0) != (p0 > 0)).any(axis=0)  # a law with the support of p0 is never on a face
    finished = at_optimum | at_supremum
    status = jnp.where(finished, jnp.where(on_face, Status.UNATTAINED, Status.CONVERGED), Status.NOT_CONVERGED)
    fitted = params + jnp.where(at_optimum, step, 0)
    status = jnp.where(_is_infinite(basis, q, fitted), Status.INFINITE, status).astype(jnp.int32)
    extra_args = {"value": -value, "solve": solve, "search": search}
    return Evaluation(Fits(fitted, value + decrement / 2, status), gradient, extra_args)


def _is_infinite(basis: Basis, q: Array, params: Array) -> Array:
    """Whether q(f) exceeds f throughout the support of p0. Then the value grows without bound with multiples of f."""
    support = basis.p0[:, None] > 0
    r = params[: -len(q)]
    f = params[-len(q) :]
    gap = (q * f).sum(axis=0) - jnp.where(support, f, -jnp.inf).max(axis=0)
    rounding = (jnp.abs(r) * basis.rounding).sum(axis=0)
    return (gap > INFINITE_MARGIN * rounding + LEAST_GAP) & ((q > 0) & ~support).any(axis=0)


def _is_lost_in_rounding(basis: Basis, q: Array, fits: Fits) -> Array:
    """Whether the features' own rounding leaves a finished fit's value in doubt.

    Smooth features look alike on a small corner of the alphabet. Their differences there shrink, degree by degree,
    until one is only rounding, and it would then pass for the normal of a face. The sign of this is a direction
    with no variance beside one with very little.
    """
    r = fits.params[: -len(q)]
    p0 = basis.p0[:, None]
    w = jnp.exp(log(p0) + tilted(p0, fits.params[-len(q) :])[0])
    takes_part = (q > 0) | (w > LEAST_WEIGHT)
    _, variance, rounding = _uncorrelated(basis, takes_part / takes_part.sum(axis=0, dtype=float))
    is_zero = variance < (ZERO_MARGIN * rounding) ** 2
    is_faint = variance < FAINT_MARGIN * rounding
    has_false_face = is_zero.any(axis=0) & (is_faint & ~is_zero).any(axis=0)
    harmless = deviance(q, w, q - w).sum(axis=0) <= RESOLUTION * fits.value  # no basis could gain more than D(q‖w)
    resolved = harmless | is_resolved(fits.value, r, jnp.abs(w - q).sum(axis=0)) & ~has_false_face
    return (fits.status <= Status.UNATTAINED) & ~resolved


def _on_whitened_coefficients(optimizer: Optimizer, basis: Basis, q: Array) -> Optimizer:
    """An optimiser of one vector, run in each lane on the coefficients of `basis.whitened`, where its job is easiest.

    The state is those coefficients [lanes, d], and each lane's state of `optimizer`.
    """
    d = len(basis.whitened)
    whitened = basis.whitened[:, d:]
    optimizer = optax.with_extra_args_support(optimizer)

    def update_one(
        gradient: Array, state: OptimizerState, r: Array, value: Array, q: Array
    ) -> tuple[Array, OptimizerState]:
        def loss(r: Array) -> Array:
            return tilted(basis.p0, r @ whitened)[1] - q @ (r @ whitened)

        return optimizer.update(gradient, state, r, value=value, grad=gradient, value_fn=loss)

    def init(params: Array) -> tuple[Array, OptimizerState]:
        r = jnp.zeros((params.shape[1], d))
        return r, jax.vmap(optimizer.init)(r)

    def update(
        gradient: Array, state: tuple[Array, OptimizerState], params: Array, *, value: Array, **_: object
    ) -> tuple[Array, OptimizerState]:
        r, inner = state
        step, inner = jax.vmap(update_one)((whitened @ gradient[d:]).T, inner, r, value, q.T)
        return (step @ basis.whitened).T, (r + step, inner)

    return optax.GradientTransformationExtraArgs(init, update)
