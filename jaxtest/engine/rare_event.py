"""Small error probabilities by adaptive importance sampling."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
from jax import Array
from scipy.special import ndtri

from jaxtest.checks import MAX_TRIALS, as_count, as_probability
from jaxtest.engine import pilot
from jaxtest.engine.devices import kernel
from jaxtest.engine.intervals import KINDS, Side, audited_tails, falling_tail, kinds_of
from jaxtest.engine.job import Job
from jaxtest.engine.proposals import Seed, draw
from jaxtest.engine.scoring import lanes_for
from jaxtest.engine.search import Tail
from jaxtest.engine.targets import Hypothesis, Target
from jaxtest.engine.ties import Inputs, Ties
from jaxtest.engine.weighted import Bins, Grid, Running, Summary, Tally, merge, moments
from jaxtest.results import Curve, Estimate, Result

BINS = 2**12
BLOCKS = 8  # in one unit of work


class RareEventWarning(RuntimeWarning):
    """`RareEvent` had too few effective trials for an estimate, and gave it a wide interval."""


@dataclasses.dataclass(frozen=True)
class RareEvent:
    """Estimate errors far too small to simulate, by drawing from a proposal q and weighting by w = p / q.

        false alarm ≈ Σ w 1{statistic ≥ threshold} / Σ w

    and likewise for the miss. For each hypothesis a pilot of up to as many draws again fits q, a mixture of tilted
    multinomials and Dirichlet-multinomials, to the given thresholds and `levels`, or else to the whole curve down
    to 1e-100. It needs nothing but the statistic's values (the cross-entropy method; Rubinstein and Kroese, 2004).

    An audit then draws from other tilts, to measure the part of the tail that q misses, and adds those that it needs.

    Where a tail has under 100 effective trials, (Σw)² / Σw², rests on a few heavy weights or on places that the
    pilot found only once, or still lacks a part that the audit found, its interval widens to bounds that do not
    rely on the fit. At a given threshold or level, a `RareEventWarning` says so too.

    Args:
        trials: weighted draws under each hypothesis, 100 or more.
        seed: any non-negative integer.
        confidence: of each interval.
        levels: the false alarms at which the curve will be read, so that the draws can be spent there.

    >>> import jaxtest as jt
    >>> problem = jt.Problem([0.5, 0.5], [0.1, 0.9], n=100)
    >>> result = jt.evaluate(problem, {"ones": lambda x: x[1]}, jt.RareEvent(50_000), thresholds=[100])["ones"]
    >>> round(float(result.false_alarm.log_value[0] / np.log(2)))
    -100
    """

    trials: int
    seed: int = 0
    _: dataclasses.KW_ONLY
    confidence: float = 0.95
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(
            trials=as_count("trials", self.trials, least=100, limit=MAX_TRIALS),
            seed=as_count("seed", self.seed, least=0, limit=np.inf),
            confidence=as_probability("confidence", self.confidence),
            levels=tuple(as_probability("levels", level) for level in np.atleast_1d(self.levels)),
        )

    def run(self, job: Job) -> dict[str, Result]:
        """One result for each statistic of the job."""
        results = {}
        for stage, (name, bound) in enumerate(job.statistics.items()):
            targets = [Hypothesis(bound, job.problem, hypothesis) for hypothesis in (0, 1)]
            simulation = _Simulation(self, job, targets)
            bins, summary = simulation.run(stage)
            thresholds, index, coarse, reported = bins.points(job.thresholds)
            below, above = audited_tails(bins.tally, simulation.fits, self.trials, index, reported)
            sides = {"false alarm": Side(*above[0::2]), "miss": Side(*below[1::2])}
            false_alarm = falling_tail(sides["false alarm"], Side(*below[0::2]), self.confidence)
            miss = falling_tail(Side(*below[1::2, ::-1]), Side(*above[1::2, ::-1]), self.confidence)[::-1]
            curve = Curve(thresholds, _sure_at_first(false_alarm), _sure_at_first(miss))
            at_levels = np.searchsorted(-false_alarm.log_value, -np.log(self.levels))
            wanted = np.intersect1d(
                np.append(at_levels, at_levels if reported is None else reported), range(1, len(index))
            )
            for (error, side), estimate in zip(sides.items(), curve[1:], strict=True):
                _warn(f"{error} of statistic {name!r}", estimate[wanted], side.trusted()[wanted])
            auc = _auc(bins, self.confidence)
            results[name] = Result(
                job.problem, "rare_event", self.trials, curve, reported, auc, moments(bins.tally, summary), coarse
            )
        return results

    def upper_tail(self, job: Job, target: Target) -> Estimate:
        """The probability under `target` that its statistic reaches the job's one threshold."""
        simulation = _Simulation(self, job, [target])
        bins, _ = simulation.run(0)
        _, index, _, reported = bins.points(job.thresholds)
        below, above = (
            Side(*sums) for sums in audited_tails(bins.tally, simulation.fits, self.trials, index, reported)
        )
        estimate = falling_tail(above, below, self.confidence)[reported]
        _warn("p-value", estimate, above.trusted()[reported])
        return estimate[0]


class _Simulation:
    """Weighted draws for the first target's upper tail and the second's lower, from proposals fitted to them."""

    def __init__(self, method: RareEvent, job: Job, targets: Sequence[Target]) -> None:
        self.method, self.job, self.size = method, job, BLOCKS * lanes_for(targets[0].laws.size)
        typical = job.map(len(targets), lambda index: _typical(targets[index], (method.seed, "typical", index)))
        tolerance = Ties.witnessed(targets[0].bound, job.thresholds, typical).tolerance
        given = np.zeros(0) if job.thresholds is None else job.thresholds
        goals = np.unique(tolerance.under(np.append(given, self.thresholds_at_levels(targets[0]))))
        goals = goals[goals > -np.inf]
        tails = [Tail(targets[0], 1, goals), Tail(targets[-1], -1, np.nextafter(-goals, np.inf))]
        self.fits = job.map(
            len(targets), lambda index: pilot.fit(tails[index], (method.seed, "pilot", index), method.trials)
        )
        deep = [_deep(fit, (method.seed, "witnesses", index)) for index, fit in enumerate(self.fits)]
        self.ties = Ties.witnessed(targets[0].bound, job.thresholds, [*typical, *deep])
        heights = [fit.tail.sign * fit.heights for fit in self.fits]
        self.grid = Grid.fit([values for values, _ in typical], heights, self.ties.cuts, BINS)

    def thresholds_at_levels(self, null: Target) -> np.ndarray:
        method, whole = self.method, Tail(null, 1, np.zeros(0))
        if not method.levels:
            return np.zeros(0)
        (fit,) = self.job.map(1, lambda _: pilot.fit(whole, (method.seed, "levels"), method.trials))
        return fit.heights_at(method.levels)

    def run(self, stage: int) -> tuple[Bins, Summary]:
        """The tally, whose kinds of weight are [kind, target] flattened, and its summary."""
        empty = Tally.empty(KINDS * len(self.fits), self.grid.size), Summary.empty(len(self.fits))
        units, stages = -(-self.method.trials // self.size), len(self.job.statistics)
        span = (stage + 0.25) / stages, (stage + 1) / stages
        tally, summary = self.job.fold(f"weights{stage}", units, self.work, merge, empty, span)
        return tally.grouped(self.ties), summary

    def work(self, unit: int) -> tuple[Tally, Summary]:
        tallies, summaries = zip(*(self.weigh(index, unit) for index in range(len(self.fits))), strict=True)
        lows, highs, masses = (np.stack(field, axis=-2) for field in zip(*tallies, strict=True))
        tally = Tally(lows.min(axis=0), highs.max(axis=0), masses.reshape(-1, masses.shape[-1]))
        return tally, Summary(*map(np.concatenate, zip(*summaries, strict=True)))

    def weigh(self, index: int, unit: int) -> tuple[Tally, Summary]:
        fit, trials = self.fits[index], min(self.size, self.method.trials - unit * self.size)
        cells, log_excess, components = fit.proposal.sample((self.method.seed, index, unit), trials)
        values = self.ties.settled(fit.tail.target.values(cells, log_excess), _inputs(fit.tail.target, cells))
        log_weights, log_without = log_excess - np.array(fit.proposal.density(cells, components))
        log_tails = fit.log_tails_at(fit.tail.sign * values) + np.log(self.method.trials)
        padding, grid = (0, self.size - trials), dataclasses.replace(self.grid, middles=self.grid.middles[[index]])
        kinds = np.pad(kinds_of(log_weights, log_without, log_tails), ((0, 0), padding), constant_values=-np.inf)
        return _tally(np.pad(values, padding), kinds, grid)


def _inputs(target: Target, cells: np.ndarray) -> Inputs:
    return lambda trials: target.counts(cells[..., trials])


def _scored(target: Target, cells: np.ndarray, log_excess: np.ndarray) -> tuple[np.ndarray, Inputs]:
    """The values of those draws that are possible, and their counts."""
    possible = log_excess > -np.inf
    return target.values(cells, log_excess)[possible], _inputs(target, cells[..., possible])


def _typical(target: Target, seed: Seed) -> tuple[np.ndarray, Inputs]:
    """Draws from the base law, which shape the bins and show how far ties lie apart."""
    centres = np.broadcast_to(target.laws[..., None], (*target.laws.shape, lanes_for(target.laws.size)))
    cells = draw(seed, centres, np.array(np.inf), target.sizes[:, None])
    return _scored(target, cells, target.log_excess(cells))


def _deep(fit: pilot.Fit, seed: Seed) -> tuple[np.ndarray, Inputs]:
    """Draws from a fitted proposal, which show the same in the tail."""
    cells, log_excess, _ = fit.proposal.sample(seed, lanes_for(fit.tail.target.laws.size))
    return _scored(fit.tail.target, cells, log_excess)


@kernel
def _tally(values: Array, log_weights: Array, grid: Grid) -> tuple[Tally, Summary]:
    return Running.start(grid, KINDS, len(values)).add(grid, values, list(log_weights)).finish(grid)


def _sure_at_first(error: Estimate) -> Estimate:
    """`error` with no doubt at the threshold -inf, where the rule always decides 1."""
    ends = (np.append(error.log_value[0], end[1:]) for end in (error.log_low, error.log_high))
    return Estimate.from_logs(error.log_value, *ends)


def _auc(bins: Bins, confidence: float) -> Estimate:
    """The bins' bracket, widened by the delta method and by the heaviest weight, for overlap that no draw met."""
    tally, (low, high) = bins.tally, bins.auc()
    auc, (null, alternative) = (low + high) / 2, tally.probabilities()
    # A draw's influence is the share of the other hypothesis's draws that it is rightly ordered with.
    influence = np.stack([1 - np.cumsum(alternative) + alternative / 2, np.cumsum(null) - null / 2]) - auc
    log_sums = np.logaddexp.reduce(tally.log_mass[:2], axis=1)
    variance = (np.exp(tally.log_mass[2:4] - 2 * log_sums[:, None]) * influence**2).sum()
    z, heaviest = ndtri((1 + confidence) / 2), np.exp(-log_sums.min()) / pilot.BASE_SHARE
    reach = z * np.sqrt(variance) + z**2 * heaviest
    return Estimate.from_values(auc, max(low - reach, 0.0), min(high + reach, 1.0))


def _warn(subject: str, estimate: Estimate, trusted: np.ndarray) -> None:
    if not trusted.all():
        exponent, fraction = divmod(estimate.log_high[~trusted].max() / np.log(10), 1)
        warnings.warn(
            f"the effective sample size is too small for the {subject} at {np.sum(~trusted)} of {len(trusted)} "
            f"thresholds, where it may be anything up to {10**fraction:.1f}e{exponent:.0f} and the interval is wide. "
            "Use more trials, fewer thresholds, or Exact",
            RareEventWarning,
            stacklevel=4,  # the caller of `evaluate` or `p_value`
        )
