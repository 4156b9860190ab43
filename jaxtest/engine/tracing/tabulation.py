"""Replaces the costly part of a statistic by a table, in a run long enough to repay building it.

Most statistics sum terms that each depend on one symbol's counts, and a count has few plausible values. The trace
shows which arrays are such `terms`, so a user's statistic gains as a built-in one does.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine import devices
from jaxtest.engine.tracing import traces
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.programs import Program
from jaxtest.engine.tracing.terms import Reader, Term, variables_of
from jaxtest.fusion import lookup, lookup_apart, unfused
from jaxtest.model import stacked
from jaxtest.sampling import alias, tables
from jaxtest.sources import Multinomial, Source, Transitions

LEAST_WORK = 2**18  # counts in a run, under which no table repays its compilation
USES = 6  # times that an entry must be used, on average
MOST_ENTRIES = 2**22
CHUNK = 2**13  # entries built at a time


class _Window(NamedTuple):
    """A table's layout. Symbol k has entries from `start[k]` on, for `widths` values from `least` [variables, |A|]."""

    start: Any
    least: Any
    widths: Any


class _Group(NamedTuple):
    """What one table stands for: a term of some `shape`, which depends on some `variables`."""

    variables: tuple[int, ...]
    shape: tuple[int, ...]


def _given_types(program: Program) -> tuple[list[Any], list[Any]]:
    """Those of its constants, and of the sizes of its samples."""
    return program.constant_types, [jax.ShapeDtypeStruct(each.shape[:-1], np.int32) for each in program.input_types]


def _terms_at_zero(reader: Reader, given: Any) -> list[Term]:
    counts = [jnp.zeros(each.shape, each.dtype) for each in reader.program.input_types]
    return reader.costly_terms(given, variables_of(counts))


@functools.lru_cache(maxsize=256)
def _groups(reader: Reader) -> tuple[_Group, ...]:
    """One for each table."""
    terms: list[Term] = []
    jax.eval_shape(lambda given: terms.extend(_terms_at_zero(reader, given)), _given_types(reader.program))
    return tuple(_Group(tuple(sorted(term.variables)), term.shape) for term in terms)


@functools.partial(devices.kernel, static_argnums=0)
def _alike_axes(reader: Reader, given: Any) -> list[Array]:
    """For each costly term and each of its axes, whether it is the same function all along that axis."""

    def of_term(term: Term) -> Array:
        constants = {id(each): each for step in term.steps.values() for each in step.constants if np.size(each) > 1}
        arrays = [jnp.broadcast_to(each, reader.widest) for each in constants.values()]
        axes = range(len(reader.widest) - len(term.shape), len(reader.widest))
        alike = [[(each == lax.index_in_dim(each, 0, axis)).all() for each in arrays] for axis in axes]
        return jnp.array(alike, bool).all(axis=1)

    return list(map(of_term, _terms_at_zero(reader, given)))


@functools.partial(devices.kernel, static_argnums=(0, 1))
def _entries(reader: Reader, which: int, given: Any, window: _Window, places: Array, first: int) -> Array:
    """One table's entries from `first` on, which belong to these `places` in the widest terms, row by row."""

    def align(array: Any) -> Any:
        if np.size(array) == 1:
            return jnp.broadcast_to(array.ravel(), places.shape) if np.ndim(array) else array
        return lookup_apart(jnp.broadcast_to(array, reader.widest).ravel(), places)

    dtype = reader.program.dtype
    rest = first + jnp.arange(len(places)) - align(window.start)
    variables = [jnp.zeros(len(places), dtype)] * (2 * len(reader.program.inputs))
    for variable, least, width in reversed(list(zip(_groups(reader)[which].variables, *window[1:], strict=True))):
        rest, own = jnp.divmod(rest.astype(jnp.int32), align(width))
        variables[variable] = unfused(align(least) + own).astype(dtype)
    return reader.costly_terms(given, variables, align)[which].array.astype(np.float64)


@functools.lru_cache(maxsize=256)
def _with_lookups(reader: Reader, lengths: tuple[int, ...]) -> tuple[Program, list[Any]]:
    """A program that also takes the sizes, and a table and window for each costly term or none; and its constants."""
    program = reader.program

    def call(given: Any, built: Any, counts: Any) -> Any:
        remaining = iter(built)
        variables = variables_of(counts)

        def replace(term: Term) -> Any:
            if not built or not term.is_costly:
                return term.array
            (table, window) = next(remaining)
            index = 0
            for variable, least, width in zip(sorted(term.variables), *window[1:], strict=True):
                place = variables[variable].astype(jnp.int32) - least
                index = index * width + lax.clamp(np.int32(0), place, width - 1)
            return lookup(table, window.start + index).astype(term.array.dtype)

        return reader.run(given, variables, None, replace)

    built = []
    for group, length in zip(_groups(reader) if lengths else (), lengths, strict=True):
        row = jax.ShapeDtypeStruct(group.shape, np.int32)
        rows = [row] * len(group.variables)
        built.append((jax.ShapeDtypeStruct((length,), np.float64), _Window(row, rows, rows)))
    closed = jax.make_jaxpr(call)(_given_types(program), built, program.input_types)
    key = program.key, *reader[1:], lengths
    return Program(key, program.inputs, program.dtype, traces.pruned(closed.jaxpr)), closed.consts


def _count_range(source: Multinomial | Transitions, tails: bool) -> np.ndarray:
    """The least and the greatest count [2, *shape]."""
    if tails:
        return np.stack([0 * source.law, np.where(source.law > 0, source.total, 0)])
    fewest, most = _total_range(source)
    return np.stack([tables.plausible(source.law, fewest)[0], tables.plausible(source.law, most)[1]])


def _total_range(source: Multinomial | Transitions) -> np.ndarray:
    """The same [2, ..., 1] for the totals along the last axis."""
    if isinstance(source, Multinomial):
        return np.full((2, 1), source.total)
    _, entered = tables.plausible(source.law.max(axis=0), source.total)  # by the likeliest way in, at every step
    return np.stack([0 * entered, np.minimum(entered + 1, source.total)])[..., None]


def _spanning(ranges: Sequence[np.ndarray]) -> np.ndarray:
    """The least range [2, ...] that covers them all."""
    least, greatest = np.stack(ranges, axis=1)
    return np.stack([least.min(axis=0), greatest.max(axis=0)])


def _layout(group: _Group, ranges: Sequence[np.ndarray], alike: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first value and the number of values [variables, *shape] in a table, from each variable's `ranges`.

    Symbols or classes that have the same function share their entries, if that takes fewer, and those then stay in
    cache. The shape is 1 along such an axis.
    """
    least, greatest = (
        np.array([np.broadcast_to(ranges[variable][end], group.shape) for variable in group.variables])
        for end in (0, 1)
    )

    def shared_along(axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        first = least.min(axis=axes, keepdims=True)
        return first, greatest.max(axis=axes, keepdims=True) - first + 1

    axes = (1 + np.flatnonzero(alike)).tolist()
    choices = (chosen for count in range(len(axes) + 1) for chosen in itertools.combinations(axes, count))
    return min(map(shared_along, choices), key=lambda layout: layout[1].prod(axis=0).sum())


def _table(reader: Reader, which: int, given: Any, least: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, _Window]:
    """The table of one costly term, with its window."""

    def spread(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array, _groups(reader)[which].shape).astype(np.int32)

    entries = widths.prod(axis=0).astype(int)
    start = np.cumsum(entries).reshape(entries.shape) - entries
    window = _Window(spread(start), list(map(spread, least)), list(map(spread, widths)))
    corner = (1,) * (len(reader.widest) - entries.ndim) + entries.shape
    owners = np.arange(math.prod(reader.widest), dtype=np.int32).reshape(reader.widest)[*map(slice, corner)]
    places = np.repeat(owners.ravel(), entries.ravel())
    chunks = np.pad(places, (0, -len(places) % CHUNK), mode="edge").reshape(-1, CHUNK)
    parts = [_entries(reader, which, given, window, chunk, k * CHUNK) for k, chunk in enumerate(chunks)]
    table = alias.allocate(entries.sum()).view(np.float64)
    np.concatenate(parts, out=table[: chunks.size])
    return alias.widened(table), window


def _tables(reader: Reader, given: Any, ranges: Sequence[np.ndarray], work: int) -> tuple[Reader, list[Any]]:
    """The tables with their windows, if they pay, and the reader whose terms they stand for."""
    for tried in reader, reader._replace(most=1):
        if not (groups := _groups(tried)):
            continue
        alike = jax.device_get(_alike_axes(tried, given))
        layouts = [_layout(group, ranges, axes) for group, axes in zip(groups, alike, strict=True)]
        if sum(widths.prod(axis=0).sum() for _, widths in layouts) <= min(work / USES, MOST_ENTRIES):
            return tried, [_table(tried, which, given, *layout) for which, layout in enumerate(layouts)]
    return reader, []


def tabulated(bound: Bound, cases: Sequence[Mapping[str, Source]], trials: int, tails: bool = False) -> Bound:
    """The same statistic for that many trials, with tables if they pay. Each of the `cases` has a source for each slot.

    Without `tails`, a count is taken to lie in the range outside which a sampler's own tables are cut. Even without
    tables, a size that all the cases share no longer has to be summed for each trial.
    """
    program = bound.program
    kinds = {type(source) for case in cases for source in case.values()}
    is_chain = kinds == {Transitions} and len(program.shape) == 2 and not program.result_shape
    widest = max(program.shape, (*program.result_shape, program.shape[-1]), key=len)
    work = trials * math.prod(widest)
    if work < LEAST_WORK or not (is_chain or kinds == {Multinomial}):
        return bound

    def of_samples(range_of: Callable[[Any], np.ndarray]) -> list[np.ndarray]:
        distinct = {slot: {id(case[slot]): case[slot] for case in cases}.values() for slot in cases[0]}
        by_slot = {slot: _spanning(list(map(range_of, sources))) for slot, sources in distinct.items()}
        by_sample = stacked(by_slot, functools.partial(np.stack, axis=1))
        return [by_sample[sample] for sample in bound.samples]

    totals = of_samples(_total_range)
    ranges = of_samples(functools.partial(_count_range, tails=tails)) + totals
    reader = Reader(program, 2, widest, tuple(np.array_equal(least, greatest) for least, greatest in totals))
    given = bound.constants, [least[..., 0].astype(np.int32) for least, _ in totals]
    reader, built = _tables(reader, given, ranges, work)
    quicker, own = _with_lookups(reader, tuple(len(table) for table, _ in built))
    return dataclasses.replace(bound, constants=[*own, *jax.tree.leaves((given, built))], program=quicker)
