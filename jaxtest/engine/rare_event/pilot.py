"""Fitting a proposal to the upper tail of a statistic.

The tilts that the searches find are joined by fixed `components`, and the mixture's shares are tuned for the least
variance. An audit then looks for modes that the mixture misses, and adds tilts for them until it finds no more.
The pilot's draws are not reused, so a poor fit can cost precision but adds no bias.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import rel_entr

from jaxtest.engine.rare_event.audit import Auditor, Finding, Survey, found_again
from jaxtest.engine.rare_event.components import RAYS, between, ladder, rays
from jaxtest.engine.rare_event.proposals import Proposal
from jaxtest.engine.rare_event.search import Tail, depths_of, search
from jaxtest.engine.rare_event.shares import SecondMoments, with_floors
from jaxtest.sampling.bits import Seed

CURVE_DEPTH = 22.0  # a whole curve is followed at least to here, a tail of about 1e-106
DEEPEST = 68.0  # and towards the other hypothesis as far as here, about 1e-1000
OVERREACH = 1.1  # with goals, it is followed to this many times their depth
MAX_SEARCHED = 1024  # with more cells than this a search would fit noise, so there is none, and no audit
TUNINGS = 2  # before the audit
TUNING_SHARE = 16  # a tuning makes one draw for this many trials of the run
FEWEST_TUNING, MOST_TUNING = 2**12, 2**15  # within these limits
MOST_TUNING_CELLS, FEWEST_WIDE_TUNING = 2**23, 16  # and on a long alphabet fewer, to hold this many cells
UPPER_HALF = np.linspace(0.5, 0.99, 16)  # quantiles of the draws, which are tuned for where no search gave heights
GOAL_VOTES = 5  # the goals together count this many times as much as the rest of the curve
RETUNING = 2**13  # draws at most for a tuning during the audit, which starts from good shares
ROUNDS = 6  # of adding tilts, at most
SELDOM = 0.004  # a point is seldom drawn if one draw of it would be this share of the run's estimate
LONG_RUN = 2**18  # trials that repay tables, and the compiling of kernels that use them
TOLERATED = 0.005  # the share of a tail at such points that is not worth another round


class Fit(NamedTuple):
    """A proposal for a tail, the pilot's view of that tail, and the audit's findings, if there was one."""

    proposal: Proposal
    tail: Tail
    survey: Survey
    findings: Sequence[Finding] = ()

    @property
    def heights(self) -> np.ndarray:
        return self.survey.heights

    def heights_at(self, levels: Sequence[float]) -> np.ndarray:
        """The heights that are reached with about these probabilities."""
        log_tails = self.survey.log_tails
        return self.heights[np.searchsorted(log_tails, np.log(levels) + log_tails[-1])]


def _tune(proposal: Proposal, tail: Tail, seed: Seed, trials: int, marks: np.ndarray, *, trim: bool) -> Fit:
    """Move the shares towards the least sum of log variances, over the goals and, with fewer votes, the `marks`.

    Those are heights along the rest of the curve. With `trim`, the tilts that no tail needs are then dropped.
    """
    cells, log_excess, components = proposal.sample(seed, trials)
    heights = tail.heights(cells, log_excess)
    log_mixture = proposal.log_density(cells)
    log_weights = log_excess - log_mixture
    if not len(marks):
        marks = np.quantile(heights, UPPER_HALF, method="lower")
    goal_votes = np.ones(len(tail.goals)) * GOAL_VOTES / max(len(tail.goals), 1)
    votes = np.append(goal_votes, np.ones(len(marks)) / len(marks))
    marks = np.append(tail.goals, marks)
    votes = votes[np.argsort(marks, kind="stable")]
    ranks = np.searchsorted(np.sort(marks), heights, side="right")
    moments = SecondMoments(proposal, proposal.parts(cells, log_mixture), log_weights, ranks, votes)
    proposal.shares = moments.tuned()
    if trim:
        proposal.drop(~moments.needed(proposal.shares, components))
        proposal.shares = with_floors(proposal, proposal.shares)
    order = np.argsort(-heights, kind="stable")
    log_tails = np.logaddexp.accumulate(log_weights[order])
    survey = Survey(heights[order], log_weights[order], log_tails - np.log(trials), components[order])
    return Fit(proposal, tail, survey)


def _repaired(fit: Fit, findings: Sequence[Finding], spare: np.ndarray, trials: int) -> Proposal | None:
    """The proposal with the findings' remedies in place of the least used `spare` tilts, or None if none is due."""
    proposal = fit.proposal
    remedies: list[tuple[float, np.ndarray]] = []
    due = False
    for finding in findings:
        log_tail = float(fit.survey.log_tails_at(np.array(finding.height)))
        remedies += finding.remedies(log_tail)
        due |= finding.log_mass_above(log_tail + np.log(SELDOM * trials)) > log_tail + np.log(TOLERATED)
    spare = spare[~proposal.added[spare]]
    remedies = sorted(remedies, key=lambda remedy: -remedy[0])[: len(spare)]
    if not (due and remedies):
        return None
    parts, laws = map(np.array, zip(*remedies, strict=True))
    places = spare[np.argsort(proposal.shares[spare], kind="stable")[: len(laws)]]
    repaired = proposal.with_tilts(places, laws)
    shares = proposal.shares.copy()
    # Small parts start with more than their due, so that the next tuning sees some of their draws.
    shares[places] = np.sqrt(parts) / np.sqrt(parts).sum() * min(parts.sum(), 1)
    repaired.shares = with_floors(repaired, shares)
    return repaired


def _audited(fit: Fit, auditor: Auditor, spare: np.ndarray, tuned: Callable[[Proposal, int], Fit], seed: Seed) -> Fit:
    """Audit, repair and tune in turn. The last audit is of the final proposal, and its findings are kept."""
    rounds = min(ROUNDS, MAX_SEARCHED // fit.tail.target.laws.size)  # a round on a long alphabet is dear
    for turn in range(rounds + 1):
        findings = auditor.at_aims(fit.proposal, fit.survey, (*seed, turn))
        fit.proposal.by_chance[found_again(fit.proposal, findings)] = False
        repaired = _repaired(fit, findings, spare, auditor.trials) if turn < rounds else None
        if repaired is None:
            break
        fit = tuned(repaired, TUNINGS + turn)
    findings += auditor.elsewhere(fit.proposal, fit.survey, (*seed, "elsewhere"))
    return fit._replace(findings=findings)


def fit(tail: Tail, seed: Seed, trials: int) -> Fit:
    """A proposal for a run of `trials`."""
    target = tail.target
    base = target.laws[None]
    found = []
    marks = np.zeros(0)
    # The depth of the other hypothesis's law, for the first sample.
    apart = np.sqrt(2 * target.sizes[0] * rel_entr(target.opposed[0], target.laws[0]).sum().clip(min=0))
    reach = CURVE_DEPTH if len(tail.goals) else float(np.clip(apart, CURVE_DEPTH, DEEPEST))
    if target.laws.size <= MAX_SEARCHED:
        scatter = Proposal(target, base, *ladder(target, DEEPEST))
        centres, marks = search(tail, (*seed, "search"), trials, reach, scatter)
        found = [centres, between(target, centres, (*seed, "between"))]
        reach = max(reach, OVERREACH * float(np.median(depths_of(target, centres))))
    tilts = np.concatenate([base, rays(target, reach), *found])
    proposal = Proposal(target, tilts, *ladder(target, reach), rays=RAYS)
    is_long = trials >= LONG_RUN
    if is_long:
        proposal.tabulate()
        first = 1 + RAYS
        for laws in found:
            proposal.merge(np.arange(first, first + len(laws)))
            first += len(laws)
    proposal.shares = with_floors(proposal, proposal.shares)
    draws = int(np.clip(trials // TUNING_SHARE, FEWEST_TUNING, MOST_TUNING))
    draws = min(draws, max(MOST_TUNING_CELLS // target.laws.size, FEWEST_WIDE_TUNING))

    def tuned(proposal: Proposal, turn: int) -> Fit:
        count = draws if turn < TUNINGS else min(draws, RETUNING)
        return _tune(proposal, tail, (*seed, "tune", turn), count, marks, trim=is_long and turn == 0)

    for turn in range(TUNINGS):
        fitted = tuned(proposal, turn)
    if not found:
        return fitted
    searched, random = found
    spare = np.arange(len(tilts) - len(random), len(tilts))  # reusing places keeps every array's shape
    return _audited(fitted, Auditor(tail, trials, searched, reach), spare, tuned, (*seed, "audit"))
