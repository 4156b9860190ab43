"""A statistic's fingerprint on a problem, by which stored work is known to be its own."""

import hashlib

import numpy as np

from jaxtest.engine import devices
from jaxtest.engine.enumeration import sample_laws
from jaxtest.engine.scoring import scores
from jaxtest.engine.tracing import fingerprints
from jaxtest.engine.tracing.binding import Bound
from jaxtest.problem import Problem

PROBE_COUNTS = 2**16  # in the probe trials of each kind, over all symbols
MOST_PROBES, FEWEST_PROBES = 512, 8


def _probe_trials(problem: Problem, sample: str, generator: np.random.Generator) -> np.ndarray:
    """Counts [|A|, trials] under each hypothesis, and from laws all over the simplex, for the tails."""
    size, laws = sample_laws(problem, sample)
    trials = int(np.clip(PROBE_COUNTS // problem.alphabet_size, FEWEST_PROBES, MOST_PROBES))
    anywhere = generator.dirichlet(np.ones(problem.alphabet_size), trials) * laws.any(axis=0)
    anywhere /= anywhere.sum(axis=1, keepdims=True)
    return np.concatenate([generator.multinomial(size, law, trials) for law in (laws[0], laws[-1], anywhere)]).T


def fingerprint(problem: Problem, statistic: Bound) -> str:
    """A digest that changes whenever what the statistic computes on `problem` does, and never with its name.

    A trace shows all of that, unless the statistic calls out of JAX. Then its values on probe trials count too.
    """
    digest = hashlib.sha256(fingerprints.of_trace(statistic))
    if fingerprints.runs_foreign_code(statistic):
        generator = np.random.default_rng(0)
        counts = {sample: _probe_trials(problem, sample, generator) for sample in statistic.samples}
        with devices.settings(devices.host()):  # so that a login node and a GPU node agree
            digest.update(scores(statistic, counts).tobytes())
    return digest.hexdigest()
