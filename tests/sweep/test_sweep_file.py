"""Reading sweep files: as people save them, and with mistakes."""

import copy
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtest as jt
from jaxtest.sweep import Cell, plan, spec

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)

TABLES = {
    "seed": 1,
    "false_alarm": [0.05],
    "grid": {"alphabet_size": [4], "n": [50, 200], "n_train": [50, [50, 15], {"ratio": 2}, {"power": 2}]},
    "laws": {"pairs": 2, "p0": {"family": "dirichlet", "concentration": 1.0}, "p1": {"weights": [9, 3, 3, 1]}},
    "method": {"name": "monte_carlo", "trials": 1000},
    "statistics": {
        "gutman": {},
        "add_half": {"use": "plugin_ratio", "smoothing": 0.5},
        "cubic": {"use": "mismatched", "features": {"family": "polynomial", "degree": 3}},
    },
}


def planned(**tables):
    return plan.make(spec.parse(TABLES | tables), Path())


def test_training_sizes_follow_n():
    cells = list(spec.parse(TABLES).grid.points(1))
    assert [cell[1:4] for cell in cells] == [
        *[(50, 50, 50), (50, 50, 15), (50, 100, 100), (50, 2500, 2500)],
        *[(200, 50, 50), (200, 50, 15), (200, 400, 400), (200, 40000, 40000)],
    ]


def test_a_ratio_is_rounded_and_can_stand_in_a_pair():
    grid = {"n": [100], "n_train": [{"ratio": 0.07}, {"ratio": 0.001}, [{"ratio": 3, "power": 0.5}, 4]]}
    assert [cell[2:4] for cell in spec.parse(TABLES | {"grid": grid}).grid.points(1)] == [(7, 7), (1, 1), (30, 4)]


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        ("Uniform", [1, 1, 1, 1]),
        ({"family": "zipf", "exponent": 1}, [12, 6, 4, 3]),
        ({"family": "geometric", "ratio": 0.5}, [8, 4, 2, 1]),
        ({"family": "two_level", "shortfall": 0.5, "heavy_share": 0.25}, [5, 1, 1, 1]),
        ([0.1, 0.2, 0.7, 0], [1, 2, 7, 0]),
        ({"weights": [9, 3, 3, 1]}, [9, 3, 3, 1]),
    ],
)
def test_laws(law, expected):
    problem = planned(laws={"p0": law, "p1": "uniform"}).problem(Cell(4, 50, 0, 0, 0))
    np.testing.assert_allclose(problem.p0, np.divide(expected, sum(expected)), rtol=1e-14)


def test_random_laws_depend_only_on_seed_size_pair_and_class():
    def laws(cell, **tables):
        problem = planned(**{"laws": {"p0": "dirichlet", "p1": "dirichlet"}} | tables).problem(cell)
        return tuple(problem.p0), tuple(problem.p1)

    first = laws(Cell(4, 50, 50, 50, 0))
    assert first == laws(Cell(4, 200, 7, 0, 0), method="exact")
    assert first[0] == laws(Cell(4, 50, 50, 50, 0), laws={"p0": "dirichlet", "p1": "uniform"})[0]
    assert len({*first, *laws(Cell(4, 50, 50, 50, 1)), *laws(Cell(4, 50, 50, 50, 0), seed=2**32 + 1)}) == 6


P0 = np.array([0.4, 0.3, 0.2, 0.1])


@pytest.mark.parametrize(
    ("basis", "expected"),
    [
        ({"family": "polynomial", "degree": 2}, jt.features.polynomial(4, 2)),
        ({"family": "Fourier", "order": 1}, [[1, 0, -1, 0], [0, 1, 0, -1]]),
        ({"family": "indicators", "partition": ["a", "b", "b", "a"]}, [[1, 0, 0, 1], [0, 1, 1, 0]]),
        (
            {"family": "log_ratios", "alternatives": ["uniform", [0.1, 0.2, 0.3, 0.4]]},
            np.log([0.25 / P0, P0[::-1] / P0]),
        ),
        ([1, 2, 3, 5], [[1, 2, 3, 5]]),
    ],
)
def test_bases_by_name(basis, expected):
    rule = planned(statistics={"mismatched": {"features": basis}}).rules["mismatched"]
    np.testing.assert_allclose(rule.bind(P0, [0]).keywords["features"], expected, atol=1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        ("seed", "\ufeffseed"),
        ("\n", "\r\n"),
        ("2000", "2e3"),
        ("2000", "2_000"),
        ("[3]", "3", "[15]", "15.0"),
        ("[15]", "[[15, 15]]"),
        ("[10, 20]", "[10, 20, 10]"),
        ("5.0", "5"),
        ("[grid]", "[Grid]", "n_train", "N_Train", "zipf", "ZIPF", "monte_carlo", "Monte Carlo", "gutman", "Gutman"),
        ("gutman = {}", 'gutman = "GUTMAN"'),
    ],
    ids=repr,
)
def test_files_as_people_save_them_give_the_same_result(here, changes):
    clean = here.uninterrupted()
    here.edit(*changes)
    here.file = here.file.rename(here.folder / "mon expérience.toml")
    here.out = here.folder / "résultats [1]"
    here.run()
    assert here.summary() == clean


P1 = '{ family = "zipf", exponent = 1.1 }'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[10, 20]", "[10, 0]", "grid.n: n must be at least 1"),
        ("[10, 20]", "[10.5]", "grid.n: n must be a whole number"),
        ("[10, 20]", "[]", "grid.n: the list is empty"),
        ("[10, 20]", '"10"', "grid.n: expected a number, not '10'; write it without quotes"),
        ("[10, 20]", "true", "grid.n: expected a number"),
        ("n = [10, 20]", "", "grid.n: missing"),
        ("[10, 20]", "[10 20]", "line 6"),
        ("[15]", "[-1]", "grid.n_train: n_train must be at least 0"),
        ("[15]", "[[1, 2, 3]]", "grid.n_train: an entry is one size or a pair"),
        ("[15]", "[15, 0]", "statistics.gutman: "),
        ("[15]", "[{ ration = 2 }]", "grid.n_train.ration: unknown key 'ration'; did you mean 'ratio'?"),
        ("alphabet_size = [3]", "", "grid.alphabet_size: missing"),
        ("alphabet_size", "alphabetsize", "did you mean 'alphabet_size'?"),
        ("[method]", "[methods]", "did you mean 'method'?"),
        ("[15]", "[15]\nseed = 2", "seed belongs at the top"),
        ("[15]", "[15]\nN = 2", "grid.N: 'n' is given twice; the training length N is n_train"),
        ("[15]", "{}", "grid.n_train: expected a number"),
        ("[0.01, 0.05]", '"5%"', "0.05 for 5%"),
        ("gutman = {}", "cressie_read = {}", "statistics.cressie_read.power: missing"),
        ("gutman = {}", "stein = { smoothing = [1, 2] }", "statistics.stein.smoothing: expected one number"),
        ("[0.01, 0.05]", "5", "false_alarm: false_alarm must be one number between 0 and 1"),
        ("seed = 1", "seed = -1", "seed: seed must be at least 0"),
        (P1, "[0.333, 0.333, 0.333]", "laws.p1: the law sums to 0.999, not 1; to have"),
        (P1, "[50, 30, 20]", "{ weights = [...] }"),
        (P1, "[0.5, 0.5]", "laws.p1: the law has 2 entries"),
        (P1, "[1.5, -0.5, 0]", "negative"),
        (P1, "[nan, 0.5, 0.5]", "NaN"),
        (P1, "{ weights = [0, 0, 0] }", "laws.p1: weights must not all be 0"),
        ("zipf", "zipff", "laws.p1.family: unknown family 'zipff'; did you mean 'zipf'?"),
        ("5.0", "0", "laws.p0: concentration must be positive"),
        ("monte_carlo", "montecarlo", "did you mean 'monte_carlo'?"),
        ("monte_carlo", "exact", "method.trials: unknown key"),
        ("2000", "2000\nwidth = -1", "method: width"),
        ("gutman = {}", "", "statistics: expected a table with at least one entry"),
        ("gutman", "guttman", "statistics.guttman: unknown statistic 'guttman'; did you mean 'gutman'?"),
        ("gutman = {}", "plugin_ratio = { smothing = 1 }", "statistics.plugin_ratio.smothing: unknown key"),
        ("gutman = {}", "plugin_ratio = { smoothing = -1 }", "smoothing must not be negative"),
        ("gutman = {}", 'plugin_ratio = { smoothing = "a" }', "smoothing must be"),
        ("gutman = {}", "cressie_read = { power = 2020-01-01 }", "cressie_read.power: a setting is a number"),
        ("gutman = {}", "cressie_read = {}", "power"),
        ("gutman = {}", "mismatched = { features = [1, 2] }", "statistics.mismatched: each feature needs 3"),
        ("gutman = {}", 'mine = "absent.py:f"', "statistics.mine: there is no file"),
        ("gutman = {}", 'mine = "rules.py"', "name the function too"),
        ("[3]", "[1_000_001]", "the limit is 1,000,000"),
        ("[10, 20]", "[2e9]", "the limit is 1,000,000,000"),
        ("[15]", "[{ power = 1e6 }]", "the limit is 1,000,000,000"),
        ("2000", "1e14", "the limit is 10,000,000,000,000"),
        ("pairs = 2", "pairs = 500_001", "1,000,002 cells; the limit is 1,000,000"),
    ],
)
def test_mistakes_are_named_before_any_work(here, old, new, message):
    here.edit(old, new)
    assert message in here.run(status=2)
    assert not here.out.exists()


def test_an_exact_cell_over_the_budget_is_refused_before_any_work(here):
    here.edit("monte_carlo", "exact", "trials = 2000", "", "[10, 20]", "[10, 1e6]")
    assert "budget" in here.run(status=2)
    assert not here.out.exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def rule(x:\n", "SyntaxError"),
        ("\nimport no_such_module\n", "rules.py, line 2"),
        ("raise SystemExit(0)\n", "SystemExit"),
        ("def rules(x): return x[0]\n", "did you mean 'rules'?"),
        ("def rule(x): return x\n", "shape"),
        ("def rule(x, y): return x[0]\n", "y"),
        ("def rule(x):\n    return undefined\n", "rules.py, line 2"),
    ],
)
def test_mistakes_in_a_users_code_are_named(here, code, message):
    (here.folder / "rules.py").write_text(code)
    here.edit("gutman = {}", 'mine = "rules.py:rule"')
    output = here.run(status=2)
    assert "statistics.mine" in output
    assert message in output


@pytest.mark.parametrize(
    ("data", "message"),
    [("seed = 1".encode("utf-16"), "line 1: the text is not UTF-8"), (b"a = " + b"[" * 10**5, "not valid TOML")],
    ids=["utf-16", "nested"],
)
def test_files_that_are_not_toml(here, data, message):
    here.file.write_bytes(data)
    assert message in here.run(status=2)


def places(value, path=()):
    entries = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, entry in entries for place in [(*path, key), *places(entry, (*path, key))]]


WORDS = st.sampled_from(["", "family", "use", "weights", "ratio", "name", "zipf", "exact", "glrt", "alternatives", "é"])
VALUES = st.recursive(
    st.integers() | st.floats() | st.booleans() | st.dates() | WORDS | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)


@pytest.mark.slow
@settings(seeded, max_examples=600)
@given(st.sampled_from(places(TABLES)), VALUES)
def test_any_value_anywhere_is_read_or_refused_by_its_key(place, value):
    tables = holder = copy.deepcopy(TABLES)
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    try:
        spec.parse(tables)
        blamed = place[0]
    except ValueError as error:
        blamed = str(error).partition(":")[0].partition(".")[0]
    assert blamed == place[0] or {blamed, place[0]} == {"grid", "laws"}


@seeded
@given(st.randoms(use_true_random=False))
def test_spelling_and_order_do_not_matter(random):
    def retyped(value):
        if isinstance(value, dict):
            entries = random.sample(list(value.items()), len(value))
            kept = {"add_half", "cubic", "smoothing"}  # labels, and a setting that only the function can spell
            return {name if name in kept else retyped(name): retyped(entry) for name, entry in entries}
        if isinstance(value, list):
            return retyped(value[0]) if len(value) == 1 and random.random() < 0.5 else list(map(retyped, value))
        if isinstance(value, str):
            return random.choice([str.upper, str.title, str])(value).replace("_", random.choice("_- "))
        return random.choice([float(value), value])

    assert spec.parse(retyped(TABLES)) == spec.parse(TABLES)


@pytest.mark.parametrize("name", ["quickstart", "survey"])
def test_the_shipped_sweeps_are_valid(name):
    path = Path(__file__).parents[2] / "experiments" / f"{name}.toml"
    manifest = plan.make(*plan.read(path)).manifest()
    assert list(manifest.labels) == list(tomllib.loads(path.read_text("utf-8"))["statistics"])
