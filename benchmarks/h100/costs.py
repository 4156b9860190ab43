"""The time that work would take on an H100 and its host. Arithmetic is taken to hide behind the memory traffic."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from benchmarks.h100.steps import Step

# Seconds, and bytes a second.
LAUNCH = 4e-6  # the least that a kernel takes
MEMORY_RATE = 3e12  # nine tenths of the card's peak
WAIT = 10e-6  # the card idles while a flag goes to the host and the next launch comes back
CALLBACK = 100e-6  # it also idles while the host runs Python,
CALLBACK_RATE = 1e8  # at about the rate of NumPy's samplers
DISPATCH = 20e-6  # of the host's time, for one call of a compiled function
TRANSFER = 10e-6  # and for one array to or from the card, however small
TRANSFER_RATE = 2e9  # the bus, with a few passes of NumPy to make the array or to use it


@dataclass(frozen=True)
class Cost:
    """Totals for some work. Costs add, and scale by a number of times."""

    launches: float = 0
    waits: float = 0
    card_bytes: float = 0
    card_seconds: float = 0
    dispatches: float = 0
    callbacks: float = 0
    host_bytes: float = 0
    host_seconds: float = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(*(own + others for own, others in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: float) -> Cost:
        return Cost(*(each * times for each in astuple(self)))

    @property
    def seconds(self) -> float:
        """The host prepares one unit while the card works on another, so the slower sets the pace."""
        return max(self.card_seconds, self.host_seconds)


def total(costs: Iterable[Cost]) -> Cost:
    return sum(costs, Cost())


def of_step(step: Step) -> Cost:
    match step.kind:
        case "launch":
            once = Cost(launches=1, card_bytes=step.nbytes, card_seconds=max(LAUNCH, step.nbytes / MEMORY_RATE))
        case "wait":
            once = Cost(waits=1, card_seconds=WAIT)
        case "callback":
            seconds = CALLBACK + step.nbytes / CALLBACK_RATE
            once = Cost(callbacks=1, host_bytes=step.nbytes, card_seconds=seconds, host_seconds=seconds)
    return once * step.times


def of_call(steps: Iterable[Step]) -> Cost:
    return Cost(dispatches=1, host_seconds=DISPATCH) + total(map(of_step, steps))


def of_transfer(nbytes: int) -> Cost:
    return Cost(host_bytes=nbytes, host_seconds=TRANSFER + nbytes / TRANSFER_RATE)
