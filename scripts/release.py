"""Installs the last release from git history, to run beside today's code. Run as a module, it prints where."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.environment import ROOT
from scripts.stack.programs import Unavailable, exclusively

COMMIT = "3087a57767f1e8b0c8fdc5afdc51a599ba18a2dd"
NAME = COMMIT[:7]
FOLDER = ROOT / ".cache" / f"release-{NAME}"

_WHERE = "import toolfleet, toolfleet_contracts as contracts; print(toolfleet.__file__, contracts.__file__, sep='\\n')"


def program(name: str = "toolfleet") -> Path:
    """The release's `toolfleet` or `python`, with the extras dev, mcp and otel. The first use installs it."""
    return programs() / name


@functools.cache
def programs() -> Path:
    """The folder of the release's programs."""
    folder = FOLDER / ".venv" / "bin"
    with exclusively(FOLDER.with_suffix(".lock")):
        if not FOLDER.exists():
            unpack(ROOT, COMMIT, FOLDER)
        if not (stamp := FOLDER / "installed").exists():
            _install(folder / "python")
            stamp.touch()
    check_imports(folder / "python", FOLDER)
    return folder


def unpack(repository: Path, commit: str, folder: Path) -> None:
    """Leaves the commit's files in a new folder, or else nothing."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive, tree = Path(scratch, "release.tar"), Path(scratch, "tree")
        _run(
            ["git", "-C", repository, "archive", "--output", archive, commit],
            f"Release {commit[:7]} is not in this copy's git history. In a shallow clone, run `git fetch --unshallow`",
        )
        tree.mkdir()
        _run(["tar", "-xf", archive, "-C", tree], f"Release {commit[:7]} could not be unpacked")
        tree.rename(folder)


def check_imports(python: Path, folder: Path) -> None:
    """Or PYTHONPATH could have today's code compared with itself."""
    for file in _run([python, "-c", _WHERE], f"The release does not start. Delete {folder} and try again").splitlines():
        if not Path(file).resolve().is_relative_to(folder.resolve()):
            raise Unavailable(f"The release imports {file}, which is outside {folder}. Unset PYTHONPATH.")


def _install(python: Path) -> None:
    """By its own installer and lock files: `demo` can build the project, and `image` adds tracing."""
    print(f"Installing release {NAME}, once, into {FOLDER}", file=sys.stderr)
    problem = f"Release {NAME} could not be installed. Check that pip reaches its package index"
    _run([sys.executable, FOLDER / "scripts" / "environment.py", "demo"], problem)
    _run([python, "-m", "pip", "install", "--no-deps", "-r", FOLDER / "requirements" / "image.txt"], problem)


def _run(command: list[str | Path], problem: str) -> str:
    try:
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable(f"{command[0]} was not found, and the release cannot be installed without it.") from None
    if result.returncode:
        raise Unavailable(f"{problem}.\n{result.stderr.strip()}")
    return result.stdout


if __name__ == "__main__":
    try:
        print(programs())
    except Unavailable as error:
        sys.exit(str(error))
