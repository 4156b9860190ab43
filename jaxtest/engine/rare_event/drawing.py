"""The kernels that draw a proposal's components. They know no statistic, so a sweep compiles each of them once."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.devices import kernel
from jaxtest.engine.rare_event.targets import Target
from jaxtest.engine.scoring import in_blocks
from jaxtest.fusion import lookup, unfused
from jaxtest.numerics import inverse_root, log, log1p
from jaxtest.sampling import bits, inversion
from jaxtest.sampling.bits import Seed

TINY = 1e-300  # the least Dirichlet parameter, which keeps clear of denormals


class Draws(NamedTuple):
    """A block of trials from a mixture."""

    cells: Array  # [groups, columns, lanes]
    components: Array  # [lanes]: the one that made each
    kept: Array  # [lanes]: false for the lanes past the last trial, and for reshuffles that failed


class Components(NamedTuple):
    """What a mixture's components draw before any reshuffle: see `draw`."""

    centres: np.ndarray  # [groups, columns, components]
    concentrations: np.ndarray  # [groups, components]


class Reshuffles(NamedTuple):
    """How the last components of a mixture deal out the pooled counts of two groups again."""

    pair: np.ndarray  # the two groups
    size: np.ndarray  # of the first of them
    chances: np.ndarray  # [2]: each one's share of the pooled counts
    last: np.ndarray  # the commonest symbol, which evens the sizes
    evenness: np.ndarray  # [columns, reshuffles]: the concentration of each symbol's deal
    first: np.ndarray  # the number of the first such component


def count_up_to(ascending: Array, values: Array) -> Array:
    """How many of `ascending` are at most each of `values`, in a third of the time that `jnp.searchsorted` takes."""
    halvings = len(ascending).bit_length()

    def narrow(halving: Array, count: Array) -> Array:
        more = count + (np.int32(2 ** (halvings - 1)) >> halving)
        return jnp.where((more <= len(ascending)) & (lookup(ascending, more - 1) <= values), more, count)

    return lax.fori_loop(np.int32(0), np.int32(halvings), narrow, jnp.zeros(values.shape, jnp.int32))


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
        uniform = unfused(states, lambda: bits.uniform(bits.word(states, 2 * tries + 2), columns))
        step = scale * normal
        log_cube = 3 * log1p(step)  # NaN under -1, which fails the test
        keep = log(uniform) < normal**2 / 2 + centre * (log_cube - step * (3 + step * (3 + step)))
        return jnp.where(jnp.isnan(drawn) & keep, log_cube, drawn), tries + 1

    undrawn = jnp.full_like(shape, jnp.nan)
    drawn, _ = lax.while_loop(lambda carry: jnp.isnan(carry[0]).any(), attempt, (undrawn, jnp.zeros((), int)))
    uniform = unfused(states, lambda: bits.uniform(bits.word(states, 0), columns))
    return log(centre) + drawn + log(uniform) / shape


def _dirichlet_multinomials(states: Array, centres: Array, concentrations: Array, sizes: Array) -> Array:
    """Cells [groups, columns, lanes] for the trials with these `states`. See `draw` for the rest."""
    groups, columns, lanes = centres.shape
    # The groups are drawn side by side, as if they were more trials.
    states = unfused(states, lambda: bits.word(states, jnp.arange(groups)[:, None]).ravel())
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
    cells = inversion.multinomial(bits.word(states, 1), weights, sizes)
    return cells.reshape(columns, groups, lanes).swapaxes(0, 1)


@kernel
def cells_about(stream: Array, sizes: Array, block: tuple[Array, Array, Array]) -> Array:
    """The cells of a `block`: its trials' numbers, centres and concentrations."""
    trials, centres, concentrations = block
    return _dirichlet_multinomials(bits.word(stream, trials), centres, concentrations, sizes[:, None])


def draw(target: Target, seed: Seed, centres: np.ndarray, concentrations: np.ndarray | float = np.inf) -> np.ndarray:
    """Dirichlet-multinomial cells [groups, columns, trials] about `centres` of that shape.

    `concentrations` broadcast to [groups, trials]. An infinite one gives a multinomial.
    """
    groups, _, trials = centres.shape
    arrays = np.arange(trials), centres, np.broadcast_to(concentrations, (groups, trials))
    return in_blocks(functools.partial(cells_about, bits.stream(*seed), target.sizes), arrays, target.lanes)


@functools.partial(kernel, static_argnames="lanes")
def choose(
    components: Components, ends: Array, first: Array, lanes: int
) -> tuple[tuple[Array, Array, Array], Array, Array]:
    """For the trials from `first` on: the block that `cells_about` takes, each one's component, and whether it is kept.

    The components take turns, each until the trial that `ends` gives for it.
    """
    trials = first + jnp.arange(lanes)
    kept = trials < ends[-1]
    chosen = unfused(ends, lambda: jnp.where(kept, count_up_to(ends, trials.astype(jnp.int32)), 0))
    centres, concentrations = (jnp.take(table, chosen, axis=-1, mode="clip") for table in components)
    return (trials, centres, concentrations), chosen, kept


@kernel
def reshuffled(reshuffles: Reshuffles, stream: Array, trials: Array, draws: Draws) -> Draws:
    """`draws`, in which the trials of the `reshuffles` have been dealt out again.

    A deal fails if the commonest symbol has too few counts to even the sizes.
    """
    first, second = reshuffles.pair
    pooled = draws.cells[first] + draws.cells[second]
    columns, lanes = pooled.shape
    centres = jnp.broadcast_to(reshuffles.chances[:, None], (columns, 2, lanes))
    evenness = jnp.take(reshuffles.evenness, draws.components - reshuffles.first, axis=-1, mode="clip")
    dealt = _dirichlet_multinomials(bits.word(stream, trials), centres, evenness, pooled)[:, 0]
    lacking = reshuffles.size - dealt.sum(axis=0)
    dealt = dealt.at[reshuffles.last].add(lacking.astype(dealt.dtype))
    evened = (dealt[reshuffles.last] >= 0) & (dealt[reshuffles.last] <= pooled[reshuffles.last])
    is_reshuffle = draws.components >= reshuffles.first
    dealt = jnp.where(is_reshuffle & evened, dealt, draws.cells[first])
    cells = draws.cells.at[first].set(dealt).at[second].set(pooled - dealt)
    return Draws(cells, draws.components, draws.kept & (evened | ~is_reshuffle))
