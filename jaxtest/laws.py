"""Families of laws on the symbols 0, ..., size - 1, as NumPy float64 vectors."""

from collections.abc import Sequence

import numpy as np

from jaxtest.checks import FLOAT64_ROUNDING, MAX_SYMBOLS, Values, as_count, as_meant, as_numbers, check_weights
from jaxtest.labels import alphabet_of, labelled, read

__all__ = ["dirichlet", "from_weights", "geometric", "two_level", "uniform", "zipf"]


def _symbols(size: int) -> np.ndarray:
    return np.arange(as_count("size", size, least=1, limit=MAX_SYMBOLS))


def _from_logs(name: str, value: float, logs: np.ndarray) -> np.ndarray:
    if not np.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    weights = value * logs
    return from_weights(np.exp(weights - weights.max()))


def from_weights(weights: Values) -> np.ndarray:
    """The law proportional to non-negative `weights`, such as counts or percentages.

    Labelled weights give a law that keeps their `labels`. Several in a list are matched by label, and one that lacks a
    label has a weight of 0 there. Weights in float32 are read as the short decimals that they stand for, if any.

    Args:
        weights: Weights [..., |A|], with or without labels.

    Returns:
        The laws [..., |A|]: each row of weights over its sum.

    Raises:
        ValueError: If a weight is negative or not finite, a row is all 0, or the labels of the rows do not match.

    Examples:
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
    """The uniform law, with p(k) = 1 / size.

    Args:
        size: The number of symbols, from 1 to 1,000,000.

    Returns:
        The law [size].

    Raises:
        ValueError: If `size` is not a whole number in its range.

    Examples:
        >>> uniform(4).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """
    return from_weights(np.ones_like(_symbols(size)))


def zipf(size: int, exponent: float = 1.0) -> np.ndarray:
    """Zipf's law, with p(k) ∝ (k + 1)^-exponent.

    Args:
        size: The number of symbols, from 1 to 1,000,000.
        exponent: How fast the probabilities fall. At 0 the law is uniform.

    Returns:
        The law [size].

    Raises:
        ValueError: If `size` is not a whole number in its range, or `exponent` is not finite.

    Examples:
        >>> zipf(3).round(4).tolist()  # 6, 3 and 2 elevenths
        [0.5455, 0.2727, 0.1818]
    """
    return _from_logs("exponent", exponent, -np.log1p(_symbols(size)))


def geometric(size: int, ratio: float = 0.5) -> np.ndarray:
    """The geometric law cut to `size` symbols, with p(k) ∝ ratio^k.

    Args:
        size: The number of symbols, from 1 to 1,000,000.
        ratio: Each probability over the one before it. It may be above 1.

    Returns:
        The law [size].

    Raises:
        ValueError: If `size` is not a whole number in its range, or `ratio` is not positive and finite.

    Examples:
        >>> geometric(3).round(4).tolist()  # 4, 2 and 1 sevenths
        [0.5714, 0.2857, 0.1429]
    """
    if not ratio > 0:
        raise ValueError(f"ratio must be positive, not {ratio}")
    return _from_logs("ratio", np.log(ratio), _symbols(size))


def two_level(size: int, shortfall: float, heavy_share: float = 0.5) -> np.ndarray:
    """A law with heavy symbols and then light ones: the hardest kind to tell from the uniform law at its distance.

    A light symbol has (1 - `shortfall`) / size, and the heavy ones share the rest. The total variation from the uniform
    law is `shortfall` times the light symbols' share of the alphabet.

    Args:
        size: The number of symbols, from 1 to 1,000,000.
        shortfall: From 0, for the uniform law, to 1, for the uniform law on the heavy symbols.
        heavy_share: Their part of the alphabet, above 0 and at most 1. It is rounded to one or more whole symbols.

    Returns:
        The law [size].

    Raises:
        ValueError: If an argument is out of its range.

    Examples:
        >>> two_level(4, 0.2).round(4).tolist()
        [0.3, 0.3, 0.2, 0.2]
    """
    symbols = _symbols(size)
    if not 0 <= shortfall <= 1:
        raise ValueError(f"shortfall must be from 0 to 1, not {shortfall}")
    if not 0 < heavy_share <= 1:
        raise ValueError(f"heavy_share must be above 0 and at most 1, not {heavy_share}")
    heavy = max(round(heavy_share * len(symbols)), 1)
    return (1 - shortfall) / len(symbols) + (symbols < heavy) * (shortfall / heavy)


def dirichlet(size: int, concentration: float = 1.0, seed: int | Sequence[int] = 0) -> np.ndarray:
    """A random law from Dirichlet's distribution, whose density is ∝ Π p(k)^(concentration - 1).

    Args:
        size: The number of symbols, from 1 to 1,000,000.
        concentration: At 1 the law is drawn uniformly from the simplex. Larger values give flatter laws.
        seed: A non-negative integer, or a list of them, for NumPy's generator.

    Returns:
        The law [size].

    Raises:
        ValueError: If `size` is not a whole number in its range, `concentration` is not positive and finite, or NumPy
            does not take the seed.

    Examples:
        >>> law = dirichlet(3, seed=1)
        >>> law.shape, round(float(law.sum()), 12)
        ((3,), 1.0)
    """
    if not 0 < concentration < np.inf:
        raise ValueError(f"concentration must be positive and finite, not {concentration}")
    try:
        generator = np.random.default_rng(seed)
    except TypeError, ValueError:
        raise ValueError(f"seed must be a non-negative integer or a list of them, not {seed!r:.80}") from None
    return from_weights(generator.dirichlet(np.full(_symbols(size).size, concentration)))
