"""Learning a small basis that keeps most of the divergence of every alternative in a family."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy import optax

from jaxtest.checks import as_count
from jaxtest.divergences import kl
from jaxtest.features import MAX_FEATURES, as_hypotheses, check_size
from jaxtest.labels import align, alphabet_of, labelled
from jaxtest.mismatched.fit import fit_mismatched

STARTS = 4
LEARNING_RATE = 0.1  # for features of unit variance
WARMEST, COLDEST = 0.3, 0.003  # temperatures of the soft minimum of the log shares


def learn_features(p0: Any, alternatives: Any, d: int, *, steps: int = 400, seed: int = 0) -> np.ndarray:
    """Features [d, |A|] that maximise min_j D^MM(p_j ‖ p0) / D(p_j ‖ p0) over the laws p_j in `alternatives` [m, |A|].

    Adam follows the envelope gradient of a soft minimum for `steps` steps from each of a few starts: the leading
    principal components of the log ratios, their mean, and random mixtures. The best basis met is returned. The
    problem is not concave, so a better one may exist. An alternative equal to p0 has nothing to keep, and is ignored.
    """
    given = align({"p0": p0, "alternatives": alternatives})
    null, laws = as_hypotheses(**given)
    d = as_count("d", d, least=1, limit=MAX_FEATURES)
    check_size(d, len(null))
    steps = as_count("steps", steps, least=1, limit=10**7)
    rng = np.random.default_rng(as_count("seed", seed, least=0, limit=np.inf))
    for index, symbol in np.argwhere((laws > 0) & (null == 0))[:1]:
        raise ValueError(f"alternatives[{index}] has symbol {symbol}, which p0 lacks, so its divergence is infinite")
    with jax.enable_x64(True):
        divergences = np.asarray(kl(laws, null))
        distinct = divergences > 1e-24  # further from p0 than rounding
        if not distinct.any():
            raise ValueError("every law in alternatives equals p0, so there is no divergence to keep")
        laws, divergences = laws[distinct], divergences[distinct]
        runs = [_climb(start, null, laws, divergences, steps) for start in _starts(null, laws, d, rng)]
        best = np.array(max(runs, key=lambda run: float(run[0]))[1])
    return labelled(best, alphabet_of(given["p0"]))


def _starts(p0: np.ndarray, laws: np.ndarray, d: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Bases within the span of the log ratios, all of which a basis would need in order to lose nothing."""
    floor = np.where(laws > 0, laws, np.exp(-5) * p0)  # a finite stand-in for log 0
    ratios = np.log(np.where(p0 > 0, floor, 1)) - np.log(np.where(p0 > 0, p0, 1))
    weights = (p0 + laws.mean(axis=0)) / 2
    ratios = _standardise(ratios, weights)
    components = np.linalg.svd(ratios * np.sqrt(weights), full_matrices=False)[0].T[:d]
    leading = np.vstack([components, np.zeros((d - len(components), len(laws)))])
    # A law that the features cannot see is a valley that no climb crosses. The mean ratio tends to see them all.
    with_mean = np.vstack([np.ones(len(laws)), leading[:-1]])
    mixtures = [leading, with_mean, *rng.normal(size=(STARTS - 2, d, len(laws)))]
    return [_standardise(mixture @ ratios, weights) for mixture in mixtures]


def _standardise(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = rows - (rows @ weights)[:, None]
    spread = np.sqrt(centred**2 @ weights)
    return centred / np.where(spread > 0, spread, 1)[:, None]


@functools.partial(jax.jit, static_argnames="steps")
def _climb(start: Array, p0: Array, laws: Array, divergences: Array, steps: int) -> tuple[Array, Array]:
    """The best worst-case share on the way from `start`, and the features that had it."""
    optimizer = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, steps), b2=0.99)

    def loss(features: Array, temperature: Array) -> tuple[Array, Array]:
        shares = fit_mismatched(laws, p0, features).value / divergences
        return temperature * jax.nn.logsumexp(-jnp.log(shares + 1e-6) / temperature), shares.min()

    def step(carry: Any, temperature: Any) -> tuple[Any, None]:
        features, state, best_share, best = carry
        gradient, share = jax.grad(loss, has_aux=True)(features, temperature)
        updates, state = optimizer.update(gradient, state)
        better = share > best_share
        best_share, best = jnp.where(better, share, best_share), jnp.where(better, features, best)
        return (features + updates, state, best_share, best), None

    carry = (start, optimizer.init(start), jnp.array(-1.0), start)
    return lax.scan(step, carry, np.geomspace(WARMEST, COLDEST, steps))[0][2:]
