"""What `confusion` returns: how often a rule gives each answer under each hypothesis, and how soon."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import logsumexp

from jaxtest.checks import Values, as_numbers, as_prior, as_probability
from jaxtest.classes import Classes, Outliers
from jaxtest.estimates import Estimate, Frequency, quiet_log
from jaxtest.levels import is_within
from jaxtest.problem import Problem

ESTIMATES = ("matrix", "stops", "samples")  # the fields that are stored as several arrays


def _weighted_sum(terms: Estimate, weights: np.ndarray) -> Estimate:
    """A probability that is a sum over the last axis. It adds up the intervals' ends, to allow for any dependence."""
    logs = logsumexp(terms.logs + quiet_log(weights), axis=-1)
    return Estimate.from_logs(*np.minimum(logs, 0))


@dataclass(frozen=True, eq=False, repr=False)
class Confusion:
    """How often one rule gives each answer on one problem.

    In the shapes, T counts the thresholds in the order given, H the hypotheses, M the classes and L the looks.

    Attributes:
        problem: what was evaluated.
        method: the name of the method.
        trials: how many were sampled under each hypothesis, or 0 if none.
        thresholds: [T]. Without any given, the only one is -inf.
        looks: [L], the lengths at which the rule may stop. Without any given, the only one is n.
        matrix: [T, H, M + 1], the chance of deciding each class and, last, of rejecting. With looks, that last is the
            chance of being undecided at the end.
        stops: [T, H, L], the chance of deciding at each look. With `rejection` these add up to 1.
        samples: [T, H], the mean length at stopping. A trial that ends undecided has used all n.

    Examples:
        >>> import jaxtest as jt
        >>> problem = jt.Classes([[0.8, 0.2], [0.5, 0.5], [0.2, 0.8]], n=20)
        >>> result = jt.confusion(problem, {"wald": jt.rules.wald}, jt.Exact(), thresholds=[0, 2])["wald"]
        >>> result.error.value.round(3).tolist()
        [[0.087, 0.115, 0.087], [0.01, 0.041, 0.01]]
    """

    problem: Problem | Classes | Outliers
    method: str
    trials: int
    thresholds: np.ndarray
    looks: np.ndarray
    matrix: Estimate
    stops: Estimate
    samples: Estimate

    @property
    def names(self) -> tuple[Hashable, ...]:
        """Of the classes, in the order of the matrix."""
        return self.problem.names

    @property
    def _is_wrong(self) -> np.ndarray:
        """[H, M + 1]: which entries decide a class that is not the true one."""
        hypotheses, answers = self.matrix.value.shape[1:]
        return ~np.eye(hypotheses, answers, dtype=bool) & (np.arange(answers) < answers - 1)

    @functools.cached_property
    def error(self) -> Estimate:
        """[T, H], the chance of deciding a wrong class. For a stranger, or with no outlier, every class is wrong."""
        matrix = self.matrix
        if isinstance(matrix, Frequency):
            hits = (matrix.hits * self._is_wrong).sum(axis=-1)
            return Frequency(hits.clip(max=matrix.trials), matrix.trials, matrix.confidence)
        return _weighted_sum(matrix, self._is_wrong.astype(float))

    @property
    def rejection(self) -> Estimate:
        """[T, H], the chance of rejecting, or with looks of being undecided at the last."""
        return self.matrix[..., -1]

    def bayes_error(self, prior: Values | None = None, *, rejection_cost: float = 0.0) -> Estimate:
        """The chance of deciding a wrong class, when the hypothesis is itself drawn from a `prior`.

        Args:
            prior: the chance of each class, or of each hypothesis, in their order. By default the classes are equally
                likely, and nothing else occurs.
            rejection_cost: what it costs to reject a sample that has a class, where a wrong decision costs 1.

        Returns:
            An `Estimate` [T]. Its interval adds up those of the hypotheses, and so errs on the wide side.

        Raises:
            ValueError: if `prior` is no law of either length, or the cost is not from 0 to 1.
        """
        weights = self.weights(prior)
        cost = as_numbers("rejection_cost", rejection_cost)
        if cost.ndim or not 0 <= cost <= 1:
            raise ValueError(f"rejection_cost must be one number from 0 to 1, not {rejection_cost!r:.80}")
        has_class = np.arange(len(weights)) < len(self.names)
        errors = _weighted_sum(self.error, weights)
        rejections = _weighted_sum(self.rejection, cost * weights * has_class)
        return Estimate.from_logs(*np.minimum(np.logaddexp(errors.logs, rejections.logs), 0))

    def weights(self, prior: Values | None = None) -> np.ndarray:
        """The chance [H] of each hypothesis under a `prior`, which is as for `bayes_error`."""
        classes = len(self.names)
        hypotheses = len(self._is_wrong)
        law = np.full(classes, 1 / classes) if prior is None else as_prior(prior, self.names)
        if len(law) not in (classes, hypotheses):
            raise ValueError(f"prior must be over the {classes} classes or {hypotheses} hypotheses, not {len(law)}")
        return np.pad(law, (0, hypotheses - len(law)))

    def place_of_error(self, level: float) -> int:
        """The place of the lowest threshold at which no hypothesis's `error` can be above `level`, by its interval.

        Args:
            level: the most error that is allowed.

        Returns:
            An index for `thresholds`, and for the first axis of each estimate.

        Raises:
            ValueError: if `level` is no probability, or no threshold meets it.
        """
        worst = self.error.log_high.max(axis=1)
        places = np.flatnonzero(is_within(worst, as_probability("level", level)))
        if not len(places):
            raise ValueError(
                f"no threshold keeps every error within {level}: at best one may be {np.exp(worst.min()):.3g}. "
                "Try higher thresholds, or more trials"
            )
        return int(places[self.thresholds[places].argmin()])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything but the problem, as arrays that need no pickling."""
        arrays = {name: np.asarray(getattr(self, name)) for name in ("method", "trials", "thresholds", "looks")}
        for name in ESTIMATES:
            arrays |= getattr(self, name).to_arrays(f"{name}.")
        return arrays

    @staticmethod
    def from_arrays(problem: Problem | Classes | Outliers, arrays: Mapping[str, np.ndarray]) -> Confusion:
        """The result that `to_arrays` described."""
        estimate = functools.partial(Estimate.from_arrays, arrays)
        about = str(arrays["method"]), int(arrays["trials"]), arrays["thresholds"], arrays["looks"]
        return Confusion(problem, *about, *(estimate(f"{name}.") for name in ESTIMATES))

    def __repr__(self) -> str:
        thresholds, hypotheses, answers = self.matrix.value.shape
        sizes = f"{thresholds} thresholds, {hypotheses} hypotheses, {answers - 1} classes, {len(self.looks)} looks"
        return f"Confusion({self.method}, trials={self.trials}, {sizes})"
