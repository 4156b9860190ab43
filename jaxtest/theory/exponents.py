"""Error exponents: the limits of -(1/n) log P(error)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.special import log_expit

from jaxtest.theory.information import jensen_shannon, kl, log_mix, log_ratio, log_sum, normalised, root
from jaxtest.theory.inputs import Floats, by_rows, log_laws, log_pair, positives, reals

_LOG_RANGE = 700.0  # the exponential of anything within this fits in a float64
_LEAST_ORDER = 1e-30  # of the power mean in `_likeliest_pair`, which divides by it


def stein_exponent(p0: ArrayLike, p1: ArrayLike) -> Floats:
    """D(p0‖p1), the best miss exponent at any fixed false alarm (Stein's lemma; thesis, Theorem 3.5).

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.

    Returns:
        The exponent [...], which is infinite if `p0` has a symbol that `p1` lacks.

    Raises:
        ValueError: If `p0` or `p1` is not a law, or their alphabets differ.

    Examples:
        >>> print(stein_exponent([0.8, 0.2], [0.4, 0.6]).round(4))
        0.3348
    """
    return by_rows(kl, log_pair(p0, p1), [])


def hoeffding_exponent(p0: ArrayLike, p1: ArrayLike, threshold: ArrayLike) -> Floats:
    """The miss exponent of Hoeffding's test: min D(q‖p1) over D(q‖p0) ≤ threshold (thesis, 2.13 and 2.14).

    No test whose false-alarm exponent is `threshold` does better. The value is D(p0‖p1) at 0, is 0 from D(p1‖p0) up,
    and is infinite where no sample from p1 can be missed.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.
        threshold: The threshold [...] on the statistic.

    Returns:
        The exponent [...].

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or a number is NaN or outside its range.

    Examples:
        >>> hoeffding_exponent([0.8, 0.2], [0.4, 0.6], [0.0, 0.1, 0.5]).round(4)
        array([0.3348, 0.085 , 0.    ])
    """
    return by_rows(_hoeffding_exponent, log_pair(p0, p1), [reals("threshold", threshold)])


def _hoeffding_exponent(log0: Floats, log1: Floats, threshold: Floats) -> Floats:
    exponent = np.full(len(threshold), np.inf)
    kept, lost = (log_sum(np.where(where, log0, -np.inf)) for where in (log1 > -np.inf, log1 == -np.inf))
    nearest = np.logaddexp(0.0, lost - kept)  # the least D(q‖p0) of a type that p1 can give
    rows = _overlap(log0, log1) & (threshold >= nearest)
    exponent[rows] = _along_tilt(log0[rows], log1[rows], threshold[rows])
    farthest = kl(log1, log0)
    return np.where((threshold >= farthest) & (farthest < np.inf), 0.0, exponent)


def _along_tilt(log0: Floats, log1: Floats, threshold: Floats) -> Floats:
    # The divergence starts as s², so its square root is the easier function to solve.
    goal = np.sqrt(np.minimum(threshold, 2 * _LOG_RANGE))
    s = root(lambda s, a, b, goal: np.sqrt(kl(_tilt(a, b, s), a)) - goal, 0.0, 1.0, log0, log1, goal)
    return kl(_tilt(log0, log1, s), log1)


def chernoff_information(p0: ArrayLike, p1: ArrayLike) -> Floats:
    """The best exponent that both errors can share: max over s in [0, 1] of -log Σ p0^(1-s) p1^s.

    This is Chernoff's bound for the likelihood ratio test.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.

    Returns:
        The exponent [...]. Disjoint supports give infinity.

    Raises:
        ValueError: If `p0` or `p1` is not a law, or their alphabets differ.

    Examples:
        >>> print(chernoff_information([0.8, 0.2], [0.2, 0.8]).round(4))
        0.2231
    """
    return by_rows(_chernoff_information, log_pair(p0, p1), [])


def _chernoff_information(log0: Floats, log1: Floats) -> Floats:
    def imbalance(s: Floats, log0: Floats, log1: Floats) -> Floats:
        tilted = _tilt(log0, log1, s)
        return kl(tilted, log0) - kl(tilted, log1)

    information = np.full(len(log0), np.inf)
    rows = _overlap(log0, log1)
    log0, log1 = log0[rows], log1[rows]
    s = root(imbalance, 0.0, 1.0, log0, log1)
    tilted = _tilt(log0, log1, s)
    information[rows] = (1 - s) * kl(tilted, log0) + s * kl(tilted, log1)
    return information


def worst_case_exponent(p0: ArrayLike, distance: ArrayLike, threshold: ArrayLike) -> Floats:
    """The least `hoeffding_exponent` over every p1 with D(p1‖p0) ≥ distance (thesis, Theorem 2.3).

    At a minimum p1/p0 takes two values, which leaves a problem on two symbols: a set of mass θ and the rest. Its
    exponent grows with θ (checked numerically), so the worst p1 moves mass onto p0's rarest symbol. The value falls to
    0 with that symbol's probability, which is Theorem 2.4. It is infinite if no law is that far from p0.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        distance: The least D(p1‖p0) [...], positive and finite.
        threshold: The threshold [...] on the statistic.

    Returns:
        The exponent [...].

    Raises:
        ValueError: If `p0` is not a law, or a number is NaN or outside its range.

    Examples:
        >>> print(worst_case_exponent([0.5, 0.3, 0.2], distance=0.5, threshold=0.1).round(4))
        0.1473
    """
    rarest = log_laws("p0", p0).min(-1, keepdims=True)
    return by_rows(_worst_case_exponent, [rarest], [positives("distance", distance), reals("threshold", threshold)])


def _worst_case_exponent(rarest: Floats, distance: Floats, threshold: Floats) -> Floats:
    def coin(odds: Floats) -> Floats:
        return log_expit(np.stack([odds, -odds], -1))

    def moved(odds: Floats, divergence: Floats) -> Floats:
        return coin(root(lambda x, odds, goal: kl(coin(x), coin(odds)) - goal, odds, _LOG_RANGE, odds, divergence))

    log_mass = rarest[:, 0]
    exponent = np.where((threshold < 0) | (distance > -log_mass), np.inf, 0.0)
    rows = (exponent == 0) & (threshold < distance) & (log_mass > -np.inf)
    odds = log_mass[rows] - np.log(-np.expm1(log_mass[rows]))
    exponent[rows] = kl(moved(odds, threshold[rows]), moved(odds, distance[rows]))
    return np.where((distance == -log_mass) & (threshold < distance), np.inf, exponent)


def gutman_exponent(p0: ArrayLike, p1: ArrayLike, ratio: ArrayLike, threshold: ArrayLike) -> Floats:
    """The miss exponent of Gutman's rule at n_train = ratio * n (the rule of the thesis's Theorem 3.4).

    It is min K D(a‖p0) + D(b‖p1) over `jensen_shannon(a, b, K)` ≤ threshold, with K the ratio. At 0 that is the Rényi
    divergence of order K / (1 + K) of p0 from p1, and from `jensen_shannon(p0, p1, K)` up it is 0.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.
        ratio: K = n_train / n [...], positive and finite.
        threshold: The threshold [...] on the statistic.

    Returns:
        The exponent [...].

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or a number is NaN or outside its range.

    Examples:
        >>> gutman_exponent([0.8, 0.2], [0.4, 0.6], ratio=[1, 10], threshold=0.0).round(4)
        array([0.184 , 0.3107])
    """
    scalars = [np.log(positives("ratio", ratio)), reals("threshold", threshold)]
    return by_rows(_gutman_exponent, log_pair(p0, p1), scalars)


def _gutman_exponent(log0: Floats, log1: Floats, log_k: Floats, threshold: Floats) -> Floats:
    def excess(u: Floats, log0: Floats, log1: Floats, log_k: Floats, goal: Floats) -> Floats:
        return np.sqrt(jensen_shannon(*_likeliest_pair(log0, log1, log_k, u), log_k)) - goal

    exponent = np.where(threshold >= jensen_shannon(log0, log1, log_k), 0.0, np.inf)
    rows = (exponent > 0) & (threshold >= 0) & _overlap(log0, log1)
    log0 = log0[rows]
    log1 = log1[rows]
    log_k = log_k[rows]
    u = root(excess, _LEAST_ORDER, 1.0, log0, log1, log_k, np.sqrt(threshold[rows]))
    log_a, log_b = _likeliest_pair(log0, log1, log_k, u)
    exponent[rows] = np.exp(log_k) * kl(log_a, log0) + kl(log_b, log1)
    return exponent


def _likeliest_pair(log0: Floats, log1: Floats, log_k: Floats, u: Floats) -> tuple[Floats, Floats]:
    """The minimisers a and b of Gutman's exponent at the Lagrange multiplier 1/u - 1.

    They are a ∝ p0^u m^(1-u) and b ∝ p1^u m^(1-u), where their mixture m is a power mean of order u of p0
    and p1. Its one unknown, the odds of its weights, is set so that a's share of m is K / (1 + K).
    """

    def shares(odds: Floats, top: Floats, x: Floats, u: Floats) -> tuple[Floats, Floats]:
        odds = odds[:, None]
        log_m = top + log_mix(np.where(x > 0, odds, -odds), -np.abs(x)) / u[:, None]
        return log_m + log_expit(odds + x), log_m + log_expit(-odds - x)

    def excess(odds: Floats, top: Floats, x: Floats, u: Floats, log_k: Floats) -> Floats:
        first, second = shares(odds, top, x, u)
        return log_sum(first) - log_sum(second) - log_k

    # The mean is taken relative to the larger of p0 and p1, which is positive wherever it matters.
    top = np.maximum(log0, log1)
    x = u[:, None] * log_ratio(log0, log1)
    odds = root(excess, log_expit(log_k) - 1, 1 - log_expit(-log_k), top, x, u, log_k)
    first, second = shares(odds, top, x, u)
    return normalised(first), normalised(second)


def min_training_ratio(p0: ArrayLike, p1: ArrayLike, threshold: ArrayLike) -> Floats:
    """K*, the ratio n_train / n above which the miss of Gutman's rule vanishes (thesis, after Theorem 3.4).

    It solves `jensen_shannon(p0, p1, K)` = threshold, and is infinite from D(p1‖p0) up, where no amount of training
    will do.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.
        threshold: The threshold [...] on the statistic.

    Returns:
        The ratio [...], which is 0 for a threshold of 0 or less.

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or a number is NaN or outside its range.

    Examples:
        >>> min_training_ratio([0.8, 0.2], [0.4, 0.6], [0.1, 0.4]).round(3)
        array([0.419,   inf])
    """
    return by_rows(_min_training_ratio, log_pair(p0, p1), [reals("threshold", threshold)])


def _min_training_ratio(log0: Floats, log1: Floats, threshold: Floats) -> Floats:
    def excess(log_k: Floats, log0: Floats, log1: Floats, threshold: Floats) -> Floats:
        return jensen_shannon(log0, log1, log_k) - threshold

    ratio = np.where(threshold >= kl(log1, log0), np.inf, 0.0)
    rows = (ratio == 0) & (threshold > 0)
    log_k = root(excess, -_LOG_RANGE, _LOG_RANGE, log0[rows], log1[rows], threshold[rows])
    ratio[rows] = np.where(log_k < _LOG_RANGE, np.exp(log_k), np.inf)
    return ratio


def _overlap(log0: Floats, log1: Floats) -> NDArray[np.bool_]:
    return np.any(log0 + log1 > -np.inf, axis=-1)


def _tilt(log0: Floats, log1: Floats, s: Floats) -> Floats:
    """The log of the law proportional to p0^(1-s) p1^s, kept to the common support at s = 0 and 1 too."""
    with np.errstate(invalid="ignore"):
        return normalised(np.where(log0 + log1 > -np.inf, log0 + s[:, None] * (log1 - log0), -np.inf))
