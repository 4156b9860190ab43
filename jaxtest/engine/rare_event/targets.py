"""The laws that `RareEvent` samples for, in the one form that its proposals understand.

A trial is an array of `cells` [groups, columns]. Its base law makes each group an independent multinomial, and
the law wanted is the base law times exp(`log_excess`), which is at most 1, up to a constant.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.engine.devices import kernel
from jaxtest.engine.rare_event.kernels import by_tiles, log_gamma
from jaxtest.engine.scoring import in_blocks, refuse_nan
from jaxtest.engine.ties import Inputs
from jaxtest.engine.tracing.bound import Bound
from jaxtest.features import log_ratios_on_support
from jaxtest.model import Model, argument_of, stacked
from jaxtest.numerics import log
from jaxtest.sources import Hypergeometric, Multinomial
from jaxtest.tuning import Tuning

PILOT_TRIALS = 2**15  # about as many as the pilot draws at a time
TILE = 2**9  # trials, at most, whose working arrays stay in a CPU's nearest caches


def slopes(centres: np.ndarray, laws: np.ndarray) -> np.ndarray:
    """The slopes of the tilts that take `laws` to `centres`: their log ratios, and 0 in columns that cannot occur."""
    return log_ratios_on_support(centres, laws)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Separate:
    """The layout of a `Hypothesis`: each group is a sample, or a row of a stack of them."""

    slots: tuple[str, ...]

    def samples(self, cells: Any) -> list[Any]:
        """Each sample's counts [..., lanes], in NumPy or in JAX as `cells` is."""
        by_argument = stacked(dict(zip(self.slots, cells, strict=True)), cells.__array_namespace__().stack)
        return [by_argument[argument] for argument in dict.fromkeys(map(argument_of, self.slots))]

    def log_excess(self, cells: Array) -> Array:
        return jnp.zeros(cells.shape[-1])


class Dealt(NamedTuple):
    """The layout of a `Shuffle`: each group is a symbol, and the commonest symbol takes what is left."""

    places: np.ndarray  # [|A|]: each symbol's group. The commonest follows the groups, and then come those never seen.
    n: np.ndarray  # the size of `x`
    most: np.ndarray  # the pooled count of the commonest symbol
    chance: np.ndarray  # that a pooled count goes to `x`

    def _left(self, cells: Any) -> Any:
        return self.n - cells[:, 0].sum(axis=0)

    def samples(self, cells: Any) -> list[Any]:
        """As `Separate.samples`."""
        xp = cells.__array_namespace__()
        last = self._left(cells).clip(0, self.most)[None].astype(cells.dtype)
        return [xp.concatenate([cells[:, 0], last, 0 * last])[self.places]]

    def log_excess(self, cells: Array) -> Array:
        """The binomial probability of what is left, over that of the likeliest count."""

        def log_binomial(count: Array) -> Array:
            log_odds = log(self.chance / (1 - self.chance))
            return count * log_odds - log_gamma(count + 1) - log_gamma(self.most - count + 1)

        left = self._left(cells).astype(float)
        mode = jnp.floor((self.most + 1) * self.chance)
        return jnp.where((left >= 0) & (left <= self.most), log_binomial(left) - log_binomial(mode), -jnp.inf)


type Layout = Separate | Dealt  # how cells make samples, in the form that kernels take


@kernel
def score(bound: Bound, layout: Layout, cells: Array) -> Array:
    """The statistic [lanes]. It is compiled apart from the proposals' kernels, which every statistic shares."""

    def score_tile(cells: Array) -> Array:
        return bound.score(dict(zip(bound.samples, layout.samples(cells), strict=True)))

    return by_tiles(score_tile, cells, bound.lanes) if bound.tuning.on_cpu else score_tile(cells)


_log_excess = kernel(lambda layout, cells: layout.log_excess(cells))


class Target:
    """A statistic and the law of the samples that it names."""

    bound: Bound
    layout: Layout
    laws: np.ndarray  # [groups, columns]
    sizes: np.ndarray  # [groups]
    opposed: np.ndarray  # [groups, columns]: the law of the other class, which each group would be mistaken for
    exchangeable: list[int]  # two groups that have the same law, or none

    @property
    def tuning(self) -> Tuning:
        return self.bound.tuning

    @property
    def lanes(self) -> int:
        """The trials in a block of the pilot, or of a short run."""
        return self.tuning.lanes(self.laws.size, PILOT_TRIALS)

    def tile(self, lanes: int) -> int:
        """The trials of a block of `lanes` that a kernel works on at a time."""
        return min(lanes, TILE, self.lanes) if self.tuning.on_cpu else lanes

    def counts(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        """Each sample's counts [|A|, trials]."""
        return dict(zip(self.bound.samples, self.layout.samples(cells), strict=True))

    def standardised(self, laws: np.ndarray) -> np.ndarray:
        """Coordinates [laws, cells] in which the draws from any of `laws` have about unit variance."""
        return 2 * np.sqrt(laws * self.sizes[:, None]).reshape(len(laws), self.laws.size)

    def inputs(self, cells: np.ndarray) -> Inputs:
        """The counts of any of these trials, for `Ties`."""
        return lambda trials: self.counts(cells[..., trials])

    def log_excess(self, cells: np.ndarray) -> np.ndarray:
        """The log of the target over the base law [trials]."""
        return np.zeros(cells.shape[-1])

    def values(self, cells: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        """The statistic [trials], and 0 where a trial has no weight."""
        values = in_blocks(functools.partial(score, self.bound, self.layout), cells.astype(np.int32), self.lanes)
        return self.checked(values, cells, log_weights)

    def checked(self, values: np.ndarray, cells: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        """`values`, and 0 where a trial has no weight. Raises ValueError if any other is NaN."""
        values = np.where(log_weights > -np.inf, values, 0)
        is_nan = np.isnan(values)
        if is_nan.any():
            refuse_nan(self.bound, values[is_nan], self.counts(cells[..., is_nan]))
        return values


class Hypothesis(Target):
    """Multinomial samples: a group is a sample, and a column is a symbol.

    `classes` are the laws that the hypotheses give the test sample. A sample is opposed by the one furthest from it.
    """

    def __init__(self, bound: Bound, sources: dict[str, Multinomial], classes: np.ndarray) -> None:
        self.bound = bound
        self.layout = Separate(tuple(sources))
        self.laws = np.stack([source.law for source in sources.values()])
        self.sizes = np.array([source.total for source in sources.values()])
        self.opposed = classes[np.abs(self.laws[:, None] - classes).sum(axis=-1).argmax(axis=1)]
        pairs = itertools.combinations(range(len(sources)), 2)
        self.exchangeable = next(([a, b] for a, b in pairs if np.array_equal(self.laws[a], self.laws[b])), [])


class Mistake(Hypothesis):
    """The samples under one hypothesis of a rule for M classes, where it gives a wrong `answer`.

    They are opposed by their laws under the hypothesis for which that answer is right. For a test sample that is the
    other class's law. That class's training sample is opposed by the test sample's own.
    """

    def __init__(self, bound: Bound, sources: list[dict[str, Multinomial]], hypothesis: int, answer: int) -> None:
        super().__init__(bound, sources[hypothesis], np.stack([next(iter(each.values())).law for each in sources]))
        if answer < len(sources) and answer != hypothesis:
            other = np.stack([source.law for source in sources[answer].values()])
            is_like_other = (self.laws == other[0]).all(axis=1) & (self.laws == other).all(axis=1)
            self.opposed = np.where(is_like_other[:, None], self.laws[0], other)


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
        places = np.full(len(self.pooled), len(self.others) + 1)
        places[[*self.others, self.last]] = range(len(self.others) + 1)
        self.layout = Dealt(places, *map(np.array, (self.n, self.pooled[self.last], self.chance)))

    def log_excess(self, cells: np.ndarray) -> np.ndarray:
        return in_blocks(functools.partial(_log_excess, self.layout), cells.astype(np.int32), self.lanes)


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
    return [Hypothesis(statistic, each, classes) for each in sources]
