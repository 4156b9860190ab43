"""The statistics. A large value is evidence for hypothesis 1, and all are per test sample, in nats.

`x`, `train0` and `train1` are counts [..., |A|] with totals n, N0 and N1, and types qx, q0 and q1.
`p0` and `p1` are laws [..., |A|]. Leading axes broadcast, and the result has shape [...].
Numbers in brackets are the thesis's equations.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jaxtest.checks import Values, checked, nan_when
from jaxtest.counts import lumpable
from jaxtest.divergences import pooling_loss
from jaxtest.mismatched import mismatched
from jaxtest.numerics import (
    cross,
    deviance,
    finite_or_zero,
    log_gamma_remainder,
    log_ratio,
    power_deviance,
    real,
    residual,
    total,
)

__all__ = [
    "bayes_ratio",
    "cressie_read",
    "glrt",
    "gutman",
    "gutman_difference",
    "hoeffding",
    "likelihood_ratio",
    "mismatched",
    "plugin_ratio",
    "squared_distance",
    "stein",
    "variation",
]


def _size(counts: Array) -> Array:
    """The sample size [..., 1], and NaN for what cannot be a sample."""
    size = real(total(counts))
    return jnp.where(size > 0, size, jnp.nan)


class _Pair(NamedTuple):
    """Two samples and their sizes. `gap` is a b_size - b a_size, kept precise: it carries all their difference."""

    a: Array
    a_size: Array
    b: Array
    b_size: Array
    gap: Array

    def difference(self) -> Array:
        """The first type minus the second."""
        return self.gap * (1 / (self.a_size * self.b_size))

    def log_ratio(self) -> Array:
        """The log of the first type over the second."""
        return log_ratio(self.a * self.b_size, self.b * self.a_size, self.gap)


def _pair(a: Array, b: Array, add_a: Array | float | None = None, add_b: Array | float | None = None) -> _Pair:
    """Two samples side by side, with pseudo-counts added to every symbol of either."""
    chex.assert_equal_shape_suffix([a, b], 1)
    symbols = a.shape[-1]
    gap = cross(a, total(b), b, total(a))
    a, a_size, b, b_size = real(a), _size(a), real(b), _size(b)
    if add_a is not None:
        gap, a, a_size = gap + add_a * (b_size - b * symbols), a + add_a, a_size + add_a * symbols
    if add_b is not None:
        gap, b, b_size = gap + add_b * (a * symbols - a_size), b + add_b, b_size + add_b * symbols
    return _Pair(a, a_size, b, b_size, gap)


def _mean_log_ratio(x: Array, ratio: Array, p0: Array, p1: Array, change: Array, departure: Array) -> Array:
    """Σ qx ratio, for ratio = log(p1/p0), change = p1 - p0 and departure = qx - p0. Opposite infinities give 0."""
    value = jnp.where(jnp.isinf(ratio) & (x > 0), ratio, real(x) * finite_or_zero(ratio)).sum(axis=-1)
    value = jnp.where(jnp.isnan(value), 0 * change.sum(axis=-1), value) / _size(x)[..., 0]  # NaN in, NaN out
    if value.dtype == jnp.float64:
        return value
    # Between close laws that sum cancels to second order, which float32 cannot afford. Centred, it does not.
    centred = (departure * finite_or_zero(ratio) - deviance(p0, p1, -change)).sum(axis=-1)
    return jnp.where((jnp.abs(ratio) < 0.1).all(axis=-1), centred, value)


@lumpable
@checked
def likelihood_ratio(x: Values, p0: Values, p1: Values) -> Array:
    """Σ qx log(p1/p0), the best test between two known laws (2.5).

    >>> round(float(likelihood_ratio([4, 6], [0.8, 0.2], [0.4, 0.6])), 4)
    0.3819
    """
    chex.assert_equal_shape_suffix([x, p0, p1], 1)
    p0, p1 = real(p0), real(p1)
    return _mean_log_ratio(x, log_ratio(p1, p0, p1 - p0), p0, p1, p1 - p0, residual(x, p0) / _size(x))


@checked
def glrt(x: Values, p0: Values, *, alternatives: Values) -> Array:
    """The largest `likelihood_ratio` over a finite set of `alternatives` [m, |A|] (2.7)."""
    if alternatives.ndim < 2 or alternatives.shape[-2] == 0:
        raise ValueError(f"alternatives must have shape [m, |A|] with m ≥ 1, not {alternatives.shape}")
    return likelihood_ratio(x[..., None, :], p0[..., None, :], alternatives).max(axis=-1)


@lumpable
@checked
def hoeffding(x: Values, p0: Values) -> Array:
    """D(qx‖p0), the universal test (2.12). 2n times it is the G statistic.

    >>> round(float(hoeffding([4, 6], [0.8, 0.2])), 4)
    0.3819
    """
    chex.assert_equal_shape_suffix([x, p0], 1)
    n = _size(x)
    return deviance(real(x), n * real(p0), residual(x, p0)).sum(axis=-1) / n[..., 0]


@lumpable
@checked
def cressie_read(x: Values, p0: Values, *, power: Values) -> Array:
    """Σ qx [(qx/p0)^λ - 1] / (λ(λ + 1)) for λ = `power` (Cressie and Read, 1984).

    Power 0 is `hoeffding`, and at power 1, 2n times it is Pearson's χ².
    """
    chex.assert_equal_shape_suffix([x, p0], 1)
    n = _size(x)
    return power_deviance(real(x), n * real(p0), residual(x, p0), real(power)[..., None]).sum(axis=-1) / n[..., 0]


@lumpable
@checked
def variation(x: Values, train0: Values) -> Array:
    """½ Σ |qx - q0|, the total variation between the test and training types (3.4)."""
    pair = _pair(x, train0)
    return jnp.abs(pair.gap).sum(axis=-1) / (2 * pair.a_size * pair.b_size)[..., 0]


@lumpable
@checked
def gutman(x: Values, train0: Values) -> Array:
    """D(qx‖m) + (N0/n) D(q0‖m), where m is the type of both samples pooled (3.13, divided by n).

    2n times it is the G statistic of the 2 × |A| table.

    >>> round(float(gutman([4, 6], [8, 2])), 4)
    0.1726
    """
    pair = _pair(x, train0)
    return pooling_loss(*pair) / pair.a_size[..., 0]


@lumpable
@checked
def gutman_difference(x: Values, train0: Values, train1: Values) -> Array:
    """gutman(x, train0) - gutman(x, train1): the generalised likelihood ratio with both training samples."""
    return gutman(x, train0) - gutman(x, train1)


@lumpable
@checked
def plugin_ratio(x: Values, train0: Values, train1: Values, *, smoothing: Values = 0.0) -> Array:
    """Σ qx log(q1/q0), after adding `smoothing` to every training count (3.18, turned round).

    Without smoothing, a symbol that neither training sample holds adds nothing, a symbol of x that only one
    lacks gives an infinity, and opposite infinities give 0.
    """
    trained = _pair(train1, train0, smoothing, smoothing)
    q0, q1 = trained.b / trained.b_size, trained.a / trained.a_size
    departure = _pair(x, train0, None, smoothing).difference()
    return _mean_log_ratio(x, trained.log_ratio(), q0, q1, trained.difference(), departure)


@lumpable
@checked
def stein(x: Values, train0: Values, train1: Values, *, smoothing: Values = 0.0) -> Array:
    """|Σ qx log(q0/q1) - D(q0‖q1)|, the distance from the centre of the band in Stein's lemma (3.19).

    It is +inf where either term is not finite. `smoothing` is added to every training count.
    """
    ratio = _pair(train0, train1, smoothing, smoothing).log_ratio()
    sample = _pair(x, train0, None, smoothing)
    terms = sample.difference() * finite_or_zero(ratio)
    return jnp.abs(jnp.where(jnp.isinf(ratio) & (sample.a + sample.b > 0), jnp.inf, terms).sum(axis=-1))


@checked
def bayes_ratio(x: Values, train0: Values, train1: Values, *, prior: Values = 1.0) -> Array:
    """(1/n) log P(x | train1) / P(x | train0), with each law drawn from a Dirichlet of `prior` a symbol.

    Each P is Dirichlet-multinomial. For laws that do come from that prior, no rule is better on average.
    """

    def surprise(train: Array) -> Array:
        # By Stirling's formula, the large terms of -log P are Gutman's statistic and one that the classes share.
        pair, rest = _pair(x, train, None, prior), log_gamma_remainder
        sizes = rest(pair.a_size + pair.b_size) - rest(pair.b_size)
        return pooling_loss(*pair) - (rest(pair.a + pair.b) - rest(pair.b)).sum(axis=-1) + sizes[..., 0]

    return (surprise(train0) - surprise(train1)) / _size(x)[..., 0]


@lumpable
@nan_when("a training sample has a size of 1; it needs 2 or more")
@checked
def squared_distance(x: Values, train0: Values, train1: Values) -> Array:
    """An unbiased estimate of ‖px - p0‖² - ‖px - p1‖², where px is the law of x. It suits large alphabets.

    Each training sample needs two or more symbols: with one, no such estimate exists and the result is NaN.
    """

    def distance(train: Array) -> Array:
        # The bias that x itself brings is the same for both classes, so it is left in.
        pair = _pair(x, train)
        bias = (pair.b * (pair.b_size - pair.b)).sum(axis=-1) / (pair.b_size**2 * (pair.b_size - 1))[..., 0]
        return (pair.difference() ** 2).sum(axis=-1) - bias

    return distance(train0) - distance(train1)
