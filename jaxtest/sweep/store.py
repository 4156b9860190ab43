"""The folder that holds a sweep's results. docs/sweeps.md describes its format."""

import json
import math
import os
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from jaxtest.confusions import Confusion
from jaxtest.engine.job import REVISION
from jaxtest.results import Result
from jaxtest.sweep import archive, outputs, records
from jaxtest.sweep.grid import AnyCell, ClassCell, Grid
from jaxtest.sweep.parsing import UNLESS_EMPTY, distinct
from jaxtest.sweep.recipe import Recipe

FORMAT_VERSIONS = (1, 2)  # a sweep gets the first that can hold it, so that earlier releases open what they can
OUTDATED = (
    "This folder's cells are from an earlier jaxtest, whose faults could change their numbers (see its changelog)."
)
_MANIFEST = "jaxtest.json"
_ABANDONED_AFTER_SECONDS = 3600  # a temporary file that is older belongs to no live run


class Identity(BaseModel):
    """What tells a cell from those of other settings."""

    digest: str  # of the seed, the laws, the method and the statistics
    fingerprints: tuple[str, ...]  # one for each statistic, in the order of the labels


class Decisions(BaseModel):
    """What is particular to a sweep of classes or outliers."""

    thresholds: tuple[float, ...]  # ascending. A rule without any never rejects
    own_thresholds: Annotated[dict[str, tuple[float, ...]], UNLESS_EMPTY] = {}  # by label, in place of those
    has_looks: bool
    seeks_outlier: bool
    strangers: int  # how many
    names: tuple[str, ...]  # of the classes, if they have any

    @property
    def has_thresholds(self) -> bool:
        """Whether any rule may reject."""
        return bool(self.thresholds or self.own_thresholds)

    def thresholds_of(self, label: str) -> tuple[float, ...]:
        """Those at which a rule's results are stored. Never to reject is to have the threshold -inf."""
        return self.own_thresholds.get(label) or self.thresholds or (-math.inf,)


class Manifest(BaseModel):
    """All that is needed to find and report a sweep's cells without its file or the user's code."""

    format_version: int = 1
    revision: int = 1  # of the engine that the cells are from
    grid: Grid
    pairs: int  # of laws
    levels: tuple[float, ...]  # of false alarm, at which to report
    randomized: bool  # whether a level is met exactly, by choosing at random between two thresholds
    decisions: Annotated[Decisions | None, UNLESS_EMPTY] = None  # None where the cells hold ROC curves
    method: str  # its name in the sweep file
    confidence: float  # of the intervals; 1 for exact results
    labels: tuple[str, ...]  # of the statistics
    settings: dict[str, str]  # in short, for people to read
    identities: dict[int, Identity]  # by alphabet size
    # Where a statistic computes something else than on the first cell of that size. By one of `identity_keys`.
    exceptions: dict[str, Identity] = {}
    recipe: Recipe | None = None  # the earliest folders have none

    @property
    def is_outdated(self) -> bool:
        """Whether faults that could change these cells' numbers have been mended since."""
        return self.revision < REVISION


def identity_keys(cell: AnyCell) -> tuple[str, str]:
    """The cell's two keys in `Manifest.exceptions`: one for it alone, and one for the cells that are like it.

    Cells are alike if they have the same laws and have training samples for the same classes, whatever their sizes.
    """
    if isinstance(cell, ClassCell):
        size, classes, n, training, pair = cell
        return (
            f"A{size}_M{classes}_n{n}_N{training}_pair{pair}",
            f"A{size}_M{classes}_N{'*' if training else 0}_pair{pair}",
        )
    size, n, first, second, pair = cell
    return (
        f"A{size}_n{n}_N{first}-{second}_pair{pair}",
        f"A{size}_N{'*' if first else 0}-{'*' if second else 0}_pair{pair}",
    )


class CellStates(NamedTuple):
    """Some cells, split by the state of their files."""

    done: list[AnyCell]  # the file is there, and its checksum is right
    missing: list[AnyCell]  # there is no file
    damaged: list[AnyCell]  # the checksum is wrong


class Standing(NamedTuple):
    """Every cell of a sweep, by how far it has got."""

    done: list[AnyCell]
    failed: dict[AnyCell, str]  # with the reason
    damaged: list[AnyCell]
    begun: list[AnyCell]  # there is a tally to go on from
    waiting: list[AnyCell]  # nothing of it is stored


@dataclass(frozen=True)
class Store:
    """The cells of one sweep in a folder, which may hold those of other settings too."""

    folder: Path
    manifest: Manifest
    _intact: set[AnyCell] = field(default_factory=set, init=False, compare=False)  # checked or written already

    @classmethod
    def open(cls, place: Path) -> Self:
        """The sweep that was last run in the folder `place`, or the one that the manifest `place` describes."""
        path = place if place.suffix == ".json" and place.is_file() else place / _MANIFEST
        folder = path.parent
        if not path.is_file():
            raise ValueError(f"{folder} holds no sweep: it has no {_MANIFEST}")
        _refuse_other_versions(path)
        try:
            return cls(folder, Manifest.model_validate_json(path.read_bytes()))
        except ValidationError:
            raise ValueError(f"{path} is damaged; `jaxtest run` writes it again and keeps the cells") from None

    def begin(self, say: Callable[[str], None]) -> bool:
        """Makes this the folder's current sweep, and returns whether it was not yet.

        Also clears away what killed runs left half written.
        """
        path = self.folder / _MANIFEST
        if blocking := [place for place in path.parents if place.is_file()]:
            raise ValueError(f"{blocking[0]} is a file, but the results need a folder")
        _refuse_other_versions(path)
        data = self.manifest.model_dump_json(indent=1).encode()
        is_new = not path.exists() or path.read_bytes() != data
        if is_new:
            self._keep_earlier(path, say)
            with archive.replacing(path) as file:
                file.write(data)
        for temporary in [*self.folder.glob(archive.TEMPORARY), *self.folder.glob(f"*/{archive.TEMPORARY}")]:
            with suppress(FileNotFoundError):  # a recent one may be another run's, which can move it at any moment
                if time.time() - temporary.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    temporary.unlink()
        return is_new

    def _keep_earlier(self, path: Path, say: Callable[[str], None]) -> None:
        """Saves what is at `path` under another name, if it is the user's file or an earlier revision's manifest."""
        try:
            data = path.read_bytes()
            earlier = Manifest.model_validate_json(data)
        except FileNotFoundError:
            return
        except ValidationError:
            return outputs.set_aside(path, say)
        if earlier.is_outdated:
            kept = path.with_stem(f"{path.stem}.revision{earlier.revision}.{zlib.crc32(data):08x}")
            with archive.replacing(kept) as file:
                file.write(data)
            say(f"{OUTDATED} They are done again. The old ones stay, and sweep.load({str(kept)!r}) opens them.")

    @cached_property
    def cells(self) -> tuple[AnyCell, ...]:
        """Every cell of the sweep, once, in the order of the grid."""
        return distinct(self.manifest.grid.points(self.manifest.pairs))

    def identity(self, cell: AnyCell) -> Identity:
        """What the cell's results must have been made from."""
        alone, alike = map(self.manifest.exceptions.get, identity_keys(cell))
        return alone or alike or self.manifest.identities[cell.alphabet_size]

    def name(self, cell: AnyCell) -> str:
        """The stem of the cell's file names. It holds nothing that the user typed but numbers."""
        return f"{identity_keys(cell)[0]}_{self.identity(cell).digest}"

    def path(self, cell: AnyCell) -> Path:
        """Where the finished cell is."""
        return self.folder / f"cells/{self.name(cell)}.npz"

    def tally_path(self, cell: AnyCell, platform: str) -> Path:
        """Where an unfinished cell's tally is. Tallies from different platforms cannot be added up."""
        return self.folder / f"unfinished/{self.name(cell)}.{platform}.tally"

    def failure_path(self, cell: AnyCell) -> Path:
        """Where the reason is that a cell failed."""
        return self.folder / f"unfinished/{self.name(cell)}.txt"

    def stems(self, pattern: str) -> set[str]:
        """The names of the cells, of any settings, that have a file matching `pattern`."""
        return {path.name.partition(".")[0] for path in self.folder.glob(pattern)}

    def check_cells(self, cells: Iterable[AnyCell]) -> CellStates:
        """Checks every byte of the cells' files, but for those that this object has checked or written already."""
        states = CellStates([], [], [])
        stored = self.stems("cells/*.npz")  # NFS would remember it, if we asked for a file that is not there yet
        for cell in cells:
            if self.name(cell) not in stored:
                states.missing.append(cell)
                continue
            try:
                if cell not in self._intact:
                    archive.checked_bytes(self.path(cell))
                    self._intact.add(cell)
                states.done.append(cell)
            except FileNotFoundError:
                states.missing.append(cell)
            except archive.Damaged:
                states.damaged.append(cell)
        return states

    def standing(self) -> Standing:
        """How far each cell has got."""
        done, missing, damaged = self.check_cells(self.cells)
        standing = Standing(done, {}, damaged, [], [])
        failed = self.stems("unfinished/*.txt")
        tallied = self.stems("unfinished/*.tally")
        for cell in missing:
            if self.name(cell) in failed:
                with suppress(FileNotFoundError):  # another run has just begun the cell again
                    standing.failed[cell] = self.failure_path(cell).read_text("utf-8", errors="replace")
                    continue
            (standing.begun if self.name(cell) in tallied else standing.waiting).append(cell)
        return standing

    def is_settled(self) -> bool:
        """Whether every cell has finished or failed by now, on whichever machine."""
        for name in ("cells", "unfinished"):
            archive.refresh(self.folder / name)
        ended = self.stems("cells/*.npz") | self.stems("unfinished/*.txt")
        return all(self.name(cell) in ended for cell in self.cells)

    def set_aside(self, cell: AnyCell) -> None:
        """Renames a damaged file, so that the cell is done again and nothing is destroyed."""
        with suppress(FileNotFoundError):  # another run got there first
            os.replace(self.path(cell), self.path(cell).with_suffix(".damaged"))

    def write(self, cell: AnyCell, results: Mapping[str, Result | Confusion], about: Mapping[str, Any]) -> None:
        """Stores a finished cell."""
        members = self._members(cell)
        problem: Any = next(iter(results.values())).problem
        described = json.dumps({**cell._asdict(), **about, "statistics": members})
        header = {"format_version": self.manifest.format_version, "about": np.bytes_(described)}
        arrays = {members[label]: records.of_result(result) for label, result in results.items()}
        archive.save(self.path(cell), header | records.of_problem(problem) | arrays)
        self._intact.add(cell)

    def read(self, cell: AnyCell) -> dict[str, Any]:
        """A finished cell's results by label: each a Result, or with `manifest.decisions` a Confusion."""
        arrays = archive.load(self.path(cell))
        decisions = self.manifest.decisions
        problem = records.problem_from(arrays, cell, decisions.names if decisions else ())
        return {label: records.result_from(arrays[member], problem) for label, member in self._members(cell).items()}

    def about(self, cell: AnyCell) -> dict[str, Any]:
        """The seed, method, versions and device that a finished cell came from."""
        return json.loads(archive.load(self.path(cell))["about"].item())

    def _members(self, cell: AnyCell) -> dict[str, str]:
        """Each label's member of the cell's file. It is named by fingerprint, so that labels may change."""
        fingerprints = self.identity(cell).fingerprints
        return {label: f"result_{mark}" for label, mark in zip(self.manifest.labels, fingerprints, strict=True)}


def _refuse_other_versions(path: Path) -> None:
    try:
        version = json.loads(path.read_bytes())["format_version"]
    except FileNotFoundError, ValueError, LookupError, TypeError:
        return
    if version not in FORMAT_VERSIONS:
        newest = FORMAT_VERSIONS[-1]
        raise ValueError(f"{path} has format version {version}, but this jaxtest reads up to {newest}: upgrade it")
