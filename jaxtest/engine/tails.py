"""The view that `p_value` takes of a statistic's distribution: its upper tail, from each observed value."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from jaxtest.engine import devices
from jaxtest.engine.exact import Exact, tables
from jaxtest.engine.exact.tables import Blame
from jaxtest.engine.exact.walks import Types
from jaxtest.engine.job import Job, Method, check_method, in_order
from jaxtest.engine.scoring import refuse_nan, scores
from jaxtest.engine.sums.brackets import WIDEST, bracket
from jaxtest.engine.sums.tilts import tilters_of
from jaxtest.engine.ties import Errors, among
from jaxtest.engine.tracing.binding import prepare
from jaxtest.engine.tracing.bound import Bound, Statistic
from jaxtest.estimates import Estimate
from jaxtest.model import Model
from jaxtest.sources import Hypergeometric

# Enumerating this many takes about as long as bracketing one threshold of a sum.
TYPES_PER_BRACKET, TABLES_PER_BRACKET = 2**24, 2**21
MOST_BRACKETS = 64  # an enumeration that is worth more than this many is too long, however many thresholds share it
WIDEST_IN_REACH = 1e-8  # bracket that is taken in place of a shorter enumeration


class Question(NamedTuple):
    """Some `rows` of a batch, which share the model of their `null` hypothesis."""

    null: Model
    rows: np.ndarray


type Answers = Iterable[tuple[Question, Estimate]]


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


def _bound_to(statistic: Bound, null: Model) -> dict[str, Bound]:
    """The statistic, by its name, as one of what `null` draws."""
    source = _pooled(null)
    return {statistic.name: statistic if source is None else statistic.given_pooled(source.pooled)}


def _by_tables(
    statistic: Bound, method: Exact, questions: Sequence[Question], observed: Mapping[str, np.ndarray], blame: Blame
) -> Answers:
    """Exact permutation tests, which all share one run."""
    asked = []
    for null, rows in questions:
        with blame(rows[0]):
            asked.append((tables.Tables(cast(Hypergeometric, _pooled(null)), method.charge), rows))
    found = tables.tail_sums(statistic, asked, observed, _least_observed(statistic, observed, blame), blame)
    return zip(questions, found, strict=True)


def _log_brackets_worth(statistic: Bound, null: Model) -> float:
    """The log of how many thresholds of a sum could be bracketed, roughly, in the time that enumeration would take."""
    source = _pooled(null)
    if source is None:
        return Types(null, statistic.samples).log_count - math.log(TYPES_PER_BRACKET)
    choices = np.minimum(np.sort(source.pooled)[:-1], min(source.total, source.pooled.sum() - source.total)) + 1
    return np.log(choices).sum() - math.log(TABLES_PER_BRACKET)


def _by_sums(
    statistic: Bound, method: Exact, questions: Sequence[Question], observed: Mapping[str, np.ndarray], blame: Blame
) -> Answers:
    """Exact tests by a sum over symbols, for the questions where that is quicker and gives narrow brackets."""
    least_observed = functools.cache(lambda: _least_observed(statistic, observed, blame))
    for question in questions:
        null, rows = question
        worth = _log_brackets_worth(statistic, null)
        if worth <= 0:
            continue
        thresholds, which = np.unique(least_observed()[rows], return_inverse=True)
        is_slower = worth < math.log(min(len(thresholds), MOST_BRACKETS))
        if is_slower or np.isinf(thresholds).any():
            continue
        widest = WIDEST if worth > math.log(MOST_BRACKETS) else WIDEST_IN_REACH
        (bound,) = _bound_to(statistic, null).values()
        if (logs := _bracketed(bound, null, thresholds, method, widest)) is not None:
            yield question, Estimate.from_logs(*logs[:, which])


def _bracketed(
    statistic: Bound, null: Model, thresholds: np.ndarray, method: Exact, widest: float
) -> np.ndarray | None:
    """The logs [3, thresholds] of the upper tails of a sum, if each has a bracket within `widest` of it."""
    tilters = tilters_of(null, statistic)
    found = []
    for threshold in thresholds:
        each = bracket(tilters[0], threshold, method.budget, widest) if tilters else None
        if each is None or not each.upper().is_within(widest):
            return None
        found.append(each.upper().logs)
    return np.column_stack(found)


def _by_jobs(
    statistic: Bound, method: Method, questions: Sequence[Question], observed: Mapping[str, np.ndarray], blame: Blame
) -> Answers:
    """A run for each null, and for each threshold too if the method follows those."""
    for null, rows in questions:  # every row, before any work
        with blame(rows[0]):
            method.check(null, _bound_to(statistic, null))
    thresholds = _least_observed(statistic, observed, blame)
    if method.follows_thresholds:
        questions = list(_one_threshold_each(questions, thresholds))

    def answer(index: int) -> Estimate:
        null, rows = questions[index]
        job = Job(null, _bound_to(statistic, null), method, thresholds[rows], whole_curve=False)
        with blame(rows[0]):
            ((distribution,),) = method.run(job).values()
        return distribution.p_values(thresholds[rows])

    return zip(questions, list(in_order(range(len(questions)), answer)), strict=True)


def p_values(
    name: str,
    function: Statistic,
    method: Method,
    questions: Sequence[Question],
    observed: Mapping[str, np.ndarray],
    blame: Blame,
) -> Estimate:
    """The chance [rows] under each row's null that the statistic reaches its value on the `observed` [|A|, rows].

    A row's p-value is what it would be alone, within any bracket. Rows share a run wherever that leaves it so.
    """
    check_method(method)
    statistic = prepare(questions[0].null, {name: function})[name].order_only()
    questions = [each for each in questions if not _is_certain(each.null)]
    with devices.settings():
        answers = list(_by_sums(statistic, method, questions, observed, blame)) if isinstance(method, Exact) else []
        answered = {id(question) for question, _ in answers}
        questions = [each for each in questions if id(each) not in answered]
        if isinstance(method, Exact) and any(_pooled(each.null) for each in questions):
            answers += _by_tables(statistic, method, questions, observed, blame)
        elif questions or not answers:
            answers += _by_jobs(statistic, method, questions, observed, blame)
    certain = Estimate.from_logs(np.zeros(observed["x"].shape[-1]))
    fields = {field: array.copy() for field, array in certain.to_arrays().items()}
    for (_, rows), answer in answers:
        for field, array in fields.items():
            array[rows] = getattr(answer, field)
    return Estimate(**fields)
