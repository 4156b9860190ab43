"""The numbers that a sweep reports: a row for each cell, statistic and level."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, Literal, Self

import numpy as np

from jaxtest.results import Estimate, Result
from jaxtest.sweep.grid import Cell
from jaxtest.sweep.store import Manifest, Store

_ERRORS = ("false_alarm", "miss")
_ENDS = ("", "_low", "_high")
MEASURES = (
    "trials",
    *(f"auc{end}" for end in _ENDS),
    "threshold",
    *(f"{scale}{error}{end}" for scale in ("", "log_") for error in _ERRORS for end in _ENDS),
    "lower_threshold",
    "lower_probability",
)
COLUMNS = (*Cell._fields, "statistic", "level", *MEASURES)
PAIR_AXIS = 3  # of what `Summary.on_grid` returns


@dataclass(frozen=True)
class Summary:
    """The measures of the finished cells: `values` is [cell, statistic, level, measure]."""

    manifest: Manifest
    cells: Sequence[Cell]
    values: np.ndarray

    @classmethod
    def of(cls, store: Store, cells: Sequence[Cell]) -> Self:
        """Reads the cells one at a time, keeping only their measures."""
        manifest = store.manifest
        values = np.empty((len(cells), len(manifest.labels), len(manifest.levels), len(MEASURES)))
        for index, cell in enumerate(cells):
            values[index] = [_measures(result, manifest) for result in store.read(cell).values()]
        return cls(manifest, cells, values)

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The rows, with an entry for each of COLUMNS."""
        for cell, by_statistic in zip(self.cells, self.values, strict=True):
            for label, by_level in zip(self.manifest.labels, by_statistic.tolist(), strict=True):
                for level, (trials, *measures) in zip(self.manifest.levels, by_level, strict=True):
                    yield (*cell, label, level, int(trials), *measures)

    def on_grid(self, measure: str) -> np.ndarray:
        """One measure as [alphabet_size, n, n_train, pair, statistic, level], NaN where a cell is not finished."""
        values = self.values[..., MEASURES.index(measure)]
        return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[self._places]

    def typical_log_miss(self) -> np.ndarray:
        """The log of the median miss over the pairs of laws, and of a band's two ends, [3, *grid without pair].

        The band runs from the lower quartile of the intervals' low ends to the upper quartile of their high ends,
        so for a single pair it is the interval. All are NaN until every pair is finished, and the median is NaN
        if the trials of any pair cannot resolve the level.
        """

        def quantile(end: str, share: float, method: Literal["lower", "higher"]) -> np.ndarray:
            return np.quantile(self.on_grid(f"log_miss{end}"), share, axis=PAIR_AXIS, method=method)

        below = quantile("", 0.5, "lower")
        above = quantile("", 0.5, "higher")
        with np.errstate(invalid="ignore"):
            median = np.where(below == above, below, np.logaddexp(below, above) - np.log(2))
        return np.stack([median, quantile("_low", 0.25, "lower"), quantile("_high", 0.75, "higher")])

    def write_csv(self, file: IO[str]) -> None:
        """Writes the rows. A label that a spreadsheet would run as a formula gets a leading apostrophe."""
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        at = COLUMNS.index("statistic")
        safe = {label: "'" * label.lstrip().startswith(("=", "+", "-", "@")) + label for label in self.manifest.labels}
        writer.writerows((*row[:at], safe[row[at]], *row[at + 1 :]) for row in self.rows())

    @cached_property
    def _places(self) -> np.ndarray:
        """Each point of the grid's index in `cells`, or -1 if it is not finished."""
        grid = self.manifest.grid
        pairs = self.manifest.pairs
        place = {cell: index for index, cell in enumerate(self.cells)}
        return np.reshape([place.get(cell, -1) for cell in grid.points(pairs)], grid.shape(pairs))


def _measures(result: Result, manifest: Manifest) -> list[list[float]]:
    """A row of MEASURES for each level."""
    rows = []
    for level in manifest.levels:
        point = result.at_false_alarm(level, randomized=manifest.randomized)
        miss = point.miss
        # Only the bound is known. An earlier version's folder still shows every number that it showed then.
        if not (manifest.is_outdated or result.resolves(level)):
            miss = Estimate(np.nan, miss.low, miss.high, np.nan, miss.log_low, miss.log_high)
        errors = [*_ends(point.false_alarm), *_ends(miss), *_logs(point.false_alarm), *_logs(miss)]
        mixture = [point.lower_threshold, point.lower_probability]
        rows.append([result.trials, *_ends(result.auc), point.threshold, *errors, *mixture])
    return rows


def _ends(estimate: Estimate) -> tuple[Any, ...]:
    return estimate.value, estimate.low, estimate.high


def _logs(estimate: Estimate) -> tuple[Any, ...]:
    return estimate.log_value, estimate.log_low, estimate.log_high
