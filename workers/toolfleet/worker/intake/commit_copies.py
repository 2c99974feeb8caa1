"""Keeps a copy of each commit in Redis. Kafka drops the offsets of a group that is deleted, or empty for 7 days.

An old copy is safe: it only makes a worker read finished records again. So nothing waits for a copy to be written.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import structlog

from toolfleet.broker import Partition
from toolfleet.broker.group import Commit
from toolfleet.ledger.commits import Commits
from toolfleet.ledger.failures import LedgerDown, UnreadableEntry
from toolfleet.ledger.store import results_of
from toolfleet.retrying import until_it_works

log = structlog.get_logger()

_PATIENCE_SECONDS = 3  # reads must go on without Redis
_RETRY_SECONDS = 0.25
_LAST_WRITE_SECONDS = 0.5


class CommitCopies:
    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        self._unwritten: dict[Partition, tuple[str, Commit]] = {}
        self._wake = asyncio.Event()
        self.restored = 0
        """How many partitions this worker has resumed from a copy."""

    async def restore(self, topic_ids: Mapping[Partition, str]) -> dict[Partition, Commit]:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                copies = await asyncio.gather(*(self._read(partition, id) for partition, id in topic_ids.items()))
        except TimeoutError:
            log.warning(
                "Kafka has no offsets for these partitions, and Redis cannot be asked for a copy; "
                "reading them from their beginning",
                partitions=sorted(f"{topic}/{number}" for topic, number in topic_ids),
            )
            return {}
        found = {partition: Commit(*copy) for partition, copy in zip(topic_ids, copies, strict=True) if copy}
        if found:
            self.restored += len(found)
            log.warning(
                "Kafka has lost the group's offsets; resuming from their copy in Redis",
                offsets={f"{topic}/{number}": commit.offset for (topic, number), commit in sorted(found.items())},
            )
        return found

    async def _read(self, partition: Partition, topic_id: str) -> tuple[int, str] | None:
        read = partial(self._commits.read, partition, topic_id)
        try:
            try:
                return await read()
            except LedgerDown as error:
                return await until_it_works(read, error, on=LedgerDown, seconds=_RETRY_SECONDS)
        except UnreadableEntry as error:
            log.warning(
                "the copy of a commit cannot be read", partition="/".join(map(str, partition)), cause=str(error)
            )
            return None

    def keep(self, partition: Partition, topic_id: str, commit: Commit) -> None:
        self._unwritten[partition] = topic_id, commit
        self._wake.set()

    async def run(self) -> None:
        try:
            while await self._wake.wait():
                self._wake.clear()
                await self._write()
                if self._unwritten:
                    await asyncio.sleep(_RETRY_SECONDS)
                    self._wake.set()
        finally:
            with suppress(TimeoutError):  # the drain's last commit
                async with asyncio.timeout(_LAST_WRITE_SECONDS):
                    await self._write()

    async def _write(self) -> None:
        copies = dict(self._unwritten)
        results = await results_of([self._commits.write(p, id, *commit) for p, (id, commit) in copies.items()])
        for (partition, copy), result in zip(copies.items(), results, strict=True):
            if not isinstance(result, BaseException) and self._unwritten[partition] == copy:
                del self._unwritten[partition]
