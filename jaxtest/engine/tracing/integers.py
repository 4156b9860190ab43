"""Keeps products of counts from wrapping around, in a statistic that needs its counts as integers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from jaxtest.engine.tracing import traces

# Sums of counts stay far under 2^63. Only these operations can get there.
_PRODUCTS = traces.names("cumprod dot_general integer_pow mul reduce_prod shift_left square")
_ALSO_ON_FLOATS = (
    traces.MOVES
    | _PRODUCTS - {"shift_left"}
    | traces.names("add argmax argmin cumsum div eq eq_to ge gt le le_to lt lt_to ne reduce_sum rem sub")
)
# Which operands are indices, and so stay integers.
_INDICES = {
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    "gather": slice(1, None),
    "select_n": slice(0, 1),
}
_SAFE = 0.99 * 2.0**63  # an integer that float64 puts under this has not wrapped


def _is_wide(variable: Any) -> bool:
    return getattr(variable.aval, "dtype", None) == np.int64


def _can_wrap(equation: JaxprEqn) -> bool:
    return equation.primitive.name in _PRODUCTS and _is_wide(equation.outvars[0])


def _as_floats(variables: Any, values: Any) -> list[Any]:
    pairs = zip(variables, values, strict=True)
    return [jnp.asarray(value, np.float64) if _is_wide(variable) else value for variable, value in pairs]


def _on_floats(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """One operation, with its 64-bit integers held in floats as far as it allows."""
    name = equation.primitive.name
    floats = _as_floats(equation.invars, operands)
    if not any(map(_is_wide, equation.invars)):
        return traces.bind(equation, *operands)
    if name == "convert_element_type":
        return floats if _is_wide(equation.outvars[0]) else traces.bind(equation, *floats)
    if name == "shift_left":
        return [jnp.ldexp(floats[0], floats[1].astype(int))]
    pairs = zip(equation.invars, operands, strict=True)
    whole = [jnp.asarray(value, np.int64) if _is_wide(variable) else value for variable, value in pairs]
    if name not in _ALSO_ON_FLOATS:
        return traces.bind(equation, *whole)
    if name in _INDICES:
        floats[_INDICES[name]] = whole[_INDICES[name]]
    if name == "dot_general":
        equation = equation.replace(params=equation.params | {"preferred_element_type": np.dtype(np.float64)})
    outputs = traces.bind(equation, *floats)
    return [jnp.trunc(outputs[0])] if name == "div" else outputs


def _in_floats(jaxpr: Jaxpr, inputs: list[Any], sizes: list[Array]) -> list[Any]:
    """The outputs of `jaxpr` with floats for its integers. The largest size of each of those is added to `sizes`."""

    def apply(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        if equation.primitive.name in traces.CONTROL_FLOW:
            if any(_can_wrap(each) for each in traces.equations(jaxpr.replace(eqns=[equation]))):
                sizes.append(jnp.asarray(np.inf))  # nothing can be read from inside it
            operands = _as_floats(equation.invars, operands)
            return traces.control_flow(equation, operands, lambda body, arguments: _in_floats(body, arguments, []))
        outputs = _as_floats(equation.outvars, _on_floats(equation, operands))
        if _is_wide(equation.outvars[0]) if outputs else False:
            sizes.append(jnp.abs(outputs[0]).max(initial=0))
        return outputs

    return _as_floats(jaxpr.outvars, traces.interpret(jaxpr, [*jaxpr.consts, *inputs], apply, keep_sealed=True))


def without_wrapping(jaxpr: Jaxpr) -> Jaxpr:
    """The same statistic, which gives its value in floats for any trial on which an integer would pass 2^63."""
    if not any(map(_can_wrap, traces.equations(jaxpr))):
        return jaxpr

    def call(*inputs: Array) -> Array:
        sizes: list[Array] = [jnp.zeros(())]
        (rounded,) = _in_floats(jaxpr, list(inputs), sizes)
        (exact,) = jax.core.eval_jaxpr(jaxpr, jaxpr.consts, *inputs)
        return jnp.where(jnp.stack(sizes).max() < _SAFE, exact, rounded)

    return jax.make_jaxpr(call)(*jaxpr.in_avals)
