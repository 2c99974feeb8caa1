"""Makes sure that the ledger is fit to rely on, and notices when Redis loses it."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import structlog

from toolfleet.broker import Topics
from toolfleet.broker.tail import Tail
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.health import Durability, Pulse, heartbeat
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics

log = structlog.get_logger()


class LedgerMonitor:
    def __init__(
        self, store: Store, settings: Settings, metrics: Metrics, told: Callable[[Pulse], Awaitable[None]]
    ) -> None:
        self._store = store
        self._settings = settings
        self._metrics = metrics
        self._told = told
        self._lost = 0
        self._repairing = False
        self._missing = 0

    async def establish(self) -> None:
        durability = Durability.from_info(await self._store.info())
        if durability.evicts and not self._settings.allow_eviction:
            raise SetupError(
                f"Redis at {self._store.address} has maxmemory-policy {durability.eviction_policy}, which can delete "
                "a claim and let a call run twice; set it to noeviction, or accept that with --allow-eviction"
            )
        if durability.evicts:
            log.warning("Redis may evict claims, so a guarded call can run twice", policy=durability.eviction_policy)
        if durability.append_only is False:
            log.warning("Redis has no persistence (AOF): a restart loses results; set appendonly yes")
        # Every claim follows an audit entry, and end offsets never fall. So if there has never been one, an empty
        # Redis is the first ledger; otherwise it has replaced one that knew more.
        async with Tail(self._settings, Topics(self._settings.namespace).audit, "end") as audit:
            never_used = not any(audit.ends.values())
        try:
            await self._beat(first_ledger=never_used)
        except LedgerError as error:
            raise SetupError(
                f"Redis at {self._store.address} refuses the ledger's script ({error}); "
                "name a primary, and a user who may run scripts"
            ) from None

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(0.5 if self._store.up.is_set() and not self._repairing else 0.1)
            try:
                await self._beat()
            except LedgerError as error:
                self._store.note_down(str(error))
                await self._store.reconnect()

    async def _beat(self, *, first_ledger: bool = False) -> None:
        running = self._store.last_seen > 0
        pulse = await heartbeat(self._store, first_ledger=first_ledger)
        if pulse.full:
            self._store.note_down("Redis is at maxmemory; raise that, or free some memory")
        else:
            self._store.note_up()
        self._metrics.unresolved.set(pulse.unresolved)
        self._metrics.approvals.set(pulse.parked)
        self._metrics.oldest_approval.set(pulse.longest_parked_ms / 1000)
        self._metrics.waiting.set(pulse.waiting)
        await self._told(pulse)
        self._note_loss(pulse, running=running)
        self._note_replicas()

    def _note_loss(self, pulse: Pulse, *, running: bool) -> None:
        repair, metrics = pulse.repair, self._metrics
        if pulse.lost > self._lost:
            self._lost = pulse.lost
            if running or repair:
                metrics.ledger_losses.inc(running)
                log.error("Redis has lost data", found=datetime.fromtimestamp(pulse.lost / 1000, UTC).isoformat())
        if repair and not self._repairing:
            log.warning("Redis may have lost writes, so effectful calls wait for a repair", shards=len(repair.shards))
        self._repairing = repair is not None
        metrics.repairing.set(self._repairing)
        metrics.repair_left.set(repair.total - repair.read if repair else 0)

    def _note_replicas(self) -> None:
        missing = self._store.replicas_missing
        if missing > self._missing:
            log.warning("a Redis replica is gone or behind; claims go on without it", missing=missing)
        self._missing = missing
        self._metrics.replicas.set(self._store.replicas_waited_for)
        self._metrics.replicas_missing.set(missing)
