"""What is to be decided: two laws and the sample sizes."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtest.checks import FLOAT64_ROUNDING, MAX_SAMPLES, as_count, as_law
from jaxtest.labels import align, alphabet_of, rounding_of


@dataclass(frozen=True, init=False, eq=False)
class Problem:
    """Decide whether n samples come from `p0` (hypothesis 0) or from `p1`, both of shape [|A|].

    `n_train` is the size of the training sample from each law: one number, or a pair (N0, N1).
    Labelled laws are matched by label, and kept in the order of `p0`.

    >>> Problem([0.8, 0.2], [0.4, 0.6], n=50, n_train=20).n_train
    (20, 20)
    """

    p0: np.ndarray
    p1: np.ndarray
    n: int
    n_train: tuple[int, int]

    def __init__(self, p0: Any, p1: Any, n: Any, n_train: Any = 0) -> None:
        laws = list(align({"p0": as_law("p0", p0), "p1": as_law("p1", p1)}).values())
        if len(laws[0]) != len(laws[1]):
            raise ValueError(f"p0 and p1 must have the same length, but have {len(laws[0])} and {len(laws[1])} symbols")
        for law in laws:
            law.flags.writeable = False
        sizes = list(n_train) if np.ndim(n_train) else [n_train] * 2
        if len(sizes) != 2:
            raise ValueError(f"n_train must be one size or a pair of them, not {n_train!r:.80}")
        vars(self).update(
            p0=laws[0],
            p1=laws[1],
            n=as_count("n", n, least=1, limit=MAX_SAMPLES),
            n_train=tuple(as_count("n_train", size, least=0, limit=MAX_SAMPLES) for size in sizes),
        )

    @property
    def alphabet_size(self) -> int:
        """|A|."""
        return len(self.p0)

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The label of each symbol, in the order of the laws, or None if they came without."""
        alphabet = alphabet_of(self.p0)
        return alphabet.labels if alphabet else None

    @property
    def rounding(self) -> tuple[float, float]:
        """The relative rounding that p0 and p1 arrived with: 2^-24 from float32, and 2^-53 from float64 or if exact."""
        return max(rounding_of(self.p0), FLOAT64_ROUNDING), max(rounding_of(self.p1), FLOAT64_ROUNDING)

    def resized(self, n: Any, n_train: Any) -> Problem:
        """The problem with the same laws, labels and rounding, and these sample sizes."""
        return Problem(self.p0, self.p1, n, n_train)

    def _content(self) -> tuple[Any, ...]:
        content: tuple[Any, ...] = (self.p0.tobytes(), self.p1.tobytes(), self.n, self.n_train)
        if self.labels is None and max(self.rounding) == FLOAT64_ROUNDING:
            return content
        return *content, self.labels, self.rounding

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash(self._content())
