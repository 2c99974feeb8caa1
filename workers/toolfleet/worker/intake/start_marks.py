"""Tells a partition's next owner which records this one may have started.

Only those can have killed a worker, so only those need watching (call/quarantine.py), which costs two ledger operations
a step. The mark is an offset. It is in Redis before any record below it starts, since a call can kill its worker at
once, and it is kept well ahead, so that no call waits for it.
"""

import asyncio
from collections.abc import Callable
from weakref import WeakSet

from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.strikes import Strikes
from toolfleet.worker.intake.buffer import PartitionBuffer

_AHEAD = 1000


class StartMarks:
    def __init__(self, strikes: Strikes, raised: Callable[[], None]) -> None:
        self._strikes = strikes
        self._raised = raised
        self._wanted: dict[PartitionBuffer, int] = {}
        self._failed: WeakSet[PartitionBuffer] = WeakSet()
        self._wake = asyncio.Event()

    def allows(self, source: PartitionBuffer, offset: int) -> bool:
        """Whether the record may start now. Reads go on without Redis, only unwatched."""
        if offset + _AHEAD // 2 < source.marked:
            return True
        if not self._strikes.store.up.is_set():
            return True
        if source not in self._wanted:
            self._wanted[source] = offset + _AHEAD
            self._wake.set()
        return offset < source.marked or source in self._failed

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            await asyncio.gather(*(self._raise(source, mark) for source, mark in self._wanted.items()))
            self._raised()

    async def _raise(self, source: PartitionBuffer, mark: int) -> None:
        try:
            source.mark_raised(mark, await self._strikes.raise_mark(*source.partition, mark))
            self._failed.discard(source)
        except LedgerError as error:
            self._strikes.store.note_failure(error)
            self._failed.add(source)
        del self._wanted[source]
