"""Sends a call to the pool that has its tool, before anything about it is recorded. Other calls pass through."""

import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import structlog

from toolfleet.broker import Record, Topics
from toolfleet.broker.writer import Writer
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.pools import PoolLedger
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.worker.app.gates import Gates
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.fleet.forwarding import PATIENCE_LEASES
from toolfleet.worker.fleet.listing_route import ListingRoute
from toolfleet.worker.fleet.view import FleetView
from toolfleet.worker.intake.pool_copies import REFUSED, copy_for_pool
from toolfleet.worker.others import Others
from toolfleet_contracts.completion import COMPLETE_TOOL
from toolfleet_contracts.decode import InvalidRequest
from toolfleet_contracts.descriptor import CATALOG_TOOL
from toolfleet_contracts.status import STATUS_TOOL
from toolfleet_contracts.stored import FETCH_TOOL, READ_TOOL

log = structlog.get_logger()

_ANY_WORKER_SERVES = (STATUS_TOOL, COMPLETE_TOOL, READ_TOOL, FETCH_TOOL)
_PASS_OVER_SECONDS = 2
_RETRY_SECONDS = 1


class Handler(Protocol):
    def handle(self, delivery: Delivery) -> Coroutine[Any, Any, bool]: ...

    def reject(self, record: Record, error: InvalidRequest) -> Coroutine[Any, Any, None]: ...


class PoolRouting:
    def __init__(
        self,
        here: Handler,
        gates: Callable[[Delivery], Gates],
        others: Others,
        view: FleetView,
        ledger: PoolLedger,
        writer: Writer,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._here = here
        self._others = others
        self._view = view
        self._ledger = ledger
        self._writer = writer
        self._metrics = metrics
        self._topics = Topics(settings.namespace)
        self._listing = ListingRoute(gates, others, view, writer, self._topics)
        self._patience = PATIENCE_LEASES * settings.lease_seconds
        self._lacked_at: dict[str, float] = {}
        self._unserved: dict[str, tuple[float, float]] = {}  # when no worker had it: first and last
        self._refusals: dict[str, str] = {}

    def handle(self, delivery: Delivery) -> Coroutine[Any, Any, bool]:
        tool, others = delivery.request.tool, self._others
        if (tool in others.registry.index and tool not in others.elsewhere) or tool in _ANY_WORKER_SERVES:
            return self._here.handle(delivery)
        return self._route(delivery)

    async def reject(self, record: Record, error: InvalidRequest) -> None:
        if error.readable and error.readable.tool not in self._others.registry.index:
            await self._view.refresh(Delivery(record, error.readable))  # to know whether it may hold a secret
        await self._here.reject(record, error)

    def lacking(self) -> list[str]:
        """The tools whose waiting calls this worker's sweep should leave to others for now."""
        since = time.monotonic() - _PASS_OVER_SECONDS
        self._lacked_at = {tool: at for tool, at in self._lacked_at.items() if at > since}
        return list(self._lacked_at)

    async def _route(self, delivery: Delivery) -> bool:
        while True:
            await self._view.refresh(delivery)
            record = delivery.record
            pool = self._others.elsewhere.get(delivery.request.tool)
            if delivery.resumed:
                if await self._pass_waiting(delivery, pool):
                    return False
                pool = None
            elif delivery.request.tool == CATALOG_TOOL:
                pool, record = await self._listing.next_pool(delivery)
            if pool is None:
                return await self._here.handle(delivery)
            if await self._send(record, pool):
                return False
            await delivery.wait(_RETRY_SECONDS)

    async def _send(self, record: Record, pool: str) -> bool:
        topic = self._topics.way_into(pool)
        if not self._writer.partitions(topic):
            await self._writer.refresh()
        partition, headers = copy_for_pool(self._writer, topic, record)
        rejection = await self._writer.send(topic, partition, record.key, record.value, headers)
        if rejection is None:
            self._metrics.forwarded(pool).inc()
            self._refusals.pop(pool, None)
        elif pool not in self._refusals:
            self._refusals[pool] = rejection.cause
            fix = f"run `toolfleet topics create --pool {pool}`, or see `toolfleet doctor`"
            log.error(REFUSED, pool=pool, cause=rejection.cause, fix=fix)
        return rejection is None

    async def _pass_waiting(self, delivery: Delivery, pool: str | None) -> bool:
        """Give a resumed call back to the ledger, unless this worker has its tool or no worker has it any more."""
        tool, own, now = delivery.request.tool, self._others.pool, time.monotonic()
        if pool is None:
            if tool in self._others.registry.index or tool == CATALOG_TOOL:
                return False
            if any(tool in self._view.names_of(worker) for worker in self._view.serving(own)):
                self._unserved.pop(tool, None)
            elif self._is_gone(tool, now):
                return False
        return await self.give_back(delivery, pool)

    async def give_back(self, delivery: Delivery, pool: str | None = None) -> bool:
        """Leave a resumed call to another pool, or else to this pool's other workers. False if it has ended."""
        tool, own = delivery.request.tool, self._others.pool
        if pool is None:
            self._lacked_at[tool] = time.monotonic()
        try:
            passed = await self._ledger.pass_waiting(delivery.request, pool or own, unless_ended=pool is None)
        except LedgerError:
            raise Abandoned from None  # the ledger offers it again
        if not passed:
            self._lacked_at.pop(tool, None)
        return passed

    def _is_gone(self, tool: str, now: float) -> bool:
        """Whether no worker has had the tool for longer than a restart takes."""
        first, last = self._unserved.get(tool, (now, now))
        if now - last > max(self._patience, 2 * _PASS_OVER_SECONDS):  # it may have been back meanwhile
            first = now
        self._unserved[tool] = first, now
        return now - first > self._patience
