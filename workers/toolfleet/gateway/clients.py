"""The gateway's Kafka clients: one for all the tenants on the shared topics."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Self

from toolfleet.broker import Topics
from toolfleet.client import Client
from toolfleet.client.connection import Connection
from toolfleet.errors import SetupError
from toolfleet.settings import Settings

FLEET_SECONDS = 10
"""How long Kafka gets to acknowledge a record, and a worker to give a status or a listing."""
_PING_SECONDS = 1


class Clients:
    """A tenant with topics of its own gets a further client, at its first request."""

    def __init__(self, settings: Settings) -> None:
        self.kafka_up = True
        self._settings = settings
        self._topics = Topics(settings.namespace, settings.tenant_topics)
        self._by_topic: dict[str, Connection] = {}
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.of(None)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def of(self, tenant: str | None) -> Client:
        if not self.kafka_up:  # a client would hold each request in memory until Kafka is back
            raise SetupError("Kafka does not answer, so nothing was sent; try again")
        if (topic := self._topics.lane_of(tenant).calls) not in self._by_topic:
            async with self._opening:
                if topic not in self._by_topic:
                    client = Client(tenant, timeout=FLEET_SECONDS, **self._settings.model_dump())
                    await self._stack.enter_async_context(client)
                    self._by_topic[topic] = await self._stack.enter_async_context(Connection(client))
        return await self._by_topic[topic].client()

    async def watch(self) -> None:
        """Keeps `kafka_up` current."""
        while True:
            await asyncio.sleep(_PING_SECONDS)
            self.kafka_up = any(await asyncio.gather(*map(_answers, self._by_topic.values())))


async def _answers(connection: Connection) -> bool:
    with suppress(SetupError):
        return await (await connection.client()).ping()
    return False
