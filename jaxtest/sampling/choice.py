"""Which sampler to use: they draw from the same law, so the cheapest one for the job."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxtest.sampling import alias, inversion, poisson, sparse, tables, tree
from jaxtest.tuning import CPU, Tuning

type Sampler = tables.Tables | sparse.Sparse | sparse.Lopsided | poisson.Poisson | inversion.Inversion
type Offer = tuple[float, Callable[[], Sampler]]

# Nanoseconds on one CPU core, roughly. Only their ratios matter.
LOOKUP, TABLE_ENTRY, SYMBOL, EMPTY = 3.3, 40.0, 4.3, 0.4
COMPUTED, COMPUTED_SMALL = 10.0, 30.0  # a quantile, and one whose mean is small enough to need the pmf summed
COMPILING = 1e7  # the share of one run in the seconds that quantiles take to compile
SHORT = 16  # a sample this many times shorter than the alphabet is always drawn as symbols, as the short form needs
LONG_RUN = 2**22  # counts from which it pays to compile a further sampler
MOST_KEPT = 2**20  # entries in a table that is kept for the next run


@functools.lru_cache(maxsize=8)
def kept_tables(law: bytes, n: int, tuning: Tuning) -> tables.Tables:
    """Neighbouring cells of a sweep share a law and a size."""
    return tables.build(tree.splits(np.frombuffer(law)), n, tuning)


def _building(entries: float, draws: float) -> float:
    return entries * TABLE_ENTRY / draws if entries <= alias.LENGTHS[-1] else math.inf


def _tables(p: np.ndarray, splits: tree.Splits, n: int, draws: float, tuning: Tuning) -> Offer:
    entries = tables.plan_for(splits, n).entries.sum()
    cost = (len(p) - 1) * LOOKUP + _building(entries, draws)
    return (
        cost,
        lambda: kept_tables(p.tobytes(), n, tuning) if entries <= MOST_KEPT else tables.build(splits, n, tuning),
    )


def _lopsided(p: np.ndarray, n: int, draws: float, tuning: Tuning) -> Iterator[Offer]:
    order = np.argsort(-p, kind="stable").astype(np.int32)
    for common in (order[:count] for count in (1, 15) if 4 * count < len(p)):
        rare = p.copy()
        rare[common] = 0
        lumped = np.append(rare.sum(), p[common])
        mean = n * rare.sum()
        cost, head = _tables(lumped, tree.splits(lumped), n, draws, tuning)

        def build(common: np.ndarray = common, head: Any = head, rare: np.ndarray = rare) -> Sampler:
            # If no symbol is rare then none is ever drawn, and any table will do.
            return sparse.Lopsided(common, head(), sparse.build(rare / rare.sum() if rare.any() else p, 0))

        longest = mean + 4 * math.sqrt(mean) + 1  # every lane waits for the one with the most
        yield cost + longest * SYMBOL + len(p) * EMPTY * (2 - p.max() ** n), build


def _poisson(p: np.ndarray, n: int, draws: float, tuning: Tuning) -> Offer:
    longest = poisson.margin(n) + 3 * math.sqrt(n)
    cost = len(p) * (LOOKUP + EMPTY) + longest * SYMBOL + _building(poisson.layout(p, n)[1], draws)
    return cost, functools.partial(poisson.build, p, n, tuning)


def sampler_for(p: np.ndarray, n: int, trials: int, tuning: Tuning = CPU) -> Sampler:
    """A sampler for about that many draws of Multinomial(n, p), with its tables built."""
    if SHORT * n <= len(p):
        return sparse.build(p, n)
    splits = tree.splits(p)
    draws = trials / tuning.draw_gain
    computed = np.where(n * splits.mass * splits.chance < 30, COMPUTED_SMALL, COMPUTED)[1:].sum()
    by_symbols = n * SYMBOL + len(p) * EMPTY
    offers: list[Offer] = [
        _tables(p, splits, n, draws, tuning),
        (by_symbols, functools.partial(sparse.build, p, n))
        if by_symbols <= computed
        else (computed + COMPILING / draws, lambda: inversion.build(splits, n, tuning)),
    ]
    if draws * len(p) >= LONG_RUN:
        offers += [*_lopsided(p, n, draws, tuning), _poisson(p, n, draws, tuning)]
    return min(offers, key=lambda offer: offer[0])[1]()
