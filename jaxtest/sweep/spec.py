"""The sweep file: its tables, and reading it."""

import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    SerializeAsAny,
    StrictBool,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

import jaxtest as jt
from jaxtest.chains import MAX_STATES, MAX_STEPS, OnSymbols
from jaxtest.checks import MAX_TRIALS, as_probability
from jaxtest.engine.decisions import MAX_THRESHOLDS
from jaxtest.sweep.families import Alternatives, AnyBasis
from jaxtest.sweep.grid import MAX_CELLS, Grid
from jaxtest.sweep.looks import AnyLooks
from jaxtest.sweep.parsing import (
    UNLESS_EMPTY,
    BadKey,
    Models,
    Real,
    Table,
    as_list,
    brief,
    choose,
    distinct,
    first_fault,
    spell,
    spell_keys,
    whole_number,
)
from jaxtest.sweep.problems import LAW_KEYS, AnyLaws, Hypotheses

Probability = Annotated[Real, AfterValidator(lambda value, info: as_probability(info.field_name, value))]
Trials = Annotated[int, whole_number(1, MAX_TRIALS)]


class Method(Table):
    """The `[method]` table."""

    name: str

    def steering_levels(self, levels: tuple[float, ...]) -> tuple[float, ...]:
        """Those of the sweep's levels that steer the method."""
        return tuple(sorted(levels))

    def build(self, seed: int, levels: tuple[float, ...]) -> Any:
        """The method object for one cell."""
        raise NotImplementedError

    def identity(self, levels: tuple[float, ...]) -> dict[str, Any]:
        """All of the method that a cell's result depends on."""
        return self.model_dump(exclude={"budget"}, exclude_none=True) | {"levels": self.steering_levels(levels)}


class MonteCarlo(Method):
    trials: Trials
    confidence: Probability = 0.95
    width: Real | None = None
    relative: StrictBool = False

    def steering_levels(self, levels: tuple[float, ...]) -> tuple[float, ...]:
        return super().steering_levels(levels) if self.width else ()

    def build(self, seed: int, levels: tuple[float, ...]) -> Any:
        return jt.MonteCarlo(seed=seed, levels=self.steering_levels(levels), **self.model_dump(exclude={"name"}))


class Exact(Method):
    budget: Annotated[int, whole_number(1, MAX_TRIALS)] | None = None

    def build(self, seed: int, levels: tuple[float, ...]) -> Any:
        return jt.Exact(levels=self.steering_levels(levels), **self.model_dump(exclude={"name"}, exclude_none=True))


class RareEvent(Method):
    trials: Trials
    confidence: Probability = 0.95

    def build(self, seed: int, levels: tuple[float, ...]) -> Any:
        return jt.RareEvent(self.trials, seed, confidence=self.confidence, levels=self.steering_levels(levels))


_METHODS: Models = {"monte_carlo": MonteCarlo, "exact": Exact, "rare_event": RareEvent}


Thresholds = Annotated[tuple[Real, ...], BeforeValidator(as_list), AfterValidator(lambda each: tuple(sorted({*each})))]


class Statistic(Table):
    """An entry of `[statistics]`. `use` is a built-in's name, 'FILE.py:FUNCTION' or, from Python, a function."""

    use: str | Callable[..., Any]
    features: AnyBasis | None = None
    alternatives: Alternatives | None = None
    on_symbols: Annotated[StrictBool, UNLESS_EMPTY] = False  # whether a Markov source gives it counts of symbols
    thresholds: Thresholds | None = None  # a rule's own, in place of the sweep's
    others: dict[str, Any]  # the remaining keys, which the function gets as keywords

    @property
    def is_built_in(self) -> bool:
        """Whether `use` names one of jaxtest's own."""
        return isinstance(self.use, str) and ":" not in self.use


def as_table(entry: Any) -> Mapping[str, Any]:
    """An entry of `[statistics]` as a table, with any mark of `markov.on_symbols` as a key."""
    table = entry if isinstance(entry, Mapping) else {"use": entry}
    use = table.get("use")
    return {**table, "use": use.statistic, "on_symbols": True} if isinstance(use, OnSymbols) else table


def _statistic(label: str, entry: Any, *, has_curves: bool) -> tuple[str, dict[str, Any]]:
    """The label and the fields of an entry. A label that itself names a built-in gets the built-in's spelling."""
    if not isinstance(label, str) or not label.strip() or any(unicodedata.category(c) == "Cc" for c in label):
        raise ValueError("a label must be text on one line")
    built_ins, kind = (jt.stats.__all__, "statistic") if has_curves else (jt.rules.__all__, "rule")
    reserved = _RESERVED if has_curves else (*_RESERVED, "thresholds")
    others = spell_keys(as_table(entry), reserved, others=True)
    fields = {key: others.pop(key) for key in reserved if key in others} | {"others": others}
    if "use" not in fields:
        try:
            label = fields["use"] = spell(label, built_ins, kind)
        except ValueError as error:
            raise ValueError(f'{error} (A label of your own needs a key use = "...")') from None
    elif not (isinstance(use := fields["use"], str) or callable(use)):
        raise ValueError(f'expected {{}} or a table such as {{ use = "gutman" }}, not {brief(use)}')
    elif isinstance(use, str) and ":" not in use:
        if use.lower().endswith(".py"):
            raise ValueError(f'name the function too, as in use = "{use}:my_statistic"')
        fields["use"] = spell(use, built_ins, kind)
    return label, fields


_RESERVED = ("use", "features", "alternatives", "on_symbols")


class Sweep(Table):
    """A whole sweep file. docs/sweeps.md describes its keys."""

    seed: Annotated[int, whole_number(0, 2**64 - 1)] = 0
    false_alarm: Annotated[tuple[Probability, ...], BeforeValidator(as_list), AfterValidator(distinct)] = (0.01, 0.05)
    randomized: StrictBool = False
    thresholds: Thresholds = ()
    looks: AnyLooks | None = None
    grid: Grid
    laws: AnyLaws
    method: Annotated[SerializeAsAny[Method], BeforeValidator(lambda t: choose(t, "name", _METHODS, "monte_carlo"))]
    statistics: dict[str, Statistic]

    @property
    def has_curves(self) -> bool:
        """Whether its cells hold ROC curves, as opposed to the answers of rules for M classes."""
        return isinstance(self.laws, Hypotheses)

    @property
    def levels(self) -> tuple[float, ...]:
        """The false alarms to report at, if there are curves."""
        return self.false_alarm if self.has_curves else ()

    @property
    def thresholds_by_rule(self) -> dict[str, tuple[float, ...]]:
        """Each rule's own thresholds, or else the sweep's."""
        return {label: entry.thresholds or self.thresholds for label, entry in self.statistics.items()}

    @field_validator("thresholds", mode="before")
    @classmethod
    def _refuse_table(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            raise ValueError("this list is for all rules; give one its own as wald = { thresholds = [2, 4] }")
        return value

    @field_validator("statistics", mode="before")
    @classmethod
    def _read_statistics(cls, table: Any, info: ValidationInfo) -> dict[str, Any]:
        if not isinstance(table, Mapping) or not table:
            raise ValueError("expected a table with at least one entry, such as gutman = {}")
        has_curves = isinstance(info.data.get("laws"), Hypotheses)
        entries: dict[str, Any] = {}
        for typed, entry in table.items():
            try:
                label, fields = _statistic(typed, entry, has_curves=has_curves)
            except ValueError as error:
                raise BadKey(typed, str(error)) from None
            if entries.setdefault(label, fields) is not fields:
                raise BadKey(typed, f"{label!r} is given twice")
        return entries

    @model_validator(mode="after")
    def _tables_agree(self) -> Self:
        axes = {"alphabet_size": self._alphabet_sizes(), "classes": self.laws.classes_for(self.grid)}
        sweep = self.model_copy(update={"grid": self.grid.model_copy(update=axes)})
        if (cells := math.prod(sweep.grid.shape(self.laws.pairs))) > MAX_CELLS:
            raise BadKey("grid", f"with laws.pairs it spans {cells:,} cells; the limit is {MAX_CELLS:,}")
        if getattr(self.laws, "train_laws", None) and not self.grid.has_training:
            raise BadKey("laws.train_laws", "there are no training samples to follow them; set grid.n_train")
        self._check_keys_suit_laws()
        if self.laws.has_chains:
            sweep._check_limits_of_chains()
        return sweep

    def _alphabet_sizes(self) -> tuple[int, ...]:
        """Those of the grid, or else of the laws that are written out. All of these must agree."""
        written = [(key, size) for key, law in self.laws.entries() if (size := law.own_size)]
        if not (self.grid.alphabet_size or written):
            raise BadKey("grid.alphabet_size", "missing")
        sizes = self.grid.alphabet_size or (written[0][1],)
        asked = f"grid.alphabet_size is {brief(list(sizes))}"
        for key, size in written:
            if sizes != (size,):
                other = asked if self.grid.alphabet_size else f"{written[0][0]} has {sizes[0]}"
                raise BadKey(f"laws.{key}", f"the law has {size} entries, but {other}")
        return sizes

    def _check_keys_suit_laws(self) -> None:
        """Refuses a key that these laws would leave without effect."""
        if self.has_curves:
            if key := "looks" if self.looks else "thresholds" if self.thresholds else None:
                raise BadKey(key, "this is for rules that may reject; write the laws as classes = [P0, P1]")
            return
        for key in sorted({"false_alarm", "randomized"} & self.model_fields_set):
            raise BadKey(key, "this is for the ROC curves of p0 and p1; classes and outliers take thresholds")
        have_own = any(entry.thresholds for entry in self.statistics.values())
        for label, thresholds in self.thresholds_by_rule.items():
            key = f"statistics.{label}.thresholds" if have_own else "thresholds"
            if len(thresholds) > MAX_THRESHOLDS:
                raise BadKey(key, f"the limit is {MAX_THRESHOLDS:,} of them")
            if self.looks and not thresholds:
                raise BadKey(key, "missing; without any, a rule always stops at the first of the looks")
            if getattr(self.laws, "strangers", None) and not thresholds:
                raise BadKey(key, "missing; without any, a rule never rejects the strangers")
        if self.looks:
            self.looks.check(max(self.grid.n))

    def _check_limits_of_chains(self) -> None:
        grid = self.grid
        if max(grid.alphabet_size) > MAX_STATES:
            raise BadKey("grid.alphabet_size", f"a Markov chain has at most {MAX_STATES:,} states")
        longest = max(size for row in grid.training_sizes() for sizes in row for size in sizes)
        for key, length in ("n", max(grid.n)), ("n_train", longest):
            if length > MAX_STEPS:
                raise BadKey(f"grid.{key}", f"a Markov chain runs at most {MAX_STEPS:,} steps, not {length:,}")
        if isinstance(self.method, RareEvent):
            raise BadKey("method.name", 'rare_event is for independent symbols; use "monte_carlo" or "exact"')


_KEYS = {"": Sweep.model_fields, "grid": Grid.model_fields, "laws": LAW_KEYS, "method": MonteCarlo.model_fields}


def parse(tables: Mapping[str, Any]) -> Sweep:
    """Validates the tables of a sweep. A ValueError names the key at fault, as in 'grid.n: ...'."""
    try:
        return Sweep.model_validate(tables)
    except ValidationError as error:
        keys, message = first_fault(error)
    raise ValueError(f"{'.'.join(keys)}: {message}{_misplaced(keys)}")


def _misplaced(keys: tuple[str, ...]) -> str:
    """A hint for a key that was typed under the wrong heading, which in TOML is easily done."""
    *heading, key = keys
    homes = [name for name, known in _KEYS.items() if key in known]
    if not homes or len(heading) > 1 or "".join(heading) in homes:
        return ""
    home = f"under [{homes[0]}]" if homes[0] else "at the top of the file, above the first [table]"
    return f" ({key} belongs {home})"


def read(path: Path) -> tuple[Sweep, str]:
    """The sweep in a file, and the file's text. A ValueError names the key or the line at fault."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return parse(tomllib.loads(text)), text
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: the text is not UTF-8; save the file with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}{_quoted_line(text, str(error))}") from None
    except RecursionError:
        raise ValueError(f"{path} is not valid TOML: its brackets are nested too deeply") from None


def _quoted_line(text: str, message: str) -> str:
    place = re.search(r"at line (\d+)", message)
    return ": " + brief(text.split("\n")[int(place[1]) - 1]) if place else ""
