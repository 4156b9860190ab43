"""Finding exactly where a value lies among up to millions of edges, in a few lookups.

A float's bits make an integer *key* in the same order, whose top bits name its *band*. The stretch of a band that holds
edges is divided evenly into *cells*, a few for each edge. A table says how many edges come before each cell, and a
short binary search goes on from there.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.fusion import lookup

BAND_BITS = 15  # the sign, the exponent and three more
PLACE_BITS = 64 - BAND_BITS
CELLS_PER_EDGE = 2  # at least, and under twice as many
SIZES = 2 ** np.array([6, 12, 15, *range(18, 28)])  # that the edges are padded to, which leaves few shapes to compile
FEWEST_STEPS = 4  # and for the same reason the steps of a search are at least this many, and even


def _key(values: Any) -> Any:
    """Integers in the order of the floats, and equal for 0.0 and -0.0."""
    bits = values.view("int64")
    sign = bits >> 63
    return ((bits & np.iinfo(np.int64).max) ^ sign) - sign


def _band(keys: Any) -> Any:
    return (keys >> PLACE_BITS).astype("int32") + 2 ** (BAND_BITS - 1)


def _padded(table: np.ndarray, room: int, fill: int) -> np.ndarray:
    size = next(size for size in SIZES if size >= room)
    return np.pad(table, (0, size - len(table)), constant_values=fill)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Edges:
    """Ascending edges, with the tables that lead to them.

    Attributes:
        keys: of the edges, and then at least two that no value reaches.
        least_keys: [bands], where each band's cells start.
        spans: [bands], the first of a band's cells, and in the two lowest bytes the logs of their number and width.
        before: [cells], the edges in all earlier cells.
        steps: of the search, enough for the fullest cell.
    """

    keys: Any
    least_keys: Any
    spans: Any
    before: Any
    steps: int = dataclasses.field(metadata={"static": True})

    @staticmethod
    def of(edges: np.ndarray) -> Edges:
        keys = _key(edges)
        bounds = _band(keys).searchsorted(np.arange(2**BAND_BITS + 1))
        held = np.diff(bounds)
        least_keys = keys[bounds[:-1].clip(max=len(keys) - 1)]
        stretches = np.where(held > 0, keys[bounds[1:] - 1] - least_keys, 0)
        log_cells = np.frexp(np.maximum(CELLS_PER_EDGE * held - 1, 0))[1].astype(np.int64)
        log_widths = np.maximum(np.frexp(stretches)[1] - log_cells, 0)
        ends = np.cumsum(1 << log_cells)
        spans = (ends - (1 << log_cells)) << 16 | log_cells << 8 | log_widths
        in_cells = np.bincount(_cell(keys, least_keys.repeat(held), spans.repeat(held)), minlength=ends[-1])
        before = np.cumsum(in_cells, dtype=np.int32) - in_cells.astype(np.int32)
        steps = int(in_cells.max()).bit_length()
        keys = _padded(keys, len(keys) + 2, np.iinfo(np.int64).max)
        room = 2 * CELLS_PER_EDGE * len(keys) + 2**BAND_BITS
        return Edges(
            keys, least_keys, spans, np.pad(before, (0, room - len(before))), max(steps + steps % 2, FEWEST_STEPS)
        )

    @property
    def bins(self) -> int:
        """How many answers `locate` has room for."""
        return len(self.keys)

    def locate(self, values: Array) -> Array:
        """How many edges each value reaches. NaN gets the last of the `bins`, which no other value does."""
        keys = _key(values)
        band = _band(keys)
        reached = lookup(self.before, _cell(keys, lookup(self.least_keys, band), lookup(self.spans, band)))
        for step in 2 ** np.arange(self.steps, dtype=np.int32)[::-1]:
            reached += jnp.where(lookup(self.keys, reached + (step - 1)) <= keys, step, 0)
        return jnp.where(jnp.isnan(values), self.bins - 1, reached)


def _cell(keys: Any, least_keys: Any, spans: Any) -> Any:
    """The cell of each key, given its band's entries."""
    last = (1 << (spans >> 8 & 255)) - 1
    return (spans >> 16) + ((keys - least_keys) >> (spans & 255)).clip(0, last)
