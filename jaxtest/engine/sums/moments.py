"""The mean and variance of a sum, and the chance that it is infinite, without listing any trials."""

import numpy as np
lazy from scipy import fft

from jaxtest.engine.sums.terms import Terms
from jaxtest.results import Moments

PERIOD_DEVIATIONS, PERIOD_MARGIN = 10, 30  # totals this far from a sample's size have no chance that matters


def moments(terms: Terms) -> Moments:
    """From the symbols' generating functions, whose product's coefficient at the sizes holds the trials that count."""
    shape = [fft.next_fast_len(int(PERIOD_DEVIATIONS * size**0.5) + PERIOD_MARGIN) for size in terms.sizes]
    places = np.ravel_multi_index(tuple(terms.counts), shape, mode="wrap")
    is_finite = np.isfinite(terms.values)
    chances = np.exp(terms.log_chances)
    values = np.where(is_finite, terms.values, 0)
    centres = terms.by_row(np.add, chances * values)  # about which squares do not cancel
    values = np.where(is_finite, values - terms.spread(centres), 0)
    weights = chances * np.array([is_finite, values, values**2, ~is_finite])
    finite, first, second, infinite = 1, 0, 0, 0
    for row in map(slice, terms.starts[:-1], terms.starts[1:], strict=True):
        folded = (np.bincount(places[row], each, np.prod(shape)).reshape(shape) for each in weights[:, row])
        own_finite, own_first, own_second, own_infinite = map(fft.rfftn, folded)
        infinite = infinite * (own_finite + own_infinite) + finite * own_infinite
        second = second * own_finite + 2 * first * own_first + finite * own_second
        first = first * own_finite + finite * own_first
        finite = finite * own_finite
    at_sizes = tuple(terms.sizes % shape)
    mass, total, squares, lost = (
        float(fft.irfftn(each, shape)[at_sizes]) for each in (finite, first, second, infinite)
    )
    chance = max(lost / (mass + lost), 0)
    infinities = (chance, 0.0) if terms.values.min() == -np.inf else (0.0, chance)
    if chance >= 1:
        return Moments(np.nan, np.nan, *infinities)
    return Moments(float(centres.sum()) + total / mass, max(squares / mass - (total / mass) ** 2, 0), *infinities)
