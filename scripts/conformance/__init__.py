"""Installs MCP's conformance suite, and the Node.js that it needs, into the cache."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from scripts.stack.programs import Unavailable, cache_folder, exclusively, provide

LOCK = Path(__file__).with_name("package-lock.json")
OLDEST_NODE = 22
CONDA_NODE = "nodejs=22.22.3"


@functools.cache
def conformance() -> list[str]:
    """The command that runs the suite, which is installed once for each version of the lock file."""
    folder = cache_folder() / f"conformance-{hashlib.sha256(LOCK.read_bytes()).hexdigest()[:12]}"
    with exclusively(cache_folder() / "conformance.lock"):
        node = provide("node", f"Node.js {OLDEST_NODE} or later", None, CONDA_NODE, _is_recent)
        if not folder.exists():
            _install(node, folder)
    return [str(node), str(folder / "node_modules/@modelcontextprotocol/conformance/dist/index.js")]


def _is_recent(node: Path) -> bool:
    version = re.match(r"v(\d+)", subprocess.run([node, "--version"], capture_output=True, text=True).stdout)
    return version is not None and int(version[1]) >= OLDEST_NODE


def _install(node: Path, folder: Path) -> None:
    path = os.pathsep.join([str(node.parent), os.environ.get("PATH", "")])
    if not (npm := shutil.which("npm", path=path)):
        raise Unavailable("npm was not found; install it and put it on PATH.")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        for file in (LOCK, LOCK.with_name("package.json")):
            shutil.copy(file, project)
        command = [npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
        result = subprocess.run(command, cwd=project, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        if result.returncode:
            cause = result.stderr.strip().partition("\n")[0]
            raise Unavailable(f"npm could not fetch the conformance suite. It said: {cause}")
        project.rename(folder)  # Whole or absent, so an interrupted fetch is never taken for a cache.
