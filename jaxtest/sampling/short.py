"""The short form of sparse types: one row for each sample drawn, however long the alphabet is."""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array, lax

from jaxtest.fusion import lookup, scatter
from jaxtest.tuning import Tuning

SCRATCH_SHARE = 8  # the table over the alphabet is this many times smaller than a block, to stay in cache


def padded_length(n: int) -> int:
    """More than n, from a short list of lengths so that a new n seldom compiles anything."""
    step = max(16, 1 << max(0, n.bit_length() - 2))
    return (n // step + 1) * step


def _last_rows_by_table(symbols: Array, size: int, room: int) -> Array:
    """For each of `symbols` [rows, lanes], the last row of its lane that holds the same symbol.

    Each writes its row into a table over the alphabet and reads back the winner. Later lanes write larger
    numbers, so they reuse the table without clearing it, which would cost |A| a trial. It takes `room` entries.
    """
    rows, lanes = symbols.shape
    tile = min(lanes & -lanes, 1 << max(0, (room // size).bit_length() - 1))
    cells = (symbols.T.reshape(-1, tile, rows) + size * jnp.arange(tile, dtype=jnp.int32)[:, None]).reshape(
        -1, tile * rows
    )
    stamps = jnp.arange(lanes * rows, dtype=jnp.int32).reshape(cells.shape)

    def step(table: Array, written: tuple[Array, Array]) -> tuple[Array, Array]:
        cell, stamp = written
        table = scatter(lax.scatter_max, table, cell, stamp)
        return table, lookup(table, cell)

    winners = lax.scan(step, jnp.zeros(size * tile, jnp.int32), (cells, stamps))[1]
    return winners.reshape(lanes, rows).T - rows * jnp.arange(lanes, dtype=jnp.int32)


def _last_rows_by_sorting(symbols: Array, size: int) -> Array:
    """The same for all lanes at once. Sorted with its row as its low bits, each symbol's last row ends its run."""
    rows, lanes = symbols.shape
    row_bits = rows.bit_length()
    kind = jnp.int32 if size << row_bits < 2**31 else jnp.int64
    keys = (symbols.astype(kind) << row_bits | jnp.arange(rows, dtype=kind)[:, None]).sort(axis=0, stable=False)
    ends_run = jnp.vstack([keys[:-1] >> row_bits != keys[1:] >> row_bits, jnp.ones((1, lanes), bool)])
    last_keys = lax.cummin(jnp.where(ends_run, keys, jnp.iinfo(kind).max), reverse=True)
    own, last = ((each & (2**row_bits - 1)).astype(jnp.int32) for each in (keys, last_keys))
    cells = own * lanes + jnp.arange(lanes, dtype=jnp.int32)
    return scatter(lax.scatter_add, jnp.zeros(rows * lanes, jnp.int32), cells, last).reshape(rows, lanes)


def short_form(samples: Mapping[str, Array], laws: Mapping[str, Array], size: int, tuning: Tuning) -> dict[str, Array]:
    """Counts and laws [rows, lanes] over the symbols seen, from sequences [length, lanes] padded with `size`.

    The rows that hold no symbol share what is left of each law, which needs more symbols than there are rows.
    """
    symbols = jnp.concatenate(list(samples.values()))
    rows, lanes = symbols.shape
    if tuning.on_cpu:
        row = _last_rows_by_table(symbols, size + 1, tuning.block // SCRATCH_SHARE)
    else:
        row = _last_rows_by_sorting(symbols, size + 1)
    cells = row * lanes + jnp.arange(lanes, dtype=jnp.int32)
    short, start = {}, 0
    for name, sequence in samples.items():
        at = cells[start : start + len(sequence)]
        present = (sequence < size).astype(jnp.int32)
        short[name] = scatter(lax.scatter_add, jnp.zeros(rows * lanes, jnp.int32), at, present).reshape(rows, lanes)
        start += len(sequence)
    seen = (row == jnp.arange(rows, dtype=jnp.int32)[:, None]) & (symbols < size)
    for name, law in laws.items():
        held = jnp.where(seen, lookup(law, symbols), 0)
        left = jnp.maximum(1 - held.sum(axis=0), 1e-100)  # truly positive, even where rounding says not
        short[name] = jnp.where(seen, held, left / (rows - seen.sum(axis=0)))
    return short
