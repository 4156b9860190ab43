"""A user's statistic is known by what it computes on each cell, and its files leave the interpreter as it was."""

import importlib
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtest as jt
from jaxtest import sweep
from jaxtest.sweep.imports import OwnCode

P0, P1 = [0.6, 0.3, 0.1], [0.2, 0.3, 0.5]


def aucs(statistics, out, **tables):
    given = {"grid": {"n": 6}, "laws": {"p0": P0, "p1": P1}, "method": "exact", "statistics": statistics} | tables
    results = sweep.run(given, out, figures=False)
    return {(*cell[1:], label): result.auc.value for cell in results for label, result in results[cell].items()}


def test_an_edit_redoes_only_the_cells_on_which_it_shows(here, evaluated):
    def rule(sign):
        return lambda x, train1=None: x[2] if train1 is None else sign * (x @ train1)

    grid = {"n": [5, 6], "n_train": [[3, 0], [3, 2], [0, 4]]}
    first, second = (aucs({"s": rule(sign)}, here.out, grid=grid) for sign in (1, -1))
    assert [cell.n_train1 > 0 for cell in evaluated[6:]] == [True] * 4
    for cell, auc in first.items():
        assert second[cell] == pytest.approx(1 - auc if cell[2] else auc)


def test_a_statistic_that_differs_on_one_pair_of_laws_is_told_apart(here):
    laws = {"pairs": 3, "p0": {"family": "dirichlet"}, "p1": P1}
    first = aucs({"s": lambda x, p0: x[2] * np.ones(3)[0]}, here.out, laws=laws)
    last = sweep.load(here.out)[3, 6, 0, 0, 2]["s"].problem.p0
    second = aucs({"s": lambda x, p0: x[2] * (-1.0 if np.array_equal(p0, last) else 1.0)}, here.out, laws=laws)
    one, two, three = first.values()
    assert list(second.values()) == pytest.approx([one, two, 1 - three])


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: lambda x: jax.lax.map(f, x[None])[0]], ids=["jit", "loop"])
def test_one_changed_entry_of_a_long_table_is_seen(here, wrap):
    def rule(table):
        return wrap(lambda x: jnp.asarray(table)[x[2]])

    table, changed = np.arange(3000.0), np.arange(3000.0)
    changed[3] = -1
    aucs({"s": rule(table)}, here.out)
    expected = jt.evaluate(jt.Problem(P0, P1, 6), {"s": rule(changed)}, jt.Exact())["s"].auc.value
    assert list(aucs({"s": rule(changed)}, here.out).values()) == [expected]


def test_a_callback_is_probed_on_each_cell(here, evaluated):
    table = np.arange(41.0)

    def rule(x):
        shape = jax.ShapeDtypeStruct((), float)
        return jax.pure_callback(lambda k: table[np.asarray(k, int)], shape, x[2], vmap_method="expand_dims")

    first = aucs({"s": rule}, here.out, grid={"n": [6, 40]})
    table[15:] = -1  # which no sample of 6 reaches
    second = aucs({"s": rule}, here.out, grid={"n": [6, 40]})
    assert sorted(cell.n for cell in evaluated) == [6, 40, 40]
    assert second[40, 0, 0, 0, "s"] < 0.5 < first[40, 0, 0, 0, "s"]


def test_each_sweep_imports_the_modules_beside_its_own_file_and_leaves_none(here, monkeypatch):
    mine = types.ModuleType("tools")
    mine.__spec__ = types.SimpleNamespace(has_location=True, origin=str(here.folder / "tools.py"))
    monkeypatch.setitem(sys.modules, "tools", mine)
    path, found = sys.path.copy(), []
    for symbol in 2, 0:
        home = here.folder / f"study{symbol}"
        (home / "tools").mkdir(parents=True)
        (home / "vendor").mkdir()
        (home / "tools/__init__.py").write_text("from .picks import pick")
        (home / "tools/picks.py").write_text("from chosen import SYMBOL\ndef pick(x): return x[SYMBOL]")
        (home / "vendor/chosen.py").write_text(f"SYMBOL = {symbol}")
        (home / "rules.py").write_text(
            "import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), 'vendor'))\n"
            "def rule(x):\n    import tools\n    return tools.pick(x)\n"
        )
        found += aucs({"s": f"{home / 'rules.py'}:rule"}, home / "out").values()
    assert found[0] > 0.9 > 0.1 > found[1]
    assert sys.path == path
    assert sys.modules["tools"] is mine
    assert [name for name in sys.modules if name.startswith(("chosen", "tools.", "jaxtest_rules"))] == []


def own_symbol(file):
    """The SYMBOL that a sweep's file ends up with."""
    return OwnCode([file]).run(file)[0].SYMBOL


def test_a_module_from_a_folder_that_was_only_briefly_on_the_path_is_not_left_behind(tmp_path):
    (tmp_path / "vendor").mkdir()
    (file := tmp_path / "rules.py").write_text(
        f"import sys\nsys.path.append({str(tmp_path / 'vendor')!r})\nfrom borrowed import SYMBOL\nsys.path.pop()\n"
    )
    for symbol in 2, 0:
        (tmp_path / "vendor/borrowed.py").write_text(f"SYMBOL = {symbol}")
        assert own_symbol(file) == symbol
    assert "borrowed" not in sys.modules


def test_a_library_on_the_callers_path_is_imported_only_once(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/library_of_mine.py").write_text("SYMBOL = 1")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    (file := tmp_path / "rules.py").write_text("from library_of_mine import SYMBOL")
    assert own_symbol(file) == sys.modules.pop("library_of_mine").SYMBOL


def test_the_callers_package_without_an_init_file_does_not_stand_in_for_the_sweeps(tmp_path, monkeypatch):
    for symbol in 2, 0:
        (tmp_path / f"study{symbol}/bare").mkdir(parents=True)
        (tmp_path / f"study{symbol}/bare/chosen.py").write_text(f"SYMBOL = {symbol}")
    (file := tmp_path / "study0/rules.py").write_text("from bare.chosen import SYMBOL")
    monkeypatch.syspath_prepend(tmp_path / "study2")
    mine = importlib.import_module("bare.chosen")
    try:
        assert own_symbol(file) == 0
        assert sys.modules["bare.chosen"] is mine
    finally:
        del sys.modules["bare"], sys.modules["bare.chosen"]
