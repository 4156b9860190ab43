"""Learning a small basis that keeps most of the divergence of every alternative in a family."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy import optax

from jaxtest.checks import as_count
from jaxtest.divergences import kl
from jaxtest.features import MAX_FEATURES, as_hypotheses, check_size, log_ratios_on_support
from jaxtest.labels import align, alphabet_of, labelled
from jaxtest.mismatched.fit import fit_mismatched
from jaxtest.mismatched.newton import OptimizerState
from jaxtest.numerics import in_float64

STARTS = 4
LEARNING_RATE = 0.1  # for features of unit variance
ADAM_B2 = 0.99  # Adam's usual 0.999 averages over more steps than a run has
# The temperature of the soft minimum of the log shares falls geometrically from the first to the last.
FIRST_TEMPERATURE = 0.3
LAST_TEMPERATURE = 0.003
LEAST_SHARE = 1e-6  # added to each share, to keep its log finite
LEAST_DIVERGENCE = 1e-24  # a law nearer than this differs from p0 only by rounding
LOG_RATIO_OF_ZERO = -5  # in the starts, a finite stand-in for log(0 / p0)
MAX_STEPS = 10**7


class _Ascent(NamedTuple):
    """The state of one run of Adam. A law's share is the part of its divergence that the features keep."""

    features: Array  # [d, |A|]: the present ones
    optimizer_state: OptimizerState
    best_share: Array  # the highest that the smallest share has been
    best_features: Array  # [d, |A|]: those that had it


class _Best(NamedTuple):
    """The best features [d, |A|] of one run, and their smallest share."""

    share: Array
    features: Array


def learn_features(p0: Any, alternatives: Any, d: int, *, steps: int = 400, seed: int = 0) -> np.ndarray:
    """Features [d, |A|] that maximise min_j D^MM(p_j ‖ p0) / D(p_j ‖ p0) over the laws p_j in `alternatives` [m, |A|].

    Adam follows the envelope gradient of a soft minimum for `steps` steps from each of a few starts: the leading
    principal components of the log ratios, their mean, and random mixtures. The best basis met is returned. The
    problem is not concave, so a better one may exist. An alternative equal to p0 has nothing to keep, and is ignored.

    Args:
        p0: The law [|A|] of the null hypothesis.
        alternatives: The laws [m, |A|] whose divergence from p0 is to be kept.
        d: The number of features.
        steps: The number of Adam's steps from each start.
        seed: The seed of the random starts.

    Returns:
        The features [d, |A|], in float64. They carry the labels of p0's symbols, if it has any.

    Raises:
        ValueError: If a law or a number is invalid, an alternative has a symbol that p0 lacks, or all equal p0.

    Examples:
        For one alternative, its log ratio to p0 keeps all of the divergence:

        >>> p0 = [1 / 3, 1 / 3, 1 / 3]
        >>> p1 = [0.1, 0.2, 0.7]
        >>> features = learn_features(p0, [p1], d=1, steps=1)
        >>> print(f"{abs(np.corrcoef(features[0], np.log(p1))[0, 1]):.3f}")
        1.000
    """
    given = align({"p0": p0, "alternatives": alternatives})
    null, laws = as_hypotheses(**given)
    d = as_count("d", d, least=1, limit=MAX_FEATURES)
    check_size(d, len(null))
    steps = as_count("steps", steps, least=1, limit=MAX_STEPS)
    rng = np.random.default_rng(as_count("seed", seed, least=0, limit=np.inf))
    for index, symbol in np.argwhere((laws > 0) & (null == 0))[:1]:
        raise ValueError(f"alternatives[{index}] has symbol {symbol}, which p0 lacks, so its divergence is infinite")
    with in_float64():
        divergences = np.asarray(kl(laws, null))
        distinct = divergences > LEAST_DIVERGENCE
        if not distinct.any():
            raise ValueError("every law in alternatives equals p0, so there is no divergence to keep")
        laws = laws[distinct]
        divergences = divergences[distinct]
        runs = [_climb(start, null, laws, divergences, steps) for start in _starts(null, laws, d, rng)]
        best = np.array(max(runs, key=lambda run: float(run.share)).features)
    return labelled(best, alphabet_of(given["p0"]))


def _starts(p0: np.ndarray, laws: np.ndarray, d: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Bases within the span of the log ratios, all of which a basis would need in order to lose nothing."""
    positive = np.where(laws > 0, laws, np.exp(LOG_RATIO_OF_ZERO) * p0)
    ratios = log_ratios_on_support(positive, p0)
    weights = (p0 + laws.mean(axis=0)) / 2
    ratios = _standardise(ratios, weights)
    components = np.linalg.svd(ratios * np.sqrt(weights), full_matrices=False)[0].T[:d]
    leading = np.vstack([components, np.zeros((d - len(components), len(laws)))])
    # A share of 0 has no gradient, so Adam cannot raise it. The mean log ratio tends to give every law some share.
    with_mean = np.vstack([np.ones(len(laws)), leading[:-1]])
    mixtures = [leading, with_mean, *rng.normal(size=(STARTS - 2, d, len(laws)))]
    return [_standardise(mixture @ ratios, weights) for mixture in mixtures]


def _standardise(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = rows - (rows @ weights)[:, None]
    deviation = np.sqrt(centred**2 @ weights)
    return centred / np.where(deviation > 0, deviation, 1)[:, None]


@functools.partial(jax.jit, static_argnames="steps")
def _climb(start: Array, p0: Array, laws: Array, divergences: Array, steps: int) -> _Best:
    """Runs Adam from the features `start`, to raise the smallest share."""
    optimizer = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, steps), b2=ADAM_B2)

    def loss(features: Array, temperature: Array) -> tuple[Array, Array]:
        shares = fit_mismatched(laws, p0, features).value / divergences
        soft_maximum = temperature * jax.nn.logsumexp(-jnp.log(shares + LEAST_SHARE) / temperature)
        return soft_maximum, shares.min()

    def step(ascent: _Ascent, temperature: Any) -> tuple[_Ascent, None]:
        features, state, best_share, best_features = ascent
        gradient, share = jax.grad(loss, has_aux=True)(features, temperature)
        updates, state = optimizer.update(gradient, state)
        better = share > best_share
        best_share = jnp.where(better, share, best_share)
        best_features = jnp.where(better, features, best_features)
        return _Ascent(features + updates, state, best_share, best_features), None

    ascent = _Ascent(start, optimizer.init(start), best_share=jnp.array(-1.0), best_features=start)
    ascent, _ = lax.scan(step, ascent, np.geomspace(FIRST_TEMPERATURE, LAST_TEMPERATURE, steps))
    return _Best(ascent.best_share, ascent.best_features)
