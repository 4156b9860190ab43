"""Ready bases for the mismatched test: float64 arrays [d, |A|], with one function of the symbol in each row.

The mismatched divergence depends only on the span of the rows and the constant, so no basis here holds a constant.
The limits on a basis are 1,000 rows, 1e6 symbols and 1e8 entries.
"""

import numpy as np

from jaxtest.checks import MAX_SYMBOLS, Values, as_count, as_law
from jaxtest.labels import align, alphabet_of, labelled, read, unlabelled

__all__ = ["fourier", "indicators", "log_ratios", "polynomial"]

MAX_FEATURES = 1000
MAX_ENTRIES = 10**8


def check_size(rows: int, size: int) -> None:
    """Refuse a basis of `rows` functions on `size` symbols if it is past the limits."""
    if rows > MAX_FEATURES:
        raise ValueError(f"features has {rows} rows; the limit is {MAX_FEATURES}")
    if rows * size > MAX_ENTRIES:
        raise ValueError(f"features has {rows} rows of {size} symbols; the limit is {MAX_ENTRIES:.0e} entries")


def polynomial(size: int, degree: int) -> np.ndarray:
    """The polynomials in the symbol's index k = 0..size-1 of degrees 1 to `degree`.

    The rows span what k, k², ... span, but are orthonormal under the uniform law (Gram's polynomials), because high
    powers differ by less than their rounding. A row of degree `size` or more adds nothing, and is zero.

    Args:
        size: The number of symbols.
        degree: The highest degree.

    Returns:
        The features [degree, size].

    Raises:
        ValueError: If an argument is not a positive whole number, or the basis is past the limits.

    Examples:
        >>> polynomial(3, 2).round(3) + 0
        array([[-1.225,  0.   ,  1.225],
               [ 0.707, -1.414,  0.707]])
    """
    size = as_count("size", size, least=1, limit=MAX_SYMBOLS)
    degree = as_count("degree", degree, least=1, limit=MAX_FEATURES)
    check_size(degree, size)
    position = np.arange(size) - (size - 1) / 2
    rows = np.zeros((degree + 1, size))
    rows[0] = 1
    for k in range(1, min(degree + 1, size)):
        row = position * rows[k - 1]
        for _ in range(2):  # the second pass removes what rounding left of the lower degrees
            row -= (rows[:k] @ row / size) @ rows[:k]
        rows[k] = row / np.sqrt(np.mean(row**2))
    return rows[1:]


def fourier(size: int, order: int) -> np.ndarray:
    """cos(2πjk/size) and sin(2πjk/size) for j = 1..order, in that order: for cyclic symbols.

    Args:
        size: The number of symbols.
        order: The highest frequency j.

    Returns:
        The features [2 order, size].

    Raises:
        ValueError: If an argument is not a positive whole number, or the basis is past the limits.

    Examples:
        >>> fourier(4, 1).round(3) + 0
        array([[ 1.,  0., -1.,  0.],
               [ 0.,  1.,  0., -1.]])
    """
    size = as_count("size", size, least=1, limit=MAX_SYMBOLS)
    order = as_count("order", order, least=1, limit=MAX_FEATURES // 2)
    check_size(2 * order, size)
    steps = np.outer(np.arange(1, order + 1), np.arange(size)) % size
    angle = 2 * np.pi * steps / size
    # sin(π) rounds to 1e-16, and a row of such noise would count as one more function.
    sine = np.where(2 * steps % size == 0, 0.0, np.sin(angle))
    return np.stack([np.cos(angle), sine], axis=1).reshape(2 * order, size)


def indicators(partition: Values) -> np.ndarray:
    """The indicator of each cell of a partition, in the order of the sorted labels.

    With this basis the mismatched test is Hoeffding's test on the cells, with one degree of freedom fewer than there
    are cells. A dict or a Series from symbols to cells gives features that are labelled by those symbols.

    Args:
        partition: The label of each symbol's cell [|A|], all numbers or all text.

    Returns:
        The features [cells, |A|]: 1 where the symbol is in the cell, and 0 elsewhere.

    Raises:
        ValueError: If `partition` is not one such label for each symbol, or the basis is past the limits.

    Examples:
        >>> indicators(["low", "low", "high"])
        array([[0., 0., 1.],
               [1., 1., 0.]])
    """
    partition = read("partition", partition)
    try:
        labels = np.asarray(partition)
        cells, cell_of = np.unique(labels, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise ValueError("partition must hold one cell label for each symbol, all numbers or all text") from error
    if labels.ndim != 1 or labels.size == 0:
        raise ValueError(f"partition must hold one cell label for each symbol, but has shape {labels.shape}")
    check_size(len(cells), len(labels))
    rows = (cell_of == np.arange(len(cells))[:, None]).astype(np.float64)
    return labelled(rows, alphabet_of(partition))


def log_ratios(p0: Values, alternatives: Values) -> np.ndarray:
    """log(p1/p0) for each law p1 in `alternatives`.

    With this basis the mismatched test has the best error exponent against each of them (thesis, 2.34). Every
    alternative must have the zeros that p0 has, and no others; the ratio is set to 1 there.

    Args:
        p0: The law [|A|] under hypothesis 0.
        alternatives: Laws [m, |A|], or one law.

    Returns:
        The features [m, |A|], with the laws' labels if they have any.

    Raises:
        ValueError: If an input is not a law, the alphabets or the zeros differ, or the basis is past the limits.

    Examples:
        >>> log_ratios([0.5, 0.5], [[0.25, 0.75]]).round(3)
        array([[-0.693,  0.405]])
    """
    given = align({"p0": p0, "alternatives": alternatives})
    null, laws = as_hypotheses(**given)
    check_size(*laws.shape)
    for index, symbol in np.argwhere((laws > 0) != (null > 0))[:1]:
        raise ValueError(
            f"only one of p0 and alternatives[{index}] is 0 at symbol {symbol}, so their log ratio is infinite: "
            "give that symbol a small probability"
        )
    return labelled(log_ratios_on_support(laws, null), alphabet_of(given["p0"]))


def log_ratios_on_support(laws: np.ndarray, base: np.ndarray) -> np.ndarray:
    """log(`laws` / `base`), and 0 where `base` is 0."""
    return np.log(np.where(base > 0, laws, 1)) - np.log(np.where(base > 0, base, 1))


def as_hypotheses(p0: Values, alternatives: Values) -> tuple[np.ndarray, np.ndarray]:
    """The law p0 [|A|] and its alternatives [m, |A|], which may be one law, checked and as plain float64."""
    null = unlabelled(as_law("p0", p0))
    size = len(null)
    try:
        rows = np.atleast_2d(alternatives)
    except ValueError as error:
        raise ValueError(f"alternatives must be laws of {size} symbols each, as p0 is") from error
    if rows.ndim != 2 or rows.shape[1] != size or len(rows) == 0:
        raise ValueError(f"alternatives must have shape [m, {size}] to go with p0, not {list(rows.shape)}")
    return null, np.array([as_law(f"alternatives[{index}]", row) for index, row in enumerate(rows)])
