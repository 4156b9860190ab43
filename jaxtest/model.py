"""Who sees what: the one description of a question that every method works from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from jaxtest.sources import Multinomial, Source


@dataclass(frozen=True, eq=False)
class Model:
    """The draws of one trial, and which of them a statistic gets under each hypothesis.

    Attributes:
        draws: the independent samples of a trial, by name. The name also labels the draw's random stream.
        hypotheses: for each, a map from a statistic's argument, such as `x`, to the name of a draw. Hypotheses that
            name the same draw share it in each trial, as they do the training data.
        known: the laws that a statistic may ask for, by argument.
        symbols: a vector over the symbols whose labels give their order, where no known law does.
    """

    draws: Mapping[str, Source]
    hypotheses: tuple[Mapping[str, str], ...]
    known: Mapping[str, np.ndarray] = field(default_factory=dict)
    symbols: np.ndarray | None = None

    def sources(self, samples: Iterable[str], hypothesis: int = 0) -> dict[str, Source]:
        """The source of each of these arguments under one hypothesis."""
        return {sample: self.draws[self.hypotheses[hypothesis][sample]] for sample in samples}

    def draws_of(self, samples: Iterable[str]) -> list[str]:
        """The names of the draws that these arguments get under any hypothesis, sorted."""
        return sorted({hypothesis[sample] for sample in samples for hypothesis in self.hypotheses})

    def is_shared(self, sample: str) -> bool:
        """Whether every hypothesis gives this argument the same draw."""
        return len(self.draws_of([sample])) == 1

    def multinomials(self, samples: Iterable[str]) -> list[dict[str, Multinomial]] | None:
        """The `sources` under each hypothesis if all are multinomial, as many short cuts need, and otherwise None."""
        samples = list(samples)
        found = [self.sources(samples, hypothesis) for hypothesis in range(len(self.hypotheses))]
        kept = [{name: each for name, each in sources.items() if isinstance(each, Multinomial)} for sources in found]
        return kept if all(len(sources) == len(samples) for sources in kept) else None
