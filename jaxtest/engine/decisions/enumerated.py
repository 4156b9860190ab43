"""`confusion` by `Exact`, at one look: a sum over every type of each sample that a rule names."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.engine.decisions.answers import Answers
from jaxtest.engine.decisions.judge import CAREFUL_LANES, Judge, Settler, refuse
from jaxtest.engine.devices import kernel
from jaxtest.engine.exact import Exact
from jaxtest.engine.exact.units import Stretches, Units
from jaxtest.engine.exact.walks import Positions, Types, Walk, chances, step
from jaxtest.engine.job import Job
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.weighted import log_sums_onwards
from jaxtest.fusion import product
from jaxtest.model import Model
from jaxtest.numerics import log

STEPS = 128  # types that a lane walks through in one unit of work
BAND = 650.0  # weights within e to this power of each other are summed as plain numbers


def check(model: Model, rule: Bound, method: Exact) -> None:
    """Raise ValueError if the rule has more types than the budget."""
    method.charge(f"rule {rule.name!r}", Types(model, model.slots(rule.samples)).log_count, rule.width)


def _with_weights(log_sums: Array, log_weights: Array, shares: Array, levels: Array) -> Array:
    """`log_sums` [H, M, levels] with some trials' weights [H, lanes], by their `shares` and `levels` [..., lanes].

    The weights are taken a band at a time, from the heaviest down, so that none underflows.
    """

    def add_band(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        log_sums, log_weights = carry
        top = jnp.nan_to_num(log_weights.max(axis=1, keepdims=True), neginf=0)
        is_in_band = log_weights > top - BAND
        weights = jnp.where(is_in_band, jnp.exp(log_weights - top), 0)
        sums = product(weights[:, None] * shares, levels, 1)
        return jnp.logaddexp(log_sums, log(sums) + top[..., None]), jnp.where(is_in_band, -jnp.inf, log_weights)

    return lax.while_loop(lambda carry: carry[1].max() > -jnp.inf, add_band, (log_sums, log_weights))[0]


@functools.partial(kernel, static_argnames="hypotheses")
def _walk(judge: Judge, walks: dict[str, Walk], starts: Positions, left: Array, hypotheses: int) -> tuple[Array, Array]:
    """The log probability [H, M, T + 1] of each leader with each number of thresholds reached.

    Each lane has `left` types to visit. Those in doubt are left out, and marked [STEPS, lanes].
    """
    levels = jnp.arange(len(judge.thresholds) + 1)[:, None]

    def visit(taken: Array, carry: tuple[Positions, Array, Array]) -> tuple[Positions, Array, Array]:
        positions, log_sums, marks = carry
        positions = step(walks, positions, taken < left)
        log_weights = jnp.stack(chances(walks, positions, hypotheses))
        verdict = judge.verdict({slot: position.counts for slot, position in positions.items()})
        in_doubt = verdict.in_doubt & (log_weights.max(axis=0) > -jnp.inf)
        log_weights = jnp.where(verdict.in_doubt, -jnp.inf, log_weights)
        log_sums = _with_weights(log_sums, log_weights, verdict.shares, (verdict.reached == levels).astype(float))
        return positions, log_sums, marks.at[taken].set(in_doubt)

    empty = jnp.full((hypotheses, *judge.rule.program.result_shape, len(levels)), -jnp.inf)
    return lax.fori_loop(np.int32(0), left.max(), visit, (starts, empty, jnp.zeros((STEPS, len(left)), bool)))[1:]


def run(job: Job, rule: Bound) -> Answers:
    """The answers of the job's one rule."""
    model = job.model
    types = Types(model, model.slots(rule.samples))
    walks = types.walks()
    judges = Settler(Judge.quick(job, rule))
    units = Units(types.count, job.tuning.lanes(rule.width, types.count / STEPS), STEPS)

    def visit(judge: Judge, stretches: Stretches) -> tuple[np.ndarray, np.ndarray]:
        """The log sums of some types, and the ranks of those in doubt."""
        starts, left = stretches
        log_sums, marks = jax.device_get(_walk(judge, walks, types.positions(starts - 1), left, len(model.hypotheses)))
        taken, lanes = np.nonzero(marks)
        return log_sums, starts[lanes] + taken

    def work(unit: int) -> np.ndarray:
        log_sums, in_doubt = visit(judges.quick, units.stretches(unit))
        for first in range(0, len(in_doubt), CAREFUL_LANES):
            ranks = in_doubt[first : first + CAREFUL_LANES]
            left = (np.arange(CAREFUL_LANES) < len(ranks)).astype(np.int32)
            more, bad = visit(judges.careful(), Stretches(np.resize(ranks, CAREFUL_LANES), left))
            if len(bad):
                refuse(rule, types.at(bad[:1]))
            log_sums = np.logaddexp(log_sums, more)
        return log_sums

    empty = np.full((len(model.hypotheses), *rule.program.result_shape, len(job.given) + 1), -math.inf)
    log_sums = job.fold("types", units.number, work, np.logaddexp, empty, (0, 1))
    decided = log_sums_onwards(log_sums[..., 1:])
    rejected = np.logaddexp.accumulate(np.logaddexp.reduce(log_sums[..., :-1], axis=1, keepdims=True), axis=-1)
    return Answers.summed(model, np.moveaxis(np.concatenate([decided, rejected], axis=1), -1, 0))
