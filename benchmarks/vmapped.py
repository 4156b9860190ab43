"""The statistics under the user's own `jit` and `vmap`, in float32, beside NumPy on all cores and `rel_entr` in JAX."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.comparison import RANDOM, Row, problem, statistic, with_mean
from benchmarks.peers import NUMPY_TERMS
from benchmarks.timing import best_of, on_all_cores

NUMPY_BLOCK = 2**15  # counts at a time, which stay in cache
SIZES = (2, 9), (9, 40), (40, 3000)  # one alphabet is drawn from each of these ranges


def plain_hoeffding(x: jax.Array, p0: jax.Array) -> jax.Array:
    return jax.scipy.special.rel_entr(x / x.sum(), p0).sum()


def _mapped_seconds(function: Callable[..., jax.Array], given: dict[str, np.ndarray]) -> float:
    arguments = [given[name] for name in inspect.signature(function).parameters if name in given]
    mapped = jax.jit(jax.vmap(function, [0 if each.ndim > 1 else None for each in arguments]))
    placed = jax.device_put(arguments)
    return best_of(lambda: mapped(*placed).block_until_ready(), 6)


def _row(name: str, size: int, counts: int) -> Row:
    n = int(size * RANDOM.integers(5, 50))
    task = problem(size, n)
    types = counts // size
    x, train0, train1 = (RANDOM.multinomial(n, p, types) for p in (task.p0, task.p0, task.p1))
    given = {"x": x, "train0": train0, "train1": train1, "p0": task.p0, "p1": task.p1}
    log_ratio = np.log(task.p1 / task.p0)
    step = max(NUMPY_BLOCK // size, 1)

    def with_numpy(first: int) -> Any:
        block = (each[first : first + step] for each in (x, train0, train1))
        return NUMPY_TERMS[name][1](*block, task.p0, log_ratio, n, n).sum(axis=-1)

    seconds = {
        "jaxtest": _mapped_seconds(statistic(name), given),
        "NumPy": best_of(lambda: on_all_cores(with_numpy, range(0, types, step))),
    }
    if name == "hoeffding":
        seconds["rel_entr"] = _mapped_seconds(plain_hoeffding, given)
    times = {f"{label} ns": 1e9 * each / types for label, each in seconds.items()}
    return {"statistic": name, "symbols": size} | times | {"times faster": seconds["NumPy"] / seconds["jaxtest"]}


def run(quick: bool) -> list[Row]:
    if quick:
        return [_row("hoeffding", 5, 2**16)]
    names = [name for name in NUMPY_TERMS if name != "own"]
    return with_mean([_row(name, int(RANDOM.integers(*span)), 2**21) for name in names for span in SIZES])
