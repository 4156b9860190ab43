"""Monte Carlo as a skilled user writes it: the library's own sampler, in blocks, on all cores.

Each peer does less than `evaluate`: it counts errors at one threshold, and makes no ROC, intervals or moments.
A statistic here is a sum over symbols, written once for arrays of any library and for Numba's scalars.
"""

import functools
import importlib.util
import math
from collections.abc import Callable
from typing import Any

import jax
import numba
import numpy as np
import scipy.special
lazy import cupy
lazy import cupyx.scipy.special
lazy import torch

import jaxtest as jt
from benchmarks.timing import CORES, on_all_cores

type Peer = Callable[[str, jt.Problem, int], Any]
THRESHOLD = 0.1


def terms(xlogy: Any, lgamma: Any) -> dict[str, tuple[int, Callable[..., Any]]]:
    """For each statistic, the training samples that it needs and one symbol's part. Both samples have size m."""

    def gutman(x: Any, a: Any, b: Any, p0: Any, log_ratio: Any, n: int, m: int) -> Any:
        return (xlogy(x, x / n) + xlogy(a, a / m) - xlogy(x + a, (x + a) / (n + m))) / n

    def gutman_difference(x: Any, a: Any, b: Any, p0: Any, log_ratio: Any, n: int, m: int) -> Any:
        return (xlogy(a, a) - xlogy(x + a, x + a) - xlogy(b, b) + xlogy(x + b, x + b)) / n

    def bayes_ratio(x: Any, a: Any, b: Any, p0: Any, log_ratio: Any, n: int, m: int) -> Any:
        return (lgamma(x + b + 1.0) - lgamma(b + 1.0) - lgamma(x + a + 1.0) + lgamma(a + 1.0)) / n

    def squared_distance(x: Any, a: Any, b: Any, p0: Any, log_ratio: Any, n: int, m: int) -> Any:
        return (a * (a - 1) - b * (b - 1)) / (m * (m - 1.0)) - 2 * x * (a - b) / (1.0 * n * m)

    return {
        "likelihood_ratio": (0, lambda x, a, b, p0, log_ratio, n, m: x * log_ratio / n),
        "hoeffding": (0, lambda x, a, b, p0, log_ratio, n, m: xlogy(x, x / (n * p0)) / n),
        "cressie_read": (0, lambda x, a, b, p0, log_ratio, n, m: 0.9 * x * ((x / (n * p0)) ** (2 / 3) - 1) / n),
        "own": (0, lambda x, a, b, p0, log_ratio, n, m: ((x / n) ** 0.5 - p0**0.5) ** 2),
        "variation": (1, lambda x, a, b, p0, log_ratio, n, m: abs(x / n - a / m) / 2),
        "gutman": (1, gutman),
        "plugin_ratio": (2, lambda x, a, b, p0, log_ratio, n, m: xlogy(x / n, (b + 0.5) / (a + 0.5))),
        "stein": (2, lambda x, a, b, p0, log_ratio, n, m: xlogy(x / n - (a + 0.5) / m, (a + 0.5) / (b + 0.5))),
        "gutman_difference": (2, gutman_difference),
        "bayes_ratio": (2, bayes_ratio),
        "squared_distance": (2, squared_distance),
    }


NUMPY_TERMS = terms(lambda a, b: a * np.log(np.maximum(b, 1e-300)), scipy.special.gammaln)
NUMBA_TERMS = terms(numba.njit(lambda a, b: a * math.log(b) if a != 0 else 0.0), math.lgamma)


def block_values(entry: tuple[int, Any], draw: Any, laws: tuple[Any, Any, Any], n: int, m: int) -> list[Any]:
    """One block's statistic under each hypothesis. `draw(n, p)` gives counts [trials, |A|]."""
    (training, term), (p0, p1, log_ratio) = entry, laws
    a, b = (draw(m, p) if side < training else 0 for side, p in enumerate((p0, p1)))
    return [term(draw(n, p), a, b, p0, log_ratio, n, m).sum(-1) for p in (p0, p1)]


def _laws(problem: jt.Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return problem.p0.copy(), problem.p1.copy(), np.log(problem.p1 / problem.p0)


def numpy_values(name: str, problem: jt.Problem, trials: int, keep: Callable[[np.ndarray], Any]) -> list[Any]:
    """`keep` of each block's values under each hypothesis."""
    laws, block = _laws(problem), max(1, min(2**16 // problem.alphabet_size, -(-trials // CORES)))

    def run(first: int) -> list[Any]:
        draw = functools.partial(np.random.default_rng(first).multinomial, size=min(block, trials - first))
        return list(map(keep, block_values(NUMPY_TERMS[name], draw, laws, problem.n, problem.n_train[0])))

    return on_all_cores(run, range(0, trials, block))


def with_numpy(name: str, problem: jt.Problem, trials: int) -> Any:
    return np.sum(numpy_values(name, problem, trials, lambda values: (values >= THRESHOLD).sum()), axis=0)


@functools.cache
def numba_kernel(name: str, draw: Any) -> Any:
    """A `prange` loop over trials. `draw(source, n, p)` gives one type."""
    training, term = NUMBA_TERMS[name][0], numba.njit(NUMBA_TERMS[name][1], error_model="numpy")

    @numba.njit(parallel=True)
    def kernel(p0: Any, p1: Any, log_ratio: Any, sources: Any, n: int, m: int, trials: int) -> tuple[int, int]:
        hits0 = hits1 = 0
        for _ in numba.prange(trials):
            x0, x1 = draw(sources[0], n, p0), draw(sources[1], n, p1)
            a = draw(sources[2], m, p0) if training > 0 else x0
            b = draw(sources[3], m, p1) if training > 1 else x0
            value0 = value1 = 0.0
            for k in range(len(p0)):
                value0 += term(x0[k], a[k], b[k], p0[k], log_ratio[k], n, m)
                value1 += term(x1[k], a[k], b[k], p0[k], log_ratio[k], n, m)
            hits0 += value0 >= THRESHOLD
            hits1 += value1 >= THRESHOLD
        return hits0, hits1

    return kernel


@numba.njit
def _multinomial(source: Any, n: int, p: np.ndarray) -> np.ndarray:
    return np.random.multinomial(n, p)


def with_numba(name: str, problem: jt.Problem, trials: int) -> Any:
    return numba_kernel(name, _multinomial)(*_laws(problem), np.zeros(4), problem.n, problem.n_train[0], trials)


@functools.partial(jax.jit, static_argnames=("name", "block"))
def _jax_block(key: Any, laws: Any, n: float, m: float, name: str, block: int) -> Any:
    keys = iter(jax.random.split(key, 4))

    def draw(n: int, p: Any) -> Any:
        return jax.random.multinomial(next(keys), n, p, shape=(block, len(p)))

    entry = terms(jax.scipy.special.xlogy, jax.scipy.special.gammaln)[name]
    return [(values >= THRESHOLD).sum() for values in block_values(entry, draw, laws, n, m)]


def jax_block(problem: jt.Problem) -> int:
    """The trials that plain JAX runs at a time."""
    return max(1, (2**14 if jax.default_backend() == "cpu" else 2**24) // problem.alphabet_size)


def with_jax(name: str, problem: jt.Problem, trials: int) -> Any:
    laws, block, sizes = _laws(problem), jax_block(problem), (float(problem.n), float(problem.n_train[0]))

    def run(first: int) -> Any:
        return jax.device_get(_jax_block(jax.random.key(first), laws, *sizes, name, block))

    return np.sum(on_all_cores(run, range(0, trials, block)), axis=0)


def _by_binomials(name: str, problem: jt.Problem, trials: int, xp: Any, special: Any, binomial: Any, move: Any) -> Any:
    """CuPy's and PyTorch's multinomials draw whole sequences, so a chain of their binomials is the faster way."""
    laws, block = tuple(map(move, _laws(problem))), jax_block(problem)
    entry, hits = terms(special.xlogy, special.gammaln)[name], [0, 0]

    def draw(n: int, p: Any) -> Any:
        chances = (p / xp.flip(xp.cumsum(xp.flip(p, (0,)), 0), (0,))).clip(0, 1)
        left, counts = xp.ones_like(xp.broadcast_to(p[:1], (block,))) * n, []
        for chance in chances[:-1]:
            counts.append(binomial(left, xp.broadcast_to(chance, (block,))))
            left = left - counts[-1]
        return xp.stack([*counts, left], -1)

    for _ in range(0, trials, block):
        values = block_values(entry, draw, laws, problem.n, problem.n_train[0])
        hits = [total + (each >= THRESHOLD).sum() for total, each in zip(hits, values, strict=True)]
    return [int(total) for total in hits]


def with_torch(name: str, problem: jt.Problem, trials: int) -> Any:
    move = functools.partial(torch.tensor, device="cuda" if torch.cuda.is_available() else "cpu", dtype=torch.float32)
    return _by_binomials(name, problem, trials, torch, torch.special, torch.binomial, move)


def with_cupy(name: str, problem: jt.Problem, trials: int) -> Any:
    def binomial(n: Any, p: Any) -> Any:
        return cupy.random.binomial(n.astype(cupy.int64), p).astype(cupy.float64)

    return _by_binomials(name, problem, trials, cupy, cupyx.scipy.special, binomial, cupy.asarray)


def available() -> dict[str, Peer]:
    """The peers for JAX's device."""
    if jax.default_backend() == "cpu":
        return {"NumPy": with_numpy, "Numba": with_numba, "plain JAX": with_jax}
    others = {"CuPy": ("cupy", with_cupy), "PyTorch": ("torch", with_torch)}
    return {"plain JAX": with_jax} | {
        k: peer for k, (module, peer) in others.items() if importlib.util.find_spec(module)
    }
