"""Sets up .venv, or another environment, for the other scripts, with nothing but Python's standard library."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = "Scripts" if os.name == "nt" else "bin"


def install(*extras: str, environment: Path = VENV) -> None:
    """Install jaxtest with these extras, and those in $JAXTEST_EXTRAS, unless that is already done."""
    wanted = ",".join(filter(None, [*extras, os.environ.get("JAXTEST_EXTRAS")]))
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + wanted.encode()).hexdigest()
    stamp = environment / f"installed-{digest}"
    if stamp.exists():
        return
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit(f"jaxtest needs Python 3.15 or later, and this is {sys.version.split()[0]}")
    print(f"Setting up {environment.name} ...", flush=True)
    if not (environment / PROGRAMS / "pip").exists():
        venv.create(environment, with_pip=True, symlinks=os.name != "nt")
    # Compiling only what gets imported is quicker, unless Python is told never to keep the result.
    bytecode = "--compile" if sys.dont_write_bytecode else "--no-compile"
    project = f".[{wanted}]" if wanted else "."
    python("-m", "pip", "install", "--quiet", bytecode, "--editable", project, environment=environment)
    stamp.touch()


def python(*arguments: str, environment: Path = VENV) -> None:
    """Run the environment's Python in the checkout, and exit if it fails."""
    if status := subprocess.call([environment / PROGRAMS / "python", *arguments], cwd=ROOT):
        sys.exit(status)
