"""Sweeps of classes, outliers, looks and Markov laws."""

import csv
import itertools
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binom

import jaxtest as jt
from jaxtest import sweep
from jaxtest.sweep import Cell, ClassCell, cluster, contents, plan, runner, spec
from jaxtest.sweep.store import Store

VERSION_2 = Path(__file__).parent / "version2"
KINDS = ["classes", "outliers", "looks", "markov"]
COINS = [[0.8, 0.2], [0.5, 0.5], [0.2, 0.8]]


def use(here, kind, *changes):
    here.text = (VERSION_2 / kind / "sweep.toml").read_text("utf-8")
    here.edit(*changes)


def planned(tables):
    return plan.make(spec.parse(tables), Path.cwd())


def exact(laws, statistics, grid, **more):
    return {"grid": grid, "laws": laws, "method": "exact", "statistics": statistics} | more


def numbers(row, *names):
    return [float(row[name]) for name in names]


@pytest.mark.slow
def test_errors_of_classes_and_strangers_are_binomial_sums(here):
    laws = {"classes": COINS, "strangers": [[0.35, 0.65], [0.99, 0.01]], "names": ["a", "b", "c"]}
    tables = exact(laws, {"wald": {}}, {"n": 9, "classes": [2, 3]}, thresholds=[1.5, 0.2])
    results = sweep.run(tables, here.out, figures=False)
    assert [(row["classes"], row["threshold"]) for row in here.rows()] == list(itertools.product("23", ["0.2", "1.5"]))
    heads = np.arange(10)
    for row in here.rows():
        count = int(row["classes"])
        chances = binom.pmf(heads, 9, np.array([0.2, 0.5, 0.8][:count])[:, None])
        second, best = np.sort(chances, axis=0)[-2:]
        decides = np.log(best / second) >= float(row["threshold"])
        errors = (chances * decides * (chances < best)).sum(axis=1)
        false_alarm = (binom.pmf(heads, 9, [[0.65], [0.01]]) @ decides).mean()
        expected = [errors.mean(), errors.max(), (chances @ ~decides).mean(), false_alarm, 9]
        assert numbers(row, "error", "worst_error", "rejection", "false_alarm", "samples") == pytest.approx(expected)
    assert results[2, 2, 9, 0, 0]["wald"].names == ("a", "b")
    with pytest.raises(KeyError, match="alphabet_size, classes, n, n_train, pair"):
        results[2, 4, 9, 0, 0]


def test_looks_give_the_gamblers_ruin(here):
    laws = {"classes": [[0.7, 0.3], [0.3, 0.7]]}
    tables = exact(laws, {"wald": {}}, {"n": 150}, thresholds=1.5 * np.log(7 / 3), looks={"every": 1})
    sweep.run(tables, here.out, figures=False)
    assert numbers(here.rows()[0], "error", "samples") == pytest.approx([0.09 / 0.58, 2 / 0.58])  # to lead by two


def test_an_outlier_among_single_symbols(here):
    rules = {"ones": lambda xs: xs[:, 1] - 2 * (xs[:, 1].sum() != 1)}  # names the only sequence with a 1
    laws = {"typical": [0.9, 0.1], "outlier": [0.4, 0.6]}
    sweep.run(exact(laws, rules, {"n": 1, "classes": [3, 4]}, thresholds=0.5), here.out, figures=False)
    for row, count in zip(here.rows(), [3, 4], strict=True):
        expected = [0.4 * binom.pmf(1, count - 1, 0.1), binom.pmf(1, count, 0.1)]
        assert numbers(row, "error", "false_alarm") == pytest.approx(expected)


def test_a_statistic_gets_transitions_unless_it_is_on_symbols(here):
    laws = {"p0": {"family": "sticky", "law": "uniform", "repeat": 0.8}, "p1": jt.Markov([[0.3, 0.7]] * 2, [1, 0])}
    statistics = {"changes": lambda x: x[0, 1] + x[1, 0], "ones": jt.markov.on_symbols(lambda x: x[1])}
    results = sweep.run(exact(laws, statistics, {"n": 5}, false_alarm=0.4), here.out, figures=False)
    changes, ones = here.rows()
    assert numbers(changes, "threshold", "false_alarm") == pytest.approx([1.5, binom.sf(1, 5, 0.1)])
    assert numbers(ones, "threshold", "miss") == pytest.approx([4.5, 1 - 0.7**5])
    assert results[2, 5, 0, 0, 0]["ones"].problem.p1.start.tolist() == [1, 0]
    offered = tomllib.loads(Store.open(here.out).manifest.recipe.text)
    assert offered["laws"]["p1"] == {"matrix": [[0.3, 0.7]] * 2, "start": [1, 0]}
    assert offered["statistics"]["ones"]["on_symbols"] is True


def test_a_built_in_name_follows_the_counts():
    statistics = {"gutman": {}, "symbols": {"use": "gutman", "on_symbols": True}}
    laws = {"p0": {"matrix": "dirichlet"}, "p1": "uniform"}
    made = planned(exact(laws, statistics, {"alphabet_size": 2, "n": 3, "n_train": 3}))
    assert [rule.function for rule in made.rules.values()] == [jt.markov.gutman, jt.stats.gutman]
    assert len(set(made.identity(Cell(2, 3, 3, 3, 0)).fingerprints)) == 2


def test_no_two_random_laws_share_a_seed_and_a_class_is_the_same_at_any_m():
    grid = {"alphabet_size": 3, "classes": [3, 5], "n": 5, "n_train": 5}
    laws = {"classes": "dirichlet", "train_laws": "dirichlet", "strangers": ["dirichlet", {"matrix": "dirichlet"}]}
    rule = {"use": lambda x, alternatives: x, "alternatives": ["dirichlet"] * 6}
    made = planned(exact(laws, {"mine": rule}, grid, thresholds=0))
    few, many = (made.problem(ClassCell(3, count, 5, 5, 0)) for count in (3, 5))
    assert [law.tobytes() for law in few.laws] == [law.tobytes() for law in many.laws[:3]]
    rows = [law.matrix[0] for law in (*many.laws, *many.train_laws, many.strangers[0])]
    alternatives = made.rules["mine"].bind(many.laws[0], [0, 3, 0]).keywords["alternatives"]
    assert len(np.unique(np.round([*rows, *many.strangers[1].matrix, *alternatives], 9), axis=0)) == 11 + 3 + 6


def test_training_laws_by_class():
    laws = {"classes": COINS, "train_laws": ["own", [0.1, 0.9], "Own"]}
    problem = planned(exact(laws, {"bayes": {}}, {"n": 5, "n_train": 4})).problem(ClassCell(2, 3, 5, 4, 0))
    np.testing.assert_allclose(problem.train_laws, [COINS[0], [0.1, 0.9], COINS[2]])


@pytest.mark.parametrize(
    ("looks", "lengths"),
    [({"every": 4}, [4, 8, 10]), ({"count": 3}, [4, 7, 10]), ({"count": 99}, [*range(1, 11)]), ([3, 10, 15], [3, 10])],
)
def test_the_looks_of_a_cell(looks, lengths):
    tables = exact({"classes": COINS}, {"wald": {}}, {"n": [10, 20]}, thresholds=1, looks=looks)
    assert spec.parse(tables).looks.up_to(10) == lengths


def test_the_worst_errors_low_end_allows_for_being_the_largest_of_many():
    results = sweep.load(VERSION_2 / "outliers")
    worst = next(iter(results.values()))["outlier"].error.hits[0, :3].max()
    row = results.to_pandas().iloc[0]
    assert row.worst_error_low == pytest.approx(beta.ppf(0.025 / 3, worst, 500 - worst + 1))
    assert row.worst_error_high == pytest.approx(beta.ppf(0.975, worst + 1, 500 - worst))


BAD = [
    ("classes", "classes = [2, 3]\n", "", "grid.classes: missing"),
    ("classes", "[2, 3]", "[1, 3]", "grid.classes: classes must be"),
    ("classes", 'classes = "dirichlet"', 'classes = "uniform"', "laws.classes: every class would have this one law"),
    ("classes", "[laws]", '[laws]\np0 = "uniform"', "laws.classes: it does not go with p0"),
    ("classes", "n_train = 8", "n_train = [[8, 9]]", "grid.n_train: with laws.classes, an entry is one size"),
    ("classes", "n_train = 8", "n_train = [8, 0]", "statistics.bayes: statistic 'bayes' needs training data"),
    ("classes", '"own", "own"', '"own"', "laws.train_laws: expected an entry for each of the 3 classes, not 2"),
    ("classes", "thresholds", "# ", "thresholds: missing; without any, a rule never rejects"),
    ("classes", "thresholds", "false_alarm = 0.1\nthresholds", "false_alarm: this is for the ROC curves"),
    ("classes", "bayes = {}", "bayes_ratio = {}", "unknown rule 'bayes_ratio'; did you mean 'bayes'?"),
    ("classes", "bayes = {}", "bayes = { priors = [1, 2] }", "statistics.bayes"),
    ("classes", "[method]", "[method]\nlooks = [2]", "looks belongs at the top of the file"),
    ("outliers", "[3, 4]", "[3, 2]", "M ≥ 3"),
    ("outliers", "[grid]", "[grid]\nn_train = 5", "grid.n_train: a search for an outlier has no training"),
    ("outliers", "typical", "# ", "laws.typical: missing"),
    ("looks", "[grid]", "[grid]\nclasses = 4", "grid.classes: it asks for 4, but laws.classes lists 3"),
    ("looks", '"even"', '"low"', "laws.names: two classes have the same name"),
    ("looks", "{ every = 2 }", "2", "looks: write { every = 2 }, { count = 2 } or a list"),
    ("looks", "{ every = 2 }", "[4, 2]", "looks: the lengths must rise"),
    ("looks", "{ every = 2 }", "[4, 20]", "looks: the look at 20 is past"),
    ("looks", "[6, 9]", "1e9", "looks: at n = 1,000,000,000 there would be more"),
    ("looks", "thresholds", "# ", "thresholds: missing"),
    ("looks", "wald = {}", "wald = { threshold = 3 }", "did you mean 'thresholds'?"),
    ("looks", "[1, 2]", "{ wald = [1, 2] }", "thresholds: this list is for all rules; give one its own"),
    ("looks", "trials = 500", 'trials = 500\nname = "rare_event"', "method: RareEvent has no proposals for sequential"),
    ("looks", "trials = 500", 'budget = 3\nname = "exact"', "method: "),
    ("markov", "[grid]", "looks = [2]\n[grid]", "looks: this is for rules that may reject"),
    ("markov", "[grid]", "[grid]\nclasses = 3", "grid.classes: p0 and p1 are two hypotheses"),
    ("markov", "gutman = {}", "plugin_ratio = {}", "Add on_symbols = true"),
    ("markov", "[0.4, 0.6]]", "[0.4, 0.5]]", "laws.p1.matrix: the law sums to 0.9"),
    ("markov", "[0.4, 0.6]]", "[0.4, 0.5, 0.1]]", "laws.p1.matrix: the matrix has 2 rows, but a law here has 3"),
    ("markov", "[[0.8, 0.2], [0.4, 0.6]]", "[[1, 0], [0, 1]]", "laws.p1: the chain has no unique stationary law"),
    ("markov", '"uniform"', '{ matrix = "dirichlet" }', "laws.p0.law: expected a law of single symbols"),
    ("markov", "repeat = 0.5", "repeat = 1", "laws.p0.repeat"),
    ("markov", "n_train = 8", "n_train = [8, 1e8]", "grid.n_train: a Markov chain runs at most"),
    ("markov", "trials = 500", 'trials = 500\nname = "rare_event"', "method.name: rare_event is for independent"),
]


@pytest.mark.parametrize(("kind", "old", "new", "cause"), BAD, ids=[case[-1] for case in BAD])
def test_a_bad_file_names_its_cause_before_any_work(here, kind, old, new, cause):
    use(here, kind, old, new)
    with pytest.raises(ValueError, match=re.escape(cause)):
        sweep.run(here.file, here.out)
    assert not here.out.exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_of_version_2_opens_and_its_file_keeps_its_laws_and_seeds(here, kind):
    shutil.copytree(VERSION_2 / kind, here.out)
    with (here.out / "summary.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    results = sweep.load(here.out)
    table = results.to_pandas()
    assert (list(table.columns), results.missing) == (header, [])
    for name, column in zip(header, zip(*rows, strict=True), strict=True):
        assert name == "statistic" or list(table[name]) == pytest.approx(list(map(float, column)), nan_ok=True)
    made = plan.make(*plan.read(here.out / "sweep.toml"))
    for cell, by_label in results.items():
        assert Store.open(here.out).about(cell)["cell_seed"] == str(made.seed(cell))
        stored = next(iter(by_label.values())).problem.model
        for name, law in made.problem(cell).model.known.items():
            np.testing.assert_allclose(law, stored.known[name])


def test_the_export_to_xarray_has_an_axis_of_classes():
    results = sweep.load(VERSION_2 / "classes")
    data = results.to_xarray()
    assert data.error.dims == ("alphabet_size", "classes", "n", "n_train", "pair", "statistic", "threshold")
    expected = results[3, 3, 6, 8, 0]["bayes"].bayes_error().value
    np.testing.assert_allclose(data.error.sel(classes=3).squeeze(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_shards_give_the_same_summary(here, kind):
    use(here, kind)
    here.run("--shard", "1/2")
    assert len(here.table("missing")) == 1
    assert "1 of 2 cells done" in here.call("status", here.out)
    assert "Estimated time" in here.run("--dry-run")
    checked = plan.make(*plan.read(here.file))
    cluster.Task(plan.PortablePlan(checked.sweep, checked.home, here.out, checked.manifest()), (0, 2), False)()
    assert here.summary() == here.uninterrupted()
    assert here.page().count("<figure>") == here.count("figures/*.png") >= 2


def test_rejections_under_every_float_are_drawn_from_their_logs(here):
    tables = exact({"classes": COINS[::2]}, {"wald": {}}, {"n": 4000}, thresholds=[1, 50])
    sweep.run(tables, here.out, figures=False)
    store = Store.open(here.out)
    name, _, figure = next(iter(contents.of(store, store.cells).draw()))
    heads = [np.arange(2000 - half, 2001 + half) for half in (0, 18)]  # each head moves the score by log 16
    expected = [np.logaddexp.reduce(binom.logpmf(each, 4000, 0.2)) / np.log(10) for each in heads]
    assert (name, figure.axes[1].get_ylabel()) == ("error_by_threshold", "rejection")
    np.testing.assert_allclose(figure.axes[1].lines[0].get_xydata(), np.c_[[1, 50], expected])


@pytest.mark.slow
def test_only_what_changed_is_done_again(here, evaluated):
    use(here, "looks", "[grid]", "[grid]\nclasses = 3", "[6, 9]", "6")
    here.run()
    edits = [("classes = 3", "classes = [3, 2]"), ('"even"', '"fair"'), ("[1, 2]", "[2, 1]"), ("[2, 1]", "[2, 3]")]
    counts = []
    for edit in [*edits, ("every = 2", "every = 3")]:
        evaluated.clear()
        here.edit(*edit)
        here.run()
        counts.append(len(evaluated))
    assert counts == [1, 0, 0, 2, 2]


def test_a_change_to_a_rule_at_one_m_is_seen(here, evaluated):
    use(here, "outliers", "outlier = {}", 'mine = "mine.py:rule"')
    for body in ["xs[:, 1]", "xs[:, 1] if len(xs) == 3 else xs[:, 0]"]:
        evaluated.clear()
        (here.folder / "mine.py").write_text(f"def rule(xs):\n    return {body}\n")
        here.run()
    assert [cell.classes for cell in evaluated] == [4]


@pytest.mark.slow
def test_cells_of_classes_run_in_other_processes(here, monkeypatch):
    use(here, "classes")
    expected = here.uninterrupted()
    monkeypatch.setattr(runner, "processes", lambda *_: 2)
    monkeypatch.setattr(runner.devices, "threads", lambda: 2)
    here.run()
    assert here.summary() == expected


KILLED_AT_ITS_FIRST_TALLY = """
import os, signal
from jaxtest import cli
from jaxtest.sweep import worker

worker.SAVE_EVERY_SECONDS = 0
save = worker._Checkpoint.save
worker._Checkpoint.save = lambda *arguments: (save(*arguments), os.kill(os.getpid(), signal.SIGKILL))
cli.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_sweep_that_is_killed_inside_a_cell_resumes_to_the_same_summary(here, kind):
    use(here, kind, "trials = 500", "trials = 3e5")  # more than one block
    here.edit(*("bayes", "none_of_these") * (kind == "classes"))  # which compiles sooner
    command = [sys.executable, "-c", KILLED_AT_ITS_FIRST_TALLY, "run", here.file, "--out", here.out]
    assert subprocess.run(command, env=here.environment, capture_output=True).returncode == -signal.SIGKILL
    assert here.count("unfinished/*.tally")
    here.run()
    assert here.summary() == here.uninterrupted()


def test_a_rule_may_have_its_own_thresholds(here, evaluated):
    rules = {"wald": {}, "strict": {"use": "wald", "thresholds": [4, 1.5, 6]}}
    tables = exact({"classes": COINS[::2]}, rules, {"n": [4, 6]}, thresholds=[1.5])
    data = sweep.run(tables, here.out, figures=False).to_xarray()
    own = [("wald", "1.5"), ("strict", "1.5"), ("strict", "4.0"), ("strict", "6.0")]
    assert [(row["statistic"], row["threshold"]) for row in here.rows()] == own * 2

    def error(n, threshold):  # each head moves the score by log 16
        return binom.sf(n / 2 + threshold / np.log(16), n, 0.2)

    for row in here.rows():
        assert float(row["error"]) == pytest.approx(error(*numbers(row, "n", "threshold")))
    assert data.error.sel(statistic="wald", threshold=4).isnull().all()
    store = Store.open(here.out)
    report = contents.of(store, store.cells)
    for table in report.overview, report.cells:
        at = table.header.index("statistic")
        assert [(row[at], str(float(row[at + 1]))) for row in table.rows(9)] == own * 2
    _, caption, figure = next(each for each in report.draw() if each.name == "error_by_n_at_rank2")
    assert "1.5 for wald and 4 for strict" in caption
    drawn = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    np.testing.assert_allclose([drawn["wald"], drawn["strict"]], error(np.array([4, 6]), np.array([[1.5], [4]])))

    evaluated.clear()
    rules["strict"]["thresholds"] = [4]
    sweep.run(tables, here.out, figures=False)
    assert len(evaluated) == 2


def test_priors_go_by_the_names_of_the_classes():
    def made(names):
        rules = {"wald": {"Priors": {"c": 3, "a": 1, "b": 2}}}
        return planned(exact({"classes": COINS, "names": list(names)}, rules, {"n": 5}))

    assert made("abc").rules["wald"].settings["priors"].tolist() == [1, 2, 3]
    assert made("abc").manifest().identities != made("bac").manifest().identities
    with pytest.raises(ValueError, match=r"statistics\.wald: priors is for the classes"):
        made("abd")


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({"low": COINS[0], "high": COINS[2]}, "names from laws.names"),
        ([{"a": 0.8, "b": 0.2}, "uniform"], "no labels in a sweep"),
        ([pd.Series({"a": 0.8, "b": 0.2}), "uniform"], "no labels for its symbols"),
        ([{"matrix": pd.DataFrame(COINS[:2], index=[1, 0])}, "uniform"], "no labels for its symbols"),
    ],
)
def test_laws_with_labels_are_refused_as_such(classes, message):
    with pytest.raises(ValueError, match=message):
        spec.parse(exact({"classes": classes}, {"wald": {}}, {"n": 5}))


def test_columns_and_frames_without_labels_are_lists():
    given = spec.parse(exact({"classes": pd.DataFrame(COINS)}, {"wald": {}}, {"n": pd.Series([5, 6])}))
    assert given == spec.parse(exact({"classes": COINS}, {"wald": {}}, {"n": [5, 6]}))
