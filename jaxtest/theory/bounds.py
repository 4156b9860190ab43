"""Bounds that hold at every sample size and for every law."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import betaln

from jaxtest.theory.information import log_sum, root
from jaxtest.theory.inputs import Floats, by_rows, numbers, probabilities, reals, sizes, wholes

# Nodes of a trapezoid rule, in standard deviations from an integrand's peak. Its left tail is only exponential.
_STEP = 0.125
_NODES = np.arange(-40, 10, _STEP)
_LEAST_TILT = 1e-6  # every λ gives a valid bound, and a smaller one would magnify the rounding in log G


class ErrorBounds(NamedTuple):
    """Upper bounds on both errors.

    Attributes:
        false_alarm: The bound [...] on the false alarm.
        miss: The bound [...] on the miss.

    Examples:
        >>> bounds = variation_bounds(0.15, 0.3, n=5000, n_train=5000, alphabet_size=2)
        >>> print(f"{bounds.false_alarm:.2g}")
        9.3e-18
    """

    false_alarm: Floats
    miss: Floats


def finite_sample_threshold(false_alarm: ArrayLike, n: ArrayLike, alphabet_size: ArrayLike) -> Floats:
    """A threshold at which Hoeffding's test has at most this false alarm, whatever p0 is.

    It inverts Guo and Richardson's bound (arXiv:2003.08614) for k symbols:

        P(nD ≥ t) ≤ min over λ in [0, 1] of e^(-λt) G(λ),

    with G(λ) = Σ_{j=0..n} n! / (n^j (n-j)!) C(j+k-2, j) λ^j.

    Args:
        false_alarm: The false alarm [...], strictly between 0 and 1.
        n: The size [...] of the test sample, at least 1.
        alphabet_size: |A| [...], a whole number from 1 up.

    Returns:
        The threshold [...] for `stats.hoeffding`.

    Raises:
        ValueError: If an argument is NaN or outside its range.

    Examples:
        >>> print(finite_sample_threshold(0.05, n=2029, alphabet_size=436).round(5))
        0.23716
    """
    return _threshold(false_alarm, alphabet_size, sizes("n", n))


def gutman_finite_sample_threshold(
    false_alarm: ArrayLike, n: ArrayLike, n_train: ArrayLike, alphabet_size: ArrayLike
) -> Floats:
    """A threshold at which Gutman's rule has at most this false alarm, whatever p0 is.

    n times the statistic is at most n D(q_x‖p0) + N D(q_train0‖p0), a sum of independent terms, so the bound of
    `finite_sample_threshold` holds with the product of their two G.

    Args:
        false_alarm: The false alarm [...], strictly between 0 and 1.
        n: The size [...] of the test sample, at least 1.
        n_train: N [...], the size of `train0`, at least 1.
        alphabet_size: |A| [...], a whole number from 1 up.

    Returns:
        The threshold [...] for `stats.gutman`.

    Raises:
        ValueError: If an argument is NaN or outside its range.

    Examples:
        >>> print(gutman_finite_sample_threshold(0.05, n=50, n_train=50, alphabet_size=5).round(4))
        0.3208
    """
    return _threshold(false_alarm, alphabet_size, sizes("n", n), sizes("n_train", n_train))


def _threshold(false_alarm: ArrayLike, alphabet_size: ArrayLike, *sample_sizes: Floats) -> Floats:
    surprise = -np.log(probabilities("false_alarm", false_alarm))
    return by_rows(_invert_bound, [_NODES], [surprise, wholes("alphabet_size", alphabet_size) - 1, *sample_sizes])


def _invert_bound(nodes: Floats, surprise: Floats, dof: Floats, *sample_sizes: Floats) -> Floats:
    """min over λ of (Σ log G(λ) + surprise) / (λ n), where n is the first of the sizes."""

    def excess(tilt: Floats, nodes: Floats, surprise: Floats, dof: Floats, *sample_sizes: Floats) -> Floats:
        log_g, slope = np.sum([_log_g(tilt, nodes, dof, n) for n in sample_sizes], axis=0)
        return tilt * slope - log_g - surprise

    tilt = root(excess, _LEAST_TILT, 1.0, nodes, surprise, dof, *sample_sizes)
    return (sum(_log_g(tilt, nodes, dof, n)[0] for n in sample_sizes) + surprise) / (tilt * sample_sizes[0])


def _log_g(tilt: Floats, nodes: Floats, dof: Floats, n: Floats) -> Floats:
    """log G(λ) and its derivative, stacked.

    By the binomial theorem G(λ) = E (1 + λT/n)^n for T ~ Gamma(k - 1). As an integral over log T this is smooth
    with one peak, so the trapezoid rule is exact to rounding at a cost that depends on neither n nor k.
    """
    a = np.maximum(dof, 1.0)[:, None]
    tilt = tilt[:, None]
    n = n[:, None]
    b = 1 - tilt - a * tilt / n  # the peak solves (λ/n) T² + b T = a
    wide = np.abs(b) + np.sqrt(b * b + 4 * a * tilt / n)
    peak = np.where(b >= 0, 2 * a / wide, wide * n / (2 * np.where(b >= 0, 1.0, tilt)))
    offsets = nodes / np.sqrt(a)
    y = np.log(peak / a) + offsets
    t = a * np.exp(y)
    terms = a * (y - np.expm1(y)) + n * np.log1p(tilt * t / n)
    total = log_sum(terms)
    slope = (np.exp(terms - total[:, None]) * t / (1 + tilt * t / n)).sum(-1)
    # The same rule at λ = 0 gives the Gamma density's constant, free of the cancellation in a log a - log Γ(a).
    return np.stack([total - log_sum(a * (offsets - np.expm1(offsets))), slope]) * (dof > 0)


def gutman_false_alarm_bound(
    threshold: ArrayLike, n: ArrayLike, n_train: ArrayLike, alphabet_size: ArrayLike
) -> Floats:
    """Lemma 3.1 at finite sizes: Gutman's false alarm is at most ((n + 1)(N + 1))^|A| e^(-n threshold), and 1.

    The thesis leaves the factor out of its rule (3.14) as an unstated ρ. `gutman_finite_sample_threshold` is much
    tighter.

    Args:
        threshold: The threshold [...] on the statistic.
        n: The size [...] of the test sample, at least 1.
        n_train: N [...], the size of `train0`, at least 1.
        alphabet_size: |A| [...], a whole number from 1 up.

    Returns:
        The bound [...] on the false alarm of `stats.gutman`.

    Raises:
        ValueError: If an argument is NaN or outside its range.

    Examples:
        >>> print(f"{gutman_false_alarm_bound(0.1, n=400, n_train=400, alphabet_size=2):.2g}")
        1.1e-07
    """
    n = sizes("n", n)
    log_types = wholes("alphabet_size", alphabet_size) * (np.log1p(n) + np.log1p(sizes("n_train", n_train)))
    return np.exp(np.minimum(log_types - n * reals("threshold", threshold), 0.0))


def variation_bounds(
    threshold: ArrayLike, distance: ArrayLike, n: ArrayLike, n_train: ArrayLike, alphabet_size: ArrayLike
) -> ErrorBounds:
    """Theorem 3.2, corrected: bounds on the errors of `variation`, for every p1 at least `distance` from p0.

    Each is C(N + |A|, |A|) e^(-2Ns²) + C(n + |A|, |A|) e^(-2n(g - s)²), and at most 1. The gap g is the threshold for
    the false alarm, and distance - threshold for the miss. Any s in [0, g] is valid (the thesis's r1 is 2s²); the one
    used makes the two terms equal, which is within a factor 2 of the best.

    Args:
        threshold: The threshold [...] on the statistic.
        distance: The least total variation [...] between p0 and p1, from 0 to 1.
        n: The size [...] of the test sample, at least 1.
        n_train: N [...], the size of `train0`, at least 1.
        alphabet_size: |A| [...], a whole number from 1 up.

    Returns:
        The `ErrorBounds` on the false alarm and the miss.

    Raises:
        ValueError: If an argument is NaN or outside its range.

    Examples:
        >>> print(f"{variation_bounds(0.15, 0.3, n=5000, n_train=5000, alphabet_size=2).miss:.2g}")
        9.3e-18
    """
    threshold = reals("threshold", threshold)
    distance = numbers("distance", distance, "between 0 and 1", lambda v: (v >= 0) & (v <= 1))
    size = wholes("alphabet_size", alphabet_size)[..., None]
    samples = np.broadcast_arrays(sizes("n", n), sizes("n_train", n_train), distance)[:2]
    gaps = (np.clip(gap, 0.0, 1.0) for gap in (threshold, distance - threshold))
    return ErrorBounds(*(by_rows(_variation_bound, [size], [gap, *samples]) for gap in gaps))


def _variation_bound(size: Floats, gap: Floats, n: Floats, n_train: Floats) -> Floats:
    def log_term(n: Floats, size: Floats, gap: Floats) -> Floats:
        return -np.log1p(n + size) - betaln(n + 1, size + 1) - 2 * n * gap**2

    def imbalance(s: Floats, size: Floats, gap: Floats, n: Floats, n_train: Floats) -> Floats:
        return log_term(n, size, gap - s) - log_term(n_train, size, s)

    size = size[:, 0]
    s = root(imbalance, 0.0, gap, size, gap, n, n_train)
    return np.exp(np.minimum(np.logaddexp(log_term(n, size, gap - s), log_term(n_train, size, s)), 0.0))
