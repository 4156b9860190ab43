"""Turns the entries of `[statistics]` into functions, and fingerprints what each one computes."""

import ast
import functools
import hashlib
import inspect
import json
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import jax
import numpy as np

from jaxtest import stats
from jaxtest.checks import SAMPLES
from jaxtest.engine import devices
from jaxtest.engine.binding import KNOWN_LAWS, Bound
from jaxtest.problem import Problem
from jaxtest.sweep.families import stack
from jaxtest.sweep.spec import Statistic
from jaxtest.sweep.tables import BadKey, brief, spell, spell_keys

_MODULE_PREFIX = "jaxtest_rules_"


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
    own = [(frame, line) for frame, line in frames if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)]
    return f"{text} ({own[-1][0].f_code.co_filename}, line {own[-1][1]})" if own else text


@dataclass(frozen=True)
class Rule:
    """A statistic of a sweep, before the settings that depend on the laws are bound."""

    entry: Statistic
    function: Callable[..., Any]
    settings: dict[str, Any]
    source: str

    def bind(self, p0: np.ndarray, seed: Sequence[int]) -> Callable[..., Any]:
        """The statistic for the pair of laws with this `p0` and `seed`."""
        settings = dict(self.settings)
        if self.entry.features is not None:
            settings["features"] = self.entry.features.build(p0, seed)
        if self.entry.alternatives is not None:
            settings["alternatives"] = stack(self.entry.alternatives, len(p0), seed)
        return functools.partial(self.function, **settings) if settings else self.function

    def fingerprint(self, bound: Bound, problem: Problem) -> str:
        """Changes whenever the statistic does on this alphabet, but not with its label or its file's comments."""
        entry = self.entry.model_dump(include={"features", "alternatives"}, exclude_none=True)
        program = [] if self.entry.is_built_in else _program(bound, problem)
        if callable(self.entry.use) and "callback" in program[0]:
            raise ValueError('a change in a host callback cannot be seen; put it in a file, as use = "FILE.py:NAME"')
        return digest(self.source, entry, self.settings, program)[:16]


def resolve(entry: Statistic, folder: Path, modules: dict[Path, tuple[types.ModuleType, str]]) -> Rule:
    """Finds an entry's function, running the user's file (relative to `folder`) if `modules` lacks it."""
    if callable(entry.use):
        function, source = entry.use, ""
    elif entry.is_built_in:
        function, source = getattr(stats, entry.use), entry.use
    else:
        file, name = (part.strip() for part in entry.use.rsplit(":", 1))
        path = folder / Path(PureWindowsPath(file).as_posix()).expanduser()
        module, code = modules[path] = modules.get(path) or _run_file(path)
        name = spell(name, [key for key, value in vars(module).items() if callable(value)], "function")
        function, source = getattr(module, name), f"{code}\n{name}"
    return Rule(entry, function, _settings(function, entry), source)


def _run_file(path: Path) -> tuple[types.ModuleType, str]:
    """The module in `path`, and its code without comments or layout. A stale .pyc file is never consulted."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    tree = ast.parse(path.read_bytes(), str(path))
    name = _MODULE_PREFIX + digest(str(path))
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the files beside it
    with devices.settings():  # or the arrays that it defines would be rounded to float32
        exec(compile(tree, path, "exec"), vars(module))
    return module, ast.unparse(tree)


def _settings(function: Callable[..., Any], entry: Statistic) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    known = [name for name in parameters if name not in ("x", *KNOWN_LAWS)]
    built = spell_keys(
        entry.model_dump(include={"features", "alternatives"}, exclude_none=True), known, others=open_ended
    )
    settings = spell_keys(entry.others, known, others=open_ended)
    for key, parameter in parameters.items():
        required = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        if required and key not in {*built, *settings, *SAMPLES, *KNOWN_LAWS}:
            raise BadKey(key, "missing; this statistic needs that setting")
        if entry.is_built_in and key in settings and key not in SAMPLES and np.ndim(settings[key]):
            raise BadKey(key, f"expected one number, not {brief(settings[key])}; give each value an entry of its own")
    for key, value in settings.items():
        if not isinstance(value, str | dict) and np.asarray(value).dtype == object:
            raise BadKey(key, f"a setting is a number, text, a list or a table, not {brief(value)}")
    return {key: np.array(value) if isinstance(value, list) else value for key, value in settings.items()}


def _program(bound: Bound, problem: Problem) -> list[str]:
    """The traced program and the arrays that it uses, which show changes in imported modules and data files too."""
    jaxpr = bound.program.jaxpr
    counts = [jax.ShapeDtypeStruct((problem.alphabet_size,), bound.program.dtype) for _ in bound.samples]
    with devices.settings():
        traced = jax.jit(lambda *arrays: jax.core.eval_jaxpr(jaxpr, *arrays)).trace(bound.constants, *counts)
        text = traced.lower(lowering_platforms=("cpu",)).as_text()  # so that a login node and a GPU node agree
    # The laws are told apart by their settings. Their last bits can differ from one processor to another.
    laws = {problem.p0.tobytes(): "p0", problem.p1.tobytes(): "p1"}
    arrays = [np.asarray(constant).tobytes() for constant in bound.constants]
    return [text, *(laws.get(data) or hashlib.sha256(data).hexdigest() for data in arrays)]
