"""Tilts at which a tail may have a mode that the searches missed.

A mode is a place where the tail's probability gathers. The modes of a statistic of counts mostly differ in which
symbols are unusual, so the candidates are of three kinds:

- Systematic ones move each symbol, each group that the statistic adds together, and each run of symbols.
- Varied ones let one symbol take over the part that another has in a known tilt.
- Pruned ones start with many symbols unusual, and keep only those that the tail needs.

Each is first a line of tilts, which is followed until the tail begins.
"""

import itertools
from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit, logit

from jaxtest.engine.rare_event.search import Tail, lawful, tilted
from jaxtest.engine.rare_event.targets import Shuffle, Target, slopes

BISECTIONS = 6 * 0.5 ** np.arange(13)  # steps in the log of a distance, which find it to 0.2% within exp(±12)
ABSENT = 0.03  # the count that a tilt expects of a symbol that it means to be absent
FAR = 50.0  # a slope that removes a symbol from a sample of any size
ROOM = 2**21  # cells that the lines followed side by side may hold
PROBES = 2**23  # cells that one set of gradients, or of prunings, may look at; a long alphabet gets fewer of them
NUDGE = 4.0  # the standard deviations by which a symbol is moved, for the statistic to turn to it
SINGLETONS = 0.25  # the share of prunings that stop at a count of 1, for statistics that count symbols seen once
SLACK = 1.15  # the symbols that a variation leaves alone are tilted up to this much further, to stay in the tail


class _Lines(NamedTuple):
    """The tilts whose slopes [lines, rows, symbols] are origin + distance × direction, for distances above 0."""

    origins: np.ndarray
    directions: np.ndarray
    parents: np.ndarray  # as in `Candidates`


class Candidates(NamedTuple):
    """Tilts to be tried."""

    laws: np.ndarray  # [candidates, groups, columns]
    aims: np.ndarray  # the height that each is meant to reach
    parents: np.ndarray  # the law that each was varied from, or the base law

    def select(self, index: np.ndarray) -> Candidates:
        return Candidates(*(field[index] for field in self))


def joined(*parts: Candidates) -> Candidates:
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """The distinct `values`, or `most` of them that are evenly spread."""
    values = np.unique(values)
    return values[np.linspace(0, len(values) - 1, min(len(values), most)).round().astype(int)]


class _Table:
    """A target seen as a table of counts [rows, symbols], with a row for each sample.

    A tilt is given by a slope for each entry: the log of the factor by which it is made likelier.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.totals = target.sizes
        self.base = target.laws * target.sizes[:, None]

    def expected(self, tilts: np.ndarray) -> np.ndarray:
        """The mean tables under slopes [tilts, rows, symbols]."""
        weights = tilted(self.base, tilts)
        return weights / weights.sum(axis=-1, keepdims=True) * self.totals[:, None]

    def slopes(self, laws: np.ndarray) -> np.ndarray:
        """The slopes of `laws` [tilts, groups, columns]."""
        return slopes(laws, self.target.laws)

    def cells(self, tables: np.ndarray) -> np.ndarray:
        """The target's cells [tables, groups, columns]."""
        return tables

    def rounded(self, tables: np.ndarray) -> np.ndarray:
        """Whole counts with the same totals, by largest remainders."""
        floors = tables.astype(np.int64)
        symbols = tables.shape[-1]
        short = np.clip(self.totals - floors.sum(axis=-1), 0, symbols)[..., None]
        keys = ((floors - tables) * 2**32).astype(np.int64) * symbols + np.arange(symbols)  # no two are equal
        last_raised = np.take_along_axis(np.sort(keys, axis=-1), short - 1, axis=-1)
        return floors + ((keys <= last_raised) & (short > 0))


class _ShuffledTable(_Table):
    """The table of a permutation test: one row, for `x`, which fixes the other sample. Slopes are log odds."""

    NEWTON_STEPS = 10
    LONGEST_STEP = 3.0  # in log odds
    LEAST_VARIANCE = 1e-9  # so that a step is finite where every count is certain

    def __init__(self, target: Shuffle) -> None:
        self.target = target
        self.totals = np.array([target.n])
        self.pooled = np.append(target.sizes, target.pooled[target.last])
        self.base = target.chance * self.pooled[None]
        self.log_odds = logit(target.chance)

    def expected(self, tilts: np.ndarray) -> np.ndarray:
        log_odds = self.log_odds + tilts - np.median(tilts, axis=-1, keepdims=True)
        for _ in range(self.NEWTON_STEPS):  # shift all the odds alike until the counts add up to n
            chances = expit(log_odds)
            short = self.totals - (self.pooled * chances).sum(axis=-1, keepdims=True)
            variance = (self.pooled * chances * (1 - chances)).sum(axis=-1, keepdims=True)
            log_odds += np.clip(short / (variance + self.LEAST_VARIANCE), -self.LONGEST_STEP, self.LONGEST_STEP)
        return self.pooled * expit(log_odds)

    def slopes(self, laws: np.ndarray) -> np.ndarray:
        others = laws[..., 0] * self.target.sizes
        counts = np.column_stack([others, self.totals - others.sum(axis=1)])
        return logit(np.clip(counts, ABSENT, self.pooled - ABSENT) / self.pooled)[:, None] - self.log_odds

    def cells(self, tables: np.ndarray) -> np.ndarray:
        x = np.minimum(tables[:, 0, :-1], self.target.sizes)
        return np.stack([x, self.target.sizes - x], axis=-1)


def _table_of(target: Target) -> _Table:
    return _ShuffledTable(target) if isinstance(target, Shuffle) else _Table(target)


def _patterns(table: _Table) -> np.ndarray:
    """The ways [patterns, rows] in which a symbol can move: up or down, in one row or in two."""
    single = np.eye(len(table.base))
    patterns = list(single)
    for first, second in itertools.combinations(single, 2):
        # Two samples come to differ most easily if the shorter one moves further.
        patterns += [first + second, (first - second) * table.totals.min() / table.totals]
    return np.concatenate([patterns, np.negative(patterns)])


def _directions(table: _Table, sets: np.ndarray) -> np.ndarray:
    """Slopes that move each of the `sets` [sets, symbols] in each of the patterns."""
    return np.einsum("pr,sb->psrb", _patterns(table), sets).reshape(-1, *table.base.shape)


def _runs(table: _Table) -> np.ndarray:
    """The sets [sets, symbols] of the k rarest symbols and of the first k, for each k."""
    places = np.arange(table.base.shape[1])
    ranks = np.argsort(np.argsort(table.base.sum(axis=0), kind="stable"))
    lengths = places[2:-1, None]  # one symbol, or all but one, is a single symbol's line
    return np.unique(np.concatenate([ranks < lengths, places < lengths]), axis=0)


def _variations(table: _Table, parents: np.ndarray, generator: np.random.Generator) -> _Lines:
    """A random variation on each of the laws `parents`, in which an unusual symbol hands its slopes to any other."""
    tilts = table.slopes(parents)
    tilts -= np.median(tilts, axis=-1, keepdims=True)  # most symbols are not unusual
    count, _, symbols = tilts.shape
    moved = ((np.sqrt(table.expected(tilts)) - np.sqrt(table.base)) ** 2).sum(axis=1)
    giver = np.argmax(moved / generator.exponential(size=moved.shape), axis=1)  # in proportion to `moved`
    taker = generator.choice(np.arange(symbols), size=(count,))
    gives = (np.arange(symbols) == giver[:, None])[:, None]
    takes = (np.arange(symbols) == taker[:, None])[:, None]
    handed = takes * (gives * tilts).sum(axis=-1, keepdims=True)
    returned = gives * (takes * tilts).sum(axis=-1, keepdims=True)
    rest = np.where(takes, 0, np.where(gives, returned, tilts)) * generator.uniform(1, SLACK, (count, 1, 1))
    zero = np.zeros_like(tilts)
    choices = [  # how often, origin, direction
        (0.45, rest, handed),  # the two swap, and the taker goes as far as it must
        (0.10, rest, -handed),  # or as far the other way
        (0.15, zero, rest + handed),  # the two swap, and all symbols go as far as they must
        (0.05, zero, -tilts),  # all go the other way
        (0.15, np.where(takes, 0, tilts), handed),  # the taker joins the giver
        (0.10, zero, np.where(gives, 0, tilts)),  # the giver drops out
    ]
    chances, origins, directions = map(np.array, zip(*choices, strict=True))
    chosen = generator.choice(len(choices), count, p=chances), np.arange(count)
    return _Lines(origins[chosen], directions[chosen], parents)


def _heights_of(tail: Tail, table: _Table, counts: np.ndarray) -> np.ndarray:
    """The height of the tail's statistic at tables of `counts` [tables, rows, symbols]."""
    cells = np.moveaxis(table.cells(counts), 0, -1)
    return tail.heights(cells, tail.target.log_excess(cells))


def _heights(tail: Tail, table: _Table, tilts: np.ndarray) -> np.ndarray:
    """The height at each tilt's mean counts, rounded."""
    return _heights_of(tail, table, table.rounded(table.expected(tilts)))


def _gradients(tail: Tail, table: _Table, directions: np.ndarray) -> np.ndarray:
    """The distinct directions in which the statistic rises fastest, a little way along each of `directions`.

    At a mode the slopes are in proportion to the gradient, so this finds symbols that the statistic adds together.
    """
    size = table.base.size
    directions = directions[thinned(np.arange(len(directions)), PROBES // size**2)]
    deviations = np.sqrt((directions**2 * table.base).sum(axis=(1, 2), keepdims=True))
    starts = table.rounded(table.expected(directions * NUDGE / np.maximum(deviations, 1)))
    # Each entry that can be raised takes one count from the largest in its row.
    entries = np.eye(size, dtype=np.int64).reshape(size, *table.base.shape) * (table.base > 0)
    largest = np.eye(table.base.shape[1], dtype=np.int64)[starts.argmax(axis=-1)]
    moved = starts[:, None] + entries - largest[:, None] * entries.sum(axis=-1, keepdims=True)
    after = _heights_of(tail, table, moved.reshape(-1, *table.base.shape)).reshape(starts.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        rises = np.nan_to_num(after - _heights_of(tail, table, starts)[:, None, None], posinf=0, neginf=0)
    scales = np.abs(rises).max(axis=(1, 2), keepdims=True)
    sloped = scales.ravel() > 0
    return np.unique(np.round(rises[sloped] / scales[sloped], 2), axis=0)


def _laws(table: _Table, tilts: np.ndarray) -> np.ndarray:
    """The laws [tilts, groups, columns] with these slopes. A count lowered until it rounds to 0 is made rare."""
    target = table.target
    expected = table.expected(tilts)
    means = table.cells(expected)
    emptied = (table.cells(table.rounded(expected)) == 0) & (means < target.laws * target.sizes[:, None] / 2)
    return lawful(target, np.where(emptied, 0, means), ABSENT)


def _entries(tail: Tail, table: _Table, lines: _Lines, aims: np.ndarray) -> Candidates:
    """The law at which each line first reaches its height in `aims`, for the lines that do."""
    if not len(aims):
        return Candidates(lines.parents, aims, lines.parents)
    log_distances = np.zeros(len(aims))
    nearest = np.full(len(aims), np.inf)
    for step in BISECTIONS:
        distances = np.exp(log_distances)
        reached = _heights(tail, table, lines.origins + distances[:, None, None] * lines.directions) >= aims
        nearest[reached] = distances[reached]
        log_distances += np.where(reached, -step, step)
    found = nearest < np.inf
    tilts = lines.origins[found] + nearest[found, None, None] * lines.directions[found]
    return Candidates(_laws(table, tilts), aims[found], lines.parents[found])


def directions_for(tail: Tail) -> np.ndarray:
    """Slopes for each symbol towards its face and its vertex, for the gradients there, and for each run."""
    table = _table_of(tail.target)
    singles = _directions(table, np.eye(table.base.shape[1]))
    return np.concatenate([singles, _gradients(tail, table, singles), _directions(table, _runs(table))])


def systematic(tail: Tail, directions: np.ndarray, aims: np.ndarray) -> Candidates:
    """The candidates on the lines from the base law in all these `directions`, for each of `aims`."""
    table = _table_of(tail.target)
    pairs = np.arange(len(aims) * len(directions))
    found = []
    for batch in np.array_split(pairs, 1 + len(pairs) * table.base.size // ROOM):
        aim, line = np.divmod(batch, len(directions))
        found.append(_entries(tail, table, _from_base(tail.target, directions[line]), aims[aim]))
    return joined(*found)


def varied(tail: Tail, parents: np.ndarray, aims: np.ndarray, generator: np.random.Generator) -> Candidates:
    """A random variation on each of the laws `parents`, where it can reach its height in `aims`."""
    table = _table_of(tail.target)
    return _entries(tail, table, _variations(table, parents, generator), aims)


def pruned(tail: Tail, aims: np.ndarray, generator: np.random.Generator) -> Candidates:
    """For each of `aims`, a random set of symbols that is enough to reach it, and has none to spare.

    A large set is pushed to the edge of the simplex. Then each symbol is let go, unless that leaves the tail. This
    needs no gradient, so it finds groups of symbols that count only when all of them are absent.
    """
    table = _table_of(tail.target)
    symbols = table.base.shape[1]
    aims = aims[thinned(np.arange(len(aims)), PROBES // (symbols * table.base.size))]
    sets = generator.random((len(aims), 1, symbols)) < np.sqrt(generator.random((len(aims), 1, 1)))
    directions = generator.choice(_patterns(table), len(aims))[..., None] * sets
    once = generator.random((len(aims), 1, 1)) < SINGLETONS
    inside = _heights(tail, table, _ends(table, directions, once)) >= aims
    directions = directions[inside]
    once = once[inside]
    aims = aims[inside]
    if len(aims):
        # Common symbols cost most to move, so they tend to be let go first.
        noise = generator.normal(size=(len(aims), symbols)) * generator.random((len(aims), 1))
        for symbol in np.argsort(-table.base.sum(axis=0) * np.exp(noise), axis=1, kind="stable").T:
            fewer = directions * (np.arange(symbols) != symbol[:, None, None])
            inside = _heights(tail, table, _ends(table, fewer, once)) >= aims
            directions[inside] = fewer[inside]
    directions = np.where(once, _ends(table, directions, once), directions)
    return _entries(tail, table, _from_base(tail.target, directions), aims)


def _ends(table: _Table, directions: np.ndarray, once: np.ndarray) -> np.ndarray:
    """Slopes far along `directions`, or where `once` is true, at which each lowered symbol is expected once."""
    lowered = (directions < 0) & (table.base > 1)
    before = (table.base * ~lowered).sum(axis=-1, keepdims=True)
    after = table.totals[:, None] - lowered.sum(axis=-1, keepdims=True)
    growth = np.maximum(after, 1) / np.maximum(before, 1)  # of the other symbols, whose slopes stay 0
    return np.where(once, -np.log(np.where(lowered, table.base * growth, 1)), FAR * np.sign(directions))


def faces(tail: Tail) -> Candidates:
    """Each symbol on its face or at its vertex, where a statistic may jump, aimed at the height that it has there."""
    table = _table_of(tail.target)
    tilts = FAR * np.sign(_directions(table, np.eye(table.base.shape[1])))
    return Candidates(_laws(table, tilts), _heights(tail, table, tilts), _bases(tail.target, len(tilts)))


def _from_base(target: Target, directions: np.ndarray) -> _Lines:
    return _Lines(np.zeros_like(directions), directions, _bases(target, len(directions)))


def _bases(target: Target, count: int) -> np.ndarray:
    return np.broadcast_to(target.laws, (count, *target.laws.shape))
