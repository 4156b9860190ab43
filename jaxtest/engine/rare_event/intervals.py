"""Confidence intervals for tail probabilities from importance weights.

With U the weight in a tail and L the rest, the estimate is U / (U + L). Its logit has variance 1/e(U) + 1/e(L),
where e = (Σw)² / Σw² is a side's effective number of trials. That normal interval is used only where both sides
can be trusted. A few heavy weights are a sign that heavier ones were missed. So is weight in doubt, of two kinds:

- Weight in places that only one tilt reaches, if that tilt was found by chance. By Good and Turing's argument,
  about as much again lies in places that chance did not find.
- Weight that the audit found at points where the run did not go.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import log_expit, ndtri

from jaxtest.engine.rare_event.audit import STEP, Finding
from jaxtest.engine.rare_event.pilot import Fit
from jaxtest.engine.rare_event.shares import BASE_SHARE
from jaxtest.engine.weighted import Tally
from jaxtest.estimates import Estimate, log_complement, quiet_log
from jaxtest.levels import tightened_highs, tightened_lows

KINDS = 4  # of weight, as in `Side`
LEAST_EFFECTIVE = 100  # a side is trusted from this many effective trials
HEAVIEST = 0.03  # if its heaviest weights, (Σw⁴)^¼, are at most this share of it
DOUBTFUL = 0.1  # and the weight in doubt is at most this share
OUT_OF_REACH = 0.1  # a mixture does not reach a point if one draw of it would be this share of its tail
CAUTION = 3.0  # the audit tries only some candidates, so what it finds is counted this many times
FADING = 3 * STEP  # the depth, past the last audited height, at which as much may be missing as was drawn
MOST_UNDRAWN = 3 / BASE_SHARE  # a place with more weight than this expects three draws from the base law alone


def kinds_of(log_weights: Any, log_without: Any, log_tails: Any) -> list[Any]:
    """The terms of `Side` [KINDS][trials], in NumPy or in JAX as the weights are.

    A draw's weight is in doubt if only the tilt that made it reaches it. `log_without` is the weight that it would
    have if that tilt were left out of the mixture, and `log_tails` is the weight expected from its height up.
    """
    is_in_doubt = log_without > log_tails + np.log(OUT_OF_REACH)
    log_doubt = log_weights.__array_namespace__().where(is_in_doubt, log_weights, -np.inf)
    return [log_weights, 2 * log_weights, 4 * log_weights, log_doubt]


class Side(NamedTuple):
    """The logs of Σw, Σw², Σw⁴ and the weight in doubt, over one side of each threshold."""

    log_sum: np.ndarray
    log_squares: np.ndarray
    log_fourths: np.ndarray
    log_doubt: np.ndarray

    def _share(self, log_part: np.ndarray) -> np.ndarray:
        """A part over the side's whole weight, or 1 where it has none."""
        return np.exp(np.subtract(log_part, self.log_sum, out=np.zeros_like(log_part), where=self.log_sum > -np.inf))

    def variance(self) -> np.ndarray:
        """Relative to the sum's square: one over the effective number of trials."""
        return self._share(self.log_squares / 2) ** 2

    def missed(self) -> np.ndarray:
        """A share for what was never drawn: one more heaviest weight (Fay and Feuer, 1997), and the doubt."""
        return self._share(self.log_fourths / 4) + self._share(self.log_doubt)

    def trusted(self) -> np.ndarray:
        """Whether the weights are even enough, and the doubt small enough, for a normal interval."""
        even = (self.variance() <= 1 / LEAST_EFFECTIVE) & (self._share(self.log_fourths / 4) <= HEAVIEST)
        return even & (self._share(self.log_doubt) <= DOUBTFUL)


def _undrawn_shares(findings: Sequence[Finding], trials: int, tops: np.ndarray, side: Side) -> np.ndarray:
    """The weight that a run lacks by the audit's `findings`, over the weight that it has, and at most 1.

    The tails of `side` start at bins whose greatest heights are `tops`. What lies at points heavier than the run's
    heaviest weights was not drawn. Between the audited heights the share is interpolated, and past them it rises.
    """
    shares = np.ones(len(side.log_sum))
    if not findings:
        return shares
    drawn = side.log_sum > -np.inf
    depths = np.sqrt(2 * (side.log_sum[0] - side.log_sum[drawn]))
    share_at = {0.0: 0.0}  # by depth
    for finding in findings:
        at = np.searchsorted(tops, finding.height)
        if drawn[at]:
            log_undrawn = finding.log_mass_above(side.log_fourths[at] / 4) + np.log(CAUTION * trials)
            share = np.exp(min(log_undrawn - side.log_sum[at], 0))
            share_at[depths[at]] = max(share_at.get(depths[at], 0), share)
    share_at[max(share_at) + FADING] = 1
    audited = sorted(share_at)
    shares[drawn] = np.interp(depths, audited, [share_at[depth] for depth in audited])
    return shares


def audited_tails(
    tally: Tally, fits: Sequence[Fit], trials: int, index: np.ndarray, reported: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """`tally.tails()` at the bins `index`, with the weight that the run did not draw added to each fit's doubt.

    `reported` are the places in `index` of the thresholds that were given. A tail that was not audited may lack as
    much again as it has, up to what the base law's draws rule out.
    """
    whole_below, whole_above = tally.tails()
    below = whole_below[:, index]
    above = whole_above[:, index]
    for target, fit in enumerate(fits):
        rows = slice(target, None, len(fits))
        if fit.tail.sign > 0:
            side = Side(*above[rows])
            whole = Side(*whole_above[rows])
            tops, starts = tally.high, index
        else:
            side = Side(*below[rows])
            whole = Side(*whole_below[rows, ::-1])
            tops = -tally.low[::-1]
            starts = len(tally.low) - index
        shares = _undrawn_shares(fit.findings, trials, tops, whole)[starts]
        at_goals = [finding for finding in fit.findings if finding.height in fit.tail.goals]
        if reported is not None and len(at_goals) == len(fit.tail.goals):
            # What is missing just short of a given threshold is not missing at it.
            shares[reported] = _undrawn_shares(at_goals, trials, tops, whole)[starts[reported]]
        side.log_doubt[:] = _log_doubt_with(side, shares)  # a view of `below` or `above`
    return below, above


def with_undrawn(side: Side, rest: Side, fit: Fit, trials: int) -> Side:
    """`side`, which is a tail at each of the goals of `fit`, with the weight that the run did not draw in its doubt."""
    goals = fit.tail.goals
    everything = np.logaddexp(np.array(side)[:, :1], np.array(rest)[:, :1])
    whole = Side(*np.concatenate([everything, side], axis=1))
    at_goals = [finding for finding in fit.findings if finding.height in goals]
    shares = _undrawn_shares(at_goals, trials, np.append(-np.inf, goals), whole)[1:]
    return side._replace(log_doubt=_log_doubt_with(side, shares))


def _log_doubt_with(side: Side, undrawn_shares: np.ndarray) -> np.ndarray:
    """The side's doubt, with these shares of its weight added."""
    log_undrawn = np.minimum(quiet_log(undrawn_shares) + side.log_sum, np.log(MOST_UNDRAWN))
    return np.logaddexp(side.log_doubt, log_undrawn)


def _log_ceiling(side: Side, log_total: np.ndarray, alpha: float) -> np.ndarray:
    """A bound on a side's probability that needs no trust: Chernoff's, as no weight exceeds 1 / BASE_SHARE."""
    slack = np.log(2 / alpha) / BASE_SHARE / np.exp(log_total)
    value = np.exp(side.log_sum - log_total)
    return np.minimum(np.log(value + np.sqrt(2 * value * slack) + 2 * slack), 0)


def falling_tail(tail: Side, rest: Side, confidence: float) -> Estimate:
    """The probability of `tail`, at thresholds in the order that makes it fall.

    An untrusted side is bounded below by Markov's inequality, and above by twice the bound at the last
    trusted threshold.
    """
    alpha = 1 - confidence
    log_total = np.logaddexp(tail.log_sum, rest.log_sum)
    log_value = np.minimum.accumulate(tail.log_sum - log_total)
    trusted = tail.trusted() & rest.trusted()
    logit = np.where(trusted, tail.log_sum - rest.log_sum, 0)
    margin = ndtri(1 - alpha / 2) * np.sqrt(tail.variance() + rest.variance())
    low = logit - margin - rest.missed()
    high = logit + margin + tail.missed()
    last_high = tightened_highs(np.where(trusted, high, np.inf)) + np.log(2)
    next_low = tightened_lows(np.where(trusted, low, -np.inf)) - np.log(2)
    markov, markov_rest = (side.log_sum - log_total + np.log(alpha / 2) for side in (tail, rest))
    ceiling, ceiling_rest = (_log_ceiling(side, log_total, alpha) for side in (tail, rest))
    wide_low = np.max([log_expit(next_low), markov, log_complement(ceiling_rest)], axis=0)
    wide_high = np.min([log_expit(last_high), log_complement(markov_rest), ceiling], axis=0)
    log_low = np.where(trusted, log_expit(low), wide_low)
    log_high = np.where(trusted, log_expit(high), wide_high)
    return Estimate.from_logs(log_value, np.minimum(log_low, log_value), np.maximum(log_high, log_value))
