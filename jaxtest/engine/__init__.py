"""The engine: `evaluate` checks the statistics, and hands them as a job to a method."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol

import numpy as np

from jaxtest.checks import as_numbers
from jaxtest.engine import devices
from jaxtest.engine.job import Checkpoint, Job
from jaxtest.engine.thresholds import without_rounding
from jaxtest.engine.tracing.binding import Statistic, prepare
from jaxtest.problem import Problem
from jaxtest.results import Result

__all__ = ["Checkpoint", "Method", "evaluate", "prepare"]


class Method(Hashable, Protocol):
    """A way to find error probabilities: `MonteCarlo`, `Exact` or `RareEvent`."""

    def run(self, job: Job) -> dict[str, Result]:
        """A result for each of the job's statistics."""


def _as_thresholds(thresholds: Any) -> np.ndarray:
    array = np.atleast_1d(as_numbers("thresholds", thresholds))
    if array.ndim != 1 or not array.size or np.isnan(array).any():
        raise ValueError(f"thresholds must be a number or a list of numbers, none NaN, not {thresholds!r:.80}")
    return array


def _as_given(result: Result, thresholds: np.ndarray) -> Result:
    """`result`, showing the `thresholds` that it was asked for in place of those lowered for their rounding."""
    shown = result.curve.thresholds.copy()
    shown[result.reported] = thresholds
    return dataclasses.replace(result, curve=result.curve._replace(thresholds=np.maximum.accumulate(shown)))


def evaluate(
    problem: Problem,
    statistics: Mapping[str, Statistic],
    method: Method,
    *,
    thresholds: Any = None,
    progress: Callable[[float], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> dict[str, Result]:
    """How often each rule `statistic >= threshold` errs on `problem`: {name: function} -> {name: Result}.

    A statistic is a function of one trial, and gets whichever of `x`, `train0`, `train1`, `p0` and `p1` it
    names, each of shape [|A|]. Without `thresholds`, the engine chooses them to trace the whole ROC.
    `progress` is called with the fraction done. With a `checkpoint`, an interrupted run goes on from where it was.

    >>> import jaxtest as jt
    >>> problem = jt.Problem([0.8, 0.2], [0.4, 0.6], n=20, n_train=20)
    >>> result = jt.evaluate(problem, {"gutman": jt.stats.gutman}, jt.MonteCarlo(10**6))["gutman"]
    >>> round(float(result.auc.value), 2)
    0.94
    """
    if isinstance(method, type) or not hasattr(method, "run"):
        raise ValueError(f"method must be MonteCarlo(trials), Exact() or RareEvent(trials), not {method!r:.80}")
    given = None if thresholds is None else _as_thresholds(thresholds)
    asked = None if given is None else without_rounding(given)
    job = Job(problem, prepare(problem, statistics), asked, progress, checkpoint, repr(method))
    with devices.settings():
        results = method.run(job)
    job.report(1.0)
    return results if given is None else {name: _as_given(result, given) for name, result in results.items()}
