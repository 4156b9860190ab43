"""The figures of a sweep of classes or outliers.

An error says little without the rejections that bought it. So a figure has a row of panels for each measure, and a
column for each of a few places in the grid.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxtest import plot
from jaxtest.estimates import Estimate
from jaxtest.plot import legends, look, series
from jaxtest.plot.confusions import MOST_WRITTEN
from jaxtest.sweep import overview, panels
from jaxtest.sweep.class_tables import LENGTH, headings, threshold_text
from jaxtest.sweep.figures import has_tiny_errors, key_to_marks
from jaxtest.sweep.grid import SYMBOLS, Grid
from jaxtest.sweep.panels import MOST_COLUMNS, MOST_ROWS, Drawing, evenly_spaced, left_out
from jaxtest.sweep.store import Decisions, Store
from jaxtest.sweep.summary import Summary

_MOST_THRESHOLDS = 3  # that get figures along the axes
_MOST_MATRICES = 2  # side by side
_ENTRY_INCHES = 0.4  # the width of an entry of a matrix, where it is written out
_NAMES_INCHES = 1.6  # beside a matrix
_LEAST_MATRIX_INCHES = 4.2
_MATRIX_ASPECT = 0.75  # its height over its width
_AXIS_LABELS = {
    "alphabet_size": "alphabet size $|A|$",
    "classes": "classes $M$",
    "n": "test length $n$",
    "n_train": "training length $N$",
}

type Place = dict[str, int]  # an index on some of the grid's axes, by their names


def draw(store: Store, summary: Summary, decisions: Decisions) -> Iterator[Drawing]:
    """The figures of the finished cells, one at a time. Use them inside `plot.style()`."""
    if not summary.cells:
        return
    typical = {measure: summary.typical(measure) for measure in headings(decisions)}
    if _ranks(summary) > 1:
        yield _trade(summary, decisions, typical)
    for rank in evenly_spaced(range(_ranks(summary)), _MOST_THRESHOLDS):
        for axis in _long_axes(summary.manifest.grid):
            yield _along(summary, decisions, typical, axis, rank)
    yield _matrices(store, summary)


def not_drawn(summary: Summary) -> list[str]:
    """Sentences that name what has no figure at all."""
    if not _long_axes(summary.manifest.grid):
        return []
    texts = [_threshold_words(summary, rank) for rank in range(_ranks(summary))]
    return left_out("No figure follows the sizes at the threshold", texts, evenly_spaced(texts, _MOST_THRESHOLDS))


def _ranks(summary: Summary) -> int:
    """The most thresholds that any rule has. A figure shows each rule at the threshold of one rank among its own."""
    return int(summary.has_level.sum(axis=1).max())


def _at_rank(summary: Summary, rank: int) -> list[int]:
    """For each rule, the index in `summary.levels` of its threshold. A shorter list is stretched over the ranks."""
    share = rank / max(_ranks(summary) - 1, 1)
    return [own[round(share * (len(own) - 1))] for own in map(np.flatnonzero, summary.has_level)]


def _threshold_words(summary: Summary, rank: int) -> str:
    """The threshold of that rank, or each rule's if they differ."""
    texts = [threshold_text(summary.levels[at]) for at in _at_rank(summary, rank)]
    if len(set(texts)) == 1:
        return texts[0]
    return " and ".join(f"{text} for {label}" for label, text in zip(summary.manifest.labels, texts, strict=True))


def _long_axes(grid: Grid) -> list[str]:
    return [name for name, entries in grid.axes().items() if len(entries) > 1]


def _columns(summary: Summary, along: str | None) -> tuple[list[Place], list[str]]:
    """The places that get a column of panels, on all axes but `along`; and a remark on the others."""
    grid = summary.manifest.grid
    axes = {name: entries for name, entries in grid.axes().items() if name != along}
    orders = [
        sorted(range(len(each)), key=None if name == "n_train" else each.__getitem__) for name, each in axes.items()
    ]
    places = [dict(zip(axes, indices, strict=True)) for indices in itertools.product(*orders)]
    shown = evenly_spaced([each for each in places if summary.finished_pairs[_index(grid, each)].any()], MOST_COLUMNS)
    long_axes = _long_axes(grid)

    def name(place: Place) -> str:
        sizes = [f"{SYMBOLS[axis]} = {axes[axis][index]}" for axis, index in place.items() if axis in long_axes]
        return f"({', '.join(sizes)})"

    return shown, left_out("No panels for", list(map(name, places)), list(map(name, shown)))


def _index(grid: Grid, place: Place) -> tuple[Any, ...]:
    """Picks a place out of an array over the grid."""
    return tuple(place.get(name, slice(None)) for name in grid.axes())


def _title(ax: Axes, grid: Grid, place: Place) -> None:
    axes = grid.axes()
    panels.title(ax, {SYMBOLS[name]: axes[name][index] for name, index in place.items()})


def _at_threshold(summary: Summary, rank: int) -> tuple[str, str]:
    """What a file's name and a caption add to say which threshold they are for, if there is one."""
    words = _threshold_words(summary, rank)
    thresholds = {summary.levels[at] for at in _at_rank(summary, rank)}
    if thresholds == {-np.inf}:
        return "", ""
    return f"_at_{words}" if len(thresholds) == 1 else f"_at_rank{rank + 1}", f" at the threshold {words}"


def _finish(figure: Figure, axes: np.ndarray, summary: Summary, rows: Sequence[str], remarks: Sequence[str]) -> None:
    panels.finish(figure, axes, summary.manifest.labels, remarks)
    for ax, heading in zip(axes[:, 0], rows, strict=True):
        ax.set_ylabel(heading)


def _trade(summary: Summary, decisions: Decisions, typical: dict[str, np.ndarray]) -> Drawing:
    """Draws what a higher threshold buys against what it costs: samples if there are looks, and else rejections.

    Rejections that only their logs tell apart get a row of their own, against the threshold.
    """
    manifest = summary.manifest
    grid = manifest.grid
    rows = headings(decisions)
    if decisions.has_looks:
        name, cost_name, costs = "length", rows.pop(LENGTH), typical[LENGTH][0]
    elif has_tiny_errors(manifest, typical["log_rejection"]):
        name, cost_name, costs = (
            "threshold",
            "threshold",
            np.broadcast_to(summary.levels, typical["log_error"][0].shape),
        )
    else:
        name, cost_name, costs = "rejection", rows.pop("log_rejection"), np.exp(typical["log_rejection"][0])
    places, remarks = _columns(summary, None)
    logs = np.array([[typical[measure][:, *_index(grid, place)] for place in places] for measure in rows])
    tiny = has_tiny_errors(manifest, logs)
    figure, axes = panels.grid(len(rows), len(places), share_x="col", share_y=not tiny)
    for (row, column), ax in np.ndenumerate(axes):
        x = costs[_index(grid, places[column])]
        chances = Estimate.from_logs(*logs[row, column])
        rules = enumerate(zip(manifest.labels, summary.has_level, strict=True))
        points = {label: (x[index, own], chances[index, own]) for index, (label, own) in rules}
        series.errors_along(ax, points, powers=tiny)
        ax.set_xlabel(cost_name)
        if row == 0:
            _title(ax, grid, places[column])
    if any(summary.finished_pairs[_index(grid, place)] < manifest.pairs for place in places):
        remarks.append("Some panels lack some of their sets of laws.")
    remarks = [*key_to_marks(logs, np.array(manifest.pairs), manifest.pairs, "a chance"), *remarks]
    subject = f"The error against the {cost_name}, with a point for each threshold: {overview.bands(summary)}."
    _finish(figure, axes, summary, list(rows.values()), [subject, *remarks])
    return Drawing(f"error_by_{name}", " ".join([subject, *remarks]), figure)


def _along(summary: Summary, decisions: Decisions, typical: dict[str, np.ndarray], axis: str, rank: int) -> Drawing:
    """Draws the measures at the thresholds of one rank, along one axis of the grid."""
    manifest = summary.manifest
    grid = manifest.grid
    rows = headings(decisions)
    places, remarks = _columns(summary, axis)
    at_rank = [typical[measure][..., np.arange(len(manifest.labels)), _at_rank(summary, rank)] for measure in rows]
    # [row, column, 3, x, statistic]
    values = np.array([[measure[:, *_index(grid, place)] for place in places] for measure in at_rank])
    finished = np.array([summary.finished_pairs[_index(grid, place)] for place in places])
    is_chance = np.array([measure != LENGTH for measure in rows])
    tiny = has_tiny_errors(manifest, values[is_chance])
    label = "sequences $M$" if axis == "classes" and decisions.seeks_outlier else _AXIS_LABELS[axis]
    figure, axes = panels.grid(len(rows), len(places), share_x="col", share_y=not tiny)
    for (row, column), ax in np.ndenumerate(axes):
        place = places[column]
        x = np.array(grid.training_sizes()[place["n"]])[:, 0] if axis == "n_train" else np.array(grid.axes()[axis])
        by_rule = dict(zip(manifest.labels, np.moveaxis(values[row, column], -1, 0), strict=True))
        if is_chance[row]:
            chances = {name: Estimate.from_logs(*logs) for name, logs in by_rule.items()}
            (plot.log_error if tiny else plot.error)(ax, x, chances, xlabel=label)
        else:
            _draw_lengths(ax, x, list(by_rule.values()))
        panels.tick_sizes(ax, x, linear=tiny and axis == "n")
        if row == 0:
            _title(ax, grid, place)
            panels.mark_missing_pairs(ax, x, finished[column], manifest.pairs)
    remarks = [*key_to_marks(values[is_chance], finished, manifest.pairs, "a chance"), *remarks]
    suffix, where = _at_threshold(summary, rank)
    subject = f"The error against {SYMBOLS[axis]}{where}: {overview.bands(summary)}."
    _finish(figure, axes, summary, list(rows.values()), [subject, *remarks])
    return Drawing(f"error_by_{axis}{suffix}", " ".join([subject, *remarks]), figure)


def _draw_lengths(ax: Axes, x: np.ndarray, by_rule: Sequence[np.ndarray]) -> None:
    """Draws each rule's mean length and its band, [3, x]."""
    order = np.argsort(x, kind="stable")
    for index, lengths in enumerate(by_rule):
        value, low, high = lengths[:, order]
        ax.plot(x[order], value, **look.line(index), **look.marker(index))
        ax.fill_between(x[order], low, high, color=look.color(index), **look.BAND)


def _matrices(store: Store, summary: Summary) -> Drawing:
    """Draws whole matrices at the middle threshold, for the first set of laws that has the most cells finished."""
    manifest = store.manifest
    counts = collections.Counter(cell.pair for cell in summary.cells)
    pair = max(sorted(counts), key=counts.__getitem__)
    finished = sorted(cell for cell in summary.cells if cell.pair == pair)
    cells = evenly_spaced(finished, _MOST_MATRICES)
    labels = evenly_spaced(manifest.labels, MOST_ROWS)
    rank = _ranks(summary) // 2
    thresholds = dict(zip(manifest.labels, np.take(summary.levels, _at_rank(summary, rank)), strict=True))
    answers = min(max(manifest.grid.classes) + 1, MOST_WRITTEN)
    width = max(_LEAST_MATRIX_INCHES, _ENTRY_INCHES * answers + _NAMES_INCHES)
    figure = Figure(figsize=(width * len(cells), _MATRIX_ASPECT * width * len(labels)))
    axes = figure.subplots(len(labels), len(cells), squeeze=False)
    for cell, column in zip(cells, axes.T, strict=True):
        results = store.read(cell)
        for label, ax in zip(labels, column, strict=True):
            plot.confusion_matrix(ax, results[label], int(results[label].thresholds.searchsorted(thresholds[label])))
            ax.set_ylabel(f"{look.literal(label)}\ntruth" if cell == cells[0] else "")
        sizes = {SYMBOLS[name]: str(size) for name, size in cell._asdict().items() if name != "pair"}
        panels.title(column[0], sizes)
    suffix, where = _at_threshold(summary, rank)
    remarks = [f"The chance of each answer{where}, darker on a log scale from 1e-6 to 1."]
    remarks += ["< marks an answer that was never seen, by the top of its interval."] * (manifest.method != "exact")
    remarks += [f"Only pair {pair} of the {manifest.pairs} sets of laws is shown."] * (manifest.pairs > 1)
    remarks += [f"These are {len(cells)} of {len(finished):,} finished cells."] * (len(cells) < len(finished))
    remarks += left_out("No panels for", manifest.labels, labels)
    legends.add_footnote(figure, " ".join(remarks))
    return Drawing(f"confusion{suffix}", " ".join(remarks), figure)
