"""Estimates how long cells will take, by starting a few of them and keeping nothing."""

from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter

import numpy as np

from jaxtest.sweep.grid import Cell
from jaxtest.sweep.plan import Plan
from jaxtest.sweep.rules import blamed_on

_SAMPLED_CELLS = 6
_PROBE_SECONDS = 0.4


class _Enough(Exception):
    """Raised in a cell once its pace is known."""


def seconds(plan: Plan, cells: Sequence[Cell]) -> float:
    """Roughly the time that `cells` take here: the mean over a stratified sample of them, plus compiling."""
    by_size = sorted(cells)
    strata = np.array_split(np.arange(len(cells)), min(_SAMPLED_CELLS, len(cells)))
    total = 0.0
    for stratum in strata:
        cell = by_size[stratum[len(stratum) // 2]]
        with blamed_on(f"the cell {cell}"):
            cold, _ = _probe(plan, cell, 0.0)
            warm, pace = _probe(plan, cell, _PROBE_SECONDS)
        total += max(cold - warm, 0.0) + len(stratum) * pace
    return total


def _probe(plan: Plan, cell: Cell, budget: float) -> tuple[float, float]:
    """The seconds until the cell first reports progress, and until it would finish at the pace seen after that."""
    start = perf_counter()
    marks: list[tuple[float, float]] = []

    def progress(fraction: float) -> None:
        if fraction > 0:
            marks.append((perf_counter() - start, fraction))
            if marks[-1][0] - marks[0][0] >= budget and fraction < 1:
                raise _Enough

    with suppress(_Enough):
        plan.evaluate(cell, progress)
        marks.append((perf_counter() - start, 1.0))
    (first, begun), (last, reached) = marks[0], marks[-1]
    return first, last + ((1 - reached) * (last - first) / (reached - begun) if reached > begun else 0.0)
