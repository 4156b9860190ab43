"""Theorem 3.4: Gutman's rule has the best miss exponent, and needs N > K* n."""

import numpy as np
from scipy.optimize import brentq

import jaxtest as jt
from experiments.common import COINS, Effort, Finding, Report, falls, measure, panels, table, values
from jaxtest import plot, theory

THRESHOLD = 0.1


def variation_threshold() -> float:
    """The threshold at which the total variation rule's false alarm has exponent THRESHOLD for the worst p0.

    At N = n the worst law is the fair coin, from which the two types move apart equally.
    """
    return brentq(lambda r: 2 * theory.stein_exponent([(1 + r) / 2, (1 - r) / 2], [0.5, 0.5]) - THRESHOLD, 0, 1)


def against_rivals(ax, sizes: np.ndarray) -> tuple[Finding, list]:
    """Rules whose false alarm has the same exponent for every pair of laws. Gutman's bounds the difference's."""
    laws = [0.95, 0.05], [0.55, 0.45]
    rules = {
        "Gutman": (jt.stats.gutman, THRESHOLD),
        "total variation": (jt.stats.variation, variation_threshold()),
        "Gutman difference": (jt.stats.gutman_difference, THRESHOLD),
    }
    misses = {
        name: [measure(jt.Problem(*laws, n, n), statistic, jt.Exact(), [threshold]).miss[0] for n in sizes]
        for name, (statistic, threshold) in rules.items()
    }
    exponent = theory.gutman_exponent(*laws, 1, THRESHOLD)
    plot.log_error(ax, sizes, misses)
    plot.exponent(ax, sizes, exponent, "Gutman's exponent")
    ax.set_title(f"N = n, false-alarm exponent {THRESHOLD}")
    rates = {name: -values(errors, "log_value") / sizes for name, errors in misses.items()}
    gutman, variation, difference = rates.values()
    finding = Finding(
        "At the same false-alarm exponent for all laws, neither rival misses less than Gutman's rule.",
        bool(np.all(gutman >= np.maximum(variation, difference) - 1e-12) and falls(abs(gutman - exponent))),
        f"At n = {sizes[-1]} its miss has rate {gutman[-1]:.4f}, on the way to {exponent:.4f}; total variation has "
        f"{variation[-1]:.4f}, and Gutman difference, with a second training sample, {difference[-1]:.4f}.",
    )
    return finding, table(n=sizes, **rates)


def training_ratio(ax, sizes: list[int]) -> tuple[list[Finding], list]:
    critical = theory.min_training_ratio(*COINS, THRESHOLD)
    ratios = np.array([0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.8, 1.0])

    def miss(n: int, ratio: float) -> np.ndarray:
        """With the statistic divided by n, and by min(n, N) as in 3.14."""
        problem = jt.Problem(*COINS, n, round(ratio * n))
        return measure(problem, jt.stats.gutman, jt.Exact(), [THRESHOLD, THRESHOLD * ratio]).miss.value

    ours, printed = np.moveaxis([[miss(n, ratio) for ratio in ratios] for n in sizes], -1, 0)
    for index, n in enumerate(sizes):
        ax.plot(ratios, ours[index], marker="osD"[index], label=f"n = {n}")
    plot.prediction(ax, [ratios[0], critical, critical, ratios[-1]], [1, 1, 0, 0], f"limit: K* = {critical:.3f}")
    ax.set(xlabel="K = N / n", ylabel="miss", title=f"Gutman's rule, threshold {THRESHOLD}")
    low, high = np.searchsorted(ratios, [0.2, 0.8])
    below, above = ratios < 0.75 * critical, ratios > 1.25 * critical
    findings = [
        Finding(
            "With the statistic divided by n, the miss tends to 0 above K* and to 1 below it.",
            falls(ours[:, above].T)
            and bool(np.all(ours[-1, below] > ours[0, below]) and ours[-1, low] > 0.99 > 0.01 > ours[-1, high]),
            f"K* is {critical:.3f}, and at n = {sizes[-1]} the miss is {ours[-1, low]:.4f} at K = {ratios[low]} "
            f"and {ours[-1, high]:.1e} at K = {ratios[high]}.",
        ),
        Finding(
            "Divided by min(n, N) as printed, the rule still needs N ≥ K* n.",
            not falls(printed[:, 0]),
            f"At K = {ratios[0]} its miss falls from {printed[0, 0]:.2f} at n = {sizes[0]} "
            f"to {printed[-1, 0]:.1e} at n = {sizes[-1]}.",
            expected=False,
        ),
    ]
    return findings, table(n=np.array(sizes)[:, None], ratio=ratios, miss=ours, miss_as_printed=printed)


def run(effort: Effort) -> Report:
    figure, axes = panels(1, 2, height=3.2)
    best, rows = against_rivals(axes[0], np.array([25, 50, 100, *effort.pick([], [200, 300], [200, 300, 450])]))
    findings, more = training_ratio(axes[1], effort.pick([100, 1000], [100, 500, 2500], [100, 1000, 9000]))
    axes[0].legend(loc="lower left")
    axes[1].legend(loc="upper right")
    return Report(figure, [best, *findings], rows + more)
