"""The fit of a block of trials, in float64 whatever JAX's setting, and how `vmap` makes a block of single trials."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxtest.mismatched.basis import basis_of
from jaxtest.mismatched.careful import fit_carefully, tilted
from jaxtest.mismatched.lanes import Progress, revise, tile_width
from jaxtest.mismatched.quick import fit_quickly, is_affordable
from jaxtest.mismatched.status import Status


class Solution(NamedTuple):
    """A fit, and the parts of its value's gradient, which cost nothing under `jit` unless they are used."""

    value: Array
    r: Array
    status: Array
    slope_q: Array
    slope_p0: Array
    misfit: Array  # q - w; the gradient in the features is its outer product with r


def solve(weights: Array, p0: Array, features: Array, optimizer: Any, dtype: Any) -> Solution:
    """Fit one trial, with q proportional to `weights`. Under `vmap`, trials that share p0 and features share work."""

    @jax.custom_batching.custom_vmap
    def grouped(weights: Array, p0: Array, features: Array) -> Solution:
        """Shapes are [groups, trials, |A|], [groups, |A|] and [groups, d, |A|]."""
        with jax.enable_x64(True):
            return _solve_groups(weights, p0, features, optimizer, dtype)

    @grouped.def_vmap
    def batch(size: int, batched: list[bool], *args: Array) -> tuple[Solution, Solution]:
        def merge(array: Array, axis: int) -> Array:
            return jax.lax.collapse(jnp.moveaxis(array, 0, axis), axis, axis + 2)

        def split(array: Array, axis: int, length: int) -> Array:
            return jnp.moveaxis(array.reshape(*array.shape[:axis], size, length, *array.shape[axis + 1 :]), axis, 0)

        with jax.enable_x64(True):
            full = [arg if has else jax.lax.broadcast(arg, (size,)) for arg, has in zip(args, batched, strict=True)]
            axis = 0 if any(batched[1:]) else 1
            shared = [merge(arg, 0) for arg in full[1:]] if axis == 0 else args[1:]
            solution = grouped(merge(full[0], axis), *shared)
            solution = jax.tree.map(lambda array: split(array, axis, full[0].shape[1 + axis]), solution)
        return solution, jax.tree.map(lambda _: True, solution)

    with jax.enable_x64(True):
        return jax.tree.map(lambda array: array[0, 0], grouped(weights[None, None], p0[None], features[None]))


@functools.partial(jax.jit, static_argnums=(3, 4))
def _solve_groups(weights: Array, p0: Array, features: Array, optimizer: Any, dtype: Any) -> Solution:
    # A loop, not vmap, which would make every group wait for the slowest and run every branch.
    def solve_group(group: tuple[Array, ...]) -> Solution:
        return _solve_block(*group, optimizer, dtype)

    if len(weights) == 1:
        return jax.tree.map(lambda array: array[None], solve_group((weights[0], p0[0], features[0])))
    return jax.lax.map(solve_group, (weights, p0, features))


def _solve_block(weights: Array, p0: Array, features: Array, optimizer: Any, dtype: Any) -> Solution:
    (q, total), (p0, p0_total) = _normalise(weights.T), _normalise(p0)
    basis = basis_of(p0, features)
    (d, size), lanes = features.shape, len(weights)
    valid = jnp.isfinite(total + p0_total) & jnp.isfinite(features).all()
    if optimizer is None and is_affordable(d, size):
        fits = fit_quickly(q, basis)
    else:
        fits = Progress(jnp.zeros((d, lanes)), jnp.zeros(lanes), jnp.full(lanes, Status.NOT_CONVERGED, jnp.int32))
    # Mass off the support can move a function that is constant on it, and then its multiples have no bound.
    strays = jax.lax.cond(
        (p0 == 0).any(),
        lambda: (jnp.abs(basis.stray @ q) > 4 * basis.leverage @ q).any(axis=0),
        lambda: jnp.zeros(lanes, bool),
    )
    status = jnp.where(valid, jnp.where(strays, Status.INFINITE, fits.status), Status.NOT_CONVERGED)
    r, value, status = revise(
        fits._replace(status=status.astype(jnp.int32)),
        valid & (status == Status.NOT_CONVERGED),
        tile_width(lanes, d * (d + size), most=32),
        lambda chosen: fit_carefully(_normalise(weights[chosen].T)[0], basis, optimizer),
    )

    f = basis.plain[:, d:].T @ r
    ratio = jnp.exp(tilted(p0[:, None], f)[0])
    misfit = q - jnp.where(p0[:, None] > 0, p0[:, None] * ratio, 0)

    def report(finite: Array, if_infinite: float) -> Array:
        otherwise = jnp.where(status == Status.INFINITE, if_infinite, jnp.nan)
        return jnp.where(status <= Status.UNATTAINED, finite, otherwise).T.astype(dtype)

    return Solution(
        value=report(jnp.maximum(value, 0), jnp.inf),
        r=report(basis.to_user.T @ r, 0),
        status=status,
        slope_q=report((f - (q * f).sum(axis=0)) / total, 0),
        slope_p0=report((1 - ratio) / p0_total, 0),
        misfit=report(misfit, 0),
    )


def _normalise(weights: Array) -> tuple[Array, Array]:
    """The laws in proportion to `weights` [|A|, ...] and their totals; NaN where the weights make no law."""
    weights = weights.astype(jnp.float64)
    total = jnp.where(weights < 0, jnp.nan, weights).sum(axis=0)
    total = jnp.where(total > 0, total, jnp.nan)
    return weights / total, total
