"""`Markov`: a law with memory, which stands wherever a law of independent symbols does."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from jaxtest.checks import MAX_SAMPLES, Values, as_count, as_law, as_numbers, is_traced
from jaxtest.labels import align, alphabet_of, labelled, read_square, rounding_of, shown

MAX_STATES = 1000
MAX_STEPS = 10**7  # transitions in a sample


def _closed_classes(matrix: np.ndarray) -> list[np.ndarray]:
    """The sets of states that all reach each other, and no other."""
    count, classes = connected_components(matrix > 0, connection="strong")
    origins, ends = np.nonzero(matrix)
    left = set(classes[origins[classes[origins] != classes[ends]]])
    return [np.flatnonzero(classes == each) for each in range(count) if each not in left]


def _stationary(matrix: np.ndarray) -> np.ndarray:
    """Of an irreducible chain, by Grassmann, Taksar and Heyman (1985). It never subtracts, so nothing cancels."""
    reduced = matrix.copy()
    for last in range(len(matrix) - 1, 0, -1):
        reduced[:last, last] /= reduced[last, :last].sum()
        reduced[:last, :last] += np.outer(reduced[:last, last], reduced[last, :last])
    law = np.ones(len(matrix))
    for state in range(1, len(matrix)):
        law[state] = law[:state] @ reduced[:state, state]
        law[: state + 1] /= law[: state + 1].sum()
    return law


def _states(matrix: np.ndarray) -> Sequence[Hashable]:
    """The labels of the states, or else their numbers."""
    alphabet = alphabet_of(matrix)
    return alphabet.labels if alphabet else range(len(matrix))


def _as_matrix(matrix: Values) -> np.ndarray:
    """A checked transition matrix, with its labels and rounding."""
    if is_traced(matrix):
        raise ValueError("the matrix of a Markov chain must be concrete: make the chain outside jit and vmap")
    given = read_square("matrix", matrix)
    shape = as_numbers("matrix", given).shape
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"the matrix of a Markov chain must be square, from row to column, but has shape {shape}")
    as_count("the number of states", shape[0], least=1, limit=MAX_STATES)
    rows = [as_law(f"row {state!r} of the matrix", row) for state, row in zip(_states(given), given, strict=True)]
    laws = np.array(rows)
    laws.flags.writeable = False
    return labelled(laws, alphabet_of(given), max(map(rounding_of, rows)))


@dataclass(frozen=True, init=False, eq=False)
class Markov:
    """A Markov chain, as the law of a sample. Each sample is a run of its own, and n is its number of transitions.

    A rule then gets transition counts [|A|, |A|], from row to column, and for a law that it names the `matrix`.
    `jaxtest.markov` has statistics of those, and `markov.on_symbols` gives a rule the counts of the symbols instead.

    Args:
        matrix: [|A|, |A|], whose row i is the law of the state after i. It has up to 1,000 states, and may be a frame
            or a dict of dicts that labels them. A dict, here or as `start`, may leave out entries that are 0.
        start: the law of the first state, [|A|]. By default it is the stationary law.

    Attributes:
        stationary: the law that the chain keeps, or None if there are several.

    Raises:
        ValueError: if the matrix is not square, a row or `start` is no law, or there is neither a `start` nor a
            single stationary law.

    Examples:
        >>> Markov([[0.9, 0.1], [0.3, 0.7]]).start.round(6).tolist()
        [0.75, 0.25]
    """

    matrix: np.ndarray
    start: np.ndarray
    stationary: np.ndarray | None

    def __init__(self, matrix: Values, start: Values | None = None) -> None:
        matrix = _as_matrix(matrix)
        closed = _closed_classes(np.asarray(matrix))
        stationary = None
        if len(closed) == 1:
            law = np.zeros(len(matrix))
            law[closed[0]] = _stationary(np.asarray(matrix)[np.ix_(closed[0], closed[0])])
            law.flags.writeable = False
            stationary = labelled(law, alphabet_of(matrix), rounding_of(matrix))
        elif start is None:
            first, second = (shown(_states(matrix)[place] for place in each) for each in closed[:2])
            raise ValueError(
                f"the chain has no unique stationary law: it never leaves the states {first}, nor {second}. "
                "Give it a start, the law of its first state"
            )
        if isinstance(start, Mapping) and alphabet_of(matrix):
            start = dict.fromkeys(_states(matrix), 0) | dict(start)
        if start is not None:
            start = align({"the matrix": matrix[0], "start": as_law("start", start)})["start"]
            if len(start) != len(matrix):
                raise ValueError(f"start must be a law on the matrix's {len(matrix)} states, but has {len(start)}")
            matrix = labelled(np.asarray(matrix), alphabet_of(start), rounding_of(matrix))
        vars(self).update(matrix=matrix, start=stationary if start is None else start, stationary=stationary)

    def __len__(self) -> int:
        """The number of states."""
        return len(self.matrix)

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The label of each state, in order, or None if they came without."""
        return getattr(self.matrix, "labels", None)

    def tobytes(self) -> bytes:
        """Its numbers, as an array gives its own."""
        return self.matrix.tobytes() + self.start.tobytes()


type Law = np.ndarray | Markov


def array_of(law: Law | None) -> Any:
    """What a statistic that names this law gets."""
    return law.matrix if isinstance(law, Markov) else law


def longest_sample(law: Law) -> int:
    """The limit on n."""
    return MAX_STEPS if isinstance(law, Markov) else MAX_SAMPLES


@dataclass(frozen=True)
class OnSymbols:
    """What `markov.on_symbols` returns: a mark for the engine, around a statistic of symbol counts."""

    statistic: Callable[..., Any]
