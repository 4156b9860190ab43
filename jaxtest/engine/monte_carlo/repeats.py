"""Scoring only once the trial that comes up again and again. It leans on the host, so it is for a CPU."""

import math
from collections.abc import Iterable

import numpy as np

from jaxtest.engine.monte_carlo import blocks
from jaxtest.engine.monte_carlo.trials import ROW_COST, Numbers, Scores, Trials
from jaxtest.engine.tracing.bound import Bound
from jaxtest.model import Model
from jaxtest.sampling.choice import LONG_RUN
from jaxtest.sources import Multinomial, Source

LEAST_PLAIN = 0.25  # the share of trials that must be plain, for sifting them out to pay
SIFTED = 64, 1024  # the shape of a block in which they are looked for
FILLING = 0.9  # the share of a tile that the other trials should fill on average, so that they seldom need two


def _share_plain(sources: Iterable[Source]) -> float:
    """The chance that each of these draws holds nothing but its law's likeliest symbol."""
    return math.prod(each.law.max() ** each.total if isinstance(each, Multinomial) else 0 for each in sources)


class MostlyPlain(Trials):
    """The same trials, for nearly degenerate laws and short samples, where many are plain: all the likeliest symbol."""

    @property
    def tile(self) -> int:
        others = max(1 - _share_plain(self.sources.values()), 1 / math.prod(SIFTED))
        return int(min(FILLING * super().tile / others, math.prod(SIFTED)))

    def _are_plain(self, trials: Numbers) -> np.ndarray:
        samplers, _, _ = self.on_device()
        used = math.ceil(len(trials) / SIFTED[1])
        parts = [
            blocks.are_plain(samplers[name], stream, trials[0], used, SIFTED) for name, stream in self.streams.items()
        ]
        return np.logical_and.reduce(parts).ravel()[: len(trials)]

    def _gathered(self, trials: Numbers) -> Scores:
        if not all(hasattr(sampler, "is_plain") for sampler in self.samplers.values()):
            return super()._gathered(trials)  # the alphabet is so short that drawing all counts is quickest
        step = math.prod(SIFTED)
        is_plain = np.concatenate([self._are_plain(trials[at : at + step]) for at in range(0, len(trials), step)])
        chosen = np.append(np.flatnonzero(~is_plain), is_plain.argmax())  # the last speaks for all that are plain

        def for_every_trial(found: np.ndarray) -> np.ndarray:
            values = np.full(len(trials), found[-1])
            values[chosen] = found
            return values

        return {name: list(map(for_every_trial, own)) for name, own in super()._gathered(trials[0] + chosen).items()}


def kind_for(model: Model, statistic: Bound, rows: int | None, count: int) -> type[Trials]:
    """The quickest way to run `count` trials. It does not depend on which other statistics run beside this one."""
    work = count * (ROW_COST * rows if rows else math.prod(statistic.program.shape))
    if not statistic.tuning.on_cpu or work < LONG_RUN:
        return Trials
    share = _share_plain(model.draws[name] for name in model.draws_of(statistic.samples))
    return MostlyPlain if share >= LEAST_PLAIN else Trials
