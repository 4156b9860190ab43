"""Section 2.2.2: the number of features d, with a learned basis against generic ones.

The alternatives each raise a narrow band of symbols, at a place that is not known exactly. More features keep more
of the divergence, but each also adds a degree of freedom to the noise. The misses are on laws that lie between
those that the basis was learned from.
"""

from functools import partial

import numpy as np

import jaxtest as jt
from experiments.common import Effort, Finding, Report, measure, panels, table, values
from jaxtest import plot

SIZE, N, LEVEL = 40, 200, 0.05
P0 = jt.laws.uniform(SIZE)


def bumps(centres: np.ndarray) -> np.ndarray:
    return jt.laws.from_weights(1 + 1.5 * np.exp(-(((np.arange(SIZE) - centres[:, None]) / 1.5) ** 2) / 2))


FAMILY, UNSEEN = bumps(np.arange(14.0, 27)), bumps(np.array([14.5, 17.5, 20.5, 23.5, 25.5]))
BASES = {
    "learned": lambda d: jt.learn_features(P0, FAMILY, d),
    "polynomial": lambda d: jt.features.polynomial(SIZE, d),
    "Fourier": lambda d: jt.features.fourier(SIZE, d)[:d],
}


def worst_miss(statistic: partial, trials: int) -> jt.Estimate:
    results = [measure(jt.Problem(P0, p1, N), statistic, jt.MonteCarlo(trials)) for p1 in UNSEEN]
    return max((result.at_false_alarm(LEVEL).miss for result in results), key=lambda miss: miss.value)


def run(effort: Effort) -> Report:
    dimensions = effort.pick([3], *[[1, 2, 3, 4, 6, 8]] * 2)
    trials = effort.pick(10**4, 5 * 10**4, 10**7)
    bases = {name: [basis(d) for d in dimensions] for name, basis in BASES.items()}
    kept = {
        name: np.array([np.min(jt.fit_mismatched(FAMILY, P0, each).value / jt.kl(FAMILY, P0)) for each in found])
        for name, found in bases.items()
    }
    misses = {
        name: [worst_miss(partial(jt.stats.mismatched, features=each), trials) for each in found]
        for name, found in bases.items()
    }
    hoeffding = worst_miss(partial(jt.stats.hoeffding), trials).value

    figure, (left, right) = panels(1, 2)
    for (name, shares), marker, dashes in zip(kept.items(), "osD", ["-", "--", "-."], strict=True):
        left.plot(dimensions, shares, marker=marker, linestyle=dashes, label=name)
    left.set(xlabel="d", ylabel="least share of D kept", ylim=(0, 1.05))
    plot.error(right, dimensions, misses, xlabel="d", ylabel="worst miss")
    plot.prediction(right, [dimensions[0], dimensions[-1]], [hoeffding] * 2, f"Hoeffding (d = {SIZE - 1})")
    figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(f"|A| = {SIZE}, n = {N}, false alarm {LEVEL:.0%}")

    miss = {name: values(estimates) for name, estimates in misses.items()}
    at, best = dimensions.index(3), {name: np.argmin(each) for name, each in miss.items()}
    findings = [
        Finding(
            "At every d, the learned basis keeps more of the divergence than either generic one.",
            bool(np.all(kept["learned"] > np.maximum(kept["polynomial"], kept["Fourier"]))),
            "At d = 3 the least shares are " + ", ".join(f"{kept[name][at]:.2f} ({name})" for name in BASES) + ".",
        ),
        Finding(
            "A few learned features miss less than any generic basis tried, and than Hoeffding's test.",
            bool(misses["learned"][best["learned"]].high < min(*miss["polynomial"], *miss["Fourier"], hoeffding)),
            "The lowest misses are "
            + ", ".join(f"{miss[name][index]:.3f} ({name}, d = {dimensions[index]})" for name, index in best.items())
            + f", and Hoeffding's is {hoeffding:.3f}.",
        ),
    ]
    rows = [row for name in BASES for row in table(basis=name, d=dimensions, share=kept[name], miss=miss[name])]
    return Report(figure, findings, rows)
