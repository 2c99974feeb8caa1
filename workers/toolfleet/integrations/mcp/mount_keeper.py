"""Runs a mounted server, and ends its process group when it or the worker ends. Usage: WORKER_PID COMMAND...

A process of its own, because a killed worker cannot clean up, and a server need not exit when its input closes.
It must lead its process group. Run as a script, with only the standard library, so that it stays small.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

ENVIRONMENT = "MOUNTED_ENVIRONMENT"  # as JSON, since the SDK and Python both add variables to ours


def main(worker: int, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # it is for the server, which would inherit SIG_IGN
    try:
        server = subprocess.Popen(command, env=json.loads(os.environ[ENVIRONMENT]))
    except OSError as error:
        sys.exit(f"{command[0]} cannot be started: {error.strerror}")
    # With our copies closed, the worker sees the pipes end when the server closes them.
    os.close(0)
    os.close(1)
    while server.returncode is None and os.getppid() == worker:
        with suppress(subprocess.TimeoutExpired):
            server.wait(0.5)
    if server.returncode is None:
        os.killpg(os.getpid(), signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            server.wait(2)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
