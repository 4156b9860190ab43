"""Looking for the worst law by simulation, where there are too many types to enumerate.

The search tries laws of many shapes, and then random changes to the best. It may miss the worst, and its scores are
biased by the choice among them, so a law that it finds has to be measured again on fresh trials.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxtest.engine.monte_carlo import MonteCarlo
from jaxtest.engine.rare_event import RareEvent, RareEventWarning
from jaxtest.engine.worst.alternatives import Alternatives

type Sampled = MonteCarlo | RareEvent
type Score = Callable[[np.ndarray, Sampled], float]  # how bad a law looks to a method

FIRST_SHARE, SECOND_SHARE = 32, 4  # each law gets one part in so many of the method's trials, and each leader
FEWEST_TRIALS = 2**12
LEADERS, FINALISTS = 6, 2
MEAN_COUNTS = 0.5, 1, 1.5, 2, 3, 5  # of a rare symbol in the shorter sample, where χ² limits are furthest off
CONCENTRATIONS = 0.2, 1, 5  # of the Dirichlet laws that are tried, two of each
SET_SIZES = 6  # how many numbers of symbols are tried, from one to all
STEPS = 0.6, 0.4, 0.25, 0.15  # standard deviations of the changes to a law's logs, round by round
CHANGES = 4  # in each round
MOST_SINGLED_OUT = 8  # symbols that are each made rare and common, on the way out from p0


def reseeded(method: Sampled, stage: int, share: int = 1) -> Sampled:
    """The method with trials of its own for that stage, and only one part in `share` of them."""
    trials = min(max(method.trials // share, FEWEST_TRIALS), method.trials)
    seed = int(np.random.SeedSequence([method.seed, stage]).generate_state(1)[0])
    return dataclasses.replace(method, trials=trials, seed=seed)


def _set_sizes(most: int) -> list[int]:
    return np.unique(np.geomspace(1, most, SET_SIZES).round()).astype(int).tolist()


def _anywhere(symbols: int, generator: np.random.Generator) -> list[np.ndarray]:
    return [generator.dirichlet(np.full(symbols, each)) for each in 2 * CONCENTRATIONS]


def shared_laws(symbols: int, shorter: int, seed: int) -> Iterator[np.ndarray]:
    """Laws at which a false alarm may peak, if the `shorter` sample has that size."""
    generator = np.random.default_rng(seed)
    places = np.arange(symbols)
    flat_sizes = {*_set_sizes(symbols), *(min(max(round(shorter / mean), 1), symbols) for mean in MEAN_COUNTS)}
    shapes = [(places < size) / size for size in sorted(flat_sizes)]
    for mean in MEAN_COUNTS:
        for rare in sorted({1, symbols // 2, symbols - 1}):
            if rare * mean < shorter:
                shapes.append(np.where(places < rare, mean / shorter, (1 - rare * mean / shorter) / (symbols - rare)))
    # A statistic may tell symbols apart, so the shapes take turns at facing either way.
    yield from (shape[::-1] if index % 2 else shape for index, shape in enumerate(shapes))
    yield from _anywhere(symbols, generator)


def rescaled(law: np.ndarray, growth: float) -> np.ndarray:
    """The law whose rare symbols keep their mean counts when the samples grow by that factor."""
    weights = np.where(law < law.mean() / 2, law / growth, law)
    return weights / weights.sum()


def alternative_laws(among: Alternatives, seed: int) -> Iterator[np.ndarray]:
    """Alternatives at which a miss may peak: on the way out from p0 towards some symbols, or away from them."""
    generator = np.random.default_rng(seed)
    p0 = among.p0
    rank = p0.argsort().argsort()
    singles = np.unique(np.linspace(0, len(p0) - 1, MOST_SINGLED_OUT).round())
    sets = [rank == place for place in singles] + [rank < size for size in _set_sizes(len(p0) - 1)[1:]]
    for chosen in sets:
        for weights in (p0 * chosen, p0 * ~chosen):
            if weights.any():
                yield among.near(weights / weights.sum())[-1]
    for law in [among.farthest, *_anywhere(len(p0), generator)]:
        yield from among.near(law)


def _changed(law: np.ndarray, step: float, generator: np.random.Generator, kind: int) -> np.ndarray:
    """A law like this one: with two symbols swapped, with each changed on its own, or with all rare ones scaled."""
    if kind == 0:
        weights = law.copy()
        first, second = law.argmax(), generator.integers(len(law))
        weights[[first, second]] = law[[second, first]]
    elif kind == 1:
        weights = law * np.exp(step * generator.normal(size=len(law)))
    else:
        weights = law * np.exp(step * generator.normal() * (law < law.mean()))
    return weights / weights.sum()


def finalists(
    score: Score, starts: Sequence[np.ndarray], method: Sampled, among: Alternatives | None = None
) -> list[np.ndarray]:
    """The few laws with the highest scores that the search finds, the highest first."""
    generator = np.random.default_rng(method.seed)
    brief = reseeded(method, 1, FIRST_SHARE)
    scored: dict[bytes, tuple[float, np.ndarray]] = {}

    def leaders() -> list[np.ndarray]:
        return [law for _, law in sorted(scored.values(), key=lambda pair: -pair[0])[:LEADERS]]

    def add(laws: Sequence[np.ndarray]) -> None:
        for law in laws:
            if law.tobytes() not in scored:
                scored[law.tobytes()] = score(law, brief), law

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RareEventWarning)  # these intervals are not reported
        add(starts)
        for step in STEPS:
            for kind in range(CHANGES):
                law = _changed(leaders()[0], step, generator, kind)
                add(among.near(law) if among else [law])
        longer = reseeded(method, 2, SECOND_SHARE)
        return sorted(leaders(), key=lambda law: -score(law, longer))[:FINALISTS]
