"""Has the default pool's workers measure every pool, since one that has no worker cannot measure itself."""

import asyncio
from contextlib import AsyncExitStack, suppress

import structlog

from toolfleet.broker.pool_backlog import PoolBacklogs
from toolfleet.broker.writer import Writer
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.pools import PoolLedger
from toolfleet.settings import DEFAULT_POOL, Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.worker.fleet.view import FleetView
from toolfleet.worker.others import Others

log = structlog.get_logger()

_LOOK_SECONDS = 2


class PoolMonitor:
    def __init__(
        self, others: Others, view: FleetView, ledger: PoolLedger, writer: Writer, metrics: Metrics, settings: Settings
    ) -> None:
        self._others = others
        self._view = view
        self._ledger = ledger
        self._writer = writer
        self._settings = settings
        self._kafka: PoolBacklogs | None = None
        self._backlogs: dict[tuple[str, ...], int] = {}
        self._complaint = ""
        metrics.pool_backlog.read = lambda: self._backlogs
        metrics.pool_workers.read = lambda: {(pool,): len(view.serving(pool)) for pool in self._pools()}
        metrics.pool_running.read = lambda: {
            (pool,): sum(worker.running for worker in view.serving(pool)) for pool in self._pools()
        }
        metrics.pool_info.read = lambda: {(pool, self._build_of(pool)): 1 for pool in self._pools()}

    def _pools(self) -> list[str]:
        return sorted({*self._others.elsewhere.values()}) if self._settings.pool == DEFAULT_POOL else []

    def _build_of(self, pool: str) -> str:
        return next((entry.build for entry in reversed(self._others.catalog.claims_of(pool).values())), "")

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            while True:
                self._backlogs = {(pool,): await self._backlog_of(pool, stack) for pool in self._pools()}
                await asyncio.sleep(_LOOK_SECONDS)

    async def _backlog_of(self, pool: str, stack: AsyncExitStack) -> int:
        if self._view.is_current and (workers := self._view.serving(pool)):
            return sum(worker.backlog for worker in workers)
        due = 0
        if self._view.is_current:
            with suppress(LedgerError):
                due = (await self._ledger.waiting(pool)).due
        try:
            self._kafka = self._kafka or await stack.enter_async_context(PoolBacklogs(self._writer, self._settings))
            return due + await self._kafka.count(pool)
        except SetupError as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                log.warning("a pool's backlog cannot be measured", cause=str(error))
            return max(due, 1)  # not 0, so that an autoscaler starts the pool or an alert fires
