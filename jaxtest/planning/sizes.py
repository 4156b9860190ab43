"""How many samples a statistic needs to meet a false alarm and a miss."""

import bisect
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtest.chains import longest_sample
from jaxtest.checks import MAX_SAMPLES, Values, as_count, as_numbers, as_probability
from jaxtest.engine import Method, Statistic, prepare
from jaxtest.engine.exact import Exact
from jaxtest.engine.monte_carlo import MonteCarlo
from jaxtest.engine.rare_event import RareEventWarning
from jaxtest.labels.stacks import names_of, one_each
from jaxtest.planning.rules import Probe, Rules, SampleSize, log_goal
from jaxtest.planning.unknown_laws import name_of
from jaxtest.problem import Problem

PATIENCE = 10  # sizes in a row that must agree before a scan ends
FINEST_STEP = 200  # a simulation cannot tell apart sizes that differ by less than one part in this many
LONGEST_SCAN = 500  # steps, after which a scan that has found nothing speeds up


__all__ = ["SampleSize", "sample_size"]


def _is_universal(problem: Problem, statistic: Statistic, wanted: bool | None) -> bool:
    """Whether to plan for every shared law: if that is `wanted`, or by default if the rule is one for that."""
    if not isinstance(wanted, bool | np.bool_ | None):
        raise ValueError(f"universal must be True, False or None, not {wanted!r:.80}")
    (bound,) = prepare(problem.model, {name_of(statistic): statistic}).values()
    applies = set(bound.samples) == {"x", "train0"} and not bound.origin.laws
    if wanted and not applies:
        raise ValueError("universal=True needs a statistic that sees x and train0, and neither train1 nor a law")
    universal = applies if wanted is None else bool(wanted)
    if universal and problem.model.multinomials(bound.samples) is None:
        raise ValueError(
            "a threshold for every shared law can be planned only for independent symbols, whose counts are "
            "multinomial. Pass universal=False to plan for p0 alone"
        )
    return universal


@dataclasses.dataclass(frozen=True)
class _Search:
    """Looks for the least size, up to `most`, whose `probe` has a log miss within `goal`. The size is called `name`."""

    probe: Callable[[int], Probe]
    goal: float
    most: int
    name: str

    def might_do(self, size: int) -> bool:
        return self.probe(size).log_floor <= self.goal

    def first_bracket(self) -> tuple[int, int]:
        """A size that fails, or 0, and a larger one that does not."""
        tried = [0]
        while tried[-1] < self.most:
            # With fixed training data more samples can hurt, so the steps are short at first.
            tried.append(min(self.most, max(tried[-1] + 1, int(tried[-1] * (1.5 if tried[-1] < 10**4 else 4)))))
            if self.might_do(tried[-1]):
                return tried[-2], tried[-1]
        centre = min(tried[1:], key=lambda size: self.probe(size).log_floor)
        nearby = np.unique(np.geomspace(max(1, centre / 1.5), min(self.most, centre * 1.5), 12).astype(int)).tolist()
        best = min([centre, *nearby], key=lambda size: self.probe(size).log_floor)
        if self.might_do(best):
            return max(size for size in tried if size < best), best
        rule, log_miss, _ = self.probe(best)
        limited = f" with n_train={rule.n_train}" if any(rule.n_train) else ""
        remedy = "a longer test sample, " if self.name == "n_train" else "more training data, " if limited else ""
        raise ValueError(
            f"no {self.name} up to {self.most:,} meets the targets: the lowest miss found at that false alarm is "
            f"{math.exp(log_miss):.3g}, at n={rule.n:,}{limited}. Use {remedy}another statistic or looser targets"
        )

    def scan(self, size: int) -> tuple[int, int | None]:
        """The smallest size that works, near the `size` where the randomised rule starts to; and `steady_n`."""
        miss = self.probe(size).rule.miss
        step = 1 if miss.log_low == miss.log_high else max(1, size // FINEST_STEP)
        lowest = size
        while (size := size - step) >= max(1, lowest - PATIENCE * step):
            if self.might_do(size):
                lowest = size
        run: list[int] = []
        first, size = None, lowest
        while size <= self.most and len(run) < PATIENCE and (first is None or size < first + 10 * PATIENCE * step):
            run = [*run, size] if self.probe(size).log_miss <= self.goal else []
            first = first or (size if run else None)
            size += step if first or size < lowest + LONGEST_SCAN * step else (size - lowest) // 10
        if first is None:
            raise ValueError(
                f"no {self.name} up to {self.most:,} meets the targets, "
                f"though a randomised rule does at {self.name}={lowest:,}"
            )
        return first, run[0] if len(run) == PATIENCE else None


def sample_size(
    statistic: Statistic,
    p0: Values,
    p1: Values,
    *,
    false_alarm: float,
    miss: float,
    n: int | None = None,
    n_train: Any = 0,
    ratio: Any = None,
    train_laws: Values | None = None,
    universal: bool | None = None,
    method: Method | None = None,
    max_n: int = MAX_SAMPLES,
) -> SampleSize:
    """The smallest n at which some threshold on `statistic` meets both a false alarm and a miss.

    A rule that sees `x` and `train0` and no law is for someone who does not know p0. So its threshold is by default the
    `universal_threshold`, whose false alarm holds for every law that the two may share. Only the miss is that of `p0`
    against `p1`.

    A simulated error meets its target only if its whole interval does, with the threshold's scatter counted in.

    Args:
        statistic: a function of one trial, as for `evaluate`.
        p0: the law under hypothesis 0, [|A|].
        p1: the law under hypothesis 1.
        false_alarm: the most that is allowed.
        miss: likewise.
        n: the length of the test sample, if that is fixed. The smallest training size is then found in its place.
        n_train: the training sizes, if they are fixed: one number or a pair.
        ratio: or else what they are times n, rounded up: one number or a pair.
        train_laws: a pair of laws that the training samples follow, in place of `p0` and `p1`.
        universal: False to set such a rule's threshold for `p0` alone, which takes fewer samples but holds only there.
        method: by default `Exact` where that is quick, and otherwise `MonteCarlo`, or on independent symbols
            `RareEvent` for a target under 0.001.
        max_n: the largest size to try.

    Returns:
        The size, with its threshold and errors.

    Raises:
        ValueError: if no n up to `max_n` will do, as happens when the training data is too little.

    Examples:
        >>> import jaxtest as jt
        >>> jt.sample_size(lambda x: x[1], [0.8, 0.2], [0.4, 0.6], false_alarm=0.05, miss=0.05).n
        17
    """
    false_alarm = as_probability("false_alarm", false_alarm)
    miss = as_probability("miss", miss)
    rarest = min(false_alarm, miss)
    max_n = as_count("max_n", max_n, least=1, limit=MAX_SAMPLES)
    if p1 is None:
        raise ValueError("sample_size needs p1, the law under which the miss is to be met")
    base = Problem(p0, p1, 1, n_train, train_laws=train_laws)
    longest = longest_sample(base.p0)
    max_n = min(max_n, longest)
    if n is not None and (ratio is not None or any(base.n_train)):
        raise ValueError("with n given, sample_size solves for the training size, so leave out n_train and ratio")
    if ratio is not None:
        ratios = as_numbers("ratio", one_each("ratio", ratio, base.names) if names_of(ratio) else ratio)
        if any(base.n_train):
            raise ValueError("give n_train or ratio, not both")
        if ratios.shape not in ((), (2,)) or not 0 <= ratios.min() <= ratios.max() <= MAX_SAMPLES:
            raise ValueError(f"ratio must be one number or a pair, from 0 to {MAX_SAMPLES:,}, not {ratio!r:.80}")
        max_n = min(max_n, int(longest / max(1, ratios.max())))
    if isinstance(method, MonteCarlo) and method.trials * rarest < 10:
        raise ValueError(f"{method.trials:,} trials cannot resolve an error of {rarest}; use more, or RareEvent")

    def problem_at(size: int) -> Problem:
        if n is not None:
            return base.resized(n, size)
        return base.resized(size, n_train if ratio is None else np.ceil(ratios * size * (1 - 1e-12)))

    is_universal = _is_universal(problem_at(1), statistic, universal)
    if n is not None and prepare(problem_at(1).model, {"statistic": statistic})["statistic"].samples == ("x",):
        raise ValueError(
            "with n given, sample_size solves for the training size, but the statistic sees no training data"
        )
    rules = Rules(statistic, problem_at, false_alarm, miss, is_universal, ratio is not None)
    search = _Search(functools.partial(rules.probe, method), log_goal(miss), max_n, "n" if n is None else "n_train")
    # Exact would exhaust its budget on the way to finding that no size will do.
    rough = functools.partial(rules.probe, None if isinstance(method, Exact) else method)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RareEventWarning)  # such an interval is wide, and so meets no target
        low, high = dataclasses.replace(search, probe=rough).first_bracket()
        start = bisect.bisect_left(range(high), True, low + 1, key=search.might_do)
        while True:
            size, steady = search.scan(start)
            if rules.stands(method, size):
                return search.probe(size).rule._replace(steady_n=steady)
