"""Runs a traced function of one trial on many, with the trials along the last axis of every array.

`jax.vmap` moves that axis to the front at the first broadcast, which leaves XLA with inner loops as short as
the alphabet. Here each operation is batched by itself, so users' statistics get the same loops as ours.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxtest import numerics

ELEMENTWISE = frozenset(
    "add add_any and atan2 clamp div eq ge gt igamma igammac le lt max min mul ne nextafter or pow rem select_n "  # noqa: SIM905
    "shift_left shift_right_arithmetic shift_right_logical sub xor".split()
)
# Calls that only wrap another function, by the parameter that holds it. Their derivative rules do not matter here.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
OWN_BATCHING = "custom_vmap_call"
CACHED = 2**15  # entries in each of a tile's arrays, on a CPU
VECTORISED = {"log": numerics.log, "log1p": numerics.log1p}


class Value(NamedTuple):
    """An array, and whether it has the trials as an extra, last axis."""

    array: Any
    varies: bool


def _spread(value: Value, shape: tuple[int, ...], lanes: int) -> Array:
    array = value.array if value.varies else jnp.expand_dims(value.array, -1)
    return jnp.broadcast_to(array, (*shape, lanes))


def _sum_rows(array: Array) -> Array:
    """The sum over the last axis but one. XLA's CPU reduction would run its whole operand without vectorising."""
    return jnp.einsum("a,...al->...l", jnp.ones(array.shape[-2]), array)


def _apply(equation: JaxprEqn, inputs: list[Value], lanes: int, on_cpu: bool) -> list[Value]:
    primitive, params = equation.primitive, equation.params
    if primitive.name in CALLS:
        inner = params[CALLS[primitive.name]]
        return run(inner.jaxpr, [Value(const, False) for const in inner.consts] + inputs, lanes, on_cpu)

    def bind(*arrays: Any) -> list[Array]:
        outputs = primitive.bind(*arrays, **params)
        return list(outputs) if primitive.multiple_results else [outputs]

    arrays = [value.array for value in inputs]
    if not any(value.varies for value in inputs):
        return [Value(output, False) for output in bind(*arrays)]
    result: Any = equation.outvars[0].aval if equation.outvars else None
    tuned = on_cpu and getattr(result, "dtype", None) == np.float64
    if primitive.name in ELEMENTWISE:
        outputs = bind(*(_spread(value, result.shape, lanes) for value in inputs))
    elif tuned and primitive.name in VECTORISED:
        outputs = [VECTORISED[primitive.name](*arrays)]
    elif tuned and primitive.name == "reduce_sum" and params["axes"] == (arrays[0].ndim - 2,) and arrays[0].size:
        outputs = [_sum_rows(*arrays)]
    else:
        outputs = jax.vmap(bind, [value.array.ndim - 1 if value.varies else None for value in inputs], -1)(*arrays)
    return [Value(output, True) for output in outputs]


def run(jaxpr: Jaxpr, inputs: Sequence[Value], lanes: int, on_cpu: bool) -> list[Value]:
    """The outputs of `jaxpr`, given its constants and then its arguments."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Any) -> Value:
        return Value(atom.val, False) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        outputs = _apply(equation, [read(atom) for atom in equation.invars], lanes, on_cpu)
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation, those in loops and calls too. A function with its own batching rule counts as one."""
    for equation in jaxpr.eqns:
        yield equation
        if equation.primitive.name != OWN_BATCHING:
            for inner in jaxprs_in_params(equation.params):
                yield from equations(inner)


def tile_size(jaxpr: Jaxpr, room: int, on_cpu: bool) -> int:
    """Trials to run at a time, so that no array exceeds `room` entries, and on a CPU so that they stay in cache."""
    found = list(equations(jaxpr))
    arrays = [*jaxpr.invars, *(var for equation in found for var in equation.outvars)]
    largest = max(1, *(getattr(var.aval, "size", 1) for var in arrays))
    tile = max(1, room // largest)
    if on_cpu and all(equation.primitive.name != OWN_BATCHING for equation in found):
        tile = min(tile, max(CACHED // largest, 32))  # fewer would not vectorise
    return 1 << tile.bit_length() - 1


def structure(part: Any) -> Hashable:
    """A key that is equal for two traces only if they compute the same, given the same constants."""
    if isinstance(part, tuple):
        return tuple(map(structure, part))
    if isinstance(part, ClosedJaxpr) and not part.consts:
        part = part.jaxpr
    if not isinstance(part, Jaxpr) or getattr(part, "consts", None):
        return part
    numbers: dict[Any, int] = {}

    def atoms(found: Sequence[Any]) -> Hashable:
        return tuple(
            (
                atom.aval,
                np.asarray(atom.val).tobytes() if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers)),
            )
            for atom in found
        )

    def settings(equation: JaxprEqn) -> Hashable:
        if equation.primitive.name == "jit":  # JAX keeps these, so identity will do, and is much quicker
            return equation.params["jaxpr"]
        names = [CALLS[equation.primitive.name]] if equation.primitive.name in CALLS else equation.params
        return tuple(structure(equation.params[name]) for name in names)

    inputs = atoms([*part.constvars, *part.invars])
    body = tuple((each.primitive, atoms(each.invars), settings(each), atoms(each.outvars)) for each in part.eqns)
    return inputs, body, atoms(part.outvars)
