"""Keeps a worker's picture of the fleet up to date, and its own pool's tools in the catalog."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from toolfleet.broker import connection
from toolfleet.broker.catalog_topic import CatalogTopic
from toolfleet.broker.writer import Writer
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.pools import PoolLedger
from toolfleet.ledger.roster import Roster, WorkerReport
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.fleet.publishing import Publishing, name_in_two_pools, require_no_older_workers
from toolfleet.worker.fleet.registration import Registration
from toolfleet.worker.others import Others

log = structlog.get_logger()

_GAP_SECONDS = 0.02
_LOOK_SECONDS = 1
_REDIS_SECONDS = 1  # reads must go on without it
_TOPICS_GOOD_SECONDS = 0.25  # less than a pool's first worker takes to start


class FleetView:
    """One task does the reading, every second and whenever a call needs it. Calls share a reading."""

    def __init__(
        self,
        others: Others,
        registration: Registration,
        writer: Writer,
        store: Store,
        settings: Settings,
        changed: Callable[[dict[str, str]], None],
    ) -> None:
        self.workers: list[WorkerReport] = []
        """Every pool's workers, oldest first, as Redis last gave them."""
        self.is_current = False
        """Whether Redis answered the last reading."""
        self._others = others
        self._registration = registration
        self._writer = writer
        self._roster, self._ledger = Roster(store), PoolLedger(store)
        self._topic = CatalogTopic(writer, settings)
        others.catalog = self._topic.catalog
        self._publishing = Publishing(others.registry, others.catalog, settings)
        self._settings = settings
        self._changed = changed
        self._names: dict[str, frozenset[str]] = {}  # by the digest of a worker's tools
        self._with_secrets: set[str] = set()
        self._secrets_marked = False
        self._topics_seen_at = 0.0
        self._adopted = 0
        self._waiters: list[asyncio.Future[bool]] = []
        self._wake = asyncio.Event()
        self._unreadable = False
        self._complaints: set[str] = set()

    def serving(self, pool: str) -> list[WorkerReport]:
        return [worker for worker in self.workers if worker.pool == pool and not worker.draining]

    def names_of(self, worker: WorkerReport) -> frozenset[str]:
        return self._names[worker.catalog]

    async def refresh(self, delivery: Delivery) -> None:
        """Wait for a reading that begins now, since the call's caller may have just learned of its tool."""
        while True:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self._wake.set()
            if await delivery.wait(float("inf"), waiter):
                return

    async def enter(self) -> None:
        """Claim this worker's names. Raises SetupError if it must not serve."""
        pool, catalog = self._settings.pool, self._others.catalog
        await self._topic.read()
        await self._read_redis(roster=True)
        if self._topic.exists:
            require_no_older_workers(pool, self.workers)
            if taken := self._unpublished_rivals() | self._publishing.taken():
                raise name_in_two_pools(pool, taken)
            await self._registration.report()  # first, so that the others know who is the newest
            changes = self._publishing.additions(time.time(), rewrite=True)
            new = [name for _, name in changes if name not in catalog.owners]
            await self._topic.write(changes)
            # Two pools may have claimed a name at once. The later writer sees both claims, and withdraws its own.
            if taken := {name: rival for name in new if (rival := catalog.rival(pool, name))}:
                await self._topic.write({(pool, name): catalog.entries[pool, name].withdrawn() for name in new})
                raise name_in_two_pools(pool, taken)
        self._adopt()

    def _unpublished_rivals(self) -> dict[str, str]:
        """The default pool's workers publish only once they have noticed the catalog's topic."""
        own = self._others.registry.index.keys() - self._others.catalog.owners.keys()
        rivals = (worker for worker in self.workers if worker.pool != self._settings.pool)
        return {name: worker.pool for worker in rivals for name in own & self.names_of(worker)}

    async def close(self) -> None:
        await self._topic.close()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            waiters, self._waiters = self._waiters, []
            try:
                await self._read(asked=bool(waiters))
            except SetupError as error:
                if not self._unreadable:
                    log.warning(
                        "the catalog cannot be read; listings and calls for unknown tools wait", cause=str(error)
                    )
                self._unreadable = True
                self._waiters += [waiter for waiter in waiters if not waiter.done()]
                continue
            self._unreadable = False
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(True)
            await asyncio.sleep(_GAP_SECONDS)

    async def _read(self, *, asked: bool) -> None:
        await self._read_redis(roster=asked or self._topic.exists)
        if asked and not self._topic.exists and time.monotonic() - self._topics_seen_at > _TOPICS_GOOD_SECONDS:
            began = time.monotonic()
            if not await self._writer.refresh():
                raise connection.unreachable(self._settings)
            self._topics_seen_at = began
        await self._topic.read()
        if self._topic.exists:
            try:
                await self._publish()
            except SetupError as error:
                self._complain("this worker's tools cannot be put in the catalog", error)
        self._adopt()

    async def _publish(self) -> None:
        pool = self._settings.pool
        if taken := self._publishing.taken():
            self._complain("a tool's calls go to another pool", name_in_two_pools(pool, taken))
        serving = self.serving(pool)
        newest = self.is_current and bool(serving) and serving[-1].name == self._registration.name
        served = {name for worker in self.workers if worker.pool == pool for name in self.names_of(worker)}
        withdrawals = self._publishing.withdrawals(served if newest else None, time.monotonic())
        await self._topic.write({**self._publishing.additions(time.time(), rewrite=newest), **withdrawals})

    async def _read_redis(self, *, roster: bool) -> None:
        answered = False
        if self._roster.store.up.is_set():
            with suppress(LedgerError, TimeoutError):
                async with asyncio.timeout(_REDIS_SECONDS):
                    if roster:
                        await self._read_roster()
                    own = any(tool.secrets for tools in self._others.registry.index.copy().values() for tool in tools)
                    seen = own or any(worker.catalog in self._with_secrets for worker in self.workers)
                    self._secrets_marked |= await self._ledger.secrets_marked(seen=seen)
                    answered = True
        self.is_current = answered

    async def _read_roster(self) -> None:
        workers, names = await self._roster.workers(), {}
        for digest in {worker.catalog for worker in workers}:
            if not (known := self._names.get(digest)):
                tools = await self._roster.catalog(digest)
                known = frozenset(tool.name for tool in tools)
                if any(tool.has_secrets for tool in tools):
                    self._with_secrets.add(digest)
            names[digest] = known
        self.workers, self._names = workers, names

    def _adopt(self) -> None:
        others = self._others
        others.may_have_secrets = self._secrets_marked or others.catalog.has_secrets or not self.is_current
        if self._adopted == others.catalog.readings:
            return
        self._adopted = others.catalog.readings
        others.elsewhere = {name: pool for name, pool in others.catalog.owners.items() if pool != others.pool}
        self._changed(others.elsewhere)
        self._registration.pools = others.catalog.pools()

    def _complain(self, event: str, error: SetupError) -> None:
        if str(error) not in self._complaints:
            self._complaints.add(str(error))
            log.error(event, cause=str(error))
