"""The laws that lie at least some distance from p0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import rel_entr

# Each is convex in its first law, which the bounds in `maxima` rely on.
MEASURES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "kl": lambda laws, p0: rel_entr(laws, p0).sum(axis=-1),
    "total_variation": lambda laws, p0: np.abs(laws - p0).sum(axis=-1) / 2,
}
ROUNDING = 1e-13  # of a distance: a law that falls short by no more than this counts as far enough


class Alternatives(NamedTuple):
    """Every law whose `measure` from `p0` is at least `distance`."""

    p0: np.ndarray
    distance: float
    measure: str

    def excess(self, laws: np.ndarray) -> np.ndarray:
        """How much further out than it need be each of `laws` [..., |A|] lies. It is negative for one too near."""
        return MEASURES[self.measure](laws, self.p0) - self.distance + ROUNDING * min(self.distance, 1)

    @property
    def farthest(self) -> np.ndarray:
        """The law that lies furthest out: all on the rarest symbol."""
        return (np.arange(len(self.p0)) == self.p0.argmin()).astype(float)

    def near(self, law: np.ndarray) -> list[np.ndarray]:
        """Alternatives like `law`: itself if it is one, and the first on the way out from p0 through it."""
        step = law - self.p0
        falling = step < 0
        reach = (self.p0[falling] / -step[falling]).min() if falling.any() else 0.0
        outermost = np.maximum(self.p0 + reach * step, 0)
        outermost /= outermost.sum()
        inside, outside = (self.p0, outermost) if self.excess(outermost) >= 0 else (outermost, self.farthest)

        def at(share: float) -> np.ndarray:
            return (1 - share) * inside + share * outside

        share = brentq(lambda share: self.excess(at(share)), 0, 1, xtol=1e-300, maxiter=2000)
        nudge = np.finfo(float).eps
        while self.excess(at(share)) < 0:  # the root may lie just inside
            share = min(share + nudge, 1.0)
            nudge *= 2
        return [law, at(share)] if self.excess(law) >= 0 else [at(share)]
