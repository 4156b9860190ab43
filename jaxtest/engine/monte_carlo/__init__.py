"""Plain simulation.

`trials` draws blocks of counts and scores them, with the kernels in `blocks`. `simulation` takes a first stretch of
trials as a pilot, from which `thresholds` chooses cuts, and streams the rest through a `tally`. On an
accelerator that is a `histogram` between `edges`. `pairing` goes through the trials again to compare statistics.
`precision` plans the trials for a width.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np

from jaxtest.checks import MAX_TRIALS, as_count, as_levels, as_probability
from jaxtest.engine import curves
from jaxtest.engine.distributions import Distributions
from jaxtest.engine.job import Job
from jaxtest.engine.monte_carlo.precision import LEVEL_MARGIN, Precision
from jaxtest.engine.monte_carlo.simulation import Run
from jaxtest.engine.tracing.bound import Bound
from jaxtest.estimates import Estimate
from jaxtest.model import Model

LEAST_GROWTH, MOST_GROWTH = 2, 16  # of a run whose interval at a level came out too wide


@dataclass(frozen=True)
class MonteCarlo:
    """Simulate trials under each hypothesis. Errors come with Clopper-Pearson intervals.

    All statistics are scored on the same trials, and the hypotheses share each trial's training data.

    Args:
        trials: how many under each hypothesis, or with a `width` the most.
        seed: any non-negative integer. It gives the same result whatever the number of threads or devices.
        confidence: of each interval.
        width: run as long as it takes for the intervals of both errors to be this narrow: at the `levels`, or else at
            the thresholds given to `evaluate`, or else everywhere. Separate, shorter runs plan that length. If an
            interval at a level still comes out too wide, the run is made longer.
        relative: whether `width` is a fraction of the error itself.
        levels: the false alarms at which `width` applies.

    Raises:
        ValueError: if a setting is out of range.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.5, 0.5], [0.1, 0.9], n=10)
        >>> result = jt.evaluate(problem, {"ones": lambda x: x[1]}, jt.MonteCarlo(10**5), thresholds=8)["ones"]
        >>> print(f"{result.miss[0]:.2f}")
        0.07
    """

    trials: int
    seed: int = 0
    _: KW_ONLY
    confidence: float = 0.95
    width: float | None = None
    relative: bool = False
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            trials=as_count("trials", self.trials, least=1, limit=MAX_TRIALS),
            seed=as_count("seed", self.seed, least=0, limit=math.inf),
            confidence=as_probability("confidence", self.confidence),
            width=None if self.width is None else as_probability("width", self.width),
            levels=as_levels(self.levels),
        )
        if self.width is None and (self.relative or self.levels):
            raise ValueError("relative and levels say where a width applies, so they need a width")

    @property
    def follows_thresholds(self) -> bool:
        """Only a width makes the trials depend on them."""
        return self.width is not None

    def check(self, model: Model, statistics: Mapping[str, Bound]) -> None:
        """Every source can be simulated."""

    def run(self, job: Job) -> Mapping[str, Distributions]:
        """The distributions of each of the job's statistics."""
        if self.width is None:
            return self._simulate(job, self.trials)
        levels = self.levels if job.whole_curve else ()
        precision = Precision(self.width, self.relative, self.confidence, at_levels=bool(levels))

        def planning_run(count: int, stage: str) -> list[Estimate]:
            run = Run(job, count, (self.seed, stage), self.confidence)
            return _errors(job, levels, run.distributions(stage, (0.0, 0.0)))

        count = precision.planned(planning_run, self.trials)
        found = self._simulate(job, count)
        # Where a level lies close to a step of the false alarm, no shorter run shows how long its interval stays wide.
        while levels and count < self.trials and (excess := precision.excess(_errors(job, levels, found))) > 1:
            growth = np.clip(LEVEL_MARGIN * excess**2, LEAST_GROWTH, MOST_GROWTH)
            count = math.ceil(min(count * growth, self.trials))
            found = self._simulate(job, count, stage=f"longer{count}")
        return found

    def _simulate(self, job: Job, count: int, stage: str = "run") -> Mapping[str, Distributions]:
        return self.first(job, count).distributions(stage, (0.0, 1.0))

    def first(self, job: Job, count: int) -> Run:
        """The first `count` of the trials that results are reported from."""
        return Run(job, count, (self.seed, "run"), self.confidence)


def _errors(job: Job, levels: tuple[float, ...], found: Mapping[str, Distributions]) -> list[Estimate]:
    """The errors that a width applies to."""
    errors = []
    for distributions in found.values():
        null, *others = distributions
        if not levels:
            errors += [null.at_least(job.thresholds), *(each.below(job.thresholds) for each in others)]
            continue
        result = curves.result(job.model, distributions, curves.Given.of(None))
        if not all(map(result.resolves, levels)):
            return [Estimate.from_values(0, 0, np.inf)]  # nothing is known there yet
        for point in map(result.at_false_alarm, levels):
            errors += [point.false_alarm, point.miss] if others else [point.false_alarm]
    return errors
