"""Reads the audit trail backwards, for a limited time, and says where to go on."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, Self

from toolfleet.admin.connections import Connections
from toolfleet.admin.entries import Fields, entry_of, fields_of
from toolfleet.admin.times import moment
from toolfleet.admin.trail import TenantTail
from toolfleet.broker import Partition, Record
from toolfleet.errors import UsageError
from toolfleet_contracts.audit import AuditEntry

_FIRST_STRETCH, _LONGEST_STRETCH = 2000, 64_000  # records
_MOST_PENDING = 200
_AT_ONCE = 4


class EntryFilter(Protocol):
    def may_hold(self, data: bytes) -> bool:
        """False only if no wanted entry can be among these bytes."""

    def accepts(self, fields: Fields) -> bool: ...


def write_place(offsets: dict[int, int]) -> str:
    return "_".join(f"{partition}-{offset}" for partition, offset in sorted(offsets.items()))


def read_place(text: str) -> dict[int, int]:
    if not re.fullmatch(r"[0-9]{1,6}-[0-9]{1,18}(_[0-9]{1,6}-[0-9]{1,18})*", text):
        raise UsageError(f"{text!r} is not a place to go on from; start again without it")
    return {int(partition): int(offset) for partition, offset in re.findall(r"(\d+)-(\d+)", text)}


@dataclass(slots=True)
class _Cursor:
    """A scan's position in one partition. Offsets from `unread.stop` on are read; `pending` has their matches."""

    partition: Partition
    unread: range
    reached: float = float("inf")
    stretch: int = _FIRST_STRETCH
    pending: deque[Record] = field(default_factory=deque)


class Scan:
    """The entries that a filter accepts, newest first. `tenants` is None for all, and `place` an earlier scan's."""

    def __init__(
        self,
        connections: Connections,
        filter: EntryFilter,
        tenants: Collection[str] | None,
        since: datetime | None = None,
        until: datetime | None = None,
        place: str | None = None,
    ) -> None:
        self._filter, self._tenants, self._since, self._until = filter, tenants, since, until
        self._from = read_place(place) if place else None
        self._tail = TenantTail(connections, tenants, since)
        self._cursors: list[_Cursor] = []

    async def __aenter__(self) -> Self:
        tail = await self._tail.__aenter__()
        try:
            ends = await tail.ends_at(self._until)
        except BaseException:
            await tail.__aexit__()
            raise
        for where, end in ends.items():
            end = end if self._from is None else min(end, self._from.get(where.partition, 0))
            self._cursors.append(_Cursor(where, range(tail.starts[where], end)))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tail.__aexit__()

    @property
    def place(self) -> str | None:
        """Where a later scan goes on. It includes the entry at which the caller stopped. None if nothing is left."""
        ends = {x.partition.partition: x.pending[-1].offset + 1 if x.pending else x.unread.stop for x in self._left()}
        return write_place(ends) or None

    @property
    def reached(self) -> datetime | None:
        """All entries since about this time have been given out."""
        latest = max((x.pending[-1].timestamp if x.pending else x.reached for x in self._left()), default=None)
        return None if latest is None or latest == float("inf") else moment(int(latest))

    def _left(self) -> list[_Cursor]:
        return [cursor for cursor in self._cursors if cursor.pending or cursor.unread]

    async def entries(self, seconds: float) -> AsyncGenerator[AuditEntry]:
        """After that time it reads no more, and gives out what it has. Each partition is read at least once."""
        give_up = time.monotonic() + seconds
        while cursors := self._left():
            best = max((x for x in cursors if x.pending), key=lambda x: x.pending[-1].timestamp, default=None)
            behind = [x for x in cursors if not x.pending and (not best or x.reached > best.pending[-1].timestamp)]
            if time.monotonic() > give_up:
                behind = [cursor for cursor in behind if cursor.reached == float("inf")]
            if behind:
                behind.sort(key=lambda cursor: -cursor.reached)
                for failure in await asyncio.gather(*map(self._read, behind[:_AT_ONCE]), return_exceptions=True):
                    if failure:
                        raise failure
            elif best is None:
                return
            else:
                if entry := self._entry(best.pending[-1]):
                    yield entry
                best.pending.pop()

    async def _read(self, cursor: _Cursor) -> None:
        stretch, found, began = cursor.unread[-cursor.stretch :], deque[Record](maxlen=_MOST_PENDING), None
        accepts = self._filter.accepts
        keys = None if self._tenants is None else {tenant.encode() for tenant in self._tenants}
        async for sifted in self._tail.sift(cursor.partition, stretch, self._filter.may_hold):
            began = sifted.began if began is None else began
            records = (record for record in sifted.records if keys is None or record.key in keys)
            found += (record for record in records if (fields := fields_of(record)) and accepts(fields))
        if len(found) == _MOST_PENDING:  # older matches were dropped, and are read again
            stop, began, cursor.stretch = (
                found[0].offset,
                found[0].timestamp,
                max(cursor.stretch // 4, 2 * _MOST_PENDING),
            )
        else:
            stop, cursor.stretch = stretch.start, min(cursor.stretch * 2, _LONGEST_STRETCH)
        cursor.unread, cursor.pending, cursor.reached = range(cursor.unread.start, stop), found, began or 0

    def _entry(self, record: Record) -> AuditEntry | None:
        if (entry := entry_of(record)) is None:
            return None
        in_time = not (self._since and entry.time < self._since) and not (self._until and entry.time >= self._until)
        return entry if in_time and (self._tenants is None or entry.tenant in self._tenants) else None
