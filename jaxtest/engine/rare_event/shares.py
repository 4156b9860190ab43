"""Sharing a mixture's draws among its components, for the least variance in a set of nested tails."""

import numpy as np

from jaxtest.engine.rare_event.proposals import TILT, Proposal
from jaxtest.engine.weighted import log_sums_onwards

BASE_SHARE, EVEN_SHARE = 0.1, 0.2  # kept for the base law, and for all components alike, whatever the pilot saw
FEWEST_ADDED = 8  # an audit's tilts share their floor as if they were at least this many, like a ladder's rungs
STEPS = 6  # of tuning, on one set of draws
LEAST_CHANGE = 1e-30  # of a mixture's density, so that its reciprocal fits a float32
TOLERATED_LOSS = 1.15  # the factor by which dropping tilts may raise a tail's second moment
KEPT_AT_A_TIME = 4  # tilts
KEPT_PER_CELL = 4  # tilts at least, since the density of so few costs little beside the drawing


def with_floors(proposal: Proposal, shares: np.ndarray) -> np.ndarray:
    """`shares` scaled to leave BASE_SHARE to the base law and EVEN_SHARE to the kinds of component, evenly.

    The tilts that an audit added count as a kind, so that tuning on a few draws cannot starve them. A tilt with no
    share is out of use, and stays so.
    """
    in_use = shares > 0
    even = in_use / np.bincount(proposal.kinds, in_use)[proposal.kinds]
    even[proposal.added] = 1 / max(int(proposal.added.sum()), FEWEST_ADDED)
    mixed = (1 - BASE_SHARE - EVEN_SHARE) * shares / shares.sum() + EVEN_SHARE * even / even.sum()
    mixed[0] += BASE_SHARE
    return mixed


class SecondMoments:
    """Draws from a proposal, which show the second moments that the weights in each tail would have under other shares.

    Args:
        parts: of each component in use, in the proposal's density at each draw [components, draws].
        log_weights: of the draws.
        ranks: a draw is in that many of the nested tails, from the first on.
        votes: how much each tail counts.
    """

    def __init__(
        self, proposal: Proposal, parts: np.ndarray, log_weights: np.ndarray, ranks: np.ndarray, votes: np.ndarray
    ) -> None:
        self.proposal = proposal
        self.in_use = np.flatnonzero(proposal.shares)
        self.drawn_shares = proposal.shares[self.in_use]
        self.parts = parts
        self.log_weights = log_weights
        self.ranks = ranks
        self.votes = votes

    def _growths(self, shares: np.ndarray) -> np.ndarray:
        """Each of these `shares` over the one that was drawn with, for the components in use."""
        return (shares[self.in_use] / self.drawn_shares).astype(np.float32)

    def _change(self, shares: np.ndarray) -> np.ndarray:
        """At each draw, the mixture with these `shares` over the one that was drawn from."""
        # einsum, unlike BLAS, rounds alike on any number of cores.
        return np.einsum("c,cm->m", self._growths(shares), self.parts).astype(float) + LEAST_CHANGE

    def _log_terms(self, change: np.ndarray) -> np.ndarray:
        """What each draw adds to the second moment of a tail that holds it."""
        return 2 * self.log_weights - np.log(change)

    def _log_moments(self, log_terms: np.ndarray) -> np.ndarray:
        """Of each tail."""
        by_rank = np.full(len(self.votes) + 1, -np.inf)
        np.logaddexp.at(by_rank, self.ranks, log_terms)
        return log_sums_onwards(by_rank[1:])

    def _pulls(self, log_terms: np.ndarray, log_moments: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Each draw's share in the second moment of every `counted` tail that holds it, added up by their votes."""
        log_votes = np.where(counted, np.log(self.votes) - log_moments, -np.inf)
        return np.exp(log_terms + np.append(-np.inf, np.logaddexp.accumulate(log_votes))[self.ranks])

    def tuned(self) -> np.ndarray:
        """Shares that have moved towards the least sum of the tails' log moments."""
        shares = self.proposal.shares.copy()
        for _ in range(STEPS):
            change = self._change(shares)
            log_terms = self._log_terms(change)
            log_moments = self._log_moments(log_terms)
            pulls = self._pulls(log_terms, log_moments, log_moments > -np.inf) / change
            gains = np.einsum("cm,m->c", self.parts, pulls.astype(np.float32)) / self.drawn_shares
            shares[self.in_use] *= np.sqrt(gains + LEAST_CHANGE)
            shares = with_floors(self.proposal, shares)
        return shares

    def needed(self, shares: np.ndarray, components: np.ndarray) -> np.ndarray:
        """Which components to keep, so that no tail's second moment under `shares` rises by over TOLERATED_LOSS.

        It starts from the base law and the ladders, and adds the tilts whose draws weigh most in the tails that are
        still worse than that. `components` made the draws. So a tilt stays if it alone reaches any real part of a tail.
        """
        limits = self._log_moments(self._log_terms(self._change(shares))) + np.log(TOLERATED_LOSS)
        growths = self._growths(shares)
        kept = self.proposal.kinds != TILT
        kept[0] = True
        change = self._change(shares * kept)
        while len(left := np.flatnonzero(~kept[self.in_use])):
            log_terms = self._log_terms(change)
            log_moments = self._log_moments(log_terms)
            worse = log_moments > limits
            if not worse.any() and kept.sum() >= KEPT_PER_CELL * self.proposal.target.laws.size:
                break
            counted = worse if worse.any() else log_moments > -np.inf
            pulls = np.bincount(components, self._pulls(log_terms, log_moments, counted), len(kept))[self.in_use]
            chosen = left[np.argsort(-pulls[left], kind="stable")[:KEPT_AT_A_TIME]]
            kept[self.in_use[chosen]] = True
            change += np.einsum("c,cm->m", growths[chosen], self.parts[chosen])
        return kept
