"""The best length for a step, also where probabilities span hundreds of orders of magnitude."""

import jax.numpy as jnp
from jax import Array, lax

from jaxtest.numerics import log

LONGEST = 32.0  # in Newton steps: towards a boundary each gains only a factor e
TRIES = 40


def line_search(log_w: Array, change: Array, f: Array) -> Array:
    """The t [lanes] that nearly minimises Σ w exp(t change), for arrays [|A|, lanes], on a step from `f`.

    The slope is the pull of the symbols that rise less that of those that fall. The log of their ratio is close
    to piecewise linear in t, so Newton's method finds its zero in a few tries; a bracket keeps it safe.
    """
    size = jnp.where(log_w > -jnp.inf, jnp.abs(change), 0)
    rising = change > 0

    def pull(t: Array, side: Array) -> tuple[Array, Array]:
        """The log of one side's pull, and the size of its derivative."""
        logits = jnp.where(side & (size > 0), log_w + t * change, -jnp.inf)
        top = logits.max(axis=0, initial=-1e300)
        terms = size * jnp.exp(logits - top)
        total = terms.sum(axis=0)
        return top + log(total), (size * terms).sum(axis=0) / total

    def attempt(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, found, t, low, high, initial = carry
        (up, up_rate), (down, down_rate) = pull(t, rising), pull(t, ~rising)
        balance = up - down
        initial = jnp.where(count == 0, balance, initial)
        found |= (count > 0) & (jnp.abs(balance) <= jnp.minimum(-0.1 * initial, 0.3)) | (balance < 0) & (t >= longest)
        low, high = jnp.where(balance < 0, t, low), jnp.where(balance < 0, high, t)
        guess = jnp.minimum(jnp.where(balance == -jnp.inf, longest, t - balance / (up_rate + down_rate)), longest)
        guess = jnp.where((guess > low) & (guess < high), guess, (low + jnp.minimum(high, longest)) / 2)
        return count + 1, found, jnp.where(found, t, guess), low, high, initial

    # The function may grow only so fast, since a step's rounding is in proportion to its size.
    longest = jnp.minimum(LONGEST, 100 * (10 + jnp.abs(f).max(axis=0)) / size.max(axis=0))
    zero = jnp.zeros_like(longest)
    short = size.max(axis=0) < 0.25  # the quadratic model holds, and the full step converges fastest
    start: tuple[Array, ...] = (jnp.array(0), short, zero, zero, zero + jnp.inf, zero)
    _, found, t, low, _, _ = lax.while_loop(lambda carry: (carry[0] < TRIES) & ~carry[1].all(), attempt, start)
    return jnp.where(short, 1, jnp.where(found, t, low))
