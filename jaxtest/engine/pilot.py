"""Fitting a proposal to the upper tail of a statistic, from nothing but its values.

Many small cross-entropy searches (Rubinstein and Kroese, 2004) start from scattered places, so that every likely
way of reaching the tail gets a tilt of its own. Then one mixture of those tilts and of spread-out laws has its
shares tuned for the least variance. Searches look only at the order of values, and the pilot's draws are not
reused: a poor fit can cost precision, but it adds no bias.

A law's `depth` is √(2 n KL) from the base law: the distance in standard deviations.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxtest.engine.proposals import Proposal, Seed, draw, slopes
from jaxtest.engine.targets import Target
from jaxtest.sampling import bits

CURVE_DEPTH = 22.0  # a whole curve is followed at least to here, a tail of about 1e-106
DEEPEST = 68.0  # and towards the other hypothesis as far as here, about 1e-1000
MAX_SEARCHED = 1024  # with more cells than this a search would fit noise, and the fixed components serve alone
RUNGS, RAYS = 8, 24
BASE_SHARE, EVEN_SHARE = 0.1, 0.2  # kept for the base law, and for all components alike, whatever the pilot saw


class Tail(NamedTuple):
    """The events `sign` × statistic ≥ each of `goals`, and beside them the whole tail."""

    target: Target
    sign: int
    goals: np.ndarray

    def heights(self, cells: np.ndarray, log_excess: np.ndarray) -> np.ndarray:
        return np.where(log_excess > -np.inf, self.sign * self.target.values(cells, log_excess), -np.inf)


def _depths(target: Target, centres: np.ndarray) -> np.ndarray:
    rates = (centres * slopes(np.maximum(centres, 1e-310), target.laws)).sum(axis=-1)
    return np.sqrt(2 * np.maximum((rates * target.sizes).sum(axis=-1), 0))


def _lawful(target: Target, weights: np.ndarray, least: float) -> np.ndarray:
    """Laws from `weights` that expect `least` counts in every bin, or as many as the base law if that is fewer."""
    laws = weights / weights.sum(axis=-1, keepdims=True)
    laws = np.maximum(laws, np.minimum(target.laws, least / target.sizes[:, None]))
    return laws / laws.sum(axis=-1, keepdims=True)


def _rays(target: Target, reach: float) -> np.ndarray:
    """Tilts towards the rival laws, of the first group alone and of all, to a depth of about `reach`.

    The likelihood ratio errs exactly along the first ray, and Gutman's rule misses along the second.
    """
    direction = slopes(_lawful(target, target.rivals * (target.laws > 0) + 1e-9 * target.laws, 1e-3), target.laws)
    paces = np.stack([np.arange(len(target.sizes)) == 0, target.sizes.min() / target.sizes])[..., None]

    def tilted(distances: np.ndarray, pace: np.ndarray) -> np.ndarray:
        exponents = distances[:, None, None] * pace * direction
        return _lawful(target, target.laws * np.exp(np.minimum(exponents, 700)), 1e-3)

    scan, rays = np.geomspace(1e-5, 2, 12), []
    for ray, pace in enumerate(paces):
        end = np.exp(np.interp(reach, _depths(target, tilted(scan, pace)), np.log(scan)))
        rays.append(tilted(end * np.arange(ray + 1, RAYS + 1, 2) / RAYS, pace))
    return np.concatenate(rays)


def _ladder(target: Target, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Dirichlet parameters and reshuffle widths whose draws lie at every depth up to `reach`."""
    free = max(np.count_nonzero(target.laws) - len(target.laws), 1)
    widths = np.geomspace(1.5 / np.sqrt(free), max(3 * reach**2 / free, 6 / np.sqrt(free)), RUNGS)
    alphas = target.sizes[:, None] * target.laws / widths[:, None, None]
    # Those seldom draw a rare symbol. These do: half a count more for each, and last a flat law that favours corners.
    possible = target.laws > 0
    return np.concatenate([alphas, alphas[RUNGS // 2 - 1 :: 2] + 0.5 * possible, [0.3 * possible]]), widths


class _Searches:
    """Cross-entropy searches that run side by side. Each aims for a goal, or else for a depth."""

    def __init__(self, tail: Tail, seed: Seed, trials: int, reach: float) -> None:
        self.tail, self.target, self.seed = tail, tail.target, seed
        self.generator = np.random.default_rng(bits.stream(*seed))
        cells = self.target.laws.size
        self.elite = int(np.clip(1.5 * cells, 16, 256))
        self.draws = 16 * self.elite
        afford = min(max(trials // 12, 2**13), 2**17, 2**23 // cells) // self.draws
        self.count = next(count for count in (256, 64, 16, 4, 2) if count <= max(afford * 1.25, 2))
        index, aimed = np.arange(self.count), 0 if not len(tail.goals) else self.count * 7 // 8
        spaced = np.linspace(0, len(tail.goals), aimed, endpoint=False).astype(int)
        self.goals = np.append(tail.goals[spaced], np.full(self.count - aimed, np.inf))
        self.depths = np.where(index < aimed, np.inf, reach * (index + 1 - aimed) / (self.count - aimed))
        self.climbers = index % 3 == 0
        self.heat = np.where(
            self.climbers, 1 / 3, np.exp(self.generator.uniform(np.log(1 / 16), np.log(1 / 3), self.count))
        )

    def start(self, scatter: Proposal) -> np.ndarray:
        """For each search the best of a few or of many scattered draws, or the base law for a climber."""
        cells, log_excess = scatter.sample((*self.seed, "start"), self.count * self.draws)
        heights, types = self.tail.heights(cells, log_excess), np.moveaxis(cells, -1, 0) / self.target.sizes[:, None]
        order = self.generator.permutation(len(heights)).reshape(self.count, self.draws)
        heights, depths = heights[order], _depths(self.target, types)[order]
        seen = np.arange(self.draws) < np.exp(self.generator.uniform(1, np.log(2 * self.draws), (self.count, 1)))
        seen &= (depths <= self.depths[:, None]) & (log_excess[order] > -np.inf)
        best = np.lexsort((-depths, np.minimum(heights, self.goals[:, None]), seen))[:, -1:]
        chosen, found = (np.take_along_axis(array, best, axis=1)[:, 0] for array in (order, seen))
        return _lawful(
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
        cells = draw((*self.seed, label), each[0], each[1], target.sizes[:, None])
        log_excess = target.log_excess(cells)
        heights, log_excess = self.tail.heights(cells, log_excess).reshape(shape), log_excess.reshape(shape)
        cells = cells.reshape(*target.laws.shape, *shape)
        levels = self.levels(
            heights, log_excess > -np.inf, (self.depths - _depths(target, centres)) / np.sqrt(temperatures)
        )
        log_weights = (log_excess - np.einsum("jgb,gbjm->jm", slopes(centres, target.laws), cells)) / temperatures[
            :, None
        ]
        weights = self.flattened(np.where(heights >= levels[:, None], log_weights, -np.inf))
        means = np.einsum("jm,gbjm->jgb", weights, cells) + 1e-9 * centres
        return _lawful(target, means, 0.5 / self.elite), levels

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
        depths = _depths(self.target, centres)
        for label in range(30):
            temperatures = np.maximum((self.heat * depths) ** 2, 1)
            centres, _ = self.improve(centres, temperatures, label)
            before, depths = depths, _depths(self.target, centres)
            if label >= 4 and np.mean(np.abs(depths - before) > 0.15 * before + 1) < 0.1:
                break
        while np.quantile(temperatures, 0.9) > 2:
            label, temperatures = label + 1, np.maximum(temperatures / 3, 1)
            centres, _ = self.improve(centres, temperatures, label)
        for step, part in enumerate((1, 0.7, 0.5), start=label + 1):
            means, levels = self.improve(centres, np.ones(self.count), step)
            centres = centres + part * (means - centres)
        return centres, levels


def _with_floors(proposal: Proposal, shares: np.ndarray) -> np.ndarray:
    even = 1 / np.bincount(proposal.kinds)[proposal.kinds]
    mixed = (1 - BASE_SHARE - EVEN_SHARE) * shares / shares.sum() + EVEN_SHARE * even / even.sum()
    mixed[0] += BASE_SHARE
    return mixed


class Fit(NamedTuple):
    """A proposal, with the statistic's values and the log weights of the pilot's last draws."""

    proposal: Proposal
    values: np.ndarray
    log_weights: np.ndarray

    def thresholds(self, levels: tuple[float, ...]) -> np.ndarray:
        """Roughly where the upper tail has these probabilities."""
        order = np.argsort(-self.values, kind="stable")
        tails = np.logaddexp.accumulate(self.log_weights[order])
        return self.values[order][np.searchsorted(tails, np.log(levels) + tails[-1])]


def _pulls(log_terms: np.ndarray, ranks: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Each draw's share in the second moment of every tail that holds it, added up by the tails' `votes`.

    A draw is in the first `ranks` of the nested tails.
    """
    moments = np.full(len(votes) + 1, -np.inf)
    np.logaddexp.at(moments, ranks, log_terms)
    moments = np.logaddexp.accumulate(moments[:0:-1])[::-1]
    log_votes = np.where(moments > -np.inf, np.log(votes) - moments, -np.inf)
    return np.exp(log_terms + np.append(-np.inf, np.logaddexp.accumulate(log_votes))[ranks])


def _tune(proposal: Proposal, tail: Tail, seed: Seed, trials: int, levels: np.ndarray) -> Fit:
    """Move the shares towards the least sum of log variances, over the goals and, with fewer votes, `levels`."""
    cells, log_excess = proposal.sample(seed, trials)
    heights, (log_mixture, ratios) = tail.heights(cells, log_excess), proposal.density(cells, parts=True)
    log_weights, possible = log_excess - log_mixture, log_excess > -np.inf
    levels = levels if len(levels) else np.quantile(heights, np.linspace(0.5, 0.99, 16), method="lower")
    votes = np.append(np.ones(len(tail.goals)) * 5 / max(len(tail.goals), 1), np.ones(len(levels)) / len(levels))
    levels = np.append(tail.goals, levels)
    votes, ranks = votes[np.argsort(levels, kind="stable")], np.searchsorted(np.sort(levels), heights, side="right")
    for _ in range(6):
        # The new mixture over the one that was drawn from. einsum, unlike BLAS, rounds alike on any number of cores.
        change = np.einsum("c,cm->m", proposal.shares.astype(np.float32), ratios).astype(float)
        pulls = _pulls(2 * log_weights - np.log(change), ranks, votes) / change
        gains = np.einsum("cm,m->c", ratios, pulls.astype(np.float32)).astype(float)
        proposal.shares = _with_floors(proposal, proposal.shares * np.sqrt(gains + 1e-30))
    return Fit(proposal, tail.sign * heights[possible], log_weights[possible])


def fit(tail: Tail, seed: Seed, trials: int) -> Fit:
    """A proposal for a run of `trials`."""
    target = tail.target
    base = target.laws[None]
    apart = float(_depths(target, _rays(target, DEEPEST)[: RAYS // 2]).max()) / 1.5
    reach = CURVE_DEPTH if len(tail.goals) else max(apart, CURVE_DEPTH)
    tilts, levels = base, np.zeros(0)
    if target.laws.size <= MAX_SEARCHED:
        searches = _Searches(tail, (*seed, "search"), trials, reach)
        centres, levels = searches.run(Proposal(target, base, *_ladder(target, DEEPEST)))
        tilts, levels = np.concatenate([base, centres]), levels[searches.depths < np.inf]
        reach = max(reach, 1.1 * float(np.median(_depths(target, centres))))
    proposal = Proposal(target, np.concatenate([tilts, _rays(target, reach)]), *_ladder(target, reach))
    proposal.shares = _with_floors(proposal, proposal.shares)
    draws = min(max(trials // 16, 2**12), 2**15, max(2**23 // target.laws.size, 16))
    return [_tune(proposal, tail, (*seed, "tune", turn), draws, levels) for turn in range(2)][-1]
