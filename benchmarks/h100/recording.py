"""Runs a job on the CPU with an H100's sizes, and notes what its units of work ask of the device.

The notes are taken where JAX receives its operations, so an eager `jnp` call counts just as a kernel does.
All that is known of the engine is `Tuning` and `Job.fold`.
"""

import contextlib
import functools
import inspect
import os
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax._src.array import ArrayImpl
from jax._src.core import EvalTrace, eval_trace
from jax.extend import core
from jax.extend.core.primitives import jit_p

from benchmarks.h100 import branches
from jaxtest.engine import devices
from jaxtest.engine.job import Job
from jaxtest.tuning import LARGEST_BLOCK, Tuning

TRANSFERS = {"device_put", "stage"}  # JAX's operations that only move an array to the device
# NumPy's work is charged by the bytes that cross to and from the device. A unit that holds far more than that at once
# does work that would go uncharged. The allowance is for Python's own objects.
HELD_PER_CROSSING_BYTE = 8
HELD_ALLOWANCE = 2**22


class ModelError(Exception):
    """A job does something that the model cannot price."""


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel or an eager operation, at one set of shapes.

    Attributes:
        options: for the compiler.
        donated: the places of the arguments that it may overwrite.
        outcomes: how its loops and conditionals went the first time.
    """

    name: str
    jaxpr: core.Jaxpr
    options: dict[str, Any]
    donated: tuple[int, ...]
    outcomes: branches.Outcomes


@dataclass
class Unit:
    """How often a unit of work makes each call, and the bytes of each array that goes to or from the device."""

    calls: Counter[Call] = field(default_factory=Counter)
    transfers: list[int] = field(default_factory=list)


class _Recorder(EvalTrace):
    """Stands in for JAX's evaluation. Each call is computed once, and later ones of the same shapes get that result."""

    def __init__(self) -> None:
        super().__init__()
        self.unit = Unit()
        self.known: dict[Any, tuple[Call, list[jax.Array]]] = {}

    def process_primitive(self, primitive: core.Primitive, args: Sequence[Any], params: dict[str, Any], /) -> Any:
        self.unit.transfers += [np.asarray(each).nbytes for each in args if not isinstance(each, jax.Array)]
        if primitive.name in TRANSFERS:
            return eval_trace.process_primitive(primitive, args, params)
        signature = primitive, *params.items(), *map(jax.typeof, args)
        if signature not in self.known:
            with core.set_current_trace(eval_trace):
                call = _call(primitive, args, params)
                results = jax.jit(core.jaxpr_as_fun(call.jaxpr))(*args)
            self.known[signature] = call, jax.block_until_ready(results)
        call, results = self.known[signature]
        self.unit.calls[call] += 1
        return results if primitive.multiple_results else results[0]

    @contextlib.contextmanager
    def _noting_downloads(self) -> Iterator[None]:
        """NumPy reads a CPU's array through its buffer, and everything else through its `_value`."""

        def noting(read: Callable[..., Any]) -> Callable[..., Any]:
            def noted(array: jax.Array, *flags: int) -> Any:
                self.unit.transfers.append(array.nbytes)
                return read(array, *flags)

            return noted

        with mock.patch.multiple(
            ArrayImpl, __buffer__=noting(ArrayImpl.__buffer__), _value=property(noting(ArrayImpl._value.fget))
        ):
            yield

    def record(self, work: Callable[[], object]) -> Unit:
        """What `work` does the second time, when what it keeps on the device is there already."""
        with core.set_current_trace(self):
            work()
        self.unit = unit = Unit()
        with core.set_current_trace(self), self._noting_downloads():
            held = _peak_bytes(work)
        self.unit = Unit()
        if not unit.calls or held > HELD_ALLOWANCE + HELD_PER_CROSSING_BYTE * sum(unit.transfers):
            raise ModelError(f"a unit works on the host, with {held:,} bytes and {unit.calls.total()} calls")
        return unit


def _call(primitive: core.Primitive, args: Sequence[Any], params: dict[str, Any]) -> Call:
    if primitive is not jit_p:
        jaxpr, outcomes = branches.watched(jax.make_jaxpr(functools.partial(primitive.bind, **params))(*args))
        return Call(primitive.name, jaxpr, {}, (), outcomes)
    jaxpr, outcomes = branches.watched(params["jaxpr"])
    donated = tuple(place for place, is_donated in enumerate(params["donated_invars"]) if is_donated)
    return Call(params["name"], jaxpr, dict(params["compiler_options_kvs"]), donated, outcomes)


def _peak_bytes(work: Callable[[], object]) -> int:
    """The most that Python and NumPy hold at once for `work`."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class _Recorded(BaseException):
    """Stops the job. It is no `Exception`, so that the engine lets it pass."""


def record(run: Callable[[], object]) -> list[tuple[Unit, int]]:
    """The units of the main fold of `run`, and how many there are of each: the first stands for all but the last.

    The main fold is the one that takes the job's progress to its end. What comes before, such as a pilot, really runs.
    """
    found = []
    real_fold = Job.fold

    def fold(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(real_fold).bind(*args, **keywords).arguments
        if given["span"][1] < 1:
            return real_fold(*args, **keywords)
        recorder = _Recorder()

        def merged(index: int) -> object:
            return given["merge"](given["empty"], given["work"](index))

        last = given["units"] - 1
        with devices.settings():
            for index, repeats in [(0, last), (last, 1)] if last else [(0, 1)]:
                found.append((recorder.record(functools.partial(merged, index)), repeats))
        raise _Recorded

    with (
        mock.patch.object(Tuning, "current", functools.partial(Tuning.for_accelerator, LARGEST_BLOCK)),
        mock.patch.object(Job, "fold", fold),
        mock.patch.dict(os.environ, JAXTEST_THREADS="1"),  # another thread's calls would not be seen
        contextlib.suppress(_Recorded),
    ):
        run()
    if not found:
        raise ModelError("the job ended without a main fold")
    return found
