"""Reading JAX's traces: running one an operation at a time, and telling when two are the same."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

# Operations on several arrays, entry by entry.
ELEMENTWISE = frozenset(
    "add add_any and atan2 clamp div eq ge gt igamma igammac le lt max min mul ne nextafter or pow rem select_n "  # noqa: SIM905
    "shift_left shift_right_arithmetic shift_right_logical sub xor".split()
)
FUNCTIONS = frozenset(
    "atan2 cbrt cos digamma erf erf_inv erfc exp exp2 expm1 lgamma log log1p logistic pow sin tanh".split()  # noqa: SIM905
)
POINTWISE = (
    ELEMENTWISE
    | FUNCTIONS
    | frozenset(
        "abs bitcast_convert_type ceil convert_element_type copy floor integer_pow is_finite neg not round rsqrt sign "  # noqa: SIM905
        "sqrt square stop_gradient".split()
    )
)
# Calls that only wrap another function, by the parameter that holds it. Their derivative rules do not matter here.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
OWN_BATCHING = "custom_vmap_call"


def bind(equation: JaxprEqn, *arrays: Any) -> list[Any]:
    """The outputs of one operation."""
    outputs = equation.primitive.bind(*arrays, **equation.params)
    return list(outputs) if equation.primitive.multiple_results else [outputs]


def interpret(jaxpr: Jaxpr, inputs: Sequence[Any], apply: Callable[[JaxprEqn, list[Any]], list[Any]]) -> list[Any]:
    """The outputs of `jaxpr`, given its constants and then its arguments. `apply` does each operation but the calls."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        if equation.primitive.name in CALLS:
            inner = equation.params[CALLS[equation.primitive.name]]
            outputs = interpret(inner.jaxpr, [*inner.consts, *read(equation.invars)], apply)
        else:
            outputs = apply(equation, read(equation.invars))
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def pruned(jaxpr: Jaxpr) -> Jaxpr:
    """`jaxpr` without the operations whose results go unused."""
    used, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or used.intersection(map(id, equation.outvars)):
            used.update(map(id, equation.invars))
            kept.append(equation)
    return jaxpr.replace(eqns=kept[::-1])


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation, those in loops and calls too. A function with its own batching rule counts as one."""
    for equation in jaxpr.eqns:
        yield equation
        if equation.primitive.name != OWN_BATCHING:
            for inner in jaxprs_in_params(equation.params):
                yield from equations(inner)


def _setting(part: Any) -> Hashable:
    """A key for a parameter of an operation. A trace that holds constants of its own equals only itself."""
    if isinstance(part, tuple):
        return tuple(map(_setting, part))
    if not isinstance(part, Jaxpr | ClosedJaxpr) or getattr(part, "consts", None):
        return part
    return structure(part.jaxpr if isinstance(part, ClosedJaxpr) else part)


def structure(jaxpr: Jaxpr) -> Hashable:
    """A key that is equal for two traces only if they compute the same, given the same constants."""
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
        return tuple(_setting(equation.params[name]) for name in names)

    inputs = atoms([*jaxpr.constvars, *jaxpr.invars])
    body = tuple((each.primitive, atoms(each.invars), settings(each), atoms(each.outvars)) for each in jaxpr.eqns)
    return inputs, body, atoms(jaxpr.outvars)
