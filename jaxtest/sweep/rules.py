"""Turns the entries of `[statistics]` into functions, and fingerprints what each one computes."""

import functools
import hashlib
import inspect
import json
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from jaxtest import markov, rules, stats
from jaxtest.chains import Markov
from jaxtest.engine import probes
from jaxtest.engine.tracing.binding import KNOWN_LAWS
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.fingerprints import runs_foreign_code
from jaxtest.labels import SAMPLES
from jaxtest.labels.stacks import in_class_order
from jaxtest.model import TEST_SAMPLES
from jaxtest.sweep.families import stack
from jaxtest.sweep.imports import MODULE_PREFIX, OwnCode
from jaxtest.sweep.parsing import BadKey, brief, spell, spell_keys
from jaxtest.sweep.problems import AnyProblem
from jaxtest.sweep.spec import Statistic, Sweep

SHORT_DIGEST = 16  # hexadecimal digits of a digest that go into the names of files and of their members


def digest(*parts: Any) -> str:
    """A 128-bit hash of JSON data, in hexadecimal. File names and seeds come from it, so it must never change."""
    text = json.dumps(parts, sort_keys=True, default=lambda value: np.asarray(value).tolist())
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


@contextmanager
def blamed_on(key: str) -> Iterator[None]:
    """Turns whatever the body raises, which may be a user's code, into a ValueError that names `key`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        where = f"{key}.{error.key}" if isinstance(error, BadKey) else key
        raise ValueError(f"{where}: {explain(error)}") from error


def explain(error: BaseException) -> str:
    """An exception in a few words, with the line of the user's file that raised it, if one did."""
    text = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    frames = [frame for cause in (error, error.__cause__) if cause for frame in traceback.walk_tb(cause.__traceback__)]
    own = [(frame, line) for frame, line in frames if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)]
    return f"{text} ({own[-1][0].f_code.co_filename}, line {own[-1][1]})" if own else text


@dataclass(frozen=True)
class Rule:
    """A statistic of a sweep, before the settings that depend on the laws are bound."""

    entry: Statistic  # as the sweep file gives it
    function: Callable[..., Any]
    settings: dict[str, Any]  # the function's keywords, but for the features and alternatives
    source: str  # a built-in's name, or a file's code and the function's name; empty for a function from Python

    def bind(self, law: np.ndarray | Markov, seed: Sequence[int]) -> Any:
        """The statistic for the laws that came from `seed`, of which `law` is the first."""
        settings = dict(self.settings)
        if self.entry.features is not None:
            symbols = law.stationary if isinstance(law, Markov) else law
            if symbols is None:
                raise BadKey("features", "they need the stationary law of the first chain, but that has more than one")
            settings["features"] = self.entry.features.build(symbols, seed)
        if self.entry.alternatives is not None:
            settings["alternatives"] = stack(self.entry.alternatives, len(law), seed)
        function = functools.partial(self.function, **settings) if settings else self.function
        return markov.on_symbols(function) if self.entry.on_symbols else function

    def fingerprint(self, bound: Bound | None, problem: AnyProblem) -> str:
        """Changes with what the statistic computes on `problem`, and with its own thresholds."""
        own = [self.entry.thresholds] if self.entry.thresholds else []
        if bound is None:
            built = self.entry.model_dump(include={"features", "alternatives", "on_symbols"}, exclude_none=True)
            return digest(self.source, built, self.settings, *own)[:SHORT_DIGEST]
        # Probes can miss a change in code that the trace does not show, so there its text counts too.
        text = [self.source, self.settings] if runs_foreign_code(bound) else []
        return digest(probes.fingerprint(problem.model, bound), bound.lumpable, text, *own)[:SHORT_DIGEST]


def file_and_function(entry: Statistic, folder: Path) -> tuple[Path, str] | None:
    """The user's file, relative to `folder`, and the name in it, if the entry has them."""
    if callable(entry.use) or entry.is_built_in:
        return None
    file, name = (part.strip() for part in entry.use.rsplit(":", 1))
    return folder / Path(PureWindowsPath(file).as_posix()).expanduser(), name


def resolve(entry: Statistic, sweep: Sweep, folder: Path, code: OwnCode) -> Rule:
    """Finds an entry's function, which may take running the user's file."""
    if place := file_and_function(entry, folder):
        module, text = code.run(place[0])
        name = spell(place[1], [key for key, value in vars(module).items() if callable(value)], "function")
        function = getattr(module, name)
        source = f"{text}\n{name}"
    elif callable(entry.use):
        function = entry.use
        source = ""
    else:
        function = _built_in(entry.use, sweep, on_symbols=entry.on_symbols)
        source = entry.use
    return Rule(entry, function, _settings(function, entry, sweep), source)


def _built_in(name: str, sweep: Sweep, *, on_symbols: bool) -> Callable[..., Any]:
    """The function of that name for the sweep's kind of problem and of counts."""
    if not sweep.has_curves:
        return getattr(rules, name)
    if on_symbols or not sweep.laws.has_chains:
        return getattr(stats, name)
    if name not in markov.__all__:
        others = ", ".join(sorted({*markov.__all__} & {*stats.__all__}))
        raise ValueError(
            f"{name} is a statistic of symbol counts, and the laws are Markov chains. Add on_symbols = true to run it "
            f"as if the symbols were independent, or use one for transitions: {others}"
        )
    return getattr(markov, name)


def _settings(function: Callable[..., Any], entry: Statistic, sweep: Sweep) -> dict[str, Any]:
    """The entry's other keys, checked against the function's signature and spelt as there. Lists become arrays."""
    parameters = inspect.signature(function).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    known = [name for name in parameters if name not in (*TEST_SAMPLES, *KNOWN_LAWS)]
    built = spell_keys(
        entry.model_dump(include={"features", "alternatives"}, exclude_none=True), known, others=open_ended
    )
    suggested = [] if sweep.has_curves else ["thresholds"]  # the entry has taken that key, unless it is misspelt
    settings = spell_keys(entry.others, known + suggested, others=open_ended)
    if names := getattr(sweep.laws, "names", None):  # they are no part of a cell's identity, but the order is
        settings = in_class_order(settings, names[: max(sweep.grid.classes)])
    for key, parameter in parameters.items():
        required = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        if required and key not in {*built, *settings, *SAMPLES, *KNOWN_LAWS}:
            raise BadKey(key, "missing; this statistic needs that setting")
        if entry.is_built_in and key in settings and key not in (*SAMPLES, "priors") and np.ndim(settings[key]):
            raise BadKey(key, f"expected one number, not {brief(settings[key])}; give each value an entry of its own")
    for key, value in settings.items():
        if not isinstance(value, str | dict) and np.asarray(value).dtype == object:
            raise BadKey(key, f"a setting is a number, text, a list or a table, not {brief(value)}")
    return {key: np.array(value) if isinstance(value, list) else value for key, value in settings.items()}
