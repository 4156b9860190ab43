"""Limit laws of the statistics: χ² under hypothesis 0, and normal under hypothesis 1."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import chdtrc, chdtri, ndtr, ndtri

from jaxtest.checks import as_law
from jaxtest.labels import align
from jaxtest.theory.information import against_mixture, jensen_shannon, kl, log_ratio, variance
from jaxtest.theory.inputs import Floats, log_pair, numbers, positives, probabilities, reals, sizes


class LimitMoments(NamedTuple):
    """A statistic's mean and variance under one hypothesis, for large n.

    With D the statistic's limit, V the variance in its normal limit and d its degrees of freedom, the mean is D + d /
    (2n) and the variance V / n + d / (2n²). Under hypothesis 0, D and V are 0.

    Attributes:
        mean: The mean [...].
        variance: The variance [...].

    Examples:
        >>> print(normal_miss(0.3, LimitMoments(mean=0.3, variance=0.01)))
        0.5
    """

    mean: Floats
    variance: Floats


def degrees_of_freedom(p0: ArrayLike, features: ArrayLike) -> int:
    """The d of Theorem 2.2: the rank of `features` modulo constants, on the support of `p0`.

    The thesis counts the constant function too, which makes the χ² threshold too high.

    Args:
        p0: The law [|A|] under hypothesis 0.
        features: The basis [d, |A|].

    Returns:
        The degrees of freedom of the mismatched statistic's χ² limit.

    Raises:
        ValueError: If `p0` is not a law, or `features` is not a finite matrix on its alphabet.

    Examples:
        >>> degrees_of_freedom([0.5, 0.3, 0.2], [[1, 1, 1], [0, 1, 2], [0, 2, 4]])
        1
    """
    given = align({"p0": p0, "features": features})
    law = np.asarray(as_law("p0", given["p0"]))
    rows, rounding = _features(given["features"], len(law))
    return len(_span(rows[:, law > 0], rounding))


def _features(features: ArrayLike, alphabet_size: int) -> tuple[Floats, float]:
    """The features in float64, and the relative rounding error that they came with."""
    rows = np.atleast_2d(numbers("features", features, "finite numbers", np.isfinite))
    if rows.ndim != 2 or rows.shape[1] != alphabet_size:
        raise ValueError(f"features must have shape [d, {alphabet_size}] to match p0, got {list(rows.shape)}")
    given = np.asarray(features).dtype
    return rows, float(np.finfo(given if given.kind == "f" else np.float64).eps / 2 + 16 * np.finfo(np.float64).eps)


def _span(rows: Floats, rounding: float) -> Floats:
    """An orthonormal basis of the centred rows, less the directions that rounding alone could have made."""
    # Scaling before centring leaves every row with rounding errors of one size.
    rows = rows / np.maximum(np.abs(rows).max(1, keepdims=True), np.finfo(np.float64).tiny)
    rows = rows - rows[:, :1]  # exact for a constant row, as subtracting a mean is not
    _, singular, basis = np.linalg.svd(rows - rows.mean(1, keepdims=True), full_matrices=False)
    return basis[singular > rounding * np.sqrt(rows.shape).sum()]


def chi2_threshold(false_alarm: ArrayLike, n: ArrayLike, dof: ArrayLike) -> Floats:
    """The threshold t with P(χ²_dof > 2 n t) = false_alarm (thesis, 2.17 and 2.29).

    `dof` is |A| - 1 for Hoeffding's and Gutman's statistics, and `degrees_of_freedom` for the mismatched one. The level
    holds only in the limit, and fails badly once |A| is not small beside n.

    Args:
        false_alarm: The false alarm [...], strictly between 0 and 1.
        n: The size [...] of the test sample, at least 1.
        dof: The degrees of freedom [...], positive and finite.

    Returns:
        The threshold [...].

    Raises:
        ValueError: If an argument is NaN or outside its range.

    Examples:
        >>> print(chi2_threshold(0.05, n=100, dof=4).round(5))
        0.04744
    """
    return chdtri(positives("dof", dof), probabilities("false_alarm", false_alarm)) / (2 * sizes("n", n))


def chi2_false_alarm(threshold: ArrayLike, n: ArrayLike, dof: ArrayLike) -> Floats:
    """P(χ²_dof > 2 n threshold), the inverse of `chi2_threshold` (thesis, 2.17 and 2.29).

    Args:
        threshold: The threshold [...] on the statistic.
        n: The size [...] of the test sample, at least 1.
        dof: The degrees of freedom [...], positive and finite.

    Returns:
        The false alarm [...] in the limit.

    Raises:
        ValueError: If an argument is NaN or outside its range.

    Examples:
        >>> print(chi2_false_alarm(0.04744, n=100, dof=4).round(4))
        0.05
    """
    return chdtrc(positives("dof", dof), 2 * sizes("n", n) * np.maximum(reals("threshold", threshold), 0.0))


def normal_miss(threshold: ArrayLike, moments: LimitMoments) -> Floats:
    """Φ((threshold - mean) / √variance), the miss in the normal limit (thesis, 2.20 and 2.32).

    The approximation is for thresholds within a few standard deviations of the mean; farther out, see the exponents.

    Args:
        threshold: The threshold [...] on the statistic.
        moments: The statistic's `LimitMoments` under hypothesis 1.

    Returns:
        The miss [...] in the limit.

    Raises:
        ValueError: If `threshold` is NaN, the mean is not finite, or the variance is not positive and finite.

    Examples:
        >>> print(normal_miss(0.2, hoeffding_moments([0.8, 0.2], [0.4, 0.6], n=100)[1]).round(4))
        0.0169
    """
    mean = numbers("moments.mean", moments.mean, "finite", np.isfinite)
    deviation = np.sqrt(positives("moments.variance", moments.variance))
    return ndtr((reals("threshold", threshold) - mean) / deviation)


def hoeffding_moments(p0: ArrayLike, p1: ArrayLike, n: ArrayLike) -> tuple[LimitMoments, LimitMoments]:
    """The `LimitMoments` of Hoeffding's statistic under hypotheses 0 and 1 (thesis, Theorem 2.1).

    D = D(p1‖p0), V = Var_p1 log(p1/p0), and d is one less than the size of the sampled law's support. Both moments
    under 1 are infinite if p1 has a symbol that p0 lacks.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.
        n: The size [...] of the test sample, at least 1.

    Returns:
        The moments under hypothesis 0, and those under hypothesis 1.

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or a number is NaN or outside its range.

    Examples:
        >>> print(hoeffding_moments([0.5, 0.3, 0.2], [0.2, 0.3, 0.5], n=100)[0].mean)
        0.01
    """
    log0, log1 = log_pair(p0, p1)
    return _moments(sizes("n", n), _free_symbols(log0), _free_symbols(log1), *_log_ratio_moments(log1, log0))


def mismatched_moments(
    p0: ArrayLike, p1: ArrayLike, n: ArrayLike, features: ArrayLike
) -> tuple[LimitMoments, LimitMoments]:
    """The `LimitMoments` of the mismatched statistic under hypotheses 0 and 1 (thesis, Theorem 2.2).

    They are Hoeffding's with d = `degrees_of_freedom`. The theorem needs log(p1/p0) to be a combination of `features`
    and a constant; pass p1 = p0 for hypothesis 0 alone.

    Args:
        p0: The law [|A|] under hypothesis 0.
        p1: The law [|A|] under hypothesis 1.
        n: The size [...] of the test sample, at least 1.
        features: The basis [d, |A|].

    Returns:
        The moments under hypothesis 0, and those under hypothesis 1.

    Raises:
        ValueError: If log(p1/p0) is no such combination, `p0` or `p1` is not a law, `features` is not a finite matrix,
            the alphabets differ, or `n` is outside its range.

    Examples:
        >>> print(mismatched_moments([0.25, 0.5, 0.25], [0.04, 0.32, 0.64], 100, [[0, 1, 2]])[0].mean)
        0.005
    """
    given = align({"p0": p0, "p1": p1, "features": features})
    log0, log1 = log_pair(as_law("p0", given["p0"]), as_law("p1", given["p1"]))
    rows, rounding = _features(given["features"], len(log0))
    support = log0 > -np.inf
    basis = _span(rows[:, support], rounding)
    ratio = log_ratio(log1, log0)
    if not (np.isfinite(ratio).all() and _in_span(ratio[support], basis)):
        raise ValueError("Theorem 2.2 needs log(p1/p0) to be a combination of the features and a constant; it is not")
    dof = np.array(len(basis), dtype=np.float64)
    return _moments(sizes("n", n), dof, dof, *_log_ratio_moments(log1, log0))


def _in_span(values: Floats, basis: Floats) -> bool:
    centred = values - values.mean()
    residual = centred - (basis @ centred) @ basis
    return bool(np.abs(residual).max() <= 1e-5 * np.abs(centred).max() + 1e-6)  # room for laws made in float32


def gutman_moments(p0: ArrayLike, p1: ArrayLike, ratio: ArrayLike, n: ArrayLike) -> tuple[LimitMoments, LimitMoments]:
    """The `LimitMoments` of Gutman's statistic (thesis, 3.13 over n) under 0 and 1, at n_train = ratio * n.

    By the delta method, with K the ratio and m = (K p0 + p1) / (1 + K): D = `jensen_shannon(p0, p1, K)` and V = K
    Var_p0 log(p0/m) + Var_p1 log(p1/m). Under 1, d = k0 + k1 - 2 - Σ (K p0 (1 - p0) + p1 (1 - p1)) / (K p0 + p1), with
    k0 and k1 the sizes of the supports.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.
        ratio: K = n_train / n [...], positive and finite.
        n: The size [...] of the test sample, at least 1.

    Returns:
        The moments under hypothesis 0, and those under hypothesis 1.

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or a number is NaN or outside its range.

    Examples:
        >>> print(gutman_moments([0.8, 0.2], [0.4, 0.6], ratio=1, n=100)[1].mean.round(4))
        0.1784
    """
    log0, log1 = log_pair(p0, p1)
    log_k = np.log(positives("ratio", ratio))
    weighted = np.exp(log0 + log_k[..., None])
    law1 = np.exp(log1)
    pooled = (weighted * -np.expm1(log0) + law1 * (1 - law1)) / np.maximum(weighted + law1, np.finfo(np.float64).tiny)
    dof1 = _free_symbols(log0) + _free_symbols(log1) - pooled.sum(-1)
    return _moments(sizes("n", n), _free_symbols(log0), dof1, *_gutman_limit(log0, log1, log_k))


def stein_second_order(p0: ArrayLike, p1: ArrayLike, n: ArrayLike, false_alarm: ArrayLike) -> Floats:
    """The best -(1/n) log miss at size n, to second order: D(p0‖p1) + √(V/n) Φ⁻¹(false_alarm).

    V = Var_p0 log(p0/p1). This refines Stein's lemma (thesis, Theorem 3.5); the next term is log(n) / (2n). It is
    infinite if p0 has a symbol that p1 lacks.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.
        n: The size [...] of the test sample, at least 1.
        false_alarm: The false alarm [...], strictly between 0 and 1.

    Returns:
        The exponent [...].

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or a number is NaN or outside its range.

    Examples:
        >>> print(stein_second_order([0.8, 0.2], [0.4, 0.6], n=200, false_alarm=0.05).round(4))
        0.2514
    """
    return _quantile(*_log_ratio_moments(*log_pair(p0, p1)), sizes("n", n), probabilities("false_alarm", false_alarm))


def gutman_second_order(p0: ArrayLike, p1: ArrayLike, ratio: ArrayLike, n: ArrayLike, miss: ArrayLike) -> Floats:
    """The threshold at which Gutman's rule has this miss, to second order: D + √(V/n) Φ⁻¹(miss).

    D and V are those of `gutman_moments`, at n_train = ratio * n.

    Args:
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.
        ratio: K = n_train / n [...], positive and finite.
        n: The size [...] of the test sample, at least 1.
        miss: The miss [...], strictly between 0 and 1.

    Returns:
        The threshold [...] for `stats.gutman`.

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or a number is NaN or outside its range.

    Examples:
        >>> print(gutman_second_order([0.8, 0.2], [0.4, 0.6], ratio=1, n=200, miss=0.05).round(4))
        0.1077
    """
    limit = _gutman_limit(*log_pair(p0, p1), np.log(positives("ratio", ratio)))
    return _quantile(*limit, sizes("n", n), probabilities("miss", miss))


def _free_symbols(log_p: Floats) -> Floats:
    return (log_p > -np.inf).sum(-1, dtype=np.float64) - 1


def _log_ratio_moments(log_p: Floats, log_q: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of log(p/q) under p."""
    mean = kl(log_p, log_q)
    ratio_variance = variance(log_p, np.nan_to_num(log_ratio(log_p, log_q), posinf=0.0, neginf=0.0))
    return mean, np.where(mean < np.inf, ratio_variance, np.inf)


def _gutman_limit(log0: Floats, log1: Floats, log_k: Floats) -> tuple[Floats, Floats]:
    """D and V of `gutman_moments`."""
    x0, x1 = against_mixture(log0, log1, log_k)
    return jensen_shannon(log0, log1, log_k), np.exp(log_k) * variance(log0, x0) + variance(log1, x1)


def _moments(n: Floats, dof0: Floats, dof1: Floats, limit: Floats, v: Floats) -> tuple[LimitMoments, LimitMoments]:
    """Under both hypotheses, from each one's d, and from D and V as in `LimitMoments`."""
    bias0, bias1, limit = np.broadcast_arrays(dof0 / (2 * n), dof1 / (2 * n), limit)
    return LimitMoments(bias0.copy()[()], bias0 / n), LimitMoments(limit + bias1, (v + bias1) / n)


def _quantile(limit: Floats, v: Floats, n: Floats, probability: Floats) -> Floats:
    """D + √(V/n) Φ⁻¹(probability)."""
    return limit + np.sqrt(np.where(limit < np.inf, v, 0.0) / n) * ndtri(probability)
