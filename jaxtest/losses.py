"""The log-likelihoods that statistics of symbols and of transitions are both made from. Each sums over the last axis.

An empty sample is an ordinary case for a loss, as a row of transition counts can be empty.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxtest.divergences import pooling_loss
from jaxtest.numerics import cross, deviance, log_gamma_remainder, log_ratio, real, residual, rough_deviance, total
from jaxtest.symbol_sums import symbol_sum

TRACE = 1e-20  # keeps a float32 off 0, and is lost in any count


def sample_size(counts: Array, *others: Array) -> Array:
    """The sample size [..., 1], and NaN if this or any of the `others` cannot be a sample."""
    size = real(total(counts))
    for each in counts, *others:
        size = jnp.where(total(each) > 0, size, jnp.nan)
    return size


class Pair(NamedTuple):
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


def paired(
    a: Array,
    b: Array,
    add_a: Array | float | None = None,
    add_b: Array | float | None = None,
    *,
    may_be_empty: bool = False,
) -> Pair:
    """Two samples side by side, with pseudo-counts added to either: one for all symbols, or one for each."""
    gap = cross(a, total(b), b, total(a))
    a_size, b_size = (real(total(each)) if may_be_empty else sample_size(each) for each in (a, b))
    a = real(a)
    b = real(b)
    if add_a is not None:
        added, change = _added(add_a, b, b_size)
        gap = gap + change
        a = a + add_a
        a_size = a_size + added
    if add_b is not None:
        added, change = _added(add_b, a, a_size)
        gap = gap - change
        b = b + add_b
        b_size = b_size + added
    return Pair(a, a_size, b, b_size, gap)


def _added(pseudocounts: Array | float, other: Array, other_size: Array) -> tuple[Array | float, Array]:
    """What `pseudocounts` add to a sample's size, and to its gap from the `other` sample."""
    if jnp.shape(pseudocounts)[-1:] in ((), (1,)):
        symbols = other.shape[-1]
        return pseudocounts * symbols, pseudocounts * (other_size - other * symbols)
    per_symbol = real(pseudocounts)
    added = total(per_symbol)
    return added, cross(per_symbol, other_size, other, added)


def fit_loss(x: Array, law: Array) -> Array:
    """The log-likelihood that a sample loses under `law`, beside its own type: n D(qx‖law)."""
    return symbol_sum(deviance, real(x), real(total(x)) * real(law), residual(x, law))


def two_sample_loss(a: Array, b: Array) -> Array:
    """The log-likelihood that two samples lose by sharing one law."""
    pair = paired(a, b, may_be_empty=True)
    return pooling_loss(*pair._replace(b_size=jnp.where(pair.a_size + pair.b_size > 0, pair.b_size, 1)))


def two_sample_loss_at_most(a: Array, b: Array) -> Array:
    """A thousandth over `two_sample_loss`, and several times quicker, since it is in float32."""
    b_size = total(b).astype(jnp.float32)
    a = a.astype(jnp.int32)  # as the engine keeps counts, so that XLA skips float64 altogether
    b = b.astype(jnp.int32)
    a_size = a.sum(axis=-1, keepdims=True, dtype=jnp.int32).astype(jnp.float32)
    a = a.astype(jnp.float32)
    b = b.astype(jnp.float32)
    sizes = a_size + b_size
    pooled = (a + b) * (1 / (sizes + TRACE))
    terms = rough_deviance(a, pooled * a_size + TRACE) + rough_deviance(b, pooled * b_size + TRACE)
    # A term errs by 2⁻¹² of itself, by some roundings of its gap, and by the square of its expected count's rounding.
    # A squared gap is at most twice the term times a count of `a`, which turns the second into a part of `a_size`.
    room = 2**-10 + a.shape[-1] * 2**-23  # the latter for the additions
    return terms.sum(axis=-1) * (1 + room) + (2**-28 * a_size + 2**-42 * sizes)[..., 0]


def surprise(x: Array, train: Array, prior: Array | float) -> Array:
    """-log P(x | train) under a Dirichlet prior, less a term of `x` alone, which all classes share.

    By Stirling's formula, the large terms of -log P are that one and n times Gutman's statistic.
    """
    pair = paired(x, train, None, prior, may_be_empty=True)
    rest = log_gamma_remainder
    sizes = rest(pair.a_size + pair.b_size) - rest(pair.b_size)
    of_symbols = symbol_sum(lambda a, b: rest(a + b) - rest(b), pair.a, pair.b)
    return pooling_loss(*pair) - of_symbols + sizes[..., 0]
