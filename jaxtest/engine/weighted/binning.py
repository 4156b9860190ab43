"""Finding a value's bin with one lookup, where a search among edges would take a dozen or more.

A float64's sign, exponent and first three bits name its *band*, an eighth of an octave. A table says where each band's
bins start, and the next bits of the float divide the band evenly among them.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtest.fusion import lookup_apart, unfused
from jaxtest.tuning import SHRINK, power_over

BAND_BITS, PLACE_BITS = 15, 16  # that name a band, and a place within it. Together they fit an int32.
BANDS = 2**BAND_BITS
PLACE_MASK = 2**PLACE_BITS - 1
SPARE_BINS = 5  # one for each infinity and for NaN, and two against rounding at the ends
MOST_COMPARED = 7  # cuts that are compared one by one; more are searched
# Some bins go evenly to every scale in use, for the tails and the gaps: from this quantile of the values' sizes to the
# largest, and some octaves beyond both.
SMALLEST_SIZES, OCTAVES_BEYOND, SCALES_PER_OCTAVE = 0.02, 2, 16
LARGEST_EXPONENT = 1023


def _key[T: (np.ndarray, Array)](x: T) -> T:
    """Non-negative integers in the order of the floats `x`: the band, and then the place within it."""
    sign_bit = 2 ** (BAND_BITS + PLACE_BITS - 1)
    top = (x.view("int64") >> (64 - BAND_BITS - PLACE_BITS)).astype("int32")
    flipped_if_negative = top ^ ((top >> 31) & (sign_bit - 1))
    return flipped_if_negative + sign_bit


def _median(values: np.ndarray) -> float:
    """Of those `values` that are finite."""
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, 0.5, method="lower")) if len(finite) else 0.0


def _every_scale(offsets: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers of both signs, evenly spaced in their logs, that span the sizes of these."""
    sizes = np.abs(np.concatenate([[0], *offsets]))
    near, far = np.quantile(np.log2(sizes[sizes > 0]), [SMALLEST_SIZES, 1]) if sizes.any() else (0, 0)
    exponents = np.arange(near - OCTAVES_BEYOND, far + OCTAVES_BEYOND, 1 / SCALES_PER_OCTAVE)
    scales = np.exp2(np.minimum(exponents, LARGEST_EXPONENT))
    return np.concatenate([-scales, scales])


def _spans(groups: Sequence[np.ndarray], bins: int) -> np.ndarray:
    """`Binning.spans` that give each group of numbers an equal share of the bins."""
    shares = sum(np.bincount(_key(group) >> PLACE_BITS, minlength=BANDS) / len(group) for group in groups)
    starts = (np.append(0, np.cumsum(shares)) * ((bins - SPARE_BINS) / np.sum(shares)) + 1).astype(np.int32)
    spans = starts[:-1] | np.diff(starts) << PLACE_BITS
    least, greatest = _key(np.array([-np.inf, np.inf])) >> PLACE_BITS
    spans[least] = 0
    spans[greatest] = bins - 2
    spans[:least] = spans[greatest + 1 :] = bins - 1  # the bands beyond the infinities hold NaN
    return spans


def _padded(cuts: np.ndarray) -> np.ndarray:
    """The cuts, repeated up to 0, 1, 7, 63, ... of them, which leaves few shapes to compile."""
    size = len(cuts) if len(cuts) < 2 else power_over(len(cuts), SHRINK) - 1
    return np.sort(np.resize(cuts, size))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Binning:
    """An increasing map from values to bins.

    Attributes:
        centre: half of the value about which the bands lie. Values are halved, so that no difference overflows.
        spans: [BANDS]. The low bits hold a band's first bin, and the high ones how many bins later the next starts.
        cuts: ascending. No bin lies across one.
        middles: [hypotheses], a typical value, about which sums of squares do not cancel.
        bins: how many there are, not counting those that the cuts add. At most 2^15.
    """

    centre: np.ndarray
    spans: np.ndarray
    cuts: np.ndarray
    middles: np.ndarray
    bins: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def fit(cls, typical: Sequence[np.ndarray], others: Sequence[np.ndarray], cuts: np.ndarray, bins: int) -> Binning:
        """Bins that are shared equally among each hypothesis's `typical` values and each of `others`."""
        finite = [values[np.isfinite(values)] for values in (*typical, *others) if np.isfinite(values).any()]
        centre = _median(finite[0]) / 2 if finite else 0.0
        offsets = [values / 2 - centre for values in finite]
        spans = _spans([*offsets, _every_scale(offsets)], bins)
        middles = np.array([_median(values) for values in typical])
        return cls(np.asarray(centre), spans, _padded(cuts), middles, bins)

    @property
    def size(self) -> int:
        """All the bins."""
        return self.bins + len(self.cuts)

    def locate(self, values: Array) -> Array:
        """The bin of each value. Each infinity has its own, and NaN has the last."""
        offsets = values / 2 - self.centre
        key = unfused(_key(jnp.where(offsets == 0, 0.0, offsets)))  # -0.0 is 0.0
        span = lookup_apart(self.spans, key >> PLACE_BITS)
        index = (span & PLACE_MASK) + (((key & PLACE_MASK) * (span >> PLACE_BITS)) >> PLACE_BITS)
        if len(self.cuts) > MOST_COMPARED:
            index += jnp.searchsorted(self.cuts, values, side="right")
        else:
            index = sum((~(values < at) for at in self.cuts), start=index)
        return unfused(index.astype(jnp.uint32))
