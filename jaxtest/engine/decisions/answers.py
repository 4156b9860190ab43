"""What each method finds of one rule, from its own tallies."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
lazy from scipy.special import logsumexp

from jaxtest.estimates import Estimate, Frequency
from jaxtest.model import Model


def lengths_of(model: Model) -> np.ndarray:
    """The length of the test samples at each look."""
    (test, *_) = model.sources(model.slots(["x", "xs"])).values()
    return np.array(model.looks or [test.total])


class Answers(NamedTuple):
    """The fields of a `Confusion`, for the job's ascending thresholds."""

    method: str
    trials: int
    matrix: Estimate
    stops: Estimate
    samples: Estimate

    def at(self, places: np.ndarray) -> tuple[Estimate, Estimate, Estimate]:
        """The three estimates at some of the thresholds."""
        return self.matrix[places], self.stops[places], self.samples[places]

    @staticmethod
    def counted(model: Model, decided: np.ndarray, stopped: np.ndarray, trials: int, confidence: float) -> Answers:
        """From how many trials decided each class [T, H, M], and how many stopped at each look [T, H, L].

        The mean length has a normal interval, widened by what lengths that no trial had could add.
        """
        lengths = lengths_of(model)
        undecided = trials - stopped.sum(axis=-1, keepdims=True)
        hits = np.concatenate([decided.clip(max=trials), undecided], axis=-1)
        used = np.append(lengths, lengths[-1])
        shares = np.concatenate([stopped, undecided], axis=-1) / trials
        mean = (shares @ used).clip(lengths[0], lengths[-1])
        deviation = np.sqrt((shares * (used - mean[..., None]) ** 2).sum(axis=-1) / trials)
        margin = NormalDist().inv_cdf((1 + confidence) / 2) * deviation
        unreached = min(np.log(2 / (1 - confidence)) / trials, 1)
        low = np.maximum(mean - margin - unreached * (mean - lengths[0]), lengths[0])
        high = np.minimum(mean + margin + unreached * (lengths[-1] - mean), lengths[-1])
        matrix, stops = (Frequency(each, trials, confidence) for each in (hits, stopped))
        return Answers("monte_carlo", trials, matrix, stops, Estimate.from_values(mean, low, high))

    @staticmethod
    def summed(model: Model, log_matrix: np.ndarray, log_stops: np.ndarray | None = None) -> Answers:
        """From the log probability of each answer [T, H, M + 1] and, with looks, of stopping at each [T, H, L]."""
        lengths = lengths_of(model)
        log_total = logsumexp(log_matrix, axis=-1, keepdims=True)  # 0 but for rounding
        log_matrix = log_matrix - log_total
        if log_stops is None:
            log_stops = logsumexp(log_matrix[..., :-1], axis=-1, keepdims=True)
        else:
            log_stops = log_stops - log_total
        mean = np.exp(log_stops) @ lengths + np.exp(log_matrix[..., -1]) * lengths[-1]
        mean = mean.clip(lengths[0], lengths[-1])
        matrix, stops = (Estimate.from_logs(np.minimum(logs, 0)) for logs in (log_matrix, log_stops))
        return Answers("exact", 0, matrix, stops, Estimate.from_values(mean, mean, mean))
