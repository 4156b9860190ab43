"""Theorem 3.5: with N = n², the miss exponent at a fixed false alarm approaches D(p0‖p1)."""

import numpy as np

import jaxtest as jt
from experiments.common import (
    COINS,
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
# Each rule, and the largest n at which its types are few enough to enumerate at once.
RULES = {
    "Gutman": (jt.stats.gutman, 100),
    "plug-in": (jt.stats.plugin_ratio, 15),
    "band (3.19)": (jt.stats.stein, 15),
    "likelihood ratio": (jt.stats.likelihood_ratio, 10**6),
}


def miss(n: int, statistic, enumerable: int, trials: int) -> jt.Estimate:
    problem = jt.Problem(*COINS, n, n**2)
    if n <= enumerable:
        return measure(problem, statistic, jt.Exact(levels=(LEVEL,))).at_false_alarm(LEVEL, randomized=True).miss
    return rare_miss(problem, statistic, LEVEL, trials)


def run(effort: Effort) -> Report:
    sizes = np.array(effort.pick([15, 60, 600], [15, 40, 100, 250, 600, 1500], [15, 40, 100, 250, 600, 1500, 5000]))
    trials = effort.pick(2 * 10**4, 3 * 10**5, 10**8)
    misses = {name: [miss(int(n), *rule, trials) for n in sizes] for name, rule in RULES.items()}
    limit, reverse = theory.stein_exponent(*COINS), theory.stein_exponent(*COINS[::-1])

    figure, ax = panels(1, 1, height=3.4, width=6.0)
    rates, rows = {}, []
    for index, (name, errors) in enumerate(misses.items()):
        rates[name], high, low = (-values(errors, field) / sizes for field in ("log_value", "log_low", "log_high"))
        ax.semilogx(sizes, rates[name], marker="osD^"[index], label=name)
        ax.fill_between(sizes, low, high, alpha=0.2)
        rows += table(rule=name, n=sizes, rate=rates[name], rate_low=low, rate_high=high)
    smooth = np.geomspace(sizes[0], sizes[-1])
    plot.prediction(ax, smooth, theory.stein_second_order(*COINS, smooth, LEVEL), "second order")
    ax.axhline(limit, color="black", linestyle="--", linewidth=1, label="D(p0‖p1)")
    ax.set(xlabel="$n$", ylabel="−log(miss) / $n$", title=f"|A| = 2, N = n², false alarm {LEVEL:.0%}")
    figure.legend(loc="outside right center")

    second = theory.stein_second_order(*COINS, sizes[-1], LEVEL)
    best = extrapolated(sizes, rates["likelihood ratio"])

    def approaches(name: str) -> bool:
        return falls(limit - rates[name]) and bool(rates[name][-1] < limit and abs(rates[name][-1] - second) < 0.02)

    findings = [
        Finding(
            "The thesis's rules approach D(p0‖p1), along the second-order curve.",
            approaches("band (3.19)") and approaches("plug-in"),
            f"At n = {sizes[-1]} the band rule has rate {rates['band (3.19)'][-1]:.3f} and the plug-in "
            f"{rates['plug-in'][-1]:.3f}; the curve is at {second:.3f} and the limit is {limit:.3f}.",
        ),
        Finding(
            "The best exponent is D(p1‖p0), as the opening of section 3.3 has it.",
            bool(abs(best - reverse) < abs(best - limit)),
            f"That is {reverse:.3f}, and the exact rates of the best test extrapolate to {best:.3f}.",
            expected=False,
        ),
        Finding(
            "Gutman's rule cannot reach Stein's exponent.",
            not approaches("Gutman"),
            f"With its threshold set for the false alarm, its rate at n = {sizes[-1]} is {rates['Gutman'][-1]:.3f}.",
            expected=False,
        ),
    ]
    return Report(figure, findings, rows)
