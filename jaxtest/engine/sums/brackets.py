"""`Exact` on a sum: a tail from all pairs of likely halves, with what was dropped or rounded inside its bracket."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import entr

from jaxtest.engine.sums import listing
from jaxtest.engine.sums.distribution import LOG_NOTHING
from jaxtest.engine.sums.lattices import Scale, merged_ways, scale_of
from jaxtest.engine.sums.listing import Half, Ways
from jaxtest.engine.sums.pairs import halves
from jaxtest.engine.sums.terms import Terms
from jaxtest.engine.sums.tilts import FURTHEST, Floors, Tilt, Tilter, given_counted
from jaxtest.estimates import complement

WIDEST = 1e-3  # bracket, as a share of its tail
AIM = 0.2  # the share of the widest bracket that a try aims at, going by a rough forecast or by the try before
MOST_TRIES = 3
FEW_WAYS = 2**18  # so many are listed even where fewer would do
PAIRED_AT_ONCE = 2**21  # ways
TYPES_PER_WAY = 16  # that cost as much to enumerate as a way does to list and pair
MERGED_CHANCE = 1e-17  # the least that is listed, where ways merge
LOOSE_SLACK = 1e-9  # of the terms' sizes: surely more than their rounding, for a first look at whether they are whole
ROUNDING = 2.0**-48  # of a log chance, for each unit of the logs that it is made of


class Bracket(NamedTuple):
    """The logs [value, low, high] of the chance of reaching a threshold if `is_upper`, and else of falling short."""

    logs: np.ndarray
    is_upper: bool
    unit: float = 0.0  # between neighbouring values, if they lie on a lattice

    def is_within(self, widest: float) -> bool:
        """Whether it is no wider than that share of its tail."""
        _, low, high = self.logs
        return high <= low + math.log1p(widest)

    def is_useful(self) -> bool:
        """Whether both tails are within WIDEST, or one is as good as 0."""
        other = Bracket(complement(self.logs), not self.is_upper)
        return self.logs[2] < LOG_NOTHING or (self.is_within(WIDEST) and other.is_within(WIDEST))

    def upper(self) -> Bracket:
        """The chance of reaching the threshold."""
        logs = np.minimum(self.logs, 0)
        return Bracket(logs if self.is_upper else complement(logs), True)


def _log_sum(logs: np.ndarray) -> float:
    """SciPy's `logsumexp`, without the overhead that it would add for each key."""
    peak = logs.max(initial=-np.inf)
    return peak + np.log(np.exp(logs - peak).sum()) if peak > -np.inf else -np.inf


def _matching(left: Half, right: Half, key: int) -> Iterator[tuple[dict[int, Ways], dict[int, Ways]]]:
    """All ways of both halves, a few keys at a time, and together those whose keys add up to `key`."""
    ends = *left.key_range, *(key - end for end in right.key_range)
    pending = [(min(ends), max(ends))]
    while pending:
        least, greatest = pending.pop()
        mirrored = key - greatest, key - least
        if least < greatest and left.size(least, greatest) + right.size(*mirrored) > PAIRED_AT_ONCE:
            middle = (least + greatest) // 2
            pending += [(least, middle), (middle + 1, greatest)]
        else:
            yield left.by_key(least, greatest), right.by_key(*mirrored)


def _paired(left: dict[int, Ways], right: dict[int, Ways], key: int, needed: float, slope: float) -> float:
    """The log of Σ chance × exp(-`slope` (steps - `needed`)), over the pairs that have the `key` and enough steps."""
    logs = []
    for own_key, own in left.items():
        if (other := right.get(key - own_key)) is None:
            continue
        other = other.select(np.argsort(-other.heights))
        log_tails = np.append(-np.inf, np.logaddexp.accumulate(np.log(other.chances) - slope * other.heights))
        reaching = (-other.heights).searchsorted(own.heights - needed, "right")
        logs.append(_log_sum(np.log(own.chances) - slope * (own.heights - needed) + log_tails[reaching]))
    return _log_sum(np.array(logs))


def _bracket(tilt: Tilt, scale: Scale, cut: float, aim: float, budget: int) -> Bracket | None:
    """The tail from the height `cut`, to about the relative width `aim`; or None if that is too much work."""
    terms = tilt.terms
    tilt = replace(tilt, heights=terms.spread(scale.origins) + scale.unit * scale.steps)
    needed = scale.needed(cut)
    log_weight = float(tilt.log_weight(scale.height(needed)))
    rows = listing.rows_of(tilt, scale.steps)
    widths = np.log(terms.by_row(np.add, (tilt.chances > WIDEST).astype(int)).clip(min=1))
    sides = [[rows[symbol] for symbol in symbols] for symbols in halves(widths)]
    # A dropped half could at most meet the likeliest totals of the other side, and lie right at the cut.
    droppable = aim * math.exp(tilt.log_tail - tilt.log_bound - tilt.log_match) / 2 ** len(terms.sizes)
    merged = merged_ways(tilt, scale)
    found = []
    for side in sides:
        counts, rest = listing.census(side)
        depth = max(np.argmax(np.append(rest <= droppable, True)), counts.searchsorted(FEW_WAYS) - 1)
        ways = counts[depth] if depth < len(counts) else np.inf
        merge = merged < ways
        if (merged * len(side) if merge else ways) * TYPES_PER_WAY > budget:
            return None
        least_chance = MERGED_CHANCE if merge else math.exp(-listing.NATS_PER_BIN * (depth + 0.5))
        if (half := Half.of(side, least_chance, merge=merge)) is None:
            return None
        found.append(half)
    left, right = found
    value = -np.inf
    left_most = right_most = 0.0  # the chance of the likeliest totals
    for own, other in _matching(left, right, terms.key):
        value = np.logaddexp(value, log_weight + _paired(own, other, terms.key, needed, tilt.theta * scale.unit))
        left_most = max([left_most, *(each.chances.sum() for each in own.values())])
        right_most = max([right_most, *(each.chances.sum() for each in other.values())])
    with np.errstate(divide="ignore"):
        missed = log_weight + np.log(left.dropped * (right_most + right.dropped) + right.dropped * left_most)
    samples = terms.sizes.sum()
    rounding = ROUNDING * (samples * math.log(samples + 2) + len(rows) + tilt.theta * abs(cut) + abs(log_weight))
    high = np.logaddexp.reduce([value, missed, terms.log_outside]) + rounding
    return Bracket(np.array([value, value - rounding, high]), tilt.sign > 0, scale.unit * scale.is_lattice)


def _is_hopeless(terms: Terms, budget: int) -> bool:
    """Whether even the true law has far too many ways. This needs no tilt, so that a refusal is quick."""
    tilt = Tilt.plain(terms)
    if entr(tilt.chances).sum() / 2 < math.log(budget):  # a half has about exp(its entropy) likely ways
        return False
    scale = scale_of(tilt, LOOSE_SLACK * (tilt.chances * np.abs(tilt.heights)).sum())
    return merged_ways(tilt, scale) * len(terms.lengths) > budget


def bracket(tilter: Tilter, threshold: float, budget: int, widest: float) -> Bracket | None:
    """The rarer tail at a finite threshold, or None if listing it would cost more than enumerating `budget` types."""
    if tilter.terms is None or _is_hopeless(tilter.terms, max(budget, 1)):
        return None
    threshold = np.clip(threshold, -FURTHEST, FURTHEST)
    tilt = tilter.tilt(1, threshold, threshold)
    # With no tilt the upper tail is the common one, unless most trials are -inf and so were left out.
    if not tilt.theta and tilt.log_bound + tilt.log_match > math.log(0.5):
        tilt = tilter.tilt(-1, -threshold, -threshold)
    slack = tilter.slack(tilt)
    cut = tilt.sign * (threshold - slack)
    terms = tilt.terms
    floors = Floors.of(terms, tilt.sign)
    if floors.total - floors.rounding >= cut:
        # Every trial that counts is in the tail, so heights no longer matter.
        flat = Scale(np.zeros(len(terms.values)), np.zeros(len(terms.lengths)), 1.0, True)
        found = _bracket(given_counted(tilt), flat, 0, AIM * widest, budget)
        return found and found._replace(unit=0.0)
    scale = scale_of(tilt, slack)
    least = scale.height(scale.needed(cut))
    tilt = tilter.tilt(tilt.sign, least, max(least, cut) + slack, tilt)
    log_bound = float(tilt.log_weight(cut))
    if log_bound < tilt.terms.log_outside:  # past the end of the deepest table
        return Bracket(np.array([-np.inf, -np.inf, np.logaddexp(log_bound, tilt.terms.log_outside)]), tilt.sign > 0)
    found = None
    aim = AIM * widest
    for _ in range(MOST_TRIES):
        narrower = _bracket(tilt, scale_of(tilt, slack), cut, aim, budget)
        found = narrower or found
        if narrower is None or narrower.is_within(widest):
            break
        _, low, high = narrower.logs
        aim *= AIM * widest / math.expm1(min(high - low, listing.DEEPEST))
    return found
