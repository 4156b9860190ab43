"""Tallies of a statistic's values under weights kept as logs, which `Exact` and `RareEvent` share.

A bin records the least and greatest value that fell in it, so bins need no stored edges: any increasing map
from values to bins will do, every bin's least value is a threshold whose errors the tally gives exactly,
and a bin that holds a single value is seen to be a tie.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.distributions import Points, in_gaps
from jaxtest.engine.ties import Ties
from jaxtest.fusion import lookup, scatter, unfused
from jaxtest.numerics import log
from jaxtest.results import Moments

# A cell of the grid is an eighth of an octave: a float64's sign, exponent and first three bits.
CELLS = 2**15
LOG_RANGE = -1380.0  # probabilities from e to this power up to 1 fit in a float64 together, once scaled
FOLD = 4  # lanes that share a running sum, which spares loads and stores


def _place(x: Any) -> Any:
    """Integers in the order of the floats `x`: the cell, and 16 bits for the place within it."""
    top = (x.view("int64") >> 33).astype("int32")
    return (top ^ ((top >> 31) & (2**30 - 1))) + 2**30


def _middle(values: np.ndarray) -> float:
    """The median of those `values` that are finite."""
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, 0.5, method="lower")) if len(finite) else 0.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Grid:
    """An increasing map from values to bins: logarithmic cells about a centre, each divided evenly.

    Finding a bin takes one lookup where a search would take a dozen or more.
    """

    centre: Any
    spans: Any  # [CELLS]: each cell's first bin, and from bit 16 up, how many bins later the next cell starts
    cuts: Any  # ascending; no bin lies across one
    middles: Any  # [hypotheses]: a typical value, about which sums of squares do not cancel
    bins: int = dataclasses.field(metadata={"static": True})  # at most 2^15, not counting the cuts

    @classmethod
    def fit(cls, typical: Sequence[np.ndarray], others: Sequence[np.ndarray], cuts: np.ndarray, bins: int) -> Grid:
        """A grid whose bins are shared equally among each hypothesis's `typical` values and each of `others`."""
        finite = [values[np.isfinite(values)] for values in (*typical, *others) if np.isfinite(values).any()]
        centre = _middle(finite[0]) / 2 if finite else 0.0
        offsets = [values / 2 - centre for values in finite]  # halved, so that no difference overflows
        # One more share goes evenly to every scale in use and a little beyond, for the tails and the gaps.
        sizes = np.abs(np.concatenate([[0], *offsets]))
        near, far = np.quantile(np.log2(sizes[sizes > 0]), [0.02, 1]) if sizes.any() else (0, 0)
        scales = np.exp2(np.minimum(np.arange(near - 2, far + 2, 1 / 16), 1023))
        shares = sum(
            np.bincount(_place(values) >> 16, minlength=CELLS) / len(values)
            for values in [*offsets, np.concatenate([-scales, scales])]
        )
        starts = (np.append(0, np.cumsum(shares)) * ((bins - 5) / np.sum(shares)) + 1).astype(np.int32)
        spans = starts[:-1] | np.diff(starts) << 16
        least, greatest = _place(np.array([-np.inf, np.inf])) >> 16  # the cells beyond these hold NaN
        spans[:least], spans[least], spans[greatest], spans[greatest + 1 :] = bins - 1, 0, bins - 2, bins - 1
        # Repeating the cuts up to 0, 1, 7, 63, ... of them leaves few shapes to compile.
        padded = next(size for size in (0, 1, *(8**k - 1 for k in range(1, 20))) if size >= len(cuts))
        middles = np.array([_middle(values) for values in typical])
        return cls(np.asarray(centre), spans, np.sort(np.resize(cuts, padded)), middles, bins)

    @property
    def size(self) -> int:
        return self.bins + len(self.cuts)

    def locate(self, values: Array) -> Array:
        """The bin of each value. Each infinity has its own, and NaN has the last."""
        offsets = values / 2 - self.centre
        place = unfused(self.spans, lambda: _place(jnp.where(offsets == 0, 0.0, offsets)))
        span = lookup(self.spans, place >> 16)

        def bins() -> Array:
            index = (span & 0xFFFF) + (((place & 0xFFFF) * (span >> 16)) >> 16)
            if len(self.cuts) > 7:
                index += jnp.searchsorted(self.cuts, values, side="right")
            else:
                index = sum((~(values < at) for at in self.cuts), start=index)
            return index.astype(jnp.uint32)

        return unfused(self.spans, bins)


class Tally(NamedTuple):
    """Ascending bins of values, `low` to `high` [bins], with the log of each kind of weight in them [kinds, bins]."""

    low: Any
    high: Any
    log_mass: Any

    @classmethod
    def empty(cls, kinds: int, bins: int) -> Tally:
        return cls(np.full(bins, np.inf), np.full(bins, -np.inf), np.full((kinds, bins), -np.inf))

    def add(self, other: Tally) -> Tally:
        """The sum of two tallies on one grid."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Tally(low, high, np.logaddexp(self.log_mass, other.log_mass))

    def select(self, index: np.ndarray) -> Tally:
        return Tally(self.low[index], self.high[index], np.take(self.log_mass, index, axis=1))

    def occupied(self) -> Tally:
        return self.select(np.flatnonzero(self.log_mass.max(axis=0) > -np.inf))

    def join(self, apart: np.ndarray) -> Tally:
        """Neighbouring bins made one, except where `apart` [bins - 1] is true."""
        if apart.all():
            return self
        starts = np.flatnonzero(np.append(True, apart))
        high = self.high[np.append(starts[1:], len(self.high)) - 1]
        return Tally(self.low[starts], high, np.logaddexp.reduceat(self.log_mass, starts, axis=1))

    def grouped(self, ties: Ties) -> Bins:
        """The occupied bins, joined wherever a tie may lie across two."""
        tally = self.occupied()
        is_cut = np.diff(ties.cuts.searchsorted(tally.low, "right")) > 0
        tally = tally.join(is_cut | (tally.high[:-1] < ties.tolerance.under(tally.low[1:])))
        return Bins(tally, tally.low < ties.tolerance.under(tally.high), ties.thresholds, ties.cuts)

    def tails(self) -> tuple[np.ndarray, np.ndarray]:
        """The log weight [kinds, bins + 1] below each bin, and from it up. Each is summed from its own end."""
        padded = np.pad(self.log_mass, ((0, 0), (1, 1)), constant_values=-np.inf)
        return (
            np.logaddexp.accumulate(padded[:, :-1], axis=1),
            np.logaddexp.accumulate(padded[:, :0:-1], axis=1)[:, ::-1],
        )

    def probabilities(self, kinds: int = 2) -> np.ndarray:
        """The first kinds of weight [kinds, bins], each scaled to sum to 1."""
        mass = np.exp(self.log_mass[:kinds] - self.log_mass[:kinds].max(axis=1, keepdims=True))
        return mass / mass.sum(axis=1, keepdims=True)


class Bins(NamedTuple):
    """A finished tally, in which no tie lies across two bins, and no bin across the cut of a given threshold."""

    tally: Tally
    mixed: np.ndarray  # whether each bin holds values that differ on paper
    thresholds: np.ndarray  # those given, ascending
    cuts: np.ndarray  # what a bin must reach for each

    def points(self) -> tuple[Points, np.ndarray]:
        """A threshold in the gap under each bin, and those given; and the first bin that reaches each."""
        low, high = self.tally.low, self.tally.high
        first_bins = np.flatnonzero(np.isfinite(low))
        thresholds = in_gaps(np.append(-np.inf, high)[first_bins], low[first_bins])
        is_clear = self.cuts.searchsorted(thresholds, "right") == self.thresholds.searchsorted(thresholds)
        first_bins, thresholds = first_bins[is_clear], thresholds[is_clear]
        extra, at = np.unique(np.append(self.thresholds, [-np.inf, np.inf]), return_index=True)
        places = thresholds.searchsorted(extra)
        first_bins = np.insert(first_bins, places, low.searchsorted(np.append(self.cuts, [-np.inf, np.inf])[at]))
        thresholds = np.insert(thresholds, places, extra)
        values_before = np.append(0, np.cumsum(1 + self.mixed))
        coarse = np.diff(values_before[first_bins], append=values_before[-1]) > 1
        return Points(thresholds, coarse), first_bins

    def auc(self) -> tuple[float, float]:
        """A bracket on the AUC from the first two kinds of weight. Its ends meet if every bin is a tie."""
        null, alternative = self.tally.probabilities()
        shared = null * alternative
        half_unknown = shared[self.mixed].sum() / 2
        middle = alternative[1:] @ np.cumsum(null[:-1]) + shared.sum() / 2
        return max(middle - half_unknown, 0.0), min(middle + half_unknown, 1.0)


class Summary(NamedTuple):
    """The weight, mean and variance of the finite values, or of several sets of them along the last axis."""

    mass: Any
    mean: Any
    variance: Any

    @classmethod
    def empty(cls, hypotheses: int) -> Summary:
        return cls(*np.zeros((3, hypotheses)))

    @classmethod
    def of(cls, tally: Tally) -> Summary:
        """From a tally with a single value in each bin."""
        finite = np.isfinite(tally.low)
        return cls(np.where(finite, tally.probabilities(), 0), np.where(finite, tally.low, 0), 0).pooled()

    def pooled(self) -> Summary:
        """The sets along the last axis as one, by the law of total variance."""
        mass = self.mass.sum(axis=-1)
        shares = self.mass / np.where(mass > 0, mass, 1)[..., None]
        with np.errstate(over="ignore", invalid="ignore"):  # a variance may well be past 1e308
            mean = (shares * self.mean).sum(axis=-1)
            gaps = self.mean - mean[..., None]
            return Summary(mass, mean, (shares * gaps * gaps + shares * self.variance).sum(axis=-1))

    def add(self, other: Summary) -> Summary:
        return Summary(*(np.stack(pair, axis=-1) for pair in zip(self, other, strict=True))).pooled()


def _paired(rows: Sequence[Array]) -> list[Array]:
    return list(map(lax.complex, rows[::2], rows[1::2], strict=True))


def _unpaired(pairs: Sequence[Array]) -> list[Array]:
    return [part for pair in pairs for part in (pair.real, pair.imag)]


class Running(NamedTuple):
    """A tally and a summary in the making, on the device.

    Each bin's sums are relative to its `peaks`, the heaviest weight so far, so that none underflows. Weights
    come as logs, or if `linear` as plain numbers times exp(-LOG_RANGE / 2), which need no peaks.
    """

    low: Array  # [bins]
    high: Array
    peaks: list[Array]  # [kinds][bins], or none
    sums: list[Array]  # [kinds / 2][bins], complex: one pass adds to both parts
    gaps: list[Array]  # [hypotheses][lanes / FOLD]: Σ w (value - middle) over finite values
    squares: list[Array]

    @classmethod
    def start(cls, grid: Grid, kinds: int, lanes: int, *, linear: bool = False) -> Running:
        """For an even number of `kinds` of weight."""
        low, high, peak, zero = (jnp.full(grid.size, value) for value in (np.inf, -np.inf, -1e308, 0.0))
        gaps = [jnp.zeros(lanes // math.gcd(lanes, FOLD))] * len(grid.middles)
        return cls(low, high, [] if linear else [peak] * kinds, [zero + 0j] * (kinds // 2), gaps, gaps)

    def add(self, grid: Grid, values: Array, chances: Sequence[Array]) -> Running:
        """With `values` [lanes] and their weights [kinds][lanes], of which the first are those of the hypotheses."""
        values = jnp.where(functools.reduce(jnp.maximum, chances) > (-jnp.inf if self.peaks else 0), values, jnp.nan)
        index, sums = grid.locate(values), self.sums
        peaks = [scatter(lax.scatter_max, peak, index, row) for peak, row in zip(self.peaks, chances, strict=False)]
        if peaks:
            rows = zip(_unpaired(sums), self.peaks, peaks, strict=True)
            sums = _paired([total * jnp.exp(old - new) for total, old, new in rows])
            logs = [row - lookup(peak, index) for peak, row in zip(peaks, chances, strict=True)]
            scaled = [unfused(grid.spans, functools.partial(jnp.exp, row)) for row in logs]
            weights = list(map(jnp.exp, chances[: len(grid.middles)]))
        else:
            scaled, weights = list(chances), [row * math.exp(LOG_RANGE / 2) for row in chances]

        def with_moment(totals: list[Array], power: int) -> list[Array]:
            def folded(total: Array, weight: Array, middle: Array) -> Array:
                for w, v in zip(weight.reshape(-1, len(total)), values.reshape(-1, len(total)), strict=True):
                    total += math.prod([jnp.where(jnp.isfinite(v), v - middle, 0)] * power, start=w)
                return total

            return list(map(folded, totals, weights, grid.middles, strict=True))

        return Running(
            scatter(lax.scatter_min, self.low, index, values),
            scatter(lax.scatter_max, self.high, index, values),
            peaks,
            [scatter(lax.scatter_add, total, index, row) for total, row in zip(sums, _paired(scaled), strict=True)],
            with_moment(self.gaps, 1),
            with_moment(self.squares, 2),
        )

    def finish(self, grid: Grid) -> tuple[Tally, Summary]:
        scales = jnp.stack(self.peaks) if self.peaks else LOG_RANGE / 2
        sums = jnp.stack(_unpaired(self.sums))
        mass = jnp.where(jnp.isfinite(self.low), sums * jnp.exp(scales), 0)[: len(grid.middles)].sum(axis=1)
        shift, square = (
            jnp.where(mass > 0, jnp.stack(total).sum(axis=1) / mass, 0) for total in (self.gaps, self.squares)
        )
        summary = Summary(mass, grid.middles + shift, jnp.maximum(square - shift**2, 0))
        return Tally(self.low, self.high, log(sums) + scales), summary


def merge(done: tuple[Tally, Summary], more: tuple[Tally, Summary]) -> tuple[Tally, Summary]:
    """Two stretches of a run on one grid as one."""
    return done[0].add(more[0]), done[1].add(more[1])


def moments(tally: Tally, summary: Summary) -> list[Moments]:
    """Each hypothesis's moments, from a tally whose first kinds of weight are theirs."""

    def under(hypothesis: int, mass: np.ndarray) -> Moments:
        finite = summary.mass[hypothesis] > 0
        mean, variance = (float(field[hypothesis]) if finite else np.nan for field in summary[1:])
        return Moments(mean, variance, float(mass[tally.high == -np.inf].sum()), float(mass[tally.low == np.inf].sum()))

    return [under(hypothesis, mass) for hypothesis, mass in enumerate(tally.probabilities(len(summary.mass)))]
