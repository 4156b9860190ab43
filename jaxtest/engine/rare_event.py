"""Small error probabilities by adaptive importance sampling."""

import dataclasses
import warnings
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from jaxtest.checks import MAX_TRIALS, as_count, as_probability
from jaxtest.engine import pilot
from jaxtest.engine.binding import Bound
from jaxtest.engine.devices import kernel
from jaxtest.engine.intervals import POWERS, Side, falling_tail
from jaxtest.engine.job import Job
from jaxtest.engine.proposals import Proposal, draw
from jaxtest.engine.scoring import lanes_for
from jaxtest.engine.targets import Hypothesis, Target
from jaxtest.engine.thresholds import cut, spread_of
from jaxtest.engine.weighted import Grid, Summary, Tally, merge, moments
from jaxtest.results import Curve, Estimate, Result

BINS = 2**12
BLOCKS = 8  # in one unit of work
PROMISED = np.log(1e-100)  # a whole curve warns of untrusted points only above this


class RareEventWarning(RuntimeWarning):
    """`RareEvent` had too few effective trials for an estimate, and gave it a wide interval."""


@dataclasses.dataclass(frozen=True)
class RareEvent:
    """Estimate errors far too small to simulate, by drawing from a proposal q and weighting by w = p / q.

        false alarm ≈ Σ w 1{statistic ≥ threshold} / Σ w

    and likewise for the miss. For each hypothesis a pilot of about as many draws again fits q, a mixture of
    tilted multinomials and Dirichlet-multinomials, to the given thresholds or else to the whole curve down to
    1e-100. It needs nothing but the statistic's values (the cross-entropy method; Rubinstein and Kroese, 2004).

    Where a tail has under 100 effective trials, (Σw)² / Σw², or rests on a few heavy weights, a
    `RareEventWarning` says so and the interval widens to bounds that do not rely on the fit.

    Args:
        trials: weighted draws under each hypothesis.
        seed: any non-negative integer.
        confidence: of each interval.

    >>> import jaxtest as jt
    >>> problem = jt.Problem([0.5, 0.5], [0.1, 0.9], n=100)
    >>> result = jt.evaluate(problem, {"ones": lambda x: x[1]}, jt.RareEvent(50_000), thresholds=[100])["ones"]
    >>> round(float(result.false_alarm.log_value[0] / np.log(2)))
    -100
    """

    trials: int
    seed: int = 0
    confidence: float = dataclasses.field(default=0.95, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "trials", as_count("trials", self.trials, least=1, limit=MAX_TRIALS))
        object.__setattr__(self, "seed", as_count("seed", self.seed, least=0, limit=np.inf))
        object.__setattr__(self, "confidence", as_probability("confidence", self.confidence))

    def run(self, job: Job) -> dict[str, Result]:
        """One result for each statistic of the job."""
        return {name: self._result(job, bound, index) for index, (name, bound) in enumerate(job.statistics.items())}

    def upper_tail(self, job: Job, target: Target) -> Estimate:
        """The probability under `target` that its statistic reaches the job's one threshold."""
        tally, _, spread = self._simulate(job, [target], 0)
        _, index, reported = tally.points(job.thresholds, spread)
        below, above = (Side(*sums[:, index]) for sums in tally.tails())
        estimate = falling_tail(above, below, self.confidence)[reported]
        _warn(target.bound, "p-value", estimate, ~above.trusted()[reported] & (estimate.value < 0.5))
        return estimate[0]

    def _result(self, job: Job, bound: Bound, stage: int) -> Result:
        targets = [Hypothesis(bound, job.problem, hypothesis) for hypothesis in (0, 1)]
        tally, summary, spread = self._simulate(job, targets, stage)
        thresholds, index, reported = tally.points(job.thresholds, spread)
        below, above = (sums[:, index] for sums in tally.tails())
        errors, backwards = [], slice(None, None, -1)
        for name, tail, rest, order in (
            ("false alarm", above[0::2], below[0::2], slice(None)),
            ("miss", below[1::2], above[1::2], backwards),
        ):
            estimate = falling_tail(Side(*tail[:, order]), Side(*rest[:, order]), self.confidence)[order]
            doubtful = ~Side(*tail).trusted() & (thresholds > -np.inf)
            shown = estimate.log_value > PROMISED if reported is None else np.isin(np.arange(len(index)), reported)
            _warn(bound, name, estimate, doubtful & shown)
            # At -inf the rule always decides 1.
            logs = (estimate.log_low, estimate.log_high)
            errors.append(
                Estimate.from_logs(estimate.log_value, *(np.append(estimate.log_value[0], end[1:]) for end in logs))
            )
        curve, auc = Curve(thresholds, *errors), _auc(tally, spread, self.confidence)
        return Result(job.problem, "rare_event", self.trials, curve, reported, auc, moments(tally, summary))

    def _simulate(self, job: Job, targets: Sequence[Target], stage: int) -> tuple[Tally, Summary, float]:
        """Weights for the first target's upper tail and the second's lower: kinds are [power, target], flattened."""
        typical = [_typical(target, (self.seed, "typical", index)) for index, target in enumerate(targets)]
        spread = spread_of(typical[0], typical[-1])
        cuts = np.zeros(0) if job.thresholds is None else np.unique(cut(job.thresholds, spread))
        goals = cuts[cuts > -np.inf]
        tails = [pilot.Tail(targets[0], 1, goals), pilot.Tail(targets[-1], -1, np.nextafter(-goals, np.inf))]
        fits = job.map(len(targets), lambda index: pilot.fit(tails[index], (self.seed, "pilot", index), self.trials))
        grid = Grid.fit([*typical, *(values for _, values in fits)], cuts, BINS)
        size = BLOCKS * lanes_for(targets[0].laws.size)

        def work(unit: int) -> tuple[Tally, Summary]:
            trials = min(size, self.trials - unit * size)
            tallies, summaries = zip(
                *(_weigh(fit[0], (self.seed, index, unit), trials, size, grid) for index, fit in enumerate(fits)),
                strict=True,
            )
            lows, highs, masses = (np.stack(field, axis=-2) for field in zip(*tallies, strict=True))
            tally = Tally(lows.min(axis=0), highs.max(axis=0), masses.reshape(-1, masses.shape[-1]))
            return tally, Summary(*map(np.stack, zip(*summaries, strict=True)))

        empty = Tally.empty(len(POWERS) * len(targets), BINS + len(grid.cuts)), Summary.empty(len(targets))
        span = (stage + 0.5) / len(job.statistics), (stage + 1) / len(job.statistics)
        tally, summary = job.fold(f"weights{stage}", -(-self.trials // size), work, merge, empty, span)
        return tally.occupied(), summary, spread


def _typical(target: Target, seed: tuple[int | str, ...]) -> np.ndarray:
    """Sorted values of the statistic under the base law, which set the tolerance for ties and shape the bins."""
    centres = np.broadcast_to(target.laws[..., None], (*target.laws.shape, lanes_for(target.laws.size)))
    cells = draw(seed, centres, np.array(np.inf), target.sizes[:, None])
    log_excess = target.log_excess(cells)
    return np.sort(target.values(cells, log_excess)[log_excess > -np.inf])


@kernel
def _tally(values: Array, log_weights: Array, grid: Grid) -> tuple[Tally, Summary]:
    powers = jnp.stack([power * log_weights for power in POWERS])
    return Tally.of(values, powers, grid.locate(values, BINS), BINS + len(grid.cuts)), Summary.of(values, log_weights)


def _weigh(
    proposal: Proposal, seed: tuple[int | str, ...], trials: int, size: int, grid: Grid
) -> tuple[Tally, Summary]:
    cells, log_excess = proposal.sample(seed, trials)
    values, log_weights = proposal.target.values(cells, log_excess), log_excess - proposal.log_mixture(cells)
    padding = (0, size - trials)
    return _tally(np.pad(values, padding), np.pad(log_weights, padding, constant_values=-np.inf), grid)


def _auc(tally: Tally, spread: float, confidence: float) -> Estimate:
    """The bins' bracket, widened by the delta method and by the heaviest weight, for overlap that no draw met."""
    low, high = tally.auc(spread)
    auc, (null, alternative) = (low + high) / 2, tally.probabilities()
    # A draw's influence is the share of the other hypothesis's draws that it is rightly ordered with.
    influence = np.stack([1 - np.cumsum(alternative) + alternative / 2, np.cumsum(null) - null / 2]) - auc
    log_sums = np.logaddexp.reduce(tally.log_mass[:2], axis=1)
    variance = (np.exp(tally.log_mass[2:4] - 2 * log_sums[:, None]) * influence**2).sum()
    z, heaviest = ndtri((1 + confidence) / 2), np.exp(-log_sums.min()) / pilot.BASE_SHARE
    reach = z * np.sqrt(variance) + z**2 * heaviest
    return Estimate.from_values(auc, max(low - reach, 0.0), min(high + reach, 1.0))


def _warn(bound: Bound, error: str, estimate: Estimate, doubtful: np.ndarray) -> None:
    if doubtful.any():
        bound10 = estimate.log_high[doubtful].max() / np.log(10)
        warnings.warn(
            f"the effective sample size is too small for the {error} of statistic {bound.name!r} at {doubtful.sum()} "
            f"threshold(s), where it may be anything up to {10 ** (bound10 % 1):.1f}e{bound10 // 1:.0f}. Those "
            "intervals are wide: use more trials, give fewer thresholds, or use Exact",
            RareEventWarning,
            stacklevel=2,
        )
