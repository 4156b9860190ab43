"""Theorem 3.3: errors cannot fall faster than the shorter of the test and training samples allows.

The theorem is about every rule. This shows it on Gutman's, the best one by Theorem 3.4.
"""

import numpy as np

import jaxtest as jt
from experiments.common import COINS, Effort, Finding, Report, falls, measure, panels, table, values
from jaxtest import plot

EXPONENT = 0.05


def errors(n: int, n_train: int) -> jt.Result:
    """Gutman's rule set for a false alarm of about exp(-EXPONENT m), with m the shorter size and then the longer."""
    thresholds = EXPONENT * np.sort([n, n_train]) / n
    return measure(jt.Problem(*COINS, n, n_train), jt.stats.gutman, jt.Exact(), thresholds)


def run(effort: Effort) -> Report:
    short = np.array(effort.pick([5, 20, 60], [5, 10, 20, 40, 80, 160], [5, 10, 20, 40, 80, 160, 320]))
    cases = {"n = N², short training": (short**2, short), "N = n², short test": (short, short**2)}
    figure, axes = panels(1, 2)
    figure.suptitle(f"Gutman's rule, set for a false alarm of about exp(−{EXPONENT} m)")
    findings, rows = [], []
    for ax, (title, sizes) in zip(axes, cases.items(), strict=True):
        results = [errors(n, n_train) for n, n_train in zip(*sizes, strict=True)]
        modest, greedy = ([result.miss[index] for result in results] for index in (0, 1))
        plot.error(ax, short, {"m = min(n, N)": modest, "m = max(n, N)": greedy}, xlabel="min(n, N)")
        ax.set_title(title)
        ax.legend(loc="lower left")
        kept = np.all([r.false_alarm.log_value[1] <= -EXPONENT * m for r, m in zip(results, short**2, strict=True)])
        findings.append(
            Finding(
                f"With {title.split(',')[0]}, a false alarm exponentially small in the longer sample ends consistency.",
                bool(kept and greedy[-1].value > 0.99 and falls(values(modest)) and modest[-1].value < 0.01),
                f"At min(n, N) = {short[-1]} the miss is {greedy[-1].value:.3f}, against {modest[-1].value:.1e} "
                "when the false alarm follows the shorter one.",
            )
        )
        rows += table(n=sizes[0], n_train=sizes[1], miss_by_shorter=values(modest), miss_by_longer=values(greedy))
    return Report(figure, findings, rows)
