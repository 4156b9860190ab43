"""Theorem 3.1: replacing a rule on sequences by a majority vote over types at most doubles its errors."""

import itertools
from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxtest as jt
from experiments.common import COINS, Effort, Finding, Report, measure, panels, table
from jaxtest import plot

N = 4
PROBLEM = jt.Problem(*COINS, n=N, n_train=N)
SEQUENCES = np.array(list(itertools.product([0, 1], repeat=3 * N))).reshape(-1, 3, N)  # x, train0, train1
TYPES = np.ravel_multi_index(SEQUENCES.sum(-1).T, [N + 1] * 3)


def random_rule(rng: np.random.Generator) -> np.ndarray:
    """A decision for every triple of sequences: the nearer training mean, with uneven weights and random slips."""
    x, train0, train1 = np.moveaxis((SEQUENCES * rng.dirichlet(np.ones(N), 3)).sum(-1), -1, 0)
    decisions = np.abs(x - train0) - np.abs(x - train1) > rng.uniform(-0.5, 0.5)
    return decisions ^ (rng.random(len(SEQUENCES)) < rng.uniform(0, 0.5) ** 2)


def errors_on_sequences(decisions: np.ndarray) -> list[float]:
    def chance(law: np.ndarray) -> np.ndarray:
        return np.array([law, *COINS])[np.arange(3)[:, None], SEQUENCES].prod((1, 2))

    return [chance(COINS[0]) @ decisions, chance(COINS[1]) @ ~decisions]


def voted(x, train0, train1, *, shares):
    """The share of this triple of types' sequences on which the rule decides 1."""
    return jnp.asarray(shares)[x[1], train0[1], train1[1]]


def errors_after_vote(decisions: np.ndarray) -> list[float]:
    shares = (np.bincount(TYPES, decisions) / np.bincount(TYPES)).reshape([N + 1] * 3)
    result = measure(PROBLEM, partial(voted, shares=shares), jt.Exact(), [0.5])
    return [result.false_alarm.value[0], result.miss.value[0]]


def run(effort: Effort) -> Report:
    rng = np.random.default_rng(31)
    rules = [random_rule(rng) for _ in range(effort.pick(20, 200, 1000))]
    rules.append((SEQUENCES[:, 0, 0] == 1) & (SEQUENCES[:, 0].sum(-1) == 2))  # half of one type: the worst case
    before, after = (np.array([errors(rule) for rule in rules]) for errors in (errors_on_sequences, errors_after_vote))
    growth = after / before

    figure, ax = panels(1, 1, height=3.2, width=5.2)
    for column, name in enumerate(["false alarm", "miss"]):
        ax.plot(before[:, column], after[:, column], "os"[column], markersize=3, alpha=0.7, label=name)
    plot.prediction(ax, [0, 0.5], [0, 1], "twice the error")
    ax.set(xlabel="error of the rule on sequences", ylabel="error after the vote", title=f"|A| = 2, n = N = {N}, exact")
    figure.legend(loc="outside right center")

    finding = Finding(
        "A majority vote over types at most doubles either error, so it costs no exponent.",
        bool(growth.max() <= 2 + 1e-9),
        f"Over {len(rules) - 1} random rules the largest factor is {growth[:-1].max():.2f}; "
        f"a rule that splits one type in half reaches {growth[-1].max():.2f}.",
    )
    rows = table(rule=np.arange(len(rules))[:, None], error=["false alarm", "miss"], before=before, after=after)
    return Report(figure, [finding], rows)
