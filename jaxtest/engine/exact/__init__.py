"""Error probabilities by summing over every type.

`walks` steps through the types of multinomial samples, which `units` shares among lanes. `passes` tallies their values,
one by one in a `listing` or else in bins. `tables` sums over the tables of permutation tests. `listed` stands in for
`walks` where a sample is a Markov chain.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jaxtest.checks import MAX_TRIALS, as_count, as_levels
from jaxtest.engine import devices
from jaxtest.engine.distributions import Distributions
from jaxtest.engine.exact.passes import Enumeration
from jaxtest.engine.exact.walks import Types
from jaxtest.engine.job import Job
from jaxtest.engine.sums.summed import Summed
from jaxtest.engine.sums.tilts import tilters_of
from jaxtest.engine.tracing.bound import Bound
from jaxtest.estimates import scientific
from jaxtest.model import Model

COUNTS_PER_TYPE = 64  # a type with more counts than this is charged to the budget as several
MOST_WRITTEN_OUT = 10**10  # a message gives a larger count as a power of ten


@dataclass(frozen=True)
class Exact:
    """Sum the multinomial probabilities of all types of the samples that a statistic names::

        false alarm = Σ P0(x) P0(train0) P1(train1) 1{statistic ≥ threshold}

    and likewise for the miss. A sample of size n has C(n + |A| - 1, n) types (thesis, section 2.2). The sums
    are kept as logs, so `log_value` is right far below 1e-308. Up to about two million distinct values, the
    curve has a point for each and the AUC is exact. Past that it has some thousands of points, each still
    exact, and the AUC's `low` and `high` bracket it.

    Past the budget, a statistic that is a sum over symbols may still be in reach. Its errors then come as sure brackets
    within 0.1%, at the thresholds and levels that you give, or else at a few dozen points.

    Args:
        budget: the most types to enumerate for one statistic; more is refused before any work. A type of more
            than 64 counts, over all its samples, is charged in proportion.
        levels: the false alarms at which the curve will be read. It then has a point for every value near each,
            at the cost of a second pass. At any other level, such a curve's miss comes as a bracket.

    Raises:
        ValueError: if a setting is out of range.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Problem([0.5, 0.5], [0.1, 0.9], n=10)
        >>> result = jt.evaluate(problem, {"ones": lambda x: x[1]}, jt.Exact(), thresholds=[10])["ones"]
        >>> round(1 / float(result.false_alarm[0]))
        1024
    """

    budget: int = 10**9
    _: KW_ONLY
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            budget=as_count("budget", self.budget, least=1, limit=MAX_TRIALS),
            levels=as_levels(self.levels),
        )

    @property
    def follows_thresholds(self) -> bool:
        """A sum is the same wherever else it is read."""
        return False

    def check(self, model: Model, statistics: Mapping[str, Bound]) -> None:
        """Raise ValueError if a statistic needs more than the budget, even as a sum over symbols."""
        for name, bound in statistics.items():
            if refusal := self.refusal_to_enumerate(model, name, bound):
                with devices.settings():
                    tilters = tilters_of(model, bound)
                    if not (tilters and Summed(tilters, self.budget).reaches_the_middle()):
                        raise refusal

    def refusal_to_enumerate(self, model: Model, name: str, statistic: Bound) -> ValueError | None:
        """Why the statistic cannot be enumerated, if it cannot."""
        log_count = Types(model, statistic.samples).log_count
        try:
            self.charge(f"statistic {name!r}", log_count, statistic.width)
        except ValueError as refusal:
            return refusal
        return None

    def charge(self, subject: str, log_count: float, width: int) -> None:
        """Refuse exp(`log_count`) types of `width` counts each if they are over the budget."""
        log_work = log_count + math.log(max(width / COUNTS_PER_TYPE, 1))
        if log_work > math.log(self.budget + 0.5):
            work = f" of {width:,} counts, the work of {_written(log_work)}" if log_work > log_count else ""
            raise ValueError(
                f"Exact would enumerate {_written(log_count)} types{work} for {subject}, and the limit is "
                f"budget={self.budget:,}. Use MonteCarlo, or RareEvent for small probabilities, or raise the budget"
            )

    def run(self, job: Job) -> Mapping[str, Distributions]:
        """The distributions of each of the job's statistics."""
        sums: dict[str, Any] = {}
        for index, (name, bound) in enumerate(job.statistics.items()):
            if refusal := self.refusal_to_enumerate(job.model, name, bound):
                span = index / len(job.statistics), (index + 1) / len(job.statistics)
                tilters = tilters_of(job.model, bound) if job.whole_curve else None  # a p-value has tried that
                sums[name] = tilters and Summed(tilters, self.budget).distributions(job, self.levels, span)
                if not sums[name]:
                    raise refusal
        return {
            name: sums.get(name) or Enumeration(job, bound, index, self.levels).distributions()
            for index, (name, bound) in enumerate(job.statistics.items())
        }


def _written(log_count: float) -> str:
    """A count as text, from its log."""
    return f"{math.exp(log_count):,.0f}" if log_count < math.log(MOST_WRITTEN_OUT) else scientific(log_count, 2)
