"""Writes a sweep's outputs from its finished cells: summary.csv, figures/ and report.html."""

import hashlib
import io
import itertools
import json
import zlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxtest.sweep import archive, overview, page
from jaxtest.sweep.grid import Cell
from jaxtest.sweep.store import Store
from jaxtest.sweep.summary import Summary
lazy from jaxtest import plot  # matplotlib takes half a second to import
lazy from jaxtest.sweep.figures import draw

SHORT_TABLE_ROWS = 24
_RECEIPT = ".outputs.json"


def write(store: Store, cells: Sequence[Cell], *, figures: bool, again: bool = False) -> list[list[str]]:
    """Brings the outputs up to date with the finished `cells`, and returns the first rows of the overview.

    A receipt says what the outputs were made from, so that a finished sweep is not reported twice, unless `again`.
    """
    receipt = _receipt(store.folder)
    inputs = _inputs(store, cells, figures)
    if not again and receipt["inputs"] == inputs and receipt["files"] == _checksums(store.folder, receipt["files"]):
        return receipt["table"]
    summary = Summary.of(store, cells)
    with archive.replacing(store.folder / "summary.csv", "w", encoding="utf-8", newline="") as file:
        summary.write_csv(file)
    drawn = list(_write_figures(store, summary)) if figures else []
    with archive.replacing(store.folder / "report.html") as file:
        file.write(
            page.render(store, summary, {caption: png for _, caption, png in drawn if caption}).encode(errors="replace")
        )
    files = _checksums(store.folder, ["summary.csv", "report.html", *(name for name, _, _ in drawn)])
    for figure in store.folder.glob("figures/*"):
        if f"figures/{figure.name}" in receipt["files"].keys() - files.keys():  # ours, and of other settings
            figure.unlink(missing_ok=True)
    table = list(itertools.islice(overview.rows(summary), SHORT_TABLE_ROWS + 1))
    with archive.replacing(store.folder / _RECEIPT) as file:
        file.write(json.dumps({"inputs": inputs, "files": files, "table": table}).encode())
    return table


def _write_figures(store: Store, summary: Summary) -> Iterator[tuple[str, str, bytes]]:
    with plot.style():
        for name, caption, figure in draw(store, summary):
            for kind in ("png", "pdf"):
                figure.savefig(buffer := io.BytesIO(), format=kind)
                figure.set_layout_engine(None)  # laid out once
                with archive.replacing(store.folder / f"figures/{name}.{kind}") as file:
                    file.write(buffer.getvalue())
                yield f"figures/{name}.{kind}", caption if kind == "png" else "", buffer.getvalue()


def _inputs(store: Store, cells: Sequence[Cell], figures: bool) -> list[Any]:
    written = [store.path(cell).stat().st_mtime_ns for cell in cells]
    described = store.manifest.model_dump_json() + json.dumps([cells, written])
    return [version("jaxtest"), hashlib.sha256(described.encode()).hexdigest(), figures]


def _checksums(folder: Path, names: Sequence[str]) -> dict[str, int]:
    return {name: zlib.crc32((folder / name).read_bytes()) for name in names if (folder / name).is_file()}


def _receipt(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / _RECEIPT).read_bytes())
    except FileNotFoundError, ValueError:
        return {"inputs": None, "files": {}}
