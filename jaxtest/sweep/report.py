"""Writes a sweep's outputs from its finished cells: summary.csv, figures/ and report.html."""

import hashlib
import io
import itertools
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from jaxtest.sweep import overview, page
from jaxtest.sweep.grid import Cell
from jaxtest.sweep.outputs import Outputs, read_receipt, write_receipt
from jaxtest.sweep.store import Store
from jaxtest.sweep.summary import Summary
lazy from jaxtest import plot  # matplotlib takes half a second to import
lazy from jaxtest.sweep.figures import draw

SHORT_TABLE_ROWS = 24


def write(
    store: Store, cells: Sequence[Cell], say: Callable[[str], None], *, figures: bool, again: bool = False
) -> list[list[str]]:
    """Brings the outputs up to date with the finished `cells`, and returns the first rows of the overview.

    A receipt says what the outputs were made from, so that a finished sweep is not reported twice, unless `again`.
    `say` is told of any file of the user's that had to be renamed.
    """
    receipt = read_receipt(store.folder)
    inputs = _inputs(store, cells, figures)
    if not again and receipt["inputs"] == inputs and receipt["files"] == _checksums(store.folder, receipt["files"]):
        return receipt["table"]
    summary = Summary.of(store, cells)
    outputs = Outputs(store.folder, say)
    with outputs.writing("summary.csv", "w", encoding="utf-8", newline="") as file:
        summary.write_csv(file)
    drawn = list(_write_figures(store, summary, outputs)) if figures else []
    pictures = {caption: png for _, caption, png in drawn if caption}
    with outputs.writing("report.html") as file:
        file.write(page.render(store, summary, pictures).encode(errors="replace"))
    names = ["summary.csv", "report.html", *(name for name, _, _ in drawn)]
    outputs.tidy(names)
    table = list(itertools.islice(overview.rows(summary), SHORT_TABLE_ROWS + 1))
    write_receipt(store.folder, {"inputs": inputs, "files": _checksums(store.folder, names), "table": table}, say)
    return table


def _write_figures(store: Store, summary: Summary, outputs: Outputs) -> Iterator[tuple[str, str, bytes]]:
    """Writes each figure in two formats, and yields each file's name, its caption if it is a PNG, and its bytes."""
    with plot.style():
        for name, caption, figure in draw(store, summary):
            for kind in ("png", "pdf"):
                figure.savefig(buffer := io.BytesIO(), format=kind)
                figure.set_layout_engine(None)  # laid out once
                with outputs.writing(f"figures/{name}.{kind}") as file:
                    file.write(buffer.getvalue())
                yield f"figures/{name}.{kind}", caption if kind == "png" else "", buffer.getvalue()


def _inputs(store: Store, cells: Sequence[Cell], figures: bool) -> list[str | bool]:
    """All that the outputs depend on, as the receipt holds it."""
    written = [store.path(cell).stat().st_mtime_ns for cell in cells]
    described = store.manifest.model_dump_json() + json.dumps([cells, written])
    return [version("jaxtest"), hashlib.sha256(described.encode()).hexdigest(), figures]


def _checksums(folder: Path, names: Sequence[str]) -> dict[str, int]:
    return {name: zlib.crc32((folder / name).read_bytes()) for name in names if (folder / name).is_file()}
