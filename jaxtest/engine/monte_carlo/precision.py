"""How many trials make some intervals as narrow as a user asks."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxtest.estimates import Estimate

FIRST_PLAN = 2**12  # trials in the first planning run
PLAN_GROWTH = 4  # from each planning run to the next
PLAN_SHARE = 8  # planning ends when the next run would be more than one part in this many of what seems needed
PLAN_DEVIATIONS = 4  # a planning run's error is taken to be this far to the costly side
MARGIN = 1.05  # on the trials that an interval seems to need
LEVEL_MARGIN = 1.3  # and that of a level, whose width is itself a noisy figure

type PlanningRun = Callable[[int, str], Sequence[Estimate]]  # trials and a name for their stream -> the errors


class Precision(NamedTuple):
    """The settings of a `MonteCarlo` that has a `width`. That applies `at_levels`, or else at fixed thresholds."""

    width: float
    relative: bool
    confidence: float
    at_levels: bool = False

    def excess(self, errors: Sequence[Estimate]) -> float:
        """How many times too wide the widest of these single intervals is."""
        with np.errstate(divide="ignore"):
            widths = [(error.high - error.low) / (error.value if self.relative else 1) for error in errors]
        return max(widths) / self.width

    def needed(self, errors: np.ndarray) -> float:
        """The trials T for errors p of these sizes: an interval is at most 2z √(p(1 - p)/T) + z²/T wide."""
        z = NormalDist().inv_cdf((1 + self.confidence) / 2)
        goal = self.width * errors if self.relative else self.width
        normal = z * np.sqrt(errors * (1 - errors))
        with np.errstate(divide="ignore", invalid="ignore"):
            roots = (normal + np.sqrt(normal**2 + goal * (z * z))) / goal
        return np.nan_to_num(roots**2, nan=np.inf).max()

    def planned(self, run: PlanningRun, most_trials: int) -> int:
        """The trials to run, judged from runs whose own trials are then put aside."""
        count = FIRST_PLAN
        needed = math.inf if self.relative or self.at_levels else self.needed(np.array(0.5))
        while PLAN_SHARE * count < min(needed, most_trials):
            errors = run(count, f"plan{count}")
            values = np.concatenate([np.ravel(error.value) for error in errors])
            slack = PLAN_DEVIATIONS * (np.sqrt(values * (1 - values) / count) + 2 / count)
            low = (values - slack).clip(min=0)
            high = (values + slack).clip(max=1)
            needed = MARGIN * self.needed(low if self.relative else np.clip(0.5, low, high))
            if self.at_levels:  # the threshold scatters too, and that part of the width also falls as 1 / √trials
                needed = max(needed, LEVEL_MARGIN * count * self.excess(errors) ** 2)
            count *= PLAN_GROWTH
        return math.ceil(min(needed, most_trials))
