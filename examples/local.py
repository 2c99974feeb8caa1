"""Starts what the demo needs on this machine: `toolfleet dev` with the shop's tools, and a worker for shipping's."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HERE = Path(__file__).parent
_PATIENCE_SECONDS = 60


@contextmanager
def local_fleet(folder: Path, carrier: str) -> Iterator[None]:
    """Sets the variables by which clients and commands find the fleet. `folder` gets the data and the logs."""
    for name in [name for name in os.environ if name.startswith("TOOLFLEET_")]:
        del os.environ[name]  # they may name real servers
    os.environ.update(
        TOOLFLEET_HTTP="127.0.0.1:0",
        TOOLFLEET_POLICY=str(_HERE / "policy.toml"),
        TOOLFLEET_STORE=folder.as_uri(),
        SHOP_DB=str(folder / "shop.db"),
        CARRIER_URL=carrier,
    )
    # It cannot listen at these addresses, so it picks free ports and prints them.
    any_ports = ["--kafka", "any.invalid:1", "--redis", "redis://any.invalid"]
    with _running(folder, "dev", f"{__package__}.shop:tools", "--with-pool", "shipping", *any_ports) as printed:
        os.environ.update(re.findall(r"(TOOLFLEET_\w+)=(\S+)", printed))
        os.environ["GATEWAY_URL"] = re.findall(r"gateway is at (\S+)/", printed)[0]
        with _running(folder, "worker", f"{__package__}.shipping:tools", "--pool", "shipping"):
            yield


def toolfleet(*words: str) -> list[str]:
    return [sys.executable, "-m", "toolfleet", *words]


@contextmanager
def _running(folder: Path, command: str, *words: str) -> Iterator[str]:
    """Yields what the command has printed by the time that it is ready."""
    log, give_up = folder / f"{command}.log", time.monotonic() + _PATIENCE_SECONDS
    ready = "ready;" if command == "dev" else '"ready"'
    with (
        log.open("w") as output,
        subprocess.Popen(toolfleet(command, *words), cwd=_HERE.parent, stdout=output, stderr=output) as process,
    ):
        try:
            while ready not in (printed := log.read_text(encoding="utf-8")):
                if process.poll() is not None or time.monotonic() > give_up:
                    sys.exit(f"toolfleet {command} did not start:\n{printed}")
                time.sleep(0.1)
            yield printed
        finally:
            process.terminate()
