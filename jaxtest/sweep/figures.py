"""A sweep's figures: a few grids of panels, however many cells it has."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from jaxtest import plot
from jaxtest.results import Estimate
from jaxtest.sweep import overview
from jaxtest.sweep.grid import Cell, describe, sizes_at
from jaxtest.sweep.store import Manifest, Store
from jaxtest.sweep.summary import Summary

_MOST_ROWS = 3  # of panels in a figure
_MOST_COLUMNS = 4
_MOST_LEVELS = 3  # that get figures
_MOST_TICKS = 6
_FEW_TICKS = 4  # on a linear axis, or where sizes reach _WIDE_LABEL
_WIDE_LABEL = 1000
_LEAST_LOG_RATIO = 4  # of the largest size to the smallest, for a logarithmic axis
_LONGEST_TITLE = 31  # characters on one line
_TINY_LOG_ERROR = -10

# Sizes in inches.
_PANEL_WIDTH = 2.5
_PANEL_HEIGHT = 2.15
_MARGIN_WIDTH = 0.5
_MARGIN_HEIGHT = 1.1
_LEAST_WIDTH = 4.6
_LEAST_HEIGHT = 3.8
_LEGEND_HANDLE_WIDTH = 0.75
_CHARACTER_WIDTH = 0.075

_SIZE_AXIS, _N_AXIS, _TRAINING_AXIS = range(3)  # of the grid
_AXIS_NAMES = ("alphabet_size", "n", "n_train")
_AXIS_SYMBOLS = ("|A|", "n", "N")


class Drawing(NamedTuple):
    """A figure, with the stem of its file names and a caption."""

    name: str
    caption: str
    figure: Figure


def draw(store: Store, summary: Summary) -> Iterator[Drawing]:
    """The figures of the finished cells, one at a time. Use them inside `plot.style()`."""
    manifest = store.manifest
    misses = summary.typical_log_miss()
    for size in _evenly_spaced(sorted({cell.alphabet_size for cell in summary.cells}), _MOST_COLUMNS):
        yield from _roc_curves(store, set(summary.cells), size, log=_has_tiny_errors(manifest, misses))
    for level in _evenly_spaced(range(len(manifest.levels)), _MOST_LEVELS):
        for axis in (_N_AXIS, _TRAINING_AXIS, _SIZE_AXIS):
            if misses.shape[1 + axis] > 1:
                yield from _misses_along(summary, misses[..., level], axis, manifest.levels[level])


def _has_tiny_errors(manifest: Manifest, log_misses: np.ndarray) -> bool:
    """Whether the sweep is about errors so small that only their logs tell them apart."""
    return manifest.method != "monte_carlo" and bool(np.any((log_misses < _TINY_LOG_ERROR) & np.isfinite(log_misses)))


def _evenly_spaced[T](values: Sequence[T], most: int) -> list[T]:
    """At most `most` of the values, evenly spaced from the first to the last."""
    return [values[round(index)] for index in np.linspace(0, len(values) - 1, min(most, len(values)))]


def _panels(rows: int, columns: int, *, share_x: bool, share_y: bool) -> tuple[Figure, np.ndarray]:
    width = max(_LEAST_WIDTH, _PANEL_WIDTH * columns + _MARGIN_WIDTH)
    height = max(_LEAST_HEIGHT, _PANEL_HEIGHT * rows + _MARGIN_HEIGHT)
    figure = Figure(figsize=(width, height))
    return figure, figure.subplots(rows, columns, squeeze=False, sharex=share_x, sharey=share_y and "row")


def _finish(figure: Figure, axes: np.ndarray) -> None:
    """Keeps the axis labels along the outer edges alone, and adds one legend."""
    drawn = next(ax for ax in axes.flat if ax.lines)
    handles, labels = drawn.get_legend_handles_labels()
    xlabel = drawn.get_xlabel()
    ylabel = drawn.get_ylabel()
    for (row, column), ax in np.ndenumerate(axes):
        ax.set(xlabel=xlabel if row == len(axes) - 1 else "", ylabel=ylabel if column == 0 else "")
    entry_width = _LEGEND_HANDLE_WIDTH + _CHARACTER_WIDTH * max(map(len, labels))
    entries_per_row = max(1, int(figure.get_figwidth() / entry_width))
    legend_rows = math.ceil(len(labels) / entries_per_row)
    figure.legend(handles, labels, loc="outside upper center", ncols=math.ceil(len(labels) / legend_rows))


def _roc_curves(store: Store, finished: set[Cell], size: int, *, log: bool) -> Iterator[Drawing]:
    manifest = store.manifest
    lengths = _evenly_spaced(sorted(manifest.grid.n), _MOST_COLUMNS)
    trainings = _evenly_spaced(manifest.grid.n_train, _MOST_ROWS)
    cells = [Cell(size, n, *sizes_at(training, n), 0) for training in trainings for n in lengths]
    if finished.isdisjoint(cells):
        return
    figure, axes = _panels(len(trainings), len(lengths), share_x=not log, share_y=not log)
    for ax, cell in zip(axes.flat, cells, strict=True):
        training = describe((cell.n_train0, cell.n_train1))
        _title(ax, {"|A|": size, "n": cell.n, "N": training})
        if cell in finished:
            plot.roc(ax, store.read(cell), log=log)
    _finish(figure, axes)
    first = ", for the first pair of laws" if manifest.pairs > 1 else ""
    yield Drawing(f"roc_A{size}", f"ROC curves at |A| = {size}{first}. Bands are pointwise intervals.", figure)


def _title(ax: Axes, values: dict[str, object]) -> None:
    *first, last = (f"{name} = {value}" for name, value in values.items() if value != "0")
    gap = "\n" if len(", ".join([*first, last])) > _LONGEST_TITLE else " "
    # A fixed height spares matplotlib from measuring every tick label again for each title.
    ax.set_title(f"{', '.join(first)},{gap}{last}" if first else last, y=1.0)


def _misses_along(summary: Summary, misses: np.ndarray, axis: int, level: float) -> Iterator[Drawing]:
    """Draws `misses` [3, alphabet_size, n, n_train, statistic] along one axis, with a panel for the other two."""
    manifest = summary.manifest
    grid = manifest.grid
    values = (grid.alphabet_size, grid.n, [describe(training) for training in grid.n_train])
    down, across = sorted((other for other in range(3) if other != axis), key=lambda other: len(values[other]))
    rows = _evenly_spaced(range(len(values[down])), _MOST_ROWS)
    columns = _evenly_spaced(range(len(values[across])), _MOST_COLUMNS)
    misses = np.moveaxis(misses, (1 + down, 1 + across), (0, 1))
    if np.isnan(misses[np.ix_(rows, columns)]).all():
        return
    tiny = _has_tiny_errors(manifest, misses)
    figure, axes = _panels(len(rows), len(columns), share_x=axis != _TRAINING_AXIS, share_y=not tiny)
    for ax, (row, column) in zip(axes.flat, itertools.product(rows, columns), strict=True):
        place = dict(sorted({down: row, across: column}.items()))
        _title(ax, {_AXIS_SYMBOLS[other]: values[other][index] for other, index in place.items()})
        if axis == _TRAINING_AXIS:
            sizes, xlabel = _training_axis(summary, grid.n[place[_N_AXIS]])
        else:
            sizes, xlabel = _plain_axis(values[axis], axis)
        logs = misses[row, column]
        series = {label: Estimate.from_logs(*logs[..., index]) for index, label in enumerate(manifest.labels)}
        plot_errors = plot.log_error if tiny else plot.error
        plot_errors(ax, sizes, series, xlabel=xlabel, ylabel=overview.miss_at(manifest, level))
        _tick(ax, sizes, linear=tiny and axis == _N_AXIS)
    _finish(figure, axes)
    caption = (
        f"The {overview.miss_at(manifest, level)} against {_AXIS_SYMBOLS[axis]}: {overview.bands(manifest)}. "
        "Where the value is 0, only the top of its band is drawn, as a hollow triangle. Where the trials "
        "cannot resolve the level, only the bottom is, as one that points up."
    )
    yield Drawing(f"miss_by_{_AXIS_NAMES[axis]}_at_{level:g}", caption, figure)


def _plain_axis(values: Sequence, axis: int) -> tuple[np.ndarray, str]:
    return np.array(values), ("alphabet size $|A|$", "test length $n$")[axis]


def _training_axis(summary: Summary, n: int) -> tuple[np.ndarray, str]:
    """The training size that varies over the grid: N, N0, N1, or else their sum."""
    trainings = summary.manifest.grid.n_train
    first, second = np.array([sizes_at(training, n) for training in trainings]).T
    if all(one == other for one, other in trainings):
        return first, "training length $N$"
    if len({one for one, _ in trainings}) == 1:
        return second, "training length $N_1$"
    if len({other for _, other in trainings}) == 1:
        return first, "training length $N_0$"
    return first + second, "training length $N_0 + N_1$"


def _tick(ax: Axes, sizes: np.ndarray, *, linear: bool) -> None:
    """Ticks the x axis at sizes of the grid. It stays linear where an error exponent is to be read as a slope."""
    if linear or not 0 < _LEAST_LOG_RATIO * sizes.min() <= sizes.max():
        ax.locator_params("x", integer=True, nbins=_FEW_TICKS)
        return
    logs = np.log(sizes)
    targets = np.linspace(logs.min(), logs.max(), _MOST_TICKS if sizes.max() < _WIDE_LABEL else _FEW_TICKS)
    ticks = np.unique(sizes[np.abs(logs - targets[:, None]).argmin(axis=1)])
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:.4g}".replace("e+0", "e") for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
