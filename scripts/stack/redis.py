"""One Redis server, set up as a ledger needs: append-only file on, nothing evicted."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scripts.stack import programs
from scripts.stack.server import HOST, START_SECONDS, Server


class Redis(Server):
    """`config` adds to or replaces redis.conf directives, and is read again at each start.

    `port` must stay a plaintext port, since readiness is checked there; add `tls-port` beside it.
    `arguments` follow the file on the command line, as `--sentinel` must.
    """

    def __init__(
        self,
        folder: Path,
        config: Mapping[str, object] | None = None,
        *,
        port: int | None = None,
        arguments: tuple[str, ...] = (),
    ) -> None:
        super().__init__(folder, port)
        self.url = f"redis://{HOST}:{self.port}/0"
        self._arguments = arguments
        self.config: dict[str, object] = {
            "bind": HOST,
            "port": self.port,
            "appendonly": "yes",
            "save": '""',
            "maxmemory-policy": "noeviction",
            **(config or {}),
        }

    def command(self, *words: object) -> Any:
        """The server's answer, as text. Each command has a connection of its own, so it outlives restarts."""
        import redis  # Here, since the stack starts without an environment.

        options = {"password": self.config.get("requirepass"), "socket_timeout": START_SECONDS, "protocol": 2}
        with redis.Redis.from_url(self.url, decode_responses=True, **options) as client:
            return client.execute_command(*words)

    def info(self, section: str = "default") -> Any:
        return self.command("INFO", section)

    def _program(self) -> Path:
        return programs.redis_server()

    def _prepare(self) -> list[str]:
        file = self.folder / "redis.conf"
        file.write_text("".join(f"{name} {value}\n" for name, value in self.config.items()))
        return [str(self._program()), str(file), *self._arguments]

    def _answers(self) -> bool:
        with socket.create_connection((HOST, self.port), timeout=2) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))


class Valkey(Redis):
    def _program(self) -> Path:
        return programs.valkey_server()
