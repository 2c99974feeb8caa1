"""Reads and writes the catalog's topic, which exists only in a namespace that has pools."""

import asyncio
from contextlib import AsyncExitStack

from toolfleet.broker.catalog import Catalog, Changes
from toolfleet.broker.tail import Tail
from toolfleet.broker.topics import Topics
from toolfleet.broker.writer import Writer
from toolfleet.errors import SetupError
from toolfleet.settings import Settings


class CatalogTopic:
    def __init__(self, writer: Writer, settings: Settings) -> None:
        self.catalog = Catalog()
        self._name = Topics(settings.namespace).catalog
        self._writer = writer
        self._settings = settings
        self._stack = AsyncExitStack()
        self._tail: Tail | None = None

    @property
    def exists(self) -> bool:
        """As the writer last saw the topics."""
        return self._writer.partitions(self._name) > 0

    async def close(self) -> None:
        self._tail = None
        await self._stack.aclose()

    async def read(self) -> None:
        """Catch up with all that has been written. Raises SetupError."""
        if not self.exists:
            await self.close()  # what was read stays: its pools' topics may still be there
            return
        try:
            if self._tail is not None:
                before = sum(self._tail.ends.values())
                await self._tail.move_ends()
                if sum(self._tail.ends.values()) < before:  # the topic was created anew
                    await self.close()
            anew = self._tail is None
            if self._tail is None:
                self._tail = await self._stack.enter_async_context(Tail(self._settings, self._name, "beginning", [0]))
            records = [record async for batch in self._tail.existing() for record in batch]
        except SetupError:
            await self.close()
            raise
        if anew:
            self.catalog.entries.clear()
        if records or anew:
            self.catalog.read(records)

    async def write(self, changes: Changes) -> None:
        """When it returns, `catalog` has the changes. Raises SetupError."""
        if not changes:
            return
        values = {"/".join(key): entry.model_dump_json().encode() if entry else None for key, entry in changes.items()}
        acks = {self._writer.send(self._name, 0, key.encode(), value) for key, value in values.items()}
        await asyncio.wait(acks)
        for ack in acks:
            if rejection := ack.result():
                raise SetupError(f"cannot write the catalog: {rejection.cause}; see docs/pools.md")
        await self.read()
