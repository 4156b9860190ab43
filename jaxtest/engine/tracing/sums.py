"""Finds out from its trace whether a statistic is a sum of one term for each symbol, and if so gives the terms."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from jaxtest.engine import devices
from jaxtest.engine.tracing import traces
from jaxtest.engine.tracing.programs import MOST_KEPT, Program

_ADDITIONS = traces.names("add add_any neg sub")
_RESHAPES = traces.names("broadcast_in_dim copy reshape squeeze")


class _NoSum(Exception):
    """The trace does something to the counts that a sum of terms cannot."""


class _Term(NamedTuple):
    """An array [|A|] whose entry for a symbol depends only on that symbol's counts, and its `total` if fixed."""

    array: Any
    total: Any = None


class _Sum(NamedTuple):
    """A single number, `offset` + Σ `terms`, which depends on the counts."""

    terms: Any
    offset: Any


class _IsNan(NamedTuple):
    """Whether a sum is NaN. It never is where no term is NaN and infinite ones have one sign, as users must check."""


def _keeps_values(equation: JaxprEqn) -> bool:
    """Whether this is a conversion that rounds nothing that matters."""
    if equation.primitive.name != "convert_element_type":
        return False
    before: Any = equation.invars[0].aval
    after = equation.params["new_dtype"]
    return after == np.float64 or (after == np.int64 and before.dtype.kind != "f")


def _is_affine(equation: JaxprEqn, varies: Sequence[bool]) -> bool:
    """Whether it only adds its operands, or scales the one that varies by a single number."""
    name = equation.primitive.name
    result: Any = equation.outvars[0].aval
    if result.dtype not in (np.float64, np.int64):
        return False
    if name in _ADDITIONS or _keeps_values(equation):
        return True
    scales = name == "mul" or (name == "div" and varies[0] and result.dtype == np.float64)
    return scales and sum(varies) == 1 and np.prod(equation.invars[varies[0]].aval.shape) == 1  # type: ignore[attr-defined]


def _affine(equation: JaxprEqn, operands: list[Any]) -> Any:
    """An affine operation, in float64 and on arrays of any shapes that broadcast."""
    steps: dict[str, Any] = {"sub": jnp.subtract, "neg": jnp.negative, "mul": jnp.multiply, "div": jnp.divide}
    step = steps.get(equation.primitive.name, lambda *arrays: sum(arrays))
    return step(*(jnp.asarray(each, np.float64) for each in operands))


def _pointwise(equation: JaxprEqn, inputs: list[Any], shape: tuple[int, ...]) -> _Term:
    varies = [isinstance(each, _Term) for each in inputs]
    (array,) = traces.bind(equation, *(each.array if isinstance(each, _Term) else each for each in inputs))
    has_totals = all(each.total is not None for each in inputs if isinstance(each, _Term))
    if not has_totals or not _is_affine(equation, varies):
        return _Term(array)

    def total(operand: Any) -> Any:
        if isinstance(operand, _Term):
            return operand.total
        is_added = equation.primitive.name in _ADDITIONS
        return jnp.broadcast_to(operand, shape).sum() if is_added else jnp.reshape(operand, ())

    return _Term(array, _affine(equation, list(map(total, inputs))))


def _summed(equation: JaxprEqn, inputs: list[Any]) -> Any:
    """What `reduce_sum` or `dot_general` makes of terms."""
    result: Any = equation.outvars[0].aval
    arrays = [each.array if isinstance(each, _Term) else each for each in inputs]
    is_too_narrow = result.dtype not in (np.float64, np.int64)  # such a sum may round, wrap around or be a logical or
    if result.shape != () or is_too_narrow or any(np.ndim(each) != 1 for each in arrays):
        raise _NoSum
    if len(inputs) == 1 and inputs[0].total is not None:
        return jnp.asarray(inputs[0].total, result.dtype)
    return _Sum(functools.reduce(jnp.multiply, (jnp.asarray(each, np.float64) for each in arrays)), 0.0)


def _of_sums(equation: JaxprEqn, inputs: list[Any]) -> Any:
    """What an operation on single numbers makes of sums."""
    name = equation.primitive.name
    result: Any = equation.outvars[0].aval
    if result.size != 1:
        raise _NoSum
    if name in _RESHAPES:
        return inputs[0]
    if name == "ne" and inputs[0] is inputs[1]:
        return _IsNan()
    if name == "select_n" and isinstance(inputs[0], _IsNan) and isinstance(inputs[1], _Sum):
        return inputs[1]
    varies = [isinstance(each, _Sum) for each in inputs]
    if any(isinstance(each, _IsNan) for each in inputs) or not _is_affine(equation, varies):
        raise _NoSum

    def as_sum(operand: Any) -> _Sum:
        if isinstance(operand, _Sum):
            return operand
        number = jnp.reshape(operand, ())
        return _Sum(0.0 if name in _ADDITIONS else number, number)

    return _Sum(*(_affine(equation, list(parts)) for parts in zip(*map(as_sum, inputs), strict=True)))


def _terms(program: Program, constants: Sequence[Any], sizes: Sequence[Any], counts: Sequence[Any]) -> Array:
    """The terms [|A|] for counts [|A|], as if the samples had these `sizes`. The first takes any constant."""

    def apply(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name = equation.primitive.name
        kinds = {type(each) for each in inputs} & {_Term, _Sum, _IsNan}
        if not kinds:
            return traces.bind(equation, *inputs)
        if len(equation.outvars) != 1 or (_Term in kinds and len(kinds) > 1):
            raise _NoSum
        if _Term not in kinds:
            return [_of_sums(equation, inputs)]
        result: Any = equation.outvars[0].aval
        if name in traces.POINTWISE and result.shape == program.shape:
            return [_pointwise(equation, inputs, program.shape)]
        if name in ("reduce_sum", "dot_general"):
            return [_summed(equation, inputs)]
        raise _NoSum

    raw = [_Term(array.astype(program.dtype), size) for array, size in zip(counts, sizes, strict=True)]
    (value,) = traces.interpret(traces.pruned(program.jaxpr), [*constants, *raw], apply)
    if not isinstance(value, _Sum):
        raise _NoSum
    return value.terms.at[0].add(value.offset)


@functools.lru_cache(maxsize=MOST_KEPT)
def is_sum(program: Program) -> bool:
    """Whether it is a sum over two or more symbols, given the samples' sizes."""
    if len(program.shape) != 1 or program.shape[0] < 2:
        return False
    sizes = [jax.ShapeDtypeStruct((), np.int64) for _ in program.inputs]
    try:
        with devices.settings():
            jax.eval_shape(functools.partial(_terms, program), program.constant_types, sizes, program.input_types)
    except _NoSum:
        return False
    return True


@functools.partial(devices.kernel, static_argnums=0)
def terms(program: Program, constants: Sequence[Any], sizes: Array, counts: Array) -> Array:
    """The terms [lanes, |A|] of a sum, for counts [samples, lanes, |A|] that need not add up to the `sizes`."""
    return jax.vmap(lambda each: _terms(program, constants, list(sizes), list(each)), 1)(counts)
