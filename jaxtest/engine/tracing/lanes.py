"""Runs a traced function of one trial on many, with the trials along the last axis of every array.

`jax.vmap` moves that axis to the front at the first broadcast, which leaves XLA with inner loops as short as
the alphabet. Here each operation is batched by itself, so users' statistics get the same loops as ours.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from jaxtest import numerics
from jaxtest.engine.tracing import traces
from jaxtest.fusion import WRITTEN_OUT, fold_lookups, fold_rows, sorted_rows, sum_rows, unfused

CACHED = 2**15  # entries in each of a tile's arrays, on a CPU
LIGHT = 24  # with no more large arrays than this, cutting a tile out costs more than the cache saves
MOST_INSERTED = 256  # entries in a vector that is sorted by insertion, whose time grows as their square
FEWEST = 32  # trials in a tile, since fewer would not vectorise
FEWEST_WITH_ROWS = 128  # where the counts are a matrix, each of whose rows has a loop to start
HIGHEST = (jax.lax.Precision.HIGHEST,) * 2
VECTORISED = {"log": numerics.log, "log1p": numerics.log1p}
FOLDS = {"reduce_max": jnp.maximum, "reduce_min": jnp.minimum, "reduce_sum": jnp.add}


class Varying(NamedTuple):
    """An array that has the trials as an extra, last axis."""

    array: Any
    lookup: tuple[Any, Any] | None = None  # if it is `vector[indices]`: a function that looks indices up, and those


def broadcast(value: Any, shape: tuple[int, ...], lanes: int) -> Array:
    """`value` as an array [*shape, lanes]."""
    return jnp.broadcast_to(value.array if isinstance(value, Varying) else jnp.expand_dims(value, -1), (*shape, lanes))


def _is_lookup(equation: JaxprEqn) -> bool:
    """Whether it is `vector[indices]`."""
    params = equation.params
    layout = jax.lax.GatherDimensionNumbers((), (0,), (0,))
    if equation.primitive.name != "gather" or params["indices_are_sorted"] or params["unique_indices"]:
        return False
    return params["dimension_numbers"] == layout and len(params["slice_sizes"]) == 1


def _is_short_fold(equation: JaxprEqn) -> bool:
    """Whether it joins a few rows. A product sums a float64 vector faster, but would transpose a matrix."""
    if equation.primitive.name not in FOLDS or len(equation.params["axes"]) != 1:
        return False
    operand: Any = equation.invars[0].aval
    is_short = operand.size and operand.shape[equation.params["axes"][0]] <= WRITTEN_OUT
    is_product = equation.primitive.name == "reduce_sum" and operand.ndim == 1 and operand.dtype == np.float64
    return bool(is_short) and not is_product


def _is_short_sort(equation: JaxprEqn) -> bool:
    """Whether it sorts one vector of floats that `sorted_rows` is quick at."""
    if equation.primitive.name != "sort" or len(equation.invars) != 1:
        return False
    operand: Any = equation.invars[0].aval
    return jnp.issubdtype(operand.dtype, jnp.floating) and operand.ndim == 1 and 2 <= operand.size <= MOST_INSERTED


def _pick(lookup: JaxprEqn, vector: Array, indices: Array) -> Array:
    return traces.bind(lookup, vector, indices[..., None])[0]


def _apply(lanes: int, on_cpu: bool, equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
    if on_cpu and equation.primitive.name == "dot_general" and equation.params["precision"] == HIGHEST:
        equation = equation.replace(params=equation.params | {"precision": None})  # as in `fusion.product`
    name = equation.primitive.name
    params = equation.params
    bind = functools.partial(traces.bind, equation)
    axes = [value.array.ndim - 1 if isinstance(value, Varying) else None for value in inputs]
    arrays = [value.array if isinstance(value, Varying) else value for value in inputs]
    if all(axis is None for axis in axes):
        return bind(*arrays)
    result: Any = equation.outvars[0].aval if equation.outvars else None
    tuned = on_cpu and getattr(result, "dtype", None) == np.float64
    if name in traces.ELEMENTWISE:
        outputs = bind(*(broadcast(value, result.shape, lanes) for value in inputs))
    elif tuned and name in VECTORISED:
        outputs = [VECTORISED[name](*arrays)]
    elif on_cpu and _is_short_fold(equation) and inputs[0].lookup:
        pick, indices = inputs[0].lookup
        outputs = [fold_lookups(FOLDS[name], pick, indices, params["axes"][0])]
    elif on_cpu and _is_short_fold(equation):
        outputs = [fold_rows(FOLDS[name], arrays[0], params["axes"][0])]
    elif tuned and name == "reduce_sum" and params["axes"] == (arrays[0].ndim - 2,) and arrays[0].size:
        outputs = [sum_rows(arrays[0], -2)]
    elif on_cpu and name in FOLDS:  # or XLA hands the steps before it to a library that is ten times slower at them
        outputs = jax.vmap(bind, axes, -1)(unfused(arrays[0]))
    elif on_cpu and _is_short_sort(equation):
        outputs = [sorted_rows(arrays[0])]
    elif name == "reshape" and params["dimensions"] is None:
        outputs = [arrays[0].reshape(*result.shape, lanes)]
    elif name == "broadcast_in_dim":
        dimensions = (*params["broadcast_dimensions"], result.ndim)
        outputs = [jax.lax.broadcast_in_dim(arrays[0], (*result.shape, lanes), dimensions)]
    elif _is_lookup(equation) and axes[0] is None and arrays[1].size:
        indices = unfused(arrays[1][..., 0, :])
        pick = functools.partial(_pick, equation, arrays[0])
        return [Varying(unfused(pick(indices)), (pick, indices))]
    else:
        outputs = jax.vmap(bind, axes, -1)(*arrays)
    return list(map(Varying, outputs))


def run(jaxpr: Jaxpr, inputs: Sequence[Any], lanes: int, on_cpu: bool) -> list[Any]:
    """The outputs of `jaxpr`, given its constants and then its arguments, some of which are `Varying`."""
    return traces.interpret(jaxpr, inputs, functools.partial(_apply, lanes, on_cpu))


def tile_size(jaxpr: Jaxpr, room: int, on_cpu: bool) -> int:
    """Trials to run at a time, so that no array exceeds `room` entries, and on a CPU so that they stay in cache."""
    found = list(traces.equations(jaxpr))
    arrays = [jaxpr.all_invars[-1], *(var for equation in found for var in equation.outvars)]
    sizes = [getattr(var.aval, "size", 1) for var in arrays]
    largest = max(1, *sizes)
    tile = max(1, room // largest)
    if on_cpu and all(equation.primitive.name != traces.OWN_BATCHING for equation in found):
        light = sum(2 * size > largest for size in sizes) <= LIGHT
        has_rows = getattr(jaxpr.all_invars[-1].aval, "ndim", 0) > 1
        tile = min(tile, max((4 if light else 1) * CACHED // largest, FEWEST_WITH_ROWS if has_rows else FEWEST))
    return 1 << tile.bit_length() - 1
