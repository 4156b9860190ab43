"""The sampler without tables: for huge n, short runs, and laws or sizes that are traced or differ by lane.

Each binomial is a quantile. A cheap formula gives nearly all of them, and says which it is unsure of;
those few are settled by summing the pmf. Rejection would retry one draw in eight, which vectorises badly.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import unfused
from jaxtest.numerics import deviance, horner, inverse_root, log1p, log_gamma_remainder, log_ratio
from jaxtest.sampling import bits, tree
from jaxtest.tuning import CPU, Tuning

UNSURE = -1
SMALL_MEAN = 6  # below it the pmf is summed from 0, and from it on the expansion holds
STEPS = 20  # terms of the pmf summed at a time
SHARE = 32  # a round of settling takes at most one draw in this many, tracked by the bits of one word
SECOND_WORD = 2**21  # counters between a symbol's two random words: more than there are symbols

# The Cornish-Fisher expansion of the binomial quantile, from the cumulants with Sheppard's corrections:
# np + ½ + σ (w + Σ_j T_j / σ^j) at the normal quantile w. EXPANSION[j - 1][a][b] multiplies w^2a s^2b in T_j,
# where s = 1 - 2p. Odd terms have a further factor s, and even ones a factor w.
EXPANSION = (
    ((-1 / 6,), (1 / 6,)),
    ((1 / 48, -7 / 144), (-1 / 48, 1 / 144)),
    ((-1 / 45, 1 / 405), (7 / 720, -7 / 6480), (1 / 240, -1 / 2160)),
    (
        (181 / 23040, 349 / 34560, -433 / 622080),
        (-1 / 1920, -59 / 17280, 1 / 2430),
        (-13 / 23040, -1 / 1280, 1 / 69120),
    ),
    (
        (1 / 756, -37 / 17010, 23 / 102060),
        (-493 / 48384, -2591 / 1088640, -923 / 6531840),
        (43 / 48384, 97 / 120960, -1 / 26880),
        (5 / 12096, 13 / 90720, 1 / 544320),
    ),
)


def normal(state: Array, index: Array) -> Array:
    """A standard normal, by Box and Muller. The sine is its Taylor series, since XLA's does not vectorise."""
    state = unfused(state)
    u, v = (unfused(bits.uniform(state, at)) for at in (index, index + SECOND_WORD))
    angle = math.pi * (v - 0.5)
    sine = angle * horner(angle * angle, [(-1) ** j / math.factorial(2 * j + 1) for j in range(11)])
    return unfused(jnp.sqrt(-2 * log_ratio(u, jnp.ones(()), u - 1)) * sine)


def normal_cdf(w: Array) -> Array:
    """Φ(w) within 1e-14, wherever `normal` can fall. JAX lowers its erfc with the caller's 32-bit setting."""
    series = horner(w * w, [1 / math.prod(range(1, 2 * j + 2, 2)) for j in range(110)])
    return 0.5 + w * series * jnp.exp(-w * w / 2) / math.sqrt(2 * math.pi)


def expansion(n: Array, p: Array, w: Array) -> tuple[Array, Array, Array]:
    """floor(np), how far the continuous quantile at Φ(w) lies above it, and a bound on the error of that.

    The bound is over twice the largest error that the tests find, for p ≤ ½ and np ≥ SMALL_MEAN.
    """
    mean = n * p
    s = 1 - 2 * p
    square = w * w
    variance = mean * (1 - p)
    inverse = inverse_root(variance)
    terms = [
        (w if j % 2 else s) * horner(square, [horner(s * s, row) for row in rows]) for j, rows in enumerate(EXPANSION)
    ]
    base = jnp.floor(mean)
    offset = (mean - base) + 0.5 + variance * inverse * w + horner(inverse, terms)
    return base, offset, (0.08 + 0.003 * square**3 * jnp.abs(w)) * inverse**5


def by_expansion(n: Array, p: Array, w: Array) -> Array:
    """The quantile at Φ(w), or UNSURE."""
    base, offset, error = expansion(n, p, w)
    count = base + jnp.floor(offset - error)
    return jnp.where((count == base + jnp.floor(offset + error)) & (count >= 0) & (count <= n), count, UNSURE)


def _walk(u: Array, term: Array, ratios: Sequence[Array]) -> tuple[Array, Array, Array]:
    """How many terms of a pmf `u` passes, what is left of it after all of them, and the next term."""
    passed = jnp.zeros_like(u)
    for first in range(0, len(ratios), 4):
        # Four terms relative to the first of them, so that the chain of dependent products is short.
        relative = jnp.ones(())
        below = jnp.zeros(())
        for k in range(first, first + 4):
            below += relative
            passed = jnp.where(u > term * below, k + 1, passed)
            relative *= ratios[k]
        u = u - term * below
        term = term * relative
    return passed, u, term


def by_first_terms(n: Array, p: Array, u: Array) -> Array:
    """The quantile at u, or UNSURE if it is STEPS or more."""
    odds = p / (1 - p)
    ratios = [(n + 1) * odds * (1 / k) - odds for k in range(1, STEPS + 1)]
    count = _walk(u, unfused(jnp.exp(unfused(n * log1p(-p)))), ratios)[0]
    return jnp.where(count < STEPS, jnp.minimum(count, n), UNSURE)


def by_summing(n: Array, p: Array, u: Array) -> Array:
    """The quantile at u, by summing the pmf up from nine deviations under the mean. `n`, `p` and `u` are vectors."""
    mean, odds = n * p, p / (1 - p)
    start = jnp.floor(mean - 9 * jnp.sqrt(mean)).clip(min=0)
    # Loader's form of the pmf (2000), which does not cancel at n = 1e9.
    rests = log_gamma_remainder(jnp.stack([n, start, n - start]))
    gap = start - mean
    exponent = deviance(jnp.stack([start, n - start]), jnp.stack([mean, n - mean]), jnp.stack([gap, -gap])).sum(axis=0)
    pmf = jnp.exp(rests[0] - rests[1] - rests[2] - exponent) * n / (start * (n - start) * math.sqrt(2 * math.pi))

    def step(carry: Array) -> Array:
        count, u, term = carry
        ratios = ((n - count - np.arange(4.0)[:, None]) * odds / (count + np.arange(1.0, 5)[:, None])).clip(min=0)
        passed, u, term = _walk(u, term, list(ratios))
        spent = (term < 1e-30) & (count > mean)  # rounding can leave a little of u that no term will take
        return jnp.stack([count + passed, jnp.where(spent, 0, u), term])

    carry = jnp.stack([start, u, jnp.where(start > 0, pmf, jnp.exp(n * log1p(-p)))])
    return jnp.minimum(lax.while_loop(lambda carry: carry[1].max() > 0, step, carry)[0], n)


def _settle(drawn: Array, n: Array, p: Array, states: Array, symbols: Array) -> Array:
    """`drawn` with its UNSURE entries replaced. Each round takes the first one from each column of SHARE entries."""
    lanes = np.int32(n.shape[1])
    columns = -(-n.size // SHARE)
    flat = jnp.pad(drawn.ravel(), (0, columns * SHARE - n.size))
    unsure: Any = sum((row < 0).astype(jnp.uint32) << j for j, row in enumerate(flat.reshape(SHARE, columns)))

    def settle(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        flat, unsure = carry
        first = lax.population_count(~unsure & (unsure - 1)).astype(jnp.int32)  # SHARE where none is left
        at = first * columns + jnp.arange(columns, dtype=jnp.int32)
        row = lax.div(at, lanes)
        lane = lax.rem(at, lanes)
        size, chance, state = (array.at[row, lane].get(mode="clip") for array in (n, p, states[None]))
        size = jnp.where(unsure > 0, size, 0).astype(float)
        index = symbols[0] + row
        u = jnp.where(size * chance < SMALL_MEAN, bits.uniform(state, index), normal_cdf(normal(state, index)))
        counts = by_summing(size, chance, u).astype(jnp.int32)
        return flat.at[at].set(counts, mode="drop", wrap_negative_indices=False), unsure & (unsure - 1)

    flat = lax.while_loop(lambda carry: carry[1].max() > 0, settle, (flat, unsure))[0]
    return flat[: n.size].reshape(n.shape)


class Inversion(NamedTuple):
    """Draws counts by quantiles in float64. `chance` and `flip` are [|A|, 1] or [|A|, lanes]."""

    n: Any
    flip: Any
    chance: Any
    tuning: Tuning

    def draw(self, states: Array) -> Array:
        """Counts [|A|, lanes] for the trials with these states [lanes]."""

        def binomial(n: Array, symbols: Array, p: Array) -> Array:
            small = n * p < SMALL_MEAN

            def of_small() -> Array:
                u = unfused(bits.uniform(states, symbols))
                return by_first_terms(n.astype(float), p, u).astype(jnp.int32)

            def with_large(drawn: Array) -> Array:
                large = by_expansion(n.astype(float), p, normal(states, symbols)).astype(jnp.int32)
                return jnp.where(n * p < SMALL_MEAN, drawn, large)

            drawn = lax.cond(small.any(), of_small, lambda: n)
            drawn = lax.cond(small.all(), lambda drawn: drawn, with_large, drawn)
            return _settle(drawn, n, p, states, symbols)

        return tree.descend(self.n, len(states), self.flip, self.chance, binomial, self.tuning)


def build(splits: tree.Splits, n: int, tuning: Tuning = CPU) -> Inversion:
    """The sampler for samples of size n from one law."""
    return Inversion(np.int32(n), splits.flip[:, None], splits.chance[:, None], tuning)


@jax.jit
def multinomial(states: Array, p: Array, n: Any, tuning: Tuning = CPU) -> Array:
    """Counts [|A|, lanes], for weights `p` [|A|, 1] or [|A|, lanes] and a size `n` [] or [lanes]."""
    splits = tree.splits(p)
    return Inversion(n, splits.flip, splits.chance, tuning).draw(states)
