"""The tables of a sweep of two hypotheses, and the columns that those of `class_tables` share with them."""

import math

import numpy as np

from jaxtest.sweep import tables
from jaxtest.sweep.grid import SYMBOLS, describe
from jaxtest.sweep.store import Manifest
from jaxtest.sweep.summary import Summary
from jaxtest.sweep.tables import Column, Table

UNRESOLVED = f"{tables.AT_LEAST} marks a level that the trials cannot resolve"


def bands(summary: Summary) -> str:
    """What the figures and the overview show around a value."""
    manifest = summary.manifest
    is_exact = manifest.method == "exact"
    intervals = f"{100 * manifest.confidence:g}% intervals"
    if manifest.pairs == 1:
        return "exact" if is_exact else f"with {intervals}"
    pairs = f"the finished ones of {manifest.pairs}" if summary.lacks_pairs else manifest.pairs
    median = f"median over {pairs} {'sets' if manifest.decisions else 'pairs'} of laws, with the middle half of them"
    return median if is_exact else f"{median} and their {intervals}"


def miss_at(manifest: Manifest, level: float) -> str:
    """What is reported at a level. Unless the rule is randomised, ties can keep the false alarm below it."""
    return f"miss at false alarm {'=' if manifest.randomized else '≤'} {tables.exactly(level)}"


def point_keys(summary: Summary, rows: tuple[np.ndarray, ...]) -> list[Column]:
    """The columns that name a point of the grid and a statistic, from each row's index on those axes."""
    manifest = summary.manifest
    grid = manifest.grid
    *point, label = rows
    *sizes, training = point
    axes = zip(grid.axes().items(), sizes, strict=False)  # all but the last
    lengths = np.array(grid.training_sizes())[sizes[-1], training]
    columns = [
        *(tables.key(SYMBOLS[name], np.take(entries, index)) for (name, entries), index in axes),
        tables.numbers("N", [*lengths.T, training], lambda *row: describe(grid.n_train[row[-1]]), is_key=True),
        tables.words("statistic", manifest.labels, label),
    ]
    if summary.lacks_pairs:
        counts = summary.finished_pairs[*point]
        columns.append(tables.key("pairs", counts, lambda count: f"{count} of {manifest.pairs}"))
    return columns


def trials(summary: Summary) -> Column:
    """How many trials each row of summary.csv rests on."""
    return tables.numbers("trials", [summary.column("trials")], lambda count: f"{count:,.0f}" if count else "exact")


def by_point(summary: Summary) -> Table:
    """A row for each statistic and each point of the grid that has a finished pair of laws."""
    manifest = summary.manifest
    has_row = (summary.finished_pairs > 0)[..., None].repeat(len(manifest.labels), axis=-1)
    columns = point_keys(summary, np.nonzero(has_row))
    columns.append(_auc(list(summary.median_auc()[:, has_row]), with_ends=manifest.method == "exact"))
    misses = summary.typical("log_miss")[:, has_row]
    for index, level in enumerate(manifest.levels):
        columns.append(tables.estimates(miss_at(manifest, level), list(misses[..., index])))
    return Table(columns)


def in_short(summary: Summary, overview: Table) -> Table:
    """The overview with the miss at the last level alone, so that it fits a terminal."""
    return Table([*overview.columns[: -len(summary.manifest.levels)], overview.columns[-1]])


def by_cell(summary: Summary) -> Table:
    """The rows of summary.csv."""
    manifest = summary.manifest
    _, label, level = np.indices(summary.values.shape[:3]).reshape(3, -1)
    rule = [tables.numbers("threshold", [summary.column("threshold")], _threshold)]
    if manifest.randomized:
        chance = summary.column("lower_probability")
        lower = np.where(chance > 0, summary.column("lower_threshold"), np.nan)
        rule.append(tables.numbers("lower threshold", [lower], _threshold))
        rule.append(tables.numbers("chance of the lower", [chance], "{:.5g}".format))
    return Table(
        [
            *tables.cell_keys(manifest.grid, summary.cells, len(manifest.labels) * len(manifest.levels)),
            tables.words("statistic", manifest.labels, label),
            tables.key("level", np.take(manifest.levels, level), tables.exactly),
            *rule,
            tables.estimates("false alarm", summary.with_ends("log_false_alarm")),
            tables.estimates("miss", summary.with_ends("log_miss")),
            _auc(summary.with_ends("auc"), with_ends=True),
            trials(summary),
        ]
    )


def rule_in_words(manifest: Manifest) -> str:
    """How to read the thresholds of `by_cell`."""
    mixture = " From the lower threshold up to that one, it does so with the chance given." * manifest.randomized
    return f"A rule decides 1 where its statistic reaches the threshold, and with none it never does.{mixture}"


def _threshold(value: float) -> str:
    return "none" if math.isnan(value) else f"{value:.5g}"


def _auc(values: list[np.ndarray], *, with_ends: bool) -> Column:
    """The column of AUCs, from their values and ends. Ends that read the same are left out."""

    def text(*row: float) -> str:
        value, low, high = (f"{each:.4f}" for each in row)
        return f"{value} [{low}, {high}]" if with_ends and low != high else value

    return tables.numbers("AUC", values, text)
