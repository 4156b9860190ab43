"""Finds a statistic's *terms* in its trace: the arrays whose entry for a symbol depends only on that symbol's counts.

A term is a function of a few *variables*. These are each sample's counts, and then each one's totals along its last
axis, which vary for transitions and with looks. A rule for M classes has terms [M, |A|], in which each class sees only
its own row of a stack.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxtest.engine.tracing import traces
from jaxtest.engine.tracing.programs import Program

LOOKUP = 16  # the cost of one, where most operations cost 1
COSTS = {"div": 4, "sqrt": 4, "rsqrt": 4} | dict.fromkeys(traces.FUNCTIONS, 30)

type Align = Callable[[Any], Any] | None  # where the variables list table entries: gives a constant their shape


class Step(NamedTuple):
    """An operation on the way to a term, and those of its operands that no count affects."""

    cost: int
    constants: list[Any]


class Term(NamedTuple):
    array: Any
    shape: tuple[int, ...]  # in the trace
    variables: frozenset[int]
    steps: Mapping[int, Step]  # by their numbers

    @property
    def is_costly(self) -> bool:
        """Whether a lookup would be quicker."""
        cost = sum(step.cost for step in self.steps.values())
        return self.array.dtype in (np.float64, np.bool_) and cost >= LOOKUP


class _Other(NamedTuple):
    """Any other array that depends on the counts."""

    array: Any


class _Totals(NamedTuple):
    """The sums of a sample along its last axis. They are a `term` once that axis is put back, or if there is one."""

    term: Term


def _totals(counts: Any) -> Any:
    """[..., 1]. Rows are summed as integers, which are half as wide, and a vector as it is, which `lanes` prefers."""
    dtype = jnp.int32 if counts.ndim > 1 else counts.dtype
    return counts.astype(dtype).sum(axis=-1, keepdims=True, dtype=dtype)


def variables_of(counts: Sequence[Any]) -> list[Any]:
    """Those of one trial."""
    return [*counts, *(_totals(each) for each in counts)]


def _adds_leading_axes(broadcast: JaxprEqn, ndim: int) -> bool:
    dimensions = broadcast.params["broadcast_dimensions"]
    return dimensions == tuple(range(ndim - len(dimensions), ndim))


class Reader(NamedTuple):
    """Reads a `program` for its terms of at most `most` variables.

    Attributes:
        widest: the shape of the largest terms.
        known_sizes: for each sample, whether its totals are the same in every trial.
    """

    program: Program
    most: int
    widest: tuple[int, ...]
    known_sizes: tuple[bool, ...]

    def _fits_a_term(self, shape: tuple[int, ...]) -> bool:
        from_last = zip(shape[::-1], self.widest[::-1], strict=False)
        return 0 < len(shape) <= len(self.widest) and all(length in (1, whole) for length, whole in from_last)

    def run(self, given: Any, variables: Sequence[Any], align: Align, replace: Callable[[Term], Any]) -> Any:
        """The statistic, with `replace(term)` for each term that feeds anything else.

        `given` are its constants and the sizes of its samples.
        """
        constants, sizes = given
        shapes = [each.shape for each in self.program.input_types]
        shapes += [(*shape[:-1], 1) for shape in shapes]
        raw = [Term(array, shapes[index], frozenset([index]), {}) for index, array in enumerate(variables)]
        samples = len(self.program.inputs)
        numbers = itertools.count()
        replaced: dict[int, tuple[Term, Any]] = {}

        def settled(value: Any) -> Any:
            if isinstance(value, _Totals):
                return settled(value.term)[..., 0]
            if not isinstance(value, Term):
                return value.array if isinstance(value, _Other) else value
            if id(value) not in replaced:
                replaced[id(value)] = value, replace(value)  # the term is kept so that its id stays its own
            return replaced[id(value)][1]

        def totals(sample: int, result: Any) -> Any:
            if self.known_sizes[sample]:
                return jnp.broadcast_to(sizes[sample], result.shape).astype(result.dtype)
            own = raw[samples + sample]
            shape = (*result.shape, 1) if result.ndim else ()
            array = own.array if align else own.array.reshape(shape)
            term = own._replace(array=array.astype(result.dtype), shape=shape)
            return _Totals(term) if result.ndim else term

        def apply(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
            name = equation.primitive.name
            varying = [value for value in inputs if isinstance(value, Term | _Totals | _Other)]
            if not varying:
                return traces.bind(equation, *inputs)
            result: Any = equation.outvars[0].aval if equation.outvars else None
            first = varying[0]
            if name == "broadcast_in_dim" and isinstance(first, _Totals) and result.shape == first.term.shape:
                return [first.term]
            if name == "reduce_sum" and isinstance(first, Term) and not first.steps:
                (variable,) = first.variables
                whole = variable < samples and math.prod(first.shape) == math.prod(shapes[variable])
                if whole and equation.params["axes"] == (len(first.shape) - 1,):
                    return [totals(variable, result)]
            terms = [value for value in varying if isinstance(value, Term)]
            used = frozenset(variable for term in terms for variable in term.variables)
            steps = {number: step for term in terms for number, step in term.steps.items()}
            is_term = len(terms) == len(varying) and len(used) <= self.most and self._fits_a_term(np.shape(result))
            if is_term and name == "broadcast_in_dim" and _adds_leading_axes(equation, result.ndim):
                (array,) = [terms[0].array] if align else traces.bind(equation, terms[0].array)
                return [Term(array, result.shape, used, steps)]
            if is_term and name in traces.POINTWISE:
                operands = [each.array if isinstance(each, Term) else align(each) if align else each for each in inputs]
                (array,) = traces.bind(equation, *operands)
                if name != "convert_element_type" or array.dtype != np.float64:
                    fixed = [each for each in inputs if not isinstance(each, Term)]
                    steps[next(numbers)] = Step(COSTS.get(name, 1), fixed)
                return [Term(array, result.shape, used, steps)]
            return list(map(_Other, traces.bind(equation, *map(settled, inputs))))

        return settled(traces.interpret(self.program.jaxpr, [*constants, *raw[:samples]], apply)[0])

    def costly_terms(self, given: Any, variables: Sequence[Any], align: Align = None) -> list[Term]:
        """The terms that a table should stand for, in the order in which `run` meets them."""
        found = []

        def note(term: Term) -> Any:
            found.append(term)
            return jnp.zeros(term.shape, term.array.dtype)

        self.run(given, variables, align, note)
        return [term for term in found if term.is_costly]
