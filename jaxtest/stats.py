"""The statistics. A large value is evidence for hypothesis 1, and all but counts are per test sample, in nats.

`x`, `train0` and `train1` are counts [..., |A|] with totals n, N0 and N1, and types qx, q0 and q1.
`p0` and `p1` are laws [..., |A|]. Leading axes broadcast, and the result has shape [...].
Concrete arguments are checked. Traced ones cannot be, and a sample whose total is not positive then gives NaN.
Numbers in brackets are the thesis's equations.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxtest.calls import checked, nan_when
from jaxtest.checks import Values
from jaxtest.counts import lumpable
from jaxtest.divergences import pooling_loss
from jaxtest.losses import Pair, fit_loss, paired, sample_size, surprise
from jaxtest.mismatched import mismatched
from jaxtest.numerics import (
    deviance,
    finite_or_zero,
    log,
    log_gamma_remainder,
    log_ratio,
    power_deviance,
    real,
    residual,
)
from jaxtest.symbol_sums import symbol_sum

__all__ = [
    "bayes_ratio",
    "collisions",
    "cressie_read",
    "fisher",
    "glrt",
    "gutman",
    "gutman_difference",
    "hoeffding",
    "likelihood_ratio",
    "mismatched",
    "pearson",
    "pearson_two_sample",
    "plugin_ratio",
    "singletons",
    "squared_distance",
    "stein",
    "unseen",
    "variation",
    "variation_from_p0",
]


def _mean_log_ratio(x: Array, p0: Array, p1: Array, change: Array, departure: Array, weights: Array) -> Array:
    """Σ qx log(p1/p0), given change = p1 - p0 and departure = qx - p0.

    Opposite infinities give 0. A NaN among the laws gives NaN, and must show in `weights`, whose last axis is summed.
    """

    def term(x: Array, p0: Array, p1: Array, change: Array) -> Array:
        ratio = -log_ratio(p0, p1, -change)  # this way round, it shares its work with the deviance below
        return jnp.where(jnp.isinf(ratio) & (x > 0), ratio, real(x) * finite_or_zero(ratio))

    def centred(x: Array, p0: Array, p1: Array, change: Array, departure: Array, n: Array, close: Array) -> Array:
        # Between close laws that sum cancels to second order, which float32 cannot afford. Centred, it does not.
        small = -departure * finite_or_zero(log_ratio(p0, p1, -change)) - deviance(p0, p1, -change)
        return jnp.where(close, n * finite_or_zero(small), term(x, p0, p1, change))

    n = sample_size(x)
    if n.dtype == jnp.float64:
        value = symbol_sum(term, x, p0, p1, change)
    else:
        close = symbol_sum(real, jnp.abs(change) > 0.1 * jnp.minimum(p0, p1))[..., None] == 0
        value = symbol_sum(centred, x, p0, p1, change, departure, n, close)
    return jnp.where(jnp.isnan(value), 0 * weights.sum(axis=-1), value) / n[..., 0]


@lumpable
@checked
def likelihood_ratio(x: Values, p0: Values, p1: Values) -> Array:
    """Σ qx log(p1/p0), the best test between two known laws (2.5).

    Args:
        x: Counts [..., |A|] of the test sample.
        p0: The law [..., |A|] under hypothesis 0.
        p1: The law [..., |A|] under hypothesis 1.

    Returns:
        The statistic [...]. A symbol of `x` that only one law lacks gives an infinity, and opposite infinities give 0.

    Raises:
        ValueError: If `x` is not counts, `p0` or `p1` is not a law, or their alphabets differ.

    Examples:
        >>> round(float(likelihood_ratio([4, 6], [0.8, 0.2], [0.4, 0.6])), 4)
        0.3819
    """
    p0 = real(p0)
    p1 = real(p1)
    change = p1 - p0
    return _mean_log_ratio(x, p0, p1, change, residual(x, p0) * (1 / sample_size(x)), change)


@checked
def glrt(x: Values, p0: Values, *, alternatives: Values) -> Array:
    """The largest `likelihood_ratio` over a finite set of alternatives (2.7).

    This is the generalised likelihood ratio test: the maximum of Σ qx log(p1/p0) over the rows p1 of `alternatives`.

    Args:
        x: Counts [..., |A|] of the test sample.
        p0: The law [..., |A|] under hypothesis 0.
        alternatives: The candidates [m, |A|] for the law under hypothesis 1.

    Returns:
        The statistic [...].

    Raises:
        ValueError: If `x` is not counts, `p0` or an alternative is not a law, `alternatives` is not a stack of one or
            more, or the alphabets differ.

    Examples:
        >>> round(float(glrt([4, 6], [0.8, 0.2], alternatives=[[0.4, 0.6], [0.9, 0.1]])), 4)
        0.3819
    """
    if alternatives.ndim < 2 or alternatives.shape[-2] == 0:
        raise ValueError(f"alternatives must have shape [m, |A|] with m ≥ 1, not {alternatives.shape}")
    return likelihood_ratio(x[..., None, :], p0[..., None, :], alternatives).max(axis=-1)


@lumpable
@checked
def hoeffding(x: Values, p0: Values) -> Array:
    """D(qx‖p0) = Σ qx log(qx/p0), the universal test (2.12). 2n times it is the statistic of the G-test of fit.

    Args:
        x: Counts [..., |A|] of the test sample.
        p0: The law [..., |A|] under hypothesis 0.

    Returns:
        The statistic [...], which is +inf if `x` has a symbol that `p0` lacks.

    Raises:
        ValueError: If `x` is not counts, `p0` is not a law, or their alphabets differ.

    Examples:
        >>> round(float(hoeffding([4, 6], [0.8, 0.2])), 4)
        0.3819
    """
    return fit_loss(x, p0) / sample_size(x)[..., 0]


@lumpable
@checked
def pearson(x: Values, p0: Values) -> Array:
    """½ Σ (qx - p0)² / p0. 2n times it is Pearson's χ² statistic of fit.

    It is `cressie_read` at power 1, and takes less work. A symbol that neither `x` nor `p0` has adds nothing.

    Args:
        x: Counts [..., |A|] of the test sample.
        p0: The law [..., |A|] under hypothesis 0.

    Returns:
        The statistic [...], which is +inf if `x` has a symbol that `p0` lacks.

    Raises:
        ValueError: If `x` is not counts, `p0` is not a law, or their alphabets differ.

    Examples:
        >>> round(2 * 10 * float(pearson([4, 6], [0.8, 0.2])), 4)  # (4 - 8)² / 8 + (6 - 2)² / 2
        10.0
    """
    p0 = real(p0)
    departure = residual(x, p0) / sample_size(x)
    impossible = p0 < jnp.finfo(p0.dtype).tiny  # XLA flushes denormals on some devices
    # Dividing before squaring keeps the value and its gradient in range where p0 is tiny.
    standardised = departure / jnp.sqrt(jnp.where(impossible, 1, p0))
    return symbol_sum(jnp.add, standardised**2, jnp.where(impossible & (x > 0), jnp.inf, 0)) / 2


@lumpable
@checked
def cressie_read(x: Values, p0: Values, *, power: Values) -> Array:
    """Σ qx [(qx/p0)^λ - 1] / (λ(λ + 1)) for λ = `power` (Cressie and Read, 1984).

    Power 0 is `hoeffding`, and power 1 is `pearson`: 2n times it is Pearson's χ².

    Args:
        x: Counts [..., |A|] of the test sample.
        p0: The law [..., |A|] under hypothesis 0.
        power: λ [...], any real number. At 0 and -1 the value is the formula's limit.

    Returns:
        The statistic [...]. It is +inf if λ ≥ 0 and `x` has a symbol that `p0` lacks, or if λ ≤ -1 and `p0` has a
        symbol that `x` lacks.

    Raises:
        ValueError: If `x` is not counts, `p0` is not a law, their alphabets differ, or `power` is NaN.

    Examples:
        >>> round(float(cressie_read([4, 6], [0.8, 0.2], power=1.0)), 4)
        0.5
    """
    n = sample_size(x)
    return symbol_sum(power_deviance, real(x), n * real(p0), residual(x, p0), real(power)[..., None]) / n[..., 0]


@lumpable
@checked
def variation_from_p0(x: Values, p0: Values) -> Array:
    """½ Σ |qx - p0|, the total variation between the type and `p0`.

    Args:
        x: Counts [..., |A|] of the test sample.
        p0: The law [..., |A|] under hypothesis 0.

    Returns:
        The statistic [...], from 0 to 1.

    Raises:
        ValueError: If `x` is not counts, `p0` is not a law, or their alphabets differ.

    Examples:
        >>> round(float(variation_from_p0([4, 6], [0.8, 0.2])), 4)
        0.4
    """
    return symbol_sum(jnp.abs, residual(x, p0)) / (2 * sample_size(x)[..., 0])


def _counted(term: Callable[[Array], Array], x: Array) -> Array:
    """Σ term(x), and NaN for what cannot be a sample."""
    return symbol_sum(lambda counts: real(term(counts)), real(x)) + 0 * sample_size(x)[..., 0]


@lumpable
@checked
def collisions(x: Values) -> Array:
    """Σ x (x - 1) / 2, the pairs of samples that are the same symbol. The uniform law expects the fewest.

    Args:
        x: Counts [..., |A|] of the test sample.

    Returns:
        The number of pairs [...].

    Raises:
        ValueError: If `x` is not counts.

    Examples:
        >>> float(collisions([3, 0, 1, 2]))
        4.0
    """
    return _counted(lambda counts: counts * (counts - 1) / 2, x)


@lumpable
@checked
def singletons(x: Values) -> Array:
    """Minus the number of symbols that are seen exactly once, for a test of uniformity with n under |A|.

    The uniform law then expects the most of them, so with the sign a large value is evidence against it.

    Args:
        x: Counts [..., |A|] of the test sample.

    Returns:
        The statistic [...], which is 0 or less.

    Raises:
        ValueError: If `x` is not counts.

    Examples:
        >>> float(singletons([3, 0, 1, 1]))
        -2.0
    """
    return _counted(lambda counts: jnp.where(counts == 1, -1, 0), x)


@checked
def unseen(x: Values) -> Array:
    """The number of symbols that the sample lacks. The uniform law expects the fewest.

    Args:
        x: Counts [..., |A|] of the test sample.

    Returns:
        The number of symbols [...].

    Raises:
        ValueError: If `x` is not counts.

    Examples:
        >>> float(unseen([3, 0, 0, 1]))
        2.0
    """
    return _counted(lambda counts: counts == 0, x)


@lumpable
@checked
def variation(x: Values, train0: Values) -> Array:
    """½ Σ |qx - q0|, the total variation between the test and training types (3.4).

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.

    Returns:
        The statistic [...], from 0 to 1.

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> round(float(variation([4, 6], [8, 2])), 4)
        0.4
    """
    pair = paired(x, train0)
    return symbol_sum(jnp.abs, pair.gap) / (2 * pair.a_size * pair.b_size)[..., 0]


@lumpable
@checked
def gutman(x: Values, train0: Values) -> Array:
    """D(qx‖m) + (N0/n) D(q0‖m), where m is the type of both samples pooled (3.13, divided by n).

    2n times it is the statistic of the G-test on the 2 × |A| table.

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.

    Returns:
        The statistic [...], which is finite and not negative.

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> round(float(gutman([4, 6], [8, 2])), 4)
        0.1726
    """
    pair = paired(x, train0)
    return pooling_loss(*pair) / pair.a_size[..., 0]


@lumpable
@checked
def pearson_two_sample(x: Values, train0: Values) -> Array:
    """½ N0 / (n + N0) Σ (qx - q0)² / m, where m is the type of both samples pooled.

    2n times it is Pearson's χ² statistic of the 2 × |A| table, without Yates's correction. A symbol that neither sample
    holds adds nothing.

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.

    Returns:
        The statistic [...], which is finite and not negative.

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> round(2 * 10 * float(pearson_two_sample([4, 6], [8, 2])), 4)
        3.3333
    """
    pair = paired(x, train0)
    pooled = pair.a + pair.b
    difference = pair.difference()
    return symbol_sum(jnp.divide, pair.b_size * difference * difference, jnp.where(pooled > 0, pooled, 1)) / 2


def _log_factorial_remainder(count: Array) -> Array:
    """log k! - k log k + k for k = `count`. It is 0 at 0, where its slope is taken as 0, and near ½ log 2πk beyond."""
    positive = jnp.where(count > 0, count, 1)
    remainder = log_gamma_remainder(positive) + log(positive) + math.log(2 * math.pi) / 2
    return jnp.where(count > 0, remainder, 0)


def _log_binomial_remainder(a: Array, b: Array) -> Array:
    """log C(a + b, a) less its leading term, which is a + b times the entropy of the shares of a and b."""
    return _log_factorial_remainder(a + b) - (_log_factorial_remainder(a) + _log_factorial_remainder(b))


@lumpable
@checked
def fisher(x: Values, train0: Values) -> Array:
    """-(1/n) log P, where P is the probability of the 2 × |A| table given its margins.

        P = Π C(x + train0, x) / C(n + N0, n)

    This is Fisher's ordering: the less likely a table, the more extreme. `p_value` with it is Fisher's two-sided exact
    test, and Freeman and Halton's extension on more than two symbols. Tables that are equally likely are ties. The
    rounding error in log P does not shrink to 0 as P nears 1.

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.

    Returns:
        The statistic [...], which is finite.

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> round(math.exp(-10 * float(fisher([4, 6], [8, 2]))), 4)  # C(12, 4) C(8, 6) / C(20, 10)
        0.075
    """
    # The leading terms of the log binomials, which would cancel, add up to Gutman's statistic.
    pair = paired(x, train0)
    of_symbols = symbol_sum(_log_binomial_remainder, pair.a, pair.b)
    of_sizes = _log_binomial_remainder(pair.a_size, pair.b_size)[..., 0]
    return (pooling_loss(*pair) + (of_sizes - of_symbols)) / pair.a_size[..., 0]


@lumpable
@checked
def gutman_difference(x: Values, train0: Values, train1: Values) -> Array:
    """gutman(x, train0) - gutman(x, train1): the generalised likelihood ratio with both training samples.

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.
        train1: Counts [..., |A|] of the training sample from class 1.

    Returns:
        The statistic [...], which is positive where `x` is closer to `train1`.

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> round(float(gutman_difference([4, 6], [8, 2], [3, 7])), 4)
        0.1616
    """
    return gutman(x, train0) - gutman(x, train1)


@lumpable
@checked
def plugin_ratio(x: Values, train0: Values, train1: Values, *, smoothing: Values = 0.0) -> Array:
    """Σ qx log(q1/q0), after adding `smoothing` to every training count (3.18, turned round).

    Without smoothing, a symbol that neither training sample holds adds nothing, a symbol of x that only one lacks gives
    an infinity, and opposite infinities give 0.

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.
        train1: Counts [..., |A|] of the training sample from class 1.
        smoothing: What is added to each training count: one number, or one for each symbol [..., |A|].

    Returns:
        The statistic [...].

    Raises:
        ValueError: If a sample is not counts, `smoothing` is negative, or the alphabets differ.

    Examples:
        >>> round(float(plugin_ratio([4, 6], [8, 2], [3, 7])), 4)
        0.3593
    """
    trained = paired(train1, train0, smoothing, smoothing)
    q0 = trained.b * (1 / trained.b_size)
    q1 = trained.a * (1 / trained.a_size)
    departure = paired(x, train0, None, smoothing).difference()
    sizes = trained.a_size + trained.b_size
    return _mean_log_ratio(x, q0, q1, trained.difference(), departure, sizes)


@lumpable
@checked
def stein(x: Values, train0: Values, train1: Values, *, smoothing: Values = 0.0) -> Array:
    """|Σ qx log(q0/q1) - D(q0‖q1)|, the distance from the centre of the band in Stein's lemma (3.19).

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.
        train1: Counts [..., |A|] of the training sample from class 1.
        smoothing: What is added to each training count: one number, or one for each symbol [..., |A|].

    Returns:
        The statistic [...]. It is +inf where either term is not finite.

    Raises:
        ValueError: If a sample is not counts, `smoothing` is negative, or the alphabets differ.

    Examples:
        >>> round(float(stein([4, 6], [8, 2], [3, 7])), 4)
        0.8934
    """

    def term(difference: Array, seen: Array, *trained: Array) -> Array:
        ratio = Pair(*trained).log_ratio()
        return jnp.where(jnp.isinf(ratio) & (seen > 0), jnp.inf, difference * finite_or_zero(ratio))

    sample = paired(x, train0, None, smoothing)
    trained = paired(train0, train1, smoothing, smoothing)
    return jnp.abs(symbol_sum(term, sample.difference(), sample.a + sample.b, *trained))


@checked
def bayes_ratio(x: Values, train0: Values, train1: Values, *, prior: Values = 1.0) -> Array:
    """(1/n) log P(x | train1) / P(x | train0), with each law drawn from a Dirichlet prior.

    Each P is Dirichlet-multinomial. For laws that do come from that prior, no rule is better on average.

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.
        train1: Counts [..., |A|] of the training sample from class 1.
        prior: The Dirichlet's parameter: one number for all symbols, or one for each [..., |A|].

    Returns:
        The statistic [...], which is finite.

    Raises:
        ValueError: If a sample is not counts, `prior` is not positive, or the alphabets differ.

    Examples:
        >>> round(float(bayes_ratio([4, 6], [8, 2], [3, 7])), 4)
        0.1466
    """
    return (surprise(x, train0, prior) - surprise(x, train1, prior)) / sample_size(x, train0, train1)[..., 0]


@lumpable
@nan_when("a training sample has a size of 1; it needs 2 or more")
@checked
def squared_distance(x: Values, train0: Values, train1: Values) -> Array:
    """An unbiased estimate of ‖px - p0‖² - ‖px - p1‖², where px is the law of x. It suits large alphabets.

    Each training sample needs two or more symbols: with one, no such estimate exists and the result is NaN.

    Args:
        x: Counts [..., |A|] of the test sample.
        train0: Counts [..., |A|] of the training sample from class 0.
        train1: Counts [..., |A|] of the training sample from class 1.

    Returns:
        The statistic [...].

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> round(float(squared_distance([4, 6], [8, 2], [3, 7])), 4)
        0.3111
    """

    def terms(train: Array) -> Array:
        # The bias that x itself brings is the same for both classes, so it is left in.
        pair = paired(x, train)
        bias = pair.b * (pair.b_size - pair.b) * (1 / (pair.b_size**2 * (pair.b_size - 1)))
        return pair.difference() ** 2 - bias

    return symbol_sum(jnp.subtract, terms(train0), terms(train1))
