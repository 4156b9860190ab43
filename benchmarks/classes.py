"""`confusion` for many classes and for sequential tests, beside NumPy on all cores and Numba.

A trial covers every hypothesis. The peers count the answers at one threshold, and know no ties. They take one log for
each pair of counts, work out each training sample's own part once a trial, and stop each sequential trial early.
"""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

import jaxtest as jt
from benchmarks.comparison import RANDOM, Row
from benchmarks.timing import CORES, best_of, on_all_cores, seconds_a_trial

CAP = 1000  # of a sequential test


def k_log_k(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.maximum(counts, 1))


@numba.njit
def scalar_k_log_k(count: int) -> float:
    return count * math.log(count) if count else 0.0


@numba.njit
def nearest_two(costs: np.ndarray) -> tuple[int, float]:
    """The place of the least cost, and the second least."""
    leader, second = 0, np.inf
    for index in range(1, len(costs)):
        second = min(second, max(costs[index], costs[leader]))
        leader = index if costs[index] < costs[leader] else leader
    return leader, second


def numpy_classes(laws: np.ndarray, n: int, threshold: float, trials: int) -> np.ndarray:
    """Unnikrishnan's rule, with N = n."""
    block = min(2**15 // laws.size, -(-trials // CORES))

    def run(first: int) -> list[np.ndarray]:
        generator = np.random.default_rng(first)
        count = min(block, trials - first)
        train = generator.multinomial(n, laws, (count, len(laws)))
        own = k_log_k(train).sum(axis=-1) + 2 * n * math.log(2)
        rows = []
        for law in laws:
            x = generator.multinomial(n, law, (count, 1))
            costs = own + k_log_k(x).sum(axis=-1) - k_log_k(x + train).sum(axis=-1)
            answers = np.where(np.partition(costs, 1)[:, 1] >= n * threshold, costs.argmin(axis=1), len(laws))
            rows.append(np.bincount(answers, minlength=len(laws) + 1))
        return rows

    return np.sum(on_all_cores(run, range(0, trials, block)), axis=0)


@numba.njit(parallel=True)
def numba_classes(laws: np.ndarray, n: int, threshold: float, trials: int) -> np.ndarray:
    classes, size = laws.shape
    matrices = np.zeros((CORES, classes, classes + 1))
    for core in numba.prange(CORES):
        train = np.zeros((classes, size), np.int64)
        own, costs = np.zeros(classes), np.zeros(classes)
        for _ in range(trials // CORES):
            for j in range(classes):
                train[j] = np.random.multinomial(n, laws[j])
                own[j] = 2 * n * math.log(2)
                for a in range(size):
                    own[j] += scalar_k_log_k(train[j, a])
            for h in range(classes):
                x = np.random.multinomial(n, laws[h])
                shared = 0.0
                for a in range(size):
                    shared += scalar_k_log_k(x[a])
                for j in range(classes):
                    costs[j] = own[j] + shared
                    for a in range(size):
                        costs[j] -= scalar_k_log_k(x[a] + train[j, a])
                leader, second = nearest_two(costs)
                matrices[core, h, leader if second >= n * threshold else classes] += 1
    return matrices.sum(axis=0)


def numpy_sequential(laws: np.ndarray, n_train: int, threshold: float, trials: int) -> np.ndarray:
    """Wald's test, or with training data `rules.sequential`. Finished trials are dropped at each step."""
    block = min(2**14, -(-trials // CORES))
    classes, size = laws.shape

    def run(first: int) -> np.ndarray:
        generator = np.random.default_rng(first)
        matrix = np.zeros((classes, classes))
        count = min(block, trials - first)
        train = generator.multinomial(n_train, laws, (count, classes)).swapaxes(1, 2)
        for row, law in zip(matrix, laws, strict=True):
            alive = np.arange(count)
            costs = np.zeros((count, classes))
            x = np.zeros((count, size))
            for n in range(1, CAP + 1):
                symbols = np.cumsum(law[:-1]).searchsorted(generator.random(len(alive)))
                if n_train:
                    x[alive, symbols] += 1
                    seen = x[alive, symbols][:, None]
                    pooled = seen + train[alive, symbols]
                    costs += k_log_k(seen) - k_log_k(seen - 1) - k_log_k(pooled) + k_log_k(pooled - 1)
                    costs += k_log_k(n + n_train) - k_log_k(n + n_train - 1) - k_log_k(n) + k_log_k(n - 1)
                else:
                    costs -= np.log(laws.T)[symbols]
                least = np.partition(costs, 1)
                stops = least[:, 1] - (0 if n_train else least[:, 0]) >= threshold
                row += np.bincount(costs[stops].argmin(axis=1), minlength=classes)
                alive, costs = alive[~stops], costs[~stops]
                if not len(alive):
                    break
        return matrix

    return np.sum(on_all_cores(run, range(0, trials, block)), axis=0)


@numba.njit(parallel=True)
def numba_sequential(laws: np.ndarray, n_train: int, threshold: float, trials: int) -> np.ndarray:
    """Each step updates the costs for its one symbol."""
    classes, size = laws.shape
    logs = np.log(laws)
    of_length = np.array([gain(n + n_train) - gain(n) for n in range(1, CAP + 1)])
    matrices = np.zeros((CORES, classes, classes))
    for core in numba.prange(CORES):
        train = np.zeros((classes, size), np.int64)
        x, costs = np.zeros(size, np.int64), np.zeros(classes)
        for _ in range(trials // CORES):
            for j in range(classes if n_train else 0):
                train[j] = np.random.multinomial(n_train, laws[j])
            for h in range(classes):
                x[:] = 0
                costs[:] = 0
                for n in range(1, CAP + 1):
                    left, a = np.random.random() - laws[h, 0], 0
                    while left >= 0 and a < size - 1:
                        a += 1
                        left -= laws[h, a]
                    x[a] += 1
                    shared = gain(x[a]) + of_length[n - 1] if n_train else 0.0
                    for j in range(classes):
                        costs[j] += shared - gain(x[a] + train[j, a]) if n_train else -logs[j, a]
                    leader, second = nearest_two(costs)
                    if second - (0 if n_train else costs[leader]) >= threshold:
                        matrices[core, h, leader] += 1
                        break
    return matrices.sum(axis=0)


@numba.njit
def gain(count: int) -> float:
    return scalar_k_log_k(count) - scalar_k_log_k(count - 1)


def compare(about: Row, ours: Callable[[int], jt.Confusion], peers: dict[str, Any], trials: int, quick: bool) -> Row:
    """Nanoseconds for each trial. It checks that each peer finds the same chance of a right answer."""
    cold = best_of(lambda: ours(trials), 1)
    warm = best_of(lambda: ours(trials), 1 if quick else 3)
    right = ours(trials).matrix.value[0].diagonal().mean()
    for name, peer in peers.items():
        found = peer(2**12).diagonal().mean() / 2**12
        if abs(found - right) > 0.06:
            raise RuntimeError(f"{name} is right {found:.3f} of the time, and jaxtest {right:.3f}")
    times = {name: 1e9 * seconds_a_trial(peer, 2**8, 0.02 if quick else 0.2) for name, peer in peers.items()}
    mine = 1e9 * warm / trials
    found = {f"{name} ns": time for name, time in times.items()}
    return about | {"jaxtest ns": mine} | found | {"times faster": min(times.values()) / mine, "compile s": cold - warm}


def trials_for(in_quick_run: float, quick: bool) -> int:
    """A full run is twenty times as long, and has at least a million trials."""
    return int(in_quick_run if quick else max(20 * in_quick_run, 1e6))


def fixed(classes: int, size: int, n: int, quick: bool) -> Row:
    laws = RANDOM.dirichlet(np.full(size, 3), classes)
    threshold = size / n

    def ours(trials: int) -> jt.Confusion:
        rules = {"rule": jt.rules.unnikrishnan}
        return jt.confusion(jt.Classes(laws, n, n), rules, jt.MonteCarlo(trials), thresholds=threshold)["rule"]

    peers = {"NumPy": numpy_classes, "Numba": numba_classes}
    peers = {name: functools.partial(peer, laws, n, threshold) for name, peer in peers.items()}
    about: Row = {"job": "Unnikrishnan", "classes": classes, "symbols": size, "n": n}
    return compare(about, ours, peers, trials_for(2e7 / (classes * (classes + 5) * size), quick), quick)


def sequential(classes: int, size: int, n_train: int, quick: bool) -> Row:
    shape = RANDOM.uniform(0.9, 1.1, size) * np.linspace(1, 2, size)
    laws = np.array([np.roll(shape, shift) for shift in range(classes)]) / shape.sum()
    threshold = 4.0

    def ours(trials: int) -> jt.Confusion:
        rules = {"rule": jt.rules.sequential if n_train else jt.rules.wald}
        problem = jt.Classes(laws, CAP, n_train)
        return jt.confusion(problem, rules, jt.MonteCarlo(trials), thresholds=threshold, looks=range(1, CAP + 1))[
            "rule"
        ]

    peers = {"NumPy": numpy_sequential, "Numba": numba_sequential}
    peers = {name: functools.partial(peer, laws, n_train, threshold) for name, peer in peers.items()}
    length = ours(2**12).samples.value.mean()
    about: Row = {"job": f"sequential, N = {n_train}" if n_train else "Wald", "classes": classes, "symbols": size}
    return compare(about | {"n": length}, ours, peers, trials_for(1e7 / (length * classes**2), quick), quick)


def with_mean(job: str, rows: list[Row]) -> list[Row]:
    mean = statistics.geometric_mean(float(row["times faster"]) for row in rows)
    return [*rows, {"job": f"{job}: geometric mean", "times faster": mean}]


def run(quick: bool) -> list[Row]:
    if quick:
        return [fixed(3, 5, 50, quick), sequential(2, 2, 0, quick)]
    shapes = [(classes, size, n) for classes in (3, 8, 20) for size, n in [(4, 30), (12, 150)]]
    tests = [(2, 2, 0), (2, 6, 0), (4, 4, 0), (2, 2, 500), (3, 4, 1000)]
    many = with_mean("classes", [fixed(*shape, quick) for shape in shapes])
    return many + with_mean("looks", [sequential(*test, quick) for test in tests])
