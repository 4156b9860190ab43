"""From a rule's scores to its answer: which classes lead, and which thresholds they reach."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.decisions import margins
from jaxtest.engine.devices import kernel
from jaxtest.engine.job import Job
from jaxtest.engine.scoring import in_blocks, refuse_nan, scores
from jaxtest.engine.tracing import rounding
from jaxtest.engine.tracing.bound import Bound
from jaxtest.fusion import fold_rows, lookup, unfused
from jaxtest.model import stacked

CAREFUL_LANES = 64  # trials in doubt that are judged at a time
FEW_LANES = 256  # a second size of block, for the many looks that have few trials left
CLOSE = 2.0**-20  # what a class that may or may not tie adds to the count of leaders, so that one pass finds both


class Verdict(NamedTuple):
    """The answers for some trials, at one look."""

    reached: Any  # [lanes]: how many of the ascending thresholds the largest score reaches
    shares: Any  # [M, lanes]: each class's part of the decision, which is 1 unless several tie
    in_doubt: Any  # [lanes]: whether the answer is not to be used, but needs a careful judge


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Judge:
    """A rule with its ascending `thresholds`, for use inside a kernel.

    A quick judge goes by `margins`, and leaves a few trials in doubt. A careful one bounds each score's own rounding
    error, with `errors`, and doubts only a NaN. Both pass the looks that are far from every threshold.
    """

    rule: Bound
    thresholds: Any
    margins: Any  # `Margins`
    errors: Bound | None = None
    ceiling: Bound | None = None  # of the rule: see `jaxtest.ceilings`

    @staticmethod
    def quick(job: Job, rule: Bound) -> Judge:
        return Judge(rule, job.thresholds, margins=margins.witnessed(job.model, rule))

    def careful(self) -> Judge:
        return replace(self, errors=margins.score_of(self.rule, 0).error_bound())

    def _own_errors(self, errors: Bound, counts: Mapping[str, Array], values: Array) -> Array:
        def of_class(which: Array) -> Array:
            return replace(errors, constants=[*errors.constants[:-1], which]).score(counts)

        found = rounding.absolute(lax.map(of_class, jnp.arange(len(values), dtype=jnp.int32)), values)
        return jnp.where(jnp.isfinite(values), found, 0)

    def _count_reached(self, value: Array) -> Array:
        return fold_rows(jnp.add, (value >= self.thresholds[:, None]).astype(jnp.int32))

    def best_at_most(self, slots: Mapping[str, Array]) -> Array:
        """The largest score [lanes] or a little more, and NaN if any score is."""
        counts = stacked(slots, jnp.stack)
        if self.ceiling:
            return self.ceiling.score(counts)
        return fold_rows(jnp.maximum, self.rule.score(counts))

    def nearest_stop(self, passed: Array) -> Array:
        """The score under which a trial is sure to pass no more thresholds than it has, at any look."""
        sizes = jnp.where(jnp.isinf(self.thresholds), 0, jnp.abs(self.thresholds))
        doubt = jnp.maximum(self.margins.doubt.max(), self.margins.doubt_share.max() * sizes)
        return lookup(self.thresholds - 2 * doubt, passed)

    def verdict(self, slots: Mapping[str, Array], look: Any = 0, passed: Any = 0) -> Verdict:
        """On the counts [..., lanes] of each slot. Only thresholds past those already `passed` can raise a doubt."""
        counts = stacked(slots, jnp.stack)
        values = self.rule.score(counts)
        best = fold_rows(jnp.maximum, values)  # NaN if any is
        if self.errors is not None:
            errors = self._own_errors(self.errors, counts, values)
            error = doubt = fold_rows(jnp.maximum, jnp.where(values == best, errors, 0))
            gap_of_tie = gap_of_doubt = errors + error
        else:
            own = self.margins.at(look)
            size = jnp.where(jnp.isinf(best), 0, jnp.abs(best))
            error = gap_of_tie = jnp.maximum(own.tie, own.tie_share * size)
            doubt = gap_of_doubt = jnp.maximum(own.doubt, own.doubt_share * size)
        least_tied = unfused(best - gap_of_tie)
        least_close = unfused(best - gap_of_doubt)
        marks = jnp.where(values >= least_tied, 1.0, jnp.where(values >= least_close, CLOSE, 0.0))
        counted = unfused(fold_rows(jnp.add, marks, apart=False))
        leaders = jnp.floor(counted)
        share = unfused(1 / jnp.maximum(leaders, 1))
        reached = self._count_reached(best + error)
        within_doubt = self._count_reached(best + doubt)
        in_doubt = jnp.isnan(best) | ((within_doubt > passed) & ((counted > leaders) | (within_doubt > reached)))
        return Verdict(reached, jnp.where(values >= least_tied, share, 0), in_doubt)


def refuse(rule: Bound, slots: Mapping[str, np.ndarray]) -> None:
    """Raise the rule's error for the trials [..., trials] that a careful judge doubts, at which it is NaN."""
    counts = stacked(slots, np.stack)
    refuse_nan(rule, scores(rule, counts), counts)
    raise ValueError(f"rule {rule.name!r} is NaN on some runs of a trial and not on others")


_verdict = kernel(Judge.verdict)


class Settler:
    """Judges trials whose counts the host holds, and leaves none in doubt."""

    def __init__(self, quick: Judge) -> None:
        self.quick = quick
        self.careful = functools.cache(quick.careful)

    def verdict(self, slots: Mapping[str, np.ndarray], look: int = 0) -> Verdict:
        """In NumPy, on the counts [..., trials] of each slot. Raises ValueError if a score is NaN."""
        rule = self.quick.rule
        trials = next(iter(slots.values())).shape[-1]
        lanes = rule.lanes if trials > 4 * FEW_LANES else min(FEW_LANES, rule.lanes)
        verdict = in_blocks(lambda block: _verdict(self.quick, block, look), slots, lanes)
        if verdict.in_doubt.any():
            chosen = {slot: each[..., verdict.in_doubt] for slot, each in slots.items()}
            settled = in_blocks(functools.partial(_verdict, self.careful()), chosen, CAREFUL_LANES)
            if settled.in_doubt.any():
                refuse(rule, {slot: each[..., settled.in_doubt] for slot, each in chosen.items()})
            verdict.reached[verdict.in_doubt] = settled.reached
            verdict.shares[:, verdict.in_doubt] = settled.shares
        return verdict
