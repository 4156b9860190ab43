"""Rules for `confusion`. Each gives a score for every class, and the largest decides if it reaches the threshold.

`x` is counts [..., |A|] with total n. `train` is counts [M, |A|] and `laws` is [M, |A|], with a row for each class.
The scores have shape [..., M], in nats. Below, h_j is `stats.gutman(x, train[j])`, and L_j the log-likelihood of `x`.

Where those rows are matrices [M, |A|, |A|], `x` is transition counts, and each rule is that for Markov sources.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxtest.calls import checked
from jaxtest.ceilings import with_ceiling
from jaxtest.checks import Values
from jaxtest.losses import fit_loss, sample_size, surprise, two_sample_loss, two_sample_loss_at_most
from jaxtest.numerics import log, real, total

__all__ = ["bayes", "gutman", "likelihood", "none_of_these", "outlier", "sequential", "unnikrishnan", "wald"]


def _least_other(costs: Array) -> Array:
    """For each class, the least cost of any other."""
    ordered = jnp.sort(costs)
    least = ordered[..., :1]
    second = ordered[..., 1:2]
    return jnp.where(costs > least, least, jnp.maximum(costs, second))  # which keeps a NaN


def _by_class(loss: Callable[..., Array], x: Array, stack: Array, *settings: Any) -> Array:
    """`loss` [..., M] between `x` and each row of a stack. For transitions, it is summed over the states."""
    if stack.ndim not in (2, 3):
        raise ValueError(f"train and laws must have a row for each class, but the shape is {stack.shape}")
    losses = loss(jnp.expand_dims(x, -stack.ndim), stack, *settings)
    return losses if stack.ndim == 2 else losses.sum(axis=-1)


def _length(x: Array, stack: Array) -> Array:
    """n [..., 1], and NaN if `x` is empty."""
    return sample_size(x if stack.ndim == 2 else total(x)[..., 0])


def _distances(x: Array, train: Array) -> Array:
    """h_j for each class."""
    return _by_class(two_sample_loss, x, train) / _length(x, train)


def _with_priors(logs: Array, priors: Array | float) -> Array:
    if jnp.shape(priors) not in ((), logs.shape[-1:]):
        raise ValueError(f"priors must have a weight for each of the {logs.shape[-1]} classes, not {jnp.shape(priors)}")
    return logs + log(real(priors))


def _log_likelihood(x: Array, law: Array) -> Array:
    """It is -inf if the law lacks a symbol of `x`."""
    return jnp.where(x == 0, 0, real(x) * log(real(law))).sum(axis=-1)


def _log_posterior(logs: Array) -> Array:
    """The leader's keeps its digits however near 0 it is. Where no class can give the sample, each gets -inf."""
    leads = logs - logs.max(axis=-1, keepdims=True)
    behind = jnp.where(leads == 0, 0, jnp.exp(leads)).sum(axis=-1, keepdims=True)
    level = real(leads == 0).sum(axis=-1, keepdims=True) - 1  # other classes with the same lead
    return jnp.where(logs == -jnp.inf, logs, leads - jnp.log1p(behind + level))


@checked
def _best_of_wald(x: Values, laws: Values, *, priors: Values = 1.0) -> Array:
    """By one product, in which an impossible symbol costs the largest float, since 0 × ∞ would be NaN."""
    largest = jnp.finfo(float).max
    surprises = jnp.minimum(-log(real(laws)), largest).reshape(len(laws), -1)
    ordered = jnp.sort(-_with_priors(-(surprises @ real(x).ravel()), priors))
    lead = ordered[1] - ordered[0]
    return jnp.where(ordered[1] > largest / 2, jnp.inf, lead)


@checked
def _over_sequential(x: Values, train: Values) -> Array:
    return jnp.sort(_by_class(two_sample_loss_at_most, x, train))[..., 1]


@checked
def _over_unnikrishnan(x: Values, train: Values) -> Array:
    return _over_sequential(x, train) / _length(x, train)[..., 0]


@checked
def likelihood(x: Values, laws: Values, *, priors: Values = 1.0) -> Array:
    """The log of each class's posterior probability, where the laws are known.

    Its leader is the likeliest class. A threshold of log 0.99 rejects unless one class is 99% sure, which is Chow's
    (1970) best trade of errors for rejections. With looks it is Baum and Veeravalli's (1994) sequential test.

    Args:
        x: Counts [..., |A|] of the test sample.
        laws: The law [M, |A|] of each class.
        priors: The classes' prior weights [M], in their order or by name. By default they are equal.

    Returns:
        The scores [..., M], which are 0 or less.

    Raises:
        ValueError: If `x` is not counts, a law is none, the alphabets differ, or a weight is not positive.

    Examples:
        >>> [round(p, 4) for p in jnp.exp(likelihood([3, 1], [[0.8, 0.2], [0.5, 0.5]])).tolist()]
        [0.621, 0.379]
    """
    return _log_posterior(_with_priors(_by_class(_log_likelihood, x, laws), priors))


@with_ceiling(_best_of_wald)
@checked
def wald(x: Values, laws: Values, *, priors: Values = 1.0) -> Array:
    """L_j less the largest of the others: with looks, Wald's (1945) sequential probability ratio test.

    For more than two classes it is Armitage's (1950). With two, the test stops once L_1 - L_0 leaves the band between
    minus and plus the threshold, and `priors` shift that band by the log of their ratio.

    Args:
        x: Counts [..., |A|] of the test sample.
        laws: The law [M, |A|] of each class.
        priors: The classes' prior weights [M], whose logs are added to the log-likelihoods.

    Returns:
        The scores [..., M]. A class that cannot give the sample gets -inf.

    Raises:
        ValueError: If `x` is not counts, a law is none, the alphabets differ, or a weight is not positive.

    Examples:
        >>> [round(score, 4) for score in wald([1, 6], [[0.6, 0.4], [0.4, 0.6]]).tolist()]  # 5 log 1.5
        [-2.0273, 2.0273]
    """
    logs = _with_priors(_by_class(_log_likelihood, x, laws), priors)
    return jnp.where(logs == -jnp.inf, logs, logs + _least_other(-logs))


@checked
def bayes(x: Values, train: Values, *, prior: Values = 1.0, priors: Values = 1.0) -> Array:
    """The log of each class's posterior probability, where each law is drawn from a Dirichlet prior.

    For laws that do come from that prior, no rule is better on average. It is `stats.bayes_ratio` for M classes.

    Args:
        x: Counts [..., |A|] of the test sample.
        train: Counts [M, |A|] of each class's training sample.
        prior: The Dirichlet's parameter: one number for all symbols, or one for each [|A|].
        priors: The classes' prior weights [M], in their order or by name. By default they are equal.

    Returns:
        The scores [..., M], which are 0 or less.

    Raises:
        ValueError: If a sample is not counts, the alphabets differ, or `prior` or a weight is not positive.

    Examples:
        >>> [round(p, 4) for p in jnp.exp(bayes([1, 0], [[3, 0], [0, 3]])).tolist()]
        [0.8, 0.2]
    """
    return _log_posterior(_with_priors(-_by_class(surprise, x, train, prior), priors))


@checked
def none_of_these(x: Values, train: Values) -> Array:
    """-h_j: the nearest class, unless even that is too far.

    At the threshold -λ it rejects a sample that Gutman's (1989) two-sample test at λ tells from every class, so it is
    the rule for strangers. Without a threshold it is the generalised likelihood ratio rule.

    Args:
        x: Counts [..., |A|] of the test sample.
        train: Counts [M, |A|] of each class's training sample.

    Returns:
        The scores [..., M], which are 0 or less.

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> [round(score, 4) for score in none_of_these([4, 6], [[8, 2], [3, 7]]).tolist()]
        [-0.1726, -0.011]
    """
    return -_distances(x, train)


@with_ceiling(_over_unnikrishnan)
@checked
def unnikrishnan(x: Values, train: Values) -> Array:
    """The least h_i of the other classes: the nearest class, once all the rest are ruled out (Unnikrishnan, 2015).

    At the threshold λ, every error falls at least as fast as exp(-nλ), whatever the laws.

    Args:
        x: Counts [..., |A|] of the test sample.
        train: Counts [M, |A|] of each class's training sample.

    Returns:
        The scores [..., M].

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> [round(score, 4) for score in unnikrishnan([4, 6], [[8, 2], [3, 7]]).tolist()]
        [0.011, 0.1726]
    """
    return sequential(x, train) / _length(x, train)


@checked
def gutman(x: Values, train: Values, *, radius: Values) -> Array:
    """Gutman's (1989) rule with rejection: the one class within `radius` of the sample. Use it at the threshold 0.

    It rejects if no class is that near, or if several are. So a larger radius can turn a rejection into a decision and
    back, which no threshold can, and the radius has to be bound with `functools.partial`. The score is the less of
    radius - h_j and the least other h_i - radius. The paper gives class 0 the samples that are near none; here, all
    classes are treated alike.

    Args:
        x: Counts [..., |A|] of the test sample.
        train: Counts [M, |A|] of each class's training sample.
        radius: λ, the error exponent that the rule is to have.

    Returns:
        The scores [..., M].

    Raises:
        ValueError: If a sample is not counts, the alphabets differ, or `radius` is NaN.

    Examples:
        >>> [round(score, 4) for score in gutman([4, 6], [[8, 2], [3, 7]], radius=0.1).tolist()]
        [-0.089, 0.0726]
    """
    distances = _distances(x, train)
    return jnp.minimum(radius - distances, _least_other(distances) - radius)


@with_ceiling(_over_sequential)
@checked
def sequential(x: Values, train: Values) -> Array:
    """n times `unnikrishnan`: with looks, sequential classification from training data.

    It goes on until the evidence n h_i against all classes but one has reached the threshold, as in Haghifam, Tan and
    Khisti (2021). That evidence grows with n but stays under N times a divergence, so a threshold can be out of reach.

    Args:
        x: Counts [..., |A|] of the test sample.
        train: Counts [M, |A|] of each class's training sample.

    Returns:
        The scores [..., M].

    Raises:
        ValueError: If a sample is not counts, or the alphabets differ.

    Examples:
        >>> [round(score, 3) for score in sequential([4, 6], [[8, 2], [3, 7]]).tolist()]
        [0.11, 1.726]
    """
    return _least_other(_by_class(two_sample_loss, x, train))


@checked
def outlier(xs: Values) -> Array:
    """The universal outlier test, which knows neither law (Li, Nitinawarat and Veeravalli, 2014).

    Let U_j be Σ D(q_i‖m) over the types of all sequences but j, where m is their mean. The outlier is the j that leaves
    the rest most alike, with the least U_j. Its score is the least U of the others, so that a threshold rejects where
    no sequence stands out, as in Zhou, Wei and Hero (2022).

    Args:
        xs: Counts [M, |A|] of three or more sequences.

    Returns:
        The scores [M].

    Raises:
        ValueError: If `xs` is not counts, or has fewer than three rows.

    Examples:
        >>> int(outlier([[7, 3], [2, 8], [8, 2], [6, 4]]).argmax())
        1
    """
    if xs.ndim < 2 or len(xs) < 3:
        raise ValueError(f"xs must have shape [M, |A|] with M ≥ 3, since of two neither is the odd one, not {xs.shape}")
    pooled = xs.sum(axis=0, dtype=total(xs).dtype)
    # What all the sequences lose by sharing a law is what the rest of them do, and what one loses by joining those.
    together = fit_loss(xs, pooled / jnp.where(total(pooled) > 0, total(pooled), 1)).sum()
    joining = two_sample_loss(xs, pooled - xs).reshape(len(xs), -1).sum(axis=-1)
    return _least_other(together - joining) * (len(xs) / pooled.sum())
