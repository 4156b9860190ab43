"""After Theorem 2.1: how far the χ² threshold misses its level as the alphabet grows."""

from functools import partial

import numpy as np

import jaxtest as jt
from experiments.common import Effort, Finding, Report, panels, table, values
from jaxtest import plot, theory

N, LEVEL = 200, 0.05


def false_alarms(size: int, trials: int) -> dict[str, jt.Estimate]:
    """The true false alarm of tests that are meant to have one of LEVEL, for a uniform law."""
    law = jt.laws.uniform(size)
    problem, method = jt.Problem(law, law, N, n_train=N), jt.MonteCarlo(trials, seed=size)
    chi2 = theory.chi2_threshold(LEVEL, N, size - 1)
    safe = theory.finite_sample_threshold(LEVEL, N, size), theory.gutman_finite_sample_threshold(LEVEL, N, N, size)
    tests = {
        "Hoeffding": jt.stats.hoeffding,
        "Gutman": jt.stats.gutman,
        "Pearson": partial(jt.stats.cressie_read, power=1),
    }
    results = jt.evaluate(problem, tests, method, thresholds=[chi2, *safe])
    return {name: result.false_alarm[0] for name, result in results.items()} | {
        "Hoeffding, bound": results["Hoeffding"].false_alarm[1],
        "Gutman, bound": results["Gutman"].false_alarm[2],
    }


def run(effort: Effort) -> Report:
    sizes = np.array(effort.pick([5, 100, 1000], *[[2, 5, 10, 20, 50, 100, 200, 400, 600, 1000]] * 2))
    runs = [false_alarms(size, effort.pick(2 * 10**4, 10**5, 10**7)) for size in sizes]
    series = {name: [run[name] for run in runs] for name in runs[0]}

    level = {name: values(estimates) for name, estimates in series.items()}

    figure, ax = panels(1, 1, height=3.2, width=6.4)
    for marker, (name, estimates) in zip("osD^v", series.items(), strict=True):
        ax.semilogx(sizes, level[name], marker=marker, label=name if "bound" in name else f"{name}, χ²")
        ax.fill_between(sizes, values(estimates, "low"), values(estimates, "high"), alpha=0.2)
    plot.prediction(ax, sizes[[0, -1]], [LEVEL] * 2, "level asked for")
    ax.set(xlabel="|A|", ylabel="true false alarm", title=f"uniform law, n = N = {N}")
    figure.legend(title="statistic, threshold", loc="outside right center")

    worst, bound = np.argmax(level["Hoeffding"]), max(values(series[name], "high").max() for name in list(series)[3:])
    findings = [
        Finding(
            "The χ² threshold gives about the level asked for on a small alphabet.",
            all(abs(level[name][sizes == 5][0] - LEVEL) < 0.01 for name in ("Hoeffding", "Gutman")),
            f"At |A| = 5 a 5% test has {level['Hoeffding'][sizes == 5][0]:.1%} with Hoeffding's statistic "
            f"and {level['Gutman'][sizes == 5][0]:.1%} with Gutman's.",
        ),
        Finding(
            "It is not reliable once the alphabet is large beside √n.",
            bool(series["Hoeffding"][worst].low > 2 * LEVEL),
            f"Hoeffding's false alarm reaches {level['Hoeffding'][worst]:.1%} at |A| = {sizes[worst]}, and is under "
            f"{series['Hoeffding'][-1].high:.1g} at {sizes[-1]}. "
            f"Pearson's stays within {level['Pearson'].min():.1%} to {level['Pearson'].max():.1%}.",
        ),
        Finding(
            "The finite-sample thresholds keep the level on every alphabet.",
            bool(bound <= LEVEL),
            f"Their false alarm is at most {bound:.2%}.",
        ),
    ]
    return Report(figure, findings, table(alphabet_size=sizes, **level))
