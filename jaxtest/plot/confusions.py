"""Plots of what `confusion` finds."""

import decimal
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from jaxtest.checks import Values, as_count
from jaxtest.classes import Outliers
from jaxtest.confusions import Confusion
from jaxtest.estimates import Estimate
from jaxtest.plot import look, series

MOST_WRITTEN = 13  # columns of a matrix whose entries are written out
_MOST_TICKS = 16
_LEVEL_CHARACTERS = 30  # that fit side by side under a matrix, if every name takes the room of the longest
_DECADES = 6  # under 1, in which a matrix's colours differ


def _written(entry: Estimate) -> str:
    """An entry in two digits, or one if it is small. One that was never seen is shown by the top of its interval."""
    is_unseen = entry.log_value == -np.inf
    log = entry.log_high if is_unseen else entry.log_value
    if log == -np.inf:
        return "0"
    if np.log(0.995) <= log < 0 and not is_unseen:
        return ">0.99"
    is_small = log < np.log(0.00095)
    rounding = decimal.ROUND_UP if is_unseen else decimal.ROUND_HALF_EVEN  # a bound must still be one
    context = decimal.Context(1 if is_small else 2, rounding, Emin=decimal.MIN_EMIN)
    number = context.normalize(decimal.Context(Emin=decimal.MIN_EMIN).exp(decimal.Decimal(float(log))))
    return "<" * int(is_unseen) + format(number, "e" if is_small else "f")


def confusion_matrix(ax: Axes, result: Confusion, place: int = 0) -> None:
    """Draws a rule's matrix at one threshold, with a row for each hypothesis. Darker entries are likelier.

    The colours are on a log scale down to 1e-6, and up to twelve classes have their entries written out.

    Args:
        ax: The axes to draw on.
        result: What `confusion` found.
        place: Which of its thresholds.

    Raises:
        ValueError: If the result has no threshold at that place.

    Examples:
        >>> import jaxtest as jt
        >>> from matplotlib.figure import Figure
        >>> problem = jt.Classes({"low": [0.8, 0.2], "high": [0.2, 0.8]}, n=3)
        >>> ax = Figure().subplots()
        >>> confusion_matrix(ax, jt.confusion(problem, {"w": jt.rules.wald}, jt.Exact())["w"])
        >>> [text.get_text() for text in ax.texts]
        ['0.9', '0.1', '0', '0.1', '0.9', '0']
    """
    count = len(result.thresholds)
    matrix = result.matrix[as_count("place", place, least=-count, limit=count - 1)]
    hypotheses, answers = matrix.value.shape
    decades = np.maximum(matrix.log_value / np.log(10), -_DECADES)
    ax.imshow(decades, cmap="Blues", norm=Normalize(-_DECADES, 0), aspect="auto")
    for row, column in np.ndindex(matrix.value.shape) if answers <= MOST_WRITTEN else ():
        color = "white" if decades[row, column] > -_DECADES / 3 else "black"
        size = 9 if answers <= MOST_WRITTEN // 2 else 6
        ax.text(column, row, _written(matrix[row, column]), ha="center", va="center", color=color, fontsize=size)
    classes = [look.literal(str(name)) for name in result.names]
    others = ["none"] if isinstance(result.problem, Outliers) else [f"stranger {k}" for k in range(hypotheses)]
    rows = [*classes, *others][:hypotheses]
    columns = [*classes, "undecided" if len(result.looks) > 1 else "reject"]
    for axis, names in (ax.xaxis, columns), (ax.yaxis, rows):
        shown = np.unique(np.linspace(0, len(names) - 1, _MOST_TICKS).round().astype(int))
        axis.set_ticks(shown, [names[index] for index in shown])
    if len(columns) * max(map(len, columns)) > _LEVEL_CHARACTERS:
        ax.tick_params("x", rotation=45, rotation_mode="xtick")
    ax.set(xlabel="answer", ylabel="truth")
    ax.grid(visible=False)


def _trade(
    ax: Axes, results: Mapping[str, Confusion], prior: Values | None, cost: Callable[[Confusion], Estimate], xlabel: str
) -> None:
    """Draws each rule's Bayes error against a `cost` [T, H], averaged in the same way, with a point a threshold."""
    points = {name: (cost(each).value @ each.weights(prior), each.bayes_error(prior)) for name, each in results.items()}
    series.errors_along(ax, points)
    ax.set(xlabel=xlabel, ylabel="error")


def error_by_rejection(ax: Axes, results: Mapping[str, Confusion], *, prior: Values | None = None) -> None:
    """Draws each rule's error against how often it rejects, with a point for each threshold.

    Args:
        ax: The axes to draw on.
        results: What `confusion` found, by name.
        prior: The weights of the hypotheses in both, as for `Confusion.bayes_error`.

    Raises:
        ValueError: If `prior` is no law over the classes or the hypotheses.

    Examples:
        >>> import jaxtest as jt
        >>> from matplotlib.figure import Figure
        >>> problem = jt.Classes([[0.8, 0.2], [0.2, 0.8]], n=3)
        >>> ax = Figure().subplots()
        >>> error_by_rejection(ax, jt.confusion(problem, {"w": jt.rules.wald}, jt.Exact(), thresholds=[0, 2]))
        >>> ax.lines[0].get_xydata().round(3).tolist()
        [[0.0, 0.104], [0.48, 0.008]]
    """
    _trade(ax, results, prior, lambda result: result.rejection, "rejection")


def error_by_length(ax: Axes, results: Mapping[str, Confusion], *, prior: Values | None = None) -> None:
    """Draws each sequential rule's error against its mean length, with a point for each threshold.

    A trial that ends undecided counts as no error, so look at `rejection` too where the cap is near.

    Args:
        ax: The axes to draw on.
        results: What `confusion` found, by name.
        prior: The weights of the hypotheses in both, as for `Confusion.bayes_error`.

    Raises:
        ValueError: If `prior` is no law over the classes or the hypotheses.

    Examples:
        >>> import jaxtest as jt
        >>> from matplotlib.figure import Figure
        >>> problem = jt.Classes([[0.8, 0.2], [0.2, 0.8]], n=3)
        >>> results = jt.confusion(problem, {"w": jt.rules.wald}, jt.Exact(), thresholds=[1, 2], looks=[1, 2, 3])
        >>> ax = Figure().subplots()
        >>> error_by_length(ax, results)
        >>> ax.lines[0].get_xydata().round(3).tolist()
        [[1.0, 0.2], [2.32, 0.04]]
    """
    _trade(ax, results, prior, lambda result: result.samples, "mean length")
