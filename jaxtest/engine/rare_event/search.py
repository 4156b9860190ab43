"""Finding the likeliest ways in which a statistic gets large, from nothing but the order of its values.

Many small cross-entropy searches (Rubinstein and Kroese, 2004) start from scattered places, so that each way gets
a tilt of its own. A law's `depth` is √(2 n KL) from the base law: the distance in standard deviations. A step's `bar`
is the height that a draw must reach for the search to move towards it.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtr

from jaxtest.engine.rare_event.drawing import draw
from jaxtest.engine.rare_event.proposals import Proposal
from jaxtest.engine.rare_event.targets import Target, slopes
from jaxtest.sampling import bits
from jaxtest.sampling.bits import Seed

BATCH = 2**21  # cells that searches running side by side may hold
ALMOST_ZERO = 1e-310  # stands for a probability of 0, so that 0 log 0 is 0
TRACE = 1e-9  # of a law, added to weights that may all be 0

# The sizes of a step.
DRAWS_PER_ELITE = 16  # a search moves to the mean of its best draws, the elite, which are one in this many
ELITE_PER_CELL, FEWEST_ELITE, MOST_ELITE = 1.5, 16, 256  # a mean of fewer than one draw a cell is mostly noise
SEARCH_COUNTS = 256, 64, 16  # searches side by side: the most of these that a run affords, so that few shapes compile
STEP_SHARE, MOST_STEP_DRAWS, MOST_STEP_CELLS = 1 / 8, 2**17, 2**23  # what it affords for one step of them all
AIMED_SHARE = 7 / 8  # of the searches go to the goals, if there are any

# The course of a search. These were set on regions whose tails are known; the audit catches what they miss.
CLIMBER_EVERY = 3  # one search in this many starts from the base law, and the rest from scattered draws
LEAST_HEAT, MOST_HEAT = 1 / 16, 1 / 3  # a search's draws scatter by about this share of its depth
LEAST_START = 0.3  # counts that a search's first law expects in every column
LONGEST_STEP = 1.2  # deviations
FEWEST_HOT_STEPS, MOST_HOT_STEPS = 5, 30
TRAVEL = 0.15  # a search still travels if a step changes its depth by this share, and by 1 more
STRAGGLERS = 0.1  # the share of searches that may still be travelling, or still be hot, when a stage ends
COOLING, COOL = 3, 2  # temperatures are divided by the first until they are under the second
AVERAGING = 1, 0.7, 0.5  # how far each of the last steps goes to its mean
PLATEAU = 3  # a search is on one if this many times the draws that it wants reach their quantile


class Tail(NamedTuple):
    """The events `sign` × statistic ≥ each of `goals`, and beside them the whole tail.

    That product is a trial's *height*, so a rare event is always a great height.
    """

    target: Target
    sign: int
    goals: np.ndarray

    def heights(self, cells: np.ndarray, log_excess: np.ndarray) -> np.ndarray:
        """Of each trial, and -inf for one that is impossible."""
        return np.where(log_excess > -np.inf, self.sign * self.target.values(cells, log_excess), -np.inf)


def depths_of(target: Target, centres: np.ndarray) -> np.ndarray:
    """The depth of each of the laws `centres` [..., groups, columns]."""
    rates = (centres * slopes(np.maximum(centres, ALMOST_ZERO), target.laws)).sum(axis=-1)
    return np.sqrt(2 * np.maximum((rates * target.sizes).sum(axis=-1), 0))


def tilted(weights: np.ndarray, by_slopes: np.ndarray) -> np.ndarray:
    """Numbers in proportion to `weights` × exp(`by_slopes`) along the last axis, scaled so that none overflows."""
    exponents = np.where(weights > 0, by_slopes, -np.inf)
    return weights * np.exp(exponents - exponents.max(axis=-1, keepdims=True))


def lawful(target: Target, weights: np.ndarray, least: float) -> np.ndarray:
    """Laws from `weights` that expect `least` counts in every column, or as many as the base law if that is fewer."""
    laws = weights / weights.sum(axis=-1, keepdims=True)
    laws = np.maximum(laws, np.minimum(target.laws, least / target.sizes[:, None]))
    return laws / laws.sum(axis=-1, keepdims=True)


class _Searches:
    """Cross-entropy searches that run side by side. Each aims for one of `goals`, or else for one of `depths`.

    In the shapes here, s is a search, d one of its `draws` in a step, g a group and c a column.
    """

    def __init__(self, tail: Tail, seed: Seed, draws: int, goals: np.ndarray, depths: np.ndarray) -> None:
        self.tail = tail
        self.target = tail.target
        self.seed = seed
        self.goals = goals
        self.depths = depths
        self.count = len(goals)
        self.draws = draws
        self.elite = draws // DRAWS_PER_ELITE
        self.generator = np.random.default_rng(bits.stream(*seed))
        self.climbers = (np.arange(self.count) + self.generator.integers(CLIMBER_EVERY)) % CLIMBER_EVERY == 0
        heats = self.generator.permutation(np.geomspace(LEAST_HEAT, MOST_HEAT, self.count))
        self.heat = np.where(self.climbers, MOST_HEAT, heats)

    def start(self, scatter: Proposal) -> np.ndarray:
        """For each search the best of a few or of many scattered draws, or the base law for a climber."""
        cells, log_excess, _ = scatter.sample((*self.seed, "start"), self.count * self.draws)
        types = np.moveaxis(cells, -1, 0) / self.target.sizes[:, None]
        dealt = self.generator.permutation(len(types)).reshape(self.count, self.draws)
        heights = self.tail.heights(cells, log_excess)[dealt]
        depths = depths_of(self.target, types)[dealt]
        how_many = np.exp(self.generator.uniform(1, np.log(2 * self.draws), (self.count, 1)))
        eligible = (np.arange(self.draws) < how_many) & (depths <= self.depths[:, None]) & (log_excess[dealt] > -np.inf)
        # The highest eligible draw, and among those that reach the goal the least deep.
        best = np.lexsort((-depths, np.minimum(heights, self.goals[:, None]), eligible))[:, -1]
        searches = np.arange(self.count)
        is_scattered = eligible[searches, best] & ~self.climbers
        starts = np.where(is_scattered[:, None, None], types[dealt[searches, best]], self.target.laws)
        return lawful(self.target, starts, LEAST_START)

    def drawn(self, centres: np.ndarray, temperatures: np.ndarray, step: int) -> np.ndarray:
        """Cells [g, c, s × d] about each search's centre, with its temperature times a multinomial's variance."""
        with np.errstate(divide="ignore"):
            concentrations = self.target.sizes[:, None] / (temperatures - 1)
        return draw(self.target, (*self.seed, step), centres, self.draws, concentrations)

    def improve(self, centres: np.ndarray, temperatures: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each search's likeliest high draws, and the height that they had to reach.

        At a temperature T the draws scatter more and the weights are flattened to match, as if the samples were
        T times shorter. That crosses a long way in a few steps.
        """
        target = self.target
        shape = self.count, self.draws
        cells = self.drawn(centres, temperatures, step)
        log_excess = target.log_excess(cells)
        heights = self.tail.heights(cells, log_excess).reshape(shape)
        log_excess = log_excess.reshape(shape)
        cells = cells.reshape(*target.laws.shape, *shape)
        remaining = (self.depths - depths_of(target, centres)) / np.sqrt(temperatures)
        bars = self.bars(heights, log_excess > -np.inf, remaining)
        log_tilts = np.einsum("sgc,gcsd->sd", slopes(centres, target.laws), cells)
        log_weights = (log_excess - log_tilts) / temperatures[:, None]
        weights = self.flattened(np.where(heights >= bars[:, None], log_weights, -np.inf))
        means = np.einsum("sd,gcsd->sgc", weights, cells) + TRACE * centres  # a search with no weight stays put
        return lawful(target, means, 0.5 / self.elite), bars  # half a count among the elite

    def bars(self, heights: np.ndarray, possible: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        """The goal if enough draws reach it, else a quantile that moves a search by the `remaining` deviations."""
        ordered = np.sort(heights, axis=1)
        searches = np.arange(self.count)
        kept = (ndtr(-np.clip(remaining, -LONGEST_STEP, LONGEST_STEP)) * possible.sum(axis=1)).astype(int)
        bars = ordered[searches, -np.maximum(kept, 1)]
        # On a plateau that quantile leaves too many in. A search that must climb takes the next value up.
        above = ordered[searches, np.minimum((ordered <= bars[:, None]).sum(axis=1), self.draws - 1)]
        stuck = ((ordered >= bars[:, None]).sum(axis=1) > PLATEAU * kept) & (remaining > 0)
        return np.minimum(np.where(stuck, above, bars), self.goals)

    def flattened(self, log_weights: np.ndarray) -> np.ndarray:
        """Weights capped at the least of the `elite` heaviest, so that no mean rests on a few draws."""
        heaviest = np.sort(log_weights, axis=1)[:, -self.elite :]
        cap = np.where(heaviest > -np.inf, heaviest, np.inf).min(axis=1, keepdims=True)
        return np.exp(np.minimum(log_weights - cap, 0))

    def run(self, scatter: Proposal) -> tuple[np.ndarray, np.ndarray]:
        """Each search's final law and bar: hot while they still travel, then cooled, then averaged."""
        steps = itertools.count()
        centres = self.start(scatter)
        depths = depths_of(self.target, centres)
        for taken in range(1, MOST_HOT_STEPS + 1):
            temperatures = np.maximum((self.heat * depths) ** 2, 1)
            centres, _ = self.improve(centres, temperatures, next(steps))
            before = depths
            depths = depths_of(self.target, centres)
            travelling = np.abs(depths - before) > TRAVEL * before + 1
            if taken >= FEWEST_HOT_STEPS and travelling.mean() < STRAGGLERS:
                break
        while np.quantile(temperatures, 1 - STRAGGLERS) > COOL:
            temperatures = np.maximum(temperatures / COOLING, 1)
            centres, _ = self.improve(centres, temperatures, next(steps))
        for part in AVERAGING:
            means, bars = self.improve(centres, np.ones(self.count), next(steps))
            centres = centres + part * (means - centres)
        return centres, bars


def search(tail: Tail, seed: Seed, trials: int, reach: float, scatter: Proposal) -> tuple[np.ndarray, np.ndarray]:
    """Tilts [searches, groups, columns], and the heights found by those that were spaced out to a depth of `reach`."""
    cells = tail.target.laws.size
    draws = DRAWS_PER_ELITE * int(np.clip(ELITE_PER_CELL * cells, FEWEST_ELITE, MOST_ELITE))
    affordable = min(STEP_SHARE * trials, MOST_STEP_DRAWS, MOST_STEP_CELLS // cells) // draws
    count = next((count for count in SEARCH_COUNTS if count <= affordable), SEARCH_COUNTS[-1])
    aimed = int(AIMED_SHARE * count) if len(tail.goals) else 0
    spaced = np.linspace(0, len(tail.goals), aimed, endpoint=False).astype(int)
    goals = np.append(tail.goals[spaced], np.full(count - aimed, np.inf))
    depths = np.append(np.full(aimed, np.inf), np.linspace(0, reach, count - aimed + 1)[1:])
    batches = np.array_split(np.arange(count), min(math.ceil(count * draws * cells / BATCH), count))
    found = [_Searches(tail, (*seed, int(at[0])), draws, goals[at], depths[at]).run(scatter) for at in batches]
    centres, bars = map(np.concatenate, zip(*found, strict=True))
    return centres, bars[aimed:]
