"""Choosing the tilts, or *rungs*, from which a sampled curve is made. Each serves the heights near its aim."""

import math
from collections.abc import Iterator

import numpy as np

from jaxtest.engine.sums.tilts import Tilt, Tilter

SPACING = 2  # deviations from one rung of a whole curve to the next
SHARED = 1  # deviations within which goals share a rung
DEEPEST = math.log(1e-100)  # that a whole curve reaches
LEAST_GAIN = 0.5  # nats by which a rung must be deeper than the one before, to be worth draws
HURRY = 4  # the factor by which steps grow while they gain less
MOST_TRIES = 48  # tilts that are fitted on the way
LEVEL_STEPS = 3  # of the secant method, towards the height at which a tail is at a level


def at_goals(tilter: Tilter, sign: int, goals: np.ndarray) -> list[Tilt]:
    """Rungs for the ascending heights `goals`."""
    rungs: list[Tilt] = []
    while len(goals):
        rung = tilter.tilt(sign, goals[0], goals[0], rungs[-1] if rungs else None)
        served = goals.searchsorted(goals[0] + SHARED * rung.deviation, "right")
        rungs.append(rung if served == 1 else tilter.tilt(sign, goals[0], goals[served - 1], rung))
        if rung.log_bound < rung.terms.log_outside:
            break  # the rest lie further out than any table goes
        goals = goals[served:]
    return rungs


def outwards(tilter: Tilter, sign: int, start: float, step: float, deepest: float = DEEPEST) -> Iterator[Tilt]:
    """Rungs from the height `start` on, the first of which is `step` further, until their log tail is `deepest`."""
    last = None
    for _ in range(MOST_TRIES):
        rung = tilter.tilt(sign, start + step, start + 2 * step, last)
        if rung.log_bound < rung.terms.log_outside:
            return  # past the end of the tail
        if last is not None and rung.log_tail > last.log_tail - LEAST_GAIN:
            step *= HURRY
            continue
        yield rung
        if rung.log_tail < deepest:
            return
        start = rung.aim
        step = SPACING * rung.deviation or step
        last = rung


def at_level(tilter: Tilter, start: float, step: float, level: float) -> np.ndarray:
    """Heights about that at which the upper tail is roughly `level`."""
    log_level = math.log(level)
    before, after = [None, None, *outwards(tilter, 1, start, step, log_level)][-2:]
    if after is None:
        return np.zeros(0)
    known = [(start, math.log(0.5)) if before is None else (before.aim, before.log_tail), (after.aim, after.log_tail)]
    for _ in range(LEVEL_STEPS):
        aims, log_tails = np.array(sorted(known, reverse=True)).T
        aim = np.interp(log_level, np.maximum.accumulate(log_tails), aims)
        after = tilter.tilt(1, aim, aim, after)
        known.append((aim, after.log_tail))
    return after.aim + np.array([-SHARED, SHARED]) * after.deviation / 4
