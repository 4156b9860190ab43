"""Mixtures of laws on types, which can be drawn from and whose density is known exactly.

There are three kinds of component. A tilt is a multinomial about another law, and suits a rare event with a few
likeliest points. A Dirichlet-multinomial spreads the true law out, and suits one that is reached in any direction.
A reshuffle keeps the pooled counts of two like samples true and spreads out only how they are shared, which is
how two samples of one law come to look different.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import gammaln

from jaxtest.engine.devices import kernel
from jaxtest.engine.rare_event.targets import Target, log_binomial
from jaxtest.engine.scoring import in_blocks
from jaxtest.numerics import inverse_root, log, log_ratio, stirling_series
from jaxtest.sampling import bits, inversion
from jaxtest.sampling.bits import Seed
from jaxtest.tuning import Tuning

TILT, DIRICHLET, RESHUFFLE = range(3)  # the kinds of component
TINY = 1e-300  # the least Dirichlet parameter, which keeps clear of denormals
LEAST_EVENNESS = 0.25  # of a reshuffle's Dirichlet parameters, so that a rare symbol can still go to both samples


def _log_gamma_variates(states: Array, shape: Array) -> Array:
    """Logs of gamma variates [columns, lanes], which stay apart from 0 at any shape.

    Cheng's (1977) rejection method draws one of shape + 1, and a uniform's power brings it down to `shape`.
    """
    raised = shape + 1
    columns = jnp.arange(len(shape))[:, None]
    scale = inverse_root(2 * raised - 1)

    def attempt(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        drawn, tries = carry
        u, v = (bits.uniform(states, columns + (2 * tries + k) * len(shape)) for k in (1, 2))
        logistic = log_ratio(u, 1 - u, 2 * u - 1)
        y = scale * logistic
        keep = log(4 * u * u * v) <= raised * (y - jnp.expm1(y)) + logistic
        return jnp.where(jnp.isnan(drawn) & keep, y, drawn), tries + 1

    drawn, _ = lax.while_loop(lambda carry: jnp.isnan(carry[0]).any(), attempt, (jnp.full_like(shape, jnp.nan), 0))
    return log(raised) + drawn + log(bits.uniform(states, columns)) / shape


@kernel
def _draw(stream: Array, block: tuple[Array, ...]) -> Array:
    trials, centres, concentrations, sizes = block
    states = bits.word(stream, trials)
    is_dirichlet = concentrations < jnp.inf

    def dirichlet() -> Array:
        alphas = jnp.where(is_dirichlet, jnp.maximum(centres * concentrations, TINY), 1)
        logs = _log_gamma_variates(bits.word(states, 0), alphas)
        logs = jnp.where(centres > 0, logs, -jnp.inf)
        return jnp.where(is_dirichlet, jnp.exp(logs - logs.max(axis=0)), centres)

    return inversion.multinomial(bits.word(states, 1), lax.cond(is_dirichlet.any(), dirichlet, lambda: centres), sizes)


def draw(tuning: Tuning, seed: Seed, centres: np.ndarray, concentrations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Dirichlet-multinomial cells [groups, columns, trials] about `centres` of that shape.

    `concentrations` and `sizes` broadcast to [groups, trials]. An infinite concentration gives a multinomial.
    """
    groups, columns, trials = centres.shape
    flat = [np.broadcast_to(array, (groups, trials)).ravel() for array in (concentrations, sizes.astype(np.int32))]
    arrays = (np.arange(groups * trials), centres.swapaxes(0, 1).reshape(columns, -1), *flat)
    cells = in_blocks(functools.partial(_draw, bits.stream(*seed)), arrays, tuning.lanes(columns))
    return np.ascontiguousarray(cells.reshape(columns, groups, trials).swapaxes(0, 1))


def slopes(centres: np.ndarray, laws: np.ndarray) -> np.ndarray:
    """log(centres / laws), and 0 in the columns that cannot occur."""
    return np.log(np.where(laws > 0, centres, 1)) - np.log(np.where(laws > 0, laws, 1))


def _log_gamma(z: Array) -> Array:
    """log Γ(z) for z > 0, by Stirling's series at z + 8. XLA's own does not vectorise."""
    shifted = z + 8
    rising = math.prod([z + j for j in range(1, 8)], start=z)
    stirling = stirling_series(1 / shifted) + math.log(2 * math.pi) / 2
    return (shifted - 0.5) * log(shifted) - shifted + stirling - log(rising)


class _Dirichlets(NamedTuple):
    """Dirichlet-multinomials, ready for their log-ratios to multinomials of the laws exp(`log_laws`)."""

    starts: np.ndarray  # [components, groups × (columns + 1)]: each column's parameter, then each group's total
    constants: np.ndarray  # [components]
    log_laws: np.ndarray  # [groups, columns]

    @classmethod
    def of(cls, alphas: np.ndarray, laws: np.ndarray) -> _Dirichlets:
        columns = np.maximum(alphas, TINY).reshape(len(alphas), -1)
        totals = alphas.sum(axis=-1)
        constants = gammaln(totals).sum(axis=1) - gammaln(columns).sum(axis=1)
        return cls(np.hstack([columns, totals]), constants, slopes(laws, np.sign(laws)))

    def log_ratios(self, cells: Array) -> Array:
        """[components, lanes]"""
        columns = cells.reshape(-1, cells.shape[-1])
        counts = jnp.concatenate([columns, cells.sum(axis=1)])
        signs = np.repeat([1.0, -1.0], [len(columns), len(cells)])
        rising = lax.map(lambda starts: signs @ _log_gamma(starts[:, None] + counts), self.starts)
        return rising + self.constants[:, None] - self.log_laws.ravel() @ columns


class _Densities(NamedTuple):
    """What gives each kind of component's log-ratio to the base law."""

    slopes: np.ndarray
    dirichlets: _Dirichlets
    reshuffles: _Dirichlets


def _mix(densities: _Densities, shares: Array, block: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    """The log of the mixture over the base law [lanes]; each component [components, lanes] and the mixture, scaled."""
    cells, *shared = (array.astype(float) for array in block)
    kinds = [jnp.tensordot(densities.slopes, cells), densities.dirichlets.log_ratios(cells)]
    log_ratios = jnp.concatenate([*kinds, densities.reshuffles.log_ratios(shared[0]) + shared[1]] if shared else kinds)
    peak = log_ratios.max(axis=0)
    ratios = jnp.exp(log_ratios - peak)
    mixture = shares @ ratios
    return peak + log(mixture), ratios, mixture


@kernel
def _parts(densities: _Densities, shares: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
    """See `Proposal.parts`."""
    log_mixture, ratios, mixture = _mix(densities, shares, block)
    return log_mixture, (ratios / mixture).astype(jnp.float32)


@kernel
def _density(
    densities: _Densities, shares: Array, rays: Array, by_chance: Array, block: tuple[Array, ...]
) -> tuple[Array, Array]:
    """See `Proposal.density`."""
    log_mixture, ratios, mixture = _mix(densities, shares, block[1:])
    component = block[0]
    own = jnp.where(
        rays[component], (rays * shares) @ ratios, shares[component] * ratios[component, jnp.arange(len(component))]
    )
    return log_mixture, log_mixture + log(jnp.maximum(1 - by_chance[component] * own / mixture, 1e-15))


class Proposal:
    """A mixture for one target. Its components are the tilts, the dirichlets and the reshuffles, in that order.

    Args:
        tilts: laws [components, groups, columns]. The first is the base law, whose share bounds every weight.
        dirichlets: Dirichlet parameters [components, groups, columns].
        widths: how many times the variance of each reshuffle exceeds the true one, less 1.
        rays: how many tilts after the first count as one, since they lie in a row and were not found one by one.

    Attributes:
        kinds: of each component.
        shares: each component's part of the draws.
        added: which components are tilts that an audit added.
        by_chance: which are tilts that were found by chance, and that no audit has come upon since.
    """

    def __init__(
        self, target: Target, tilts: np.ndarray, dirichlets: np.ndarray, widths: np.ndarray, rays: int = 0
    ) -> None:
        self.target = target
        self.tilts = tilts
        self._fixed = dirichlets, widths, rays
        reshuffle_count = len(widths) if target.exchangeable else 0
        self.kinds = np.repeat([TILT, DIRICHLET, RESHUFFLE], [len(tilts), len(dirichlets), reshuffle_count])
        self.shares = np.full(len(self.kinds), 1 / len(self.kinds))
        self._rays = np.isin(np.arange(len(self.kinds)), range(1, rays + 1))
        self.added = np.zeros(len(self.kinds), bool)
        self.by_chance = np.isin(np.arange(len(self.kinds)), range(1, len(tilts)))
        totals = dirichlets.sum(axis=-1)
        # A reshuffle starts from a draw of the base law.
        first = [0] * reshuffle_count
        self._centres = np.moveaxis(np.concatenate([tilts, dirichlets / totals[..., None], tilts[first]]), 0, -1).copy()
        self._concentrations = np.full((len(target.sizes), len(self.kinds)), np.inf)
        self._concentrations[:, self.kinds == DIRICHLET] = totals.T
        pair = target.exchangeable or [0, 0]
        law = target.laws[pair[0]]
        sizes = target.sizes[pair]
        self._last = np.argmax(law)
        self._chances = sizes / sizes.sum()
        self._evenness = np.maximum(sizes.sum() * law / widths[:, None], LEAST_EVENNESS)
        reshuffles = self._evenness[..., None] * self._chances
        self._densities = _Densities(
            slopes(tilts, target.laws),
            _Dirichlets.of(dirichlets, target.laws),
            _Dirichlets.of(reshuffles, np.tile(self._chances, (len(law), 1))),
        )

    def with_tilts(self, places: np.ndarray, laws: np.ndarray) -> Proposal:
        """A mixture with even shares, in which an audit's `laws` replace the tilts at `places`."""
        tilts = self.tilts.copy()
        tilts[places] = laws
        proposal = Proposal(self.target, tilts, *self._fixed)
        replaced = np.isin(np.arange(len(self.kinds)), places)
        proposal.added = self.added | replaced
        proposal.by_chance = self.by_chance & ~replaced
        return proposal

    def sample(self, seed: Seed, trials: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cells [groups, columns, trials], the log of the target over the base law at each, and its component.

        Components take turns in proportion to their shares, from a random offset. That is unbiased, has no
        more variance than choosing at random, and keeps the costly components together in few blocks.
        """
        offset = float(bits.stream(*seed, "offset")) / 2**64
        components = np.searchsorted(np.cumsum(self.shares)[:-1], (np.arange(trials) + offset) / trials)
        centres = np.take(self._centres, components, axis=-1)
        concentrations = np.take(self._concentrations, components, axis=-1)
        cells = draw(self.target.tuning, seed, centres, concentrations, self.target.sizes[:, None])
        log_excess = self.target.log_excess(cells)
        first = np.count_nonzero(self.kinds[components] != RESHUFFLE)
        if first < trials:
            reshuffles = components[first:] - np.argmax(self.kinds)
            possible = self._reshuffle((*seed, "reshuffle"), cells[..., first:], reshuffles)
            log_excess[first:][~possible] = -np.inf
        return cells, log_excess, components

    def _reshuffle(self, seed: Seed, cells: np.ndarray, components: np.ndarray) -> np.ndarray:
        """Deal the exchangeable pair's pooled counts out again, in place.

        The commonest symbol evens the sizes. The result says for each draw whether it had enough for that.
        """
        a, b = self.target.exchangeable
        pooled = cells[a] + cells[b]
        centres = np.broadcast_to(self._chances[:, None], (len(pooled), 2, len(components)))
        dealt = draw(self.target.tuning, seed, centres, self._evenness[components].T, pooled)[:, 0]
        dealt[self._last] += self.target.sizes[a] - dealt.sum(axis=0)
        possible = (dealt[self._last] >= 0) & (dealt[self._last] <= pooled[self._last])
        cells[a] = np.where(possible, dealt, cells[a])
        cells[b] = pooled - cells[a]
        return possible

    def _arrays(self, cells: np.ndarray) -> tuple[np.ndarray, ...]:
        """What `_mix` takes. A reshuffle draws all symbols but one, where the base law conditions on n."""
        if not self.target.exchangeable:
            return (cells,)
        shared = cells[self.target.exchangeable].swapaxes(0, 1)
        size, other = self.target.sizes[self.target.exchangeable]
        last = shared[self._last].astype(np.int64)
        chance = self._chances[0]
        correction = log_binomial(size, size + other, chance) - log_binomial(last[0], last.sum(axis=0), chance)
        shared[self._last] = 0
        return cells, shared, correction

    def parts(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the mixture over the base law [trials], and each component over the mixture."""
        return self._in_blocks(_parts, (), self._arrays(cells))

    def density(self, cells: np.ndarray, components: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the mixture over the base law [trials], and without each draw's tilt if found by chance."""
        return self._in_blocks(_density, (self._rays, self.by_chance), (components, *self._arrays(cells)))

    def _in_blocks(self, function: Callable[..., Any], settings: tuple[Any, ...], arrays: tuple[Any, ...]) -> Any:
        bound = functools.partial(function, *jax.device_put((self._densities, self.shares, *settings)))
        return in_blocks(bound, arrays, self.target.tuning.lanes(max(self.target.laws.size, len(self.kinds) // 8)))
