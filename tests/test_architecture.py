"""Imports point only downward, and importing or calling jaxtest leaves the user's process as it was."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import jaxtest as jt

PACKAGE = Path(jt.__file__).parent
FLOORS = [
    "labels checks numerics fusion symbol_sums tuning laws counts samples features sampling divergences mismatched "
    "losses paths chains sequences ceilings calls",
    "stats rules markov theory",
    "sources model problem classes estimates levels results confusions engine",
    "cli __init__ __main__ sweep plot planning",
]
FLOOR = {name: floor for floor, names in enumerate(FLOORS) for name in names.split()}


def imports():
    """(part of jaxtest, dotted name that it imports) for every import, those inside functions too."""
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, (prefix + alias.name).split(".")) for alias in node.names)


def files_with(pattern):
    paths = PACKAGE.rglob("*.py")
    return {path.relative_to(PACKAGE).as_posix() for path in paths if re.search(pattern, path.read_text("utf-8"))}


def test_imports_point_downward():
    inside = {(part, name[1]) for part, name in imports() if name[0] == "jaxtest" and name[1:]}
    assert len(inside) > 20
    assert [(part, used) for part, used in inside if FLOOR[part] < FLOOR.get(used, 3)] == []
    assert not {("engine", part) for part in FLOORS[1].split()} & inside  # the engine knows no particular statistic
    assert {used for part, used in inside if part == "theory"} <= {"theory", "checks", "labels"}  # an independent check


def test_only_the_mismatched_fit_imports_optax_and_nothing_imports_private_jax():
    assert {part for part, name in imports() if name[0] == "optax"} == {"mismatched"}
    assert [name for _, name in imports() if name[:2] in (["jax", "experimental"], ["jax", "_src"])] == []


def test_only_tracing_opens_a_trace():
    assert files_with(r"jax\.extend|jax import .*extend|\.eqns\b") <= {
        path.relative_to(PACKAGE).as_posix() for path in (PACKAGE / "engine" / "tracing").glob("*.py")
    }
    assert files_with(r"jax\.extend")


def test_only_tuning_asks_for_the_platform():
    assert files_with(r"default_backend|\.platform\b|memory_stats") == {"tuning.py"}
    assert files_with(r"platform_dependent") == {
        "fusion.py",
        "symbol_sums.py",
    }  # the compiler chooses there


def test_float64_is_switched_on_in_one_place():
    assert files_with(r"enable_x64\(True") == {"numerics.py"}


def test_every_public_name_is_documented():
    modules = [jt, jt.stats, jt.rules, jt.markov, jt.theory]
    public = {name: getattr(module, name) for module in modules for name in module.__all__}
    assert [name for name, value in public.items() if not inspect.getdoc(value) or name.startswith("test")] == []


def test_starting_up_imports_no_heavy_library():
    script = """
import sys, jaxtest.cli, jaxtest.sweep.commands, jaxtest.planning.p_values, jaxtest.planning.sizes, jaxtest.theory
heavy = {"matplotlib", "optax", "pandas", "scipy.special", "scipy.stats", "scipy.optimize", "submitit", "xarray"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_no_backend_settings_or_heavy_libraries():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxtest as jt
jt.stats, jt.theory, jt.evaluate, jt.Exact, jt.RareEvent, jt.MonteCarlo, jt.sample_size, jt.p_value, jt.sample_counts
jax.config.update("jax_num_cpu_devices", before["jax_num_cpu_devices"] + 2)  # refused once a backend has started
jax.config.update("jax_numpy_rank_promotion", "raise")
before = dict(jax.config.values)
jt.evaluate(jt.Problem([0.5, 0.5], [0.1, 0.9], 5), {"h": jt.stats.hoeffding}, jt.MonteCarlo(10))
jt.sample_counts(jax.random.key(0), [0.5, 0.5], 5)
assert {name: jax.config.values[name] for name in before} == before
assert jax.numpy.ones(1).dtype == "float32"
assert not {"matplotlib", "pydantic", "typer", "pandas", "xarray", "submitit", "optax", "narwhals"} & set(sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
