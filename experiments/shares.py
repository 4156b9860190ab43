"""Figures 3.1 and 3.2 over random pairs of laws, with training redrawn and fixed."""

import inspect
import itertools
from functools import partial

import numpy as np
from scipy.stats import binomtest, fisher_exact

import jaxtest as jt
from experiments.common import RIVALS, RULES, TIE, Effort, Finding, Report, in_parallel, panels, random_pair, table
from jaxtest import plot

SIZE, N = 5, 50
SETTINGS = list(itertools.product([1, 10], [50, 15]))  # the Dirichlet concentration and N1
TRIALS = {1: 10_000, 10: 4_000}  # few, as in the reference: they decide how many pairs tie at an AUC of 1

# An independent simulation of the redrawn case, on 200 other pairs: the shares [setting, rival].
REFERENCE = np.array([[4, 89.5, 90, 90], [0, 65, 89, 88.5], [99, 100, 100, 100], [0.5, 46.5, 99, 98]]) / 100
REFERENCE_PAIRS, REFERENCE_SINGLE = 200, 0.67


def gains(fixed: bool, concentration: int, n_train1: int, pair: int) -> np.ndarray:
    """Each rival's AUC less Gutman's, on the same trials."""
    problem, rules = jt.Problem(*random_pair(SIZE, concentration, pair), N, (N, n_train1)), RULES
    if fixed:
        rng = np.random.default_rng([concentration, n_train1, pair])
        training = {"train0": rng.multinomial(N, problem.p0), "train1": rng.multinomial(n_train1, problem.p1)}
        rules = {name: trained(rule, training) for name, rule in RULES.items()}
    results = jt.evaluate(problem, rules, jt.MonteCarlo(TRIALS[concentration], seed=pair))
    return np.array([results[name].auc.value - results["Gutman"].auc.value for name in RIVALS])


def trained(rule, training: dict[str, np.ndarray]):
    return partial(
        rule, **{name: counts for name, counts in training.items() if name in inspect.signature(rule).parameters}
    )


def agreement(won: int, reference: float, pairs: int) -> float:
    """The p-value, by Fisher's test, of our number of wins against the reference's share."""
    theirs = round(reference * REFERENCE_PAIRS)
    return fisher_exact([[won, pairs - won], [theirs, REFERENCE_PAIRS - theirs]]).pvalue


def single_sample(pairs: int) -> Finding:
    won = np.sum(np.array(in_parallel(gains, [(False, 1, 1, pair) for pair in range(pairs)])) > TIE, axis=0)
    bayes = won[RIVALS.index("Bayes")]
    return Finding(
        "Bayes wins on most Dirichlet(1) pairs even at N1 = 1.",
        bool(bayes > pairs / 2),
        f"It wins on {bayes / pairs:.1%}, against {REFERENCE_SINGLE:.0%} in the independent simulation "
        f"(p-value {agreement(bayes, REFERENCE_SINGLE, pairs):.2g}).",
    )


def draw(axes: np.ndarray, wins: np.ndarray, low: np.ndarray, high: np.ndarray, ties: np.ndarray) -> None:
    places = np.arange(len(SETTINGS))[:, None] + 0.2 * (np.arange(len(RIVALS)) - 1.5)
    for mode, (ax, title) in enumerate(zip(axes, ["training redrawn", "training fixed"], strict=True)):
        for index, name in enumerate(RIVALS):
            share, spread = wins[mode, :, index], [(wins - low)[mode, :, index], (high - wins)[mode, :, index]]
            ax.bar(
                places[:, index],
                share,
                0.18,
                yerr=spread,
                color=plot.COLORS[index + 1],
                label=name,
                error_kw={"lw": 0.8},
            )
        ax.bar(places.ravel(), ties[mode].ravel(), 0.18, bottom=wins[mode].ravel(), color="0.85", label="tie")
        ax.set_xticks(range(len(SETTINGS)), [f"Dir({c})\nN1 = {n}" for c, n in SETTINGS])
        ax.set(title=title, ylim=(0, 1.03), ylabel="share of pairs that beat Gutman", axisbelow=True)
    axes[0].plot(places.ravel(), REFERENCE.ravel(), "kx", label="reference")
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def run(effort: Effort) -> Report:
    pairs = effort.pick(20, 400, 4000)
    cases = [(fixed, *setting, pair) for fixed in (False, True) for setting in SETTINGS for pair in range(pairs)]
    gain = np.reshape(in_parallel(gains, cases), (2, len(SETTINGS), pairs, len(RIVALS)))
    won, ties = (gain > TIE).sum(2), (np.abs(gain) <= TIE).mean(2)
    wins = won / pairs
    low, high = np.vectorize(lambda k: tuple(binomtest(k, pairs).proportion_ci()))(won)

    figure, axes = panels(1, 2, height=3.6)
    draw(axes, wins, low, high, ties)

    p_values = np.array([agreement(*case, pairs) for case in zip(won[0].flat, REFERENCE.flat, strict=True)])

    def majority(claim: str, rival: str, settings: list[int], expected: bool = True, losing: bool = False) -> Finding:
        index = RIVALS.index(rival)
        shares = [" and ".join(f"{share:.1%}" for share in wins[mode, settings, index]) for mode in (0, 1)]
        holds = np.all((high + ties)[0, settings, index] < 0.5) if losing else np.all(low[0, settings, index] > 0.5)
        return Finding(
            claim, bool(holds), f"It wins on {shares[0]} of pairs; with training fixed, {shares[1]}.", expected
        )

    findings = [
        majority("Figure 3.1 for Dirichlet(10) laws, which have no rare symbols: the plug-in wins.", "plug-in", [2]),
        majority("Figure 3.1 for Dirichlet(1) laws: the plug-in wins.", "plug-in", [0], expected=False),
        majority("Figure 3.2 for Dirichlet(1) and (10) laws: the plug-in loses.", "plug-in", [1, 3], losing=True),
        majority("The short second sample is to blame: Bayes loses too.", "Bayes", [1, 3], expected=False, losing=True),
        Finding(
            "The shares agree with the independent simulation.",
            bool(p_values.min() > 0.05 / len(p_values)),
            f"Over {pairs} pairs the {len(p_values)} shares differ from it by at most "
            f"{100 * np.abs(wins[0] - REFERENCE).max():.1f} points, "
            f"and the least p-value by Fisher's test is {p_values.min():.2g}.",
        ),
        single_sample(pairs),
    ]
    concentration, n_train1 = np.array(SETTINGS).T[..., None]
    keys = {
        "training": np.array(["redrawn", "fixed"])[:, None, None],
        "concentration": concentration,
        "n_train1": n_train1,
    }
    rows = table(**keys, rule=RIVALS, wins=wins, wins_low=low, wins_high=high, ties=ties, mean_gain=gain.mean(2))
    return Report(figure, findings, rows)
