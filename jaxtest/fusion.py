"""Quick lookups and loops, and steering XLA's fusion on a CPU, where one lookup keeps a fused loop scalar."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

FUSED_ROWS, WRITTEN_OUT = 2, 32  # as in `fold_rows`


def lookup(table: Any, index: Array) -> Array:
    """`table[index]` for a vector. XLA clamps an unsigned index on one side only, which saves a third of the time."""
    layout = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(table, index.astype(jnp.uint32)[..., None], layout, (1,), mode="clip")


def lookup_apart(table: Any, index: Array) -> Array:
    """`lookup` in a loop of its own, so that the work before and after it vectorises."""
    return unfused(lookup(table, unfused(index)))


def scatter(combine: Callable[..., Array], table: Array, index: Array, values: Array) -> Array:
    """`table` with `values` combined into it at `index`, by `lax.scatter_add` or its like."""
    layout = lax.ScatterDimensionNumbers((), (0,), (0,))
    return combine(table, index.astype(jnp.uint32).reshape(-1, 1), values.ravel(), layout, mode="drop")


def in_tiles(work: Callable[[Array], Array], tile: int, whole: Array, axis: int = 0) -> Array:
    """`whole`, overwritten `tile` places along an `axis` at a time by `work(first)`. The last two tiles may overlap."""
    length = whole.shape[axis]

    def write(index: Array, whole: Array) -> Array:
        first = jnp.minimum(index * tile, length - tile)
        return lax.dynamic_update_slice_in_dim(whole, work(first), first, axis)

    return lax.fori_loop(0, -(-length // tile), write, whole)


def product(left: Array, right: Array, axis: int = 0) -> Array:
    """The sum of products along the last axis of `left` and that `axis` of `right`, with every digit.

    A GPU rounds float32 to ten bits unless told not to. A CPU never does, and if told, may not vectorise.
    """
    contract = functools.partial(jnp.tensordot, left, right, (left.ndim - 1, axis))
    return lax.platform_dependent(
        cpu=lambda: contract(precision="default"), default=lambda: contract(precision="highest")
    )


def sum_rows(array: Array, axis: int = 0) -> Array:
    """The sum over any axis but the last. XLA's CPU reduction would run its whole operand without vectorising."""
    return product(jnp.ones(array.shape[axis], array.dtype), array, axis)


def fold_rows(combine: Any, array: Array, axis: int = 0, *, apart: bool = True) -> Array:
    """The rows along an `axis` joined by a ufunc, such as `jnp.maximum`. A few are written out, to vectorise.

    Past a handful they are joined `apart`, in a loop of their own, or each row that uses the result would work all of
    it out again.
    """
    rows = array.shape[axis]
    if rows > WRITTEN_OUT:
        return combine.reduce(array, axis=axis).astype(array.dtype)

    def written_out(array: Array) -> Array:
        return functools.reduce(combine, [lax.index_in_dim(array, row, axis, False) for row in range(rows)])

    return unfused(written_out(unfused(array))) if apart and rows > FUSED_ROWS else written_out(array)


def fold_lookups(combine: Any, pick: Callable[[Array], Array], indices: Array, axis: int) -> Array:
    """`fold_rows` of the lookups `pick(indices)`, in one loop that never stores them."""
    rows = range(indices.shape[axis])
    return unfused(functools.reduce(combine, [pick(lax.index_in_dim(indices, row, axis, False)) for row in rows]))


def _in_order(a: Array, b: Array) -> tuple[Array, Array]:
    """The less and the greater, where a NaN is the greatest of all."""
    is_less = (a < b) | jnp.isnan(b)
    return jnp.where(is_less, a, b), jnp.where(is_less, b, a)


def _least_two_of_both(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, Array]:
    """The least two of two sets, from the least one or two of each."""
    least, second = _in_order(one[0], other[0])
    for runner_up in *one[1:], *other[1:]:
        second, _ = _in_order(second, runner_up)
    return least, second


def _least_two(array: Array) -> tuple[Array, ...]:
    """Along the first axis, by a knockout tournament."""
    if len(array) > WRITTEN_OUT:
        last = jnp.array(jnp.nan, array.dtype)
        return lax.reduce((array, jnp.full_like(array, last)), (last, last), _least_two_of_both, (0,))

    def among(rows: range) -> tuple[Array, ...]:
        half = len(rows) // 2
        return _least_two_of_both(among(rows[:half]), among(rows[half:])) if half else (array[rows[0]],)

    return tuple(map(unfused, among(range(len(array)))))


def sorted_rows(array: Array) -> Array:
    """Two or more rows of floats, sorted along the first axis with NaNs last. XLA's own sort does not vectorise.

    The two least are found first, since often no others are used, and XLA then drops the rest.
    """

    def insert(index: Array, kept: Array) -> Array:
        _, moved_up = _in_order(array[index], jnp.roll(kept, 1, 0).at[0].set(-jnp.inf))
        return _in_order(kept, moved_up)[0]

    by_insertion = lax.fori_loop(0, len(array), insert, jnp.full_like(array, jnp.nan))
    return jnp.concatenate([*(row[None] for row in _least_two(unfused(array))), by_insertion[2:]])


def unfused(array: Any) -> Array:
    """`array`, which a CPU stores whole: the loop that makes it is not fused with those that use it."""
    return lax.platform_dependent(array, cpu=lax.optimization_barrier, default=lambda array: array)
