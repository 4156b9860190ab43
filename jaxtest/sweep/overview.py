"""Numbers and settings in words, for the terminal and the report."""

import math
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from jaxtest.sweep.grid import describe
from jaxtest.sweep.store import Manifest
from jaxtest.sweep.summary import PAIR_AXIS, Summary

_LEAST_PLAIN_POWER = -4  # of ten; a smaller probability is written with an exponent
AT_LEAST = "≥"
UNRESOLVED = f"{AT_LEAST} marks a level that the trials cannot resolve"


def probability(log_value: float, digits: int = 3) -> str:
    """A probability from its log, so that 1e-1000 does not read as 0."""
    if log_value == -math.inf:
        return "0"
    power = math.floor(log_value / math.log(10))
    mantissa = Decimal(f"{math.exp(log_value - power * math.log(10)):.{digits - 1}f}")
    if mantissa == 10:
        mantissa = Decimal(f"{1:.{digits - 1}f}")
        power += 1
    return f"{mantissa.scaleb(power):f}" if power >= _LEAST_PLAIN_POWER else f"{mantissa}e{power}"


def estimate(log_value: float, log_low: float, log_high: float, digits: int = 3) -> str:
    """A probability with its interval, unless it is exact; or only its lower bound, if it has no value."""
    if math.isnan(log_value):
        return f"{AT_LEAST} {probability(log_low, digits)}"
    value, low, high = (probability(log, digits) for log in (log_value, log_low, log_high))
    return value if log_low == log_high else f"{value} [{low}, {high}]"


def bands(manifest: Manifest) -> str:
    """What the figures and the overview show around a value."""
    if manifest.pairs > 1:
        return f"median over {manifest.pairs} pairs of laws, with the middle half of them"
    return "exact" if manifest.method == "exact" else f"with {100 * manifest.confidence:g}% intervals"


def miss_at(manifest: Manifest, level: float) -> str:
    """What is reported at a level. Unless the rule is randomised, ties can keep the false alarm below it."""
    return f"miss at false alarm {'=' if manifest.randomized else '≤'} {level:g}"


def header(manifest: Manifest) -> list[str]:
    """The headings of `rows`."""
    return ["|A|", "n", "N", "statistic", "AUC", *(miss_at(manifest, level) for level in manifest.levels)]


def rows(summary: Summary) -> Iterator[list[str]]:
    """A row for each finished point of the grid and each statistic, over all pairs of laws."""
    grid = summary.manifest.grid
    labels = summary.manifest.labels
    # The AUC is the same at every level.
    auc, low, high = (np.median(summary.on_grid(f"auc{end}")[..., 0], axis=PAIR_AXIS) for end in ("", "_low", "_high"))
    miss = summary.typical_log_miss()
    for size, n, training, label in np.argwhere(~np.isnan(auc)):
        place = [str(grid.alphabet_size[size]), str(grid.n[n]), describe(grid.n_train[training]), labels[label]]
        misses = [estimate(*logs) for logs in miss[:, size, n, training, label].T]
        value, least, most = (f"{each[size, n, training, label]:.4f}" for each in (auc, low, high))
        is_bracket = summary.manifest.method == "exact" and least != most
        yield [*place, f"{value} [{least}, {most}]" if is_bracket else value, *misses]
