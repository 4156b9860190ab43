"""Mixtures of laws on types, which can be drawn from and whose density is known exactly.

There are three kinds of component. A tilt is a multinomial about another law, and suits a rare event with a few
likeliest points. A Dirichlet-multinomial spreads the true law out, and suits one that is reached in any direction.
A reshuffle keeps the pooled counts of two like samples true and spreads out only how they are shared, which is
how two samples of one law come to look different.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.devices import kernel
from jaxtest.engine.scoring import in_blocks, lanes_for
from jaxtest.engine.targets import Target, log_binomial
from jaxtest.numerics import log, log_gamma_remainder, log_ratio
from jaxtest.sampling import bits, inversion

Seed = tuple[int | str, ...]  # the user's seed, then labels

TINY = 1e-300  # the least Dirichlet parameter, which keeps clear of denormals


def _log_gamma_variates(states: Array, shape: Array) -> Array:
    """Logs of gamma variates [bins, lanes], which stay apart from 0 at any shape.

    Cheng's (1977) rejection method draws one of shape + 1, and a uniform's power brings it down to `shape`.
    """
    raised, bins = shape + 1, jnp.arange(len(shape))[:, None]
    scale = lax.rsqrt(2 * raised - 1)

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        drawn, tries = carry
        u, v = (bits.uniform(states, bins + (2 * tries + k) * len(shape)) for k in (1, 2))
        logistic = log_ratio(u, 1 - u, 2 * u - 1)
        y = scale * logistic
        keep = log(4 * u * u * v) <= raised * (y - jnp.expm1(y)) + logistic
        return jnp.where(jnp.isnan(drawn) & keep, y, drawn), tries + 1

    drawn, _ = lax.while_loop(lambda carry: jnp.isnan(carry[0]).any(), attempt, (jnp.full_like(shape, jnp.nan), 0))
    return log(raised) + drawn + log(bits.uniform(states, bins)) / shape


@kernel
def _draw(stream: Array, block: tuple[Array, ...]) -> Array:
    trials, centres, concentrations, sizes = block
    states, spread = bits.word(stream, trials), concentrations < jnp.inf

    def dirichlet() -> Array:
        logs = _log_gamma_variates(
            bits.word(states, 0), jnp.where(spread, jnp.maximum(centres * concentrations, TINY), 1)
        )
        logs = jnp.where(centres > 0, logs, -jnp.inf)
        return jnp.where(spread, jnp.exp(logs - logs.max(axis=0)), centres)

    return inversion.multinomial(bits.word(states, 1), lax.cond(spread.any(), dirichlet, lambda: centres), sizes)


def draw(seed: Seed, centres: np.ndarray, concentrations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Dirichlet-multinomial cells [groups, bins, trials] about `centres` of that shape.

    `concentrations` and `sizes` broadcast to [groups, trials]. An infinite concentration gives a multinomial.
    """
    groups, bins, trials = centres.shape
    flat = [np.broadcast_to(array, (groups, trials)).ravel() for array in (concentrations, sizes.astype(np.int32))]
    arrays = (np.arange(groups * trials), centres.swapaxes(0, 1).reshape(bins, -1), *flat)
    cells = in_blocks(functools.partial(_draw, bits.stream(*seed)), arrays, lanes_for(bins))  # type: ignore[arg-type]
    return np.ascontiguousarray(cells.reshape(bins, groups, trials).swapaxes(0, 1))


def slopes(centres: np.ndarray, laws: np.ndarray) -> np.ndarray:
    """log(centres / laws), and 0 in the bins that cannot occur."""
    return np.log(np.where(laws > 0, centres, 1)) - np.log(np.where(laws > 0, laws, 1))


def _log_rising(start: Array, count: Array) -> Array:
    """log Γ(start + count) - log Γ(start)."""

    def log_gamma(z: Array) -> Array:
        return log_gamma_remainder(z) + z * (log(z) - 1)

    return jnp.where(count > 0, log_gamma(start + count) - log_gamma(start), 0)


def _spread_ratios(alphas: Array, laws: Array, cells: Array) -> Array:
    """log Dirichlet-multinomial / multinomial [components, lanes], for `alphas` [components, groups, bins]."""

    def one(alpha: Array) -> Array:
        each = _log_rising(jnp.maximum(alpha, TINY)[..., None], cells).sum(axis=1)
        return (each - _log_rising(alpha.sum(axis=1)[:, None], cells.sum(axis=1))).sum(axis=0)

    return lax.map(one, alphas) - (cells * log(jnp.where(laws > 0, laws, 1))[..., None]).sum(axis=(0, 1))


class _Densities(NamedTuple):
    slopes: np.ndarray
    spreads: np.ndarray
    laws: np.ndarray
    reshuffles: np.ndarray
    chances: np.ndarray


@kernel
def _log_ratios(densities: _Densities, block: tuple[Array, ...]) -> Array:
    cells, *twins = (array.astype(float) for array in block)
    tilted = jnp.tensordot(densities.slopes, cells, precision="highest")
    rows = [tilted, _spread_ratios(densities.spreads, densities.laws, cells)]
    if twins:
        shared, correction = twins
        rows.append(_spread_ratios(densities.reshuffles, densities.chances, shared) + correction)
    return jnp.concatenate(rows)


@kernel
def _log_mixture(shares: Array, log_ratios: Array) -> Array:
    terms = log_ratios + log(shares)[:, None]
    peak = terms.max(axis=0)
    return peak + log(jnp.exp(terms - peak).sum(axis=0))


class Proposal:
    """A mixture for one target. Its components are the tilts, the spreads and the reshuffles, in that order.

    Args:
        tilts: laws [components, groups, bins]. The first is the base law, whose share bounds every weight.
        spreads: Dirichlet parameters [components, groups, bins].
        widths: how many times the variance of each reshuffle exceeds the true one, less 1.
    """

    def __init__(self, target: Target, tilts: np.ndarray, spreads: np.ndarray, widths: np.ndarray) -> None:
        self.target = target
        self.kinds = np.repeat([0, 1, 2], [len(tilts), len(spreads), len(widths) if target.twins else 0])
        self.shares = np.full(len(self.kinds), 1 / len(self.kinds))
        totals = spreads.sum(axis=-1)
        # A reshuffle starts from a draw of the base law.
        first = [0] * np.count_nonzero(self.kinds == 2)
        self._centres = np.moveaxis(np.concatenate([tilts, spreads / totals[..., None], tilts[first]]), 0, -1).copy()
        self._concentrations = np.full((len(target.sizes), len(self.kinds)), np.inf)
        self._concentrations[:, self.kinds == 1] = totals.T
        pair = target.twins or [0, 0]
        law, sizes = target.laws[pair[0]], target.sizes[pair]
        self._last, self._chances = np.argmax(law), sizes / sizes.sum()
        self._evenness = np.maximum(sizes.sum() * law / widths[:, None], 0.25)
        reshuffles = self._evenness[..., None] * self._chances
        self._densities = _Densities(slopes(tilts, target.laws), spreads, target.laws, reshuffles, self._chances[None])

    def sample(self, seed: Seed, trials: int) -> tuple[np.ndarray, np.ndarray]:
        """Cells [groups, bins, trials], and the log of the target over the base law at each.

        Components take turns in proportion to their shares, from a random offset. That is unbiased, has no
        more variance than choosing at random, and keeps the costly components together in few blocks.
        """
        offset = float(bits.stream(*seed, "offset")) / 2**64
        components = np.searchsorted(np.cumsum(self.shares)[:-1], (np.arange(trials) + offset) / trials)
        centres, concentrations = (
            np.take(array, components, axis=-1) for array in (self._centres, self._concentrations)
        )
        cells = draw(seed, centres, concentrations, self.target.sizes[:, None])
        log_excess = self.target.log_excess(cells)
        first = np.count_nonzero(self.kinds[components] < 2)
        if first < trials:
            possible = self._reshuffle(
                (*seed, "reshuffle"), cells[..., first:], components[first:] - np.argmax(self.kinds)
            )
            log_excess[first:][~possible] = -np.inf
        return cells, log_excess

    def _reshuffle(self, seed: Seed, cells: np.ndarray, components: np.ndarray) -> np.ndarray:
        """Deal the twins' pooled counts out again in place, and say where the commonest symbol could even the sizes."""
        a, b = self.target.twins
        pooled = cells[a] + cells[b]
        centres = np.broadcast_to(self._chances[:, None], (len(pooled), 2, len(components)))
        dealt = draw(seed, centres, self._evenness[components].T, pooled)[:, 0]
        dealt[self._last] += self.target.sizes[a] - dealt.sum(axis=0)
        possible = (dealt[self._last] >= 0) & (dealt[self._last] <= pooled[self._last])
        cells[a] = np.where(possible, dealt, cells[a])
        cells[b] = pooled - cells[a]
        return possible

    def _arrays(self, cells: np.ndarray) -> tuple[np.ndarray, ...]:
        """What `_log_ratios` takes. A reshuffle draws all symbols but one, where the base law conditions on n."""
        if not self.target.twins:
            return (cells,)
        shared, (size, other) = np.stack(cells[self.target.twins], axis=1), self.target.sizes[self.target.twins]
        last, chance = shared[self._last].astype(np.int64), self._chances[0]
        correction = log_binomial(size, size + other, chance) - log_binomial(last[0], last.sum(axis=0), chance)
        shared[self._last] = 0
        return cells, shared, correction

    def log_ratios(self, cells: np.ndarray) -> np.ndarray:
        """The log of each component over the base law [components, trials]."""
        return in_blocks(functools.partial(_log_ratios, self._densities), self._arrays(cells), self._lanes())

    def log_mixture(self, cells: np.ndarray) -> np.ndarray:
        """The log of the mixture over the base law [trials]."""
        return in_blocks(
            lambda block: _log_mixture(self.shares, _log_ratios(self._densities, block)),
            self._arrays(cells),
            self._lanes(),
        )

    def _lanes(self) -> int:
        return lanes_for(max(self.target.laws.size, math.ceil(len(self.kinds) / 4)))
