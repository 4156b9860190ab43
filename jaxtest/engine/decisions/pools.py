"""The kernels that count a rule's answers on a pool of simulated trials, whose arrays are [tiles, ..., lanes].

At each look a trial stops for the thresholds that it reaches for the first time. So it needs to remember only how many
it has `passed`, and is finished when that is all of them. Most looks pass none, so a trial runs ahead by its best score
alone until that may reach the next threshold. Only then is it judged in full.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.decisions.judge import Judge
from jaxtest.engine.devices import kernel
from jaxtest.fusion import product, scatter, unfused
from jaxtest.model import stacked
from jaxtest.sampling import bits
from jaxtest.sources import Grower

type Growers = Mapping[str, tuple[Grower, Array]]  # for each test sample's slot, with its random stream


def in_doubt(passed: Any) -> Any:
    """Marks what a trial has `passed` as that of one that waits for a careful judge, and back again."""
    return -1 - passed


class Pool(NamedTuple):
    """Trials that go on to another look."""

    numbers: Any  # of the trials, in their random streams
    looks: Any  # the last at which each was judged
    passed: Any  # thresholds, as above; negative if `in_doubt`
    counts: dict[str, Any]  # by slot
    memories: dict[str, Any]  # what else each test sample's next symbols depend on, by slot


def _tile(block: Any, index: Array) -> Any:
    return jax.tree.map(lambda array: lax.dynamic_index_in_dim(array, index, keepdims=False), block)


def _with_tile(block: Any, tile: Any, index: Array) -> Any:
    return jax.tree.map(lambda whole, part: lax.dynamic_update_index_in_dim(whole, part, index, 0), block, tile)


def _judged(judge: Judge, counts: Mapping[str, Array], looks: Any, passed: Array) -> tuple[Array, Array]:
    """How many of a tile's trials decide each class here [M, T], and what each has then passed."""
    places = jnp.arange(len(judge.thresholds), dtype=jnp.int32)[:, None]
    goes_on = (passed >= 0) & (passed < len(places))
    verdict = judge.verdict(counts, looks, passed)
    after = jnp.where(verdict.in_doubt, in_doubt(passed), jnp.maximum(verdict.reached, passed))
    after = unfused(jnp.where(goes_on, after, passed))
    stops = (passed <= places) & (places < after)
    return product(verdict.shares, stops.astype(float), 1), after


class Samples(NamedTuple):
    """The counts of a block of trials, for several hypotheses."""

    training: dict[str, Any]  # by slot; the hypotheses share it
    tests: list[Any]  # the draws that any of them gives a test sample
    given: dict[str, Any]  # for each test sample's slot, which of those it gets under each hypothesis [H]


@kernel
def first_look(judge: Judge, samples: Samples, passed: Array, used: int) -> tuple[Array, Array, Array]:
    """Judges the first `used` tiles under each hypothesis in turn, while a tile's training data is in cache.

    Returns:
        The decisions [H, M, T], what each trial has then passed [H, tiles, lanes], and whether any is in doubt [H].
    """
    empty = jnp.zeros((*judge.rule.program.result_shape, len(judge.thresholds)))
    hypotheses = len(jax.tree.leaves(samples.given)[0])

    def judged(counts: Mapping[str, Array], passed: Array) -> tuple[Array, Array]:
        if not judge.ceiling:
            return _judged(judge, counts, 0, passed)
        all_short = (unfused(judge.best_at_most(counts)) < judge.nearest_stop(passed)).all()
        return lax.cond(all_short, lambda: (empty, passed), lambda: _judged(judge, counts, 0, passed))

    def add_tile(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        decided, after = carry
        shared = stacked(_tile(samples.training, index), jnp.stack)
        tests = jnp.stack(_tile(samples.tests, index))
        before = _tile(passed, index)

        def under(given: dict[str, Array]) -> tuple[Array, Array]:
            return judged(shared | {slot: _tile(tests, which) for slot, which in given.items()}, before)

        more, of_tile = lax.map(under, samples.given)
        return decided + more, lax.dynamic_update_index_in_dim(after, of_tile, index, 1)

    start = jax.tree.map(lambda each: jnp.broadcast_to(each, (hypotheses, *each.shape)), (empty, passed))
    decided, after = lax.fori_loop(0, used, add_tile, start)
    return decided, after, after.min(axis=(1, 2)) < 0


def _gathered(pool: Pool, places: Array) -> Pool:
    """One tile, of the trials at these `places` of a pool."""
    tiles, lanes = jnp.divmod(places.astype(jnp.uint32), pool.passed.shape[-1])

    def gather(block: Array) -> Array:
        rows = np.arange(block[0, ..., 0].size, dtype=np.uint32).reshape(*block.shape[1:-1], 1)
        at = (tiles * rows.size + rows) * block.shape[-1] + lanes
        return unfused(block.ravel().at[unfused(at)].get(mode="clip"))

    return jax.tree.map(gather, pool)


def _run_ahead(judge: Judge, growers: Growers, tile: Pool, ends: Array, steps: Array) -> Pool:
    """A tile's trials at their next looks that may pass a threshold, or after `steps`, or at their `ends` if sooner."""

    def state(stream: Array) -> Array:
        return unfused(bits.skip(bits.word(stream, tile.numbers), tile.looks))

    states = {slot: state(stream) for slot, (_, stream) in growers.items()}
    nearest = unfused(judge.nearest_stop(tile.passed))
    most = ends - tile.looks

    def step(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        grown, memories, allowed = carry
        goes_on = index < allowed
        for slot, (grower, _) in growers.items():
            more, memory = grower.grow(bits.word(states[slot], index), memories[slot])
            grown = grown | {slot: jnp.where(goes_on, grown[slot] + more, grown[slot])}
            memories = memories | {slot: jax.tree.map(functools.partial(jnp.where, goes_on), memory, memories[slot])}
        is_short = judge.best_at_most(tile.counts | grown) < nearest  # a NaN is not
        return grown, memories, jnp.where(is_short | ~goes_on, allowed, index + 1)

    start = {slot: tile.counts[slot] for slot in growers}, tile.memories, most
    grown, memories, allowed = lax.fori_loop(np.int32(0), steps, step, start)
    taken = allowed.clip(0, steps).astype(jnp.int32)
    return tile._replace(looks=tile.looks + taken, counts=tile.counts | grown, memories=memories)


class Counts(NamedTuple):
    """What the later looks of a pool have found so far."""

    decided: Any  # [M, T]
    changes: Any  # [L, T + 1]: how many more trials stopped at each look for each threshold than for the one before


@functools.partial(kernel, donate_argnames=("room", "found"))
def later_looks(
    judge: Judge, growers: Growers, pool: Pool, room: Pool, found: Counts, places: Array, settings: Array
) -> tuple[Pool, Counts, Array]:
    """Takes the trials at some `places` [tiles, lanes] of a pool on through looks that are equally far apart.

    Args:
        room: a pool that is no longer needed, which is overwritten.
        settings: how many places are filled, the last look that is so far apart, and the most looks to take.

    Returns:
        The pool of those trials, packed at its front; `found` with their stops; and how many had one.
    """
    filled, last, steps = settings
    finished = len(judge.thresholds)
    lanes = places.shape[1]

    def add_tile(index: Array, carry: tuple[Pool, Counts, Array]) -> tuple[Pool, Counts, Array]:
        room, (decided, changes), stops = carry
        tile = _gathered(pool, _tile(places, index))
        is_filled = index * lanes + jnp.arange(lanes) < filled
        tile = _run_ahead(judge, growers, tile, jnp.where(is_filled, last, 0), steps)
        before = jnp.where(is_filled, tile.passed, finished)
        more, after = _judged(judge, tile.counts, tile.looks, before)
        stopped = (after > before).astype(jnp.int32)
        rows = tile.looks * (finished + 1)
        flat = scatter(
            lax.scatter_add, changes.ravel(), jnp.stack([rows + before, rows + after]), jnp.stack([stopped, -stopped])
        )
        room = _with_tile(room, tile._replace(passed=after), index)
        return room, Counts(decided + more, flat.reshape(changes.shape)), stops + stopped.sum()

    return lax.fori_loop(0, -(-filled // lanes), add_tile, (room, found, jnp.zeros((), int)))


@kernel
def room_like(pool: Pool) -> Pool:
    """A pool of the same shape, to be overwritten."""
    return jax.tree.map(jnp.zeros_like, pool)
