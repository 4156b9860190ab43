#!/usr/bin/env python
"""A sweep from Python, with a statistic of our own: how do Hoeffding's and Pearson's tests compare?"""

import argparse
from pathlib import Path

import jax.numpy as jnp
from matplotlib.figure import Figure

from jaxtest import plot, sweep


def pearson(x, p0):
    """Pearson's chi-squared statistic, per test sample."""
    return jnp.sum((x / x.sum() - p0) ** 2 / p0)


LENGTHS = [25, 50, 100, 200, 400]
SWEEP = {
    "seed": 1,
    "false_alarm": 0.05,
    "grid": {"alphabet_size": 10, "n": LENGTHS},
    "laws": {"p0": "uniform", "p1": {"family": "zipf", "exponent": 0.5}},
    "method": {"name": "monte_carlo", "trials": 1e6},
    "statistics": {"hoeffding": {}, "pearson": pearson},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/python"), help="the folder for the results")
    out = parser.parse_args().out

    results = sweep.run(SWEEP, out, figures=False)

    misses = {name: [cell[name].at_false_alarm(0.05).miss for cell in results.values()] for name in SWEEP["statistics"]}
    with plot.style():
        figure = Figure(figsize=(8, 3.4))
        left, right = figure.subplots(1, 2)
        plot.roc(left, results[10, 50, 0, 0, 0])
        plot.error(right, LENGTHS, misses, ylabel="miss at false alarm 0.05")
        left.legend(title="n = 50")
        plot.save(figure, out / "comparison")
    print(f"The figure is {out / 'comparison.png'}.")


if __name__ == "__main__":
    main()
