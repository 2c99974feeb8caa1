"""Each caller's list of tools, asked of the fleet again and again while somebody listens for changes."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import structlog

from toolfleet.client import NoReply
from toolfleet.client.connection import Connection
from toolfleet.errors import SetupError
from toolfleet.integrations.mcp.calls import Caller
from toolfleet_contracts import ToolDescriptor

log = structlog.get_logger()

UNAVAILABLE = (NoReply, SetupError)


class Listings:
    def __init__(
        self, connection: Connection, poll_seconds: float, changed: Callable[[Caller], Awaitable[None]]
    ) -> None:
        self._connection = connection
        self._poll_seconds = poll_seconds
        self._changed = changed
        self._latest: dict[Caller, list[ToolDescriptor]] = {}
        self._listeners: Counter[Caller] = Counter()
        self._polls: dict[Caller, asyncio.Task[None]] = {}

    async def fetch(self, caller: Caller) -> list[ToolDescriptor]:
        """Raises one of UNAVAILABLE: an empty list would tell a model that there are no tools."""
        client = await self._connection.client()
        tools = await client.tools(
            for_model=True, tenant=caller.tenant, allow_writes=caller.allow_writes, user_id=caller.user_id
        )
        before, self._latest[caller] = self._latest.get(caller, tools), tools
        if tools != before:
            await self._changed(caller)
        return tools

    def last_seen(self, caller: Caller, name: str) -> ToolDescriptor | None:
        return next((tool for tool in self._latest.get(caller, ()) if tool.name == name), None)

    @contextmanager
    def watching(self, caller: Caller) -> Iterator[None]:
        self._listeners[caller] += 1
        if caller not in self._polls:
            self._polls[caller] = asyncio.create_task(self._poll(caller))
        try:
            yield
        finally:
            self._listeners[caller] -= 1
            if not self._listeners[caller]:
                self._polls.pop(caller).cancel()

    async def _poll(self, caller: Caller) -> None:
        failing = False
        while True:
            try:
                await self.fetch(caller)
                failing = False
            except UNAVAILABLE as error:
                if not failing:
                    log.warning("cannot watch the list of tools for now", tenant=caller.tenant, cause=str(error))
                failing = True
            await asyncio.sleep(self._poll_seconds)
