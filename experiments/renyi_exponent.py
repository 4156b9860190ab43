"""Open question 2: at N = Kn the best miss exponent is the Rényi divergence of order K / (1 + K)."""

import numpy as np

import jaxtest as jt
from experiments.common import (
    COINS,
    RULES,
    Effort,
    Finding,
    Report,
    extrapolated,
    falls,
    measure,
    panels,
    rare_miss,
    table,
    values,
)
from jaxtest import plot, theory

LEVEL = 0.05
RATIOS = np.array([0.25, 0.5, 1, 2, 4, 8])


def rate(n: int, ratio: float) -> float:
    """The exact -(1/n) log miss of Gutman's rule at a false alarm of LEVEL."""
    result = measure(jt.Problem(*COINS, n, round(ratio * n)), jt.stats.gutman, jt.Exact(levels=(LEVEL,)))
    return -result.at_false_alarm(LEVEL, randomized=True).miss.log_value / n


def along_ratio(ax, sizes: np.ndarray) -> tuple[Finding, list]:
    rates = np.array([[rate(n, ratio) for ratio in RATIOS] for n in sizes])
    limits, renyi = extrapolated(sizes, rates), theory.gutman_exponent(*COINS, RATIOS, 0.0)
    for marker, n, series in zip("osD^v", sizes, rates, strict=False):
        ax.plot(RATIOS, series, marker=marker, label=f"n = {n}")
    ax.plot(RATIOS, limits, "kx", markersize=7, label="extrapolated")
    smooth = np.geomspace(RATIOS[0], RATIOS[-1])
    plot.prediction(ax, smooth, theory.gutman_exponent(*COINS, smooth, 0.0), "Rényi")
    ax.set(xscale="log", ylim=(0, 0.36), xlabel="K = N / n", title="Gutman's rule, exact")
    ax.set_xticks(RATIOS, [f"{ratio:g}" for ratio in RATIOS])
    ax.minorticks_off()
    finding = Finding(
        "The rate of Gutman's rule rises towards the Rényi divergence at every K.",
        falls((renyi - rates).T) and bool(np.all(rates < renyi) and np.allclose(limits, renyi, rtol=0.1)),
        f"At K = 1 it is {rates[-1, 2]:.3f} at n = {sizes[-1]} and extrapolates to {limits[2]:.3f}, against "
        f"{renyi[2]:.3f}. Over all K the extrapolation is off by at most {np.abs(limits / renyi - 1).max():.1%}.",
    )
    return finding, table(rule="Gutman", n=sizes[:, None], ratio=RATIOS, rate=rates, renyi=renyi)


def with_second_sample(ax, sizes: np.ndarray, trials: int) -> tuple[list[Finding], list]:
    """Gutman difference never exceeds Gutman's statistic, so the χ² threshold serves both, whatever the laws."""
    rules = {name: RULES[name] for name in ("Gutman", "Gutman difference")}

    def misses(n: int) -> list[jt.Estimate]:
        problem, thresholds = jt.Problem(*COINS, n, n), [theory.chi2_threshold(LEVEL, n, 1)]
        results = jt.evaluate(problem, rules, jt.RareEvent(trials), thresholds=thresholds)
        return [*(r.miss[0] for r in results.values()), rare_miss(problem, rules["Gutman difference"], LEVEL, trials)]

    rates = -np.array([values(misses(n), "log_value") for n in sizes]).T / sizes
    names = ["Gutman", "difference, all laws", "difference, tuned"]
    renyi = theory.gutman_exponent(*COINS, 1, 0.0)
    for marker, name, series in zip("osD", names, rates, strict=True):
        ax.semilogx(sizes, series, marker=marker, label=name)
    plot.prediction(ax, sizes[[0, -1]], [renyi] * 2, "Rényi")
    ax.set(xlabel="$n$", title="K = 1, with a second training sample")
    gutman, universal, tuned = rates
    findings = [
        Finding(
            "A second training sample adds nothing to it, at a threshold that serves all laws.",
            bool(np.all(universal < renyi) and universal[-1] < 1.01 * gutman[-1]),
            f"At n = {sizes[-1]} Gutman difference has rate {universal[-1]:.3f}, and Gutman's rule {gutman[-1]:.3f}.",
        ),
        Finding(
            "Nor does it at a threshold tuned to the true laws.",
            bool(np.all(tuned < renyi)),
            f"Gutman difference then has rate {tuned[-1]:.3f} at n = {sizes[-1]}, against the limit of {renyi:.3f}.",
            expected=False,
        ),
    ]
    return findings, table(rule=np.c_[names], n=sizes, ratio=1, rate=rates, renyi=renyi)


def run(effort: Effort) -> Report:
    figure, axes = panels(1, 2, height=3.4)
    first, rows = along_ratio(
        axes[0], np.array(effort.pick([48, 120, 300], [48, 200, 500, 1000], [48, 200, 1000, 3000]))
    )
    sizes = np.array(effort.pick([50, 12800], *[[50, 200, 800, 3200, 12800]] * 2))
    second, more = with_second_sample(axes[1], sizes, effort.pick(2 * 10**4, 2 * 10**5, 10**8))
    for ax, place in zip(axes, ("upper left", (0.3, 0.13)), strict=True):
        ax.set_ylabel("−log(miss) / $n$")
        ax.legend(loc=place)
    figure.suptitle(f"|A| = 2, false alarm {LEVEL:.0%}")
    return Report(figure, [first, *second], rows + more)
