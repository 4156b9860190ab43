"""A sweep that has been checked from end to end, and the work that each of its cells stands for."""

import json
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxtest.confusions import Confusion
from jaxtest.engine import evaluate, prepare
from jaxtest.engine.decisions import confusion, job_for
from jaxtest.engine.job import REVISION
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.fingerprints import runs_foreign_code
from jaxtest.problem import Problem
from jaxtest.results import Result
from jaxtest.sweep import recipe, rules, spec
from jaxtest.sweep.grid import AnyCell, Cell, describe
from jaxtest.sweep.imports import OwnCode
from jaxtest.sweep.problems import AnyProblem, OutlierLaws, first_law
from jaxtest.sweep.recipe import SweepFile
from jaxtest.sweep.rules import Rule, blamed_on, digest
from jaxtest.sweep.store import Decisions, Identity, Manifest, Store, identity_keys

type Source = str | Path | Mapping[str, Any]

_LONGEST_SETTING = 2000  # characters of a setting that the manifest shows


@dataclass(frozen=True)
class Plan:
    """A sweep with its statistics found."""

    sweep: spec.Sweep
    home: Path  # the folder that the sweep's paths are relative to
    rules: dict[str, Rule]  # by label
    laws_digest: str  # of the `[laws]` table without `pairs` and `names`, so that more pairs change no earlier cell
    code: OwnCode  # the user's files
    file: SweepFile | None = None  # what `sweep` was read from

    def problem(self, cell: AnyCell) -> AnyProblem:
        """The cell's problem. Random laws depend on the seed, the alphabet size, the pair and the class alone."""
        with blamed_on("laws"):
            return self.sweep.laws.problem(cell, self._laws_seed(cell))

    def seed(self, cell: AnyCell) -> int:
        """The seed of the cell's trials. Neither its place in the grid nor the choice of statistics enters."""
        return int(digest(self.sweep.seed, self.laws_digest, cell), 16)

    def evaluate(
        self, cell: AnyCell, progress: Callable[[float], None], checkpoint: Any = None
    ) -> Mapping[str, Result | Confusion]:
        """Does the cell's work."""
        problem = self.problem(cell)
        functions = {label: rule.bind(first_law(problem), self._laws_seed(cell)) for label, rule in self.rules.items()}
        method = self.sweep.method.build(self.seed(cell), self.sweep.levels)
        with self.code.in_force():
            if isinstance(problem, Problem):
                return evaluate(problem, functions, method, progress=progress, checkpoint=checkpoint)
            asked = self._asked(cell.n, functions)
            return confusion(problem, functions, method, **asked, progress=progress, checkpoint=checkpoint)

    def _asked(self, n: int, labels: Container[str]) -> dict[str, Any]:
        """The thresholds of the rules with these labels, and the looks of a cell with that `n`."""
        thresholds = {label: each for label, each in self.sweep.thresholds_by_rule.items() if each and label in labels}
        looks = self.sweep.looks
        return {"thresholds": thresholds or None, "looks": looks.up_to(n) if looks else None}

    def manifest(self) -> Manifest:
        """Checks all that can be checked without work, and describes the sweep for its folder."""
        sweep = self.sweep
        with self.code.in_force():
            identities = {size: self._checked_identity(size) for size in sweep.grid.alphabet_size}
            exceptions = self._exceptions(identities)
        return Manifest(
            format_version=1 if sweep.has_curves and not sweep.laws.has_chains else 2,
            revision=REVISION,
            grid=sweep.grid,
            pairs=sweep.laws.pairs,
            levels=sweep.levels,
            randomized=sweep.randomized,
            decisions=None if sweep.has_curves else _decisions(sweep),
            method=sweep.method.name,
            confidence=getattr(sweep.method, "confidence", 1.0),
            labels=tuple(self.rules),
            settings=_settings(sweep),
            identities=identities,
            exceptions=exceptions,
            recipe=self.file and recipe.of(self.file, sweep, self.home, self.code.files()),
        )

    def _laws_seed(self, cell: AnyCell) -> list[int]:
        return [self.sweep.seed, cell.alphabet_size, cell.pair]

    def _checked_identity(self, size: int) -> Identity:
        """The identity of one cell of this size, once every statistic is known to run at all of them."""
        grid = self.sweep.grid
        with blamed_on("method"):
            method = self.sweep.method.build(0, self.sweep.levels)
        # Work only grows with n, and whether there is training data does not depend on it.
        cells = list(grid.model_copy(update={"alphabet_size": (size,), "n": (max(grid.n),)}).points(1))
        is_exact = isinstance(self.sweep.method, spec.Exact)
        # But for Exact's budget, one cell stands for all that have the same classes and training samples.
        alike = {identity_keys(cell)[1]: cell for cell in cells}
        for cell in cells if is_exact else alike.values():
            problem = self.problem(cell)
            for label, rule in self.rules.items():
                with blamed_on(f"statistics.{label}"):
                    functions = {label: rule.bind(first_law(problem), self._laws_seed(cell))}
                    bound = prepare(problem.model, functions)
                with blamed_on("method"):
                    if not isinstance(cell, Cell):
                        job_for(problem, functions, method, **self._asked(cell.n, functions))
                    elif is_exact:
                        method.check(problem.model, bound)
        return self.identity(cells[0])

    def identity(self, cell: AnyCell) -> Identity:
        """What the cell's results depend on, as things stand now."""
        problem, traced = self._traced(cell)
        fingerprints = []
        for label, rule in self.rules.items():
            with self.code.in_force(), blamed_on(f"statistics.{label}"):
                fingerprints.append(rule.fingerprint(traced.get(label), problem))
        method = self.sweep.method.identity(self.sweep.levels)
        if not self.sweep.has_curves:
            method |= self.sweep.model_dump(include={"thresholds", "looks"}, exclude_none=True)
        whole = digest(REVISION, self.sweep.seed, self.laws_digest, method, sorted(fingerprints))
        return Identity(digest=whole[: rules.SHORT_DIGEST], fingerprints=tuple(fingerprints))

    @property
    def has_own_statistics(self) -> bool:
        """Whether any statistic is the user's, and so can change while its name stays."""
        return not all(rule.entry.is_built_in for rule in self.rules.values())

    def _traced(self, cell: AnyCell) -> tuple[AnyProblem, dict[str, Bound]]:
        """The cell's problem, and the user's own statistics on it."""
        problem = self.problem(cell)
        traced: dict[str, Bound] = {}
        for label, rule in self.rules.items():
            if not rule.entry.is_built_in:
                with self.code.in_force(), blamed_on(f"statistics.{label}"):
                    traced |= prepare(problem.model, {label: rule.bind(first_law(problem), self._laws_seed(cell))})
        return problem, traced

    def _exceptions(self, identities: dict[int, Identity]) -> dict[str, Identity]:
        """The identities that differ from that of their alphabet size, by one of a cell's `identity_keys`.

        A statistic's trace depends on the laws and on which training samples there are, but not on any sample's size.
        So one cell stands for its whole group. But a statistic that calls out of JAX is also known by its values on
        probe samples, which do depend on their sizes, and then each cell has an identity of its own.
        """
        found: dict[str, Identity] = {}
        if not self.has_own_statistics:
            return found
        is_probed: dict[str, bool] = {}  # by group
        for cell in self.sweep.grid.points(self.sweep.laws.pairs):
            alone, alike = identity_keys(cell)
            if alike in is_probed and not is_probed[alike]:
                continue
            if alike not in is_probed:
                is_probed[alike] = any(map(runs_foreign_code, self._traced(cell)[1].values()))
            if (identity := self.identity(cell)) != identities[cell.alphabet_size]:
                found[alone if is_probed[alike] else alike] = identity
        return found


def read(source: Source) -> tuple[spec.Sweep, Path, SweepFile]:
    """The sweep in a file or in its tables, the folder that its paths are relative to, and a file that runs it."""
    if isinstance(source, Mapping):
        return spec.parse(source), Path.cwd(), recipe.file_for(source)
    path = Path(source)
    sweep, text = spec.read(path)
    return sweep, path.absolute().parent, SweepFile(path.name, text)


def make(sweep: spec.Sweep, folder: Path, file: SweepFile | None = None) -> Plan:
    """Finds the sweep's statistics, which runs the user's files."""
    found: dict[str, Rule] = {}
    places = [rules.file_and_function(entry, folder) for entry in sweep.statistics.values()]
    code = OwnCode([place[0] for place in places if place])
    for label, entry in sweep.statistics.items():
        with blamed_on(f"statistics.{label}"):
            found[label] = rules.resolve(entry, sweep, folder, code)
    laws_digest = digest(sweep.laws.model_dump(exclude={"pairs", "names"}, exclude_none=True))
    return Plan(sweep, folder, found, laws_digest, code, file)


@dataclass(frozen=True)
class PortablePlan:
    """A sweep in a form that can be sent to another process, where editing the sweep file no longer changes it."""

    sweep: spec.Sweep
    home: Path  # as in `Plan`
    out: Path  # the folder for the results
    manifest: Manifest  # as the sender worked it out

    def open(self) -> tuple[Plan, Store]:
        """The plan and its store, provided that the statistics are still those that the manifest names."""
        plan = make(self.sweep, self.home)
        found = plan.manifest()
        if (found.identities, found.exceptions) != (self.manifest.identities, self.manifest.exceptions):
            raise ValueError("a statistic's code, or the version of JAX, has changed since this sweep was started")
        return plan, Store(self.out, self.manifest)


def _decisions(sweep: spec.Sweep) -> Decisions:
    return Decisions(
        thresholds=sweep.thresholds,
        own_thresholds={label: entry.thresholds for label, entry in sweep.statistics.items() if entry.thresholds},
        has_looks=sweep.looks is not None,
        seeks_outlier=isinstance(sweep.laws, OutlierLaws),
        strangers=len(getattr(sweep.laws, "strangers", None) or ()),
        names=getattr(sweep.laws, "names", None) or (),
    )


def _settings(sweep: spec.Sweep) -> dict[str, str]:
    """The sweep's settings as text, by dotted keys: the attributes of an export to xarray."""
    statistics = {
        f"statistics.{label}": entry.model_dump(exclude={"others"}, exclude_none=True) | entry.others
        for label, entry in sweep.statistics.items()
    }
    asked = {"false_alarm", "randomized"} if sweep.has_curves else {"thresholds", "looks"}
    settings = {
        **sweep.model_dump(include={"seed", *asked}, exclude_none=True),
        **{f"grid.{name}": entries for name, entries in sweep.grid.axes().items()},
        "grid.n_train": ", ".join(map(describe, sweep.grid.n_train)),
        **{f"laws.{key}": value for key, value in sweep.laws.model_dump(exclude_none=True).items()},
        **{f"method.{key}": value for key, value in sweep.method.model_dump(exclude_none=True).items()},
        **statistics,
    }
    return {key: _setting_text(value) for key, value in settings.items()}


def _setting_text(value: Any) -> str:
    def plain(value: Any) -> Any:
        return getattr(value, "__name__", "a function") if callable(value) else np.asarray(value).tolist()

    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=plain)
    return text if len(text) <= _LONGEST_SETTING else text[:_LONGEST_SETTING] + " ..."
