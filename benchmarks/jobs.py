"""Whole jobs: small ones, the first result, scaling with trials, planning and theory."""

import functools
import subprocess
import sys

import numpy as np

import jaxtest as jt
from benchmarks import peers
from benchmarks.comparison import Row, ours, problem
from benchmarks.timing import best_of

SCRIPT = """
import re, time
import jaxtest as jt
problem = jt.Problem([0.4, 0.3, 0.15, 0.1, 0.05], [0.3, 0.3, 0.2, 0.1, 0.1], 50, 50)
for _ in range({runs}):
    start = time.perf_counter()
    result = jt.evaluate(problem, {{"gutman": jt.stats.gutman}}, jt.MonteCarlo({trials}))["gutman"]
    result.at_false_alarm(0.05).miss.high
print(time.perf_counter() - start, int(re.findall(r"VmHWM:.*?([0-9]+)", open("/proc/self/status").read())[0]) / 1024)
"""


def numpy_roc(name: str, task: jt.Problem, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """The thresholds, and the misses at each."""
    null, alternative = (
        np.sort(np.concatenate(side)) for side in zip(*peers.numpy_values(name, task, trials, np.asarray), strict=True)
    )
    return null, alternative.searchsorted(null)


def small(name: str, size: int, n: int) -> Row:
    ours(name, problem(size, n), 10**4)
    mine, theirs = (best_of(lambda job=job: job(name, problem(size, n), 10**4), 20) for job in (ours, numpy_roc))
    job = f"1e4 trials, warm, new laws: {name}, {size} symbols, n = {n}"
    return {"job": job, "jaxtest s": mine, "NumPy s": theirs, "times faster": theirs / mine}


def process(trials: int, runs: int) -> list[float]:
    """The last run's seconds, and the peak megabytes, of a fresh Python on Linux."""
    command = [sys.executable, "-c", SCRIPT.format(trials=trials, runs=runs)]
    return [float(word) for word in subprocess.run(command, capture_output=True, check=True).stdout.split()]


def run(quick: bool) -> list[Row]:
    shapes = [
        ("hoeffding", 5, 50),
        ("gutman", 5, 50),
        ("hoeffding", 2, 10),
        ("hoeffding", 20, 100),
        ("gutman", 100, 2000),
    ]
    rows = [small(*shape) for shape in shapes[: 1 if quick else None]]
    rows.append(
        {
            "job": "first result, from starting Python",
            "jaxtest s": best_of(lambda: process(10**5, 1), 1 if quick else 3),
        }
    )
    for power in (6,) if quick else (7, 8, 9):
        seconds, megabytes = process(10**power, 2 if power < 9 else 1)
        rows.append({"job": f"1e{power} trials: gutman, 5 symbols, n = 50", "jaxtest s": seconds, "peak MB": megabytes})
    p0, p1, thresholds = jt.laws.zipf(5), jt.laws.uniform(5), np.linspace(0, 0.1, 100)
    size = functools.partial(jt.sample_size, false_alarm=0.05, miss=0.1)
    calls = {
        "sample_size: likelihood_ratio, 2 symbols": lambda: size(jt.stats.likelihood_ratio, [0.8, 0.2], [0.6, 0.4]),
        "sample_size: gutman, 5 symbols, N = n": lambda: size(jt.stats.gutman, p0, p1, ratio=1),
        "theory.hoeffding_exponent, 100 thresholds": lambda: jt.theory.hoeffding_exponent(p0, p1, thresholds),
        "theory.gutman_exponent, 100 thresholds": lambda: jt.theory.gutman_exponent(p0, p1, 1, thresholds),
        "theory.finite_sample_threshold, n = 1e6": lambda: jt.theory.finite_sample_threshold(0.05, 10**6, 100),
    }
    for job, call in list(calls.items())[2 if quick else 0 :]:
        cold = best_of(call, 1)
        rows.append({"job": job, "jaxtest s": best_of(call, 1), "cold s": cold})
    return rows
