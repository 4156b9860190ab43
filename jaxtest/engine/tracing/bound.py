"""A statistic that is ready to run on blocks of trials."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.counts import is_lumpable
from jaxtest.engine import devices
from jaxtest.engine.tracing import lanes, ordering, programs, rounding
from jaxtest.engine.tracing.programs import Program
from jaxtest.fusion import in_tiles
from jaxtest.labels import SAMPLES
from jaxtest.tuning import Tuning

type Statistic = Callable[..., Any]

SCRATCH_BLOCKS = 4  # the largest array of a statistic may take as much room as this many blocks of counts
HOST_TRIALS = 2**13  # in one call: enough to hide it behind the work that the host does on each trial
MOST_SHOWN = 100  # symbols in a message, past which it lists only those that were seen


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a program came from. All origins are equal, so that no part of one decides what is compiled."""

    name: str
    function: Statistic
    laws: Mapping[str, float]  # those that it names, each with the relative rounding that it came with
    law_places: Mapping[int, str] = field(default_factory=dict)  # among the program's constants and inputs
    scalar_places: range = range(0)  # of the vectors of scalars, among its constants
    order_only: bool = False
    classes: int | None = None  # how many scores it returns, if it is a rule for `confusion`

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin)

    def __hash__(self) -> int:
        return 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bound:
    """A program with its `constants` bound. It is a pytree of those, so a kernel that takes it is compiled once."""

    constants: list[Any]
    program: Program = field(metadata={"static": True})
    origin: Origin = field(metadata={"static": True})
    tuning: Tuning = field(metadata={"static": True})

    @property
    def name(self) -> str:
        """What the user calls it."""
        return self.origin.name

    @property
    def samples(self) -> tuple[str, ...]:
        """The arguments, such as x and train0, that must be drawn for it."""
        return tuple(name for name in self.program.inputs if name in SAMPLES)

    @property
    def width(self) -> int:
        """How many numbers it takes of each trial."""
        return sum(each.size for each in self.program.input_types)

    @property
    def lanes(self) -> int:
        """How many trials to score in one call, where their counts are on the host."""
        return self.tuning.lanes(self.width, HOST_TRIALS)

    @property
    def lumpable(self) -> bool:
        """Whether it is marked as one that may be given the short form of sparse types."""
        function = self.origin.function
        if isinstance(function, functools.partial):
            inherited = not function.args and is_lumpable(function.func, function.keywords)
            return inherited or is_lumpable(function, function.keywords)
        return is_lumpable(function, {})

    def tuned(self, tuning: Tuning) -> Bound:
        """The same statistic for another platform."""
        return replace(self, tuning=tuning)

    def order_only(self) -> Bound:
        """A statistic that puts trials in the same order, but without last steps that could underflow."""
        with devices.settings():
            program = ordering.order_only(self.program)
        return replace(self, program=program, origin=replace(self.origin, order_only=True))

    def given_pooled(self, pooled: np.ndarray) -> Bound:
        """The same statistic as one of `x` alone, where `train0` is what `x` leaves of the `pooled` counts."""
        program = programs.given_pooled(self.program)
        return replace(self, constants=[*self.constants, pooled.astype(program.dtype)], program=program)

    def followed_by(self, view: Callable[..., Array], *settings: Any) -> Bound:
        """The statistic `view(value, *settings)`. The settings are its last constants, so new ones compile nothing."""
        with devices.settings():
            program = programs.followed_by(self.program, view, *map(jax.typeof, settings))
        return replace(self, constants=[*self.constants, *settings], program=program)

    def error_bound(self) -> Bound:
        """A statistic of the same inputs, whose value bounds this one's rounding error: see `rounding.absolute`."""
        origin = self.origin
        program = rounding.error_program(self.program, tuple(origin.law_places))
        of_laws = np.array([origin.laws[law] for law in origin.law_places.values()], float)
        of_constants = [
            np.zeros(()) if place in origin.law_places else rounding.uncertainty(each, place in origin.scalar_places)
            for place, each in enumerate(self.constants)
        ]
        return replace(
            self, constants=[*program.jaxpr.consts, of_laws, *of_constants, *self.constants], program=program
        )

    def score(self, counts: Mapping[str, Array]) -> Array:
        """The statistic [lanes] or scores [M, lanes], in float64, of counts [|A|, lanes]. For use inside a kernel."""
        program = self.program
        arrays = [counts[name] for name in program.inputs]
        trials = arrays[0].shape[-1]
        chex.assert_equal([array.shape for array in arrays], [(*each.shape, trials) for each in program.input_types])

        def run(*parts: Array) -> Array:
            inputs = [
                lanes.Varying(part.astype(program.dtype) if name in SAMPLES else part)
                for name, part in zip(program.inputs, parts, strict=True)
            ]
            count = parts[0].shape[-1]
            (value,) = lanes.run(program.jaxpr, self.constants + inputs, count, self.tuning.on_cpu)
            return lanes.broadcast(value, program.result_shape, count).astype(jnp.float64)

        tile = lanes.tile_size(program.jaxpr, SCRATCH_BLOCKS * self.tuning.block, self.tuning.on_cpu)
        if trials <= tile:
            return run(*arrays)

        def run_tile(first: Array) -> Array:
            return run(*(lax.dynamic_slice_in_dim(array, first, tile, axis=-1) for array in arrays))

        return in_tiles(run_tile, tile, jnp.zeros((*program.result_shape, trials)), axis=-1)

    def nan_error(self, counts: Mapping[str, Any]) -> ValueError:
        """The error to raise when the statistic is NaN on these counts [|A|]."""

        def shown(row: np.ndarray) -> Any:
            if row.size <= MOST_SHOWN:
                return row.tolist()
            return {int(symbol): int(row.flat[symbol]) for symbol in np.flatnonzero(row)[: 10 * MOST_SHOWN]}

        found = ", ".join(f"{name}={shown(np.asarray(counts[name]).astype(int))}" for name in self.samples)
        function = getattr(self.origin.function, "func", self.origin.function)
        cause = f". That happens when {function.nan_when}" if hasattr(function, "nan_when") else ""
        return ValueError(f"statistic {self.name!r} is NaN at {found}{cause}")
