"""The worker's handle on one subprocess and its keeper."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from toolfleet.tools.run.isolation import messages

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_HOST = f"{__package__}.host"


class Process:
    """Starts at once. Await `connect()` before anything but `kill()`, and `gone()` last."""

    def __init__(self) -> None:
        self.killed = False
        self._lifeline, keepers_end = socket.socketpair()
        with keepers_end:
            self._channel, hosts_end = socket.socketpair()
            with hosts_end:
                channel = str(hosts_end.fileno())
                host = [sys.executable, "-u", "-P", "-m", _HOST, channel]
                # Popen runs no Python between fork and exec, unlike uvloop's own. The new session keeps a signal
                # to the worker's group from ending the calls that the drain is waiting for.
                self._keeper = subprocess.Popen(
                    [sys.executable, "-I", "-S", _KEEPER, str(os.getpid()), channel, *host],
                    stdin=keepers_end.fileno(),
                    pass_fds=[hosts_end.fileno()],
                    start_new_session=True,
                )
        self._lifeline.setblocking(False)
        self._watching = asyncio.create_task(self._watch())

    async def connect(self) -> None:
        self._reader, self._writer = await asyncio.open_unix_connection(sock=self._channel)

    def send(self, message: messages.Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.encode(message))

    async def receive(self) -> messages.Message | None:
        return await messages.receive(self._reader)

    def dismiss(self) -> None:
        """Ask an idle process to run its shutdown hooks and exit."""
        if not self._writer.is_closing():
            with suppress(OSError):
                self._writer.write_eof()

    def kill(self) -> None:
        """Kill it and all its descendants. What it has sent can still be received."""
        self.killed = True
        with suppress(OSError):  # it is gone already
            self._lifeline.shutdown(socket.SHUT_WR)

    async def gone(self) -> str:
        """Kill what is left, wait until nothing is, and say how the process ended."""
        self.kill()
        try:
            code = await self._watching
        finally:
            self._writer.close()
        if code >= 0:
            return f"exited with code {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"

    async def _watch(self) -> int:
        said = b""
        with self._lifeline, suppress(ConnectionError):
            while data := await asyncio.get_running_loop().sock_recv(self._lifeline, 64):
                said += data
        numbers = [int(line) for line in said.split()]
        if len(numbers) == 1:  # somebody killed the keeper
            with suppress(OSError):
                os.killpg(numbers[0], signal.SIGKILL)
        while (code := self._keeper.poll()) is None:  # it is exiting
            await asyncio.sleep(0.002)
        return numbers[1] if len(numbers) == 2 else code
