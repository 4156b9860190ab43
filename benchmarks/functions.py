"""`sample_counts` called directly, under the user's own `jit` in float32. One call each, so NumPy has one core."""

import functools
from collections.abc import Callable
from typing import Any

import jax

import jaxtest as jt
from benchmarks.comparison import RANDOM, Row, problem
from benchmarks.timing import best_of


def _nanoseconds(call: Callable[[], Any], types: int) -> float:
    jax.block_until_ready(call())
    return 1e9 * best_of(lambda: jax.block_until_ready(call())) / types


def _rows(size: int, n: int, types: int) -> list[Row]:
    p, key = problem(size, n).p0, jax.random.key(0)
    keys, few = jax.random.split(key, types), types // 16
    plain = jax.jit(lambda key, p: jax.random.multinomial(key, float(n), p, shape=(few, size)))
    sampling = {
        "NumPy ns": _nanoseconds(lambda: RANDOM.multinomial(n, p, few), few),
        "plain JAX ns": _nanoseconds(lambda: plain(key, p), few),
    }
    calls: dict[str, tuple[Any, ...]] = {
        "sample_counts": (sampling, lambda key: jt.sample_counts(key, p, n, types), key),
        "sample_counts, vmap over keys": (sampling, jax.vmap(lambda key: jt.sample_counts(key, p, n)), keys),
        "sample_counts, traced n": (sampling, lambda key, n: jt.sample_counts(key, p, n, types), key, n),
    }
    rows: list[Row] = []
    for label, (others, function, *arguments) in calls.items():
        mine = _nanoseconds(functools.partial(jax.jit(function), *arguments), types)
        about: Row = {"call": label, "symbols": size, "n": n, "jaxtest ns": mine}
        rows.append(about | others | {"times faster": min(others.values()) / mine})
    return rows


def run(quick: bool) -> list[Row]:
    shapes = [(5, 50)] if quick else [(5, 50), (100, 2000), (10, 10**6)]
    return [row for size, n in shapes for row in _rows(size, n, (2**18 if quick else 2**23) // size)]
