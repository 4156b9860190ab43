"""Finding that a sum's terms lie on a lattice, as whole ones do. Ways of equal height can then be merged."""

import math
from typing import NamedTuple

import numpy as np

from jaxtest.engine.sums.tilts import Tilt

MERGED_WIDTH = 10  # deviations over which a half's totals and height range, where its ways merge
MOST_DIVISIONS = 12  # of the least step between terms, in looking for a lattice that they all lie on
MOST_STEPS = 2**24  # of that least one, from a symbol's likeliest term to any other
LAST_PLACES = 4  # units in a term's last place, by which it may lie off the lattice


class Scale(NamedTuple):
    """Heights as `origin` + `unit` × steps. On a lattice the steps are whole, and ways with equal ones merge."""

    steps: np.ndarray  # [entries]
    origins: np.ndarray  # [|A|]
    unit: float
    is_lattice: bool

    def needed(self, cut: float) -> float:
        """The steps that reach a height."""
        steps = (cut - math.fsum(self.origins)) / self.unit
        return np.ceil(steps) if self.is_lattice else steps

    def height(self, steps: float) -> float:
        return self.origins.sum() + self.unit * steps


def scale_of(tilt: Tilt, slack: float) -> Scale:
    """On a lattice if all heights are, to within `slack` in all. Capped ones are raised to it."""
    terms = tilt.terms
    is_true = tilt.is_counted & ~tilt.is_capped
    plain = Scale(tilt.heights, np.zeros(len(terms.lengths)), 1.0, False)
    origins = terms.at_likeliest(tilt.heights, is_true)
    offsets = np.where(tilt.is_counted, tilt.heights - terms.spread(origins), 0)
    sizes = np.unique(np.abs(offsets[is_true]))
    gaps = np.diff(sizes)[np.diff(sizes) > slack]
    if not offsets[is_true].any():  # only capped entries make a difference
        unit = np.abs(offsets).max() or 1.0
        return Scale(np.ceil(offsets / unit), origins, unit, True)
    if not len(gaps) or np.abs(offsets).max() > MOST_STEPS * gaps.min():
        return plain
    for division in range(1, MOST_DIVISIONS + 1):
        steps = np.rint(sizes * (division / gaps.min()))
        unit = sizes[-1] / steps[-1]
        if np.all(np.abs(sizes - unit * steps) <= slack / len(origins) + LAST_PLACES * np.spacing(sizes)):
            return Scale(np.where(is_true, np.rint(offsets / unit), np.ceil(offsets / unit)), origins, unit, True)
    return plain


def merged_ways(tilt: Tilt, scale: Scale) -> float:
    """About how many ways a half has, if they merge."""
    variances = np.append(np.linalg.eigvalsh(tilt.shape.covariance[1:, 1:]), (tilt.deviation / scale.unit) ** 2)
    return np.prod(MERGED_WIDTH * np.sqrt(variances.clip(min=0) / 2) + 1) if scale.is_lattice else np.inf
