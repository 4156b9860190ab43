"""Tallying on an accelerator: each value is counted in its bin there, and the host gets the counts once a unit."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine import devices
from jaxtest.engine.monte_carlo.edges import Edges
from jaxtest.engine.monte_carlo.tally import Tally
from jaxtest.engine.monte_carlo.trials import Trials
from jaxtest.engine.ties import Ties
from jaxtest.fusion import lookup, scatter
from jaxtest.tuning import local_devices

# Additions to one counter wait for each other, so lanes take turns among copies of the counters: this many for the
# bin that holds everything, and fewer in proportion.
MOST_COPIES = 2**9
MOST_COUNTERS = 2**24


class Counters(NamedTuple):
    """One statistic's tally under one hypothesis, in the making. All but `counts` is of the finite values."""

    counts: Any  # [copies, bins], in int32, which a unit cannot fill
    total: Any  # Σ (value - centre)
    squares: Any  # Σ (value - centre)²
    least: Any
    greatest: Any


@functools.partial(devices.kernel, static_argnames=("copies", "bins"))
def _empty(copies: int, bins: int) -> Counters:
    return Counters(jnp.zeros((copies, bins), jnp.int32), *jnp.array([0, 0, np.inf, -np.inf]))


@functools.partial(devices.kernel, donate_argnames="counters")
def _add(counters: Counters, edges: Edges, centre: Array, values: Array, used: int) -> Counters:
    """`counters` with the first `used` of the `values`."""
    copies, bins = counters.counts.shape
    lanes = jnp.arange(len(values), dtype=jnp.int32)
    is_used = lanes < used
    cells = jnp.where(is_used, edges.locate(values) + bins * (lanes & (copies - 1)), -1)
    counts = scatter(lax.scatter_add, counters.counts.ravel(), cells, jnp.ones_like(cells))
    is_finite = is_used & jnp.isfinite(values)
    shifted = jnp.where(is_finite, values - centre, 0)
    return Counters(
        counts.reshape(copies, bins),
        counters.total + shifted.sum(),
        counters.squares + (shifted * shifted).sum(),
        jnp.minimum(counters.least, jnp.where(is_finite, values, np.inf).min()),
        jnp.maximum(counters.greatest, jnp.where(is_finite, values, -np.inf).max()),
    )


@devices.kernel
def _finish(counters: Counters) -> tuple[Array, Array]:
    """The values in each bin and those before it, and the other four numbers."""
    return jnp.cumsum(counters.counts.sum(axis=0, dtype=jnp.int32)), jnp.stack(counters[1:])


@devices.kernel
def _are_in(edges: Edges, is_chosen: Array, values: Array) -> Array:
    return lookup(is_chosen, edges.locate(values))


class _Bins:
    """The bins of one statistic: between its `cuts`, and apart from those the stretches that its `ties` leave in doubt.

    Attributes:
        is_suspect: for each bin, whether its values are in doubt or NaN.
        centres, copies: for each hypothesis, a value about which sums do not cancel, and the copies of its counters.
    """

    def __init__(self, cuts: np.ndarray, ties: Ties, pilots: Sequence[np.ndarray]) -> None:
        edges = np.union1d(cuts, ties.doubts) if len(ties.doubts) else cuts
        self.edges = Edges.of(edges)
        size = self.edges.bins
        self.cuts = cuts
        self.places = edges.searchsorted(cuts) if len(ties.doubts) else slice(len(cuts))
        self.finite = edges.searchsorted([-np.finfo(float).max, np.inf])
        self.is_suspect = np.zeros(size, bool)
        self.is_suspect[-1] = True
        if len(ties.doubts):
            self.is_suspect[1 : len(edges) + 1] = ties.in_doubt(edges)
        self.suspects = np.flatnonzero(self.is_suspect)
        self.centres = [np.float64(_median(values)) for values in pilots]
        self.copies = [min(_copies(values, edges), max(MOST_COUNTERS // size, 1)) for values in pilots]

    def tally(self, through: np.ndarray, sums: np.ndarray, centre: float) -> Tally:
        """From what `_finish` gives."""
        total, squares, *extremes = sums
        finite = np.int64(np.diff(through[self.finite])[0])
        return Tally.about(centre, through[self.places].astype(np.int64), finite, total, squares, np.array(extremes))

    def holds_suspects(self, through: np.ndarray) -> bool:
        return bool((through[self.suspects] > through[self.suspects - 1]).any())


def _median(ordered: np.ndarray) -> float:
    """Of the finite values."""
    start, stop = ordered.searchsorted([-np.finfo(float).max, np.inf])
    return ordered[(start + stop) // 2] if start < stop else 0.0


def _copies(ordered: np.ndarray, edges: np.ndarray) -> int:
    """How many copies of the counters suit values like these: 1, 8, 64 or 512."""
    bins = edges.searchsorted(ordered[:: max(len(ordered) // MOST_COPIES, 1)], "right")
    wanted = int(np.unique_counts(bins).counts.max()) * MOST_COPIES // len(bins)
    return 2 ** (max(wanted.bit_length() - 1, 0) // 3 * 3)


class Histograms:
    """Tallies `trials` between each statistic's `cuts`. Its sorted `pilots` only guide the work."""

    def __init__(self, trials: Trials, cuts: Sequence[np.ndarray], pilots: Sequence[Sequence[np.ndarray]]) -> None:
        self.trials = trials
        given = zip(trials.ties.items(), cuts, pilots, strict=True)
        self.bins = {name: _Bins(own_cuts, ties, own_pilots) for (name, ties), own_cuts, own_pilots in given}
        self._edges_on = functools.cache(
            lambda _: {name: jax.device_put(bins.edges) for name, bins in self.bins.items()}
        )

    def tallies(self, numbers: range) -> list[list[Tally]]:
        """Each statistic's tally of these trials under each hypothesis."""
        trials = self.trials
        edges = self._edges_on(local_devices()[0])
        counters = {
            (name, hypothesis): _empty(self.bins[name].copies[hypothesis], edges[name].bins)
            for name, hypothesis in trials.pairs
        }
        for block in trials.blocks_of(numbers):
            drawn = trials.draw(block)
            for pair in trials.pairs:
                name, hypothesis = pair
                centre = self.bins[name].centres[hypothesis]
                values = trials.values(drawn, block, pair)
                counters[pair] = _add(counters[pair], edges[name], centre, values, len(block))
        found: dict[str, list[Tally]] = {name: [] for name in self.bins}
        for pair, (through, sums) in zip(counters, jax.device_get(list(map(_finish, counters.values()))), strict=True):
            name, hypothesis = pair
            bins = self.bins[name]
            tally = bins.tally(through, sums, bins.centres[hypothesis])
            if bins.holds_suspects(through):
                tally = tally._replace(below=tally.below - self._lifted_over(numbers, pair, edges[name]))
            found[name].append(tally)
        return list(found.values())

    def _lifted_over(self, numbers: range, pair: tuple[str, int], edges: Edges) -> np.ndarray:
        """How many values in doubt reach each cut that they lie under. It draws the trials again, and refuses a NaN."""
        trials = self.trials
        bins = self.bins[pair[0]]
        is_suspect = jnp.asarray(bins.is_suspect)
        before, after = [np.zeros(0)], [np.zeros(0)]
        for block in trials.blocks_of(numbers):
            drawn = trials.draw(block)
            values = trials.values(drawn, block, pair)
            places = np.flatnonzero(np.asarray(_are_in(edges, is_suspect, values))[: len(block)])
            if len(places):
                before.append(trials.at(values[None], places))
                after.append(trials.settled(drawn, pair, before[-1], places))
        under, still_under = (np.sort(np.concatenate(parts)).searchsorted(bins.cuts) for parts in (before, after))
        return under - still_under
