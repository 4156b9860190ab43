"""Measure a real GPU, the most important figures first, and then run the GPU tests. `scripts/gpu` sets this up."""

import argparse
import functools
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax

from benchmarks.comparison import Row, compare
from benchmarks.gpu_jobs import JOBS, GpuJob
from benchmarks.timing import CORES, best_of
from jaxtest.engine import devices

FIGURE_SECONDS = 230  # after which no further figure is started
ALL_SECONDS = 460  # after which the tests are stopped
RUN_SECONDS = 2  # a job is timed at the length that its budget allows in this time, as in the model
LONG_RUN = 5 * 10**10  # trials of the main job, which outweigh the host's work on the curve
MOST_TEST_PROCESSES = 14


def timed(job: GpuJob, trials: float) -> Row:
    """The whole call, warm: its tables, pilot, curve and intervals included."""
    done = job.run(round(min(trials, job.budget * RUN_SECONDS)))  # the first compiles
    counts = []
    seconds = best_of(lambda: counts.append(job.run(round(trials))), 1 if trials > 2 * done else 2)
    return {"job": job.name, "trials": counts[0], "a second": counts[0] / seconds, "budget": job.budget}


def figures() -> Iterator[Callable[[], Row]]:
    """Each measurement, in order of importance."""
    beside_peers = functools.partial(compare, quick=False, plain_jax=True)
    yield functools.partial(timed, JOBS[0], LONG_RUN)
    yield functools.partial(beside_peers, "gutman", 5, 50)
    yield from (functools.partial(timed, job, job.budget * RUN_SECONDS) for job in JOBS)
    for n, name, size in itertools.product((200, 20, 2000), ("gutman", "hoeffding"), (5, 20, 100)):
        yield functools.partial(beside_peers, name, size, n)


def main() -> int:
    """The exit status of the tests."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu.jsonl"), help="gains a line for each figure")
    out = parser.parse_args().out
    start = time.monotonic()
    out.parent.mkdir(parents=True, exist_ok=True)

    def save(row: Row) -> None:
        print(
            ", ".join(f"{name} {value:{'.3g' if isinstance(value, float) else ''}}" for name, value in row.items()),
            flush=True,
        )
        with out.open("a") as file:
            print(json.dumps(row), file=file)

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave memory for the peers and the tests
    if jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU. `scripts/gpu --no-card` models one")
    save({"device": devices.describe(), "jax": jax.__version__, "date": time.strftime("%Y-%m-%d")})
    for figure in itertools.takewhile(lambda _: time.monotonic() < start + FIGURE_SECONDS, figures()):
        save(figure())
    tests = ["-q", "-m", "gpu or any_device", f"--numprocesses={min(CORES, MOST_TEST_PROCESSES)}", "--dist=worksteal"]
    tests += ["tests/test_devices.py", "tests/test_histogram.py", "tests/test_hypergeometric.py"]
    status = subprocess.call([sys.executable, "-m", "pytest", *tests], timeout=start + ALL_SECONDS - time.monotonic())
    save({"tests": "failed" if status else "passed"})
    return status


if __name__ == "__main__":
    sys.exit(main())
