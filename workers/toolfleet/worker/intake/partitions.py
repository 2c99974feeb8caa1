"""The partitions that this worker owns, as the consumer group sees them."""

from collections.abc import Callable, Mapping

import structlog

from toolfleet.broker import Partition, Record, Topics
from toolfleet.broker.group import Commit, Copies, Group
from toolfleet.settings import Settings
from toolfleet.worker.intake.buffer import PartitionBuffer

log = structlog.get_logger()

_UNTOUCHED = Commit(0, "1:0:")


class Partitions:
    """`changed` is told the sources that were lost in a rebalance, and `arrived` that records wait."""

    def __init__(
        self,
        settings: Settings,
        copies: Copies,
        changed: Callable[[set[PartitionBuffer]], None],
        arrived: Callable[[], None],
    ) -> None:
        topics = Topics.of_worker(settings)
        self.group = Group(settings, topics.group, topics.for_workers, self, copies)
        self.owned: dict[Partition, PartitionBuffer] = {}
        self._orphans: list[PartitionBuffer] = []
        self._changed = changed
        self._arrived = arrived
        self.closed = False

    def assigned(self, commits: Mapping[Partition, Commit | None]) -> dict[Partition, int]:
        # If the commit is still ours, nobody has moved on since, and we go on where we were with the calls we hold.
        kept = {p: source for p, source in self.owned.items() if p in commits and commits[p] == source.committed}
        self._changed({source for partition, source in self.owned.items() if partition not in kept})
        self.owned = {p: kept.get(p) or PartitionBuffer(p, commit) for p, commit in commits.items()}
        for source in self.owned.values():
            self.regulate(source)
        log.info("assigned", partitions=[f"{topic}/{number}" for topic, number in sorted(commits)])
        return {partition: source.position for partition, source in self.owned.items()}

    def received(self, partition: Partition, records: list[Record], position: int, end: int) -> None:
        source = self.owned[partition]
        if source.was_truncated(records, position):
            log.warning("a partition was truncated; reading it anew", partition=f"{partition[0]}/{partition[1]}")
            self._orphans.append(source)  # what waits in it is in Kafka no more, so we are its only chance
            committed, source = source.committed, PartitionBuffer(partition, None)
            self.owned[partition], source.committed = source, committed
        source.add(records, position, end)
        self.regulate(source)
        self._arrived()

    def uncommitted(self) -> dict[Partition, Commit]:
        commits = {partition: source.commit() for partition, source in self.owned.items()}
        return {p: commit for p, commit in commits.items() if commit != (self.owned[p].committed or _UNTOUCHED)}

    def committed(self, commits: Mapping[Partition, Commit]) -> None:
        for partition in commits.keys() & self.owned.keys():
            self.owned[partition].committed = commits[partition]

    def waiting(self) -> list[PartitionBuffer]:
        """The sources with records to take on."""
        if self._orphans:
            self._orphans = [source for source in self._orphans if source.buffer]
        return self._orphans + [source for source in self.owned.values() if source.buffer]

    def end(self, source: PartitionBuffer) -> int:
        return max(self.group.ends.get(source.partition, 0), source.position)

    def backlog(self) -> int:
        return sum(self.end(source) - source.position + len(source.buffer) for source in self.owned.values())

    def regulate(self, source: PartitionBuffer) -> None:
        if self.owned.get(source.partition) is source:
            self.group.pause(source.partition, self.closed or source.full)

    def close(self) -> None:
        """Fetch no more. Polling goes on, paused, since the group would otherwise take us for dead."""
        self.closed = True
        for source in self.owned.values():
            self.regulate(source)

    async def hand_over(self) -> None:
        """Commit and leave the group. What still runs here is delivered again, and waits for us in the ledger."""
        await self.group.leave()
        self.owned = {}
