"""Runs a sweep as a Slurm job array through submitit, one shard a task."""

import math
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import submitit

from jaxtest.sweep import cache, commands, plan
from jaxtest.tuning import Tuning

# Slurm warns a task this long before its time limit, so that it can save: a quarter of the limit, up to 90 seconds.
_WARNING_SECONDS_PER_MINUTE = 15
_LONGEST_WARNING_SECONDS = 90
_TIME = re.compile(
    r"(?:(?P<days>\d+)-(?=\d+:\d\d:))?(?:(?P<hours>\d+):(?=\d\d:))?(?P<minutes>\d+)(?::(?P<seconds>\d\d))?"
)


@dataclass(frozen=True)
class Task:
    """One shard of a sweep, as submitit runs it on a node."""

    portable: plan.PortablePlan
    shard: tuple[int, int]  # its index, and the number of shards
    has_gpus: bool  # whether the job asked for any

    def __call__(self) -> None:
        if self.has_gpus and Tuning.current().on_cpu:
            raise RuntimeError("this job was given GPUs, but JAX sees none: install jaxtest with its `cuda` extra")
        cache.keep_compiled_code()
        checked, store = self.portable.open()
        failures = commands.work(checked, store, self.shard)
        if all(store.path(cell).exists() or store.failure_path(cell).exists() for cell in store.cells):
            commands.write_outputs(store, figures=True)
        commands.raise_for(failures)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """What submitit requeues at the time limit. It then exits, upon which the cells save their tallies."""
        return submitit.helpers.DelayedSubmission(self)


def minutes(time: str) -> int:
    """A time limit in one of Slurm's forms, MINUTES, MM:SS, HH:MM:SS or D-HH:MM:SS, rounded up to minutes."""
    total = 0
    if match := _TIME.fullmatch(time):
        parts = {name: int(part) for name, part in match.groupdict("0").items()}
        hours = 24 * parts["days"] + parts["hours"]
        total = 60 * hours + parts["minutes"] + math.ceil(parts["seconds"] / 60)
    if not total:
        raise ValueError(f"--time must be a positive number of minutes, HH:MM:SS or D-HH:MM:SS, not {time!r}")
    return total


def submit(file: Path, out: Path, *, shards: int, requeues: int, time: str, sbatch: Mapping[str, Any]) -> None:
    """Submits the shards that lack cells. `sbatch` maps sbatch's long options to values, or to None to omit them."""
    limit = minutes(time)
    options = {name.replace("-", "_"): value for name, value in sbatch.items() if value is not None}
    if any("\n" in f"{name}{value}" for name, value in options.items()) or re.search(r"[%\n\\]", str(out.absolute())):
        raise ValueError("Slurm cannot take a line break in an option, nor % or \\ in the path of --out")
    checked, store = commands.check(file, out.absolute())
    _check_slurm_is_at_hand()
    store.begin(commands.say)
    done = set(store.check_cells(store.cells).done)
    count = min(shards, len(store.cells))
    lacking = [index for index in range(count) if not done.issuperset(store.cells[index::count])]
    portable = plan.PortablePlan(checked.sweep, checked.home, store.folder, store.manifest)
    tasks = [Task(portable, (index, count), "gpus_per_node" in options) for index in lacking]
    if not tasks:
        commands.say("Every cell is done, so there is nothing to submit.")
        return commands.write_outputs(store, figures=True)
    executor = submitit.SlurmExecutor(store.folder / "slurm", max_num_timeout=requeues)
    executor.update_parameters(
        job_name="jaxtest",
        time=limit,
        cpus_per_task=options.pop("cpus_per_task"),
        signal_delay_s=min(_LONGEST_WARNING_SECONDS, _WARNING_SECONDS_PER_MINUTE * limit),
        stderr_to_stdout=True,
        additional_parameters={"requeue" if requeues else "no-requeue": True, **options},
    )
    try:
        jobs = executor.submit_array(tasks)
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the job: {str(error).strip()}") from None
    cells = len(store.cells) - len(done)
    commands.say(f"Submitted job {jobs[0].job_id.partition('_')[0]}: {len(jobs):,} tasks for {cells:,} cells.")
    commands.say(f"The last task to finish writes the report. Logs are in {out / 'slurm'}.")


def _check_slurm_is_at_hand() -> None:
    if not find_spec("submitit"):
        raise ValueError("`jaxtest submit` needs submitit: install jaxtest with its `slurm` extra")
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise ValueError("Slurm's sbatch and srun are not on the PATH; with another scheduler, use `run --shard I/K`")
