"""Theorems 2.1 and 2.2: bias, variance and limit laws under both hypotheses."""

from functools import partial

import numpy as np
from scipy.special import ndtr

import jaxtest as jt
from experiments.common import Effort, Finding, Report, falls, measure, panels, table
from jaxtest import plot, theory

# Theorem 2.2 needs log(p1/p0) in the class, so p1 is p0 tilted by the features.
P0 = np.array([0.37, 0.29, 0.21, 0.13])
FEATURES = jt.features.polynomial(4, degree=2)
P1 = jt.laws.from_weights(P0 * np.exp([0.6, 0.2] @ FEATURES))
TESTS = {
    "Hoeffding": (jt.stats.hoeffding, len(P0) - 1, theory.hoeffding_moments),
    "mismatched": (
        partial(jt.stats.mismatched, features=FEATURES),
        theory.degrees_of_freedom(P0, FEATURES),
        partial(theory.mismatched_moments, features=FEATURES),
    ),
}
DIVERGENCE = theory.stein_exponent(P1, P0)
SIGMA = np.sqrt(np.cov(np.log(P1 / P0), aweights=P1, ddof=0))
LEVELS, SCORES = np.geomspace(1e-4, 0.99, 30), np.linspace(-3, 3, 25)


def summarise(n: int, statistic, dof: int) -> dict[str, np.ndarray]:
    """The exact quantities that the theorems give limits for."""
    thresholds = np.r_[theory.chi2_threshold(LEVELS, n, dof), DIVERGENCE + SCORES * SIGMA / np.sqrt(n)]
    result = measure(jt.Problem(P0, P1, n), statistic, jt.Exact(), thresholds)
    null, alternative = result.moments
    return {
        "bias0": n * null.mean,
        "bias1": n * (alternative.mean - DIVERGENCE),
        "variance0": n**2 * null.variance,
        "variance1": n * alternative.variance,
        "tail0": result.false_alarm.value[: len(LEVELS)],
        "below1": result.miss.value[len(LEVELS) :],
    }


def judge(name: str, sizes: np.ndarray, got: dict[str, np.ndarray]) -> list[Finding]:
    _, dof, predict = TESTS[name]
    n = sizes[-1]
    null, alternative = predict(P0, P1, n)
    moments = {key: got[key][-1] for key in ("bias0", "bias1", "variance0", "variance1")}
    limits = [n * null.mean, n * (alternative.mean - DIVERGENCE), n**2 * null.variance, n * alternative.variance]
    gaps = np.abs(got["tail0"] - LEVELS).max(1), np.abs(got["below1"] - ndtr(SCORES)).max(1)
    return [
        Finding(
            f"{name}: the bias under both hypotheses and the variance under 0 tend to d/2, that under 1 to σ².",
            bool(np.allclose(list(moments.values()), limits, rtol=0.05)),
            "At n = {} they are {:.3f}, {:.3f}, {:.3f} and {:.3f}, ".format(n, *moments.values())
            + f"for d/2 = {dof / 2:g} and σ² = {SIGMA**2:.3f}.",
        ),
        Finding(
            f"{name}: the limit laws are χ² under 0 and normal under 1.",
            all(gap[-1] < gap[0] / 2 for gap in gaps) and falls(gaps[1]),
            f"From n = {sizes[0]} to {n} the largest gap between distribution functions falls from {gaps[0][0]:.3f} "
            f"to {gaps[0][-1]:.3f} under 0, and from {gaps[1][0]:.3f} to {gaps[1][-1]:.3f} under 1.",
        ),
    ]


def draw(axes: np.ndarray, index: int, name: str, sizes: np.ndarray, got: dict[str, np.ndarray]) -> None:
    dof, color = TESTS[name][1], plot.COLORS[index]
    series = {"bias0": dof / 2, "variance0": dof / 2, "bias1": dof / 2, "variance1": SIGMA**2}
    for ax, (key, limit) in zip(axes[:, :2].flat, series.items(), strict=True):
        ax.semilogx(sizes, got[key], marker="os"[index], color=color, label=f"{name}, d = {dof}")
        plot.prediction(ax, sizes[[0, -1]], [limit] * 2, "limit" if index else "")
    chi2 = 2 * theory.chi2_threshold(LEVELS, 1, dof)
    axes[0, 2].semilogy(chi2, got["tail0"][-1], "os"[index], color=color)
    axes[1, 2].plot(SCORES, got["below1"][-1], "os"[index], color=color)
    plot.prediction(axes[0, 2], chi2, LEVELS, "χ² with d degrees" if index else "")
    plot.prediction(axes[1, 2], SCORES, ndtr(SCORES), "normal" if index else "")


def run(effort: Effort) -> Report:
    sizes = np.array(effort.pick([10, 30, 100], [10, 20, 40, 80, 160, 320], [10, 20, 40, 80, 160, 320, 640]))
    figure, axes = panels(2, 3, height=2.7)
    findings, rows = [], []
    for index, (name, (statistic, dof, _)) in enumerate(TESTS.items()):
        summaries = [summarise(n, statistic, dof) for n in sizes]
        got = {key: np.array([summary[key] for summary in summaries]) for key in summaries[0]}
        draw(axes, index, name, sizes, got)
        findings += judge(name, sizes, got)
        rows += table(test=name, n=sizes, **{key: column for key, column in got.items() if column.ndim == 1})

    statistic, dof, _ = TESTS["mismatched"]
    thresholds = theory.chi2_threshold(0.05, sizes[-1], [dof + 1, dof])
    printed, right = measure(jt.Problem(P0, P1, sizes[-1]), statistic, jt.Exact(), thresholds).false_alarm.value
    claim = "Theorem 2.2's d counts the constant function."
    evidence = f"With it a 5% test has a false alarm of {printed:.1%}, and without it {right:.1%}."
    findings.append(Finding(claim, bool(abs(printed - 0.05) < abs(right - 0.05)), evidence, expected=False))

    labels = [
        "$n$ E[T]",
        "$n^2$ Var[T]",
        "P(2$n$T ≥ t)",
        "$n$ (E[T] − D)",
        "$n$ Var[T]",
        r"P($\sqrt{n}$ (T − D)/σ < z)",
    ]
    for place, (ax, label) in enumerate(zip(axes.flat, labels, strict=True)):
        size = f", n = {sizes[-1]}" if place % 3 == 2 else ""
        ax.set(xlabel="nntnnz"[place], ylabel=label, title=f"hypothesis {place // 3}{size}")
    for ax in (axes[0, 0], *axes[:, 2]):
        ax.legend()
    return Report(figure, findings, rows)
