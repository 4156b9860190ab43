"""How the rules' miss rates fall as the alphabet grows, with the samples and the divergence held fixed.

p0 is uniform and p1 has two levels, so D(p0‖p1) is the same at every size. An exponent promises a rate that does not
depend on the alphabet. Only the likelihood ratio keeps that promise at a finite n.
"""

import numpy as np

import jaxtest as jt
from experiments.common import Effort, Finding, Report, panels, rare_miss, table, values
from jaxtest import plot

LEVEL = 0.05
SHORTFALL = 0.6
CONTENDERS = {
    "likelihood ratio": jt.stats.likelihood_ratio,
    "Hoeffding": jt.stats.hoeffding,
    "Bayes": jt.stats.bayes_ratio,
    "Gutman": jt.stats.gutman,
}


def run(effort: Effort) -> Report:
    sizes = np.array(effort.pick([100, 400], [40, 100, 200, 500, 1000], [40, 100, 200, 500, 1000, 3000]))
    n = effort.pick(150, 300, 300)
    trials = effort.pick(10**5, 10**6, 10**7)
    problems = [jt.Problem(jt.laws.uniform(size), jt.laws.two_level(size, SHORTFALL), n, n) for size in sizes]
    misses = [[rare_miss(each, rule, LEVEL, trials) for each in problems] for rule in CONTENDERS.values()]
    rate, low, high = (
        -np.array([values(own, end) for own in misses]) / n for end in ("log_value", "log_high", "log_low")
    )
    exponent = float(jt.kl(problems[0].p0, problems[0].p1))

    figure, ax = panels(1, 1, height=3.6, width=5.0)
    ax.axhline(exponent, color="grey", linestyle="--", label="the exponent D(p0‖p1)")
    for rule, (name, color) in enumerate(zip(CONTENDERS, plot.COLORS, strict=False)):
        ax.loglog(sizes, rate[rule], marker="osD^"[rule], color=color, label=name)
        ax.fill_between(sizes, low[rule], high[rule], color=color, alpha=0.2, linewidth=0)
    ax.set(xlabel="|A|", ylabel="−(1/n) log miss", title=f"n = N0 = N1 = {n}, false alarm {LEVEL:.0%}")
    ax.legend()

    def falls(name: str, expected: bool = True) -> Finding:
        rule = list(CONTENDERS).index(name)
        evidence = f"It goes from {rate[rule, 0]:.4f} on {sizes[0]} symbols to {rate[rule, -1]:.4f} on {sizes[-1]:,}."
        holds = bool(np.all(high[rule, 1:] < low[rule, :-1]))
        return Finding(f"The miss rate falls with every larger alphabet: {name}.", holds, evidence, expected)

    rows = table(
        rule=np.reshape(list(CONTENDERS), (-1, 1)), alphabet_size=sizes, rate=rate, rate_low=low, rate_high=high
    )
    return Report(figure, [falls("likelihood ratio", False), falls("Hoeffding"), falls("Bayes"), falls("Gutman")], rows)
