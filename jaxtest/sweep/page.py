"""report.html: one page that needs no other file. Every piece of text in it is escaped."""

import base64
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

from jaxtest.sweep import overview
from jaxtest.sweep.store import OUTDATED, Store
from jaxtest.sweep.summary import COLUMNS, Summary

_MOST_ROWS = 20_000
_CELL_HEADER = (
    "|A|",
    "n",
    "N0",
    "N1",
    "pair",
    "statistic",
    "level",
    "threshold",
    "false alarm",
    "miss",
    "AUC",
    "trials",
)


def render(store: Store, summary: Summary, pictures: Mapping[str, bytes]) -> str:
    """The page, with `pictures` as a mapping from captions to PNG data."""
    manifest = store.manifest
    settings = dict(manifest.settings)
    if summary.cells:
        about = store.about(summary.cells[0])
        versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
        settings["first cell ran on"] = f"{about['device']}, with {versions}"
    finished = len(summary.cells) == len(store.cells)
    warning = f" {escape(OUTDATED)}" if manifest.is_outdated else ""
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(store.folder.resolve().name),
        state="finished" if finished and not manifest.is_outdated else "unfinished",
        progress=f"{len(summary.cells):,} of {len(store.cells):,} cells are finished." + warning,
        settings="".join(f"<dt>{escape(key)}</dt><dd>{escape(value)}</dd>" for key, value in settings.items()),
        bands=escape(f"{overview.bands(manifest)}; {overview.UNRESOLVED}"),
        overview=_table(overview.header(manifest), overview.rows(summary)),
        figures="".join(itertools.starmap(_figure, pictures.items())) or "<p>No figures were drawn.</p>",
        cells=_table(_CELL_HEADER, _cell_rows(summary)),
    )


def _figure(caption: str, png: bytes) -> str:
    image = f'<img alt="{escape(caption)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _table(header: Sequence[str], rows: Iterator[Iterable[str]]) -> str:
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in header)
    shown = itertools.islice(rows, _MOST_ROWS)
    body = "\n".join("<tr>" + "".join(f"<td>{escape(text)}</td>" for text in row) + "</tr>" for row in shown)
    rest = f"<p>Only the first {_MOST_ROWS:,} rows are here. summary.csv has them all.</p>" if next(rows, None) else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>{rest}"


def _cell_rows(summary: Summary) -> Iterator[list[str]]:
    for values in summary.rows():
        row = dict(zip(COLUMNS, values, strict=True))
        logs = [(row[name], row[f"{name}_low"], row[f"{name}_high"]) for name in ("log_false_alarm", "log_miss")]
        yield [
            *map(str, values[: COLUMNS.index("trials")]),
            "none" if math.isnan(row["threshold"]) else f"{row['threshold']:.5g}",
            *itertools.starmap(overview.estimate, logs),
            f"{row['auc']:.4f} [{row['auc_low']:.4f}, {row['auc_high']:.4f}]",
            f"{row['trials']:,}" if row["trials"] else "exact",
        ]
