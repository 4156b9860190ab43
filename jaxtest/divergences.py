"""Information measures of laws, in nats. The alphabet is the last axis, and leading axes broadcast.

They are sums of non-negative terms, so they keep their relative precision as the laws approach each other.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxtest.calls import checked
from jaxtest.checks import Values
from jaxtest.numerics import deviance, finite_or_zero, log, log_ratio, power_deviance, real
from jaxtest.symbol_sums import symbol_sum


@checked
def entropy(p: Values) -> Array:
    """H(p) = -Σ p log p (thesis, 3.12).

    Args:
        p: A law [..., |A|].

    Returns:
        The entropy [...], from 0 to log |A|.

    Raises:
        ValueError: If `p` is not a law.

    Examples:
        >>> round(float(entropy([0.5, 0.5, 0.0])), 4)
        0.6931
    """
    p = real(p)
    return symbol_sum(lambda p: p * -finite_or_zero(log(p)), p)


@checked
def kl(p: Values, q: Values) -> Array:
    """D(p‖q) = Σ p log(p/q), the Kullback-Leibler divergence (thesis, 2.9).

    It is computed as Σ [p log(p/q) - p + q], so its gradient is that of this sum.

    Args:
        p: A law [..., |A|].
        q: A law [..., |A|] on the same alphabet.

    Returns:
        The divergence [...], which is infinite where `q` lacks a symbol of `p`.

    Raises:
        ValueError: If `p` or `q` is not a law, or their alphabets differ.

    Examples:
        >>> round(float(kl([0.8, 0.2], [0.4, 0.6])), 4)
        0.3348
    """
    p = real(p)
    q = real(q)
    return symbol_sum(deviance, p, q, p - q)


@checked
def total_variation(p: Values, q: Values) -> Array:
    """½ Σ |p - q|, the total variation distance (thesis, 3.6).

    Args:
        p: A law [..., |A|].
        q: A law [..., |A|] on the same alphabet.

    Returns:
        The distance [...], from 0 to 1.

    Raises:
        ValueError: If `p` or `q` is not a law, or their alphabets differ.

    Examples:
        >>> round(float(total_variation([0.8, 0.2], [0.4, 0.6])), 4)
        0.4
    """
    return jnp.abs(real(p) - real(q)).sum(axis=-1) / 2


def _log_weights(p: Array, q: Array, s: Array) -> Array:
    """log(p^(1-s) q^s), where a zero to the power 0 is 1."""
    log_p = log(p)
    log_q = log(q)
    value = (1 - s) * finite_or_zero(log_p) + s * finite_or_zero(log_q)
    vanishes = (jnp.isinf(log_p) & (s < 1)) | (jnp.isinf(log_q) & (s > 0))
    diverges = (jnp.isinf(log_p) & (s > 1)) | (jnp.isinf(log_q) & (s < 0))
    return jnp.where(vanishes, -jnp.inf, jnp.where(diverges, jnp.inf, value))


@checked
def renyi(p: Values, q: Values, order: Values) -> Array:
    """The Rényi divergence log(Σ p^α q^(1-α)) / (α - 1).

    Order 1 is `kl`. Order K/(1 + K) is the best miss exponent with Kn training samples.

    Args:
        p: A law [..., |A|].
        q: A law [..., |A|] on the same alphabet.
        order: α [...], from 0 to ∞.

    Returns:
        The divergence [...], which may be infinite.

    Raises:
        ValueError: If `p` or `q` is not a law, their alphabets differ, or `order` is negative or NaN.

    Examples:
        >>> round(float(renyi([0.8, 0.2], [0.4, 0.6], 2.0)), 4)  # log(0.8² / 0.4 + 0.2² / 0.6)
        0.5108
    """
    p = real(p)
    q = real(q)
    order = real(order)
    alpha = jnp.where(jnp.isinf(order), 2, order)
    scale = jnp.where(alpha == 1, 1, alpha - 1)
    # Close laws: Σ p^α q^(1-α) = 1 + α(α - 1) Σ power_deviance.
    divergence = power_deviance(p, q, p - q, alpha[..., None] - 1).sum(axis=-1)
    excess = alpha * (alpha - 1) * finite_or_zero(divergence)
    close = jnp.isfinite(divergence) & (jnp.abs(excess) < 0.5)
    weights = jnp.where(p > 0, _log_weights(q, p, alpha[..., None]), -jnp.inf)
    value = jnp.where(close, jnp.log1p(jnp.where(close, excess, 0)), jax.nn.logsumexp(weights, axis=-1)) / scale
    value = jnp.where(jnp.isinf(order), log_ratio(p, q, p - q).max(axis=-1), jnp.abs(value))
    return jnp.where((order == 1) | jnp.isnan(divergence), divergence, value)


@checked
def tilt(p0: Values, p1: Values, s: Values) -> Array:
    """The law proportional to p0^(1-s) p1^s, which runs from p0 to p1 (thesis, 2.33).

    Args:
        p0: The law [..., |A|] at s = 0.
        p1: The law [..., |A|] at s = 1.
        s: The weight [...] of `p1`, which may lie outside [0, 1].

    Returns:
        The law [..., |A|], with the labels of `p0` or `p1` if they have any. It is NaN where no such law exists, as
        between disjoint supports.

    Raises:
        ValueError: If `p0` or `p1` is not a law, their alphabets differ, or `s` is NaN.

    Examples:
        >>> [round(p, 4) for p in tilt([0.8, 0.2], [0.2, 0.8], 0.5).tolist()]
        [0.5, 0.5]
    """
    return jax.nn.softmax(_log_weights(real(p0), real(p1), real(s)[..., None]), axis=-1)


def pooling_loss(a: Array, a_total: Array, b: Array, b_total: Array, gap: Array) -> Array:
    """The log-likelihood that two samples lose by sharing one law, given gap = a b_total - b a_total."""

    def loss(a: Array, a_total: Array, b: Array, b_total: Array, gap: Array, scale: Array) -> Array:
        pooled = (a + b) * scale
        excess = gap * scale
        return deviance(a, pooled * a_total, excess) + deviance(b, pooled * b_total, -excess)

    return symbol_sum(loss, a, a_total, b, b_total, gap, 1 / (a_total + b_total))


@checked
def jensen_shannon(p: Values, q: Values, ratio: Values) -> Array:
    """K D(p‖m) + D(q‖m) with m = (K p + q) / (1 + K), the generalised Jensen-Shannon divergence.

    This is the limit of `stats.gutman` when the training data follows p and is K times as long as the test data, which
    follows q (thesis, 3.13). It rises to D(q‖p) at K = ∞.

    Args:
        p: A law [..., |A|].
        q: A law [..., |A|] on the same alphabet.
        ratio: K [...], from 0 to ∞.

    Returns:
        The divergence [...].

    Raises:
        ValueError: If `p` or `q` is not a law, their alphabets differ, or `ratio` is negative or NaN.

    Examples:
        >>> round(float(jensen_shannon([0.8, 0.2], [0.4, 0.6], 1.0)), 4)
        0.1726
    """
    p = real(p)
    q = real(q)
    ratio = real(ratio)
    k = finite_or_zero(ratio)[..., None]
    return jnp.where(jnp.isinf(ratio), kl(q, p), pooling_loss(k * p, k, q, jnp.ones_like(k), k * (p - q)))
