"""The sampler for permutation tests: counts taken without replacement from pooled counts.

It descends the same tree as a multinomial draw, but each split is hypergeometric. A split has an alias table if the
run repays building one, and is otherwise drawn by rejection.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import sum_rows, unfused
from jaxtest.numerics import deviance, log, log_gamma_remainder, log_ratio
from jaxtest.sampling import alias, bits, tables, tree
from jaxtest.tuning import Tuning

ENTRIES_PER_DRAW = 4  # building this many entries of a table costs about as much as one draw by rejection
COMPILING = 2**17  # and this many, the share of one run in the seconds that rejection takes to compile
ATTEMPT_STRIDE = 2**21  # counters between a symbol's random words: more than there are symbols
LAYOUT_COLUMNS = len(tables.Layout._fields)


def hat(count: Any, smaller: Any, larger: Any) -> tuple[Any, Any, Any]:
    """The mode of a hypergeometric law, and the centre and half width of Stadlober's (1989) hat over it.

    The law is that of how many of `count` draws fall among `smaller` items, beside `larger` others, all in int64.
    Its probability at floor(x), over that at the mode, is at most (half width / (x - centre))².
    """
    mode = (count + 1) * (smaller + 1) // (smaller + larger + 2)
    pooled = (smaller + larger).clip(min=1).astype(float)
    chance = smaller / pooled
    variance = count * chance * (1 - chance) * (pooled - count) / (pooled - 1).clip(min=1)
    half_width = (2 / math.e * (variance + 0.5)) ** 0.5 + 1.5 - math.sqrt(3 / math.e)
    return mode, count * chance + 0.5, half_width


def by_rejection(states: Array, symbols: Array, count: Array, smaller: Array, larger: Array, drawn: Array) -> Array:
    """`drawn` [rows, lanes], with each negative entry replaced by a hypergeometric draw, by the ratio of uniforms."""
    count, smaller, larger = (array.astype(jnp.int64) for array in (count, smaller, larger))
    mode, centre, half_width = hat(count, smaller, larger)
    # A probability is in proportion to 1 / Π Γ(z), where z is 1 more than each cell of the 2 × 2 table.
    at_mode = jnp.stack([mode, smaller - mode, count - mode, larger - count + mode]) + 1.0
    signs = np.array([1.0, -1.0, -1.0, 1.0])[:, None, None]
    diagonal = at_mode[0] * at_mode[3]
    others = at_mode[1] * at_mode[2]
    log_odds = log_ratio(diagonal, others, diagonal - others)
    remainders = sum_rows(log_gamma_remainder(at_mode))

    def attempt(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        drawn, tries = carry
        u, v = (unfused(bits.uniform(states, symbols + (2 * tries + word) * ATTEMPT_STRIDE)) for word in (1, 2))
        candidate = jnp.floor(centre + half_width * (2 * v - 1) / u)
        offset = candidate - mode
        cells = at_mode + signs * offset
        is_possible = (cells >= 1).all(axis=0)
        # Loader's (2000) form of log Γ, which does not cancel at counts of 1e9.
        terms = deviance(cells.clip(min=1), at_mode, signs * offset) + log_gamma_remainder(cells.clip(min=1))
        log_height = remainders - sum_rows(terms) - offset * log_odds
        is_accepted = (drawn < 0) & is_possible & (2 * log(u) <= log_height)
        return jnp.where(is_accepted, candidate.astype(jnp.int32), drawn), tries + 1

    return lax.while_loop(lambda carry: carry[0].min() < 0, attempt, (drawn, np.int64(0)))[0]


class Hypergeometric(NamedTuple):
    """Draws counts without replacement.

    Attributes:
        splits: for each symbol, the columns of a `tables.Layout`, and the pooled counts on its smaller and larger side.
        table: the alias rows.
        untabled: [|A|, 1], 1 for each split that is drawn by rejection; or None, which compiles no rejection.
    """

    splits: Any
    table: Any
    untabled: Any
    tuning: Tuning

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes]."""

        def split(counts: Array, symbols: Array, rows: Array) -> Array:
            smaller, larger, *untabled = jnp.split(rows[:, LAYOUT_COLUMNS:], rows.shape[1] - LAYOUT_COLUMNS, axis=1)
            drawn = tables.looked_up(self.table, states, counts, symbols, rows[:, :LAYOUT_COLUMNS])
            drawn = drawn.clip(counts - larger, smaller)  # even from a count too unlikely to have a row
            if not untabled:
                return drawn
            # A step may reach past its level, to rows whose counts are not yet theirs and whose draws are dropped.
            is_pending = (untabled[0] > 0) & (counts <= smaller + larger)
            reject = functools.partial(by_rejection, states, symbols, counts, smaller, larger)
            return lax.cond(is_pending.any(), reject, lambda drawn: drawn, jnp.where(is_pending, -1, drawn.clip(min=0)))

        whole = tables.Layout(*self.splits.T[:LAYOUT_COLUMNS, :, None])
        settings = self.splits if self.untabled is None else jnp.hstack([self.splits, self.untabled])
        return tree.descend(whole.most[0, 0], len(states), whole.flip > 0, settings, split, self.tuning)


def _weights(smaller: np.ndarray, larger: np.ndarray, symbol: np.ndarray, count: np.ndarray, k: np.ndarray) -> Any:
    """Numbers in proportion to the probabilities that `k` [rows, width] of `count` draws are on the smaller side."""
    smaller = smaller[symbol]
    larger = larger[symbol]
    is_possible = (k >= count - larger) & (k <= np.minimum(count, smaller))
    follows = is_possible & (k > np.maximum(count - larger, 0))  # whether k - 1 is possible too
    ratios = np.divide((smaller - k + 1) * (count - k + 1), k * (larger - count + k), np.ones_like(k), where=follows)
    logs = np.where(is_possible, np.cumsum(np.log(ratios), axis=1), -np.inf)
    return np.exp(logs - logs.max(axis=1, keepdims=True))


def build(pooled: np.ndarray, n: int, trials: int, tuning: Tuning) -> Hypergeometric:
    """The sampler for about that many draws of n from the `pooled` counts."""
    splits = tree.splits(pooled.astype(float))
    smaller = np.rint(splits.mass * splits.chance)
    larger = splits.mass - smaller
    # The bounds on a binomial's tails hold without replacement too (Hoeffding, 1963).
    plan = tables.plan_for(splits, n, most_shared=splits.mass)
    entries = plan.entries
    draws = trials / tuning.draw_gain
    if entries.sum() <= min(COMPILING + ENTRIES_PER_DRAW * draws * len(pooled), alias.LENGTHS[-1]):
        untabled = np.zeros(len(pooled), bool)
    else:
        order = entries.argsort(kind="stable")
        untabled = entries > ENTRIES_PER_DRAW * draws
        untabled[order] |= np.cumsum(entries[order]) > alias.LENGTHS[-1] - 2 * len(pooled)
    untabled[0] = False  # symbol 0 has no split, and its row holds n
    layout, table = tables.filled(plan.without(untabled), functools.partial(_weights, smaller, larger))
    columns = np.column_stack([layout, smaller, larger]).astype(np.int32)
    flags = untabled[:, None].astype(np.int32) if untabled.any() else None
    return Hypergeometric(columns, alias.widened(table), flags, tuning)
