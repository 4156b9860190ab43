"""Reading JAX's traces, and running them one operation at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

type Apply = Callable[[JaxprEqn, list[Any]], list[Any]]  # an operation and its inputs -> its outputs


def names(text: str) -> frozenset[str]:
    """A set of operations, from their names with spaces between."""
    return frozenset(text.split())


# Operations on several arrays, entry by entry.
ELEMENTWISE = names(
    "add add_any and atan2 clamp div eq ge gt igamma igammac le lt max min mul ne nextafter or pow rem select_n "
    "shift_left shift_right_arithmetic shift_right_logical sub xor"
)
FUNCTIONS = names("atan2 cbrt cos digamma erf erf_inv erfc exp exp2 expm1 lgamma log log1p logistic pow sin tanh")
POINTWISE = (
    ELEMENTWISE
    | FUNCTIONS
    | names(
        "abs bitcast_convert_type ceil convert_element_type copy floor integer_pow is_finite neg not round rsqrt sign "
        "sqrt square stop_gradient"
    )
)
# Operations that only move, pick or negate entries, and so round nothing.
MOVES = names(
    "abs broadcast_in_dim clamp concatenate copy cummax cummin device_put dynamic_slice dynamic_update_slice gather "
    "max min name neg optimization_barrier pad reduce_max reduce_min reshape rev select_n sign slice sort "
    "split squeeze stack tile top_k transpose unstack"
)
# Calls that only wrap another function, by the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
CONTROL_FLOW = names("cond scan while")
OWN_BATCHING = "custom_vmap_call"
# Operations that run code which the trace does not show.
FOREIGN = names("ffi_call io_callback pure_callback")


def bind(equation: JaxprEqn, *arrays: Any) -> list[Any]:
    """The outputs of one operation."""
    primitive = equation.primitive
    outputs = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def callee(equation: JaxprEqn) -> Jaxpr | None:
    """The function that `equation` calls, if it is a call."""
    parameter = CALLS.get(equation.primitive.name)
    return None if parameter is None else equation.params[parameter]


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation, those in loops and calls too. A function with its own batching rule counts as one."""
    for equation in jaxpr.eqns:
        yield equation
        if equation.primitive.name != OWN_BATCHING:
            for inner in jaxprs_in_params(equation.params):
                yield from equations(inner)


def names_within(equation: JaxprEqn) -> set[str]:
    """The operations that `equation` is made of, itself included."""
    inner = [each for jaxpr in jaxprs_in_params(equation.params) for each in equations(jaxpr)]
    return {each.primitive.name for each in [equation, *inner]}


def is_sealed(equation: JaxprEqn) -> bool:
    """Whether this is a function that only its own derivative rule can differentiate, as one made of bit tricks is."""
    if equation.primitive.name not in ("custom_jvp_call", "custom_vjp_call"):
        return False
    return not names_within(equation).isdisjoint({"bitcast_convert_type", "while", OWN_BATCHING, *FOREIGN})


def interpret(
    jaxpr: Jaxpr,
    inputs: Sequence[Any],
    apply: Apply,
    *,
    keep_sealed: bool = False,
    constant: Callable[[Any], Any] = lambda value: value.val if isinstance(value, Literal) else value,
) -> list[Any]:
    """The outputs of `jaxpr`, given its constants and then its arguments.

    `apply` does each operation. Calls are followed into the function that they call, but with `keep_sealed` a sealed
    one goes to `apply` whole. `constant` gives the value of each literal, and of each array that a callee holds.
    """
    known = dict(zip(jaxpr.all_invars, inputs, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [constant(atom) if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        operands = read(equation.invars)
        inner = callee(equation)
        if inner is None or (keep_sealed and is_sealed(equation)):
            outputs = apply(equation, operands)
        else:
            operands = [*map(constant, inner.consts), *operands]
            outputs = interpret(inner, operands, apply, keep_sealed=keep_sealed, constant=constant)
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def control_flow(equation: JaxprEqn, inputs: list[Any], run: Callable[[Jaxpr, list[Any]], list[Any]]) -> list[Any]:
    """The outputs of a branch or a loop, each of whose bodies is done by `run(body, arguments)`."""
    params = equation.params
    if equation.primitive.name == "cond":
        index, *operands = inputs
        return lax.switch(index, [lambda branch=branch: run(branch, operands) for branch in params["branches"]])
    if equation.primitive.name == "while":
        body_start = params["cond_nconsts"]
        carry_start = body_start + params["body_nconsts"]
        return lax.while_loop(
            lambda carry: run(params["cond_jaxpr"], [*inputs[:body_start], *carry])[0],
            lambda carry: run(params["body_jaxpr"], [*inputs[body_start:carry_start], *carry]),
            inputs[carry_start:],
        )
    fixed, first, rows = map(list, params["ft_in"].update(inputs).unpack())

    def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = run(params["jaxpr"], [*fixed, *carry, *row])
        return outputs[: len(first)], outputs[len(first) :]

    last, stacked = lax.scan(step, first, rows, params["length"], params["reverse"], params["unroll"])
    return [*last, *stacked]


def pruned(jaxpr: Jaxpr) -> Jaxpr:
    """`jaxpr` without the operations whose results go unused."""
    used = set(map(id, jaxpr.outvars))
    kept = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or used.intersection(map(id, equation.outvars)):
            used.update(map(id, equation.invars))
            kept.append(equation)
    return jaxpr.replace(eqns=kept[::-1])
