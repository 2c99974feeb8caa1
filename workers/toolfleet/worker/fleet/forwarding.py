"""Passes a call to a worker that has its tool, or a version of it that takes its arguments, during a rolling deploy."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any

from toolfleet.broker import Partition, Record, Topics
from toolfleet.broker.record import header
from toolfleet.broker.writer import Writer
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.roster import Roster, WorkerReport
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.tools import Toolbox
from toolfleet.tools.define.describing import describe
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.fleet.versions import Version, by_name
from toolfleet.worker.intake.overflow import headers_for_copy
from toolfleet.worker.values import Call
from toolfleet_contracts import ToolDescriptor

_READING_GAP_SECONDS = 0.05
_GOOD_FOR_ARGUMENTS_SECONDS = 0.25  # models send invalid arguments all day, and each must not cost a reading
_PAUSE_SECONDS = 0.25
_REFUSED_BY = "toolfleet-refused-by"
_MOST_HOPS = 16
PATIENCE_LEASES = 4
"""How long a worker that has the tool may take to restart."""


class Forwarding:
    def __init__(
        self,
        toolbox: Toolbox,
        store: Store,
        writer: Writer,
        settings: Settings,
        owns: Callable[[Partition], bool],
        give_back: Callable[[Delivery], Awaitable[bool]],
    ) -> None:
        self._toolbox = toolbox
        self._store = store
        self._roster = Roster(store)
        self._writer = writer
        self._topic = Topics.of_worker(settings).overflow
        self._pool = settings.pool
        self._patience = PATIENCE_LEASES * settings.lease_seconds
        self._owns = owns
        self._give_back = give_back
        self._workers: list[WorkerReport] = []
        self._catalogs: dict[str, dict[str, list[Version]]] = {}  # by digest, then by name
        self._max_depth = settings.max_depth
        self.count = 0
        self._reading = asyncio.Lock()
        self._read_at = 0.0
        self._lease_seconds = settings.lease_seconds
        self._good_until = 0.0

    async def pass_on(self, call: Call) -> bool:
        """Forward a call that is not valid here.

        True once its record is in an overflow partition of a worker that may serve it. False if there is none.
        """
        delivery, refusal = call.delivery, call.permission.refusal
        if not (tools := self._toolbox.registry.candidates(delivery.request.tool)):
            return call.tool is None and await self._send(delivery, bool)
        # A call that a gate has refused is not forwarded, since the gate would refuse it on any worker.
        if call.tool is None or refusal is None or refusal.error != "invalid_arguments":
            return False
        if call.arguments is None or (arguments := call.arguments.value) is None:
            return False
        return await self._to_another_version(delivery, [describe(tool) for tool in tools], arguments)

    async def _to_another_version(
        self, delivery: Delivery, own: list[ToolDescriptor], arguments: dict[str, Any]
    ) -> bool:
        """The record lists the versions that have refused it, so that it goes back to none of them."""
        hops = (header(delivery.record.headers, _REFUSED_BY) or b"").decode(errors="replace").split()
        if len(hops) >= _MOST_HOPS:
            return False
        here = ",".join(descriptor.version for descriptor in own)
        refused = {version for hop in (*hops, here) for version in hop.split(",")}
        accepts = cache(lambda version: version.id not in refused and version.accepts(arguments, self._max_depth))

        def serves(versions: list[Version]) -> bool:
            # A resumed call has no such list, so it is given back only by a worker whose very schema refuses it.
            return any(map(accepts, versions)) and not (delivery.resumed and any(map(accepts_here, own)))

        def accepts_here(descriptor: ToolDescriptor) -> bool:
            return Version(descriptor).accepts(arguments, self._max_depth)

        if here in hops:  # the partition changed hands, and the roster has yet to show it
            await delivery.wait(_PAUSE_SECONDS)
        listed = _REFUSED_BY, " ".join([*hops, here]).encode()
        return await self._send(delivery, serves, listed, _GOOD_FOR_ARGUMENTS_SECONDS)

    async def _send(
        self,
        call: Delivery,
        serves: Callable[[list[Version]], bool],
        added: tuple[str, bytes] | None = None,
        reading_age: float = 0,
    ) -> bool:
        give_up, name = time.monotonic() + self._patience, call.request.tool
        while call.why_not_start() is None and time.monotonic() < give_up:
            await self._read_roster(reading_age)
            catalogs = {digest for digest, tools in self._catalogs.items() if serves(tools.get(name, []))}
            able = [worker for worker in self._workers if not worker.draining and worker.catalog in catalogs]
            # With an out-of-date roster, two workers that both lack the tool would pass the call to and fro.
            if not able or time.monotonic() > self._good_until:
                break
            if call.resumed:
                return await self._give_back(call)
            places = [place.rpartition("/") for worker in able for place in worker.partitions]
            numbers = [
                int(n) for topic, _, n in places if topic == self._topic and not self._owns(Partition(topic, int(n)))
            ]
            if numbers:
                return await self._copy(call.record, random.choice(numbers), added)
            await call.wait(_PAUSE_SECONDS)  # that worker has no partition yet, or is this one before a reload
        return False

    async def _copy(self, record: Record, partition: int, added: tuple[str, bytes] | None) -> bool:
        *headers, origin = headers_for_copy(record)
        if added:
            headers = [*(one for one in headers if one[0] != added[0]), added]
        if await self._writer.send(self._topic, partition, record.key, record.value, [*headers, origin]):
            return False
        self.count += 1
        return True

    async def _read_roster(self, age: float) -> None:
        """Read the roster unless the last reading began within `age` seconds. A caller may know of a brand-new tool."""
        asked_at = time.monotonic() - age
        async with self._reading:
            if self._read_at >= asked_at or not self._store.up.is_set():
                return
            await asyncio.sleep(max(self._read_at + _READING_GAP_SECONDS - time.monotonic(), 0))
            self._read_at = time.monotonic()
            with suppress(LedgerError):  # the last reading will have to do
                workers, catalogs = await self._roster.workers(self._pool), {}
                for catalog in {worker.catalog for worker in workers}:
                    known = self._catalogs.get(catalog)
                    catalogs[catalog] = known or by_name(await self._roster.catalog(catalog))
                self._workers, self._catalogs = workers, catalogs
                self._good_until = time.monotonic() + self._lease_seconds
