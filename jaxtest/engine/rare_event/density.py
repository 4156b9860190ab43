"""The kernels that give a proposal's density, as a ratio to the base law.

Logs of densities can be huge, and are float64. Only each component's part of the largest one is float32, which is
quicker and changes a weight by a few parts in ten million.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.devices import kernel
from jaxtest.engine.rare_event.kernels import by_tiles
from jaxtest.engine.rare_event.ladders import Ladder
from jaxtest.fusion import lookup_apart, unfused
from jaxtest.numerics import log

BUNDLE = 16  # tilts that are added to a mixture's density at a time. Their terms then stay in a CPU's cache.
NO_FIND = -1  # of a component that was not found by chance


class Tilts(NamedTuple):
    """Tilts in bundles. Those without a share come last, and the bundles that hold no others are skipped."""

    slopes: np.ndarray  # [bundles, BUNDLE, cells]
    log_shares: np.ndarray  # [bundles, BUNDLE]
    finds: np.ndarray  # [bundles, BUNDLE]: a number that is the same for the tilts that count as one find
    used: np.ndarray  # how many bundles have a share

    @classmethod
    def of(cls, slopes: np.ndarray, log_shares: np.ndarray, finds: np.ndarray) -> Tilts:
        """From arrays with a row for each tilt."""
        has_share = log_shares > -np.inf
        order = np.argsort(~has_share, kind="stable")
        order = np.resize(order, (-(-len(order) // BUNDLE), BUNDLE))
        is_repeat = np.arange(order.size).reshape(order.shape) >= len(slopes)
        used = np.int32(-(-has_share.sum() // BUNDLE))
        return cls(slopes[order], np.where(is_repeat, -np.inf, log_shares[order]), finds[order], np.asarray(used))

    def log_terms(self, cells: Array) -> Array:
        """The log of each one's share times its ratio to the base law [..., BUNDLE, lanes]."""
        return self.slopes @ cells.reshape(-1, cells.shape[-1]).astype(float) + self.log_shares[..., None]

    def bundle(self, index: Array) -> Tilts:
        return Tilts(self.slopes[index], self.log_shares[index], self.finds[index], self.used)


class Ladders(NamedTuple):
    """The components that are not tilts."""

    dirichlets: Ladder
    reshuffles: Ladder | None
    pair: np.ndarray  # the groups that are reshuffled

    def log_ratios(self, cells: Array) -> Array:
        """Of each to the base law [components, lanes]."""
        log_ratios = self.dirichlets.log_ratios(cells.reshape(-1, cells.shape[-1]))
        if self.reshuffles is None:
            return log_ratios
        first = cells[self.pair[0]]
        second = cells[self.pair[1]]
        counts = unfused(jnp.concatenate([first, second, first + second]))
        return jnp.concatenate([log_ratios, self.reshuffles.log_ratios(counts)])

    def tabulated(self) -> Ladders:
        reshuffles = None if self.reshuffles is None else self.reshuffles.tabulated()
        return Ladders(self.dirichlets.tabulated(), reshuffles, self.pair)


class Mixture(NamedTuple):
    """A proposal, as these kernels take it."""

    tilts: Tilts
    ladders: Ladders
    ladder_log_shares: np.ndarray
    chance_finds: np.ndarray  # [components]: as in `Tilts.finds` for the tilts found by chance, and else NO_FIND

    def ladder_log_terms(self, cells: Array) -> Array:
        """As `Tilts.log_terms`, for the other components [components, lanes]."""
        return self.ladders.log_ratios(cells) + self.ladder_log_shares[:, None]


class _Sums(NamedTuple):
    """The density of the components so far [lanes], over exp(`peak`): `whole`, and `without` a draw's own find."""

    peak: Array
    whole: Array
    without: Array

    def add(self, log_terms: Array, is_own: Array) -> _Sums:
        """With more components [components, lanes]. Rows are taken one by one, since a reduction is not vectorised."""
        log_terms = unfused(log_terms)
        peak = unfused(functools.reduce(jnp.maximum, log_terms, self.peak))
        terms = unfused(jnp.exp((log_terms - peak).astype(jnp.float32)))
        scale = jnp.exp((self.peak - peak).astype(jnp.float32))
        return _Sums(peak, sum(terms, scale * self.whole), sum(jnp.where(is_own, 0, terms), scale * self.without))


def _log_densities(mixture: Mixture, block: tuple[Array, Array]) -> tuple[Array, Array]:
    cells, components = block
    own = lookup_apart(mixture.chance_finds, components)
    counts = cells.astype(float)

    def add_bundle(index: Array, sums: _Sums) -> _Sums:
        bundle = mixture.tilts.bundle(index)
        return sums.add(bundle.log_terms(counts), bundle.finds[:, None] == own)

    zeros = jnp.zeros(len(own), jnp.float32)
    sums = _Sums(jnp.full(len(own), np.finfo(float).min), zeros, zeros)
    sums = lax.fori_loop(np.int32(0), mixture.tilts.used, add_bundle, sums)
    sums = sums.add(mixture.ladder_log_terms(cells), jnp.zeros((), bool))
    return sums.peak + log(sums.whole.astype(float)), sums.peak + log(sums.without.astype(float))


@functools.partial(kernel, static_argnames="tile")
def log_densities(mixture: Mixture, block: tuple[Array, Array], tile: int) -> tuple[Array, Array]:
    """The log of the mixture over the base law [lanes], and the same without each draw's tilt if chance found that.

    The `block` is the draws' cells and components. It is worked through `tile` lanes at a time.
    """
    return by_tiles(functools.partial(_log_densities, mixture), block, tile)


@kernel
def parts(mixture: Mixture, block: tuple[Array, Array]) -> tuple[Array, Array]:
    """The part of the mixture's density that each tilt has [tilts, lanes], and that each other component has.

    The `block` is the draws' cells and the log of the mixture over the base law there.
    """
    cells, log_mixture = block
    counts = cells.astype(float)

    def parts_of(log_terms: Array) -> Array:
        return jnp.exp((log_terms - log_mixture).astype(jnp.float32))

    def with_bundle(index: Array, done: Array) -> Array:
        return done.at[index].set(unfused(parts_of(mixture.tilts.bundle(index).log_terms(counts))))

    empty = jnp.zeros((*mixture.tilts.log_shares.shape, len(log_mixture)), jnp.float32)
    of_tilts = lax.fori_loop(np.int32(0), mixture.tilts.used, with_bundle, empty)
    return of_tilts.reshape(-1, len(log_mixture)), parts_of(mixture.ladder_log_terms(cells))
