"""Makes sure that the ledger is fit to rely on, and notices when Redis loses it."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

import structlog

from toolfleet.broker import Topics
from toolfleet.broker.tail import Tail
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.health import Durability, heartbeat
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics

log = structlog.get_logger()


class LedgerMonitor:
    def __init__(self, store: Store, settings: Settings, metrics: Metrics, due: Callable[[list[str]], None]) -> None:
        self._store = store
        self._settings = settings
        self._metrics = metrics
        self._due = due
        self._since = 0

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
                "name a primary that has free memory and a user who may run scripts"
            ) from None

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(0.5 if self._store.up.is_set() else 0.1)
            try:
                await self._beat()
            except LedgerError as error:
                self._store.note_down(str(error))
                await self._store.reconnect()
            else:
                self._store.note_up()

    async def _beat(self, *, first_ledger: bool = False) -> None:
        running = self._store.last_seen > 0
        pulse = await heartbeat(self._store, first_ledger=first_ledger)
        self._metrics.unresolved.set(pulse.unresolved)
        self._metrics.approvals.set(pulse.parked)
        self._metrics.oldest_approval.set(pulse.longest_parked_ms / 1000)
        self._due(pulse.due)
        if pulse.remembers_since > self._since:
            self._since = pulse.remembers_since
            self._metrics.ledger_losses.inc(running)
            if running or self._store.last_seen - self._since < self._settings.retention_seconds * 1000:
                log.error(
                    "this is a new ledger: Redis lost data, so guarded requests sent before it get outcome_unknown",
                    since=datetime.fromtimestamp(self._since / 1000, UTC).isoformat(),
                )
