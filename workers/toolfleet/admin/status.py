"""The fleet at a glance."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from toolfleet.admin.connections import Connections, reporting_outage
from toolfleet.ledger.approval_queue import ApprovalQueue
from toolfleet.ledger.health import Repair, take_pulse
from toolfleet.ledger.holds import Hold, StoredHolds
from toolfleet.ledger.roster import Roster, WorkerReport
from toolfleet.settings import DEFAULT_POOL
from toolfleet_contracts import ToolDescriptor


class PoolStatus(NamedTuple):
    name: str
    workers: int
    backlog: int

    @property
    def is_stuck(self) -> bool:
        """Whether calls wait for it to get a worker. Every call passes through the default pool."""
        return not self.workers and bool(self.backlog or self.name == DEFAULT_POOL)


@dataclass(frozen=True, slots=True)
class Status:
    workers: list[WorkerReport]
    backlog: int
    """As the live workers report it, so it is 0 when there are none."""
    pending_approvals: int
    oldest_approval_seconds: float
    unresolved: int
    redis_full: bool
    repair: Repair | None = None
    """Set while the ledger is being rebuilt, or waits for a worker to do that."""
    replicas: int = 0
    notices_failovers: bool = True
    waiting: int = 0
    """Calls that wait for a time or a completion."""
    holds: Sequence[Hold] = ()
    """Those in force, pauses first."""

    def calls_held_by(self, hold: Hold) -> int:
        """In the workers. More may wait in the overflow topic, and count as backlog."""
        return sum((worker.held or {}).get(hold.name, 0) for worker in self.workers)

    @property
    def pools(self) -> list[PoolStatus]:
        """As the live workers know them, the default pool first. Empty if there is no other."""
        return _pools_of(self.workers)

    @property
    def ignoring_holds(self) -> int:
        """How many workers are of a release that does not obey holds."""
        return sum(worker.held is None for worker in self.workers)


def _pools_of(workers: list[WorkerReport]) -> list[PoolStatus]:
    names = {name for worker in workers for name in (worker.pool, *(worker.pools or ()))} - {DEFAULT_POOL}
    pools = []
    for name in [DEFAULT_POOL, *sorted(names)] if names else ():
        own = [worker for worker in workers if worker.pool == name]
        serving = sum(not worker.draining for worker in own)
        measured = 0 if serving else max(worker.pool_backlogs.get(name, 0) for worker in workers)
        pools.append(PoolStatus(name, serving, measured or sum(worker.backlog for worker in own)))
    return pools


class ToolListing(ToolDescriptor):
    workers: int
    """How many serve this version of it."""
    pool: str = DEFAULT_POOL


class Fleet:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def status(self) -> Status:
        store = await self._connections.store()
        with reporting_outage(store):
            workers, pulse = await Roster(store).workers(), await take_pulse(store)
            _, stored = await StoredHolds(store).read()
        holds = [hold for hold in stored if hold.is_in_force(time.time())]
        holds.sort(key=lambda hold: (hold.reason != "paused", hold.since))
        backlog = sum(pool.backlog for pool in _pools_of(workers)) or sum(worker.backlog for worker in workers)
        # The pulse also counts approvals that have expired, until a worker of their pool sweeps them away.
        queue = await ApprovalQueue(store).queue(None) if pulse.parked else []
        oldest = max(time.time() - queue[0].since / 1000, 0) if queue else 0
        waiting = len(queue), round(oldest, 3), pulse.unresolved
        return Status(
            workers,
            backlog,
            *waiting,
            pulse.full,
            pulse.repair,
            pulse.replicas,
            pulse.names_server,
            pulse.waiting,
            holds,
        )

    async def tools(self) -> list[ToolListing]:
        """Every tool of every live worker, whoever may see it."""
        store = await self._connections.store()
        roster, found, served = Roster(store), {}, Counter[tuple[str, str]]()
        with reporting_outage(store):
            for (catalog, pool), count in Counter((one.catalog, one.pool) for one in await roster.workers()).items():
                tools = {(tool.version, pool): tool for tool in await roster.catalog(catalog)}
                found.update(tools)
                served.update(dict.fromkeys(tools, count))
        listings = [ToolListing(**dict(tool), workers=served[name], pool=name[1]) for name, tool in found.items()]
        return sorted(listings, key=lambda tool: (tool.name, tool.version))
