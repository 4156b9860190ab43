"""Holds a statistic that is marked `lumpable` to its mark, on trials of the run itself."""

import weakref
from collections.abc import Mapping

import numpy as np

from jaxtest.engine.scoring import scores
from jaxtest.engine.ties import Errors, Inputs, Tolerance, among, witnesses_among
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.programs import Program

FIRST_CHECK = 2**22  # counts scored in full the first time that a program is checked, which also compiles it
LATER_SHARE = 1 / 16  # and after that, as a share of the run's own work
FEWEST, MOST = 2, 512  # trials under each hypothesis
SLACK = 8  # times the errors' bounds, since the short form rounds the mass that it lumps

_checked: weakref.WeakSet[Program] = weakref.WeakSet()


def whole_counts(sequences: Mapping[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """The counts [|A|, trials] of sequences [length, trials] that are padded with `size`, which is |A|."""
    return {
        sample: np.column_stack([np.bincount(each, minlength=size + 1)[:size].astype(np.int32) for each in symbols.T])
        for sample, symbols in sequences.items()
    }


def check(statistic: Bound, values: np.ndarray, whole_counts_of: Inputs, tolerance: Tolerance, work: int) -> None:
    """Raise ValueError unless the statistic on whole counts gives the `values` that it gave on their short forms.

    The trials are taken from end to end of those values. `work` is the number of rows that the whole run scores.
    """
    (size,) = statistic.program.shape
    affordable = max(LATER_SHARE * work, 0 if statistic.program in _checked else FIRST_CHECK)
    count = int(np.clip(affordable // size, FEWEST, MOST))
    spaced = witnesses_among(values, np.zeros(0), count)
    trials = np.union1d(spaced, np.arange(min(max(count - len(spaced), 0), len(values)))).astype(int)
    counts = whole_counts_of(trials)
    lumped = values[trials]
    whole = scores(statistic, counts)
    with np.errstate(invalid="ignore"):
        gaps = np.where((lumped == whole) | (np.isnan(lumped) & np.isnan(whole)), 0, np.abs(lumped - whole))
    excess = np.nan_to_num(gaps, nan=np.inf) - SLACK * tolerance.at(np.nan_to_num(lumped))
    unequal = np.flatnonzero(excess > 0)
    if len(unequal):  # a long sum has more rounding than a short one, but its bound is seldom needed
        unequal = unequal[~(excess[unequal] <= SLACK * Errors(statistic).of(whole[unequal], among(counts), unequal))]
    if len(unequal):
        first = unequal[0]
        raise ValueError(
            f"statistic {statistic.name!r} is marked lumpable, but is not: on one trial it is {whole[first]:.12g}, and "
            f"{lumped[first]:.12g} once the symbols are reordered and the unseen ones lumped. Remove the mark"
        )
    _checked.add(statistic.program)
