"""What a report says about the finished cells. Only this file ties the report to a kind of result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import IO

from jaxtest.sweep import class_tables, overview
from jaxtest.sweep.grid import AnyCell
from jaxtest.sweep.store import Decisions, Store
from jaxtest.sweep.summary import Summary
from jaxtest.sweep.tables import Table
lazy from jaxtest.sweep import class_figures, figures, panels  # matplotlib takes half a second to import

type Drawings = Iterable[panels.Drawing]  # in a dataclass's field, this would import it at once


@dataclass(frozen=True)
class Contents:
    """The parts of a report that depend on what a cell holds."""

    write_csv: Callable[[IO[str]], None]
    overview: Table
    short_overview: Table  # narrow enough for a terminal
    overview_note: str  # what its numbers are, as a phrase
    short_note: str  # likewise, of the short one
    cells: Table
    cells_note: str  # in whole sentences
    draw: Callable[[], Drawings]  # called inside `plot.style()`
    not_drawn: Callable[[], list[str]]  # sentences on what has no figure


def of(store: Store, cells: Sequence[AnyCell]) -> Contents:
    """The contents for finished cells of any kind."""
    summary = Summary.of(store, cells)
    decisions = store.manifest.decisions
    return _of_answers(store, summary, decisions) if decisions else _of_curves(store, summary)


def _of_answers(store: Store, summary: Summary, decisions: Decisions) -> Contents:
    medians = ", and the median over the sets of laws" * (store.manifest.pairs > 1)
    exactness = "exact" if store.manifest.method == "exact" else "the intervals are in the files"
    return Contents(
        write_csv=summary.write_csv,
        overview=class_tables.by_point(summary, decisions),
        short_overview=class_tables.by_point(summary, decisions, with_ends=False),
        overview_note=f"averaged over the classes; {overview.bands(summary)}",
        short_note=f"averaged over the classes{medians}; {exactness}",
        cells=class_tables.by_cell(summary, decisions),
        cells_note=class_tables.rule_in_words(decisions),
        draw=lambda: class_figures.draw(store, summary, decisions),
        not_drawn=lambda: class_figures.not_drawn(summary),
    )


def _of_curves(store: Store, summary: Summary) -> Contents:
    by_point = overview.by_point(summary)
    has_bounds = any(column.known < len(column.texts) for column in by_point.columns)
    note = overview.bands(summary) + f"; {overview.UNRESOLVED}" * has_bounds
    return Contents(
        write_csv=summary.write_csv,
        overview=by_point,
        short_overview=overview.in_short(summary, by_point),
        overview_note=note,
        short_note=note,
        cells=overview.by_cell(summary),
        cells_note=overview.rule_in_words(store.manifest),
        draw=lambda: figures.draw(store, summary),
        not_drawn=lambda: figures.not_drawn(summary),
    )
