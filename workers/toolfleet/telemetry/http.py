"""A small HTTP server on the running loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from toolfleet.errors import SetupError
from toolfleet.settings import split_address

STALL_SECONDS = 30.0


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the program handles SIGTERM itself: uvicorn would stop serving while the worker still drains


class _Connection(H11Protocol):
    """Drops a client that never finishes its headers, or has stopped reading. uvicorn would keep either for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def _check(self, before: object) -> None:
        between_requests = self.cycle is None or self.cycle.response_complete
        unsent = self.transport.get_write_buffer_size()
        if (now := (self.cycle, between_requests, unsent)) == before and (between_requests or unsent):
            self.transport.abort()
        else:
            self._next_check = self.loop.call_later(STALL_SECONDS, self._check, now)


@asynccontextmanager
async def serving(
    app: ASGIApp, address: str, option: str = "--http (TOOLFLEET_HTTP)", *, grace_seconds: int = 1
) -> AsyncIterator[str]:
    """Serve `app`, and yield the HOST:PORT that was bound. On exit, open requests get `grace_seconds` to finish."""
    host, port = split_address(address)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"cannot listen on {address}: {error.strerror}; choose another with {option}") from None
    # Connections inherit it. Without it, a response's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=grace_seconds,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task
