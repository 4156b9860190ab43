"""Statistics of a Markov source, and the way to its counts from real sequences.

`x`, `train0` and `train1` are transition counts [..., |A|, |A|], from row to column, and n is the total of `x`. `p0`
and `p1` are transition matrices, or `Markov` chains. Each statistic is the one in `stats`, summed over the rows. A row
that was never visited adds nothing, and the first state is not scored. The rules in `jaxtest.rules` take such counts.
"""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxtest import stats
from jaxtest.calls import checked_transitions
from jaxtest.chains import OnSymbols
from jaxtest.checks import Values
from jaxtest.losses import fit_loss, sample_size, surprise, two_sample_loss
from jaxtest.numerics import real, total
from jaxtest.sampling.keyed import sample_transitions
from jaxtest.sequences import count_transitions, fit

__all__ = [
    "bayes_ratio",
    "count_transitions",
    "fit",
    "gutman",
    "hoeffding",
    "likelihood_ratio",
    "on_symbols",
    "sample_transitions",
]


def _flat(matrices: Array) -> Array:
    return matrices.reshape(*matrices.shape[:-2], -1)


def _per_transition(of_rows: Array, *samples: Array) -> Array:
    """A sum over the rows, over the size of the first of the `samples`. It is NaN if any of those is empty."""
    return of_rows.sum(axis=-1) / sample_size(*(total(each)[..., 0] for each in samples))[..., 0]


def on_symbols(statistic: Callable[..., Any]) -> OnSymbols:
    """A statistic or rule of symbol counts, to be evaluated unchanged on a Markov source.

    That shows what it costs to assume independence. It gets the counts [|A|] of the n symbols that follow the first
    state, and for each law that it names the chain's stationary law. With independent symbols the mark changes nothing.

    Args:
        statistic: A function of symbol counts, such as one in `stats`.

    Returns:
        What to pass in its place to `evaluate`, `confusion`, `p_value` or `sample_size`.

    Examples:
        >>> import jaxtest as jt
        >>> sticky = jt.Problem(jt.Markov([[0.9, 0.1], [0.1, 0.9]]), n=40)
        >>> threshold = jt.theory.chi2_threshold(0.05, 40, 1)
        >>> rules = {"g": on_symbols(jt.stats.hoeffding)}
        >>> print(f"{jt.evaluate(sticky, rules, jt.Exact(), thresholds=threshold)['g'].false_alarm[0]:.1f}")
        0.5
    """
    return statistic if isinstance(statistic, OnSymbols) else OnSymbols(statistic)


@checked_transitions
def likelihood_ratio(x: Values, p0: Values, p1: Values) -> Array:
    """(1/n) Σ x log(p1/p0), the log-likelihood ratio of a run given its first state.

    Args:
        x: Transition counts [..., |A|, |A|] of the test sample.
        p0: The transition matrix [..., |A|, |A|] under hypothesis 0.
        p1: The same under hypothesis 1.

    Returns:
        The statistic [...]. A transition that only one chain lacks gives an infinity, and opposite infinities give 0.

    Raises:
        ValueError: If `x` is not a square of counts, a row of `p0` or `p1` is not a law, or their states differ.

    Examples:
        >>> round(float(likelihood_ratio([[6, 1], [1, 2]], [[0.5, 0.5], [0.5, 0.5]], [[0.9, 0.1], [0.2, 0.8]])), 4)
        0.1941
    """
    states = x.shape[-1]  # over which a matrix is one law of the transitions
    return stats.likelihood_ratio(_flat(x), _flat(real(p0)) / states, _flat(real(p1)) / states)


@checked_transitions
def hoeffding(x: Values, p0: Values) -> Array:
    """The divergence of each row's type from that row of `p0`, weighted by the row's share of the transitions.

    2n times it is the G statistic of fit, whose degrees of freedom are `theory.markov_degrees_of_freedom`.

    Args:
        x: Transition counts [..., |A|, |A|] of the test sample.
        p0: The transition matrix [..., |A|, |A|] under hypothesis 0.

    Returns:
        The statistic [...], which is +inf if `x` has a transition that `p0` lacks.

    Raises:
        ValueError: If `x` is not a square of counts, a row of `p0` is not a law, or their states differ.

    Examples:
        >>> round(float(hoeffding([[6, 1], [1, 2]], [[0.5, 0.5], [0.5, 0.5]])), 4)
        0.2151
    """
    return _per_transition(fit_loss(x, p0), x)


@checked_transitions
def gutman(x: Values, train0: Values) -> Array:
    """The log-likelihood that two runs lose by sharing one chain, over n: Gutman's (1989) rule as he gave it.

    Args:
        x: Transition counts [..., |A|, |A|] of the test sample.
        train0: The same of the training sample from class 0.

    Returns:
        The statistic [...], which is finite and not negative.

    Raises:
        ValueError: If a sample is not a square of counts, or their states differ.

    Examples:
        >>> round(float(gutman([[6, 1], [1, 2]], [[2, 3], [3, 2]])), 4)
        0.1673
    """
    return _per_transition(two_sample_loss(x, train0), x, train0)


@checked_transitions
def bayes_ratio(x: Values, train0: Values, train1: Values, *, prior: Values = 1.0) -> Array:
    """(1/n) log P(x | train1) / P(x | train0), with each row of each chain drawn from a Dirichlet prior.

    Args:
        x: Transition counts [..., |A|, |A|] of the test sample.
        train0: The same of the training sample from class 0.
        train1: The same from class 1.
        prior: The Dirichlet's parameter: one number, or one for each transition [|A|, |A|].

    Returns:
        The statistic [...], which is finite.

    Raises:
        ValueError: If a sample is not a square of counts, `prior` is not positive, or their states differ.

    Examples:
        >>> round(float(bayes_ratio([[1, 0], [0, 0]], [[0, 3], [3, 0]], [[3, 0], [0, 0]])), 4)  # log(0.8 / 0.2)
        1.3863
    """
    return _per_transition(surprise(x, train0, prior) - surprise(x, train1, prior), x, train0, train1)
