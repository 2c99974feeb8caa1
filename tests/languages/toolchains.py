"""Installs and builds the Node and Maven projects in place, again only when their inputs change."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from scripts.stack.programs import cache_folder, exclusively

HERE = Path(__file__).parent
CONTRACTS = HERE.parents[1] / "contracts"
JAVA, TYPESCRIPT = CONTRACTS / "examples" / "java", CONTRACTS / "examples" / "typescript"
OLDEST_NODE = (20, 19, 4)
SET_UP_SECONDS = 600


def lacking(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"needs {what}, and CI may not skip it", pytrace=False)
    pytest.skip(f"needs {what}")


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"{program} on PATH")


def run(command, folder, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def build(output, inputs, command):
    """Make the folder `output` by running the command beside it."""
    files = sorted(file for path in inputs for file in (path, *path.rglob("*")) if file.is_file())
    digest = hashlib.sha256(repr([(file.name, file.read_bytes()) for file in files]).encode()).hexdigest()
    stamp = output / ".inputs"
    with exclusively(cache_folder() / f"build-{output.parent.name}.lock"):  # Test processes share the output.
        if not stamp.exists() or stamp.read_text() != digest:
            shutil.rmtree(output, ignore_errors=True)
            run(command, output.parent)
            stamp.write_text(digest)  # Last, so that an interrupted build is never taken for a whole one.


def install_packages(folder):
    require("node", "npm")
    if tuple(map(int, run(["node", "-p", "process.versions.node"], folder).split("."))) < OLDEST_NODE:
        lacking(f"Node {'.'.join(map(str, OLDEST_NODE))} or later")
    inputs = [folder / "package.json", folder / "package-lock.json"]
    build(folder / "node_modules", inputs, ["npm", "ci", "--include=dev", "--prefer-offline", "--no-audit"])


def build_typescript():
    install_packages(TYPESCRIPT)
    inputs = [TYPESCRIPT / name for name in ("src", "tsconfig.json", "package-lock.json")]
    build(TYPESCRIPT / "dist", inputs, ["npm", "run", "build"])


def build_java():
    require("mvn", "java", "javac")
    inputs = [JAVA / "pom.xml", JAVA / "src", CONTRACTS / "schemas", CONTRACTS / "vectors"]
    build(JAVA / "target", inputs, ["mvn", "-B", "-q", "compile"])
