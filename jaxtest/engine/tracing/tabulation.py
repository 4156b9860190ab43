"""Replaces the costly part of a statistic by a table, in a run long enough to repay building it.

Most statistics sum terms that each depend on one symbol's counts, and a count has few plausible values. The trace
shows which arrays are such terms, so a user's statistic gains as a built-in one does.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxtest.engine import devices
from jaxtest.engine.tracing import traces
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.programs import Program
from jaxtest.fusion import lookup, unfused
from jaxtest.sampling import alias, tables
from jaxtest.sources import Multinomial

LEAST_WORK = 2**18  # counts in a run, under which no table repays its compilation
USES = 6  # times that an entry must be used, on average
MOST_ENTRIES = 2**22
CHUNK = 2**13  # entries built at a time
LOOKUP = 16  # the cost of one, where most operations cost 1
COSTS = {"div": 4, "sqrt": 4, "rsqrt": 4} | dict.fromkeys(traces.FUNCTIONS, 30)


class _Term(NamedTuple):
    """An array [|A|] whose entry for a symbol depends only on that symbol's counts in `samples`."""

    array: Any
    samples: frozenset[int]
    steps: frozenset[tuple[int, int]]  # the operations that lead to it, each with its cost


class _Other(NamedTuple):
    """Any other array that depends on the counts."""

    array: Any


class _Window(NamedTuple):
    """A table's layout. Symbol k has entries from `start[k]` on, for `widths` counts from `least` [samples, |A|]."""

    start: Any
    least: Any
    widths: Any


def _run(
    program: Program, most: int, arguments: Any, align: Callable[[Any], Any], replace: Callable[[_Term], Any]
) -> Any:
    """The statistic, with `replace(term)` for each term of `most` samples or fewer that feeds anything else.

    `arguments` are its constants, sample sizes and counts. `align` gives a constant the shape of the counts.
    """
    constants, sizes, counts = arguments
    numbers = itertools.count()
    replaced: dict[int, tuple[_Term, Any]] = {}

    def settled(value: Any) -> Any:
        if not isinstance(value, _Term):
            return value.array if isinstance(value, _Other) else value
        if id(value) not in replaced:
            replaced[id(value)] = value, replace(value)  # the term is kept so that its id stays its own
        return replaced[id(value)][1]

    def apply(equation: JaxprEqn, inputs: list[Any]) -> list[Any]:
        name = equation.primitive.name
        varying = [value for value in inputs if isinstance(value, _Term | _Other)]
        if not varying:
            return traces.bind(equation, *inputs)
        terms = [value for value in varying if isinstance(value, _Term)]
        samples = frozenset(sample for term in terms for sample in term.samples)
        steps = frozenset(step for term in terms for step in term.steps)
        result: Any = equation.outvars[0].aval if equation.outvars else None
        if name == "reduce_sum" and equation.params["axes"] and terms and not steps:
            return [sizes[min(samples)].astype(result.dtype)]
        pointwise = name in traces.POINTWISE and result.shape == program.shape
        if pointwise and len(terms) == len(varying) and len(samples) <= most:
            (array,) = traces.bind(
                equation, *(each.array if isinstance(each, _Term) else align(each) for each in inputs)
            )
            unchanged = name == "convert_element_type" and array.dtype == np.float64
            return [_Term(array, samples, steps if unchanged else steps | {(next(numbers), COSTS.get(name, 1))})]
        return list(map(_Other, traces.bind(equation, *map(settled, inputs))))

    raw = [_Term(array, frozenset([index]), frozenset()) for index, array in enumerate(counts)]
    return settled(traces.interpret(program.jaxpr, [*constants, *raw], apply)[0])


def _is_costly(term: _Term) -> bool:
    return term.array.dtype in (np.float64, np.bool_) and sum(cost for _, cost in term.steps) >= LOOKUP


def _costly_terms(program: Program, most: int, arguments: Any, align: Callable[[Any], Any]) -> list[_Term]:
    found = []

    def note(term: _Term) -> Array:
        found.append(term)
        return jnp.zeros(program.shape, term.array.dtype)

    _run(program, most, arguments, align, note)
    return list(filter(_is_costly, found))


def _shapes(program: Program) -> tuple[list[Any], ...]:
    sizes = [jax.ShapeDtypeStruct((), np.int32) for _ in program.inputs]
    return program.constant_types, sizes, program.input_types


@functools.lru_cache(maxsize=256)
def _groups(program: Program, most: int) -> tuple[tuple[int, ...], ...]:
    """The samples that each table depends on."""
    terms: list[_Term] = []
    jax.eval_shape(lambda given: terms.extend(_costly_terms(program, most, given, lambda x: x)), _shapes(program))
    return tuple(tuple(sorted(term.samples)) for term in terms)


@functools.partial(devices.kernel, static_argnums=(0, 1, 2))
def _entries(program: Program, most: int, which: int, given: Any, window: _Window, symbols: Array, first: int) -> Array:
    """One table's entries from `first` on, which belong to `symbols`."""

    def align(array: Any) -> Any:
        if np.size(array) == 1:
            return jnp.broadcast_to(array, symbols.shape) if np.ndim(array) else array
        return unfused(first, lambda: lookup(array, symbols))

    rest = first + jnp.arange(len(symbols)) - align(window.start)
    counts = [jnp.zeros(len(symbols), program.dtype)] * len(program.inputs)
    for sample, least, width in reversed(list(zip(_groups(program, most)[which], *window[1:], strict=True))):
        rest, own = jnp.divmod(rest.astype(jnp.int32), align(width))
        counts[sample] = unfused(first, lambda: align(least) + own).astype(program.dtype)  # noqa: B023
    return _costly_terms(program, most, (*given, counts), align)[which].array.astype(np.float64)


@functools.lru_cache(maxsize=256)
def _with_lookups(program: Program, most: int, lengths: tuple[int, ...]) -> tuple[Program, list[Any]]:
    """A program that also takes the sizes, and a table and window for each costly term or none; and its constants."""

    def call(constants: Any, sizes: Any, built: Any, counts: Any) -> Any:
        remaining = iter(built)

        def replace(term: _Term) -> Any:
            if not built or not _is_costly(term):
                return term.array
            (table, window) = next(remaining)
            index = 0
            for sample, least, width in zip(sorted(term.samples), *window[1:], strict=True):
                index = index * width + lax.clamp(np.int32(0), counts[sample].astype(jnp.int32) - least, width - 1)
            return lookup(table, window.start + index).astype(term.array.dtype)

        return _run(program, most, (constants, sizes, counts), lambda x: x, replace)

    constants, sizes, counts = _shapes(program)
    row = jax.ShapeDtypeStruct(counts[0].shape, np.int32)
    built = [
        (jax.ShapeDtypeStruct((length,), np.float64), _Window(row, [row] * len(group), [row] * len(group)))
        for group, length in zip(_groups(program, most) if lengths else (), lengths, strict=True)
    ]
    closed = jax.make_jaxpr(call)(constants, sizes, built, counts)
    return Program(
        (program.key, most, lengths), program.inputs, program.dtype, traces.pruned(closed.jaxpr)
    ), closed.consts


def _tables(program: Program, given: Any, laws: Any, work: int, tails: bool) -> tuple[int, list[tuple[Any, _Window]]]:
    """The most samples that a table depends on, and the tables, if they pay."""
    sizes = given[1]
    least, greatest = np.stack([tables.plausible(*sample) for sample in zip(laws, sizes, strict=True)], axis=1)
    if tails:
        least = 0 * least
        greatest = np.where(np.array(laws) > 0, np.array(sizes, float)[:, None], 0)
    widths = greatest - least + 1
    for most in 2, 1:
        groups = list(map(list, _groups(program, most)))
        entries = [widths[group].prod(axis=0) for group in groups]
        if groups and sum(map(np.sum, entries)) <= min(work / USES, MOST_ENTRIES):
            break
    else:
        return 2, []
    built = []
    for which, (group, each) in enumerate(zip(groups, entries, strict=True)):
        start, *rows = (array.astype(np.int32) for array in (np.cumsum(each) - each, least[group], widths[group]))
        window = _Window(start, *map(list, rows))
        table = alias.allocate(each.sum()).view(np.float64)
        symbols = np.repeat(np.arange(len(each), dtype=np.int32), each.astype(int))
        chunks = np.pad(symbols, (0, -len(symbols) % CHUNK), mode="edge").reshape(-1, CHUNK)
        parts = [_entries(program, most, which, given, window, chunk, k * CHUNK) for k, chunk in enumerate(chunks)]
        np.concatenate(parts, out=table[: chunks.size])
        built.append((alias.widened(table), window))
    return most, built


def tabulated(bound: Bound, sources: Mapping[str, Multinomial], trials: int, tails: bool = False) -> Bound:
    """The same statistic for that many trials from these `sources`, with tables if they pay.

    Without `tails`, a count is taken to lie in the range outside which the sampler's own tables are cut.
    Even without tables, the sizes no longer have to be summed for each trial.
    """
    program = bound.program
    laws = [sources[name].law for name in bound.samples]
    given = bound.constants, [np.int32(sources[name].total) for name in bound.samples]
    work = trials * len(laws[0])
    if work < LEAST_WORK:
        return bound
    most, built = _tables(program, given, laws, work, tails)
    quicker, own = _with_lookups(program, most, tuple(len(table) for table, _ in built))
    return dataclasses.replace(bound, constants=[*own, *jax.tree.leaves((given, built))], program=quicker)
