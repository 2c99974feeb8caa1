"""The fleet at a glance."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from toolfleet.admin.connections import Connections
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.health import take_pulse
from toolfleet.ledger.roster import Roster, WorkerReport
from toolfleet.ledger.store import Store
from toolfleet_contracts import ToolDescriptor


@dataclass(frozen=True, slots=True)
class Status:
    workers: list[WorkerReport]
    backlog: int
    """As the live workers report it. With none, nobody counts."""
    pending_approvals: int
    oldest_approval_seconds: float
    unresolved: int


class ToolListing(ToolDescriptor):
    workers: int
    """How many serve this version of it."""


class Fleet:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def status(self) -> Status:
        store = await self._connections.store()
        with _reporting_outage(store):
            workers, pulse = await Roster(store).workers(), await take_pulse(store)
        backlog = sum(worker.backlog for worker in workers)
        return Status(workers, backlog, pulse.parked, pulse.longest_parked_ms / 1000, pulse.unresolved)

    async def tools(self) -> list[ToolListing]:
        """Every tool of every live worker, whoever may see it."""
        store = await self._connections.store()
        roster, found, served = Roster(store), {}, Counter[str]()
        with _reporting_outage(store):
            for catalog, count in Counter(worker.catalog for worker in await roster.workers()).items():
                tools = {tool.version: tool for tool in await roster.catalog(catalog)}
                found.update(tools)
                served.update(dict.fromkeys(tools, count))
        listings = [ToolListing(**dict(tool), workers=served[version]) for version, tool in found.items()]
        return sorted(listings, key=lambda tool: (tool.name, tool.version))


@contextmanager
def _reporting_outage(store: Store) -> Iterator[None]:
    try:
        yield
    except LedgerError as error:
        raise SetupError(f"Redis at {store.address} does not answer ({error})") from None
