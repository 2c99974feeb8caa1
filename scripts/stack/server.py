"""A server process that keeps its port and data across stops, kills and restarts."""

import contextlib
import fcntl
import os
import random
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 30
POLL_SECONDS = 0.05

_LANES = 4
_handed_out: set[int] = set()


def free_port() -> int:
    """A free port below the ephemeral range, where no outgoing connection takes it while its server is down."""
    # A port is unbound while its server starts or is down, so each pytest process draws from ports of its own.
    lane = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % _LANES
    while True:
        port = random.SystemRandom().randrange(15000 + lane, 32000, _LANES)
        if port not in _handed_out:
            with socket.socket() as probe, contextlib.suppress(OSError):
                probe.bind((HOST, port))
                _handed_out.add(port)
                return port


class Server(ABC):
    """Use it in a `with` block, or call `start` and `kill`. Everything that it writes goes under `folder`."""

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self.folder = folder.resolve()
        self.port = port or free_port()
        self.log = self.folder / "server.log"
        self.process = Process(self.folder)

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Writes the configuration and returns the command that serves it."""

    @abstractmethod
    def _answers(self) -> bool:
        """Whether the server is ready for clients. May raise OSError when it is not."""

    def start(self) -> None:
        """Returns once the server answers. Does nothing more if it is running."""
        if not self.process.running:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.process.spawn(self._prepare(), self.log)
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shuts down cleanly."""
        self.process.end(signal.SIGTERM)

    def kill(self) -> None:
        """Ends the process as a crash would."""
        self.process.end(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Stops the process with its connections open, as a long pause or a network partition would."""
        self.process.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send(signal.SIGCONT)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self._answers():
                    return
            time.sleep(POLL_SECONDS)
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
        raise RuntimeError(f"{type(self).__name__} did not start. The end of {self.log}:\n{tail}")


class Process:
    """The process that serves a folder, whoever started it.

    It inherits a lock on its pid file, so a pid that was left behind and since reused is never signalled.
    """

    def __init__(self, folder: Path) -> None:
        self._pid_file = folder / "pid"
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return int(self._pid_file.read_text())

    @property
    def running(self) -> bool:
        try:
            with self._pid_file.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def spawn(self, command: list[str], log: Path) -> None:
        with self._pid_file.open("w") as pid_file, log.open("ab") as output:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            self._child = subprocess.Popen(
                command,
                cwd=self._pid_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
            )
            pid_file.write(str(self._child.pid))

    def send(self, number: signal.Signals) -> None:
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def end(self, number: signal.Signals) -> None:
        self.send(number)
        deadline = time.monotonic() + STOP_SECONDS
        while self.running:
            self.send(signal.SIGKILL if time.monotonic() > deadline else signal.SIGCONT)
            time.sleep(POLL_SECONDS)
        if self._child:
            self._child.wait()
