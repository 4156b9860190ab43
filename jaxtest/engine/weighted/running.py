"""A weighted tally in the making, inside a kernel."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.weighted.binning import Binning
from jaxtest.engine.weighted.tally import Summary, Tally
from jaxtest.fusion import lookup, scatter, unfused
from jaxtest.numerics import log

LOG_RANGE = -1380.0  # probabilities from e to this power up to 1 fit in a float64 together, once scaled
FOLD = 4  # lanes that share a running sum, which spares loads and stores
NO_PEAK = -1e308  # of an empty bin. It is finite, so that a difference of two is no NaN.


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
    squares: list[Array]  # likewise, Σ w (value - middle)²

    @classmethod
    def start(cls, binning: Binning, kinds: int, lanes: int, *, linear: bool = False) -> Running:
        """For an even number of `kinds` of weight."""
        zeros = jnp.zeros(binning.size)
        gaps = [jnp.zeros(lanes // math.gcd(lanes, FOLD))] * len(binning.middles)
        return cls(
            low=zeros + np.inf,
            high=zeros - np.inf,
            peaks=[] if linear else [zeros + NO_PEAK] * kinds,
            sums=[zeros + 0j] * (kinds // 2),
            gaps=gaps,
            squares=gaps,
        )

    def add(self, binning: Binning, values: Array, chances: Sequence[Array]) -> Running:
        """With `values` [lanes] and their weights [kinds][lanes], of which the first are those of the hypotheses."""
        is_possible = functools.reduce(jnp.maximum, chances) > (-jnp.inf if self.peaks else 0)
        values = jnp.where(is_possible, values, jnp.nan)
        index = binning.locate(values)
        sums = self.sums
        peaks = [scatter(lax.scatter_max, peak, index, row) for peak, row in zip(self.peaks, chances, strict=False)]
        if peaks:
            rows = zip(_unpaired(sums), self.peaks, peaks, strict=True)
            sums = _paired([total * jnp.exp(old - new) for total, old, new in rows])
            logs = [row - lookup(peak, index) for peak, row in zip(peaks, chances, strict=True)]
            scaled = [unfused(jnp.exp(unfused(row))) for row in logs]
            weights = list(map(jnp.exp, chances[: len(binning.middles)]))
        else:
            scaled = list(chances)
            weights = [row * math.exp(LOG_RANGE / 2) for row in chances]

        def with_moment(totals: list[Array], power: int) -> list[Array]:
            def folded(total: Array, weight: Array, middle: Array) -> Array:
                for w, v in zip(weight.reshape(-1, len(total)), values.reshape(-1, len(total)), strict=True):
                    total += math.prod([jnp.where(jnp.isfinite(v), v - middle, 0)] * power, start=w)
                return total

            return list(map(folded, totals, weights, binning.middles, strict=True))

        return Running(
            scatter(lax.scatter_min, self.low, index, values),
            scatter(lax.scatter_max, self.high, index, values),
            peaks,
            [scatter(lax.scatter_add, total, index, row) for total, row in zip(sums, _paired(scaled), strict=True)],
            with_moment(self.gaps, 1),
            with_moment(self.squares, 2),
        )

    def finish(self, binning: Binning) -> tuple[Tally, Summary]:
        """In the form that the host merges."""
        scales = jnp.stack(self.peaks) if self.peaks else LOG_RANGE / 2
        sums = jnp.stack(_unpaired(self.sums))
        mass = jnp.where(jnp.isfinite(self.low), sums * jnp.exp(scales), 0)[: len(binning.middles)].sum(axis=1)
        shift, square = (
            jnp.where(mass > 0, jnp.stack(total).sum(axis=1) / mass, 0) for total in (self.gaps, self.squares)
        )
        summary = Summary(mass, binning.middles + shift, jnp.maximum(square - shift**2, 0))
        return Tally(self.low, self.high, log(sums) + scales), summary
