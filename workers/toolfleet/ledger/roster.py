"""The workers that are serving, by their own reports."""

from datetime import datetime

from pydantic import BaseModel, TypeAdapter

from toolfleet.ledger.store import Store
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
    """Operations that have met a ledger entry which it cannot read."""


class Roster:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._key = f"{store.shards[1]}marker"

    async def report(self, report: WorkerReport, catalog: bytes) -> None:
        operation = "report", report.name, report.model_dump_json(), report.catalog
        if not await self._store.apply(self._key, *operation, False):
            await self._store.apply(self._key, *operation, catalog.decode())

    async def leave(self, name: str) -> None:
        await self._store.apply(self._key, "report", name, False, "", False)

    async def workers(self) -> list[WorkerReport]:
        """Those heard from within a lease, oldest first."""
        reports = map(WorkerReport.model_validate_json, await self._store.apply(self._key, "roster"))
        return sorted(reports, key=lambda report: report.started_at)

    async def catalog(self, digest: str) -> list[ToolDescriptor]:
        return CATALOG.validate_json(await self._store.apply(self._key, "catalog", digest))
