"""Lemma 3.1: the false alarm of Gutman's rule falls at the rate of its threshold."""

import numpy as np

import jaxtest as jt
from experiments.common import Effort, Finding, Report, falls, measure, panels, table, values
from jaxtest import plot, theory

P0, THRESHOLD = np.array([0.4, 0.3, 0.15, 0.1, 0.05]), 0.1


def run(effort: Effort) -> Report:
    sizes = np.array(effort.pick([50, 300, 1200], *[[50, 150, 300, 600, 900, 1200, 1600]] * 2))
    method = jt.RareEvent(effort.pick(5 * 10**4, 5 * 10**5, 10**8))
    alarms = [measure(jt.Problem(P0, P0, n, n), jt.stats.gutman, method, [THRESHOLD]).false_alarm[0] for n in sizes]
    bound = theory.gutman_false_alarm_bound(THRESHOLD, sizes, sizes, len(P0))
    excess = np.exp(values(alarms, "log_value") + THRESHOLD * sizes)
    rates = -values(alarms, "log_value") / sizes
    # The distribution-free threshold for the false alarm measured: it must be above the one that gave it.
    safe = theory.gutman_finite_sample_threshold(values(alarms, "high"), sizes, sizes, len(P0))

    figure, axes = panels(1, 2)
    smooth = np.linspace(sizes[0], sizes[-1], 200)
    plot.error(axes[0], sizes, {"measured": alarms}, ylabel="false alarm")
    plot.exponent(axes[0], smooth, THRESHOLD, r"$e^{-n\lambda}$ (ρ = 0)", color=plot.COLORS[1])
    axes[0].plot(smooth, theory.gutman_false_alarm_bound(THRESHOLD, smooth, smooth, len(P0)), "k--", label="corrected")
    axes[1].plot(sizes, rates, "o-", label="measured")
    plot.prediction(axes[1], sizes[[0, -1]], [THRESHOLD] * 2, "threshold λ")
    axes[1].set(xlabel="$n$", ylabel="−log(false alarm) / $n$")
    axes[0].legend(loc="lower left")
    axes[1].legend(loc="lower right")
    figure.suptitle(f"|A| = {len(P0)}, N = n, importance sampling")

    findings = [
        Finding(
            "With ρ = 0 the false alarm is at most exp(−nλ).",
            bool(np.all(values(alarms, "log_low") <= -THRESHOLD * sizes)),
            f"It is {excess[0]:.0f} times that at n = {sizes[0]}, and {excess[-1]:.0f} times at n = {sizes[-1]}.",
            expected=False,
        ),
        Finding(
            "The corrected bound and the distribution-free threshold hold, and the rate rises towards λ.",
            bool(
                np.all(values(alarms, "high") <= bound) and np.all(safe >= THRESHOLD) and falls(abs(rates - THRESHOLD))
            ),
            f"At n = {sizes[-1]} the false alarm is {alarms[-1].value:.1e} under a bound of {bound[-1]:.1e}, a rate "
            f"of {rates[-1]:.4f} for λ = {THRESHOLD}. The distribution-free threshold for it is {safe[-1]:.4f}.",
        ),
    ]
    return Report(figure, findings, table(n=sizes, false_alarm=values(alarms), bound=bound, safe_threshold=safe))
