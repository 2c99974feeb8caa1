"""The second copy of the consumer group's commits."""

import asyncio
from typing import Any

from toolfleet.ledger.store import Store
from toolfleet_contracts.identity import digest


class Commits:
    def __init__(self, store: Store) -> None:
        self.store = store

    def write(self, partition: tuple[str, int], topic_id: str, offset: int, metadata: str) -> asyncio.Future[Any]:
        return self.store.apply(self._key(*partition), "copy_commit", topic_id, str(offset), metadata)

    async def read(self, partition: tuple[str, int], topic_id: str) -> tuple[int, str] | None:
        found = await self.store.apply(self._key(*partition), "read_commit", topic_id)
        return (int(found[0]), found[1].decode()) if found else None

    def _key(self, topic: str, number: int) -> str:
        return self.store.key("commit", digest(f"{topic}/{number}"))
