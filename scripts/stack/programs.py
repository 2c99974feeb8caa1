"""Finds Java, Maven, redis-server and Kafka's jars, and installs what is missing where it can."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
OLDEST_JAVA = 17


class Unavailable(Exception):
    """A server cannot be had on this machine. The message names the cause and the fix."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolfleet"


@contextlib.contextmanager
def exclusively(lock: Path) -> Iterator[None]:
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@functools.cache
def java() -> Path:
    return provide("java", f"Java {OLDEST_JAVA} or later", "default-jre-headless", "openjdk", _is_recent_java)


@functools.cache
def redis_server() -> Path:
    return provide("redis-server", "redis-server", "redis-server", "redis-server")


@functools.cache
def valkey_server() -> Path:
    with exclusively(cache_folder() / "valkey.lock"):
        return provide("valkey-server", "valkey-server", "valkey-server", "valkey-server")


@functools.cache
def seaweedfs() -> Path:
    with exclusively(cache_folder() / "seaweedfs.lock"):
        return provide("weed", "SeaweedFS", None, "seaweedfs=4.18")


@functools.cache
def kafka_jars() -> Path:
    """The folder that holds Kafka and all that it needs, resolved once for each version of pom.xml."""
    jars = cache_folder() / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    with exclusively(cache_folder() / "kafka.lock"):
        if not jars.exists():
            _resolve_jars(jars)
    return jars


def _resolve_jars(jars: Path) -> None:
    environment = {**os.environ, "JAVA_HOME": str(java().resolve().parents[1])}
    maven = provide("mvn", "Maven", "maven", "maven")
    print(f"Fetching Apache Kafka with Maven, once, into {jars}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        shutil.copy(POM, scratch)
        command = [str(maven), "-B", "-q", COPY_JARS, "-DincludeScope=runtime", f"-DoutputDirectory={scratch}/jars"]
        result = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
        if result.returncode:
            cause = (result.stdout + result.stderr).strip().partition("\n")[0]
            raise Unavailable(f"Maven could not fetch Kafka; check that it reaches Maven Central. It said: {cause}")
        Path(scratch, "jars").rename(jars)  # Whole or absent, so an interrupted fetch is never taken for a cache.


def _is_recent_java(program: Path) -> bool:
    output = subprocess.run([program, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', output)
    return version is not None and int(version[1]) >= OLDEST_JAVA


def provide(
    name: str, wanted: str, debian: str | None, conda: str, suits: Callable[[Path], bool] = Path.exists
) -> Path:
    prefix = cache_folder() / "conda" / conda
    folders = [None, prefix / "bin"]  # None is PATH.
    if java_home := os.environ.get("JAVA_HOME"):
        folders.insert(0, Path(java_home, "bin"))

    def find() -> Path | None:
        found = (shutil.which(name, path=folder) for folder in folders)
        return next((Path(program) for program in found if program and suits(Path(program))), None)

    if program := find():
        return program
    failures = ""
    for source, commands in _installers(debian, conda, prefix):
        print(f"Installing {wanted} from {source}", file=sys.stderr)
        for command in commands:
            result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if program := find():
            return program
        last_line = result.stderr.strip().rpartition("\n")[2]
        failures += f" Installing it from {source} did not help: {last_line or 'it has no suitable version'}"
    raise Unavailable(f"{wanted} was not found; install it and put it on PATH.{failures}")


def _installers(debian: str | None, conda: str, prefix: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """conda-forge comes first because it changes nothing outside the cache."""
    if manager := shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda"):
        yield (
            "conda-forge",
            [[manager, "create", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge", conda]],
        )
    if debian and shutil.which("apt-get") and os.geteuid() == 0:
        yield "Debian", [["apt-get", "update"], ["apt-get", "install", "-y", "--no-install-recommends", debian]]
