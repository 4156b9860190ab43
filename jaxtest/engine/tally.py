"""What a simulation keeps of its trials: counts between thresholds, and moments. Tallies merge."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from jaxtest.results import Curve, Estimate, Frequency, Moments

PIECE = 2**15  # values that stay in a CPU's cache while they are searched and summed


class Tally(NamedTuple):
    """One statistic under one hypothesis. `below` counts the values under each cut; the rest is of finite values."""

    below: np.ndarray
    finite: np.int64
    mean: np.float64
    squares: np.float64  # Σ (value - mean)²
    extremes: np.ndarray


def summarise(values: Any, cuts: np.ndarray) -> Tally:
    """The tally of sorted `values`, on the host or a device. Sorting first needs no contended counters."""
    xp = values.__array_namespace__()
    start, stop = np.asarray(xp.searchsorted(values, xp.asarray([-np.finfo(float).max, np.inf]))).tolist()
    finite, length = stop - start, PIECE if xp is np else len(values)
    centre = values[(start + stop) // 2] if finite else 0  # within a deviation of the mean, so nothing cancels
    parts, sums = [], np.zeros(2)
    ends = [0, *cuts.searchsorted(np.asarray(values[length::length]), "right").tolist(), len(cuts)]
    with np.errstate(over="ignore", invalid="ignore"):
        for index, first in enumerate(range(0, max(len(values), 1), length)):
            piece = values[first : first + length]
            shifted = piece - centre if finite == len(values) else xp.where(xp.isfinite(piece), piece - centre, 0)
            sums += float(shifted.sum()), float(xp.einsum("i,i", shifted, shifted))
            parts.append(first + np.asarray(xp.searchsorted(piece, cuts[ends[index] : ends[index + 1]]), np.int64))
        below, shift = np.concatenate(parts), sums[0] / max(finite, 1)
        extremes = np.array([values[start], values[stop - 1]] if finite else [np.inf, -np.inf])
        squares = sums[1] - (finite * shift**2 if np.isfinite(sums[1]) else 0)
        return Tally(below, np.int64(finite), np.float64(centre) + shift, squares, extremes)


def of_repeats(values: np.ndarray, repeats: np.ndarray, cuts: np.ndarray) -> Tally:
    """The tally of sorted `values`, each of which came up that many times."""
    below, finite = np.append(0, np.cumsum(repeats))[values.searchsorted(cuts)], np.isfinite(values)
    values, repeats = values[finite], repeats[finite]
    if not len(values):
        return summarise(values, cuts)._replace(below=below)
    with np.errstate(over="ignore", invalid="ignore"):
        centre = values[repeats.argmax()]  # if all are equal, the mean is then exact
        mean = centre + (repeats / repeats.sum() * (values - centre)).sum()
        return Tally(below, repeats.sum(), mean, (repeats * (values - mean) ** 2).sum(), values[[0, -1]])


def merge(a: Tally, b: Tally) -> Tally:
    """The tally of both sets of trials, by Chan's update."""
    finite = a.finite + b.finite
    with np.errstate(over="ignore", invalid="ignore"):
        gap, share = b.mean - a.mean, b.finite / np.maximum(finite, 1)
        mean, squares = a.mean + gap * share, a.squares + b.squares + gap * (gap * share * a.finite)
    extremes = np.array([min(a.extremes[0], b.extremes[0]), max(a.extremes[1], b.extremes[1])])
    return Tally(a.below + b.below, finite, mean, squares, extremes)


def bin_counts(pair: tuple[Tally, Tally], trials: int) -> np.ndarray:
    """[2, bins]: under each hypothesis, the values from each cut up to the next."""
    return np.diff([pair[0].below, pair[1].below], append=trials)


def moments(tally: Tally, trials: int) -> Moments:
    """The last cut must be +inf."""
    finite, plus = int(tally.finite), trials - int(tally.below[-1])
    mean, variance = (tally.mean, tally.squares / max(finite - 1, 1)) if finite else (np.nan, np.nan)
    return Moments(float(mean), float(variance), (trials - finite - plus) / trials, plus / trials)


def curve(pair: tuple[Tally, Tally], thresholds: np.ndarray, at: np.ndarray, trials: int, confidence: float) -> Curve:
    """Both errors at `thresholds`, which decide as the cuts `at` do."""
    false_alarms, misses = trials - pair[0].below[at], pair[1].below[at]
    return Curve(thresholds, Frequency(false_alarms, trials, confidence), Frequency(misses, trials, confidence))


def auc(counts: np.ndarray, ties: np.ndarray, paired: bool, confidence: float) -> Estimate:
    """The Mann-Whitney estimate from `bin_counts`. `ties` marks the bins that hold one value.

    The interval is DeLong's, widened by all that the order inside the other bins could change, and by what a
    region that no trial reached could hold. Where trials are `paired` by their training data, the two
    hypotheses' errors are taken as fully correlated, which is the worst case.
    """
    trials = counts[0].sum()
    shares = counts / trials
    passed = np.cumsum(counts, axis=1) / trials - shares / 2
    value = min(1.0, (shares[1] * passed[0]).sum())
    deviations = np.sqrt((shares * np.array([1 - passed[1] - value, passed[0] - value]) ** 2).sum(axis=1) / trials)
    deviation = deviations.sum() if paired else np.hypot(*deviations)
    unreached = np.log(2 / (1 - confidence)) / trials
    margin = NormalDist().inv_cdf((1 + confidence) / 2) * deviation + unreached + shares.prod(axis=0)[~ties].sum() / 2
    return Estimate.from_values(value, max(0.0, value - margin), min(1.0, value + margin))
