"""Polynomials in a law, in Bernstein form: f(p) = Σ c_m P(m | p), over the types m of one size.

The multinomial probabilities P(m | p) add up to 1, so f is at most its largest coefficient. The same holds on any
smaller simplex of laws, in that simplex's own coefficients, and those close in on f as it shrinks.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaln

from jaxtest.engine.exact.walks import LOG_ZERO, Types
from jaxtest.problem import Problem

BLOCK = 128  # rounds of de Casteljau's averaging that one matrix product does
# BLAS shares a product of more multiplications among threads, which on a busy machine wait many times as long as they
# work. So larger ones are done in parts, and those with a vector by `einsum`.
ONE_THREAD = 2**18
KEPT_INDICES = 2**25  # in the tables that a basis remembers, over all its edges


def log_sum(logs: np.ndarray) -> float:
    """log Σ exp(`logs`). SciPy's spends longer on its checks than a search here does on its sums."""
    peak = logs.max()
    return float(peak + np.log(np.exp(logs - peak).sum())) if peak > -np.inf else -np.inf


@functools.lru_cache(maxsize=32)
def _averaging(share: float) -> tuple[np.ndarray, np.ndarray]:
    """Binomial weights: [b, a] for b successes in a tries, and [b + a, a] for b successes in `BLOCK` tries."""
    pascal = np.zeros((BLOCK + 1, BLOCK + 1))
    pascal[0, 0] = 1
    for tries in range(BLOCK):
        pascal[:, tries + 1] = (1 - share) * pascal[:, tries] + share * np.roll(pascal[:, tries], 1)
    sliding = np.zeros((2 * BLOCK, BLOCK))
    for start in range(BLOCK):
        sliding[start : start + BLOCK + 1, start] = pascal[:, BLOCK]
    return pascal[:BLOCK, :BLOCK], sliding


def _product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix, on this thread."""
    step = ONE_THREAD // matrix.size
    whole = len(rows) - len(rows) % step
    parts = rows[:whole].reshape(-1, step, len(matrix)) @ matrix
    return np.concatenate([parts.reshape(whole, matrix.shape[1]), rows[whole:] @ matrix])


def de_casteljau(rows: np.ndarray, share: float) -> np.ndarray:
    """Bernstein coefficients [rows, degree + 1] on [0, 1] as those on [0, `share`].

    The a-th is Σ_b Binomial(b; a, share) c_b. That is the first entry after a rounds of averaging neighbours, which
    are done a `BLOCK` at a time. Nothing is subtracted, so a tiny coefficient keeps its digits.
    """
    first, sliding = _averaging(share)
    count, length = rows.shape
    if length <= BLOCK:
        return _product(rows, first[:length, :length])
    blocks = np.pad(rows, ((0, 0), (0, -length % BLOCK))).reshape(count, -1, BLOCK)
    found = []
    while blocks.size:
        found.append(_product(blocks[:, 0], first))
        pairs = np.concatenate([blocks[:, :-1], blocks[:, 1:]], axis=2)
        blocks = _product(pairs.reshape(-1, 2 * BLOCK), sliding).reshape(count, -1, BLOCK)
    return np.concatenate(found, axis=1)[:, :length]


class Basis:
    """The multinomial probabilities of `degree` samples on that many `symbols`.

    Attributes:
        types: all of them, [symbols, size], in the order of `Exact`'s walk.
        log_ways: the log of each one's number of orderings.
        shares: the types over the degree, which are laws.
        corners: the places of those that hold one symbol alone.
    """

    def __init__(self, symbols: int, degree: int) -> None:
        self.symbols = symbols
        self.degree = degree
        self.size = math.comb(degree + symbols - 1, degree)
        self.types = Types(Problem(np.full(symbols, 1 / symbols), n=degree).model, ["x"]).at(np.arange(self.size))["x"]
        self.log_ways = gammaln(degree + 1) - gammaln(self.types + 1).sum(axis=0)
        self.shares = self.types / degree
        self._binomials = [np.arange(degree + 1)]  # C(s + j, j + 1) for j = 0, 1, ...
        for _ in range(symbols - 2):
            self._binomials.append(np.cumsum(self._binomials[-1]))
        self.corners = self.ranks(degree * np.eye(symbols, dtype=int))
        self.places_along = functools.lru_cache(KEPT_INDICES // self.size)(self._places_along)

    def ranks(self, types: np.ndarray) -> np.ndarray:
        """The place of each of `types` [symbols, ...] in the basis, from its partial sums."""
        ranks = np.full(types.shape[1:], self.size - 1)
        partial_sum = np.zeros_like(types[0])
        for counts, binomials in zip(types[:-1], self._binomials, strict=True):
            partial_sum += counts
            ranks -= binomials[partial_sum]
        return ranks

    def log_probabilities(self, law: np.ndarray) -> np.ndarray:
        """log P(m | `law`) for each type m."""
        logs = np.log(law, out=np.full(self.symbols, LOG_ZERO), where=law > 0)
        log_powers = self.degree * np.einsum("a,am->m", logs, self.shares)
        return np.where(log_powers < LOG_ZERO / 2, -np.inf, self.log_ways + log_powers)

    @property
    def lines(self) -> int:
        """How many sets of types differ only in how two given symbols share their counts."""
        return math.comb(self.degree + self.symbols - 2, self.degree)

    def _places_along(self, kept: int, moved: int) -> np.ndarray:
        """Each type's place in an array [lines, degree + 1], whose columns are the count of `moved`."""
        ends = self.types.copy()
        ends[kept] += ends[moved]
        ends[moved] = 0
        line = np.cumsum(self.types[moved] == 0)[self.ranks(ends)] - 1
        return line * (self.degree + 1) + self.types[moved]


class Piece(NamedTuple):
    """A polynomial on the simplex with these `corners` [corner, symbol], by its `coefficients` there."""

    corners: np.ndarray
    coefficients: np.ndarray

    def shrunk(self, basis: Basis, kept: int, moved: int, share: float) -> Piece:
        """The same polynomial, once the corner `moved` lies only that `share` as far from the corner `kept`."""
        places = basis.places_along(kept, moved)
        rows = np.zeros((basis.lines, basis.degree + 1))
        rows.ravel()[places] = self.coefficients
        corners = self.corners.copy()
        corners[moved] = (1 - share) * corners[kept] + share * corners[moved]
        return Piece(corners, de_casteljau(rows, share).ravel()[places])

    def halves(self, basis: Basis) -> tuple[Piece, Piece]:
        """Cut across the longest edge in Hellinger's distance, which magnifies the boundary as the probabilities do."""
        roots = np.sqrt(self.corners)
        lengths = np.square(roots[:, None] - roots).sum(axis=-1)
        first, second = divmod(int(lengths.argmax()), basis.symbols)
        return self.shrunk(basis, first, second, 0.5), self.shrunk(basis, second, first, 0.5)


class Polynomial(NamedTuple):
    """Σ exp(`log_coefficients`[m]) P(m | p), over the types m of a `basis`."""

    basis: Basis
    log_coefficients: np.ndarray

    def log_at(self, law: np.ndarray) -> float:
        """The log of its value."""
        return min(log_sum(self.log_coefficients + self.basis.log_probabilities(law)), 0.0)

    def log_and_mean_type(self, law: np.ndarray) -> tuple[float, np.ndarray]:
        """The log of its value, which must not be 0, and the mean of m / degree over its terms."""
        terms = self.log_coefficients + self.basis.log_probabilities(law)
        total = log_sum(terms)
        return total, np.einsum("am,m->a", self.basis.shares, np.exp(terms - total))
