"""The kernels that draw a proposal's components. They know no statistic, so a sweep compiles each of them once."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.devices import kernel
from jaxtest.engine.rare_event.kernels import by_tiles, count_up_to
from jaxtest.engine.rare_event.targets import Target
from jaxtest.fusion import lookup_apart, unfused
from jaxtest.numerics import inverse_root, log, log1p
from jaxtest.sampling import bits, inversion
from jaxtest.sampling.bits import Seed
from jaxtest.tuning import Tuning

TINY = 1e-300  # the least Dirichlet parameter, which keeps clear of denormals
# Components are padded to this many, so that the searches, the audit and every proposal share one compiled kernel.
MOST_COMPONENTS = 2**10
MOST_PADDED_CELLS = 2**20  # long alphabets, which have neither searches nor an audit, are padded less


class Draws(NamedTuple):
    """A block of trials from a mixture."""

    cells: Any  # [groups, columns, lanes]
    components: Any  # [lanes]: the one that made each
    kept: Any  # [lanes]: false for the lanes past the last trial, and for reshuffles that failed


class Components(NamedTuple):
    """Dirichlet-multinomials that take turns to draw. An infinite concentration gives a multinomial."""

    centres: np.ndarray  # [groups, columns, components]
    concentrations: np.ndarray  # [groups, components]
    ends: np.ndarray  # [components]: how many trials have been drawn when each one's turn ends


class Reshuffles(NamedTuple):
    """How the last components of a mixture deal out the pooled counts of two groups again."""

    pair: np.ndarray  # the two groups
    size: np.ndarray  # of the first of them
    chances: np.ndarray  # [2]: each one's share of the pooled counts
    last: np.ndarray  # the commonest symbol, which evens the sizes
    evenness: np.ndarray  # [columns, reshuffles]: the concentration of each symbol's deal
    first: np.ndarray  # the number of the first such component


def _log_gamma_variates(states: Array, shape: Array) -> Array:
    """Logs of gamma variates [columns, lanes], which stay apart from 0 at any shape.

    Marsaglia and Tsang's (2000) rejection method draws one of shape + 1, as `centre` × (1 + `step`)³. It keeps over 95%
    of its tries. A uniform's power then brings the variate down to `shape`.
    """
    columns = jnp.arange(len(shape))[:, None]
    centre = shape + 2 / 3
    scale = inverse_root(9 * centre)

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        drawn, tries = carry
        normal = inversion.normal(bits.word(states, 2 * tries + 1), columns)
        uniform = unfused(bits.uniform(bits.word(states, 2 * tries + 2), columns))
        step = scale * normal
        log_cube = 3 * log1p(step)  # NaN under -1, which fails the test
        keep = log(uniform) < normal**2 / 2 + centre * (log_cube - step * (3 + step * (3 + step)))
        return jnp.where(jnp.isnan(drawn) & keep, log_cube, drawn), tries + 1

    undrawn = jnp.full_like(shape, jnp.nan)
    drawn, _ = lax.while_loop(lambda carry: jnp.isnan(carry[0]).any(), attempt, (undrawn, jnp.zeros((), int)))
    uniform = unfused(bits.uniform(bits.word(states, 0), columns))
    return log(centre) + drawn + log(uniform) / shape


def _dirichlet_multinomials(
    states: Array, centres: Array, concentrations: Array, sizes: Array, tuning: Tuning
) -> Array:
    """Cells [groups, columns, lanes] for the trials with these `states`, about `centres` of that shape.

    `concentrations` and `sizes` broadcast to [groups, lanes].
    """
    groups, columns, lanes = centres.shape
    # The groups are drawn side by side, as if they were more trials.
    states = unfused(bits.word(states, jnp.arange(groups)[:, None]).ravel())
    centres = centres.swapaxes(0, 1).reshape(columns, -1)
    concentrations = concentrations.ravel()
    sizes = jnp.broadcast_to(sizes, (groups, lanes)).ravel().astype(jnp.int32)
    is_dirichlet = concentrations < jnp.inf

    def dirichlet() -> Array:
        alphas = jnp.where(is_dirichlet, jnp.maximum(centres * concentrations, TINY), 1)
        logs = _log_gamma_variates(bits.word(states, 0), alphas)
        logs = jnp.where(centres > 0, logs, -jnp.inf)
        return jnp.where(is_dirichlet, jnp.exp(logs - logs.max(axis=0)), centres)

    weights = lax.cond(is_dirichlet.any(), dirichlet, lambda: centres)
    cells = inversion.multinomial(bits.word(states, 1), weights, sizes, tuning)
    return cells.reshape(columns, groups, lanes).swapaxes(0, 1)


@functools.partial(kernel, static_argnames=("lanes", "tile"))
def _block(
    components: Components, sizes: Array, stream: Array, first: Array, tuning: Tuning, lanes: int, tile: int
) -> Draws:
    """The trials from `first` on."""

    def draw_tile(trials: Array) -> Draws:
        kept = trials < components.ends[-1]
        chosen = unfused(jnp.where(kept, count_up_to(components.ends, trials), 0))
        centres = _picked(components.centres, chosen)
        concentrations = _picked(components.concentrations, chosen)
        cells = _dirichlet_multinomials(bits.word(stream, trials), centres, concentrations, sizes[:, None], tuning)
        return Draws(cells, chosen, kept)

    return by_tiles(draw_tile, first + jnp.arange(lanes, dtype=jnp.int32), tile)


def _picked(table: Any, chosen: Array) -> Array:
    """`table[..., chosen]`"""
    starts = jnp.arange(0, table.size, table.shape[-1], dtype=jnp.int32).reshape(*table.shape[:-1], 1)
    return lookup_apart(table.ravel(), starts + chosen)


def blocks(target: Target, seed: Seed, components: Components, lanes: int) -> Iterator[Draws]:
    """All the trials of `components`, in blocks that stay on the device."""
    padding = max(min(MOST_COMPONENTS, MOST_PADDED_CELLS // target.laws.size) - len(components.ends), 0)
    places = np.arange(len(components.ends) + padding)
    padded = Components(*(np.take(field, places, axis=-1, mode="clip") for field in components))
    settings = jax.device_put((padded._replace(ends=padded.ends.astype(np.int32)), target.sizes, bits.stream(*seed)))
    for first in range(0, components.ends[-1], lanes):
        yield _block(*settings, np.int32(first), target.tuning, lanes, target.tile(lanes))


def on_host(blocks: Iterable[Draws], trials: int) -> Draws:
    """The first `trials` of some blocks, joined in NumPy."""
    return Draws(*(np.concatenate(field, axis=-1)[..., :trials] for field in zip(*blocks, strict=True)))


def draw(target: Target, seed: Seed, centres: np.ndarray, each: int, concentrations: Any = np.inf) -> np.ndarray:
    """Cells [groups, columns, centres × each]: that many draws about each of `centres` [centres, groups, columns].

    `concentrations` broadcast to [groups, centres].
    """
    concentrations = np.broadcast_to(concentrations, (len(target.sizes), len(centres)))
    batches = []
    for first in range(0, len(centres), MOST_COMPONENTS):
        batch = slice(first, first + MOST_COMPONENTS)
        ends = each * np.arange(1, len(centres[batch]) + 1)
        components = Components(np.moveaxis(centres[batch], 0, -1), concentrations[:, batch], ends)
        batches.append(on_host(blocks(target, (*seed, first), components, target.lanes), ends[-1]).cells)
    return np.concatenate(batches, axis=-1)


@functools.partial(kernel, static_argnames="tile")
def reshuffled(reshuffles: Reshuffles, stream: Array, draws: Draws, tuning: Tuning, tile: int) -> Draws:
    """`draws`, in which the trials of the `reshuffles` have been dealt out again."""

    def reshuffle_tile(block: tuple[Array, Draws]) -> Draws:
        states, draws = block
        has_any = (draws.components >= reshuffles.first).any()
        return lax.cond(has_any, lambda: _dealt(reshuffles, states, draws, tuning), lambda: draws)

    return by_tiles(reshuffle_tile, (bits.states(stream, 0, len(draws.kept)), draws), tile)


def _dealt(reshuffles: Reshuffles, states: Array, draws: Draws, tuning: Tuning) -> Draws:
    """A deal fails if the commonest symbol has too few counts to even the sizes."""
    first, second = reshuffles.pair
    pooled = draws.cells[first] + draws.cells[second]
    columns, lanes = pooled.shape
    centres = jnp.broadcast_to(reshuffles.chances[:, None], (columns, 2, lanes))
    evenness = _picked(reshuffles.evenness, jnp.maximum(draws.components - reshuffles.first, 0))
    dealt = _dirichlet_multinomials(states, centres, evenness, pooled, tuning)[:, 0]
    lacking = reshuffles.size - dealt.sum(axis=0)
    dealt = dealt.at[reshuffles.last].add(lacking.astype(dealt.dtype))
    evened = (dealt[reshuffles.last] >= 0) & (dealt[reshuffles.last] <= pooled[reshuffles.last])
    is_reshuffle = draws.components >= reshuffles.first
    dealt = jnp.where(is_reshuffle & evened, dealt, draws.cells[first])
    cells = draws.cells.at[first].set(dealt).at[second].set(pooled - dealt)
    return Draws(cells, draws.components, draws.kept & (evened | ~is_reshuffle))
