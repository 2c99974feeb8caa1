"""Passes a call to a worker that has its tool, which during a rolling deploy this one may not."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress

from toolfleet.broker import Partition, Topics
from toolfleet.broker.writer import Writer
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.roster import Roster, WorkerReport
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.tools import Toolbox
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.intake.overflow import headers_for_copy

_READING_GAP_SECONDS = 0.05
_PAUSE_SECONDS = 0.25
_PATIENCE_LEASES = 4


class Forwarding:
    def __init__(
        self, toolbox: Toolbox, store: Store, writer: Writer, settings: Settings, owns: Callable[[Partition], bool]
    ) -> None:
        self._toolbox = toolbox
        self._store = store
        self._roster = Roster(store)
        self._writer = writer
        self._topic = Topics(settings.namespace).overflow
        self._patience = _PATIENCE_LEASES * settings.lease_seconds
        self._owns = owns
        self._workers: list[WorkerReport] = []
        self._names: dict[str, set[str]] = {}  # by catalog
        self._reading = asyncio.Lock()
        self._read_at = 0.0
        self._lease_seconds = settings.lease_seconds
        self._good_until = 0.0

    async def pass_on(self, call: Delivery) -> bool:
        """True once the record is in an overflow partition of a worker with the tool. False if there is none."""
        if self._toolbox.has(call.request.tool):  # behind a gate, which would be closed on any worker
            return False
        give_up = time.monotonic() + self._patience
        while call.why_not_start() is None and time.monotonic() < give_up:
            await self._read_roster()
            able = [
                worker
                for worker in self._workers
                if not worker.draining and call.request.tool in self._names[worker.catalog]
            ]
            # By an old reading, two workers that both lack the tool would pass the call to and fro.
            if not able or time.monotonic() > self._good_until:
                break
            if call.resumed:
                raise Abandoned  # the ledger offers it again, to any worker
            places = [place.rpartition("/") for worker in able for place in worker.partitions]
            numbers = [
                int(n) for topic, _, n in places if topic == self._topic and not self._owns(Partition(topic, int(n)))
            ]
            if numbers:
                record, headers = call.record, headers_for_copy(call.record)
                return not await self._writer.send(
                    self._topic, random.choice(numbers), record.key, record.value, headers
                )
            await call.wait(_PAUSE_SECONDS)  # it has yet to join the group, or is this worker before a reload
        return False

    async def _read_roster(self) -> None:
        """As it is after the call arrived, since its caller may have just learned of the tool. Readings are shared."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at >= asked_at or not self._store.up.is_set():
                return
            await asyncio.sleep(max(self._read_at + _READING_GAP_SECONDS - time.monotonic(), 0))
            self._read_at = time.monotonic()
            with suppress(LedgerError):  # the last reading will have to do
                workers, names = await self._roster.workers(), {}
                for catalog in {worker.catalog for worker in workers}:
                    known = self._names.get(catalog)
                    names[catalog] = known or {tool.name for tool in await self._roster.catalog(catalog)}
                self._workers, self._names = workers, names
                self._good_until = time.monotonic() + self._lease_seconds
