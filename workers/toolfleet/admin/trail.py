"""Reads the audit trail."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import get_args

import structlog

from toolfleet.admin.audit import check_text
from toolfleet.admin.connections import Connections
from toolfleet.admin.entries import entry_of
from toolfleet.admin.query import is_plain
from toolfleet.broker import Partition, Record
from toolfleet.broker.tail import Tail
from toolfleet.broker.writer import key_hash
from toolfleet.errors import UsageError
from toolfleet_contracts.audit import AuditEntry
from toolfleet_contracts.words import Status

log = structlog.get_logger()

_MOST_HELD = 20_000
_STALE_MS = 600_000  # how long a worker may go on writing by a number of partitions that has since grown
_TIME = attrgetter("time")


@dataclass(frozen=True, kw_only=True)
class Filter:
    """An entry must match every field that is given."""

    tenant: str | None = None
    session: str | None = None
    user: str | None = None
    tool: str | None = None
    id: str | None = None
    status: str | None = None
    """Only `outcome` entries match: every `proposed` one is `not_run`, whatever became of its call."""
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        if self.tenant is not None:
            check_text("the tenant", self.tenant)
        if self.status is not None and self.status not in get_args(Status):
            raise UsageError(f"{self.status!r} is not a status; use one of {', '.join(get_args(Status))}")

    def matches(self, entry: AuditEntry) -> bool:
        return (
            self.tenant in (None, entry.tenant)
            and self.session in (None, entry.session_id)
            and self.user in (None, entry.user_id)
            and self.tool in (None, entry.tool)
            and self.id in (None, entry.id)
            and (self.status is None or (entry.phase, entry.status) == ("outcome", self.status))
            and (self.since is None or entry.time >= self.since)
            and (self.until is None or entry.time < self.until)
        )


class Trail:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def read(self, filter: Filter, *, follow: bool = False) -> AsyncGenerator[list[AuditEntry]]:
        """The matching entries, oldest first, in batches that are never empty. With `follow`, then each new one."""
        tenants = None if filter.tenant is None else [filter.tenant]
        async with TenantTail(self._connections, tenants, filter.since) as tail:
            # How far in time each unfinished partition has been read. What is older than all of them can go out.
            reached = {where.partition: 0 for where, start in tail.starts.items() if start < tail.ends[where]}
            held: list[AuditEntry] = []
            async for records in tail.existing():
                if not records:
                    continue
                last = records[-1]
                reached[last.partition] = last.timestamp
                if last.offset + 1 >= tail.ends[Partition(last.topic, last.partition)]:
                    del reached[last.partition]
                held = sorted(held + _entries(records, filter), key=_TIME)
                horizon = min(reached.values(), default=0) / 1000
                if count := max(sum(entry.time.timestamp() < horizon for entry in held), len(held) - _MOST_HELD):
                    yield held[:count]
                    del held[:count]
            if held:
                yield held
            if follow:
                async for records in tail.follow():
                    if entries := _entries(records, filter):
                        yield entries

    async def history(self, tenant: str, id: str, since: datetime | None = None) -> list[AuditEntry]:
        """Every entry of one call, oldest first."""
        async with aclosing(self.read(Filter(tenant=tenant, id=id, since=since))) as batches:
            return sorted([entry async for entries in batches for entry in entries], key=_TIME)


class TenantTail(Tail):
    """The audit topic from `since` on, without the partitions that cannot hold these tenants' entries."""

    def __init__(self, connections: Connections, tenants: Collection[str] | None, since: datetime | None) -> None:
        start = int(min(since, datetime.now(UTC)).timestamp() * 1000) - _STALE_MS if since else None
        super().__init__(connections.settings, connections.topics.audit, "beginning" if start is None else start)
        self._tenants = tenants

    async def ends_at(self, until: datetime | None) -> dict[Partition, int]:
        """Where each partition's entries from before that time end, with a margin for writers' clocks."""
        ends = await self.offsets_at(int(until.timestamp() * 1000) + _STALE_MS) if until else self.ends
        # Once the last partition was there, a tenant's entries went to its present one only.
        if self._tenants and (grown := await self.first_time(self._partition_count - 1)) is not None:
            homes = {key_hash(tenant.encode()) % self._partition_count for tenant in self._tenants}
            moved = await self.offsets_at(grown + _STALE_MS)
            return {where: end if where.partition in homes else min(end, moved[where]) for where, end in ends.items()}
        return ends

    async def _first_offsets(self) -> dict[Partition, int]:
        self.starts = await super()._first_offsets()
        if self._start != "beginning" and self.starts == self.ends != self.beginnings:
            self._start = 0  # the embedded broker finds nothing by time, not even from the very first
            if await super()._first_offsets() != self.beginnings:
                self.starts = self.beginnings
        if self._tenants:
            # Adding partitions moves a tenant, so try each number of partitions that the topic may have had.
            # A partition with a record from before the start has existed all along.
            old = [where.partition for where, start in self.starts.items() if start > self.beginnings[where]]
            sizes = range(max(old, default=0) + 1, len(self.starts) + 1)
            homes = {key_hash(tenant.encode()) % size for tenant in self._tenants for size in sizes}
            self.starts = {where: start for where, start in self.starts.items() if where.partition in homes}
            self.ends = {where: self.ends[where] for where in self.starts}
        return self.starts


def _entries(records: list[Record], filter: Filter) -> list[AuditEntry]:
    key = None if filter.tenant is None else filter.tenant.encode()
    # Most records are ruled out without being parsed. These names are written the same way by any JSON encoder.
    words = [name.encode() for name in (filter.id, filter.session, filter.user, filter.tool) if name and is_plain(name)]
    entries = []
    for record in records:
        value = record.value or b""
        if key not in (None, record.key) or not all(word in value for word in words):
            continue
        if (entry := entry_of(record)) is None:
            log.warning("skipped a record that is no audit entry", at=f"{record.partition}/{record.offset}")
        elif filter.matches(entry):
            entries.append(entry)
    return entries
