"""What a trial of `RareEvent` costs, its pilot included, in trials of `MonteCarlo`. No statistic here is a sum."""

import functools
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp

import jaxtest as jt
from benchmarks.comparison import RANDOM, Row, problem
from benchmarks.timing import best_of

LEVEL = 1e-9  # roughly the false alarm at the threshold, going by the Dvoretzky-Kiefer-Wolfowitz inequality


def kolmogorov(x: jax.Array, p0: jax.Array) -> jax.Array:
    return jnp.abs(jnp.cumsum(x / x.sum() - p0)).max()


def smirnov(x: jax.Array, train0: jax.Array) -> jax.Array:
    return jnp.abs(jnp.cumsum(x / x.sum() - train0 / train0.sum())).max()


def _row(statistic: Callable[..., jax.Array], samples: int, size: int, trials: int) -> Row:
    n = int(RANDOM.integers(100, 400))
    threshold = float(jnp.sqrt(samples * jnp.log(2 / LEVEL) / (2 * n)))
    run = functools.partial(jt.evaluate, problem(size, n), {"statistic": statistic}, thresholds=threshold)
    with warnings.catch_warnings(action="ignore", category=jt.RareEventWarning):
        plain, rare = (best_of(functools.partial(run, method(trials))) for method in (jt.MonteCarlo, jt.RareEvent))
    about: Row = {"statistic": statistic.__name__, "symbols": size, "n = N": n}
    return about | {"MonteCarlo ns": 1e9 * plain / trials, "RareEvent ns": 1e9 * rare / trials, "ratio": rare / plain}


def run(quick: bool) -> list[Row]:
    if quick:
        return [_row(kolmogorov, 1, 4, 10**4)]
    sizes = [int(RANDOM.integers(*span)) for span in ((3, 7), (7, 15), (15, 31))]
    return [_row(*rule, size, 4 * 10**6) for rule in ((kolmogorov, 1), (smirnov, 2)) for size in sizes]
