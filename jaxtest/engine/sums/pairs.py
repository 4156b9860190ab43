"""Drawing the two halves of the alphabet from a tilt, and pairing those whose totals add up to the sizes."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.devices import kernel
from jaxtest.engine.sums.terms import ranges
from jaxtest.engine.sums.tilts import Tilt
from jaxtest.fusion import lookup
from jaxtest.sampling import alias, bits, tables
from jaxtest.sampling.bits import Seed
from jaxtest.tuning import power_over

LANES = 2**12
PARTNERS = 4  # right halves that a left one is paired with, at most. They stand for all that match it.
LEAST_CHANCE = 2.0**-64  # of an entry that an alias row could draw


class _Rows(NamedTuple):
    """An alias row for each symbol, and beside each of its columns that entry's value, height and key."""

    layout: Any  # [symbols, 2]: where a row starts and the log of its width, the left half's symbols first
    table: Any
    values: Any
    heights: Any
    keys: Any


class Pairs(NamedTuple):
    """Trials made of a left and a right half. Each stands for `multiples` of all pairs of the halves drawn."""

    values: np.ndarray
    heights: np.ndarray
    multiples: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray
    most_alike: int  # halves on one side with the same totals


@kernel
def _draw(rows: _Rows, first_symbol: Array, stop: Array, stream: Array, first: Array) -> tuple[Array, ...]:
    """The value, height and key [LANES] of the halves that the symbols up to `stop` make."""
    states = bits.states(stream, first, LANES)

    def add(symbol: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        start, log_width = rows.layout[symbol]
        entries = start + alias.draw(rows.table, start, log_width, bits.word(states, symbol))
        return tuple(total + lookup(each, entries) for total, each in zip(sums, rows[2:], strict=True))

    return lax.fori_loop(first_symbol, stop, add, tuple(jnp.zeros(LANES, each.dtype) for each in rows[2:]))


def halves(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The symbols in two sets of nearly equal weight, each from its lightest to its heaviest."""
    sets: tuple[list[int], list[int]] = [], []
    lead = 0.0
    for symbol in np.argsort(-weights, kind="stable").tolist():
        side = int(lead > 0 or (lead == 0 and len(sets[0]) > len(sets[1])))
        sets[side].append(symbol)
        lead += -weights[symbol] if side else weights[symbol]
    return np.array(sets[0][::-1], int), np.array(sets[1][::-1], int)


class Pairer:
    """Draws pairs from one tilt."""

    def __init__(self, tilt: Tilt) -> None:
        terms = tilt.terms
        self.key = terms.key
        left, right = halves(terms.by_row(np.add, tilt.chances * terms.counts.sum(axis=0)))
        self.ends = 0, len(left), len(left) + len(right)
        is_kept = tilt.chances >= LEAST_CHANCE
        lengths = terms.by_row(np.add, is_kept.astype(int))
        log_widths = np.frexp(np.maximum(lengths - 1, 1))[1]
        widths = 1 << log_widths
        starts = np.cumsum(widths) - widths
        table = alias.allocate(widths.sum())
        places = np.repeat(starts, lengths) + ranges(lengths)

        def placed(array: np.ndarray) -> np.ndarray:
            padded = np.zeros(len(table), array.dtype)
            padded[places] = array[is_kept]
            return padded

        chances = placed(tilt.chances)
        for width in np.unique(widths).tolist():
            own = starts[widths == width]
            tables.fill(table, own, own, width, lambda _, entries: chances[entries.astype(int)])
        layout = np.column_stack([starts, log_widths]).astype(np.int32)[np.append(left, right)]
        layout = np.resize(layout, (power_over(len(layout), 8), 2))
        self.rows = _Rows(layout, table, placed(terms.values), placed(tilt.heights), placed(terms.keys))

    def pairs(self, seed: Seed, draws: int) -> Pairs:
        """From that many draws of each half."""
        rows = jax.device_put(self.rows)

        def half(side: int) -> list[np.ndarray]:
            draw = functools.partial(_draw, rows, *self.ends[side : side + 2], bits.stream(*seed, side))
            blocks = [draw(first) for first in range(0, draws, LANES)]
            return [np.concatenate(parts)[:draws] for parts in zip(*blocks, strict=True)]

        left_values, left_heights, left_keys = half(0)
        right_values, right_heights, right_keys = half(1)
        # Among halves with one key, the order is that of drawing, and so has nothing to do with their values.
        left_order = np.argsort(-left_keys, kind="stable")
        right_order = np.argsort(right_keys, kind="stable")
        wanted = self.key - left_keys[left_order]
        firsts = right_keys[right_order].searchsorted(wanted)
        matches = right_keys[right_order].searchsorted(wanted, "right") - firsts
        partners = np.minimum(matches, PARTNERS)
        own = np.repeat(np.arange(draws), partners)
        lefts = left_order[own]
        rights = right_order[firsts[own] + np.arange(len(own)) % matches[own]]
        most_alike = max(np.unique_counts(keys.astype(float)).counts.max() for keys in (left_keys, right_keys))
        values = left_values[lefts] + right_values[rights]
        heights = left_heights[lefts] + right_heights[rights]
        return Pairs(values, heights, matches[own] / partners[own], lefts, rights, int(most_alike))
