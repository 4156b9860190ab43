"""Finding the likeliest ways in which a statistic gets large, from nothing but the order of its values.

Many small cross-entropy searches (Rubinstein and Kroese, 2004) start from scattered places, so that each way gets
a tilt of its own. A law's `depth` is √(2 n KL) from the base law: the distance in standard deviations.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxtest.engine.rare_event.proposals import Proposal, Seed, draw, slopes
from jaxtest.engine.rare_event.targets import Target
from jaxtest.sampling import bits

BATCH = 2**21  # cells that searches running side by side may hold
NOISE = 2.5  # the depth by which a search may be off


class Tail(NamedTuple):
    """The events `sign` × statistic ≥ each of `goals`, and beside them the whole tail."""

    target: Target
    sign: int
    goals: np.ndarray

    def heights(self, cells: np.ndarray, log_excess: np.ndarray) -> np.ndarray:
        return np.where(log_excess > -np.inf, self.sign * self.target.values(cells, log_excess), -np.inf)


def depths_of(target: Target, centres: np.ndarray) -> np.ndarray:
    """The depth of each of the laws `centres` [..., groups, bins]."""
    rates = (centres * slopes(np.maximum(centres, 1e-310), target.laws)).sum(axis=-1)
    return np.sqrt(2 * np.maximum((rates * target.sizes).sum(axis=-1), 0))


def lawful(target: Target, weights: np.ndarray, least: float) -> np.ndarray:
    """Laws from `weights` that expect `least` counts in every bin, or as many as the base law if that is fewer."""
    laws = weights / weights.sum(axis=-1, keepdims=True)
    laws = np.maximum(laws, np.minimum(target.laws, least / target.sizes[:, None]))
    return laws / laws.sum(axis=-1, keepdims=True)


class _Searches:
    """Cross-entropy searches that run side by side. Each aims for a goal, or else for a depth."""

    def __init__(self, tail: Tail, seed: Seed, draws: int, goals: np.ndarray, depths: np.ndarray) -> None:
        self.tail, self.target, self.seed, self.goals, self.depths = tail, tail.target, seed, goals, depths
        self.count, self.draws, self.elite = len(goals), draws, draws // 16
        self.generator = np.random.default_rng(bits.stream(*seed))
        self.climbers = (np.arange(self.count) + self.generator.integers(3)) % 3 == 0
        self.heat = np.where(self.climbers, 1 / 3, self.generator.permutation(np.geomspace(1 / 16, 1 / 3, self.count)))

    def start(self, scatter: Proposal) -> np.ndarray:
        """For each search the best of a few or of many scattered draws, or the base law for a climber."""
        cells, log_excess, _ = scatter.sample((*self.seed, "start"), self.count * self.draws)
        heights, types = self.tail.heights(cells, log_excess), np.moveaxis(cells, -1, 0) / self.target.sizes[:, None]
        order = self.generator.permutation(len(heights)).reshape(self.count, self.draws)
        heights, depths = heights[order], depths_of(self.target, types)[order]
        seen = np.arange(self.draws) < np.exp(self.generator.uniform(1, np.log(2 * self.draws), (self.count, 1)))
        seen &= (depths <= self.depths[:, None]) & (log_excess[order] > -np.inf)
        best = np.lexsort((-depths, np.minimum(heights, self.goals[:, None]), seen))[:, -1:]
        chosen, found = (np.take_along_axis(array, best, axis=1)[:, 0] for array in (order, seen))
        return lawful(
            self.target, np.where((found & ~self.climbers)[:, None, None], types[chosen], self.target.laws), 0.3
        )

    def improve(self, centres: np.ndarray, temperatures: np.ndarray, label: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each search's likeliest high draws, and the height that they had to reach.

        At a temperature T the draws are T times as spread and the weights are flattened to match, as if the
        samples were T times shorter. That crosses a long way in a few steps.
        """
        target, shape = self.target, (self.count, self.draws)
        concentrations = np.divide(
            target.sizes[:, None],
            temperatures - 1,
            where=temperatures > 1,
            out=np.full((len(target.sizes), self.count), np.inf),
        )
        each = [np.repeat(array, self.draws, axis=-1) for array in (np.moveaxis(centres, 0, -1), concentrations)]
        cells = draw(target.tuning, (*self.seed, label), each[0], each[1], target.sizes[:, None])
        log_excess = target.log_excess(cells)
        heights, log_excess = self.tail.heights(cells, log_excess).reshape(shape), log_excess.reshape(shape)
        cells = cells.reshape(*target.laws.shape, *shape)
        levels = self.levels(
            heights, log_excess > -np.inf, (self.depths - depths_of(target, centres)) / np.sqrt(temperatures)
        )
        log_weights = (log_excess - np.einsum("jgb,gbjm->jm", slopes(centres, target.laws), cells)) / temperatures[
            :, None
        ]
        weights = self.flattened(np.where(heights >= levels[:, None], log_weights, -np.inf))
        means = np.einsum("jm,gbjm->jgb", weights, cells) + 1e-9 * centres
        return lawful(target, means, 0.5 / self.elite), levels

    def levels(self, heights: np.ndarray, possible: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        """The goal if enough draws reach it, else a quantile that moves a search by the `remaining` deviations."""
        ordered, rows = np.sort(heights, axis=1), np.arange(self.count)
        kept = (ndtr(-np.clip(remaining, -1.2, 1.2)) * possible.sum(axis=1)).astype(int)
        levels = ordered[rows, -np.maximum(kept, 1)]
        # On a plateau that quantile leaves too many in. A search that must climb takes the next value up.
        above = ordered[rows, np.minimum((ordered <= levels[:, None]).sum(axis=1), self.draws - 1)]
        stuck = ((ordered >= levels[:, None]).sum(axis=1) > 3 * kept) & (remaining > 0)
        return np.minimum(np.where(stuck, above, levels), self.goals)

    def flattened(self, log_weights: np.ndarray) -> np.ndarray:
        """Weights capped at the least of the `elite` heaviest, so that no mean rests on a few draws."""
        heaviest = np.sort(log_weights, axis=1)[:, -self.elite :]
        cap = np.where(heaviest > -np.inf, heaviest, np.inf).min(axis=1, keepdims=True)
        return np.exp(np.minimum(log_weights - cap, 0))

    def run(self, scatter: Proposal) -> tuple[np.ndarray, np.ndarray]:
        """Each search's final law and level: hot while they still travel, then cooled, then averaged."""
        centres = self.start(scatter)
        depths = depths_of(self.target, centres)
        for label in range(30):
            temperatures = np.maximum((self.heat * depths) ** 2, 1)
            centres, _ = self.improve(centres, temperatures, label)
            before, depths = depths, depths_of(self.target, centres)
            if label >= 4 and np.mean(np.abs(depths - before) > 0.15 * before + 1) < 0.1:
                break
        while np.quantile(temperatures, 0.9) > 2:
            label, temperatures = label + 1, np.maximum(temperatures / 3, 1)
            centres, _ = self.improve(centres, temperatures, label)
        for step, part in enumerate((1, 0.7, 0.5), start=label + 1):
            means, levels = self.improve(centres, np.ones(self.count), step)
            centres = centres + part * (means - centres)
        return centres, levels


def search(tail: Tail, seed: Seed, trials: int, reach: float, scatter: Proposal) -> tuple[np.ndarray, np.ndarray]:
    """Tilts [searches, groups, bins], and the heights found by those that were spaced out to a depth of `reach`.

    Seven in eight go to the goals, if there are any. A longer run affords more of them.
    """
    cells = tail.target.laws.size
    draws = 16 * int(np.clip(1.5 * cells, 16, 256))  # a mean of fewer than one draw a cell is mostly noise
    afford = min(trials // 8, 2**17, 2**23 // cells) // draws
    count = next(count for count in (256, 64, 16) if count <= max(afford, 16))
    aimed = count * 7 // 8 if len(tail.goals) else 0
    spaced = np.linspace(0, len(tail.goals), aimed, endpoint=False).astype(int)
    goals = np.append(tail.goals[spaced], np.full(count - aimed, np.inf))
    depths = np.append(np.full(aimed, np.inf), np.linspace(0, reach, count - aimed + 1)[1:])
    batches = np.array_split(np.arange(count), min(-(-count * draws * cells // BATCH), count))
    found = [_Searches(tail, (*seed, int(at[0])), draws, goals[at], depths[at]).run(scatter) for at in batches]
    centres, levels = map(np.concatenate, zip(*found, strict=True))
    return centres, levels[aimed:]
