"""What the experiments share. Each has `run(effort: Effort) -> Report`."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import jaxtest as jt

# Two coins: on two symbols `Exact` reaches sample sizes in the thousands.
COINS = np.array([0.8, 0.2]), np.array([0.4, 0.6])

# Gutman's rule and its rivals with two training samples, in the order that fixes their colours.
RULES = {
    "Gutman": jt.stats.gutman,
    "plug-in": jt.stats.plugin_ratio,
    "plug-in, add ½": partial(jt.stats.plugin_ratio, smoothing=0.5),
    "Bayes": jt.stats.bayes_ratio,
    "Gutman difference": jt.stats.gutman_difference,
}
RIVALS = list(RULES)[1:]
TIE = 1e-12  # two AUCs closer than this are equal but for rounding


class Effort(Enum):
    """How much work to do: a check for CI, the documented run on a CPU, or a larger one for a GPU."""

    QUICK = "quick"
    DEFAULT = "default"
    LARGE = "large"

    def pick[T](self, quick: T, default: T, large: T) -> T:
        """The one of the three values that goes with this effort."""
        return {Effort.QUICK: quick, Effort.DEFAULT: default, Effort.LARGE: large}[self]


@dataclass(frozen=True)
class Finding:
    """A claim, whether the results bear it out, and the numbers that decided it.

    `expected` is the verdict that the docs report: False for a claim known to be wrong. Any other verdict
    fails the run.
    """

    claim: str
    holds: bool
    evidence: str
    expected: bool = True


class Report(NamedTuple):
    """An experiment's figure, its findings, and the plotted numbers as the rows of one table."""

    figure: Figure
    findings: list[Finding]
    rows: list[dict[str, object]]


def panels(rows: int, columns: int, height: float = 3.0, width: float = 3.6) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of axes, each of this size in inches."""
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns)


def measure(problem: jt.Problem, statistic: Callable, method: Any, thresholds: Any = None) -> jt.Result:
    """`evaluate` for one statistic."""
    return jt.evaluate(problem, {"rule": statistic}, method, thresholds=thresholds)["rule"]


def rare_miss(problem: jt.Problem, statistic: Callable, level: float, trials: int) -> jt.Estimate:
    """The miss at a false alarm of `level`, by importance sampling."""
    return measure(problem, statistic, jt.RareEvent(trials, levels=(level,))).at_false_alarm(level).miss


def in_parallel[T](function: Callable[..., T], cases: Iterable[tuple]) -> list[T]:
    """`function(*case)` for each case. One small evaluation cannot keep every core busy."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda case: function(*case), cases))


def random_pair(size: int, concentration: float, pair: int) -> tuple[np.ndarray, np.ndarray]:
    """Two independent Dirichlet laws, the same in every experiment."""
    return tuple(jt.laws.dirichlet(size, concentration, seed=[size, pair, side]) for side in (0, 1))


def values(estimates: Iterable[jt.Estimate], field: str = "value") -> np.ndarray:
    """One field of several scalar estimates, as an array."""
    return np.array([getattr(estimate, field) for estimate in estimates])


def table(**columns: Any) -> list[dict[str, object]]:
    """Rows from columns, which broadcast."""
    cells = zip(*(column.ravel().tolist() for column in np.broadcast_arrays(*columns.values())), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]


def falls(series: Any) -> bool:
    """Whether a series falls at every step along its last axis."""
    return bool(np.all(np.diff(series) < 0))


def extrapolated(sizes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The limit E of rates `[sizes, ...]` that follow E + a / √n + b log(n) / n, by least squares on log errors."""
    return np.linalg.lstsq(np.column_stack([sizes, np.sqrt(sizes), np.log(sizes)]), (sizes * rates.T).T)[0][0]
