"""The building blocks of the sweep file's parser: forgiving about spelling, and precise about what is wrong."""

import difflib
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from jaxtest.checks import as_count
from jaxtest.labels import row_labels
from jaxtest.labels.array import find_alphabet

_LEAST_LIKENESS = 0.5  # from 0 to 1, between a misspelt name and the one that a message suggests
_LONGEST_QUOTE = 80  # characters of a value in a message


class BadKey(ValueError):
    """A fault at `key` of the table that is being read."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _folded(name: str) -> str:
    return name.strip().casefold().replace("-", "_").replace(" ", "_")


def spell(name: Any, known: Collection[str], kind: str) -> str:
    """The member of `known` that `name` means, whatever its letter case; else a ValueError with the nearest one."""
    if isinstance(name, str) and name in known:
        return name
    spellings = {_folded(choice): choice for choice in known}
    if (folded := _folded(str(name))) in spellings:
        return spellings[folded]
    nearest = difflib.get_close_matches(folded, spellings, n=1, cutoff=_LEAST_LIKENESS)
    hint = f"did you mean {spellings[nearest[0]]!r}?" if nearest else f"the choices are: {', '.join(known) or 'none'}"
    raise ValueError(f"unknown {kind} {name!r}; {hint}")


def spell_keys(table: Mapping[str, Any], known: Collection[str], *, others: bool = False) -> dict[str, Any]:
    """`table` with its keys spelt as in `known`. Keys that are not there are refused, or kept with `others`."""
    spelt: dict[str, Any] = {}
    for key, value in table.items():
        try:
            right = spell(key, known, "key")
        except ValueError as error:
            if not others:
                raise BadKey(key, str(error)) from None
            right = key
        if right in spelt:
            raise BadKey(
                key, f"{right!r} is given twice" + ("; the training length N is n_train" if right == "n" else "")
            )
        spelt[right] = value
    return spelt


class Table(BaseModel):
    """A table of the sweep file, whose keys may be in any letter case."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, table: Any) -> dict[str, Any]:
        if not isinstance(table, Mapping):
            raise ValueError(f"expected a table with keys among {', '.join(cls.model_fields)}, not {brief(table)}")
        return spell_keys(table, cls.model_fields)


type Models = Mapping[str, type[Table]]


def choose(table: Any, tag: str, models: Models, default: str | None = None) -> Table:
    """Reads `table` by the model that its key `tag` names. A bare name stands for a table that holds only it."""
    table = spell_keys(table if isinstance(table, Mapping) else {tag: table}, [tag], others=True)
    if tag not in table and default is None:
        spell_keys(table, {key: None for model in models.values() for key in model.model_fields})
        raise BadKey(tag, f"missing; the choices are: {', '.join(models)}")
    try:
        name = spell(table.get(tag, default), models, tag)
    except ValueError as error:
        raise BadKey(tag, str(error)) from None
    return models[name].model_validate({**table, tag: name})


def as_list(value: Any) -> list[Any]:
    """`value` as a list that is not empty, so that one value may stand for a list of one."""
    if hasattr(value, "__array__"):
        rows = row_labels(value)
        if find_alphabet(value) or rows != list(range(len(rows))):
            raise ValueError(
                "a sweep has no labels for its symbols; put every array in one order, and pass it as a list"
            )
        value = np.asarray(value).tolist()
    values = list(value) if isinstance(value, list | tuple | range) else [value]
    if not values:
        raise ValueError("the list is empty")
    return values


def distinct[T](values: Iterable[T]) -> tuple[T, ...]:
    """`values` in their order, without repeats."""
    return tuple(dict.fromkeys(values))


def whole_number(least: int, limit: int) -> BeforeValidator:
    """Validates a whole number from `least` to `limit`, which may be written as 1e6."""

    def validate(value: Any, info: ValidationInfo) -> int:
        return as_count(info.field_name or "the value", number(value), least=least, limit=limit)

    return BeforeValidator(validate)


def number(value: Any) -> Any:
    """`value`, if it is a number: text and booleans are never converted."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        advice = "; write it without quotes" if isinstance(value, str) else ""
        advice += ", and as a fraction: 0.05 for 5%" if "%" in brief(value) else ""
        raise ValueError(f"expected a number, not {brief(value)}{advice}")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"{brief(value)} is too large; the limit is {sys.float_info.max:.3g}")
    return value


Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(number)]

# Leaves a field out of what is stored unless it is in use, so that a sweep without it stays in format 1.
UNLESS_EMPTY = Field(exclude_if=lambda value: not value)


def brief(value: Any) -> str:
    """`value` for a message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - len("...")] + "..."


def first_fault(error: ValidationError) -> tuple[tuple[str, ...], str]:
    """The keys that lead to the first fault in `error`, and what is wrong there."""
    fault = error.errors()[0]
    keys = tuple(key for key in fault["loc"] if isinstance(key, str))
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, BadKey):
        return (*keys, str(cause.key)), str(cause)
    if cause is not None:
        return keys, str(cause)
    return keys, "missing" if fault["type"] == "missing" else f"{fault['msg'].lower()}, not {brief(fault['input'])}"
