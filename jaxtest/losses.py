"""The log-likelihoods that statistics of symbols and of transitions are both made from. Each sums over the last axis.

An empty sample is an ordinary case for a loss, as a row of transition counts can be empty.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxtest.divergences import pooling_loss
from jaxtest.numerics import cross, deviance, log, log_gamma_remainder, log_ratio, real, residual, total
from jaxtest.symbol_sums import symbol_sum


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
    """A little over `two_sample_loss`. Its terms cancel, but do not depend on the sizes, and so can be looked up."""

    def times_log(count: Array) -> Array:
        return count * log(jnp.maximum(count, 1))

    def pooling(a: Array, b: Array) -> Array:
        return times_log(real(a)) + times_log(real(b)) - times_log(real(a + b))

    a_size, b_size = total(a), total(b)
    # A count's log is under 23, so the terms err by under 512 roundings of the size, and each addition by one more.
    rounding = (512 + a.shape[-1]) * jnp.finfo(float).eps * (a_size + b_size)
    return symbol_sum(pooling, a, b) + (rounding - pooling(a_size, b_size))[..., 0]


def surprise(x: Array, train: Array, prior: Array | float) -> Array:
    """-log P(x | train) under a Dirichlet prior, less a term of `x` alone, which all classes share.

    By Stirling's formula, the large terms of -log P are that one and n times Gutman's statistic.
    """
    pair = paired(x, train, None, prior, may_be_empty=True)
    rest = log_gamma_remainder
    sizes = rest(pair.a_size + pair.b_size) - rest(pair.b_size)
    of_symbols = symbol_sum(lambda a, b: rest(a + b) - rest(b), pair.a, pair.b)
    return pooling_loss(*pair) - of_symbols + sizes[..., 0]
