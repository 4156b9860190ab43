"""Model each job's speed on an H100, and fail if one misses its budget. `scripts/gpu --no-card` sets this up."""

import argparse
import functools
import sys
from collections.abc import Iterator

import jax

from benchmarks.gpu_jobs import JOBS, GpuJob
from benchmarks.h100 import card, costs, recording
from benchmarks.h100.costs import Cost
from benchmarks.h100.recording import Call, Unit
from benchmarks.h100.steps import ASSUMED_TRIPS, Step, steps

RUN_SECONDS = 2  # a job is modelled at the length that its budget allows in this time, since sizes depend on length
SHOWN_SHARE = 0.02  # of a unit's time on the card, under which a profile leaves a step out
LEGEND = """\
Modelled for an H100, not measured: trust it to a factor of two. Launches, waits, calls, callbacks, MB to and from the
host, and milliseconds are for a unit of work. Bytes are for a trial. Rates are trials (for exact, types) a second.
"""
COLUMNS = {  # each one's heading, width and format
    "launches": (10, ",.0f"),
    "waits": (7, ",.0f"),
    "bytes": (8, ",.0f"),
    "card ms": (9, ",.1f"),
    "calls": (7, ",.0f"),
    "callbacks": (11, ",.0f"),
    "host MB": (9, ",.1f"),
    "host ms": (9, ",.1f"),
    "rate": (10, ".2e"),
    "budget": (8, ".0e"),
}
NAME_WIDTH = max(len(job.name) for job in JOBS)


@functools.cache
def _steps(call: Call) -> list[Step]:
    return steps(card.optimised_hlo(call), call.outcomes)


def _cost(unit: Unit) -> Cost:
    calls = costs.total(costs.of_call(_steps(call)) * times for call, times in unit.calls.items())
    return calls + costs.total(map(costs.of_transfer, unit.transfers))


def _profile(unit: Unit, trials: float) -> Iterator[str]:
    """A line for each call in a unit of that many trials, the dearest first, and under it for its dearest steps."""

    def line(name: str, cost: Cost) -> str:
        counts = f"{cost.launches:>10,.0f} launches{cost.waits:>7,.0f} waits"
        return f"    {name:<50.50}{counts}{cost.card_bytes / trials:>10,.1f} B{cost.card_seconds * 1e3:>10,.2f} ms"

    least_shown = SHOWN_SHARE * _cost(unit).card_seconds
    priced = {call: costs.of_call(_steps(call)) * times for call, times in unit.calls.items()}
    for call in sorted(priced, key=lambda call: -priced[call].card_seconds):
        yield line(f"{unit.calls[call]} x {call.name}", priced[call])
        for step in _steps(call):
            cost = costs.of_step(step) * unit.calls[call]
            if cost.card_seconds >= least_shown:
                yield line(f"    {step.name}", cost)


def _holds(job: GpuJob, kernels: bool) -> bool:
    """Prints a job's row, and says whether it is within its budget."""
    trials = round(job.budget * RUN_SECONDS)
    units = recording.record(functools.partial(job.run, trials))
    whole = costs.total(_cost(unit) * repeats for unit, repeats in units)
    rate = trials / whole.seconds
    holds = rate >= job.budget
    first, _ = units[0]
    cost = _cost(first)
    row = {
        "launches": cost.launches,
        "waits": cost.waits,
        "bytes": whole.card_bytes / trials,
        "card ms": cost.card_seconds * 1e3,
        "calls": cost.dispatches,
        "callbacks": cost.callbacks,
        "host MB": cost.host_bytes / 1e6,
        "host ms": cost.host_seconds * 1e3,
        "rate": rate,
        "budget": job.budget,
    }
    figures = "".join(f"{row[heading]:>{width}{form}}" for heading, (width, form) in COLUMNS.items())
    print(f"{job.name:<{NAME_WIDTH}}{figures}  {'holds' if holds else 'MISSED'}")
    for call in dict.fromkeys(call for unit, _ in units for call in unit.calls):
        if guessed := ", ".join(step.name for step in _steps(call) if step.guess):
            print(f"    assumed in {call.name}: {ASSUMED_TRIPS} trips, or every branch, for {guessed}")
    if kernels:
        trials_in_first = trials * cost.card_bytes / whole.card_bytes
        print(*_profile(first, trials_in_first), sep="\n")
    sys.stdout.flush()
    return holds


def main() -> int:
    """The exit status: 1 if a budget is missed, or a job cannot be modelled."""
    jobs = {job.name: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=jobs, metavar="JOB", help=f"of {', '.join(jobs)}; by default all")
    parser.add_argument("--kernels", action="store_true", help="list each kernel's launches, waits, bytes and time")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    print(LEGEND)
    print(" " * NAME_WIDTH + "".join(heading.rjust(width) for heading, (width, _) in COLUMNS.items()))
    status = 0
    for name in arguments.jobs or jobs:
        try:
            if not _holds(jobs[name], arguments.kernels):
                status = 1
        except recording.ModelError as error:
            print(f"{name} cannot be modelled: {error}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
