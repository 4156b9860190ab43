"""Ties a statistic to a problem: what it needs, whether it can run, and how to score a block of trials."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr

from jaxtest.checks import SAMPLES
from jaxtest.counts import is_lumpable
from jaxtest.engine import devices, lanes, traces
from jaxtest.problem import Problem

type Statistic = Callable[..., Any]
KNOWN_LAWS = ("p0", "p1")


@dataclass(frozen=True)
class Program:
    """A traced statistic. Equal programs share compiled code.

    A statistic is traced anew for every run, and only then compared. Caching by the function would go on
    using the old value of a global that the user has changed.
    """

    key: Hashable
    inputs: tuple[str, ...]
    dtype: np.dtype
    jaxpr: Jaxpr = field(compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of each sample's counts."""
        return cast(Any, self.jaxpr.invars[-1].aval).shape


@dataclass(frozen=True)
class Source:
    """Where a program came from. No part of it decides what is compiled."""

    name: str = field(compare=False)
    function: Statistic = field(compare=False)
    laws: tuple[str, ...] = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bound:
    """A statistic ready to run. It is a pytree whose leaves are the laws and other arrays that it closes over."""

    constants: list[Any]
    program: Program = field(metadata={"static": True})
    source: Source = field(metadata={"static": True})

    @property
    def name(self) -> str:
        """What the user calls it."""
        return self.source.name

    @property
    def samples(self) -> tuple[str, ...]:
        """Those of x, train0 and train1 that must be drawn for it."""
        return tuple(name for name in self.program.inputs if name in SAMPLES)

    @property
    def lumpable(self) -> bool:
        """Whether it may be given the short form of sparse types."""
        function = self.source.function
        if isinstance(function, functools.partial):
            inherited = not function.args and is_lumpable(function.func, function.keywords)
            return inherited or is_lumpable(function, function.keywords)
        return is_lumpable(function, {})

    def shortened(self, rows: int) -> Bound:
        """The same statistic for the short form, where the laws too differ from trial to trial."""
        return _trace(self.source, self.samples + self.source.laws, rows, {})

    def replaced(self, function: Statistic) -> Bound:
        """Another function of the same samples, and of no laws."""
        return _trace(Source(self.name, function, ()), self.samples, self.program.shape[0], {})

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
        cause = getattr(getattr(self.source.function, "func", self.source.function), "nan_when", None)
        return ValueError(
            f"statistic {self.name!r} is NaN at {found}" + (f". That happens when {cause}" if cause else "")
        )


@functools.lru_cache(maxsize=1024)
def _token(structure: Hashable) -> object:
    """One object for equal structures, which would be slow to compare at every call of a kernel."""
    return object()


def _trace(source: Source, inputs: tuple[str, ...], size: int, laws: Mapping[str, Any]) -> Bound:
    signature = inspect.signature(source.function)

    def traced(dtype: type) -> Any:
        def call(*arrays: Array) -> Any:
            given = {**dict(zip(inputs, arrays, strict=True)), **laws}
            arguments = inspect.BoundArguments(signature, {k: given[k] for k in signature.parameters if k in given})
            return source.function(*arguments.args, **arguments.kwargs)

        shapes = [jax.ShapeDtypeStruct((size,), dtype if name in SAMPLES else np.float64) for name in inputs]
        with jax.default_matmul_precision("highest"):  # so that a trace is the same whatever the device
            return np.dtype(dtype), *jax.make_jaxpr(call, return_shape=True)(*shapes)

    try:
        try:
            dtype, closed, result = traced(np.float64)  # products of large counts would wrap around as integers
        except TypeError, ValueError:
            dtype, closed, result = traced(np.int64)  # for statistics that index with counts
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"statistic {source.name!r} cannot be traced: use jax.numpy in place of numpy, jnp.asarray(table)[x] "
            f"to look counts up, and jnp.where in place of `if` and masks ({str(error).splitlines()[0]})"
        ) from error
    except Exception as error:
        raise ValueError(f"statistic {source.name!r} fails on this problem: {type(error).__name__}: {error}") from error
    if getattr(result, "shape", None) != () or result.dtype.kind == "c":
        found = f"{result.dtype} of shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
        raise ValueError(f"statistic {source.name!r} must return one real scalar for a trial, but returns {found}")
    constants, jaxpr = list(closed.consts), closed.jaxpr
    return Bound(constants, Program(_token(traces.structure(jaxpr)), inputs, dtype, jaxpr), source)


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
            laws = {law: jax.device_put(getattr(problem, law)) for law in KNOWN_LAWS if law in wanted}
            samples = tuple(sample for sample in SAMPLES if sample in wanted) or ("x",)
            bound[name] = _trace(Source(name, function, tuple(laws)), samples, problem.alphabet_size, laws)
    return bound
