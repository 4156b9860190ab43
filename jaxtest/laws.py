"""Families of laws on the symbols 0, ..., size - 1, as NumPy float64 vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxtest.checks import FLOAT64_ROUNDING, MAX_SYMBOLS, as_count, as_meant, as_numbers, check_weights
from jaxtest.labels import alphabet_of, labelled, read


def _symbols(size: int) -> np.ndarray:
    return np.arange(as_count("size", size, least=1, limit=MAX_SYMBOLS))


def _from_logs(name: str, value: float, logs: np.ndarray) -> np.ndarray:
    if not np.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    weights = value * logs
    return from_weights(np.exp(weights - weights.max()))


def from_weights(weights: Any) -> np.ndarray:
    """The law proportional to non-negative `weights` [..., |A|], such as counts or percentages.

    Labelled weights give a law that keeps their `labels`. Several in a list are matched by label, and one that lacks
    a label has a weight of 0 there. Weights in float32 are read as the short decimals that they stand for, if any.

    >>> from_weights([9, 3, 3, 1]).tolist()
    [0.5625, 0.1875, 0.1875, 0.0625]
    >>> p0, p1 = from_weights([{"no": 3, "yes": 1}, {"yes": 5}])
    >>> p1.labels, p1.tolist()
    (('no', 'yes'), [0.0, 1.0])
    """
    given = read("weights", weights)
    check_weights("weights", as_numbers("weights", given).astype(np.float64))
    array, rounding = as_meant(given, are_laws=False)
    largest = array.max(axis=-1, keepdims=True)
    if not largest.all():
        raise ValueError("weights must not all be 0")
    array = np.ldexp(array, -np.frexp(largest)[1])  # exact, and the sum cannot overflow
    law = array / array.sum(axis=-1, keepdims=True)
    if not rounding and as_meant(law, are_laws=True)[1]:  # counts out of 2^20, say, which only look like float32
        rounding = FLOAT64_ROUNDING
    return labelled(law, alphabet_of(given), rounding)


def uniform(size: int) -> np.ndarray:
    """The law [size] with p(k) = 1 / size."""
    return from_weights(np.ones_like(_symbols(size)))


def zipf(size: int, exponent: float = 1.0) -> np.ndarray:
    """Zipf's law [size], with p(k) ∝ (k + 1)^-exponent."""
    return _from_logs("exponent", exponent, -np.log1p(_symbols(size)))


def geometric(size: int, ratio: float = 0.5) -> np.ndarray:
    """The geometric law cut to [size] symbols, with p(k) ∝ ratio^k."""
    if not ratio > 0:
        raise ValueError(f"ratio must be positive, not {ratio}")
    return _from_logs("ratio", np.log(ratio), _symbols(size))


def dirichlet(size: int, concentration: float = 1.0, seed: int | Sequence[int] = 0) -> np.ndarray:
    """A random law [size], with density ∝ Π p(k)^(concentration - 1): Dirichlet's, and uniform on the simplex at 1."""
    if not 0 < concentration < np.inf:
        raise ValueError(f"concentration must be positive and finite, not {concentration}")
    try:
        generator = np.random.default_rng(seed)
    except TypeError, ValueError:
        raise ValueError(f"seed must be a non-negative integer or a list of them, not {seed!r:.80}") from None
    return from_weights(generator.dirichlet(np.full(_symbols(size).size, concentration)))
