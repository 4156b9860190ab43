"""One target's units of work: draws with their values and weights, tallied on the device or handed to the host."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.engine.devices import kernel
from jaxtest.engine.rare_event import density, pilot
from jaxtest.engine.rare_event.drawing import Draws
from jaxtest.engine.rare_event.intervals import KINDS, kinds_of
from jaxtest.engine.rare_event.kernels import count_up_to
from jaxtest.engine.rare_event.targets import Layout, Target, score
from jaxtest.engine.ties import Ties
from jaxtest.engine.weighted import Binning, Running, Summary, Tally
from jaxtest.fusion import lookup
from jaxtest.sampling.bits import Seed
from jaxtest.tuning import power_of_two_under

BLOCKS = 16  # in one unit of work
GROWTH = 4  # a long run's blocks have up to this many times `Tuning.most_lanes`, to hide calls and launches
FEWEST_LONG_BLOCKS = 8  # a run that fills fewer keeps the pilot's blocks, whose kernels are compiled already


def block_lanes(target: Target, trials: int) -> int:
    """The trials in a block of a run. There are only two sizes, so that little is compiled."""
    long = min(GROWTH * target.tuning.most_lanes, power_of_two_under(target.tuning.block // target.laws.size))
    return max(long, target.lanes) if trials >= FEWEST_LONG_BLOCKS * long else target.lanes


class _Expected(NamedTuple):
    """The weight that a run should find from each height up, going by the pilot's draws."""

    sign: np.ndarray  # that makes a value a height
    negated_heights: Any  # ascending, and padded to one length
    log_weights: np.ndarray

    @classmethod
    def of(cls, fit: pilot.Fit, trials: int) -> _Expected:
        survey = fit.survey
        arrays = -survey.heights, survey.log_tails + np.log(trials)
        padded = (np.pad(array, (0, pilot.MOST_TUNING - len(array)), mode="edge") for array in arrays)
        return cls(np.array(float(fit.tail.sign)), *padded)

    def log_weights_from(self, values: Array) -> Array:
        """From the height of each of `values` up, or from the pilot's highest draw if that is lower."""
        negated_heights = jnp.maximum(-self.sign * values, self.negated_heights[0])
        return lookup(self.log_weights, count_up_to(self.negated_heights, negated_heights) - 1)


@functools.partial(kernel, static_argnames="lanes")
def _start(binning: Binning, lanes: int) -> Running:
    return Running.start(binning, KINDS, lanes)


@functools.partial(kernel, donate_argnames="running")
def _add(
    running: Running,
    settings: tuple[Binning, Layout, _Expected],
    draws: Draws,
    values: Array,
    log_densities: tuple[Array, Array],
) -> Running:
    """`running` with one more block."""
    binning, layout, expected = settings
    log_excess = jnp.where(draws.kept, layout.log_excess(draws.cells), -jnp.inf)
    log_weights, log_without = (log_excess - log_density for log_density in log_densities)
    return running.add(binning, values, kinds_of(log_weights, log_without, expected.log_weights_from(values)))


_finish = kernel(Running.finish)
_log_weights_from = kernel(_Expected.log_weights_from)


def _scored_blocks(fit: pilot.Fit, seed: Seed, trials: int, lanes: int) -> Iterator[tuple[Draws, Array, Any]]:
    """Draws from a fitted proposal, on the device: each block with its values and its `density.log_densities`."""
    target = fit.tail.target
    bound, layout = jax.device_put((target.bound, target.layout))
    mixture = fit.proposal.mixture()
    for draws in fit.proposal.blocks(seed, trials, lanes):
        values = score(bound, layout, draws.cells)
        yield draws, values, density.log_densities(mixture, (draws.cells, draws.components), target.tile(lanes))


class Weighed(NamedTuple):
    """Some draws' cells [groups, columns, draws], and the arguments [draws] of `intervals.kinds_of`."""

    cells: np.ndarray
    log_weights: np.ndarray
    log_without: np.ndarray
    log_tails: np.ndarray


def weighed_blocks(fit: pilot.Fit, seed: Seed, trials: int, whole_run: int) -> Iterator[Weighed]:
    """That many `trials` of a `whole_run`, for the host to tally. The target must be its own base law."""
    expected = jax.device_put(_Expected.of(fit, whole_run))
    for draws, values, log_densities in _scored_blocks(fit, seed, trials, fit.tail.target.lanes):
        log_mixture, log_without = jax.device_get(log_densities)
        cells, kept, log_tails = jax.device_get((draws.cells, draws.kept, _log_weights_from(expected, values)))
        if kept.any():
            yield Weighed(cells[..., kept], -log_mixture[kept], -log_without[kept], log_tails[kept])


class Weighing:
    """Draws from a fitted proposal and tallies the weights, for a run of `trials` in all."""

    def __init__(self, fit: pilot.Fit, ties: Ties, binning: Binning, trials: int) -> None:
        self.fit = fit
        self.target = fit.tail.target
        self.ties = ties
        self.binning = binning
        self.expected = _Expected.of(fit, trials)
        self.lanes = block_lanes(self.target, trials)

    def tally(self, seed: Seed, trials: int) -> tuple[Tally, Summary]:
        """One unit's. Only if it shows a NaN or a value in doubt is the unit done again, with the host's help."""
        tally, summary = self._tally(seed, trials, settle=False)
        if tally.needs_the_counts(self.ties):
            return self._tally(seed, trials, settle=True)
        return tally, summary

    def _tally(self, seed: Seed, trials: int, *, settle: bool) -> tuple[Tally, Summary]:
        binning, layout, expected = jax.device_put((self.binning, self.target.layout, self.expected))
        running = _start(binning, self.lanes)
        for draws, scores, log_densities in _scored_blocks(self.fit, seed, trials, self.lanes):
            values = self._settled(*jax.device_get((scores, draws.cells, draws.kept))) if settle else scores
            running = _add(running, (binning, layout, expected), draws, values, log_densities)
        return jax.device_get(_finish(running, binning))

    def _settled(self, values: np.ndarray, cells: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """`values` with those in doubt settled by their `cells`. Raises ValueError for a NaN."""
        log_excess = np.where(kept, self.target.log_excess(cells), -np.inf)
        return self.ties.settled(self.target.checked(values, cells, log_excess), self.target.inputs(cells))
