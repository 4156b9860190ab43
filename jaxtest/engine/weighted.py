"""Tallies of a statistic's values under weights kept as logs, which `Exact` and `RareEvent` share.

A bin records the least and greatest value that fell in it, so bins need no stored edges: any increasing map
from values to bins will do, every bin's least value is a threshold whose errors the tally gives exactly,
and a bin that holds a single value is seen to be a tie.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.engine.thresholds import cut
from jaxtest.numerics import log
from jaxtest.results import Moments

# A cell of the grid is an eighth of an octave: a float64's sign, exponent and first three bits.
CELL_BITS = 49
CELLS = 2 ** (64 - CELL_BITS)


def _ordered(x: Any) -> Any:
    """Integers in the order of the floats `x`."""
    bits = x.view("int64")
    return bits ^ ((bits >> 63) & (2**63 - 1))


def _cell(ordered: Any) -> Any:
    return (ordered >> CELL_BITS) + CELLS // 2


class Grid(NamedTuple):
    """An increasing map from values to bins: logarithmic cells about a centre, each divided evenly.

    Finding a bin takes two lookups where a search would take fourteen.
    """

    centre: Any
    starts: Any  # [CELLS + 1]: the first bin of each cell
    cuts: Any  # ascending; no bin lies across one

    @classmethod
    def fit(cls, samples: Sequence[np.ndarray], cuts: np.ndarray, bins: int) -> "Grid":
        """A grid that shares `bins` bins equally among the `samples` of values, centred on the first of them."""
        finite = [values[np.isfinite(values)] for values in samples if np.isfinite(values).any()] or [np.zeros(1)]
        centre = np.quantile(finite[0], 0.5, method="lower") / 2
        offsets = [values / 2 - centre for values in finite]  # halved, so that no difference overflows
        # One more share goes evenly to every scale in use and a little beyond, for the tails and the gaps.
        sizes = np.abs(np.concatenate(offsets))
        near, far = np.quantile(np.log2(sizes[sizes > 0]), [0.02, 1]) if sizes.any() else (0, 0)
        scales = np.exp2(np.minimum(np.arange(near - 2, far + 2, 1 / 16), 1023))
        shares = sum(
            np.bincount(_cell(_ordered(values)), minlength=CELLS) / len(values)
            for values in [*offsets, np.concatenate([-scales, scales])]
        )
        starts = np.append(0, np.cumsum(shares)) * ((bins - 4) / np.sum(shares)) + 1
        # Repeating the cuts up to 0, 1, 7, 63, ... of them leaves few shapes to compile.
        padded = next(size for size in (0, 1, *(8**k - 1 for k in range(1, 20))) if size >= len(cuts))
        return cls(np.asarray(centre), starts.astype(np.int32), np.sort(np.resize(cuts, padded)))

    def locate(self, values: Array, bins: int) -> Array:
        """The bin of each value, below `bins + len(cuts)`. Each infinity has a bin to itself."""
        offsets = values / 2 - self.centre
        ordered = _ordered(jnp.where(offsets == 0, 0.0, offsets))
        cell = _cell(ordered).astype(jnp.int32)
        start, end = (self.starts.at[at].get(mode="promise_in_bounds") for at in (cell, cell + 1))
        within = ((ordered >> (CELL_BITS - 16)) & 0xFFFF).astype(jnp.int32)
        index = start + ((within * (end - start)) >> 16)
        index = jnp.where(values == -jnp.inf, 0, jnp.where(values == jnp.inf, bins - 1, index))
        if len(self.cuts) > 7:
            return index + jnp.searchsorted(self.cuts, values, side="right")
        return sum((values >= at for at in self.cuts), start=index)


class Tally(NamedTuple):
    """Ascending bins of values, `low` to `high` [bins], with the log of each kind of weight in them [kinds, bins]."""

    low: Any
    high: Any
    log_mass: Any

    @classmethod
    def empty(cls, kinds: int, bins: int) -> "Tally":
        return cls(np.full(bins, np.inf), np.full(bins, -np.inf), np.full((kinds, bins), -np.inf))

    @classmethod
    def of(cls, values: Array, log_weights: Array, index: Array, bins: int) -> "Tally":
        """On the device: values [lanes] with weights [kinds, lanes] in the bins `index`. Weightless ones are left out.

        Each bin is summed relative to its own heaviest weight, so that none underflows.
        """
        present = log_weights.max(axis=0) > -jnp.inf
        rows = jnp.where(present[:, None], jnp.stack([-values, values, *log_weights], axis=1), -jnp.inf)
        most = jnp.full((bins, rows.shape[1]), -jnp.inf).at[index].max(rows, mode="promise_in_bounds")
        peaks = jnp.where(most[:, 2:] > -jnp.inf, most[:, 2:], 0).T
        sums = [
            jnp.zeros(bins)
            .at[index]
            .add(jnp.exp(row - peak.at[index].get(mode="promise_in_bounds")), mode="promise_in_bounds")
            for row, peak in zip(log_weights, peaks, strict=True)
        ]
        return cls(-most[:, 0], most[:, 1], peaks + log(jnp.stack(sums)))

    def add(self, other: "Tally") -> "Tally":
        """The sum of two tallies on one grid."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Tally(low, high, np.logaddexp(self.log_mass, other.log_mass))

    def select(self, index: np.ndarray) -> "Tally":
        return Tally(self.low[index], self.high[index], np.take(self.log_mass, index, axis=1))

    def occupied(self) -> "Tally":
        return self.select(np.flatnonzero(self.log_mass.max(axis=0) > -np.inf))

    def join(self, apart: np.ndarray) -> "Tally":
        """Neighbouring bins made one, except where `apart` [bins - 1] is true."""
        if apart.all():
            return self
        starts = np.flatnonzero(np.append(True, apart))
        high = self.high[np.append(starts[1:], len(self.high)) - 1]
        return Tally(self.low[starts], high, np.logaddexp.reduceat(self.log_mass, starts, axis=1))

    def apart(self, spread: float) -> np.ndarray:
        """Whether a threshold at each bin's least value, from the second on, leaves out all of the bin below."""
        return self.high[:-1] < cut(self.low[1:], spread)

    def tied(self, spread: float) -> np.ndarray:
        """Whether each bin holds just one value, but for rounding."""
        return self.low >= cut(self.high, spread)

    def tails(self) -> tuple[np.ndarray, np.ndarray]:
        """The log weight [kinds, bins + 1] below each bin, and from it up. Each is summed from its own end."""
        padded = np.pad(self.log_mass, ((0, 0), (1, 1)), constant_values=-np.inf)
        return (
            np.logaddexp.accumulate(padded[:, :-1], axis=1),
            np.logaddexp.accumulate(padded[:, :0:-1], axis=1)[:, ::-1],
        )

    def points(self, given: np.ndarray | None, spread: float) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """A curve's thresholds, the first bin that each decides as 1, and where the `given` ones are among them."""
        index = np.flatnonzero(np.append(True, self.apart(spread)) & np.isfinite(self.low))
        thresholds = self.low[index]
        extra = np.unique(np.append([] if given is None else given, [-np.inf, np.inf]))
        at = np.searchsorted(thresholds, extra)
        new = np.append(thresholds, np.nan)[at] != extra
        index = np.insert(index, at[new], np.searchsorted(self.low, cut(extra[new], spread)))
        thresholds = np.insert(thresholds, at[new], extra[new])
        return thresholds, index, None if given is None else np.searchsorted(thresholds, given)

    def auc(self, spread: float) -> tuple[float, float]:
        """A bracket on the AUC from the first two kinds of weight. Its ends meet if every bin is a tie."""
        bins = self.join(self.apart(spread))
        null, alternative = bins.probabilities()
        shared = null * alternative
        half_unknown = shared[~bins.tied(spread)].sum() / 2
        middle = alternative[1:] @ np.cumsum(null[:-1]) + shared.sum() / 2
        return max(middle - half_unknown, 0.0), min(middle + half_unknown, 1.0)

    def quantiles(self) -> list[np.ndarray]:
        """Evenly spaced quantiles under each of the first two kinds of weight, to stand for a sorted sample."""
        levels = (np.arange(1024) + 0.5) / 1024
        return [self.low[np.searchsorted(np.cumsum(mass), levels)] for mass in self.probabilities()]

    def probabilities(self) -> np.ndarray:
        """The first two kinds of weight [2, bins], each scaled to sum to 1."""
        mass = np.exp(self.log_mass[:2] - self.log_mass[:2].max(axis=1, keepdims=True))
        return mass / mass.sum(axis=1, keepdims=True)


class Summary(NamedTuple):
    """The log weight, mean and variance of the finite values, or of several sets of them along the last axis."""

    log_mass: Any
    mean: Any
    variance: Any

    @classmethod
    def empty(cls, *shape: int) -> "Summary":
        return cls(np.full(shape, -np.inf), np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, values: Any, log_weights: Any) -> "Summary":
        """From values [lanes] and weights [..., lanes], on the host or on the device."""
        xp = values.__array_namespace__()
        finite = xp.isfinite(values)
        return cls(xp.where(finite, log_weights, -np.inf), xp.where(finite, values, 0), 0).pooled()

    def pooled(self) -> "Summary":
        """The sets along the last axis as one, by the law of total variance."""
        xp = self.log_mass.__array_namespace__()
        peak = self.log_mass.max(axis=-1)
        weights = xp.exp(self.log_mass - xp.where(peak > -np.inf, peak, 0)[..., None])
        total = xp.maximum(weights.sum(axis=-1), 1)
        mean = (weights * self.mean).sum(axis=-1) / total
        gaps = self.mean - mean[..., None]
        variance = (weights * gaps * gaps + weights * self.variance).sum(axis=-1) / total
        return Summary(peak + xp.log(total), mean, variance)

    def add(self, other: "Summary") -> "Summary":
        return Summary(*(np.stack(pair, axis=-1) for pair in zip(self, other, strict=True))).pooled()


def merge(done: tuple[Tally, Summary], more: tuple[Tally, Summary]) -> tuple[Tally, Summary]:
    """Two stretches of a run on one grid as one."""
    return done[0].add(more[0]), done[1].add(more[1])


def moments(tally: Tally, summary: Summary) -> tuple[Moments, Moments]:
    """Each hypothesis's moments, from a tally whose first two kinds of weight are theirs."""

    def under(hypothesis: int, mass: np.ndarray) -> Moments:
        finite = summary.log_mass[hypothesis] > -np.inf
        mean, variance = (float(field[hypothesis]) if finite else np.nan for field in summary[1:])
        return Moments(mean, variance, float(mass[tally.high == -np.inf].sum()), float(mass[tally.low == np.inf].sum()))

    null, alternative = tally.probabilities()
    return under(0, null), under(1, alternative)
