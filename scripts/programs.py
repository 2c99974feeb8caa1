"""The programs that check the chart, the alerts and the dashboard. `python -m scripts.programs` prints their paths."""

import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.stack.programs import Unavailable, cache_folder, exclusively, provide

PINS = {  # of conda-forge
    "helm": "kubernetes-helm=4.2.0",
    "prometheus": "prometheus=2.34.0",
    "kube-apiserver": "kubernetes-server=1.34.3",
    "etcd": "etcd=3.4.16",
}


@functools.cache
def program(name: str) -> Path:
    """The pinned build, installed once into the cache. Where that cannot be had, the one on PATH."""
    with exclusively(cache_folder() / f"{name}.lock"):
        try:
            if name == "promtool":
                return _promtool()
            return provide(name, name, None, PINS[name], lambda found: found.is_relative_to(cache_folder()))
        except Unavailable:
            if found := shutil.which(name):
                return Path(found)
            raise


def _promtool() -> Path:
    """conda-forge's Prometheus lacks it. Debian's package is unpacked, since installing it would start a server."""
    path = cache_folder() / "promtool"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            fetch = "apt-get download prometheus"
            script = f"({fetch} || (apt-get update && {fetch})) && dpkg-deb -x prometheus_*.deb ."
            result = subprocess.run(["sh", "-c", script], cwd=scratch, capture_output=True, text=True)
            unpacked = Path(scratch, "usr/bin/promtool")
            if not unpacked.exists():
                cause = result.stderr.strip().rpartition("\n")[2] or "its prometheus package lacks it"
                raise Unavailable(f"promtool was not found; put it on PATH. Debian could not supply it: {cause}")
            unpacked.rename(path)
    return path


if __name__ == "__main__":
    try:
        for wanted in sys.argv[1:] or [*PINS, "promtool"]:
            print(program(wanted))
    except Unavailable as error:
        sys.exit(str(error))
