"""Installs a locked npm project, and the Node.js that it needs, into the cache."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from scripts.stack.programs import Unavailable, cache_folder, exclusively, provide

OLDEST_NODE = 22
CONDA_NODE = "nodejs=22.22.3"


@functools.cache
def installed(source: Path) -> tuple[Path, Path]:
    """Node.js, and the `node_modules` of the project in `source`, installed once for each version of its lock file."""
    version = hashlib.sha256((source / "package-lock.json").read_bytes()).hexdigest()[:12]
    folder = cache_folder() / f"{source.name}-{version}"
    with exclusively(cache_folder() / "npm.lock"):
        node = provide("node", f"Node.js {OLDEST_NODE} or later", None, CONDA_NODE, _is_recent)
        if not folder.exists():
            _install(node, source, folder)
    return node, folder / "node_modules"


def _is_recent(node: Path) -> bool:
    version = re.match(r"v(\d+)", subprocess.run([node, "--version"], capture_output=True, text=True).stdout)
    return version is not None and int(version[1]) >= OLDEST_NODE


def _install(node: Path, source: Path, folder: Path) -> None:
    path = os.pathsep.join([str(node.parent), os.environ.get("PATH", "")])
    if not (npm := shutil.which("npm", path=path)):
        raise Unavailable("npm was not found; install it and put it on PATH.")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        for name in ("package-lock.json", "package.json"):
            shutil.copy(source / name, project)
        command = [npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
        result = subprocess.run(command, cwd=project, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        if result.returncode:
            cause = result.stderr.strip().partition("\n")[0]
            raise Unavailable(f"npm could not fetch the packages of scripts/{source.name}. It said: {cause}")
        project.rename(folder)  # Whole or absent, so an interrupted fetch is never taken for a cache.
