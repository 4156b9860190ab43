"""Bracketing a polynomial's largest value, by branch and bound.

The piece with the highest bound is cut in two, again and again. A climb from inside it now and then raises the best
value that is attained, and pieces whose bound is under that are dropped.
"""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from jaxtest.engine.worst.alternatives import Alternatives
from jaxtest.engine.worst.polynomials import Basis, Piece, Polynomial

TOLERANCE = 1e-5  # the bracket is narrowed to this share of its value
ROUNDING = 1e-8  # the bound is raised by this share, many times what the coefficients' logs can be off by
UNDERFLOW = 1e-290  # and by this share of the largest coefficient, for those that were too small to keep
ASYMMETRY = 1e-9  # coefficients that differ by less than this share are taken as equal, which `ROUNDING` covers

# A search ends after this much work, counted in coefficients that are read or written, or at this many held at once.
MOST_WORK, MOST_HELD = 2**30, 2**26
FEWEST_CUTS = 128  # are allowed however costly, since a peak at the boundary takes dozens
WORK_PER_CUT = 2**14  # beside that on the coefficients
PRODUCTS_PER_WORK = 2**7  # multiplications in a matrix product that take as long as one coefficient's handling
EXCHANGES = 8  # in the search for a Lagrange multiplier
CLIMB_STEPS = 200
LEAST_ROOT = 1e-9  # of a probability during a climb, so that its log is finite


class Maximum(NamedTuple):
    """The logs of a value that a polynomial has at `law`, and of a bound on all its values."""

    law: np.ndarray
    log_value: float
    log_high: float


def largest_at(polynomial: Polynomial, laws: np.ndarray) -> Maximum:
    """The largest value over a family of `laws` [laws, |A|]."""
    logs = [polynomial.log_at(law) for law in laws]
    return Maximum(laws[np.argmax(logs)], max(logs), max(logs))


def climbed(polynomial: Polynomial, start: np.ndarray, among: Alternatives | None) -> np.ndarray:
    """A local maximum near `start`, which may fall just outside the alternatives.

    The unknowns are √(degree p). A step of 1 in those is about a standard deviation, at the boundary too.
    """
    degree = polynomial.basis.degree

    def law_of(roots: np.ndarray) -> np.ndarray:
        return roots**2 / (roots @ roots)

    def loss(roots: np.ndarray) -> tuple[float, np.ndarray]:
        roots = np.maximum(roots, LEAST_ROOT)
        log_value, mean_type = polynomial.log_and_mean_type(law_of(roots))
        return -log_value, -2 * degree * (mean_type - law_of(roots)) / roots

    roots = np.sqrt(degree * start + 0.01)  # off the boundary, where every slope in these unknowns is 0
    found = minimize(
        loss,
        roots,
        jac=True,
        method="SLSQP",
        bounds=[(LEAST_ROOT, None)] * len(roots),
        constraints={"type": "ineq", "fun": lambda roots: among.excess(law_of(roots))} if among else (),
        options={"ftol": 1e-13, "maxiter": CLIMB_STEPS},
    )
    return law_of(found.x if np.isfinite(found.x @ found.x) else roots)


def _bound(piece: Piece, basis: Basis, among: Alternatives | None) -> float:
    """No law in the piece has a larger value, if it is among the alternatives.

    The distance is convex, so the plane through its excess at the corners is not negative at any alternative. Adding
    any positive multiple of that plane therefore leaves a bound, and a good one cancels the slope at their edge.
    """
    values = piece.coefficients
    corners = among.excess(piece.corners) if among else np.zeros(1)
    if corners.max() < 0:
        return 0.0
    bound = values.max()
    if corners.min() >= 0:
        return bound
    plane = np.einsum("a,am->m", corners, basis.shares)
    near = values.argmax()
    far = np.where(plane >= 0, values, -1).argmax()
    for _ in range(EXCHANGES if plane[near] < 0 else 0):
        multiple = max((values[near] - values[far]) / (plane[far] - plane[near]), 0)
        raised = values + multiple * plane
        top = raised.argmax()
        # The sum may have cancelled, so its rounding is that of its terms.
        bound = min(bound, raised[top] + 2**-40 * multiple * np.abs(corners).max())
        if top in (near, far):
            break
        near, far = (top, far) if plane[top] < 0 else (near, top)
    return bound


def _whole(polynomial: Polynomial, log_scale: float, among: Alternatives | None) -> Piece:
    """The piece to search: all laws, or if the symbols' order does not matter, those that fall from first to last."""
    basis = polynomial.basis
    piece = Piece(np.eye(basis.symbols), np.exp(polynomial.log_coefficients - log_scale))
    if among and np.ptp(among.p0):
        return piece
    in_order = piece.coefficients[basis.ranks(np.sort(basis.types, axis=0))]
    if np.allclose(piece.coefficients, in_order, rtol=ASYMMETRY, atol=0):
        for symbol in range(1, basis.symbols):  # its corner becomes the uniform law on the symbols up to it
            piece = piece.shrunk(basis, symbol - 1, symbol, 1 / (symbol + 1))
    return piece


class _Best:
    """The best law so far."""

    def __init__(self, polynomial: Polynomial, among: Alternatives | None, start: np.ndarray) -> None:
        self.polynomial = polynomial
        self.among = among
        self.law = start
        self.log_value = polynomial.log_at(start)

    def offer(self, law: np.ndarray) -> None:
        for each in self.among.near(law) if self.among else [law]:
            log_value = self.polynomial.log_at(each)
            if log_value > self.log_value:
                self.law = each
                self.log_value = log_value

    def climb_from(self, law: np.ndarray) -> None:
        self.offer(law)
        self.offer(climbed(self.polynomial, law, self.among))


def maximum(
    polynomial: Polynomial,
    among: Alternatives | None = None,
    *,
    start: np.ndarray | None = None,
    level: float | None = None,
    decide: bool = False,
    effort: float = 1.0,
) -> Maximum:
    """The largest value of a polynomial whose coefficients are probabilities. The bound holds wherever the search ends.

    Args:
        polynomial: the error, in the unknown law.
        among: the laws to consider, by default all.
        start: a law among them that may be good.
        level: narrow the bracket, past `TOLERANCE` if need be, until it lies on one side of this.
        decide: and stop as soon as it does.
        effort: the share of `MOST_WORK` to allow.
    """
    basis = polynomial.basis
    if start is None:
        start = among.farthest if among else np.full(basis.symbols, 1 / basis.symbols)
    best = _Best(polynomial, among, start)
    log_scale = polynomial.log_coefficients.max()
    log_level = math.log(level) if level else np.inf
    if log_scale == -np.inf:
        return Maximum(best.law, -np.inf, -np.inf)

    def log_bound(piece: Piece) -> float:
        return min(math.log(_bound(piece, basis, among) + UNDERFLOW) + log_scale + ROUNDING, 0.0)

    def is_settled(log_high: float) -> bool:
        gap = log_high - best.log_value
        if best.log_value <= log_level < log_high:
            return gap <= 2 * ROUNDING
        return decide or gap <= TOLERANCE or log_high <= log_scale + math.log(2 * UNDERFLOW)

    whole = _whole(polynomial, log_scale, among)
    pieces = [(-log_bound(whole), 0, whole)]  # the later of two pieces with one bound comes first
    numbers = itertools.count(-1, -1)
    log_dropped = -np.inf
    cost = WORK_PER_CUT + 2 * basis.lines * (basis.degree + 1) * (1 + basis.degree / PRODUCTS_PER_WORK)
    for cuts in range(1, max(int(effort * MOST_WORK / cost), FEWEST_CUTS) + 1):
        if not pieces or is_settled(-pieces[0][0]) or len(pieces) * basis.size > MOST_HELD:
            break
        piece = heapq.heappop(pieces)[2]
        if cuts.bit_count() == 1:
            best.climb_from(basis.shares[:, piece.coefficients.argmax()] @ piece.corners)
        for half in piece.halves(basis):
            # A corner's coefficient is the value there.
            at_corners = half.coefficients[basis.corners] * (among.excess(half.corners) >= 0 if among else 1)
            if at_corners.max() > math.exp(best.log_value - log_scale + ROUNDING) + UNDERFLOW:
                best.climb_from(half.corners[at_corners.argmax()])
            log_high = log_bound(half)
            if is_settled(log_high):
                log_dropped = max(log_dropped, log_high)
            else:
                heapq.heappush(pieces, (-log_high, next(numbers), half))
    log_high = max(log_dropped, best.log_value, -pieces[0][0] if pieces else -np.inf)
    return Maximum(best.law, best.log_value, log_high)
