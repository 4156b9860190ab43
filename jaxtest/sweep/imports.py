"""Running a sweep's own Python files, so that each sweep sees the modules beside its files and no other sweep's."""

import ast
import importlib
import pkgutil
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxtest.engine import devices

MODULE_PREFIX = "jaxtest_rules_"
_INSTALLED = tuple(
    Path(prefix) / folder for prefix in (sys.prefix, sys.base_prefix) for folder in ("lib", "Lib", "DLLs")
)

_turn = threading.Condition()
_in_force: list[OwnCode] = []  # one sweep's code, once for each thread that is using it


def _is_installed(path: str) -> bool:
    place = Path(path)
    return not {"site-packages", "dist-packages"}.isdisjoint(place.parts) or any(map(place.is_relative_to, _INSTALLED))


def _is_loose(name: str) -> bool:
    """Whether a top-level module that is loaded came from a folder of the user's, and not from an installed package."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or name in ("__main__", "jaxtest"):
        return False
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return bool(places) and not any(map(_is_installed, places))


def _taken(packages: set[str]) -> dict[str, types.ModuleType]:
    """These top-level modules and all below them, removed from `sys.modules`."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}


class OwnCode:
    """The Python files of one sweep, and what they import. Outside `in_force`, no trace of them is left."""

    def __init__(self, files: list[Path]) -> None:
        self._added = list(dict.fromkeys(str(file.parent) for file in files))  # to `sys.path`, by us or by the files
        self._modules: dict[str, types.ModuleType] = {}
        self._files: dict[Path, tuple[types.ModuleType, str]] = {}

    def run(self, path: Path) -> tuple[types.ModuleType, str]:
        """The module in one of the files, and its code without comments or layout. Each file runs once."""
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        if path not in self._files:
            tree = ast.parse(path.read_bytes(), str(path))
            module = types.ModuleType(f"{MODULE_PREFIX}{len(self._files)}")
            module.__file__ = str(path)
            with self.in_force(), devices.settings():  # or the arrays that it defines would be rounded to float32
                sys.modules[module.__name__] = module
                exec(compile(tree, path, "exec"), vars(module))
            self._files[path] = module, ast.unparse(tree)
        return self._files[path]

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """While this lasts, the files can import what lies beside them. Another sweep's files wait their turn."""
        if not self._added:
            yield
            return
        with _turn:
            _turn.wait_for(lambda: self in _in_force or not _in_force)
            if not _in_force:
                self._enter()
            _in_force.append(self)
        try:
            yield
        finally:
            with _turn:
                _in_force.pop()
                if not _in_force:
                    self._leave()
                    _turn.notify_all()

    def _enter(self) -> None:
        importlib.invalidate_caches()
        beside = {module.name for module in pkgutil.iter_modules(self._added)}
        self._hidden = _taken(set(filter(_is_loose, beside)) | {name.partition(".")[0] for name in self._modules})
        self._before = sys.path.copy(), set(sys.modules), sys.dont_write_bytecode
        installed = list(filter(_is_installed, sys.path))
        sys.path[:] = dict.fromkeys([*installed, *self._added, *sys.path])
        sys.modules.update(self._modules)
        sys.dont_write_bytecode = True  # a .pyc file misses an edit of the same length within the same second

    def _leave(self) -> None:
        path, modules, sys.dont_write_bytecode = self._before
        self._added = list(dict.fromkeys([*self._added, *(entry for entry in sys.path if entry not in path)]))
        sys.path[:] = path
        beside = {module.name for module in pkgutil.iter_modules(self._added)}
        new = {name for name in sys.modules.keys() - modules if "." not in name}
        own = {
            name for name in new if name.startswith(MODULE_PREFIX) or (_is_loose(name) and self._holds(name, beside))
        }
        self._modules = _taken(own)
        sys.modules.update(self._hidden)

    def _holds(self, name: str, beside: set[str]) -> bool:
        return name in beside or any((Path(folder) / name).is_dir() for folder in self._added)
