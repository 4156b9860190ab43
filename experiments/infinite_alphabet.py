"""Theorems 2.3 and 2.4: alternatives that stay ε away, on finite and infinite alphabets.

The law is p0(i) = 2^-i for i = 1, 2, ..., and the j-th alternative is (1 - α) p0 + α δ_j, with α set so that its
divergence from p0 is ε. Nothing is cut off: a set of symbols on which p1/p0 is constant is lumped into one, which
leaves the likelihood ratio, and so the best ROC of any test, as it was.
"""

import numpy as np
from scipy.optimize import brentq

import jaxtest as jt
from experiments.common import Effort, Finding, Report, falls, measure, panels, table, values
from jaxtest import plot, theory

EPSILON, THRESHOLD, N = 0.5, 0.1, 10


def moved_mass(j: int) -> float:
    """The α at which the divergence is ε, found from log p0(j) since p0(j) itself underflows."""
    log_mass = -j * np.log(2)

    def divergence(alpha: float) -> float:
        rest = (1 - alpha) * -np.expm1(log_mass)
        return rest * np.log1p(-alpha) + (1 - rest) * (np.log1p(-rest) - log_mass)

    return brentq(lambda alpha: divergence(alpha) - EPSILON, EPSILON / j / 2, 1 - 1e-12, xtol=1e-16)


def lumped(j: int, n: int, head: int = 0) -> jt.Problem:
    """The symbols 1 to `head` < j, then all the others but j as one, then j."""
    kept = 0.5 ** np.arange(1, head + 1)
    p0, alpha = np.r_[kept, 0.5**head - 0.5**j, 0.5**j], moved_mass(j)
    return jt.Problem(p0, (1 - alpha) * p0 + alpha * (np.arange(head + 2) == head + 1), n)


def finite_alphabet(axes: np.ndarray, sizes: np.ndarray) -> tuple[Finding, list]:
    """With the symbols from |A| on lumped, the rarest has mass 2^(1 - |A|), and is the worst to move mass to."""
    alphabets = np.unique(np.geomspace(2, 1000, 20).astype(int))
    exponents = [theory.worst_case_exponent(0.5 ** np.r_[1:k, k - 1], EPSILON, THRESHOLD) for k in alphabets]
    problems = [lumped(2, n, head=1) for n in sizes]
    misses = [measure(problem, jt.stats.hoeffding, jt.Exact(), [THRESHOLD]).miss[0] for problem in problems]
    worst = theory.worst_case_exponent(problems[0].p0, EPSILON, THRESHOLD)
    rates = -values(misses, "log_value") / sizes

    plot.log_error(axes[0], sizes, {"Hoeffding, worst alternative": misses})
    plot.exponent(axes[0], sizes, worst, "worst-case exponent")
    axes[0].set_title("Theorem 2.3: |A| = 3")
    axes[1].loglog(alphabets, exponents)
    axes[1].set(xlabel="|A|", ylabel="worst-case exponent", title="Theorem 2.3: as the alphabet grows")
    finding = Finding(
        "Theorem 2.3: on a finite alphabet the miss falls exponentially against every alternative ε away.",
        bool(worst > 0 and np.all(rates >= worst) and falls(rates)),
        f"On 3 symbols the worst exponent is {worst:.4f}, and the exact rate at n = {sizes[-1]} is {rates[-1]:.4f}. "
        f"On {alphabets[-1]} symbols the exponent is only {exponents[-1]:.5f}.",
    )
    return finding, table(n=sizes, miss_rate=rates) + table(alphabet_size=alphabets, exponent=exponents)


def infinite_alphabet(axes: np.ndarray) -> tuple[Finding, list]:
    symbols, far = np.array([2, 8, 30, 120, 900]), np.geomspace(2, 10**6, 30).astype(int)
    results = [measure(lumped(j, N), jt.stats.likelihood_ratio, jt.Exact()) for j in symbols]
    finer = measure(lumped(30, N, head=4), jt.stats.likelihood_ratio, jt.Exact())
    leads = np.array([np.max(1 - result.miss.value - result.false_alarm.value) for result in results])
    divergences = [theory.stein_exponent(result.problem.p1, result.problem.p0) for result in results]

    def coupling(js: np.ndarray) -> np.ndarray:
        return -np.expm1(N * np.log1p(-np.array([moved_mass(j) for j in js])))

    plot.roc(axes[0], {f"j = {j}": result for j, result in zip(symbols, results, strict=True)})
    axes[0].set_title(f"Theorem 2.4: the best test, n = {N}")
    axes[1].loglog(symbols, leads, "o", label="best test, exact")
    plot.prediction(axes[1], far, coupling(far), r"coupling bound $1 - (1 - \alpha)^n$")
    axes[1].set(xlabel="symbol j that gains mass", ylabel="max (detection − false alarm)", title="Theorem 2.4: far out")
    lumping_is_exact = np.isclose(finer.auc.value, results[2].auc.value, rtol=1e-9)
    bounded = np.all(leads <= coupling(symbols) + 1e-9) and coupling(far)[-1] < 1e-4
    finding = Finding(
        "Theorem 2.4: on an infinite alphabet, alternatives ε away drive every test's ROC to the diagonal.",
        bool(np.allclose(divergences, EPSILON) and lumping_is_exact and falls(leads) and bounded),
        f"The best test's lead over a coin falls from {leads[0]:.2f} at j = {symbols[0]} to {leads[-1]:.4f} at "
        f"j = {symbols[-1]}, and is at most {coupling(far)[-1]:.1e} at j = {far[-1]:,}.",
    )
    return finding, table(j=symbols, lead=leads, coupling_bound=coupling(symbols))


def run(effort: Effort) -> Report:
    figure, axes = panels(2, 2)
    finite, finite_rows = finite_alphabet(axes[0], np.array([25, 100, 400, *effort.pick([], [1000], [1000, 4000])]))
    infinite, infinite_rows = infinite_alphabet(axes[1])
    for ax in (axes[0, 0], *axes[1]):
        ax.legend(loc="lower right" if ax is axes[1, 0] else "lower left")

    alphas = 1 / np.log(np.arange(1, 10**5) * np.log(2))
    valid = (alphas > 0) & (alphas <= 1)
    lemma = Finding(
        "Lemma 2.1's α = 1 / log log (1/p0(j)) is a probability.",
        bool(valid.all()),
        f"It is one only from j = {np.argmax(valid) + 1} on, "
        f"and reaches 0.1 at j = {np.argmax(valid & (alphas <= 0.1)) + 1:,}.",
        expected=False,
    )
    return Report(figure, [finite, infinite, lemma], finite_rows + infinite_rows)
