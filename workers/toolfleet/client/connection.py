"""A server's client of the fleet, which is opened again if it stops working."""

import asyncio
from typing import Self

import structlog

from toolfleet.client.client import Client, has_failed

log = structlog.get_logger()


class Connection:
    """For a client that is open. Exit this before the client, or that could be closed while it is being reopened."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reopening: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reopening:
            await asyncio.gather(self._reopening, return_exceptions=True)

    async def client(self) -> Client:
        """Raises SetupError if it cannot be opened. The next use tries again."""
        if has_failed(self._client):
            if self._reopening is None or self._reopening.done():
                self._reopening = asyncio.create_task(self._reopen())
            await asyncio.shield(self._reopening)  # other requests wait for it too
        return self._client

    async def _reopen(self) -> None:
        await self._client.__aexit__()
        await self._client.__aenter__()
        log.warning("opened a new connection to the fleet, since the last one stopped working")
