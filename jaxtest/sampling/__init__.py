"""Exact multinomial sampling, fast at every size. A sampler's `draw(states)` gives counts [|A|, lanes].

Trials lie along the last axis, so that each step of a draw is one long vectorised loop.
"""

from jaxtest.sampling.choice import Sampler, sampler_for
from jaxtest.sampling.keyed import sample_counts

__all__ = ["Sampler", "sample_counts", "sampler_for"]
