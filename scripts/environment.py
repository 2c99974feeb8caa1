"""Installs a lock file from requirements/ into its virtual environment. Adds and replaces packages, never removes."""

import hashlib
import subprocess
import sys
import tomllib
from pathlib import Path

from scripts.stack import Unavailable, programs

ROOT = Path(__file__).resolve().parents[1]
WITH_PROJECT = ("demo", "test")  # These share .venv: the first is a subset of the second.
NEWEST_PYTHON = "3.14"


def provide(name: str) -> Path:
    """Returns the folder of the environment's programs. Quick when nothing has changed.

    `name` is that of a lock file, or `newest` for the test lock on NEWEST_PYTHON.
    """
    folder = ROOT / (".venv" if name in WITH_PROJECT else f".venv-{name}")
    lock = "test" if name == "newest" else name
    if not (folder / "bin" / "pip").exists():
        python = _newest_python() if name == "newest" else sys.executable
        _run([str(python), "-m", "venv", str(folder)], "on Debian and Ubuntu, install python3-venv")
    file = ROOT / "requirements" / f"{lock}.txt"
    _install(folder, f"{lock}-requirements", file.read_text(), ["--require-hashes", "-r", str(file)])
    if lock in WITH_PROJECT:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        _install(folder, "toolfleet", f"{ROOT} {project}", ["--no-build-isolation", "-e", str(ROOT)])
    return folder / "bin"


def _newest_python() -> Path:
    """The one on PATH, or else conda-forge's."""
    version = NEWEST_PYTHON
    try:
        return programs.provide(f"python{version}", f"Python {version}", None, f"python={version}", _runs)
    except Unavailable as error:
        sys.exit(str(error))


def _runs(python: Path) -> bool:
    """pyenv leaves a shim on PATH for a version that is not selected."""
    return subprocess.run([python, "--version"], capture_output=True).returncode == 0


def _install(folder: Path, name: str, inputs: str, arguments: list[str]) -> None:
    stamp = folder / f"installed-{name}"
    digest = hashlib.sha256(inputs.encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing {name} into {folder.name}", file=sys.stderr)
    pip = [str(folder / "bin" / "python"), "-m", "pip", "--disable-pip-version-check", "--quiet"]
    _run([*pip, "install", "--no-deps", *arguments], "check that pip reaches its package index")
    stamp.write_text(digest)


def _run(command: list[str], fix: str) -> None:
    if subprocess.run(command).returncode:
        sys.exit(f"Could not set up the environment, for the reason above; {fix}.")


if __name__ == "__main__":
    provide(sys.argv[1])
