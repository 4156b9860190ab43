"""Measuring the part of a tail that a proposal would not draw.

A run cannot see a mode that its proposal misses: its weights look even, and its interval is narrow. The audit looks
from outside. It draws from candidate tilts, and estimates by importance sampling from them how much of the tail
lies at points whose weight under the proposal is so large that the run would seldom or never go there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist
lazy from scipy.special import softmax

from jaxtest.engine.rare_event.candidates import (
    Candidates,
    directions_for,
    faces,
    joined,
    pruned,
    systematic,
    thinned,
    varied,
)
from jaxtest.engine.rare_event.drawing import draw
from jaxtest.engine.rare_event.proposals import NOISE, Proposal
from jaxtest.engine.rare_event.search import Tail, depths_of
from jaxtest.engine.rare_event.targets import Target, slopes
from jaxtest.sampling import bits
from jaxtest.sampling.bits import Seed

DRAWS = 12  # from each candidate
TEAM_ROOM, LEAST_TEAM, MOST_TEAM = 2**16, 256, 768  # the cells, and within limits the candidates, for one height
MARGIN = 10.0  # a candidate is dropped if Chernoff's bound leaves it under exp(-MARGIN) of the tail
HEAVY = 0.5  # a weight is heavy from HEAVY × √trials times the tail: one such draw moves it by about a standard error
WORTH = 0.002  # the share of a tail that a candidate must reveal to become a component
ALIKE = 0.2  # a candidate serves for a point if it draws it at least this often, relative to the best candidate
VARIATIONS = 32  # in one round, for each count in a trial
LEAST_VARIATIONS, MOST_VARIATIONS = 128, 1024
MOST_GOALS = 16  # that are audited; more are thinned out evenly
STEP = 3.0  # the depth between the heights at which a curve is audited, which one tilt can bridge
MOST_STEPS = 16
ROUNDING = 1e-9  # values this close, relatively, may be equal on paper
OUTLIERS = 0.005  # the share of the pilot's draws, at the top, that are too few to show a depth


class Survey(NamedTuple):
    """The pilot's rough view of a tail: its draws, by falling height."""

    heights: np.ndarray
    log_weights: np.ndarray
    log_tails: np.ndarray  # the estimated probability from each height up
    components: np.ndarray  # the component that made each draw

    def log_tails_at(self, heights: np.ndarray) -> np.ndarray:
        """The estimated probability of reaching each of `heights`, which is 0 above the highest draw."""
        return np.append(-np.inf, self.log_tails)[np.searchsorted(-self.heights, -heights, side="right")]

    def depths_at(self, heights: np.ndarray) -> np.ndarray:
        """√(-2 log probability) of reaching each of `heights`: about the depth of the tilt that would."""
        return np.sqrt(2 * (self.log_tails[-1] - self.log_tails_at(heights)))


class Finding(NamedTuple):
    """The points of heavy weight that some candidates drew at or above one `height`."""

    height: float
    log_weights: np.ndarray  # [points], under the proposal
    log_masses: np.ndarray  # [points]: the probability that each stands for
    candidates: Candidates
    affinities: np.ndarray  # [candidates, points]: how often each draws the point, relative to the best candidate

    def log_mass_above(self, log_weight: float) -> float:
        """The tail's probability at points that are heavier than this."""
        return float(np.logaddexp.reduce(self.log_masses[self.log_weights > log_weight], initial=-np.inf))

    def remedies(self, log_tail: float) -> list[tuple[float, np.ndarray]]:
        """Candidates that between them draw these points, each with the share of the tail that it adds.

        `log_tail` is the probability that the proposal finds without them.
        """
        shares = np.exp(self.log_masses - np.logaddexp(log_tail, self.log_mass_above(-np.inf)))
        serves = self.affinities >= ALIKE
        chosen = []
        for candidate in np.argsort(-np.einsum("cm,m->c", self.affinities, shares), kind="stable"):
            share = shares[serves[candidate]].sum()
            if share >= WORTH:
                chosen.append((share, self.candidates.laws[candidate]))
                shares[serves[candidate]] = 0
        return chosen


class _Points(NamedTuple):
    """Draws from candidates."""

    cells: np.ndarray  # [groups, columns, points]
    log_excess: np.ndarray
    log_weights: np.ndarray  # under the proposal
    aims: np.ndarray  # of the candidate that drew each

    def select(self, index: np.ndarray) -> _Points:
        return _Points(*(field[..., index] for field in self))


def _shortlist(ranked: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of `ranked`: half from the top, and half from all the rest, which show if those were too few."""
    top = most // 2
    return np.append(ranked[:top], ranked[thinned(np.arange(top, len(ranked)), most - top)])


def _steps(survey: Survey, reach: float) -> np.ndarray:
    """Heights at even steps of depth, as far as `reach` or the pilot's draws go.

    Each is just above the nearest draw that falls short of its depth, since a missed mode may lie in the gap.
    """
    heights = np.unique(survey.heights)
    if len(heights) == 1:
        return heights
    depths = survey.depths_at(heights)
    deepest = min(reach, float(survey.depths_at(survey.heights[int(OUTLIERS * len(survey.heights))])))
    steps = np.linspace(0, deepest, min(int(deepest / STEP) + 1, MOST_STEPS) + 1)[1:]
    beyond = np.clip(np.searchsorted(depths, steps), 1, len(heights) - 1)
    below = heights[beyond - 1]
    above = heights[beyond]
    # A margin keeps out values that differ from `below` only by rounding.
    inside = np.minimum(np.nextafter(below, np.inf) + ROUNDING * np.abs(np.nan_to_num(below)), above)
    return np.unique(inside)


def _jumps(tail: Tail, ends: Candidates, survey: Survey, reach: float) -> np.ndarray:
    """The heights of those of the faces `ends` that may be a good part of the tail there, which steps could skip."""
    depths = depths_of(tail.target, ends.laws)
    matter = (depths < np.minimum(reach, survey.depths_at(ends.aims))) & (ends.aims > -np.inf)
    return thinned(ends.aims[matter], MOST_STEPS)


def _finding(target: Target, height: float, team: Candidates, points: _Points) -> Finding:
    """Weigh `points` as draws from the even mixture of `team`, so that a mode which several draw counts once."""
    log_ratios = np.einsum("cgb,gbm->cm", slopes(team.laws, target.laws), points.cells.astype(float))
    peaks = log_ratios.max(axis=0, initial=-np.inf)
    affinities = np.exp((log_ratios - peaks).astype(np.float32))
    log_masses = points.log_excess - peaks - np.log(DRAWS * affinities.sum(axis=0))
    return Finding(height, points.log_weights, log_masses, team, affinities)


def found_again(proposal: Proposal, findings: Sequence[Finding]) -> np.ndarray:
    """The places of the proposal's tilts that a candidate came upon from somewhere else."""
    laws, _, parents = joined(*(finding.candidates for finding in findings))
    tilts, laws, parents = (proposal.target.standardised(each) for each in (proposal.tilts, laws, parents))
    travelled = np.linalg.norm(laws - parents, axis=1) > 2 * NOISE
    return np.flatnonzero((cdist(tilts, laws[travelled]) < NOISE).any(axis=1))


class Auditor:
    """Audits the proposals for one tail.

    Args:
        trials: of the run that the proposal is for.
        searched: the tilts that the searches found.
        reach: the depth to which the tail's curve is wanted.
    """

    def __init__(self, tail: Tail, trials: int, searched: np.ndarray, reach: float) -> None:
        self.tail = tail
        self.searched = searched
        self.reach = reach
        self.trials = trials
        self.faces = faces(tail)
        self.aims = thinned(tail.goals, MOST_GOALS)
        self.directions = directions_for(tail)
        self.systematic = systematic(tail, self.directions, self.aims)

    def at_aims(self, proposal: Proposal, survey: Survey, seed: Seed) -> list[Finding]:
        """The findings where the proposal is meant to be good: at the goals, or else all along the curve."""
        if not len(self.tail.goals):  # a better view of the curve may show stretches that have no aim yet
            more = self._unaudited(survey)
            self.aims = np.append(self.aims, more)
            self.systematic = joined(self.systematic, systematic(self.tail, self.directions, more))
        candidates = joined(self.systematic, self._random(proposal, survey, self.aims, seed))
        return self._examine(proposal, survey, candidates, self.aims, seed)

    def elsewhere(self, proposal: Proposal, survey: Survey, seed: Seed) -> list[Finding]:
        """The findings along the rest of the curve, which a result shows as well."""
        others = self._unaudited(survey)
        if not len(others):
            return []
        candidates = joined(
            systematic(self.tail, self.directions, others), self._random(proposal, survey, others, seed)
        )
        return self._examine(proposal, survey, candidates, others, seed)

    def _unaudited(self, survey: Survey) -> np.ndarray:
        """The steps of the curve that are not near an aim, and the jumps that are not one."""
        steps = _steps(survey, self.reach)
        gaps = np.abs(survey.depths_at(steps)[:, None] - survey.depths_at(self.aims))
        far = gaps.min(axis=1, initial=np.inf) > STEP / 2
        return np.setdiff1d(np.append(steps[far], _jumps(self.tail, self.faces, survey, self.reach)), self.aims)

    def _random(self, proposal: Proposal, survey: Survey, aims: np.ndarray, seed: Seed) -> Candidates:
        """Pruned sets and variations on known tilts, shared equally among `aims`.

        Most parents are the tilts that drew the aim's tail, in proportion to their part in it. A quarter are any
        of the searched tilts, since a mode that hardly matters may have a relative that does.
        """
        generator = np.random.default_rng(bits.stream(*seed, "variations"))
        count = np.clip(VARIATIONS * self.tail.target.laws.size, LEAST_VARIATIONS, MOST_VARIATIONS)
        each = -(-count // len(aims))
        parents = self.searched[generator.integers(len(self.searched), size=(len(aims), each))]
        tilted = (survey.components < len(proposal.tilts)) & (survey.log_weights > -np.inf)
        for aim, chosen in zip(aims, parents[:, each // 4 :], strict=True):
            inside = tilted & (survey.heights >= aim)
            if inside.any():
                parts = softmax(survey.log_weights[inside])
                chosen[:] = proposal.tilts[generator.choice(survey.components[inside], len(chosen), p=parts)]
        variations = varied(self.tail, np.concatenate(parents), np.repeat(aims, each), generator)
        return joined(variations, pruned(self.tail, np.repeat(aims, each), generator))

    def _examine(
        self, proposal: Proposal, survey: Survey, candidates: Candidates, heights: np.ndarray, seed: Seed
    ) -> list[Finding]:
        """A finding at each of `heights`, from the candidates that aim at it and are likely enough to matter."""
        target = self.tail.target
        log_shares = -(depths_of(target, candidates.laws) ** 2) / 2 - survey.log_tails_at(candidates.aims)
        order = np.argsort(-log_shares, kind="stable")
        order = order[log_shares[order] > -MARGIN]
        most = int(np.clip(TEAM_ROOM // target.laws.size, LEAST_TEAM, MOST_TEAM))
        teams = [candidates.select(_shortlist(order[candidates.aims[order] == height], most)) for height in heights]
        points = self._hits(proposal, joined(*teams), seed)
        log_heavy = survey.log_tails_at(points.aims) + np.log(HEAVY * np.sqrt(self.trials))
        points = points.select(points.log_weights > log_heavy)
        return [
            _finding(target, height, team, points.select(points.aims == height))
            for height, team in zip(heights, teams, strict=True)
        ]

    def _hits(self, proposal: Proposal, candidates: Candidates, seed: Seed) -> _Points:
        """Those of the candidates' draws that reach their aims."""
        target = self.tail.target
        nothing = _Points(np.zeros((*target.laws.shape, 0)), *np.zeros((3, 0)))
        if not len(candidates.aims):
            return nothing
        aims = np.repeat(candidates.aims, DRAWS)
        cells = draw(target, seed, candidates.laws, DRAWS)
        log_excess = target.log_excess(cells)
        hits = (self.tail.heights(cells, log_excess) >= aims) & (log_excess > -np.inf)
        if not hits.any():
            return nothing
        log_mixture = proposal.log_density(cells[..., hits])
        return _Points(cells[..., hits], log_excess[hits], log_excess[hits] - log_mixture, aims[hits])
