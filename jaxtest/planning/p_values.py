"""Is this sample unusual?"""

import contextlib
import inspect
import math
from collections.abc import Iterator

import numpy as np

from jaxtest.calls import check_one_alphabet
from jaxtest.chains import Law, Markov, OnSymbols, array_of
from jaxtest.checks import (
    MAX_SAMPLES,
    Values,
    as_law,
    as_numbers,
    check_counts,
    check_transitions,
)
from jaxtest.engine import Method, Question, Statistic, p_values
from jaxtest.estimates import Estimate
from jaxtest.labels import LAWS, SAMPLES, align, align_squares, alphabet_of, labelled
from jaxtest.model import Model
from jaxtest.problem import model_with
from jaxtest.sources import Hypergeometric, source_of


def p_value(
    statistic: Statistic, method: Method, *, x: Values, p0: Values | None = None, train0: Values | None = None
) -> Estimate:
    """The probability under hypothesis 0 that `statistic` is at least what it is on the counts `x`.

    With `p0`, the samples are drawn from `p0`: a test of fit. With only `train0`, the law is unknown, and the
    probability is conditional on the pooled counts m = x + train0::

        P(x | m) = Π C(m_a, x_a) / C(n + N, n)

    That makes a permutation test, and with `stats.fisher` Fisher's exact test.

    A simulated p-value is never 0. `MonteCarlo` gives (hits + 1) / (trials + 1) (Phipson and Smyth, 2010), and
    `RareEvent` gives its upper bound if no draw was as extreme.

    Args:
        statistic: a function of `x`, `p0` and `train0`. Bind anything else with `functools.partial`.
        method: `Exact()`, `MonteCarlo(trials)` or `RareEvent(trials)`.
        x: counts [|A|], or a batch of them [..., |A|] with any totals. Count raw sequences first, with
            `count_symbols` or `count_labels`.
        p0: the law under hypothesis 0, [|A|]. If it is a `Markov` chain, each sample is the transition counts
            [..., |A|, |A|] of one run.
        train0: the counts of another sample, or a batch that broadcasts with `x`.

    Returns:
        An `Estimate` of shape [...], whose `low` and `high` bound the true p-value. Each entry of a batch is what a
        call for that row alone would give.

    Raises:
        ValueError: if the counts are none, the statistic cannot run or is NaN, or the work is over `Exact`'s budget.
            In a batch, the message names the row.

    Examples:
        >>> import jaxtest as jt
        >>> p = jt.p_value(jt.stats.hoeffding, jt.Exact(), x=[[9, 1], [5, 0]], p0=[0.5, 0.5])
        >>> (1024 * p.value).round().tolist()
        [22.0, 64.0]
    """
    given = {name: value for name, value in {"x": x, "p0": p0, "train0": train0}.items() if value is not None}
    if "x" not in given or len(given) == 1:
        raise ValueError("p_value needs the counts x, and either the law p0 or the counts train0 to compare them with")
    law: Law | None
    if isinstance(p0, Markov):
        given = align_squares(given)
        law = Markov(given["p0"], p0.start)
    else:
        given = align(given)
        law = None if p0 is None else as_law("p0", given["p0"])
    axes = 2 if isinstance(law, Markov) else 1
    samples: dict[str, np.ndarray] = {
        name: _as_counts(name, given[name], axes) for name in ("x", "train0") if name in given
    }
    check_one_alphabet(samples if law is None else samples | {"p0": array_of(law)})
    name = _checked_name(statistic.statistic if isinstance(statistic, OnSymbols) else statistic, set(given))
    batch = _Batch(samples, axes)
    if not math.prod(batch.shape):
        return Estimate.from_logs(np.zeros(batch.shape))
    questions = batch.tests_of_fit(law) if law is not None else batch.permutation_tests(given["x"])
    observed = {sample: np.moveaxis(rows, 0, -1) for sample, rows in batch.rows.items()}
    found = p_values(name, statistic, method, questions, observed, batch.blame)
    return found[np.arange(len(found.value)).reshape(batch.shape)[()]]


@contextlib.contextmanager
def _blamed_on(row: int, shape: tuple[int, ...]) -> Iterator[None]:
    """Names a row of a batch of that shape in any ValueError."""
    try:
        yield
    except ValueError as error:
        if not shape:
            raise
        place = ", ".join(map(str, np.unravel_index(row, shape)))
        raise ValueError(f"row {place if len(shape) == 1 else f'({place})'}: {error}") from error


def _check_one_run(name: str, transitions: np.ndarray) -> None:
    """A run leaves each state as often as it enters it, but for its first and last."""
    check_transitions(name, transitions)
    transitions = transitions.astype(float)
    if np.abs(transitions.sum(axis=-1) - transitions.sum(axis=-2)).sum(axis=-1).max(initial=0) > 2:
        raise ValueError(
            f"{name} must count the transitions of one run, but leaves some states more than it enters them"
        )


def _check_whole_counts(name: str, array: np.ndarray, axes: int) -> None:
    (check_counts if axes == 1 else _check_one_run)(name, array)
    if array.dtype.kind == "f" and np.any(array % 1):
        raise ValueError(f"{name} must hold counts, which are whole numbers, but holds {array[array % 1 != 0][0]}")


def _as_counts(name: str, values: Values, axes: int) -> np.ndarray:
    """Checked counts, where a sample has that many `axes`."""
    array = np.asarray(as_numbers(name, values))
    try:
        _check_whole_counts(name, array, axes)
    except ValueError:
        for row, place in enumerate(np.ndindex(array.shape[:-axes])):
            with _blamed_on(row, array.shape[:-axes]):
                _check_whole_counts(name, array[place], axes)
        raise
    return array.astype(np.int64)


def _checked_name(statistic: Statistic, given: set[str]) -> str:
    """What to call the statistic, once it is known to need no sample or law but those `given`."""
    name = getattr(getattr(statistic, "func", statistic), "__name__", "statistic")
    parameters = inspect.signature(statistic).parameters.values() if callable(statistic) else ()
    for twice in given & set(getattr(statistic, "keywords", ())) - {"p0"}:
        raise ValueError(f"{twice} is both passed to p_value and bound to statistic {name!r}; pass it only")
    for parameter in parameters:
        needed = parameter.default is parameter.empty or (parameter.default is None and parameter.name in LAWS)
        if needed and parameter.name in {*SAMPLES, "p0", "p1"} - given:
            remedy = "pass it to p_value" if parameter.name in ("p0", "train0") else "bind it with functools.partial"
            raise ValueError(f"statistic {name!r} needs {parameter.name}: {remedy}")
    return name


def _grouped(keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of `keys`, and where it stands."""
    distinct, which, repeats = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    return zip(distinct, np.split(np.argsort(which, kind="stable"), np.cumsum(repeats)[:-1]), strict=True)


class _Batch:
    """Observed samples with that many `axes` each, broadcast to one `shape` and laid out as `rows` [rows, ...]."""

    def __init__(self, samples: dict[str, np.ndarray], axes: int) -> None:
        try:
            arrays = np.broadcast_arrays(*samples.values())
        except ValueError:
            shapes = " and ".join(str(array.shape) for array in samples.values())
            raise ValueError(
                f"x and train0 must have as many rows, or one a single row, but have shapes {shapes}"
            ) from None
        self.shape = arrays[0].shape[:-axes]
        self.rows = {name: array.reshape(-1, *array.shape[-axes:]) for name, array in zip(samples, arrays, strict=True)}

    def blame(self, row: int) -> contextlib.AbstractContextManager[None]:
        """Names the row in any ValueError."""
        return _blamed_on(row, self.shape)

    def tests_of_fit(self, law: Law) -> list[Question]:
        """Every sample is drawn from `law`, so rows of the same sizes share their null."""
        draws = {name: "x0" if name == "x" else name for name in self.rows}  # the streams of a `Problem`'s hypothesis 0
        questions = []
        for totals, rows in _grouped(
            np.column_stack([counts.reshape(len(counts), -1).sum(axis=1) for counts in self.rows.values()])
        ):
            sources = [source_of(law, total) for total in totals.tolist()]
            questions.append(
                Question(model_with(dict(zip(draws.values(), sources, strict=True)), [draws], {"p0": law}), rows)
            )
        return questions

    def permutation_tests(self, labelled_x: Values) -> list[Question]:
        """The pooled counts are dealt out again, so rows with the same margins share their null."""
        pooled = self.rows["x"] + self.rows["train0"]
        largest = int(pooled.sum(axis=1).argmax())
        with self.blame(largest):
            if (total := pooled[largest].sum()) >= MAX_SAMPLES:
                raise ValueError(f"x and train0 hold {total:,} samples together, and the limit is {MAX_SAMPLES - 1:,}")
        symbols = labelled(pooled[0] / pooled[0].sum(), alphabet_of(labelled_x))
        questions = []
        for margins, rows in _grouped(np.column_stack([pooled, self.rows["x"].sum(axis=1)])):
            source = Hypergeometric(margins[:-1], int(margins[-1]))
            # `train0` is the rest of the same draw, and the engine works it out from `x`.
            questions.append(
                Question(Model({"dealt": source}, ({"x": "dealt", "train0": "dealt"},), symbols=symbols), rows)
            )
        return questions
