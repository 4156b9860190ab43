"""The best length for a step, also where probabilities span hundreds of orders of magnitude."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxtest.numerics import log

LONGEST = 32.0  # in Newton steps: towards a boundary each gains only a factor e
MOST_TRIES = 40
FULL_STEP = 0.25  # if no log probability changes by more, the quadratic model holds and t = 1 converges fastest
# A step's rounding is in proportion to its size, so it may be at most MOST_GROWTH * (SMALL_FUNCTION + max |f|).
MOST_GROWTH = 100
SMALL_FUNCTION = 10
# A length is accepted once the imbalance is under this share of that at t = 0, and under MOST_IMBALANCE.
IMBALANCE_SHARE = 0.1
MOST_IMBALANCE = 0.3
LOWEST_LOG = -1e300  # a finite stand-in for log 0, from which -inf can be subtracted


class _Search(NamedTuple):
    """The state of the search. All but `tries` are [lanes]."""

    tries: Array  # made so far
    found: Array  # whether `t` is accepted
    t: Array  # the length to try next, or the accepted one
    low: Array  # the longest length known to fall short of the minimum
    high: Array  # the shortest length known to pass it
    first_imbalance: Array  # at t = 0, where it is negative


def line_search(log_w: Array, change: Array, f: Array) -> Array:
    """The t [lanes] that nearly minimises Σ w exp(t change), for arrays [|A|, lanes], on a step from `f`.

    The slope is a sum of positive terms, from the symbols that rise, less one from those that fall. The log of the
    ratio of those sums, the imbalance, is close to piecewise linear in t. So Newton's method finds its zero in a few
    tries, and a bracket keeps it safe.
    """
    size = jnp.where(log_w > -jnp.inf, jnp.abs(change), 0)
    rising = change > 0

    def log_slope(t: Array, side: Array) -> tuple[Array, Array]:
        """The log of the slope's terms summed over the symbols in `side`, and the size of its derivative."""
        logits = jnp.where(side & (size > 0), log_w + t * change, -jnp.inf)
        top = logits.max(axis=0, initial=LOWEST_LOG)
        terms = size * jnp.exp(logits - top)
        total = terms.sum(axis=0)
        return top + log(total), (size * terms).sum(axis=0) / total

    def attempt(search: _Search) -> _Search:
        tries, found, t, low, high, first_imbalance = search
        up, up_rate = log_slope(t, rising)
        down, down_rate = log_slope(t, ~rising)
        imbalance = up - down
        first_imbalance = jnp.where(tries == 0, imbalance, first_imbalance)
        balanced = (tries > 0) & (jnp.abs(imbalance) <= jnp.minimum(-IMBALANCE_SHARE * first_imbalance, MOST_IMBALANCE))
        at_limit = (imbalance < 0) & (t >= longest)
        found |= balanced | at_limit
        low = jnp.where(imbalance < 0, t, low)
        high = jnp.where(imbalance < 0, high, t)
        guess = jnp.where(imbalance == -jnp.inf, longest, t - imbalance / (up_rate + down_rate))
        guess = jnp.minimum(guess, longest)
        in_bracket = (guess > low) & (guess < high)
        guess = jnp.where(in_bracket, guess, (low + jnp.minimum(high, longest)) / 2)
        return _Search(tries + 1, found, jnp.where(found, t, guess), low, high, first_imbalance)

    def unfinished(search: _Search) -> Array:
        return (search.tries < MOST_TRIES) & ~search.found.all()

    longest = jnp.minimum(LONGEST, MOST_GROWTH * (SMALL_FUNCTION + jnp.abs(f).max(axis=0)) / size.max(axis=0))
    zero = jnp.zeros_like(longest)
    is_short = size.max(axis=0) < FULL_STEP
    start = _Search(tries=jnp.array(0), found=is_short, t=zero, low=zero, high=zero + jnp.inf, first_imbalance=zero)
    search = lax.while_loop(unfinished, attempt, start)
    return jnp.where(is_short, 1, jnp.where(search.found, search.t, search.low))
