"""A folder's results, for use from Python."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
lazy import pandas
lazy import xarray

from jaxtest.results import Result
from jaxtest.sweep.grid import Cell, describe, sizes_at
from jaxtest.sweep.store import Store
from jaxtest.sweep.summary import COLUMNS, MEASURES, Summary


class SweepResults(Mapping[Cell, dict[str, Result]]):
    """The finished cells of a sweep: `results[alphabet_size, n, n_train0, n_train1, pair][label]` is a Result.

    Keys are Cells, in the order of the grid. A cell is read from the disk when it is asked for.
    """

    def __init__(self, store: Store) -> None:
        census = store.census(store.cells)
        if census.damaged:
            raise ValueError(f"{store.path(census.damaged[0])} is damaged; `jaxtest run` does that cell again")
        self._store = store
        self._cells = dict.fromkeys(census.done)
        self.missing: list[Cell] = census.missing
        """The cells of the sweep that are not finished."""

    def __getitem__(self, cell: tuple[int, int, int, int, int]) -> dict[str, Result]:
        if cell not in self._cells:
            raise KeyError(f"no finished cell has (alphabet_size, n, n_train0, n_train1, pair) = {cell}")
        return self._store.read(Cell(*map(int, cell)))

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __repr__(self) -> str:
        return f"<{len(self):,} of {len(self._store.cells):,} cells in {self._store.folder}>"

    def to_pandas(self) -> pandas.DataFrame:
        """The rows of summary.csv. Needs the `xarray` extra."""
        return pandas.DataFrame(self._summary.rows(), columns=list(COLUMNS))

    def to_xarray(self) -> xarray.Dataset:
        """The measures of summary.csv over (alphabet_size, n, n_train, pair, statistic, level), NaN if unfinished.

        `n_train` is labelled '50', '(50, 15)' or '2n', with its sizes in the coordinates `n_train0` and `n_train1`.
        Needs the `xarray` extra.
        """
        manifest, grid = self._store.manifest, self._store.manifest.grid
        axes = {
            "alphabet_size": list(grid.alphabet_size),
            "n": list(grid.n),
            "n_train": [describe(training) for training in grid.n_train],
            "pair": list(range(manifest.pairs)),
            "statistic": list(manifest.labels),
            "level": list(manifest.levels),
        }
        sizes = np.array([[sizes_at(training, n) for training in grid.n_train] for n in grid.n])
        training = {f"n_train{index}": (("n", "n_train"), sizes[..., index]) for index in (0, 1)}
        measures = {name: (list(axes), self._summary.on_grid(name)) for name in MEASURES}
        return xarray.Dataset(measures, {**axes, **training}, manifest.settings)

    @cached_property
    def _summary(self) -> Summary:
        return Summary.of(self._store, list(self))


def load(folder: str | Path) -> SweepResults:
    """The results of the sweep that was last run in `folder`. Runs none of the user's code.

    `folder` may also be the manifest that a run kept of an earlier version's cells.
    """
    return SweepResults(Store.open(Path(folder)))
