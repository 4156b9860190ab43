"""Small error probabilities by adaptive importance sampling.

For each hypothesis's `targets`, the `pilot` fits one of the `proposals`. That mixes tilts that `search` finds with
fixed `components`, in tuned `shares`, and an `audit` of further `candidates` adds the tilts that it lacks. A proposal's
kernels are in `drawing`, `density` and `ladders`, with what they share in `kernels`. `simulation` does the run, whose
draws `weighing` scores and weighs, and `intervals` says how far to trust the weights.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np

from jaxtest.checks import MAX_TRIALS, as_count, as_levels, as_probability
from jaxtest.engine.distributions import Distributions
from jaxtest.engine.job import Job
from jaxtest.engine.rare_event.simulation import Simulation, Weighted
from jaxtest.engine.rare_event.targets import targets_of
from jaxtest.engine.sums.distribution import Tails
from jaxtest.engine.sums.sampled import Sampled
from jaxtest.engine.sums.tilts import tilters_of
from jaxtest.engine.tracing.bound import Bound
from jaxtest.estimates import scientific
from jaxtest.model import Model

FEWEST_TRIALS = 100
FEWEST_SUMMED = 16  # symbols, from which a sum takes its own route. On fewer the general one does as well.
MOST_SEARCHED = 40  # symbols, up to which the general route may still resolve what the one for sums does not

type Found = Sequence[Weighted | Tails]  # under each hypothesis


class RareEventWarning(RuntimeWarning):
    """`RareEvent` had too few effective trials for an estimate, and gave it a wide interval.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=RareEventWarning):
        ...     pass  # here a wide interval would raise
    """


@dataclass(frozen=True)
class RareEvent:
    """Estimate errors far too small to simulate, by drawing from a proposal q and weighting by w = p / q::

        false alarm ≈ Σ w 1{statistic ≥ threshold} / Σ w

    and likewise for the miss. For each hypothesis a pilot fits q, a mixture of tilted multinomials and
    Dirichlet-multinomials, to the given thresholds and `levels`, or else to the whole curve down to 1e-100. It needs
    nothing but the statistic's values (the cross-entropy method; Rubinstein and Kroese, 2004). An audit then draws from
    other tilts, to measure the part of the tail that q misses, and adds those that it needs.

    Where a tail has under 100 effective trials, (Σw)² / Σw², rests on a few heavy weights or on places that the
    pilot found only once, or still lacks a part that the audit found, its interval widens to bounds that do not
    rely on the fit. At a given threshold or level, a `RareEventWarning` says so too.

    A statistic that is a sum over 16 or more symbols needs no search. Each symbol is tilted on its own, and two halves
    of the alphabet are drawn apart and paired, which works on thousands of symbols.

    Args:
        trials: weighted draws under each hypothesis, 100 or more.
        seed: any non-negative integer.
        confidence: of each interval.
        levels: the false alarms at which the curve will be read, so that the draws can be spent there.

    Raises:
        ValueError: if a setting is out of range.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.5, 0.5], [0.1, 0.9], n=100)
        >>> result = jt.evaluate(problem, {"ones": lambda x: x[1]}, jt.RareEvent(50_000), thresholds=[100])["ones"]
        >>> round(float(result.false_alarm.log_value[0] / np.log(2)))
        -100
    """

    trials: int
    seed: int = 0
    _: KW_ONLY
    confidence: float = 0.95
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            trials=as_count("trials", self.trials, least=FEWEST_TRIALS, limit=MAX_TRIALS),
            seed=as_count("seed", self.seed, least=0, limit=np.inf),
            confidence=as_probability("confidence", self.confidence),
            levels=as_levels(self.levels),
        )

    @property
    def follows_thresholds(self) -> bool:
        """Its proposals are fitted to them."""
        return True

    def check(self, model: Model, statistics: Mapping[str, Bound]) -> None:
        """Raise ValueError if there is no proposal for a sample's source."""
        for bound in statistics.values():
            targets_of(model, bound)

    def run(self, job: Job) -> Mapping[str, Distributions]:
        """The distributions of each of the job's statistics."""
        self.check(job.model, job.statistics)
        levels = self.levels if job.whole_curve else ()
        found = {}
        for stage, name in enumerate(job.statistics):
            found[name] = self._distributions(job, stage, name, levels)
            _warn_where_wide(job, name, found[name], levels)
        return found

    def _distributions(self, job: Job, stage: int, name: str, levels: tuple[float, ...]) -> Found:
        """By the route for sums if it applies, unless that leaves more answers wide than the general one does."""
        bound = job.statistics[name]
        size = bound.program.shape[-1]
        routes: list[Found] = []
        if size >= FEWEST_SUMMED and (tilters := tilters_of(job.model, bound)):
            sampled = Sampled(job, tilters, self.trials, self.seed, levels)
            routes.append(sampled.distributions(f"pairs{stage}", job.span(stage), self.confidence))
        if not routes or (size <= MOST_SEARCHED and _count_wide(job, routes[0], levels)):
            simulation = Simulation(job, targets_of(job.model, bound), self.trials, self.seed, levels)
            routes.append(simulation.distributions(stage, self.confidence))
        return min(routes, key=lambda found: _count_wide(job, found, levels))


def _asked(job: Job, null: Weighted | Tails, levels: tuple[float, ...]) -> np.ndarray:
    """The places on the curve of the job's thresholds and of the `levels`."""
    thresholds = null.points.thresholds
    places = np.searchsorted(-null.at_least().log_value, -np.log(levels))
    places = np.append(places, thresholds.searchsorted(job.given))
    return np.intersect1d(places, range(1, len(thresholds)))  # at -inf nothing is in doubt


def _count_wide(job: Job, found: Found, levels: tuple[float, ...]) -> int:
    """How many of the errors that were asked for have wide intervals."""
    places = _asked(job, found[0], levels)
    return sum(int(each.is_wide(not hypothesis)[places].sum()) for hypothesis, each in enumerate(found))


def _warn_where_wide(job: Job, name: str, distributions: Found, levels: tuple[float, ...]) -> None:
    """Warns of each error that is not trusted at the job's thresholds or at the `levels`."""
    null, *others = distributions
    places = _asked(job, null, levels)
    subject = f"false alarm of statistic {name!r}" if job.whole_curve else "p-value"
    errors = [(subject, null.at_least(), null.is_wide(True))]
    errors += [(f"miss of statistic {name!r}", each.below(), each.is_wide(False)) for each in others]
    for subject, estimate, is_wide in errors:
        wide = places[is_wide[places]]
        if len(wide):
            warn_of_few_trials(f"{subject} at {len(wide)} of {len(places)} thresholds", estimate.log_high[wide].max())


def warn_of_few_trials(subject: str, log_high: float) -> None:
    """Warns that the intervals of a `subject` are wide, and reach up to exp(`log_high`)."""
    warnings.warn(
        f"the effective sample size is too small for the {subject}, where it may be anything up to "
        f"{scientific(log_high, 1)} and the interval is wide. Use more trials, fewer thresholds, or Exact",
        RareEventWarning,
        skip_file_prefixes=(f"{Path(__file__).parents[2]}{os.sep}",),  # so that it points at the user's call
    )
