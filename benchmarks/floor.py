"""Hoeffding's test beside its floor on this CPU, and beside a Numba loop over our own tables."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np

from benchmarks import peers
from benchmarks.comparison import Row, ours, peer_time, problem
from benchmarks.timing import CORES, best_of
from jaxtest import numerics
from jaxtest.engine import devices
from jaxtest.fusion import lookup
from jaxtest.sampling import bits, inversion, sampler_for, sparse, tables, tree
from jaxtest.tuning import Tuning

WORDS = 2**14


def _rate(step: Any) -> float:
    """Nanoseconds on one core for each element of step(states), with everything in cache."""
    with devices.settings():
        loop = devices.kernel(lambda states: jax.lax.fori_loop(0, 500, lambda _, states: step(states), states))
        states = bits.states(bits.stream(0), 0, WORDS)
        return 1e9 * best_of(lambda: loop(states).block_until_ready(), 4) / (500 * WORDS)


def rates() -> dict[str, float]:
    """What the indispensable operations cost."""
    table, values = (
        np.random.default_rng(0).integers(2**63, size=2**12, dtype=np.uint64),
        np.random.default_rng(0).random(2**19),
    )
    return {
        "word": _rate(lambda states: bits.word(states, 0)),
        "lookup": _rate(lambda states: lookup(table, states & np.uint64(2**12 - 1))),
        "log": _rate(lambda states: numerics.log((states >> 2).view(float)).view(jnp.uint64)),
        "sort": 1e9 * best_of(lambda: np.sort(values)) / len(values),
    }


@numba.njit
def _from_tables(source: Any, n: int, p: np.ndarray) -> np.ndarray:
    plan = source[: 7 * len(p)].reshape(len(p), 7)
    table = source[7 * len(p) :]
    counts, state = np.zeros(len(p), np.int64), np.uint64(np.random.randint(2**62))
    counts[0], level = n, 1
    for k in range(1, len(p)):
        level = k if k == 2 * level else level
        start, least, most, log_width, base, slope, flip = plan[k]
        state += np.uint64(0x9E3779B97F4A7C15)
        z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        shared, word, mask = counts[k - level], np.int64(z ^ (z >> np.uint64(31))), (1 << log_width) - 1
        row = min(max(shared, least), most) - least
        entry = table[start + (row << log_width) + (word & mask)]
        drawn = (word if word | mask < entry else entry) & mask
        drawn = min(shared, drawn + max(0, base + (row * slope >> tables.SLOPE_BITS)))
        counts[k] = shared - drawn if flip else drawn
        counts[k - level] -= counts[k]
    return counts


def _yardstick(task: Any) -> peers.Peer:
    built = [tables.build(tree.splits(p), task.n) for p in (task.p0, task.p1)]
    # One array for each law, since `prange` takes no nested tuples.
    sources = 2 * tuple(np.append(each.layout, each.table) for each in built)
    laws = task.p0.copy(), task.p1.copy(), task.p0.copy()
    return lambda name, _, trials: peers.numba_kernel(name, _from_tables)(*laws, sources, task.n, task.n, trials)


def run(quick: bool) -> list[Row]:
    if not Tuning.current().on_cpu:
        return [{"sampler": "measured on a CPU only"}]
    cost = rates()
    rows: list[Row] = [{"sampler": f"one {name}, one core", "floor ns": value} for name, value in cost.items()]
    for size, n in [(5, 50)] if quick else [(5, 50), (20, 200), (100, 2000), (1000, 200), (10, 10**6)]:
        task, trials = problem(size, n), int((6e6 if quick else 6e7) / size)
        kind = type(sampler_for(task.p0, n, trials))
        draw = 2 * cost["word"] + cost["log"] if kind is inversion.Inversion else cost["word"] + cost["lookup"]
        floor = ((n if kind is sparse.Sparse else size - 1) * draw + size * cost["lookup"] + cost["sort"]) * 2 / CORES
        mine = 1e9 * best_of(functools.partial(ours, "hoeffding", task, trials), 4) / trials
        row: Row = {"sampler": kind.__name__, "symbols": size, "n": n, "floor ns": floor, "jaxtest ns": mine}
        row["over the floor"] = mine / floor
        if kind is tables.Tables:
            row["Numba on our tables ns"] = 1e9 * peer_time(_yardstick(task), "hoeffding", task, 0.15)
        rows.append(row | {"Numba ns": 1e9 * peer_time(peers.with_numba, "hoeffding", task, 0.15)})
    return rows
