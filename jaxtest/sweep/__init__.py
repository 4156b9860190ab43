"""Sweeps: grids of problems whose results are kept in a folder. See docs/sweeps.md."""

from jaxtest.sweep.commands import CellsFailed, run
from jaxtest.sweep.grid import Cell
from jaxtest.sweep.stored import SweepResults, load

__all__ = ["Cell", "CellsFailed", "SweepResults", "load", "run"]
