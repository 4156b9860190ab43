"""Ties a statistic to a problem: what it needs, whether it can run, and how to score a block of trials."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.checks import SAMPLES
from jaxtest.counts import is_lumpable
from jaxtest.engine import devices
from jaxtest.engine.tracing import lanes, ordering, programs, rounding, widths
from jaxtest.engine.tracing.programs import Program
from jaxtest.labels import on_alphabet
from jaxtest.problem import Problem

type Statistic = Callable[..., Any]
KNOWN_LAWS = ("p0", "p1")


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a program came from. All origins are equal, so that no part of one decides what is compiled."""

    name: str
    function: Statistic
    laws: Mapping[str, float]  # those that it names, each with the relative rounding that it came with
    law_places: Mapping[int, str] = field(default_factory=dict)  # among the program's constants and inputs
    scalar_places: range = range(0)  # of the vectors of scalars, among its constants
    order_only: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin)

    def __hash__(self) -> int:
        return 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bound:
    """A statistic ready to run. It is a pytree whose leaves are the laws and other arrays that it closes over."""

    constants: list[Any]
    program: Program = field(metadata={"static": True})
    origin: Origin = field(metadata={"static": True})

    @property
    def name(self) -> str:
        """What the user calls it."""
        return self.origin.name

    @property
    def samples(self) -> tuple[str, ...]:
        """Those of x, train0 and train1 that must be drawn for it."""
        return tuple(name for name in self.program.inputs if name in SAMPLES)

    @property
    def lumpable(self) -> bool:
        """Whether it may be given the short form of sparse types."""
        function = self.origin.function
        if isinstance(function, functools.partial):
            inherited = not function.args and is_lumpable(function.func, function.keywords)
            return inherited or is_lumpable(function, function.keywords)
        return is_lumpable(function, {})

    def shortened(self, rows: int) -> Bound:
        """The same statistic for the short form, where the laws too differ from trial to trial."""
        short = _trace(self.origin, (*self.samples, *self.origin.laws), rows, {})
        return short.order_only() if self.origin.order_only else short

    def replaced(self, function: Statistic) -> Bound:
        """Another function of the same samples, and of no laws."""
        return _trace(Origin(self.name, function, {}), self.samples, self.program.shape[0], {})

    def order_only(self) -> Bound:
        """A statistic that puts trials in the same order, but without last steps that could underflow."""
        with devices.settings():
            return Bound(self.constants, ordering.order_only(self.program), replace(self.origin, order_only=True))

    def error_bound(self) -> Bound:
        """A statistic of the same inputs, whose value bounds this one's rounding error: see `rounding.absolute`."""
        origin = self.origin
        program = rounding.error_program(self.program, tuple(origin.law_places))
        of_laws = np.array([origin.laws[law] for law in origin.law_places.values()], float)
        of_constants = [
            np.zeros(())
            if place in origin.law_places
            else rounding.uncertainty(constant, place in origin.scalar_places)
            for place, constant in enumerate(self.constants)
        ]
        return Bound([*program.jaxpr.consts, of_laws, *of_constants, *self.constants], program, origin)

    def score(self, counts: Mapping[str, Array]) -> Array:
        """The statistic, as float64 [lanes], of counts [|A|, lanes]."""
        program, on_cpu = self.program, devices.on_cpu()
        arrays = [counts[name] for name in program.inputs]

        def run(*parts: Array) -> Array:
            inputs = [
                lanes.Varying(part.astype(program.dtype) if name in SAMPLES else part)
                for name, part in zip(program.inputs, parts, strict=True)
            ]
            (value,) = lanes.run(program.jaxpr, self.constants + inputs, parts[0].shape[-1], on_cpu)
            return lanes.spread(value, (), parts[0].shape[-1]).astype(jnp.float64)

        trials, tile = arrays[0].shape[-1], lanes.tile_size(program.jaxpr, 4 * devices.block_size(), on_cpu)
        if trials <= tile:
            return run(*arrays)

        def add_tile(index: Array, values: Array) -> Array:
            first = jnp.minimum(index * tile, trials - tile)
            part = run(*(lax.dynamic_slice_in_dim(array, first, tile, axis=1) for array in arrays))
            return lax.dynamic_update_slice_in_dim(values, part, first, 0)

        return lax.fori_loop(0, -(-trials // tile), add_tile, jnp.zeros(trials))

    def nan_error(self, counts: Mapping[str, Any]) -> ValueError:
        """The error to raise when the statistic is NaN on these counts [|A|]."""

        def shown(row: np.ndarray) -> Any:
            return row.tolist() if len(row) <= 100 else {int(k): int(row[k]) for k in np.flatnonzero(row)[:1000]}

        found = ", ".join(f"{name}={shown(np.asarray(counts[name]).astype(int))}" for name in self.samples)
        cause = getattr(getattr(self.origin.function, "func", self.origin.function), "nan_when", None)
        return ValueError(
            f"statistic {self.name!r} is NaN at {found}" + (f". That happens when {cause}" if cause else "")
        )


def _trace(origin: Origin, inputs: tuple[str, ...], size: int, laws: Mapping[str, Any]) -> Bound:
    signature = inspect.signature(origin.function)

    def traced(dtype: type) -> Any:
        def call(*arrays: Array) -> Any:
            given = {**dict(zip(inputs, arrays, strict=True)), **laws}
            arguments = inspect.BoundArguments(signature, {k: given[k] for k in signature.parameters if k in given})
            return origin.function(*arguments.args, **arguments.kwargs)

        shapes = [jax.ShapeDtypeStruct((size,), dtype if name in SAMPLES else np.float64) for name in inputs]
        with jax.default_matmul_precision("highest"):  # so that a trace is the same whatever the device
            return np.dtype(dtype), *widths.trace_in_float64(call, shapes)

    try:
        try:
            dtype, parts, result = traced(np.float64)  # products of large counts would wrap around as integers
        except TypeError, ValueError:
            dtype, parts, result = traced(np.int64)  # for statistics that index with counts
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"statistic {origin.name!r} cannot be traced: use jax.numpy in place of numpy, jnp.asarray(table)[x] "
            f"to look counts up, and jnp.where in place of `if` and masks ({str(error).splitlines()[0]})"
        ) from error
    except Exception as error:
        raise ValueError(f"statistic {origin.name!r} fails on this problem: {type(error).__name__}: {error}") from error
    if getattr(result, "shape", None) != () or result.dtype.kind == "c":
        found = f"{result.dtype} of shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
        raise ValueError(f"statistic {origin.name!r} must return one real scalar for a trial, but returns {found}")
    program, constants, scalar_places = programs.split(parts, inputs, dtype)
    law_places = {place: name for place, array in enumerate(constants) for name, law in laws.items() if array is law}
    law_places |= {place: name for place, name in enumerate(inputs, len(constants)) if name in KNOWN_LAWS}
    return Bound(constants, program, replace(origin, law_places=law_places, scalar_places=scalar_places))


def _wanted(name: str, function: Statistic, problem: Problem) -> set[str]:
    """The arguments that the engine must supply."""
    if not callable(function):
        raise ValueError(f"statistic {name!r} must be a function, not {function!r:.80}")
    missing = {"train0": problem.n_train[0] == 0, "train1": problem.n_train[1] == 0}
    wanted = set()
    try:
        parameters = inspect.signature(function).parameters
    except ValueError as error:
        raise ValueError(f"statistic {name!r} has a bad setting: {error.__cause__ or error}") from None
    for argument, parameter in parameters.items():
        required = parameter.default is parameter.empty
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if required and argument not in SAMPLES + KNOWN_LAWS:
            raise ValueError(
                f"statistic {name!r} takes the unknown argument {argument!r}; the engine passes only "
                f"{', '.join(SAMPLES + KNOWN_LAWS)}, so bind anything else with functools.partial"
            )
        if required and missing.get(argument):
            raise ValueError(f"statistic {name!r} needs training data ({argument}), but n_train is {problem.n_train}")
        if required or (parameter.default is None and not missing.get(argument)):
            wanted.add(argument)
    return wanted


def prepare(problem: Problem, statistics: Mapping[str, Statistic]) -> dict[str, Bound]:
    """Check and trace each statistic, without running any. Raises ValueError for one that cannot run."""
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a jaxtest.Problem, not {problem!r:.80}")
    if not isinstance(statistics, Mapping) or not statistics:
        raise ValueError(f'statistics must map names to functions, as in {{"g": stats.gutman}}, not {statistics!r:.80}')
    bound = {}
    with devices.settings():
        for name, function in statistics.items():
            wanted = _wanted(name, function, problem)
            laws = {law: jax.device_put(np.asarray(getattr(problem, law))) for law in KNOWN_LAWS if law in wanted}
            samples = tuple(sample for sample in SAMPLES if sample in wanted) or ("x",)
            roundings = dict(zip(KNOWN_LAWS, problem.rounding, strict=True))
            with on_alphabet(function, problem.p0, problem.p1) as aligned:
                origin = Origin(name, aligned, {law: roundings[law] for law in laws})
                bound[name] = _trace(origin, samples, problem.alphabet_size, laws)
    return bound
