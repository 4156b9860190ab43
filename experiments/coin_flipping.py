"""Figure 2.1: an acceptable test against coin flipping."""

import numpy as np

import jaxtest as jt
from experiments.common import Effort, Finding, Report, panels, table
from jaxtest import plot

PROBLEM = jt.Problem([0.5, 0.3, 0.2], [0.3, 0.3, 0.4], n=12)
TESTS = {"likelihood ratio": jt.stats.likelihood_ratio, "Hoeffding": jt.stats.hoeffding, "coin": lambda x: 0.0 * x[0]}


def run(effort: Effort) -> Report:
    results = jt.evaluate(PROBLEM, TESTS, jt.Exact())
    levels = np.linspace(0.01, 0.99, 99)
    detection = {
        name: np.array([1 - result.at_false_alarm(level, randomized=True).miss.value for level in levels])
        for name, result in results.items()
    }
    best, hoeffding, coin = detection.values()

    figure, ax = panels(1, 1, height=3.4)
    plot.roc(ax, results)
    ax.set_title(f"|A| = {PROBLEM.alphabet_size}, n = {PROBLEM.n}, exact")
    ax.legend(loc="lower right")

    findings = [
        Finding(
            "The best test's ROC is concave and above the diagonal, which coin flipping attains.",
            bool(np.all(np.diff(best, 2) < 1e-12) and np.all(best > levels) and np.allclose(coin, levels)),
            f"The likelihood ratio's AUC is {results['likelihood ratio'].auc.value:.3f} "
            f"and the coin's {results['coin'].auc.value:.3f}.",
        ),
        Finding(
            "Not knowing p1 has a price: Hoeffding's test lies between the two.",
            bool(np.all(hoeffding <= best + 1e-12) and np.all(hoeffding > coin)),
            f"Its AUC is {results['Hoeffding'].auc.value:.3f}.",
        ),
    ]
    return Report(figure, findings, table(false_alarm=levels, **detection))
