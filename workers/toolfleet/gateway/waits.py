"""Requests that wait for a call. Ending a wait never touches the call."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.requests import Request


class Waits:
    def __init__(self) -> None:
        self._open: set[asyncio.Timeout] = set()
        self._ended = False

    def __len__(self) -> int:
        return len(self._open)

    @asynccontextmanager
    async def at_most(self, seconds: float, request: Request) -> AsyncIterator[None]:
        """Leaves the block quietly when the time is up, the client has gone, or the gateway stops."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._ended else seconds) as wait:
                watching = asyncio.create_task(_end_on_disconnect(request, wait))
                self._open.add(wait)
                try:
                    yield
                finally:
                    self._open.remove(wait)
                    watching.cancel()

    def end_all(self) -> None:
        self._ended = True
        for wait in self._open:
            _end(wait)


async def _end_on_disconnect(request: Request, wait: asyncio.Timeout) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    _end(wait)


def _end(wait: asyncio.Timeout) -> None:
    if not wait.expired():
        wait.reschedule(0)
