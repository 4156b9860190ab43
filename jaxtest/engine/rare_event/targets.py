"""The laws that `RareEvent` samples for, in the one form that its proposals understand.

A trial is an array of `cells` [groups, columns]. Its base law makes each group an independent multinomial, and
the law wanted is the base law times exp(`log_excess`), which is at most 1, up to a constant.
"""

import itertools

import numpy as np
from scipy.special import gammaln

from jaxtest.engine.scoring import refuse_nan, scores
from jaxtest.engine.tracing.bound import Bound
from jaxtest.model import Model
from jaxtest.sources import Hypergeometric, Multinomial
from jaxtest.tuning import Tuning


def log_binomial(count: np.ndarray | int, size: np.ndarray | int, chance: float) -> np.ndarray:
    """The binomial log-probability, and -inf outside 0, ..., size."""
    ways = gammaln(size + 1) - gammaln(count + 1) - gammaln(size - count + 1)
    return ways + count * np.log(chance) + (size - count) * np.log1p(-chance)


class Target:
    """A statistic and the law of the samples that it names."""

    bound: Bound
    laws: np.ndarray  # [groups, columns]
    sizes: np.ndarray  # [groups]
    opposed: np.ndarray  # [groups, columns]: the law of the other class, which each group would be mistaken for
    exchangeable: list[int]  # two groups that have the same law, or none

    @property
    def tuning(self) -> Tuning:
        return self.bound.tuning

    @property
    def lanes(self) -> int:
        """The trials in a block."""
        return self.tuning.lanes(self.laws.size)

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
    """Multinomial samples: a group is a sample, and a column is a symbol.

    `classes` are the laws that the hypotheses give the test sample. A sample is opposed by the one furthest from it.
    """

    def __init__(self, bound: Bound, sources: list[Multinomial], classes: np.ndarray) -> None:
        self.bound = bound
        self.laws = np.stack([source.law for source in sources])
        self.sizes = np.array([source.total for source in sources])
        self.opposed = classes[np.abs(self.laws[:, None] - classes).sum(axis=-1).argmax(axis=1)]
        pairs = itertools.combinations(range(len(sources)), 2)
        self.exchangeable = next(([a, b] for a, b in pairs if np.array_equal(self.laws[a], self.laws[b])), [])

    def counts(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.bound.samples, cells, strict=True))


class Shuffle(Target):
    """The pooled counts of `x` and `train0`, dealt out again at random: a multivariate hypergeometric law.

    That is a binomial for each symbol, given that they sum to n. So a group is a symbol and its two columns are
    the samples, but the commonest symbol has no group: it takes what is left, and its binomial is the excess.
    """

    def __init__(self, bound: Bound, source: Hypergeometric) -> None:
        self.bound = bound
        self.pooled = source.pooled
        self.n = source.total
        self.chance = self.n / self.pooled.sum()
        self.last, *self.others = np.argsort(-self.pooled, kind="stable")[: np.count_nonzero(self.pooled)]
        self.sizes = self.pooled[self.others]
        self.laws = self.opposed = np.tile([self.chance, 1 - self.chance], (len(self.others), 1))
        self.exchangeable = []

    def counts(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        x = np.zeros((len(self.pooled), cells.shape[-1]), np.int32)
        x[self.others] = cells[:, 0]
        x[self.last] = np.clip(self.n - x.sum(axis=0), 0, self.pooled[self.last])
        return {"x": x}

    def log_excess(self, cells: np.ndarray) -> np.ndarray:
        size = self.pooled[self.last]
        mode = int((size + 1) * self.chance)
        return log_binomial(self.n - cells[:, 0].sum(axis=0), size, self.chance) - log_binomial(mode, size, self.chance)


def targets_of(model: Model, statistic: Bound) -> list[Target]:
    """A target for each hypothesis. Raises ValueError if a source has none."""
    first, *others = (model.draws[name] for name in model.draws_of(statistic.samples))
    if isinstance(first, Hypergeometric) and not others:
        return [Shuffle(statistic, first)]
    sources = model.multinomials(statistic.samples)
    tests = model.multinomials(["x"])
    if sources is None or tests is None:
        raise ValueError("RareEvent has proposals only for multinomial samples and permutation tests. Use MonteCarlo")
    classes = np.stack([each["x"].law for each in tests])
    return [Hypothesis(statistic, list(each.values()), classes) for each in sources]
