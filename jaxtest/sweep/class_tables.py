"""The tables of a sweep of classes or outliers: an overview by point of the grid, and one with every cell."""

import math
from collections.abc import Sequence

import numpy as np

from jaxtest.sweep import overview, tables
from jaxtest.sweep.store import Decisions
from jaxtest.sweep.summary import Summary
from jaxtest.sweep.tables import Column, Table

LENGTH = "samples"  # the one measure that is no probability


def headings(decisions: Decisions) -> dict[str, str]:
    """The measures that say something of this sweep, with their names in the report."""
    shown = {"log_error": "error"}
    if decisions.has_thresholds:
        shown["log_rejection"] = "undecided" if decisions.has_looks else "rejection"
        if decisions.seeks_outlier or decisions.strangers:
            shown["log_false_alarm"] = "false alarm"
    if decisions.has_looks:
        shown[LENGTH] = "mean length"
    return shown


def threshold_text(threshold: float) -> str:
    """A threshold as it was typed."""
    return "none" if threshold == -math.inf else tables.exactly(threshold)


def by_point(summary: Summary, decisions: Decisions, *, with_ends: bool = True) -> Table:
    """A row for each rule, each threshold and each point of the grid that has a finished set of laws."""
    has_row = (summary.finished_pairs > 0)[..., None, None] & summary.has_level
    *keys, place = np.nonzero(has_row)
    columns = [*overview.point_keys(summary, tuple(keys)), *_thresholds(summary, decisions, place)]
    for measure, heading in headings(decisions).items():
        values = summary.typical(measure)[:, has_row]
        columns.append(_column(measure, heading, list(values) if with_ends else [values[0]] * 3))
    return _without_idle_training(summary, columns)


def by_cell(summary: Summary, decisions: Decisions) -> Table:
    """The rows of summary.csv."""
    manifest = summary.manifest
    label, place = np.tile(np.nonzero(summary.has_level), len(summary.cells))
    shown = {"log_error": "error", "log_worst_error": "worst error"} | headings(decisions)
    columns = [
        *tables.cell_keys(manifest.grid, summary.cells, int(summary.has_level.sum())),
        tables.words("statistic", manifest.labels, label),
        *_thresholds(summary, decisions, place),
        *(_column(measure, heading, summary.with_ends(measure)) for measure, heading in shown.items()),
        overview.trials(summary),
    ]
    return _without_idle_training(summary, columns)


def rule_in_words(decisions: Decisions) -> str:
    """How to read the columns of `by_cell`."""
    one = "sequence" if decisions.seeks_outlier else "class"
    otherwise = "goes on to the next look, or ends undecided at n" if decisions.has_looks else "rejects"
    condition = f" if that reaches the threshold, and otherwise {otherwise}" if decisions.has_thresholds else ""
    sentences = [
        f"A rule names the {one} with the largest score{condition}.",
        f"An error is naming a wrong one. The worst is under the hardest {one}, and the other columns are averages.",
    ]
    if "log_false_alarm" in headings(decisions):
        case = "when none is an outlier" if decisions.seeks_outlier else "for a stranger, averaged over the strangers"
        sentences.append(f"A false alarm is naming a {one} {case}.")
    return " ".join(sentences)


def _thresholds(summary: Summary, decisions: Decisions, places: np.ndarray) -> list[Column]:
    """The column of thresholds, if the sweep has any."""
    column = tables.key("threshold", np.take(summary.levels, places), threshold_text)
    return [column] if decisions.has_thresholds else []


def _column(measure: str, heading: str, values: Sequence[np.ndarray]) -> Column:
    return tables.numbers(heading, values, _length) if measure == LENGTH else tables.estimates(heading, values)


def _length(*row: float) -> str:
    value, low, high = (f"{each:,.2f}" for each in row)
    return value if low == high else f"{value} [{low}, {high}]"


def _without_idle_training(summary: Summary, columns: list[Column]) -> Table:
    return Table([column for column in columns if column.name != "N" or summary.manifest.grid.has_training])
