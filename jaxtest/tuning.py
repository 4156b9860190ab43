"""The sizes that suit a platform. Nothing else asks which platform it is on."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax

ASSUMED_MEMORY = 2**33  # bytes, on an accelerator that does not say
BYTES_PER_COUNT = 512  # of an accelerator's memory, for each count in a block: several blocks and their scratch space
LARGEST_BLOCK = 10**8  # counts: more hides no further launches
SHRINK = 8  # short work gets blocks that are smaller by a power of this, which leaves few shapes to compile
ENOUGH_UNITS = 16  # of work in a job, for the threads to share evenly
UNITS_MULTIPLE = 4  # of their number, so that two or four threads end together


def local_devices() -> list[Any]:
    """Every local device, or only the one that the user made JAX's default."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def power_of_two_under(number: int) -> int:
    """The largest power of two that is at most `number`, or 1. Sizes are rounded so, that few shapes be compiled."""
    return 1 << max(int(number), 1).bit_length() - 1


def power_over(number: int, base: int) -> int:
    """The least power of `base` that is over `number`. Arrays are padded so, for the same reason."""
    power = 1
    while power <= number:
        power *= base
    return power


def even_share(total: int, most: int, multiple: int) -> int:
    """The size, up to `most`, of the fewest nearly equal parts of `total` whose number is a `multiple` of that."""
    parts = multiple * -(-total // (multiple * most))
    return -(-total // parts)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Tuning:
    """How work is cut up. A CPU's pieces stay in its cache, and an accelerator's are long enough to hide a launch.

    A job chooses one at its start and hashes it into its checkpoints, since other sizes make other units of work.

    Attributes:
        on_cpu: whether the kernels run on the host's own cores.
        draw_gain: how many times faster they draw than one of those cores, where tables are built.
        block: the counts in a block of simulated trials, which is the work of one call.
        most_lanes: the most trials that one pass of a kernel works on.
        lane_counts: the most counts in such a pass, for the kernels of `Exact` and `RareEvent`.
        fit_entries: the most numbers in a tile of mismatched fits.
        fit_widening: how many times more lanes such a tile may have than a CPU's.
        count_type: in which a sampler keeps counts.
    """

    on_cpu: bool
    draw_gain: int
    block: int
    most_lanes: int
    lane_counts: int
    fit_entries: int
    fit_widening: int
    count_type: str = "int32"

    @staticmethod
    def current() -> Tuning:
        """For the devices that JAX would use now."""
        device = local_devices()[0]
        if device.platform == "cpu":
            return CPU
        if device.platform != "gpu":
            raise ValueError(
                f"jaxtest needs float64 and complex128, and so runs on CPUs and GPUs, but not on {device.platform}. "
                "Set JAX_PLATFORMS=cpu, or call it under `with jax.default_device(jax.devices('cpu')[0])`"
            )
        memory = (device.memory_stats() or {}).get("bytes_limit", ASSUMED_MEMORY)
        return Tuning.for_accelerator(min(LARGEST_BLOCK, memory // BYTES_PER_COUNT))

    @staticmethod
    def for_accelerator(block: int) -> Tuning:
        """For a GPU that has room for blocks of that many counts."""
        return Tuning(
            on_cpu=False,
            draw_gain=100,
            block=block,
            most_lanes=power_of_two_under(block // 128),
            lane_counts=block // 4,
            fit_entries=2 * block,
            fit_widening=max(block >> 17, 1),
        )

    def for_total(self, n: int) -> Tuning:
        """For a sampler of n symbols. An accelerator's time goes on moving counts, so there they are kept narrow."""
        return self if self.on_cpu or n >= 2**15 else replace(self, count_type="int16")

    def lanes(self, counts: int, trials: float = math.inf) -> int:
        """The trials in one pass of a kernel, where each has that many `counts`.

        An accelerator's passes are shorter if there are few `trials` to fill them, but no shorter than a CPU's.
        """
        lanes = self._most_lanes(counts)
        while lanes // SHRINK >= max(trials, CPU._most_lanes(counts)):
            lanes //= SHRINK
        return lanes

    def _most_lanes(self, counts: int) -> int:
        return min(self.most_lanes, power_of_two_under(max(self.lane_counts // max(counts, 1), 2)))


CPU = Tuning(
    on_cpu=True, draw_gain=1, block=2**20, most_lanes=2**12, lane_counts=2**16, fit_entries=2**17, fit_widening=1
)
