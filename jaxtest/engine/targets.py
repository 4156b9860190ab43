"""The laws that `RareEvent` samples for, in the one form that its proposals understand.

A trial is an array of `cells` [groups, bins]. Its base law makes each group an independent multinomial, and
the law wanted is the base law times exp(`log_excess`), which is at most 1, up to a constant.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from jaxtest.engine.enumeration import sample_laws
from jaxtest.engine.scoring import refuse_nan, scores
from jaxtest.engine.tracing.binding import Bound
from jaxtest.problem import Problem


def log_binomial(count: np.ndarray | int, size: np.ndarray | int, chance: float) -> np.ndarray:
    """The binomial log-probability, and -inf outside 0, ..., size."""
    ways = gammaln(size + 1) - gammaln(count + 1) - gammaln(size - count + 1)
    return ways + count * np.log(chance) + (size - count) * np.log1p(-chance)


class Target:
    """A statistic and the law of the samples that it names."""

    bound: Bound
    laws: np.ndarray  # [groups, bins]
    sizes: np.ndarray  # [groups]
    rivals: np.ndarray  # [groups, bins]: the laws that each group would be mistaken for
    twins: list[int]  # two groups that have the same law, or none

    def counts(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        """Each sample's counts [|A|, trials]."""
        raise NotImplementedError

    def log_excess(self, cells: np.ndarray) -> np.ndarray:
        return np.zeros(cells.shape[-1])

    def values(self, cells: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        """The statistic [trials], and 0 where a trial has no weight."""
        counts = self.counts(cells)
        values = np.where(log_weights > -np.inf, scores(self.bound, counts), 0)
        refuse_nan(self.bound, values, counts)
        return values


class Hypothesis(Target):
    """One hypothesis of a problem: a group is a sample, and a bin is a symbol."""

    def __init__(self, bound: Bound, problem: Problem, hypothesis: int) -> None:
        classes = [{"x": hypothesis, "train0": 0, "train1": 1}[sample] for sample in bound.samples]
        laws = np.stack([problem.p0, problem.p1])
        self.bound, self.laws, self.rivals = bound, laws[classes], laws[::-1][classes]
        self.sizes = np.array([sample_laws(problem, sample)[0] for sample in bound.samples])
        alike = [group for group, own in enumerate(classes) if own == hypothesis]
        self.twins = alike if len(alike) == 2 else []

    def counts(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.bound.samples, cells, strict=True))


class Shuffle(Target):
    """The pooled counts of `x` and `train0`, dealt out again at random: a multivariate hypergeometric law.

    That is a binomial for each symbol, given that they sum to n. So a group is a symbol and its two bins are
    the samples, but the commonest symbol has no group: it takes what is left, and its binomial is the excess.
    """

    def __init__(self, bound: Bound, pooled: np.ndarray, n: int) -> None:
        self.bound, self.pooled, self.n, self.chance, self.twins = bound, pooled, n, n / pooled.sum(), []
        self.last, *others = np.argsort(-pooled, kind="stable")[: np.count_nonzero(pooled)]
        self.others: Sequence[int] = others
        self.sizes = pooled[others]
        self.laws = self.rivals = np.tile([self.chance, 1 - self.chance], (len(others), 1))

    def counts(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        x = np.zeros((len(self.pooled), cells.shape[-1]), np.int32)
        x[self.others] = cells[:, 0]
        x[self.last] = np.clip(self.n - x.sum(axis=0), 0, self.pooled[self.last])
        return {"x": x, "train0": self.pooled[:, None] - x}

    def log_excess(self, cells: np.ndarray) -> np.ndarray:
        size = self.pooled[self.last]
        mode = int((size + 1) * self.chance)
        return log_binomial(self.n - cells[:, 0].sum(axis=0), size, self.chance) - log_binomial(mode, size, self.chance)
