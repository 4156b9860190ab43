"""Open question 1: where a second training sample helps, over (n, N0, N1, |A|).

Each cell is the mean, over random pairs of laws, of a rule's AUC less Gutman's. Both rules see the same laws and
the same trials, so the t interval of these differences is paired, and covers both sources of error.
"""

import itertools

import numpy as np
from matplotlib.colors import SymLogNorm
from scipy.special import stdtrit

import jaxtest as jt
from experiments.common import RIVALS, RULES, TIE, Effort, Finding, Report, in_parallel, panels, random_pair, table

CONCENTRATIONS = [1, 10]


def gains(concentration: int, shape: tuple[int, int, int], n_train1: int, pair: int, trials: int) -> list[float]:
    size, n, n_train0 = shape
    problem = jt.Problem(*random_pair(size, concentration, pair), n, (n_train0, n_train1))
    results = jt.evaluate(problem, RULES, jt.MonteCarlo(trials, seed=pair))
    return [results[name].auc.value - results["Gutman"].auc.value for name in RIVALS]


def draw(shapes: list[tuple], seconds: list[int], mean: np.ndarray, sign: np.ndarray):
    figure, axes = panels(len(CONCENTRATIONS), len(RIVALS), height=1.0 + 0.2 * len(shapes), width=2.5)
    for (row, column), ax in np.ndenumerate(axes):
        cells = mean[row, :, :, column]
        image = ax.imshow(cells, cmap="RdBu", norm=SymLogNorm(0.01, vmin=-0.5, vmax=0.5), aspect="auto")
        for (y, x), cell in np.ndenumerate(cells):
            mark = "−?+"[sign[row, y, x, column] + 1]
            ax.text(x, y, mark, ha="center", va="center", color="white" if abs(cell) > 0.05 else "black")
        ax.set_xticks(range(len(seconds)), seconds)
        ax.set_yticks(range(len(shapes)), [", ".join(map(str, shape)) if column == 0 else "" for shape in shapes])
        ax.set(
            title=f"{RIVALS[column]}, Dir({CONCENTRATIONS[row]})", xlabel="N1", ylabel="" if column else "|A|, n, N0"
        )
        ax.tick_params(labelsize=8)
        ax.grid(visible=False)
    bar = figure.colorbar(image, ax=axes, ticks=[-0.5, -0.1, -0.01, 0, 0.01, 0.1, 0.5], format="%g", aspect=35)
    bar.set_label("mean AUC less Gutman's")
    figure.suptitle("+ better than Gutman's rule,  − worse,  ? undecided at 95%")
    return figure


def run(effort: Effort) -> Report:
    grid = effort.pick(
        ([5], [100], [20, 100]), ([5, 20, 50], [20, 100], [20, 100]), ([5, 20, 100], [20, 100, 500], [20, 100, 500])
    )
    shapes, seconds = list(itertools.product(*grid)), effort.pick([1, 10, 100], *[[1, 3, 10, 30, 100, 300]] * 2)
    pairs, trials = effort.pick((16, 1000), (40, 1500), (100, 10**5))
    cases = itertools.product(CONCENTRATIONS, shapes, seconds, range(pairs), [trials])
    gain = np.reshape(in_parallel(gains, cases), (len(CONCENTRATIONS), len(shapes), len(seconds), pairs, len(RIVALS)))
    mean, error = gain.mean(3), gain.std(3, ddof=1) / np.sqrt(pairs)
    margin = stdtrit(pairs - 1, 0.975) * error
    sign = (mean > margin).astype(int) - (mean < -margin)

    size, n, n_train0 = np.array(shapes).T[..., None]
    everywhere, ample = np.ones((len(shapes), len(seconds)), bool), np.array(seconds) >= n_train0

    def never_worse(claim: str, rival: str, where: np.ndarray, expected: bool = True) -> Finding:
        signs = sign[:, where, RIVALS.index(rival)]
        counts = (np.sum(signs == 1), np.sum(signs == -1), np.sum(signs == 0))
        evidence = "It is better in {} cells, worse in {} and undecided in {}.".format(*counts)
        # Among so many cells some look worse by chance, so the verdict takes simultaneous (Bonferroni) intervals.
        upper = (mean + stdtrit(pairs - 1, 1 - 0.025 / signs.size) * error)[:, where, RIVALS.index(rival)]
        return Finding(claim, bool(upper.min() >= 0 and counts[0] > counts[1]), evidence, expected)

    findings = [
        never_worse("With Bayes the second sample helps, however short it is.", "Bayes", everywhere),
        never_worse("So it does with Gutman difference.", "Gutman difference", everywhere, expected=False),
        never_worse("So it does with the add-½ plug-in.", "plug-in, add ½", everywhere, expected=False),
        never_worse("The add-½ plug-in gains once N1 ≥ N0.", "plug-in, add ½", ample),
        never_worse("The thesis's plug-in gains once N1 ≥ N0.", "plug-in", ample, expected=False),
    ]
    keys = {"alphabet_size": size[..., None], "n": n[..., None], "n_train0": n_train0[..., None]}
    keys |= {"concentration": np.reshape(CONCENTRATIONS, (-1, 1, 1, 1)), "n_train1": np.c_[seconds], "rule": RIVALS}
    rows = table(**keys, gain=mean, gain_low=mean - margin, gain_high=mean + margin, wins=(gain > TIE).mean(3))
    return Report(draw(shapes, seconds, mean, sign), findings, rows)
