"""The sampler without tables: for huge n, short runs, and laws or sizes that are traced or differ by lane."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.numerics import deviance, log1p, stirling_series
from jaxtest.sampling import bits, tree

SMALL_MEAN = 10  # below it, inversion; from it on, the rejection method's hat is valid
INVERSION_STEPS = 44  # a binomial of mean 10 or less exceeds this with probability under 1e-15
RETRY_SHARE = 32  # a retry redraws one in this many, tracked by the bits of one word
TRY_STRIDE = 2**21  # counters between a symbol's random words: more than there are symbols

_STIRLING = [math.lgamma(z) - (z - 0.5) * math.log(z) + z - math.log(2 * math.pi) / 2 for z in range(1, 8)]


def _invert(n: Array, p: Array, u: Array) -> Array:
    """The binomial's quantile at u, for a small mean. Unrolled, so that it fuses into one vectorised loop."""
    odds = p / (1 - p)
    growth, term = (n + 1) * odds, jnp.exp(n * log1p(-p))
    count = jnp.zeros_like(u)
    for first in range(1, INVERSION_STEPS, 4):
        # Four terms relative to the first of them, so that the long chain of dependent products is short.
        relative, below = 1.0, 0.0
        for k in range(first, first + 4):
            below += relative
            count = jnp.where(u > term * below, k, count)
            relative *= growth * (1 / k) - odds
        u, term = u - term * below, term * relative
    return jnp.minimum(count, n)


def propose(n: Array, p: Array, u: Array) -> tuple[Array, Array]:
    """The candidate for a uniform u in (-½, ½), and the probability of keeping it. Needs p ≤ ½ and np ≥ 10.

    This is Hörmann's transformed rejection, BTRS (1993). Its hat is scaled by a bound on the mode's
    probability, not by that probability, and the pmf is Loader's (2000), which does not cancel at n = 1e9.
    """
    variance = n * p * (1 - p)
    sigma = jnp.sqrt(variance)
    b = 1.15 + 2.53 * sigma
    a = -0.0873 + 0.0248 * b + 0.01 * p
    edge = 0.5 - jnp.abs(u)
    k = jnp.floor((2 * a / edge + b) * u + n * p + 0.5)
    # The pmf at k is a multiple of that at k + 1 of n + 2, where neither side is empty.
    hits, misses, size = k + 1, n - k + 1, n + 2
    fewer, more = jnp.minimum(hits, misses), jnp.maximum(hits, misses)
    inverse = 1 / (fewer * more * size)
    stirling = stirling_series(inverse * more * size)
    for z, exact in enumerate(_STIRLING, start=1):
        stirling = jnp.where(fewer == z, exact, stirling)
    stirling += stirling_series(inverse * fewer * size) - stirling_series(inverse * fewer * more)
    gap = hits - size * p
    exponent = deviance(hits, size * p, gap) + deviance(misses, size * (1 - p), -gap) + stirling
    # √(2π) pmf = exp(-exponent) √(hits misses / size) n / ((n + 1) variance). The hat's area is `area` / √(2π).
    pmf = jnp.exp(-exponent) * fewer * more * jnp.sqrt(inverse) * n
    area = (2.83 * b + 5.1) * (variance + 0.1) * (n + 1)
    return k, jnp.where(fewer >= 1, pmf * (a + b * edge**2) * b / (area * edge**2), 0)


def _attempt(n: Array, p: Array, state: Array, index: Array) -> Array:
    """One try at a binomial of large mean: the count, or -1."""
    k, keep = propose(n.astype(float), p, bits.uniform(state, index) - 0.5)
    return jnp.where(bits.uniform(state, index + TRY_STRIDE) < keep, k, -1).astype(jnp.int32)


def _reject(n: Array, p: Array, states: Array, symbols: Array, drawn: Array, large: Array) -> Array:
    """`drawn` with its `large` entries filled in by rejection.

    One try in eight or so fails, and trying all again until none does would cost five times over.
    So each column of RETRY_SHARE entries retries only its first failure.
    """
    drawn = jnp.where(large, _attempt(n, p, states, symbols), drawn)
    lanes, columns = n.shape[1], -(-n.size // RETRY_SHARE)
    flat = jnp.pad(drawn.ravel(), (0, columns * RETRY_SHARE - n.size))
    failed = sum((row < 0).astype(jnp.uint32) << j for j, row in enumerate(flat.reshape(RETRY_SHARE, columns)))

    def retry(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        flat, failed, tries = carry
        first = lax.population_count(~failed & (failed - 1)).astype(jnp.int32)  # RETRY_SHARE where none is left
        at = first * columns + jnp.arange(columns, dtype=jnp.int32)
        row, lane = (lax.div(at, np.int32(lanes)), lax.rem(at, np.int32(lanes)))
        count, chance, state = (x.at[row, lane].get(mode="clip") for x in (n, p, states[None]))
        again = _attempt(count, chance, state, symbols[0] + row + 2 * TRY_STRIDE * tries)
        flat = flat.at[at].set(again, mode="drop", unique_indices=True, wrap_negative_indices=False)
        return flat, jnp.where(again < 0, failed, failed & (failed - 1)), jnp.where(again < 0, tries + 1, 1)

    flat = lax.while_loop(lambda carry: carry[1].max() > 0, retry, (flat, failed, jnp.ones(columns, jnp.int64)))[0]
    return flat[: n.size].reshape(n.shape)


class Rejection(NamedTuple):
    """Draws counts by inversion and rejection in float64. `chance` and `flip` are [|A|, 1] or [|A|, lanes]."""

    n: Any
    flip: Any
    chance: Any

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes]."""

        def binomial(n: Array, symbols: Array, rows: Any) -> Array:
            (p,) = rows
            large = n * p >= SMALL_MEAN
            drawn = lax.cond(
                large.all(),
                lambda: jnp.zeros_like(n),
                lambda: _invert(n.astype(float), p, bits.uniform(states, symbols)).astype(jnp.int32),
            )
            return lax.cond(large.any(), lambda: _reject(n, p, states, symbols, drawn, large), lambda: drawn)

        return tree.descend(self.n, len(states), self.flip, (self.chance,), binomial)


@jax.jit
def multinomial(states: Array, p: Array, n: Any) -> Array:
    """Counts [|A|, lanes], for weights `p` [|A|, 1] or [|A|, lanes] and a size `n` [] or [lanes]."""
    splits = tree.splits(p)
    return Rejection(n, splits.flip, splits.chance).draw(states)
