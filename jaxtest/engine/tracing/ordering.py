"""A statistic without its monotone last steps, for questions that depend only on the order of its values.

Those steps can only lose that order: minus a p-value, or a likelihood, underflows to 0 on the very samples that matter.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxtest.engine.tracing import traces
from jaxtest.engine.tracing.programs import MOST_KEPT, Program

# The direction of each strictly monotone operation, by its name and by which operand varies.
_DIRECTIONS = {
    **{(name, 0): 1 for name in traces.names("add atan copy erf exp exp2 expm1 logistic sub tanh")},
    **{(name, 1): 1 for name in traces.names("add igamma")},
    **{(name, 0): -1 for name in traces.names("erfc neg")},
    **{(name, 1): -1 for name in traces.names("igammac sub")},
}
_SCALINGS = {("mul", 0), ("mul", 1), ("div", 0)}


class _Varying(NamedTuple):
    """An array that depends on the counts, and a simpler one whose values are in the same order."""

    array: Any
    key: Any


def _direction(equation: JaxprEqn, varying: int, arrays: list[Any]) -> Any:
    """1 if the operation rises with that operand, -1 if it falls, and None if it is not known to do either."""
    name = equation.primitive.name
    if name == "convert_element_type":
        return 1 if jax.typeof(arrays[0]).dtype == equation.params["new_dtype"] else None
    if (name, varying) in _SCALINGS:
        return jnp.sign(arrays[1 - varying])
    return _DIRECTIONS.get((name, varying))


def _apply(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    varying = [index for index, operand in enumerate(operands) if isinstance(operand, _Varying)]
    arrays = [operand.array if isinstance(operand, _Varying) else operand for operand in operands]
    outputs = traces.bind(equation, *arrays)
    if not varying:
        return outputs
    if len(varying) == len(outputs) == 1 and outputs[0].shape == () and outputs[0].dtype == np.float64:
        direction = _direction(equation, varying[0], arrays)
        if direction is not None:
            return [_Varying(outputs[0], direction * operands[varying[0]].key)]
    return [_Varying(output, output) for output in outputs]


@functools.lru_cache(maxsize=MOST_KEPT)
def order_only(program: Program) -> Program:
    """A program that takes the same constants and inputs, and puts trials in the same order on paper."""
    count = len(program.inputs)

    def call(*arguments: Any) -> Any:
        marked = [*arguments[:-count], *(_Varying(array, array) for array in arguments[-count:])]
        (value,) = traces.interpret(program.jaxpr, marked, _apply, keep_sealed=True)
        return value.key if isinstance(value, _Varying) else value

    jaxpr = jax.make_jaxpr(call)(*program.constant_types, *program.input_types)
    if jaxpr.consts:  # they would shift the places of the constants
        return program
    return Program((program.key, "order"), program.inputs, program.dtype, traces.pruned(jaxpr))
