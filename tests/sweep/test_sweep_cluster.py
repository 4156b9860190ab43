"""`jaxtest submit`. The tests that submit jobs run under .ci/slurm alone, never on a real cluster's queue."""

import os
import re
import subprocess

import jax
import pytest
import submitit  # noqa: F401 (its import resets logging, which must not happen while a test has swapped stderr)

from jaxtest.sweep import cluster

needs_slurm = pytest.mark.skipif("JAXTEST_SCRATCH_SLURM" not in os.environ, reason="run under .ci/slurm")


@pytest.mark.parametrize(
    ("time", "minutes"), [("90", 90), ("2:30", 3), ("2:00:00", 120), ("100:00:00", 6000), ("1-12:30:01", 2191)]
)
def test_time_limits_are_read_as_slurm_reads_them(time, minutes):
    assert cluster.minutes(time) == minutes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--time", "2h"], "--time must be"),
        (["--time", "0"], "--time must be"),
        (["--partition", "a\nb"], "line break"),
        (["--out", "100%"], "path of --out"),
        ([], "run --shard"),
    ],
)
def test_what_cannot_be_submitted_is_refused(here, monkeypatch, options, message):
    monkeypatch.setenv("PATH", "")
    assert message in here.call("submit", here.file, *options, status=2)
    assert list(here.folder.iterdir()) == [here.file]


def test_a_task_does_not_hold_gpus_that_it_cannot_use():
    with jax.default_device("cpu"), pytest.raises(RuntimeError, match="JAX sees none"):
        cluster.Task(None, (0, 1), has_gpus=True)()


@pytest.fixture
def submit(here, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", here.environment["XDG_CACHE_HOME"])
    here.out = here.folder / "l'été $HOME"
    return lambda *options, status=0: here.call("submit", here.file, "--out", here.out, *options, status=status)


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def job_of(output):
    return re.search(r"job (\d+)", output)[1]


def is_over(job):
    return job not in slurm("squeue", "--noheader", "--format=%F").split()


@needs_slurm
def test_slurms_refusal_is_passed_on(submit):
    assert "invalid partition" in submit("--partition", "absent", status=2).lower()


@needs_slurm
def test_options_reach_slurm(here, submit):
    job = job_of(submit("--partition", "main", "--time", "1:30:00", "--cpus", "2", "--sbatch", "hold"))
    shown = slurm("scontrol", "show", "job", job)
    slurm("scancel", job)
    assert {"Partition=main", "TimeLimit=01:30:00", "Requeue=1", "CPUs/Task=2"} <= set(shown.split())
    submit("--gpus", "2", status=2)  # this Slurm has none
    assert any("--gpus-per-node=2" in script.read_text() for script in here.out.glob("slurm/.submission*"))


@needs_slurm
@pytest.mark.slow
def test_a_cancelled_job_is_resubmitted(here, submit):
    (hold := here.folder / "hold").touch()  # so that the job cannot finish before it is cancelled
    (here.folder / "rules.py").write_text(
        "import os, time\nfrom glob import glob\nfrom jaxtest import stats\n\ndef held(x, train0):\n"
        f"    while os.path.exists({str(hold)!r}) and len(glob({str(here.out / 'cells' / '*.npz')!r})) >= 2:\n"
        "        time.sleep(0.1)\n    return stats.gutman(x, train0)\n",
        encoding="utf-8",
    )
    here.edit("pairs = 2", "pairs = 10", "2000", "1e6", "gutman = {}", 'held = { use = "rules.py:held" }')
    job = job_of(submit("--shards", "2"))
    here.wait_until(lambda: here.count() >= 2 or is_over(job))
    slurm("scancel", job)
    here.wait_until(lambda: is_over(job))
    hold.unlink()
    kept = here.cells()
    assert 2 <= len(kept) < 20
    job = job_of(submit("--shards", "2"))
    here.wait_until(lambda: is_over(job))
    assert kept.items() < here.cells().items()
    assert here.count("figures/*.png")
    assert here.summary() == here.uninterrupted()
    assert "nothing to submit" in submit()


@needs_slurm
@pytest.mark.slow
def test_a_task_at_its_time_limit_saves_and_is_requeued(here, submit):
    here.edit("[10, 20]", "20", "pairs = 2", "pairs = 1", "2000", "1e12")
    job = job_of(submit())
    here.wait_until(lambda: here.count("unfinished/*.tally") or is_over(job))
    next(here.out.glob("unfinished/*.tally")).unlink()
    slurm("scancel", "--signal=USR2", job)  # what Slurm sends shortly before the limit
    here.wait_until(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job) or is_over(job))
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    slurm("scancel", job)
    assert here.count("unfinished/*.tally") == 1
