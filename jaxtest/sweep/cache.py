"""The compile cache that the command line keeps. The library itself never changes a JAX setting."""

import os
import platform
import stat
import warnings
from pathlib import Path

import jax


def keep_compiled_code() -> None:
    """Has JAX keep compiled kernels in the user's cache folder, unless the user has chosen another."""
    if folder := in_use() or private_folder():
        use(folder)


def in_use() -> str | None:
    """The folder in which JAX keeps compiled kernels, if it has one."""
    return jax.config.values["jax_compilation_cache_dir"]


def use(folder: str | Path) -> None:
    """Has JAX keep every compiled kernel in `folder`, however quickly it compiled."""
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    # An entry that a kill or a full disk cut short only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def private_folder() -> Path | None:
    """A folder that only this user can write to, since its contents get run, or None if there is no such folder."""
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxtest"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        state = root.stat()
    except OSError, RuntimeError:
        return None
    if os.name == "posix" and (state.st_uid != os.getuid() or state.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return root / platform.node()  # a cluster's nodes share a home folder, but not always an instruction set
