"""Tells the fleet whose calls, of which priority, this worker has moved to the overflow topic. See overtaking.py."""

import asyncio
from collections.abc import Callable

from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.store import Store
from toolfleet.worker.intake.overflow import Overflow
from toolfleet.worker.intake.overtaking import Urgent
from toolfleet_contracts.words import PRIORITIES

_EVERY_SECONDS = 0.2
_LASTS_MS = 2000  # longer than a worker takes to learn a partition's new end


class Announcements:
    def __init__(self, store: Store, overflow: Overflow, has_backlog: Callable[[], bool]) -> None:
        self.recent: set[Urgent] = set()
        """The whole fleet's, or without Redis this worker's own."""
        self._store = store
        self._overflow = overflow
        self._has_backlog = has_backlog

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            own, self._overflow.urgent = self._overflow.urgent, set()
            asks = (own or self._has_backlog()) and self._store.up.is_set()
            self.recent = own | await self._exchange(own) if asks else own

    async def _exchange(self, own: set[Urgent]) -> set[Urgent]:
        store, names = self._store, [f"{priority} {tenant}" for tenant, priority in own]
        try:
            found = await store.apply(f"{store.shards[1]}marker", "urgent", self._overflow.topic, names, _LASTS_MS)
        except LedgerError as error:
            store.note_failure(error)
            return set()
        parts = (name.decode().partition(" ") for name in found)
        return {(tenant, priority) for word, _, tenant in parts for priority in PRIORITIES if priority == word}
