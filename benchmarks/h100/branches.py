"""Which way loops and conditionals go. Compiled code does not show it, so it is counted in a real run on the CPU.

Each gets a label, which XLA carries into the compiled instruction's `op_name`.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend import core
from jax.extend.core.primitives import cond_p, while_p
from jax.interpreters import mlir

# By label, how often a conditional took each branch, or a loop's test came out 0 (stop) and 1 (go on).
type Outcomes = dict[str, Counter[int]]


def _counted(choice: Array, *, seen: Counter[int]) -> Array:
    def count(choice: Array) -> Array:
        seen[int(np.max(choice))] += 1  # under vmap, a loop goes on while any lane does
        return choice

    return jax.pure_callback(count, jax.ShapeDtypeStruct(choice.shape, choice.dtype), choice)


def _counting(seen: Counter[int]) -> core.Primitive:
    """An operation that passes a choice on. On the CPU it also counts it, and for the card it compiles to nothing."""
    primitive = core.Primitive("count")
    primitive.def_abstract_eval(lambda choice: choice)
    mlir.register_lowering(primitive, lambda _context, choice: [choice])
    on_cpu = mlir.lower_fun(functools.partial(_counted, seen=seen), multiple_results=False)
    mlir.register_lowering(primitive, on_cpu, platform="cpu")
    return primitive


def _map_jaxprs(function: Callable[[core.Jaxpr], core.Jaxpr], parameter: Any) -> Any:
    """An operation's parameter, with `function` applied to any jaxprs that it holds."""
    if type(parameter) is tuple:
        return tuple(_map_jaxprs(function, each) for each in parameter)
    return function(parameter) if isinstance(parameter, core.Jaxpr) else parameter


def watched(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, Outcomes]:
    """The same computation with labels, and the counts that running it on the CPU will fill."""
    outcomes: Outcomes = {}
    labels = (f"choice{number}" for number in itertools.count())

    def count(choice: Any, label: str) -> core.JaxprEqn:
        outcomes[label] = Counter()
        return core.new_jaxpr_eqn([choice], [core.Var(choice.aval)], _counting(outcomes[label]), {}, core.no_effects)

    def rewritten(equation: core.JaxprEqn) -> list[core.JaxprEqn]:
        if platforms := equation.params.get("branches_platforms"):  # `lax.platform_dependent`: the CPU follows the card
            own = next(place for place, names in enumerate(platforms) if names is None or "cuda" in names)
            branches = (rewrite(equation.params["branches"][own]),) * len(platforms)
            return [equation.replace(params=equation.params | {"branches": branches})]
        params = {name: _map_jaxprs(rewrite, each) for name, each in equation.params.items()}
        is_conditional = equation.primitive is cond_p
        if not (is_conditional or equation.primitive is while_p):
            return [equation.replace(params=params)]
        label = next(labels)
        source = equation.source_info
        equation = equation.replace(
            params=params, source_info=source.replace(name_stack=source.name_stack.extend(label))
        )
        if is_conditional:
            index, *operands = equation.invars
            counter = count(index, label)
            return [counter, equation.replace(invars=[*counter.outvars, *operands])]
        test = params["cond_jaxpr"]
        counter = count(test.outvars[0], label)
        test = test.replace(eqns=[*test.eqns, counter], outvars=counter.outvars)
        return [equation.replace(params=params | {"cond_jaxpr": test})]

    def rewrite(jaxpr: core.Jaxpr) -> core.Jaxpr:
        return jaxpr.replace(eqns=[each for equation in jaxpr.eqns for each in rewritten(equation)])

    return rewrite(jaxpr), outcomes
