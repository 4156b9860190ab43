"""Exact against NumPy and Numba enumerations, and the time that RareEvent and p_value take.

The peers find both errors of Hoeffding's test on five symbols, at one threshold or in 16,384 even bins.
They sum plain probabilities, so they lose errors under 1e-308, and they give no moments or AUC.
"""

import functools
import itertools
import math
import time

import numba
import numpy as np
from scipy.special import gammaln

import jaxtest as jt
from benchmarks.timing import best_of, on_all_cores

P0 = np.array([0.4, 0.3, 0.15, 0.1, 0.05])
P1 = P0[::-1].copy()
LOGS = np.log([P0, P1])
BINS = 2**14
SCALE = (BINS - 1) / -LOGS[0].min()  # bins per unit of the statistic, whose largest value is -log min p0


def numpy_enumeration(n: int, threshold: float | None) -> np.ndarray:
    """Vectorised over the last three symbols, in blocks that stay in cache. It would serve any statistic."""
    log_factorial = gammaln(np.arange(n + 1) + 1.0)
    totals, thirds = np.tril_indices(n + 1)  # in order of their total, so each block is a prefix

    def with_first(first: int) -> np.ndarray:
        sums = np.zeros((2, 1 if threshold is not None else BINS))
        for second in range(n - first + 1):
            rest = n - first - second
            size = (rest + 1) * (rest + 2) // 2
            counts = np.empty((5, size), np.intp)
            counts[0], counts[1], counts[2] = first, second, thirds[:size]
            counts[3], counts[4] = totals[:size] - thirds[:size], rest - totals[:size]
            q = counts / n
            values = (q * np.log(np.maximum(q, 1e-300) / P0[:, None])).sum(axis=0)
            ways = log_factorial[n] - log_factorial[counts].sum(axis=0)
            null, alternative = np.exp(ways + n * np.einsum("ha,at->ht", LOGS, q))
            if threshold is not None:
                sums[:, 0] += null[values >= threshold].sum(), alternative[values < threshold].sum()
            else:
                index = (values * SCALE).astype(np.intp)
                sums += np.bincount(index, null, BINS), np.bincount(index, alternative, BINS)
        return sums

    return sum(on_all_cores(with_first, range(n + 1)))


@numba.njit(nogil=True, fastmath=True)
def _nested_loop(first, n, terms, factors, threshold, whole):
    sums = np.zeros((2, BINS if whole else 1))
    for b in range(n - first + 1):
        for c in range(n - first - b + 1):
            head = terms[0, first] + terms[1, b] + terms[2, c]
            logs = factors[:, 0, first] + factors[:, 1, b] + factors[:, 2, c]
            for d in range(n - first - b - c + 1):
                e = n - first - b - c - d
                value = head + terms[3, d] + terms[4, e]
                for h in range(2):
                    if whole or (value >= threshold) == (h == 0):
                        sums[h, int(value * SCALE) if whole else 0] += math.exp(
                            logs[h] + factors[h, 3, d] + factors[h, 4, e]
                        )
    return sums


def numba_enumeration(n: int, threshold: float | None) -> np.ndarray:
    """Nested loops written for this one statistic, whose terms it looks up in tables."""
    counts = np.arange(n + 1)
    terms = counts / n * np.log(np.maximum(counts, 1) / n / P0[:, None])
    factors = LOGS[..., None] * counts - gammaln(counts + 1) + gammaln(n + 1) / 5
    return sum(
        on_all_cores(lambda first: _nested_loop(first, n, terms, factors, threshold or 0.0, threshold is None), counts)
    )


def _hoeffding(n: int, threshold: float | None) -> jt.Result:
    return jt.evaluate(jt.Problem(P0, P1, n), {"rule": jt.stats.hoeffding}, jt.Exact(), thresholds=threshold)["rule"]


def _enumeration_row(n: int, threshold: float | None, repeats: int) -> dict[str, str | float]:
    result = _hoeffding(n, threshold)
    row: dict[str, str | float] = {
        "task": f"Exact, {math.comb(n + 4, 4):.1e} types, {'whole curve' if threshold is None else 'one threshold'}",
        "jaxtest (s)": best_of(functools.partial(_hoeffding, n, threshold), repeats),
    }
    for name, peer in (("NumPy", numpy_enumeration), ("Numba", numba_enumeration)):
        expected = [1, 1] if threshold is None else [result.false_alarm.value[0], result.miss.value[0]]
        np.testing.assert_allclose(peer(n, threshold).sum(axis=1), expected, rtol=1e-9)
        row[f"{name} / jaxtest"] = best_of(functools.partial(peer, n, threshold), repeats) / float(row["jaxtest (s)"])
    return row


def _batch_row(kind: str, method: jt.Exact | jt.MonteCarlo, size: int) -> dict[str, str | float]:
    """One call for `size` samples of 10 to 60 symbols each, beside a loop of single calls, which it must equal."""
    generator = np.random.default_rng()
    law = P0[:3] / P0[:3].sum()
    x, train0 = generator.multinomial(generator.integers(10, 61, (2, size)), law)

    def p_values(rows: int | slice) -> np.ndarray:
        if kind == "tests of fit":
            return jt.p_value(jt.stats.hoeffding, method, x=x[rows], p0=law).value
        return jt.p_value(jt.stats.gutman, method, x=x[rows], train0=train0[rows]).value

    together = p_values(slice(None))
    p_values(0)
    start = time.perf_counter()
    alone = [p_values(row) for row in range(size)]
    loop = time.perf_counter() - start
    np.testing.assert_allclose(together, alone, rtol=1e-12)
    batch = best_of(functools.partial(p_values, slice(None)), 2)
    task = f"p_value, {size:,} {kind} on 3 symbols, {type(method).__name__}"
    return {"task": task, "jaxtest (s)": batch, "loop / batch": loop / batch}


def run(quick: bool) -> list[dict[str, str | float]]:
    """Warm times, and each peer's as a multiple of ours."""
    sizes, trials, repeats = ([90], 10**5, 1) if quick else ([125, 215], 10**6, 2)
    rows = [_enumeration_row(n, threshold, repeats) for n, threshold in itertools.product(sizes, (0.1, None))]
    gutman = functools.partial(
        jt.evaluate, jt.Problem(P0, P1, 200, 200), {"rule": jt.stats.gutman}, jt.RareEvent(trials)
    )
    samples = {"x": [30, 20, 25, 15, 10], "train0": [12, 18, 20, 25, 25]}
    tasks = {
        "Exact, 231 types": functools.partial(
            jt.evaluate, jt.Problem([0.5, 0.3, 0.2], [0.2, 0.3, 0.5], 20), {"rule": jt.stats.hoeffding}, jt.Exact()
        ),
        f"RareEvent, {trials:.0e} trials, Gutman at one threshold": functools.partial(gutman, thresholds=0.0237),
        f"RareEvent, {trials:.0e} trials, Gutman's whole curve": gutman,
    } | {
        f"p_value, 2 x 5 table of 200, {type(method).__name__}": functools.partial(
            jt.p_value, jt.stats.gutman, method, **samples
        )
        for method in (jt.Exact(), jt.MonteCarlo(trials), jt.RareEvent(trials))
    }
    for name, task in tasks.items():
        task()
        rows.append({"task": name, "jaxtest (s)": best_of(task, repeats)})
    batches = ("tests of fit", jt.Exact()), ("tests of fit", jt.MonteCarlo(10**4)), ("permutation tests", jt.Exact())
    return rows + [_batch_row(kind, method, 50 if quick else 3000) for kind, method in batches]
