"""The view that `p_value` takes of a statistic's distribution: its upper tail, from each observed value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxtest.engine import devices
from jaxtest.engine.exact import Exact, tables
from jaxtest.engine.exact.tables import Blame
from jaxtest.engine.job import Job, Method, check_method, in_order
from jaxtest.engine.scoring import refuse_nan, scores
from jaxtest.engine.ties import Errors, among
from jaxtest.engine.tracing.binding import prepare
from jaxtest.engine.tracing.bound import Bound, Statistic
from jaxtest.estimates import Estimate
from jaxtest.model import Model
from jaxtest.sources import Hypergeometric


class Question(NamedTuple):
    """Some `rows` of a batch, which share the model of their `null` hypothesis."""

    null: Model
    rows: np.ndarray


def _pooled(null: Model) -> Hypergeometric | None:
    """The source of a permutation test."""
    source = null.sources(["x"])["x"]
    return source if isinstance(source, Hypergeometric) else None


def _is_certain(null: Model) -> bool:
    """Whether the pooled counts hold a single symbol, so that the observed table is the only one."""
    source = _pooled(null)
    return source is not None and np.count_nonzero(source.pooled) == 1


def _least_observed(statistic: Bound, observed: Mapping[str, np.ndarray], blame: Blame) -> np.ndarray:
    """The least that each observed value can be on paper."""
    values = scores(statistic, observed)
    with blame(int(np.isnan(values).argmax())):
        refuse_nan(statistic, values, observed)
    return values - Errors(statistic).of(values, among(observed))


def _one_threshold_each(questions: Sequence[Question], thresholds: np.ndarray) -> Iterator[Question]:
    for null, rows in questions:
        for threshold in np.unique(thresholds[rows]):
            yield Question(null, rows[thresholds[rows] == threshold])


def _by_jobs(
    statistic: Bound, method: Method, questions: Sequence[Question], thresholds: np.ndarray, blame: Blame
) -> list[Estimate]:
    jobs = []
    for null, rows in questions:
        source = _pooled(null)
        bound = statistic if source is None else statistic.given_pooled(source.pooled)
        jobs.append(Job(null, {bound.name: bound}, method, thresholds[rows], whole_curve=False))
        with blame(rows[0]):
            method.check(null, jobs[-1].statistics)  # every row, before any work

    def answer(index: int) -> Estimate:
        rows = questions[index].rows
        with blame(rows[0]):
            ((distribution,),) = method.run(jobs[index]).values()
        return distribution.p_values(thresholds[rows])

    return list(in_order(range(len(jobs)), answer))


def p_values(
    name: str,
    function: Statistic,
    method: Method,
    questions: Sequence[Question],
    observed: Mapping[str, np.ndarray],
    blame: Blame,
) -> Estimate:
    """The chance [rows] under each row's null that the statistic reaches its value on the `observed` [|A|, rows].

    A row's p-value is what it would be alone. Rows share a run wherever that leaves it so.
    """
    check_method(method)
    statistic = prepare(questions[0].null, {name: function})[name].order_only()
    with devices.settings():
        thresholds = _least_observed(statistic, observed, blame)
        questions = [each for each in questions if not _is_certain(each.null)]
        sources = [source for null, _ in questions if (source := _pooled(null))]
        if sources and isinstance(method, Exact):
            asked = [(source, rows) for source, (_, rows) in zip(sources, questions, strict=True)]
            answers = tables.tail_sums(statistic, method.charge, asked, observed, thresholds, blame)
        else:
            if method.follows_thresholds:
                questions = list(_one_threshold_each(questions, thresholds))
            answers = _by_jobs(statistic, method, questions, thresholds, blame)
    fields = Estimate.from_logs(np.zeros(len(thresholds))).to_arrays()
    fields = {field: array.copy() for field, array in fields.items()}
    for (_, rows), answer in zip(questions, answers, strict=True):
        for field, array in fields.items():
            array[rows] = getattr(answer, field)
    return Estimate(**fields)
