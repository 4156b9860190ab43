"""The numbers that a sweep reports: a row for each cell, statistic and level or threshold."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, Self

import numpy as np

from jaxtest.sweep import measures
from jaxtest.sweep.grid import AnyCell
from jaxtest.sweep.measures import ENDS
from jaxtest.sweep.store import Manifest, Store

_PAIR_AXIS = -3  # of what `Summary.on_grid` returns


@dataclass(frozen=True)
class Summary:
    """The measures of the finished cells: `values` is [cell, statistic, level, measure].

    For classes and outliers, the thresholds of all the rules take the place of the levels. `has_level`, which is
    [statistic, level], says which are a rule's own. At the others its values are NaN, and it has no rows.
    """

    manifest: Manifest
    cells: Sequence[AnyCell]
    level_name: str  # "level" or "threshold"
    levels: Sequence[float]
    has_level: np.ndarray
    measures: Sequence[str]
    values: np.ndarray

    @classmethod
    def of(cls, store: Store, cells: Sequence[AnyCell]) -> Self:
        """Reads the cells one at a time, keeping only their measures."""
        manifest = store.manifest
        decisions = manifest.decisions
        own = [decisions.thresholds_of(label) if decisions else manifest.levels for label in manifest.labels]
        levels = sorted({threshold for each in own for threshold in each}) if decisions else manifest.levels
        has_level = np.array([np.isin(levels, each) for each in own])
        names = measures.OF_ANSWERS if decisions else measures.OF_CURVES
        values = np.full((len(cells), *has_level.shape, len(names)), np.nan)
        for index, cell in enumerate(cells):
            for place, result in enumerate(store.read(cell).values()):
                rows = measures.of_answers(result) if decisions else measures.of_curve(result, manifest)
                values[index, place, has_level[place]] = rows
        return cls(manifest, cells, "threshold" if decisions else "level", levels, has_level, names, values)

    @property
    def columns(self) -> list[str]:
        """The header of summary.csv."""
        return [*self.manifest.grid.cell_type._fields, "statistic", self.level_name, *self.measures]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The rows, with an entry for each of `columns`."""
        keys = [(self.manifest.labels[statistic], self.levels[at]) for statistic, at in np.argwhere(self.has_level)]
        for cell, values in zip(self.cells, self.values, strict=True):
            for key, (trials, *others) in zip(keys, values[self.has_level].tolist(), strict=True):
                yield (*cell, *key, int(trials), *others)

    def column(self, measure: str) -> np.ndarray:
        """One measure, for each of `rows`."""
        return self.values[..., self.measures.index(measure)][:, self.has_level].ravel()

    def with_ends(self, measure: str) -> list[np.ndarray]:
        """The `column` of a measure, and those of its interval's ends."""
        return [self.column(f"{measure}{end}") for end in ENDS]

    def on_grid(self, measure: str) -> np.ndarray:
        """One measure as [*the grid's axes, pair, statistic, level], NaN where a cell is not finished."""
        values = self.values[..., self.measures.index(measure)]
        return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[self._places]

    @cached_property
    def finished_pairs(self) -> np.ndarray:
        """How many pairs of laws are finished at each point of the grid."""
        return (self._places >= 0).sum(axis=-1)

    @property
    def lacks_pairs(self) -> bool:
        """Whether some point of the grid has some of its pairs of laws, but not all."""
        return bool(np.any((self.finished_pairs > 0) & (self.finished_pairs < self.manifest.pairs)))

    def typical(self, measure: str) -> np.ndarray:
        """The median over the finished pairs of laws, and a band's ends, [3, *grid without pair, statistic, level].

        The band runs from the lower quartile of the intervals' low ends to the upper quartile of their high ends,
        so for a single pair it is the interval. All are NaN where no pair is finished, and the median is NaN
        if the trials of any pair cannot resolve the level. A measure that is a log gives the log of the median.
        """
        below, above = self._around_quantile(measure, 0.5)
        with np.errstate(invalid="ignore"):
            between = np.logaddexp(below, above) - np.log(2) if measure.startswith("log_") else (below + above) / 2
        median = np.where(below == above, below, between)
        low, _ = self._around_quantile(f"{measure}_low", 0.25)
        _, high = self._around_quantile(f"{measure}_high", 0.75)
        return np.stack([median, low, high])

    def median_auc(self) -> np.ndarray:
        """The median over the finished pairs of the AUC and of its ends, [3, alphabet_size, n, n_train, statistic]."""
        medians = [np.mean(self._around_quantile(f"auc{end}", 0.5), axis=0) for end in ENDS]
        return np.stack(medians)[..., 0]  # it is the same at every level

    def _around_quantile(self, measure: str, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The finished pairs' values next below and above a quantile, or NaN if any of those pairs has none."""
        ordered = np.sort(self.on_grid(measure), axis=_PAIR_AXIS)  # NaNs come last
        last = np.maximum(self.finished_pairs - 1, 0)[..., None, None, None]

        def at(index: np.ndarray) -> np.ndarray:
            return np.take_along_axis(ordered, index.astype(int), axis=_PAIR_AXIS).squeeze(_PAIR_AXIS)

        unknown = np.isnan(at(last))
        below, above = (np.where(unknown, np.nan, at(rounded(share * last))) for rounded in (np.floor, np.ceil))
        return below, above

    def write_csv(self, file: IO[str]) -> None:
        """Writes the rows. A label that a spreadsheet would run as a formula gets a leading apostrophe."""
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(self.columns)
        at = self.columns.index("statistic")
        safe = {label: "'" * label.lstrip().startswith(("=", "+", "-", "@")) + label for label in self.manifest.labels}
        writer.writerows((*row[:at], safe[row[at]], *row[at + 1 :]) for row in self.rows())

    @cached_property
    def _places(self) -> np.ndarray:
        """Each point of the grid's index in `cells`, or -1 if it is not finished."""
        grid = self.manifest.grid
        pairs = self.manifest.pairs
        place = {cell: index for index, cell in enumerate(self.cells)}
        return np.reshape([place.get(cell, -1) for cell in grid.points(pairs)], grid.shape(pairs))
