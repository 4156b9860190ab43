"""Sharing the types of an enumeration among units of work, and a unit's types among lanes."""

from typing import NamedTuple

import numpy as np

from jaxtest.tuning import even_share


class Stretches(NamedTuple):
    """For each lane, the rank at which it starts and how many types it visits. The first lane visits the most."""

    starts: np.ndarray
    lengths: np.ndarray

    def halves(self) -> tuple[Stretches, Stretches]:
        """The first half of every lane's steps, and the rest."""
        first = self.lengths.clip(max=self.lengths[0] // 2)
        return Stretches(self.starts, first), Stretches(self.starts + first, self.lengths - first)


class Units(NamedTuple):
    """That many `types`, in units where each of the `lanes` takes up to that many `steps`."""

    types: int
    lanes: int
    steps: int

    @property
    def number(self) -> int:
        """How many units there are."""
        return -(-self.types // (self.lanes * self.steps))

    def evened(self, multiple: int) -> Units:
        """Units that are no longer, nearly equal, and in number a `multiple` of that."""
        return self._replace(steps=even_share(self._replace(steps=1).number, self.steps, multiple))

    def stretches(self, unit: int) -> Stretches:
        """The types of one unit."""
        steps = min(self.steps, self._replace(steps=1).number - unit * self.steps)
        starts = unit * self.lanes * self.steps + steps * np.arange(self.lanes)
        return Stretches(starts, (self.types - starts).clip(0, steps).astype(np.int32))
