"""Sets up .venv for the other scripts, with nothing but Python's standard library."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts" if os.name == "nt" else "bin") / "python"


def install(*extras: str) -> None:
    """Install jaxtest with these extras, and those in $JAXTEST_EXTRAS, unless that is already done."""
    wanted = ",".join(filter(None, [*extras, os.environ.get("JAXTEST_EXTRAS")]))
    stamp = VENV / f"installed-{hashlib.sha256((ROOT / 'pyproject.toml').read_bytes() + wanted.encode()).hexdigest()}"
    if stamp.exists():
        return
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit(f"jaxtest needs Python 3.15 or later, and this is {sys.version.split()[0]}")
    print("Setting up .venv ...", flush=True)
    if not PYTHON.with_name("pip").exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    # Compiling only what gets imported is quicker, unless Python is told never to keep the result.
    bytecode = "--compile" if sys.dont_write_bytecode else "--no-compile"
    python("-m", "pip", "install", "--quiet", bytecode, "--editable", f".[{wanted}]" if wanted else ".")
    stamp.touch()


def python(*arguments: str) -> None:
    """Run the environment's Python in the checkout, and exit if it fails."""
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)
