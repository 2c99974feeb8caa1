"""Reports this worker to the roster, for operators and for the other workers."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version

from toolfleet.ledger.activity import StoredActivity
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.roster import CATALOG, Roster, WorkerReport
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.tools import Toolbox
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.tool import Tool
from toolfleet.worker.fleet.activity import ActivityReports
from toolfleet.worker.intake.intake import Intake
from toolfleet.worker.scheduling.hold_table import HoldTable
from toolfleet.worker.scheduling.slots import Slots
from toolfleet_contracts.identity import digest

_HOLDS_REPORTED = 50


class Registration:
    def __init__(
        self,
        roster: Roster,
        toolbox: Toolbox,
        intake: Intake,
        slots: Slots,
        holds: HoldTable,
        metrics: Metrics,
        settings: Settings,
        repairs: Callable[[], bool],
    ) -> None:
        self.name = secrets.token_hex(6)
        self.pools: list[str] = []
        self.activity = ActivityReports(self.name, StoredActivity(roster.store), metrics.calls, intake.calls)
        self._roster = roster
        self._toolbox = toolbox
        self._intake = intake
        self._slots = slots
        self._holds = holds
        self._metrics = metrics
        self._settings = settings
        self._repairs = repairs
        self._started_at = datetime.now(UTC)
        self._version = version("toolfleet")
        self._tools: list[Tool] | None = None
        self._catalog, self._digest = b"", ""

    async def run(self) -> None:
        try:
            while True:
                await self.report()
                await asyncio.sleep(1)
        finally:
            await self.leave()

    async def leave(self) -> None:
        with suppress(LedgerError, TimeoutError):
            async with asyncio.timeout(0.5):
                await self._roster.leave(self.name)

    async def is_alone(self) -> bool:
        """Whether it is known that no other worker could take over."""
        with suppress(LedgerError, TimeoutError):
            async with asyncio.timeout(0.5):
                workers = await self._roster.workers(self._settings.pool)
            return all(worker.draining or worker.name == self.name for worker in workers)
        return False

    async def report(self) -> None:
        if (tools := self._toolbox.registry.tools()) != self._tools:
            self._tools, self._catalog = tools, CATALOG.dump_json([describe(tool) for tool in tools])
            self._digest = digest(self._catalog.decode())
        partitions = self._intake.partitions
        report = WorkerReport(
            name=self.name,
            host=socket.gethostname(),
            pid=os.getpid(),
            version=self._version,
            started_at=self._started_at,
            draining=partitions.closed,
            running=self._slots.used,
            concurrency=self._slots.size,
            backlog=self._intake.backlog(),
            partitions=[f"{topic}/{number}" for topic, number in sorted(partitions.owned)],
            outcomes=self._metrics.outcomes(),
            catalog=self._digest,
            unreadable=int(self._metrics.unreadable.read()),
            offsets_restored=self._intake.copies.restored,
            max_request_bytes=self._settings.max_request_bytes,
            max_reply_bytes=self._settings.max_reply_bytes,
            repairs=self._repairs(),
            replicas=self._roster.store.replicas_waited_for,
            held=self._holds.calls_by_hold(_HOLDS_REPORTED),
            pool=self._settings.pool,
            pools=self.pools,
            pool_backlogs={pool: count for (pool,), count in self._metrics.pool_backlog.read().items()},
            tenant_topics=sorted(self._settings.tenant_topics),
            store=self._settings.store,
        )
        with suppress(LedgerError):
            await self._roster.report(report, self._catalog)
