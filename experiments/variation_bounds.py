"""Theorem 3.2: the errors of the total variation rule, against the printed and the corrected bounds."""

import numpy as np
from scipy.special import comb

import jaxtest as jt
from experiments.common import Effort, Finding, Report, measure, panels, table, values
from jaxtest import plot, theory

P0, P1 = [0.5, 0.5], [0.19, 0.81]
N_TRAIN, THRESHOLD, DISTANCE, R1 = 20_000, 0.2, 0.3, 0.005  # the thesis's N, r, δ and r1


def printed_miss_bound(n: np.ndarray) -> np.ndarray:
    """The thesis squares only part of δ - r - √(r1/2)."""
    exponent = 2 * (DISTANCE - (THRESHOLD + np.sqrt(R1 / 2)) ** 2)
    return comb(N_TRAIN + 2, 2) * np.exp(-N_TRAIN * R1) + comb(n + 2, 2) * np.exp(-n * exponent)


def run(effort: Effort) -> Report:
    sizes = np.array([50, 100, 200, *effort.pick([], [400, 1000, 2000], [400, 1000, 2000, 3000, 4000])])
    results = [measure(jt.Problem(P0, P1, n, N_TRAIN), jt.stats.variation, jt.Exact(), [THRESHOLD]) for n in sizes]
    exact = {"false alarm": [r.false_alarm[0] for r in results], "miss": [r.miss[0] for r in results]}
    smooth = np.linspace(sizes[0], sizes[-1], 100)

    figure, axes = panels(1, 2)
    bounds = theory.variation_bounds(THRESHOLD, DISTANCE, smooth, N_TRAIN, 2)
    for ax, (name, errors), bound in zip(axes, exact.items(), bounds, strict=True):
        plot.error(ax, sizes, {"exact": errors}, ylabel=name)
        plot.prediction(ax, smooth, bound, "corrected bound")
    axes[1].plot(smooth, printed_miss_bound(smooth), "--", color=plot.COLORS[1], label="printed bound")
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(f"|A| = 2, N = {N_TRAIN:,}, r = {THRESHOLD}, δ = {DISTANCE}")

    false_alarm, miss = (values(errors) for errors in exact.values())
    corrected, printed = theory.variation_bounds(THRESHOLD, DISTANCE, sizes, N_TRAIN, 2), printed_miss_bound(sizes)
    findings = [
        Finding(
            "The printed bound on the miss holds.",
            bool(np.all(miss <= printed)),
            f"At n = {sizes[2]} it is {printed[2]:.1e}, and the exact miss is {miss[2]:.1e}.",
            expected=False,
        ),
        Finding(
            "Both errors fall exponentially, within the corrected bounds.",
            bool(
                np.all([false_alarm, miss] <= np.array(corrected))
                and np.all(np.log([false_alarm, miss]) / sizes < -0.02)
            ),
            f"At n = {sizes[-1]} the false alarm is {false_alarm[-1]:.1e} under a bound of "
            f"{corrected.false_alarm[-1]:.1e}, and the miss {miss[-1]:.1e} under {corrected.miss[-1]:.1e}.",
        ),
    ]
    limits = {"false_alarm_bound": corrected.false_alarm, "miss_bound": corrected.miss, "printed_miss_bound": printed}
    return Report(figure, findings, table(n=sizes, false_alarm=false_alarm, miss=miss, **limits))
