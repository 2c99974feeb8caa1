"""The workers that are serving, by their own reports."""

from datetime import datetime

from pydantic import BaseModel, TypeAdapter

from toolfleet.ledger.store import Store
from toolfleet.settings import DEFAULT_POOL
from toolfleet_contracts import ToolDescriptor

CATALOG = TypeAdapter(list[ToolDescriptor])


class WorkerReport(BaseModel):
    """Workers of two releases read each other's during a deploy, so a new field needs a default."""

    name: str
    host: str
    pid: int
    version: str
    started_at: datetime
    draining: bool
    running: int
    concurrency: int
    backlog: int
    partitions: list[str]
    outcomes: dict[str, int]
    catalog: str
    unreadable: int = 0
    """How many of its operations have met a ledger entry that it cannot read."""
    offsets_restored: int = 0
    """Partitions that it resumed from the copy of a commit."""
    max_request_bytes: int = 0
    max_reply_bytes: int = 0
    repairs: bool = False
    """It can rebuild the ledger: it is not of release 3087a57, and may read the audit topic."""
    replicas: int = 0
    """How many of Redis' replicas its claims wait for."""
    held: dict[str, int] | None = None
    """Its waiting calls, by the name of their hold. None from a release that knows no holds."""
    pool: str = DEFAULT_POOL
    pools: list[str] | None = None
    """The pools that it has found in the catalog. None from a release that knows no pools."""
    pool_backlogs: dict[str, int] = {}
    """The other pools' backlogs. Only workers of the default pool measure them."""
    tenant_topics: list[str] = []
    store: str | None = None


class Roster:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._key = f"{store.shards[1]}marker"

    async def report(self, report: WorkerReport, catalog: bytes) -> None:
        operation = "report", report.name, report.model_dump_json(), report.catalog
        if not await self.store.apply(self._key, *operation, False):
            await self.store.apply(self._key, *operation, catalog.decode())

    async def leave(self, name: str) -> None:
        await self.store.apply(self._key, "report", name, False, "", False)

    async def workers(self, pool: str | None = None) -> list[WorkerReport]:
        """Those heard from within a lease, of one pool or all, oldest first."""
        reports = map(WorkerReport.model_validate_json, await self.store.apply(self._key, "roster"))
        return sorted((one for one in reports if pool in (None, one.pool)), key=lambda report: report.started_at)

    async def catalog(self, digest: str) -> list[ToolDescriptor]:
        return CATALOG.validate_json(await self.store.apply(self._key, "catalog", digest))
