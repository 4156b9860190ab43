"""Draws results on a given matplotlib Axes, in colours that colour-blind readers can tell apart.

Every function takes its series as a mapping from a name to what is drawn. Names are shown as typed, never as
mathtext, and the k-th series has the same colour, dashes and marker in every plot. Call `ax.legend()` to show them.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from jaxtest.results import Estimate, Result

__all__ = ["COLORS", "error", "errors_by_threshold", "exponent", "log_error", "prediction", "roc", "save", "style"]

#: Okabe and Ito's palette, without the yellow that vanishes on white paper.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = ("o", "s", "D", "^", "P", "X")
_BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
_CURVE_STEPS = 300
_MOST_MARKERS = 15

_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.figsize": (5.0, 3.6),
    "figure.labelsize": 11,
    "figure.titlesize": 11,
    "font.size": 10,
    "grid.color": "0.9",
    "grid.linewidth": 0.6,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals refuse matplotlib's default Type 3 fonts
    "savefig.dpi": 200,
}

type Series = Mapping[str, Estimate | Sequence[Estimate]]


def style() -> AbstractContextManager[None]:
    """A context in which new figures get jaxtest's look. Create, draw and save a figure inside it.

    Returns:
        A context manager, which puts matplotlib's settings back on exit.

    Examples:
        >>> with style():
        ...     figure = Figure()
        >>> figure.get_size_inches().tolist()
        [5.0, 3.6]
    """
    return mpl.rc_context(_STYLE)


def save(figure: Figure, path: str | Path) -> None:
    """Writes `figure` to `path` with the suffix that it names, or else to both `path`.png and `path`.pdf.

    Args:
        figure: The figure to write.
        path: The file, with or without a suffix. Missing folders are made.

    Raises:
        OSError: If the file cannot be written.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(Figure(figsize=(1, 1)), Path(folder) / "roc")
        ...     sorted(file.name for file in Path(folder).iterdir())
        ['roc.pdf', 'roc.png']
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    named = path.suffix[1:].lower() in figure.canvas.get_supported_filetypes()
    for target in [path] if named else [f"{path}.png", f"{path}.pdf"]:
        figure.savefig(target)


def roc(ax: Axes, results: Mapping[str, Result], *, log: bool = False) -> None:
    """Draws each result's ROC curve, detection = 1 - miss against false alarm, with pointwise intervals as a band.

    Args:
        ax: The axes to draw on.
        results: The results by name, as `evaluate` returns them.
        log: Whether to draw the miss against the false alarm on log axes instead, which shows both tails.

    Raises:
        ValueError: If a result has no misses, because its problem has no `p1`.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.8, 0.2], [0.4, 0.6], n=10)
        >>> results = jt.evaluate(problem, {"Hoeffding": jt.stats.hoeffding}, jt.Exact())
        >>> ax = Figure().subplots()
        >>> roc(ax, results)
        >>> ax.get_legend_handles_labels()[1]
        ['Hoeffding']
    """
    for index, (name, result) in enumerate(results.items()):
        false_alarm = result.curve.false_alarm
        miss = result.curve.miss
        if np.isnan(miss.value).all():
            raise ValueError(f"results[{name!r}] has no ROC, as its problem has no p1; try errors_by_threshold")
        keep = _visible_points(false_alarm.value, miss.value, log)
        false_alarm = false_alarm[keep]
        miss = miss[keep]
        x = np.stack([false_alarm.value, false_alarm.low, false_alarm.high])
        y = np.stack([miss.value, miss.low, miss.high])
        if not log:  # and on to the rule that never decides 1, which no threshold gives if the statistic can be +inf
            x = np.pad(x, ((0, 0), (0, 1)))
            y = np.pad(1 - y, ((0, 0), (0, 1)))
        ax.plot(x[0], y[0], label=_literal(name), **_line(index))
        ax.fill(np.r_[x[1], x[2][::-1]], np.r_[y[1], y[2][::-1]], color=_line(index)["color"], **_BAND)
    if log:
        _keep_positive(ax, np.array([0.1, 1]))
        ax.set(xscale="log", yscale="log", xlabel="false alarm", ylabel="miss")
        _tick_logarithmically(ax.xaxis, 4)
        _tick_logarithmically(ax.yaxis, 6)
    else:
        ax.plot([0, 1], [0, 1], color="0.75", linewidth=0.8, zorder=1)
        ax.set(xticks=np.linspace(0, 1, 6), yticks=np.linspace(0, 1, 6))
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel="false alarm", ylabel="detection (1 − miss)")


def error(ax: Axes, sizes: ArrayLike, errors: Series, *, xlabel: str = "$n$", ylabel: str = "miss") -> None:
    """Draws error probabilities against `sizes` on a log axis, with intervals as bands.

    An error that was never seen is drawn as a hollow triangle at the top of its interval, and one whose value is NaN as
    one at the bottom. For errors under 1e-300 use `log_error`.

    Args:
        ax: The axes to draw on.
        sizes: The x coordinates [m]: n, N or |A|.
        errors: The series by name. Each is an `Estimate` of shape [m], or m scalar ones.
        xlabel: The label of the x axis.
        ylabel: The label of the y axis.

    Raises:
        ValueError: If a series does not have an entry for each size.

    Examples:
        >>> miss = Estimate.from_values([0.1, 0.01], low=[0.09, 0.008], high=[0.11, 0.012])
        >>> ax = Figure().subplots()
        >>> error(ax, [10, 20], {"Hoeffding": miss})
        >>> ax.get_yscale()
        'log'
    """
    for index, (name, series) in enumerate(errors.items()):
        _draw_series(ax, index, name, sizes, np.exp(_logs(series)), zero=0.0)
    _keep_positive(ax, np.ravel(sizes))
    ax.set(yscale="log", xlabel=xlabel, ylabel=ylabel)
    _tick_logarithmically(ax.yaxis, 6)


def log_error(ax: Axes, sizes: ArrayLike, errors: Series, *, xlabel: str = "$n$", ylabel: str = "miss") -> None:
    """Like `error`, but drawn from `log_value`, so it is right at 1e-1000. The y coordinate is log10 of the error.

    Args:
        ax: The axes to draw on.
        sizes: The x coordinates [m]: n, N or |A|.
        errors: The series by name. Each is an `Estimate` of shape [m], or m scalar ones.
        xlabel: The label of the x axis.
        ylabel: The label of the y axis.

    Raises:
        ValueError: If a series does not have an entry for each size.

    Examples:
        >>> miss = Estimate.from_logs(np.log(10) * np.array([-500, -1000]))
        >>> ax = Figure().subplots()
        >>> log_error(ax, [5000, 10000], {"Hoeffding": miss})
        >>> ax.lines[0].get_ydata().round().tolist()
        [-500.0, -1000.0]
    """
    for index, (name, series) in enumerate(errors.items()):
        _draw_series(ax, index, name, sizes, _logs(series) / np.log(10), zero=-np.inf)
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$10^{{{power + 0:.10g}}}$"))
    ax.set(xlabel=xlabel, ylabel=ylabel)


def errors_by_threshold(ax: Axes, result: Result) -> None:
    """Draws both errors of `result` against the threshold on a log axis, with intervals as bands.

    Args:
        ax: The axes to draw on.
        result: The result of one statistic.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.8, 0.2], [0.4, 0.6], n=10)
        >>> results = jt.evaluate(problem, {"Hoeffding": jt.stats.hoeffding}, jt.Exact())
        >>> ax = Figure().subplots()
        >>> errors_by_threshold(ax, results["Hoeffding"])
        >>> ax.get_legend_handles_labels()[1]
        ['false alarm', 'miss']
    """
    thresholds, *errors = result.curve
    for index, (name, estimate) in enumerate(zip(("false alarm", "miss"), errors, strict=True)):
        finite = np.flatnonzero(np.isfinite(thresholds) & (estimate.value > 0))
        keep = finite[_spread_along(thresholds[finite], estimate.log_value[finite])]
        shown = estimate[keep]
        ax.plot(thresholds[keep], shown.value, label=name, **_line(index))
        ax.fill_between(thresholds[keep], shown.low, shown.high, color=COLORS[index], **_BAND)
    ax.set(yscale="log", xlabel="threshold", ylabel="probability")


def prediction(ax: Axes, x: ArrayLike, y: ArrayLike, label: str = "theory", *, color: str = "0.25") -> None:
    """Overlays what theory predicts, `y` against `x`, as a dotted line.

    Args:
        ax: The axes to draw on.
        x: The x coordinates [m].
        y: The predictions [m].
        label: The line's name in the legend, which may hold mathtext.
        color: The line's colour.

    Raises:
        ValueError: If `x` and `y` differ in length.

    Examples:
        >>> ax = Figure().subplots()
        >>> prediction(ax, [10, 20], [0.1, 0.01])
        >>> ax.get_legend_handles_labels()[1]
        ['theory']
    """
    ax.plot(x, y, label=label, color=color, linestyle=":", zorder=3)


def exponent(ax: Axes, n: ArrayLike, exponents: ArrayLike, label: str = "theory", *, color: str = "0.25") -> None:
    """Overlays the error exp(-n E) on a plot by `error` or `log_error`.

    Args:
        ax: The axes to draw on.
        n: The sample sizes [m].
        exponents: E, in nats: one exponent, or one for each n.
        label: The line's name in the legend, which may hold mathtext.
        color: The line's colour.

    Raises:
        ValueError: If `n` and `exponents` do not broadcast.

    Examples:
        >>> ax = Figure().subplots()
        >>> ax.set_yscale("log")
        >>> exponent(ax, [10, 20], 0.1)
        >>> ax.lines[0].get_ydata().round(4).tolist()
        [0.3679, 0.1353]
    """
    logs = -np.asarray(n, float) * np.asarray(exponents, float)
    prediction(ax, n, np.exp(logs) if ax.get_yscale() == "log" else logs / np.log(10), label, color=color)


class _LogTicks(LogLocator):
    """Ticks for a log axis that may span a fraction of a decade, as errors near 1 do, or hundreds."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted(np.log10([vmin, vmax]))
        if high - low < 1:
            return MaxNLocator(self.most + 1, steps=[1, 2, 5, 10]).tick_values(vmin, vmax)
        if 3 * (high - low) < self.most + 2:
            return LogLocator(subs=(1, 2, 5), numticks=9).tick_values(vmin, vmax)
        powers = MaxNLocator(self.most, integer=True, steps=[1, 2, 5, 10]).tick_values(low, high)
        return [10.0**power for power in powers if low <= power <= 0]


def _keep_positive(ax: Axes, xs: np.ndarray) -> None:
    """Gives log axes a range where every error is exactly 0, and so nothing was drawn."""
    if np.isinf(ax.dataLim.minposy):
        ax.update_datalim([(x, y) for x in xs for y in (0.1, 1)])


def _tick_logarithmically(axis: Axis, most: int) -> None:
    axis.set(major_locator=_LogTicks(most), major_formatter=FuncFormatter(_tick_label), minor_locator=NullLocator())


def _tick_label(value: float, _: int) -> str:
    digits, power = f"{value:.4e}".split("e")
    factor = "" if float(digits) == 1 else f"{float(digits):g}\\times"
    return f"{value:.5g}" if int(power) >= -3 else f"${factor}10^{{{int(power)}}}$"


def _line(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "linestyle": _DASHES[index % len(_DASHES)]}


def _literal(name: str) -> str:
    """`name` as matplotlib must get it to show it as typed: legends skip labels that start with an underscore."""
    return ("\N{ZERO WIDTH SPACE}" if name.startswith("_") else "") + name.replace("$", r"\$")


def _logs(series: Estimate | Sequence[Estimate]) -> np.ndarray:
    """The logs of the value, low and high of a series, [3, m]."""
    parts = [series] if isinstance(series, Estimate) else series
    return np.hstack([np.reshape([part.log_value, part.log_low, part.log_high], (3, -1)) for part in parts])


def _draw_series(ax: Axes, index: int, name: str, sizes: ArrayLike, heights: np.ndarray, zero: float) -> None:
    """Draws value, low and high (`heights`, [3, m]) on an axis where probability 0 lies at `zero`."""
    x = np.ravel(sizes)
    if len(x) != heights.shape[1]:
        raise ValueError(f"errors[{name!r}] has {heights.shape[1]} entries, but there are {len(x)} sizes")
    order = np.argsort(x)
    x = x[order]
    (value, low, high) = heights[:, order]
    line = _line(index)
    seen = np.where(value > zero, value, np.nan)
    marker = _MARKERS[index % len(_MARKERS)] if np.isfinite(seen).sum() <= _MOST_MARKERS else None
    ax.plot(x, seen, label=_literal(name), marker=marker, **line)
    # An interval that reaches 0 has no lower end on a log axis, so its band stops at the least height drawn.
    floor = np.min(heights, where=heights > zero, initial=np.inf)
    low = np.maximum(low, floor)
    shown = value > zero
    ax.fill_between(x, low, high, where=shown, color=line["color"], **_BAND)
    alone = shown & ~np.r_[False, shown[:-1]] & ~np.r_[shown[1:], False]  # where a band has no width
    ax.vlines(x[alone], low[alone], high[alone], color=line["color"], alpha=2 * _BAND["alpha"], linewidth=3)
    hollow: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "none", "color": line["color"]}
    unseen = (value == zero) & (high > zero)
    ax.plot(x[unseen], high[unseen], marker="v", **hollow)
    unresolved = np.isnan(value) & np.isfinite(low)
    if unresolved.any():
        ax.plot(x[unresolved], low[unresolved], marker="^", **hollow)
        ax.vlines(x[unresolved], low[unresolved], high[unresolved], color=line["color"], linewidth=0.8, linestyle=":")


def _visible_points(false_alarm: np.ndarray, miss: np.ndarray, log: bool) -> np.ndarray:
    if not log:
        return _spread_along(false_alarm, miss)
    positive = np.flatnonzero((false_alarm > 0) & (miss > 0))
    return positive[_spread_along(np.log(false_alarm[positive]), np.log(miss[positive]))]


def _spread_along(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Indices of a few hundred points that trace the monotone path (x, y), with both ends of every jump."""
    if len(x) <= _CURVE_STEPS:
        return np.arange(len(x))
    travelled = sum(np.abs(axis - axis[0]) / (np.ptp(axis) or 1.0) for axis in (x, y))
    steps = np.flatnonzero(np.diff(np.floor(travelled * _CURVE_STEPS / 2)))
    return np.unique(np.r_[0, steps, steps + 1, len(x) - 1])
