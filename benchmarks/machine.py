"""What a run was made on."""

import os
import platform
import re
from pathlib import Path

import psutil
from redis import Redis

from scripts import release
from scripts.environment import ROOT

PEERS = ("taskiq", "faststream", "celery", "dramatiq")


def describe(redis_url: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    [kafka] = re.findall(r"kafka_2\.13</artifactId>\s*<version>(.*?)<", (ROOT / "scripts/stack/pom.xml").read_text())
    locked = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements/peers.txt").read_text(), re.MULTILINE))
    with Redis.from_url(redis_url) as redis:
        version = redis.info("server")["redis_version"]
    return (
        f"Measured on {os.cpu_count()} cores ({model[1] if model else platform.machine()}) and "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB under {platform.system()}, servers included.\n"
        f"Python {platform.python_version()}, Kafka {kafka}, Redis {version}; "
        f"{', '.join(f'{peer} {locked[peer]}' for peer in PEERS)}. "
        f"The release is toolfleet at commit {release.NAME}."
    )
