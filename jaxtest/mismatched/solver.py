"""The fit of a block of trials, in float64 whatever JAX's setting, and how `vmap` makes a block of single trials.

The caller's transformations never see inside `in_float64`, because the fit has its own rules for `vmap` and `grad`.
Only lowering happens under the caller's settings, and that of `argmax` then fails, so the fit uses none.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxtest.mismatched.basis import Basis, basis_of
from jaxtest.mismatched.exponential_family import is_affordable
from jaxtest.mismatched.general import fit_general, tilted
from jaxtest.mismatched.interior import fit_interior
from jaxtest.mismatched.lanes import Fits, take
from jaxtest.mismatched.newton import Optimizer
from jaxtest.mismatched.status import Status
from jaxtest.numerics import in_float64

VANISHING_MARGIN = 4  # a mean of `Basis.vanishing` is not 0 if it is this many times the bound on its error


class Solution(NamedTuple):
    """A fit, and the parts of its value's gradient, which cost nothing under `jit` unless they are used."""

    value: Array  # this and the next two are the fields of `Fit`
    r: Array
    status: Array
    gradient_q: Array  # [|A|]: of the value, in the weights to which q is proportional
    gradient_p0: Array  # [|A|]: of the value, in p0
    residual: Array  # q - w; the gradient in the features is its outer product with r


def solve(weights: Array, p0: Array, features: Array, optimizer: Optimizer | None, dtype: DTypeLike) -> Solution:
    """Fit one trial, with q proportional to `weights`. Under `vmap`, trials that share p0 and features share work."""

    @jax.custom_batching.custom_vmap
    def grouped(weights: Array, p0: Array, features: Array) -> Solution:
        """Shapes are [groups, trials, |A|], [groups, |A|] and [groups, d, |A|]."""
        with in_float64():
            return _solve_groups(weights, p0, features, optimizer, dtype)

    @grouped.def_vmap
    def batch(size: int, batched: list[bool], *args: Array) -> tuple[Solution, Solution]:
        """Folds the new axis into the trials if only the weights have it, and otherwise into the groups."""

        def merge(array: Array, axis: int) -> Array:
            return jax.lax.collapse(jnp.moveaxis(array, 0, axis), axis, axis + 2)

        def split(array: Array, axis: int, length: int) -> Array:
            return jnp.moveaxis(array.reshape(*array.shape[:axis], size, length, *array.shape[axis + 1 :]), axis, 0)

        with in_float64():
            full = [arg if has else jax.lax.broadcast(arg, (size,)) for arg, has in zip(args, batched, strict=True)]
            axis = 0 if any(batched[1:]) else 1
            shared = [merge(arg, 0) for arg in full[1:]] if axis == 0 else args[1:]
            solution = grouped(merge(full[0], axis), *shared)
            solution = jax.tree.map(lambda array: split(array, axis, full[0].shape[1 + axis]), solution)
        return solution, jax.tree.map(lambda _: True, solution)

    with in_float64():
        return jax.tree.map(lambda array: array[0, 0], grouped(weights[None, None], p0[None], features[None]))


@functools.partial(jax.jit, static_argnums=(3, 4))
def _solve_groups(
    weights: Array, p0: Array, features: Array, optimizer: Optimizer | None, dtype: DTypeLike
) -> Solution:
    # A loop, not vmap, which would make every group wait for the slowest and run every branch.
    def solve_group(group: tuple[Array, Array, Array]) -> Solution:
        return _solve_block(*group, optimizer, dtype)

    if weights.shape[1] == 0:
        return jax.tree.map(lambda array: array[:, :0], _solve_groups(p0[:, None], p0, features, optimizer, dtype))
    if len(weights) == 1:
        return jax.tree.map(lambda array: array[None], solve_group((weights[0], p0[0], features[0])))
    return jax.lax.map(solve_group, (weights, p0, features))


def _solve_block(weights: Array, p0: Array, features: Array, optimizer: Optimizer | None, dtype: DTypeLike) -> Solution:
    """Fit the trials `weights` [trials, |A|] against one p0 and one set of features."""
    d, size = features.shape
    weights = _nonnegative(weights.T)  # [|A|, lanes]
    p0 = _nonnegative(p0)
    p0_total = p0.sum()
    basis = basis_of(p0 / p0_total, features)
    # One product gives all that the usual trial needs of its counts.
    sums = jnp.vstack([jnp.ones(size), basis.whitened[:, d:]]) @ weights
    total = sums[0]
    valid = (total * p0_total > 0) & jnp.isfinite(total * p0_total) & jnp.isfinite(features).all()
    # Mass off the support can move a function that is constant on it, and then its multiples have no bound.
    infinite = valid & jax.lax.cond(
        (p0 == 0).any(),
        lambda: (jnp.abs(basis.vanishing @ weights) > VANISHING_MARGIN * basis.vanishing_error @ weights).any(axis=0),
        lambda: jnp.zeros_like(valid),
    )
    eligible = valid & ~infinite
    if optimizer is None and is_affordable(d, size):
        fits = fit_interior(sums[1:] / total, basis, eligible)
    else:
        fits = Fits.starting_at(jnp.zeros_like(sums[1:]))
    fits = fit_general(lambda lanes: take(weights, lanes) / take(total, lanes), basis, optimizer, fits, eligible)
    fits = fits._replace(status=jnp.where(infinite, jnp.int32(Status.INFINITE), fits.status))
    return _report(fits, basis, weights / total, total, p0_total, dtype)


def _report(fits: Fits, basis: Basis, q: Array, total: Array, p0_total: Array, dtype: DTypeLike) -> Solution:
    """Results with the trials first, in the user's basis and float type, and with no number from a failed fit."""
    f = basis.scaled[:, len(fits.params) :].T @ fits.params
    p0 = basis.p0[:, None]
    ratio = jnp.exp(tilted(p0, f)[0])  # w / p0

    def by_status(finite: Array, if_infinite: float) -> Array:
        otherwise = jnp.where(fits.status == Status.INFINITE, if_infinite, jnp.nan)
        return jnp.where(fits.status <= Status.UNATTAINED, finite, otherwise).T.astype(dtype)

    return Solution(
        value=by_status(jnp.maximum(fits.value, 0), jnp.inf),
        r=by_status(fits.params / basis.scale[:, None], 0),
        status=fits.status,
        gradient_q=by_status((f - (q * f).sum(axis=0)) / total, 0),
        gradient_p0=by_status((1 - ratio) / p0_total, 0),
        residual=by_status(q - jnp.where(p0 > 0, p0 * ratio, 0), 0),
    )


def _nonnegative(weights: Array) -> Array:
    """`weights` in float64, with NaN for a negative one: under `jit`, nothing can be raised."""
    return jnp.where(weights < 0, jnp.nan, weights.astype(jnp.float64))
