"""Where work runs: which devices, how many threads, and how kernels are compiled for them."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxtest.checks import as_count
from jaxtest.numerics import in_float64
from jaxtest.tuning import Tuning, local_devices

# Each host thread runs its own kernel. If XLA also split every loop among the cores, two would be no faster than one.
# And XLA can take a loop over whole tiles for a small one, which it then compiles without vectorising.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,small-while-loop-hoisting",
}

# glibc hands freed blocks back to the kernel, until it has seen a larger one freed. Faulting each block of counts
# in again would take a third of the run time.
np.empty(31 << 20, np.uint8)


def host() -> Any:
    """The CPU, whichever devices are in use."""
    return jax.local_devices(backend="cpu")[0]


def threads() -> int:
    """Host threads that launch work: one a core, or two an accelerator so that it never waits for the host."""
    if setting := os.environ.get("JAXTEST_THREADS"):
        return as_count("JAXTEST_THREADS", int(setting) if setting.isdecimal() else setting, least=1, limit=4096)
    if not Tuning.current().on_cpu:
        return 2 * len(local_devices())
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> str:
    """The devices in use, such as "cpu (2 threads)"."""
    devices = local_devices()
    kind = devices[0].device_kind if len(devices) == 1 else f"{len(devices)} x {devices[0].device_kind}"
    return f"{kind} ({threads()} threads)" if Tuning.current().on_cpu else kind


@contextlib.contextmanager
def settings(device: Any = None) -> Iterator[None]:
    """The JAX settings that the engine relies on, for this thread alone. A new thread inherits none."""
    placed = contextlib.nullcontext() if device is None else jax.default_device(device)
    # Only a GPU has to be asked for full precision: see `fusion.product`.
    with in_float64(), placed, jax.default_matmul_precision("default" if Tuning.current().on_cpu else "highest"):
        yield


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with our compiler options. It cannot be called inside another; `__wrapped__` can."""
    return functools.wraps(function)(jax.jit(function, compiler_options=CPU_OPTIONS, **options))
