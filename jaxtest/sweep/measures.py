"""What summary.csv says of one result: of a ROC curve at each level, or of a rule's answers at each threshold."""

from typing import Any

import numpy as np
lazy from scipy.special import logsumexp

from jaxtest.confusions import Confusion
from jaxtest.estimates import Estimate, Frequency
from jaxtest.results import Result
from jaxtest.sweep.store import Manifest

ENDS = ("", "_low", "_high")  # what the names of a value and of its interval's ends end in


def _names(*chances: str) -> list[str]:
    return [f"{scale}{chance}{end}" for scale in ("", "log_") for chance in chances for end in ENDS]


OF_CURVES = (
    "trials",
    *(f"auc{end}" for end in ENDS),
    "threshold",
    *_names("false_alarm", "miss"),
    "lower_threshold",
    "lower_probability",
)
OF_ANSWERS = (
    "trials",
    *(f"samples{end}" for end in ENDS),
    *_names("error", "worst_error", "rejection", "false_alarm"),
)


def of_curve(result: Result, manifest: Manifest) -> list[list[float]]:
    """A row of OF_CURVES for each level."""
    rows = []
    for level in manifest.levels:
        point = result.at_false_alarm(level, randomized=manifest.randomized)
        miss = point.miss
        # Only the bound is known. An earlier version's folder still shows every number that it showed then.
        if not (manifest.is_outdated or result.resolves(level)):
            miss = Estimate(np.nan, miss.low, miss.high, np.nan, miss.log_low, miss.log_high)
        mixture = [point.lower_threshold, point.lower_probability]
        rows.append([result.trials, *_ends(result.auc), point.threshold, *_chances(point.false_alarm, miss), *mixture])
    return rows


def of_answers(result: Confusion) -> np.ndarray:
    """A row of OF_ANSWERS for each threshold. All but the false alarm are over the hypotheses that have a class."""
    classes = len(result.names)
    errors = result.error[:, :classes]
    chances = _chances(
        _mean(errors),
        _worst(errors, is_exact=not result.trials),
        _mean(result.rejection[:, :classes]),
        _mean(result.error[:, classes:]),
    )
    samples = [each[:, :classes].mean(axis=1) for each in _ends(result.samples)]
    return np.stack([np.full(len(result.thresholds), result.trials), *samples, *chances], axis=1)


def _mean(chances: Estimate) -> Estimate:
    """Over the hypotheses of [T, H], or NaN if there are none. The ends are averaged too, as in `bayes_error`."""
    thresholds, hypotheses = chances.value.shape
    if not hypotheses:
        return Estimate.from_logs(np.full(thresholds, np.nan))
    logs = [logsumexp(each, axis=1) - np.log(hypotheses) for each in chances.logs]
    return Estimate.from_logs(*np.minimum(logs, 0))


def _worst(errors: Estimate, *, is_exact: bool) -> Estimate:
    """The largest over the hypotheses of [T, H].

    The largest of many sampled low ends is too often above the truth. So counted ones share the chance of that among
    them (Bonferroni), and weighted ones give way to the low end of the mean, which the worst cannot be under.
    """
    if isinstance(errors, Frequency):
        confidence = 1 - (1 - errors.confidence) / errors.hits.shape[1]
        log_low = Frequency(errors.hits.max(axis=1), errors.trials, confidence).log_low
    else:
        log_low = errors.log_low.max(axis=1) if is_exact else _mean(errors).log_low
    return Estimate.from_logs(errors.log_value.max(axis=1), log_low, errors.log_high.max(axis=1))


def _chances(*estimates: Estimate) -> list[Any]:
    """The values that go with `_names`."""
    rows = [*map(_ends, estimates), *(estimate.logs for estimate in estimates)]
    return [part for row in rows for part in row]


def _ends(estimate: Estimate) -> tuple[Any, ...]:
    return estimate.value, estimate.low, estimate.high
