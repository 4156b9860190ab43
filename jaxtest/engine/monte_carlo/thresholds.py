"""Thresholds that resolve a simulated ROC, and split no tie.

They are chosen from a pilot, and must serve the whole run, which reaches further into the tails. The densities below
only set how fine the curve is: the errors at each threshold are right whatever they are, and `too_coarse` checks the
outcome.
"""

import numpy as np

from jaxtest.engine.distributions import in_gaps
from jaxtest.engine.ties import Tolerance

STEP = 0.5  # standard errors of the false alarm from one threshold to the next
MISS_STEP = 4.0  # and of the miss, at which nobody fixes a level
NEAR = 256  # a gap of the pilot's is nearly always empty for this small a part of its length
TAIL_RANKS_PER_LOG = 12  # ranks for each factor of e from an end
TAIL_PIECES = 64  # how finely the outermost 8² values of a pilot are divided, and again the next, up to 24²
KNOTS_AT_ENDS, FIRST_INNER_KNOT, KNOT_STEP = (0, 1, 3, 7, 15, 31), 63, 48  # ranks between which quantiles are lines
TOP_VALUES = 64  # of a pilot, from which the scale of its tail is judged
HIGHEST_LEVEL = 0.95  # nobody tests at a level above this
MOST_ADDED, FEWEST_PIECES = 2**20, 16  # thresholds in a refinement, and for each of its bins
ALWAYS = np.array([-np.inf, -np.finfo(float).max, np.inf])  # each infinity has a bin to itself


def _finite(values: np.ndarray) -> np.ndarray:
    return values[values.searchsorted(-np.inf, "right") : values.searchsorted(np.inf)]


def _ranks(size: int, trials: int, step: float) -> np.ndarray:
    """Fractional ranks among `size` values: `step` standard errors of `trials` apart, and closer in the tails."""
    # A share sin²θ has the same standard error in θ everywhere.
    angles = np.linspace(0, np.pi / 2, int(np.pi * np.sqrt(trials) / step) + 2)
    tail = np.geomspace(1, size, int(TAIL_RANKS_PER_LOG * np.log(size)) + 1) - 1
    if size < trials:  # few pilot values lie out here, and the gaps between them are erratic
        pieces = int(TAIL_PIECES / step * np.sqrt(trials / size))
        roots = np.append(np.linspace(0, 8, pieces, endpoint=False), np.linspace(8, 24, pieces))
        tail = np.append(tail, np.minimum(roots**2, size - 1))
    return np.concatenate([(size - 1) * np.sin(angles) ** 2, tail, size - 1 - tail])


def _between(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Quantiles, interpolated between values far enough apart for their gaps to be regular."""
    last = len(values) - 1
    near = np.array(KNOTS_AT_ENDS).clip(max=last)
    inner = np.arange(FIRST_INNER_KNOT, last - FIRST_INNER_KNOT, KNOT_STEP)
    knots = np.unique(np.concatenate([near, inner, last - near]))
    return np.interp(ranks, knots, values[knots])


def _within_clumps(values: np.ndarray, thresholds: np.ndarray, trials: int, tolerance: Tolerance) -> np.ndarray:
    """More thresholds, where far more of a pilot's `values` lie between two than they should, as on a lattice."""
    ends = values.searchsorted(thresholds)
    held = np.diff(ends)
    share = ends[1:] / max(len(values), 1)
    wanted = STEP * len(values) * np.sqrt(share * (1 - share) / trials)
    crowded = np.repeat(held > 2 * wanted + 6, held)  # more than chance puts there
    below, above = (values.take(ends[0] + np.flatnonzero(crowded) + side, mode="clip") for side in (0, 1))
    return (below / 2 + above / 2)[tolerance.under(above) > below]


def _beyond(values: np.ndarray, unseen: float, step: float) -> np.ndarray:
    """Thresholds above the top of a pilot, where the whole run has about `unseen` values for each of the pilot's."""
    top = values[-min(2, len(values))]
    # In an exponential tail the 2nd and 64th values lie log 32 ≈ 3.5 scales apart.
    scale = (top - values[-min(TOP_VALUES, len(values))]) / 3.5 or values[-1] - values[0] or abs(top) or 1.0
    # Fine steps for the first e³ scales, which hold all of such a tail, and then coarse ones for a heavy tail.
    fine = min(0.05, step / 15 / np.sqrt(unseen))
    outwards = top + scale * np.expm1(np.concatenate([np.arange(0, 3, fine), np.arange(3, 30, 0.1)]))
    return np.append(outwards, top * np.exp(-np.arange(0, 20, 0.05))) if top < 0 else outwards  # 0 may be a bound


def choose(pilots: list[np.ndarray], trials: int, tolerance: Tolerance) -> np.ndarray:
    """Thresholds for a run of `trials`, from its first values under each hypothesis, sorted."""
    marks = [ALWAYS]
    repeated = [np.zeros(0)]
    for hypothesis, pilot in enumerate(pilots):
        step = MISS_STEP if hypothesis else STEP
        values = _finite(pilot)
        if not len(values):
            continue
        ranks = _ranks(len(values), trials * len(values) // len(pilot), step)
        at = np.unique(np.rint(ranks)).astype(int)  # NumPy hashes integers, which is far slower than sorting
        seen = values[at]
        nearest = np.minimum(values.take(at + 1, mode="clip") - seen, seen - values.take(at - 1, mode="clip"))
        tied = seen[nearest <= tolerance.at(seen)]
        before = values.take(values.searchsorted(tolerance.under(tied)) - 1, mode="clip")
        after = values.take(values.searchsorted(tolerance.over(tied)), mode="clip")
        repeated.append(tied)
        # If the run leaves the gaps beside a tie empty, the thresholds that are reported can then lie well inside them.
        marks += [in_gaps(before, tied), in_gaps(tied, after), tied + (after / NEAR - tied / NEAR)]
        if len(pilot) == trials:
            marks.append(seen)
        else:
            unseen = trials / len(pilot)
            with np.errstate(over="ignore", invalid="ignore"):
                marks += [_between(values, ranks), _beyond(values, unseen, step), -_beyond(-values[::-1], unseen, step)]
    thresholds = np.unique(np.concatenate(marks))
    thresholds = thresholds[~np.isnan(thresholds)]
    if len(pilots[0]) < trials:
        thresholds = np.append(thresholds, _within_clumps(_finite(pilots[0]), thresholds, trials, tolerance))
    return _around(np.unique(np.concatenate(repeated)), tolerance.under(thresholds), tolerance)


def _around(repeated: np.ndarray, thresholds: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """`thresholds`, with a bin for each `repeated` value that is just wide enough for it, and so is known for a tie."""
    starts = np.sort(tolerance.under(repeated))
    ends = np.sort(tolerance.over(repeated))
    thresholds = np.unique(np.concatenate([thresholds, starts, ends]))
    is_inside = starts.searchsorted(thresholds) > ends.searchsorted(thresholds, "right")
    return thresholds[~is_inside]


def holds_one_value(thresholds: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """For the bin from each threshold to the next, whether all in it are ties."""
    starts = thresholds[1:-2]
    ends = thresholds[2:-1]
    # The bins of two members of one tie overlap, and so make one that is a little wider.
    middles = starts / 2 + ends / 2
    with np.errstate(over="ignore"):
        narrow = ends - starts <= 1.5 * (tolerance.over(middles) - tolerance.under(middles))
    return np.concatenate([[True], narrow, [False, True]])


def too_coarse(counts: np.ndarray, unseen_ties: float) -> np.ndarray:
    """Which bins hold more than they should, by counts [hypotheses, bins], allowing for ties that the pilot missed.

    Under hypothesis 0 that is a standard error of the false alarm. Under any other, it is all of the nearer tail.
    """
    trials = counts[0].sum()
    through = np.cumsum(counts, axis=1)
    level = (1 - (through[0] - counts[0] / 2) / trials).clip(max=HIGHEST_LEVEL)
    error = np.sqrt(trials * level * (1 - level))
    nearer_tail = np.minimum(through[1:] - counts[1:], trials - through[1:])
    too_many_alarms = counts[0] > 2 + unseen_ties + error * (1 + min(unseen_ties, 1))
    return too_many_alarms | (counts[1:] > 4 + unseen_ties + nearer_tail).any(axis=0)


def refine(
    thresholds: np.ndarray, bins: np.ndarray, counts: np.ndarray, extremes: np.ndarray, tolerance: Tolerance
) -> np.ndarray:
    """`thresholds` with more inside `bins`: evenly spread, and crowding towards both ends."""
    found = [thresholds]
    for at in bins:
        held = counts[:, at] > 0
        low = max(thresholds[at], extremes[held, 0].min())
        high = min(thresholds[at + 1], extremes[held, 1].max())
        pieces = int(np.clip(8 * np.sqrt(counts[:, at].max()), FEWEST_PIECES, MOST_ADDED // len(bins) + FEWEST_PIECES))
        ends = np.geomspace(1e-12, 1, pieces)
        shares = np.concatenate([np.linspace(0, 1, pieces), ends, 1 - ends])
        found.append(tolerance.under(low * (1 - shares) + high * shares))
    return np.unique(np.concatenate(found))
