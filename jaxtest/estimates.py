"""Probabilities with their uncertainty."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
lazy from scipy.special import betainc, betaincc, betainccinv, betaincinv

type Field = Literal["log_value", "log_low", "log_high"]

LOG_FIELDS: tuple[Field, ...] = "log_value", "log_low", "log_high"
FIELDS = "value", "low", "high", *LOG_FIELDS
INVERSE_TOLERANCE = 1e-6  # by which the tail at a Clopper-Pearson bound may be off, relatively
MOST_SHOWN = 1000  # entries, past which NumPy prints only an array's ends


def quiet_log(value: Any) -> Any:
    """The log, which is -inf at 0 without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(value)


def log_complement(log_chance: Any) -> Any:
    """log(1 - p) from log p, in whichever form keeps its digits. A p that rounding put over 1 counts as 1."""
    log_chance = np.minimum(log_chance, 0)
    with np.errstate(divide="ignore"):
        return np.where(log_chance > np.log(0.5), np.log(-np.expm1(log_chance)), np.log1p(-np.exp(log_chance)))


def complement(logs: np.ndarray) -> np.ndarray:
    """The logs [value, low, high] of 1 - p, from those of p. The interval's ends change places."""
    return log_complement(logs[[0, 2, 1]])


def scientific(log_number: float, decimals: int) -> str:
    """A number as text, from its log, also where it would overflow or underflow a float.

    >>> scientific(-1000, 1), scientific(np.log(9.99e20), 1)
    ('5.1e-435', '1.0e21')
    """
    exponent, fraction = divmod(log_number / np.log(10), 1)
    digits, carry = f"{10**fraction:.{decimals}e}".split("e")
    return f"{digits}e{exponent + int(carry):.0f}"


def _clopper_pearson(hits: np.ndarray, trials: int, tail: float, upper: bool) -> np.ndarray:
    """The probability at which a count as far out as `hits` has the chance `tail`.

    SciPy's inverse can be far off without a word, so it is put back into the function, and bisection mends it.
    """
    misses = trials - hits
    a, b = (hits + 1, np.maximum(misses, 1)) if upper else (np.maximum(hits, 1), misses + 1)
    chance, inverse = (betaincc, betainccinv) if upper else (betainc, betaincinv)
    bound = inverse(a, b, tail)
    wrong = np.flatnonzero(~(np.abs(chance(a, b, bound) / tail - 1) < INVERSE_TOLERANCE))
    if len(wrong):
        # Positive floats are in the order of their bits, so halving those ends on neighbouring floats.
        low, high = (np.full(len(wrong), end).view(np.int64) for end in (0.0, 1.0))
        while (high - low).max() > 1:
            middle = (low + high) // 2
            is_under = (chance(a[wrong], b[wrong], middle.view(np.float64)) > tail) == upper
            low = np.where(is_under, middle, low)
            high = np.where(is_under, high, middle)
        bound[wrong] = (high if upper else low).view(np.float64)
    return np.where(misses > 0, bound, 1.0) if upper else np.where(hits > 0, bound, 0.0)


class Estimate:
    """A probability with its interval, or an array of them, as NumPy float64.

    Indexing an array of estimates gives an `Estimate` too. `float(p)` and `f"{p:.3g}"` go by the value.

    Attributes:
        value: the estimate.
        low: the lower end of its interval.
        high: the upper end.
        log_value: the log of `value`, which stays right where that underflows to 0.
        log_low: the log of `low`, likewise.
        log_high: the log of `high`, likewise.

    Examples:
        >>> p = Estimate.from_values([0.5, 0.02], low=[0.4, 0.01], high=[0.6, 0.03])
        >>> p[1]
        Estimate(value=0.02, low=0.01, high=0.03)
    """

    _STORED: ClassVar[tuple[str, ...]] = FIELDS

    def __init__(self, value: Any, low: Any, high: Any, log_value: Any, log_low: Any, log_high: Any) -> None:
        self.value = value
        self.low = low
        self.high = high
        self.log_value = log_value
        self.log_low = log_low
        self.log_high = log_high

    @staticmethod
    def from_values(value: Any, low: Any, high: Any) -> Estimate:
        """From probabilities that float64 can hold."""
        values = [np.asarray(array, np.float64)[()] for array in (value, low, high)]
        return Estimate(*values, *map(quiet_log, values))

    @staticmethod
    def from_logs(log_value: Any, log_low: Any = None, log_high: Any = None) -> Estimate:
        """From logs. Without an interval, the value is exact."""
        logs = [np.asarray(log_value if log is None else log, np.float64)[()] for log in (log_value, log_low, log_high)]
        return Estimate(*map(np.exp, logs), *logs)

    @property
    def logs(self) -> np.ndarray:
        """`log_value`, `log_low` and `log_high` as one array [3, ...], in the order that `from_logs` takes them."""
        return np.array([self.log_value, self.log_low, self.log_high])

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Plain arrays for `from_arrays`, whose names start with `prefix`."""
        return {prefix + name: np.asarray(getattr(self, name)) for name in self._STORED}

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray], prefix: str = "") -> Estimate:
        """The estimate that `to_arrays` described, in those of the `arrays` whose names start with `prefix`."""
        arrays = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
        kind: Any = Frequency if "hits" in arrays else Estimate
        return kind(**{name: array[()] for name, array in arrays.items()})

    def complement(self) -> Estimate:
        """The chance that the event does not happen. Near 0 it is only as precise as this one is near 1."""
        return Estimate.from_logs(*complement(self.logs))

    def appended(self, value: float) -> Estimate:
        """A vector of estimates with one more, whose `value`, 0 or 1, is certain."""
        certain = Estimate.from_values(value, value, value).to_arrays()
        return Estimate(**{name: np.append(getattr(self, name), certain[name]) for name in certain})

    @staticmethod
    def stacked(estimates: Sequence[Estimate], shape: tuple[int, ...]) -> Estimate:
        """Single estimates as one array of that shape."""
        return Estimate(*(np.reshape([getattr(each, name) for each in estimates], shape) for name in FIELDS))

    def __getitem__(self, index: Any) -> Estimate:
        return Estimate(**{name: array[index] for name, array in self.to_arrays().items()})

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __repr__(self) -> str:
        if np.size(self.value) > MOST_SHOWN:  # the intervals would take time, and not be shown
            return f"Estimate(value={self.value!r}, ...)"
        shown = {name: getattr(self, name) for name in ("value", "low", "high")}
        with np.printoptions(precision=6):
            parts = [f"{name}={part}" if np.ndim(part) else f"{name}={part:.6g}" for name, part in shown.items()]
        if np.ndim(self.value) == 0 and self.value == 0 and np.isfinite(self.log_value):
            parts.append(f"log_value={self.log_value:.6g}")
        return f"Estimate({', '.join(parts)})"


class Frequency(Estimate):
    """`hits` out of `trials`, with a Clopper-Pearson interval.

    The interval is worked out when first read: on a long curve it costs more than the simulation.
    """

    _STORED = "hits", "trials", "confidence"

    def __init__(self, hits: Any, trials: int, confidence: float) -> None:
        self.hits = hits
        self.trials = trials
        self.confidence = confidence
        self.value = np.divide(hits, trials)
        self.log_value = quiet_log(self.value)

    def _bound(self, upper: bool) -> Any:
        hits, position = np.unique(self.hits, return_inverse=True)
        return _clopper_pearson(hits, self.trials, (1 - self.confidence) / 2, upper)[position]

    low = cached_property(lambda self: self._bound(upper=False))
    high = cached_property(lambda self: self._bound(upper=True))
    log_low = cached_property(lambda self: quiet_log(self.low))
    log_high = cached_property(lambda self: quiet_log(self.high))

    def appended(self, value: float) -> Frequency:
        return Frequency(np.append(self.hits, int(value) * self.trials), self.trials, self.confidence)

    def complement(self) -> Frequency:
        return Frequency(self.trials - self.hits, self.trials, self.confidence)

    def __getitem__(self, index: Any) -> Frequency:
        return Frequency(self.hits[index], self.trials, self.confidence)
