"""A folder's results, for use from Python."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas
lazy import xarray

from jaxtest.sweep.grid import AnyCell
from jaxtest.sweep.store import Store
from jaxtest.sweep.summary import Summary


class SweepResults(Mapping[AnyCell, dict[str, Any]]):
    """The finished cells of a sweep: `results[alphabet_size, n, n_train0, n_train1, pair][label]` is a Result.

    For classes and outliers, `results[alphabet_size, classes, n, n_train, pair][label]` is a Confusion.

    Keys are Cells or ClassCells, in the order of the grid. A cell is read from the disk when it is asked for. The usual
    methods of a mapping work, and a cell that is not finished raises KeyError. `run` and `load` make this object.

    Args:
        store: The folder's cells.

    Attributes:
        missing: The cells of the sweep that are not finished.

    Raises:
        ValueError: If a cell's file is damaged.

    Examples:
        >>> import tempfile
        >>> from jaxtest import sweep
        >>> tables = {
        ...     "false_alarm": 0.2,
        ...     "grid": {"n": 4},
        ...     "laws": {"p0": [0.5, 0.5], "p1": [0.1, 0.9]},
        ...     "method": "exact",
        ...     "statistics": {"hoeffding": {}},
        ... }
        >>> folder = tempfile.TemporaryDirectory()
        >>> results = sweep.run(tables, folder.name, figures=False)  # doctest: +ELLIPSIS
        1 cell: 0 done, 1 to run...
        >>> list(results), results.missing
        ([Cell(alphabet_size=2, n=4, n_train0=0, n_train1=0, pair=0)], [])
        >>> print(f"{results[2, 4, 0, 0, 0]['hoeffding'].at_false_alarm(0.2).miss.value:.4f}")
        0.3438
        >>> folder.cleanup()
    """

    def __init__(self, store: Store) -> None:
        states = store.check_cells(store.cells)
        if states.damaged:
            raise ValueError(f"{store.path(states.damaged[0])} is damaged; `jaxtest run` does that cell again")
        self._store = store
        self._cells = dict.fromkeys(states.done)
        self.missing: list[AnyCell] = states.missing

    def __getitem__(self, cell: tuple[int, int, int, int, int]) -> dict[str, Any]:
        """A finished cell's results, by the labels of its statistics."""
        kind = self._store.manifest.grid.cell_type
        if cell not in self._cells:
            raise KeyError(f"no finished cell has ({', '.join(kind._fields)}) = {cell}")
        return self._store.read(kind(*map(int, cell)))

    def __iter__(self) -> Iterator[AnyCell]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __repr__(self) -> str:
        return f"<{len(self):,} of {len(self._store.cells):,} cells in {self._store.folder}>"

    def to_pandas(self) -> pandas.DataFrame:
        """The rows of summary.csv.

        Returns:
            A row for each finished cell, statistic and level or threshold, with the columns of docs/sweeps.md.

        Raises:
            ImportError: If pandas is missing. The `xarray` extra installs it.

        Examples:
            >>> import tempfile
            >>> from jaxtest import sweep
            >>> tables = {
            ...     "false_alarm": 0.2,
            ...     "grid": {"n": 4},
            ...     "laws": {"p0": [0.5, 0.5], "p1": [0.1, 0.9]},
            ...     "method": "exact",
            ...     "statistics": {"hoeffding": {}},
            ... }
            >>> folder = tempfile.TemporaryDirectory()
            >>> results = sweep.run(tables, folder.name, figures=False)  # doctest: +ELLIPSIS
            1 cell: 0 done, 1 to run...
            >>> print(results.to_pandas()[["n", "statistic", "level", "miss"]].round(4))
               n  statistic  level    miss
            0  4  hoeffding    0.2  0.3438
            >>> folder.cleanup()
        """
        return pandas.DataFrame(self._summary.rows(), columns=self._summary.columns)

    def to_xarray(self) -> xarray.Dataset:
        """The measures of summary.csv over (alphabet_size, n, n_train, pair, statistic, level), NaN if unfinished.

        `n_train` is labelled '50', '(50, 15)' or '2n', with its sizes in the coordinates `n_train0` and `n_train1`.
        Classes and outliers have the axis `classes` too, `threshold` in place of `level`, and sizes in `n_train_size`.
        A rule is NaN at the thresholds that only other rules have.

        Returns:
            A variable for each measure, with the sweep's settings in short, and its whole file, as attributes.

        Raises:
            ImportError: If xarray is missing. The `xarray` extra installs it.

        Examples:
            >>> import tempfile
            >>> from jaxtest import sweep
            >>> tables = {
            ...     "false_alarm": 0.2,
            ...     "grid": {"n": 4},
            ...     "laws": {"p0": [0.5, 0.5], "p1": [0.1, 0.9]},
            ...     "method": "exact",
            ...     "statistics": {"hoeffding": {}},
            ... }
            >>> folder = tempfile.TemporaryDirectory()
            >>> results = sweep.run(tables, folder.name, figures=False)  # doctest: +ELLIPSIS
            1 cell: 0 done, 1 to run...
            >>> print(f"{results.to_xarray().miss.sel(n=4, statistic='hoeffding', level=0.2).item():.4f}")
            0.3438
            >>> folder.cleanup()
        """
        manifest = self._store.manifest
        grid = manifest.grid
        summary = self._summary
        axes = grid.axes() | {
            "pair": list(range(manifest.pairs)),
            "statistic": list(manifest.labels),
            summary.level_name: list(summary.levels),
        }
        sizes = np.array(grid.training_sizes())
        names = ["n_train_size"] if manifest.decisions else ["n_train0", "n_train1"]
        training = {name: (("n", "n_train"), sizes[..., index]) for index, name in enumerate(names)}
        measures = {name: (list(axes), summary.on_grid(name)) for name in summary.measures}
        file = {"sweep_file": manifest.recipe.text} if manifest.recipe else {}
        return xarray.Dataset(measures, {**axes, **training}, manifest.settings | file)

    @cached_property
    def _summary(self) -> Summary:
        return Summary.of(self._store, list(self))


def load(folder: str | Path) -> SweepResults:
    """The results of the sweep that was last run in `folder`. Runs none of the user's code.

    Args:
        folder: The folder that a sweep was run in, or the manifest that a run kept of an earlier version's cells.

    Returns:
        The finished cells. The sweep need not be complete, and may still be running.

    Raises:
        ValueError: If the folder holds no sweep, a file is damaged, or a later jaxtest wrote it in another format.

    Examples:
        >>> import tempfile
        >>> from jaxtest import sweep
        >>> tables = {
        ...     "false_alarm": 0.2,
        ...     "grid": {"n": 4},
        ...     "laws": {"p0": [0.5, 0.5], "p1": [0.1, 0.9]},
        ...     "method": "exact",
        ...     "statistics": {"hoeffding": {}},
        ... }
        >>> folder = tempfile.TemporaryDirectory()
        >>> results = sweep.run(tables, folder.name, figures=False)  # doctest: +ELLIPSIS
        1 cell: 0 done, 1 to run...
        >>> list(sweep.load(folder.name)) == list(results)
        True
        >>> folder.cleanup()
    """
    return SweepResults(Store.open(Path(folder)))
