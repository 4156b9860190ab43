"""Confidence intervals for tail probabilities from importance weights.

With U the weight in a tail and L the rest, the estimate is U / (U + L). Its logit has variance 1/e(U) + 1/e(L),
where e = (Σw)² / Σw² is a side's effective number of trials. That normal interval is used only where both sides
can be trusted. A few heavy weights are one sign that heavier ones were missed. The other is weight in places that
only a single tilt reaches: by Good and Turing's argument, about as much again lies where none does.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, ndtri

from jaxtest.engine.pilot import BASE_SHARE
from jaxtest.results import Estimate

KINDS = 4  # of weight, as in `Side`
LEAST_EFFECTIVE = 100  # a side is trusted from this many effective trials
HEAVIEST = 0.03  # if its heaviest weights, (Σw⁴)^¼, are at most this share of it
LONELY = 0.1  # and its lonely weights are at most this share


def kinds_of(log_weights: np.ndarray, log_without: np.ndarray, log_tails: np.ndarray) -> np.ndarray:
    """The terms of `Side` [KINDS, trials].

    A draw is lonely if, `without` its own tilt, it would by itself be a good part of the tail that it is in: the
    rest of the mixture would seldom have got there. `log_tails` is the weight expected in that tail.
    """
    lonely = np.where(log_without > log_tails + np.log(LONELY), log_weights, -np.inf)
    return np.stack([log_weights, 2 * log_weights, 4 * log_weights, lonely])


class Side(NamedTuple):
    """The logs of Σw, Σw², Σw⁴ and the sum of the lonely weights, over one side of each threshold."""

    log_sum: np.ndarray
    log_squares: np.ndarray
    log_fourths: np.ndarray
    log_lonely: np.ndarray

    def _share(self, log_part: np.ndarray) -> np.ndarray:
        return np.exp(np.subtract(log_part, self.log_sum, out=np.zeros_like(log_part), where=self.log_sum > -np.inf))

    def variance(self) -> np.ndarray:
        """Relative to the sum's square: one over the effective number of trials."""
        return self._share(self.log_squares / 2) ** 2

    def missed(self) -> np.ndarray:
        """A share for what was never drawn: one more heaviest weight (Fay and Feuer, 1997), and the lonely ones."""
        return self._share(self.log_fourths / 4) + self._share(self.log_lonely)

    def trusted(self) -> np.ndarray:
        even = (self.variance() <= 1 / LEAST_EFFECTIVE) & (self._share(self.log_fourths / 4) <= HEAVIEST)
        return even & (self._share(self.log_lonely) <= LONELY)


def _log_ceiling(side: Side, log_total: np.ndarray, alpha: float) -> np.ndarray:
    """A bound on a side's probability that needs no trust: Chernoff's, as no weight exceeds 1 / BASE_SHARE."""
    slack = np.log(2 / alpha) / BASE_SHARE / np.exp(log_total)
    value = np.exp(side.log_sum - log_total)
    return np.minimum(np.log(value + np.sqrt(2 * value * slack) + 2 * slack), 0)


def _log_complement(log_probability: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(-np.expm1(log_probability))


def falling_tail(tail: Side, rest: Side, confidence: float) -> Estimate:
    """The probability of `tail`, at thresholds in the order that makes it fall.

    An untrusted side is bounded below by Markov's inequality, and above by twice the bound at the last
    trusted threshold.
    """
    alpha, log_total = 1 - confidence, np.logaddexp(tail.log_sum, rest.log_sum)
    log_value, trusted = np.minimum.accumulate(tail.log_sum - log_total), tail.trusted() & rest.trusted()
    logit = np.where(trusted, tail.log_sum - rest.log_sum, 0)
    reach = ndtri(1 - alpha / 2) * np.sqrt(tail.variance() + rest.variance())
    low, high = logit - reach - rest.missed(), logit + reach + tail.missed()
    last_high = np.minimum.accumulate(np.where(trusted, high, np.inf)) + np.log(2)
    next_low = np.maximum.accumulate(np.where(trusted, low, -np.inf)[::-1])[::-1] - np.log(2)
    markov, markov_rest = (side.log_sum - log_total + np.log(alpha / 2) for side in (tail, rest))
    wide_low = np.max([log_expit(next_low), markov, _log_complement(_log_ceiling(rest, log_total, alpha))], axis=0)
    wide_high = np.min(
        [log_expit(last_high), _log_complement(markov_rest), _log_ceiling(tail, log_total, alpha)], axis=0
    )
    log_low, log_high = np.where(trusted, log_expit(low), wide_low), np.where(trusted, log_expit(high), wide_high)
    return Estimate.from_logs(log_value, np.minimum(log_low, log_value), np.maximum(log_high, log_value))
