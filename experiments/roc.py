"""Figures 3.1 and 3.2 for a stated pair of laws."""

from scipy.stats import chi2

import jaxtest as jt
from experiments.common import RULES, Effort, Finding, Report, measure, panels
from jaxtest import plot

P0, P1 = [0.30, 0.25, 0.20, 0.15, 0.10], [0.15, 0.15, 0.20, 0.25, 0.25]
N = 50
SETTINGS = {"Figure 3.1": (50, 50), "Figure 3.2": (50, 15)}


def as_printed(x, train0, train1):
    """The rule of 3.18, which decides class two when the sample is likelier under class one."""
    return jt.stats.plugin_ratio(x, train1, train0)


def exact_errors(n: int, trials: int) -> Finding:
    """Gutman's rule at the χ² threshold for 5%, which at n = 50 is far past enumeration: 1e11 pairs of types."""
    problem = jt.Problem(P0, P1, n, n)
    threshold = chi2.isf(0.05, len(P0) - 1) / (2 * n)
    methods = jt.Exact(budget=10**10), jt.MonteCarlo(trials, confidence=0.9999)
    exact, simulated = (measure(problem, jt.stats.gutman, method, threshold) for method in methods)
    pairs = (exact.false_alarm[0], simulated.false_alarm[0]), (exact.miss[0], simulated.miss[0])
    return Finding(
        f"The simulated errors of Gutman's rule at n = N = {n} agree with the exact ones.",
        all(found.low <= truth.high and truth.low <= found.high for truth, found in pairs),
        f"At the χ² threshold for 5% the false alarm is {exact.false_alarm[0]:.4f}, and the miss {exact.miss[0]:.3f}.",
    )


def run(effort: Effort) -> Report:
    method = jt.MonteCarlo(effort.pick(10**5, 10**7, 10**9))
    figure, axes = panels(1, 2, height=3.6)
    comparisons, rows = [], []
    for ax, (title, n_train) in zip(axes, SETTINGS.items(), strict=True):
        versus = jt.compare(jt.Problem(P0, P1, N, n_train), RULES | {"as printed": as_printed}, method)
        results = {"Gutman": versus["Bayes"].baseline} | {name: each.result for name, each in versus.items()}
        plot.roc(ax, {f"{name} ({results[name].auc.value:.3f})": results[name] for name in RULES})
        ax.set_title(f"{title}: n = {N}, N0 = {n_train[0]}, N1 = {n_train[1]}")
        ax.legend(title="rule (AUC)", loc="lower right", frameon=True, framealpha=1, edgecolor="none")
        comparisons.append(versus)
        for name, result in results.items():
            auc, miss = result.auc, result.at_false_alarm(0.05).miss
            row = {"auc": auc.value, "auc_low": auc.low, "auc_high": auc.high, "miss_at_5_percent": miss.value}
            if name in versus:
                gain = versus[name].auc
                row |= {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
            rows.append({"n_train1": n_train[1], "rule": name, **row})

    def beats(claim: str, versus: dict[str, jt.Comparison], winner: str, loser: str, expected: bool = True) -> Finding:
        rival = loser if winner == "Gutman" else winner
        result, gutman, gain, *_ = versus[rival]
        evidence = (
            f"The AUC is {result.auc:.3f} against Gutman's {gutman.auc:.3f}, "
            f"a paired difference of {gain.low:+.4f} to {gain.high:+.4f}."
        )
        return Finding(claim, bool(gain.low > 0 if rival == winner else gain.high < 0), evidence, expected)

    equal, short = comparisons
    findings = [
        beats("Figure 3.1: with N1 = 50 the plug-in rule beats Gutman's.", equal, "plug-in", "Gutman"),
        beats("Figure 3.2: with N1 = 15 Gutman's rule beats the plug-in.", short, "Gutman", "plug-in"),
        beats("So short a second sample is best ignored: Gutman's rule beats Bayes.", short, "Gutman", "Bayes", False),
        beats("The plug-in rule as printed in 3.18 beats Gutman's.", equal, "as printed", "Gutman", False),
        exact_errors(effort.pick(10, N, N), method.trials),
    ]
    return Report(figure, findings, rows)
