"""Takes records on, as far as there is room, and keeps track of them until they are finished."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import structlog

from toolfleet.broker import Partition, Record, Topics
from toolfleet.broker.group import Commit, Group
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.worker.cancellations import Cancellations
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.pipeline import Pipeline
from toolfleet.worker.source import Source
from toolfleet_contracts.decode import InvalidRequest, decode_request

log = structlog.get_logger()

_TURN_RECORDS = 250  # from one partition, before the next one and the rest of the loop get their turn


class Intake:
    def __init__(
        self,
        pipeline: Pipeline,
        cancellations: Cancellations,
        settings: Settings,
        metrics: Metrics,
        fail: Callable[[BaseException], None],
    ) -> None:
        topics = Topics(settings.namespace)
        self.group = Group(settings, topics.group, [topics.calls], self)
        self.calls: dict[Delivery, Source] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self._pipeline = pipeline
        self._cancellations = cancellations
        self._settings = settings
        self._metrics = metrics
        self._fail = fail
        self._sources: dict[Partition, Source] = {}
        self._most_open = 2 * settings.concurrency + 1000
        self._open_bytes = 0
        self._wake = asyncio.Event()
        self._closed = False

    def assigned(self, commits: Mapping[Partition, Commit | None]) -> dict[Partition, int]:
        # If the commit is still ours, nobody has moved on since, and we go on where we were with the calls we hold.
        kept = {p: source for p, source in self._sources.items() if p in commits and commits[p] == source.committed}
        for call, source in self.calls.items():
            if source is self._sources.get(source.partition) and source.partition not in kept:
                call.abandon()
        self._sources = {p: kept.get(p) or Source(p, commit) for p, commit in commits.items()}
        for partition, source in self._sources.items():
            self.group.pause(partition, self._closed or source.full)
        self._metrics.rebalances.inc()
        log.info("assigned", partitions=sorted(f"{topic}/{number}" for topic, number in commits))
        return {partition: source.position for partition, source in self._sources.items()}

    def received(self, partition: Partition, records: list[Record], position: int, end: int) -> None:
        source = self._sources[partition]
        if source.was_truncated(records, position):
            log.warning("a partition was truncated; reading it anew", partition=f"{partition[0]}/{partition[1]}")
            while source.buffer and not self._closed:  # these are in Kafka no more, so we are their only chance
                self._take_on(source)
            committed, source = source.committed, Source(partition, None)
            self._sources[partition], source.committed = source, committed
        source.add(records, position, end)
        self.group.pause(partition, self._closed or source.full)
        self._wake.set()

    def uncommitted(self) -> dict[Partition, Commit]:
        commits = {partition: source.commit() for partition, source in self._sources.items()}
        return {
            p: commit for p, commit in commits.items() if commit != self._sources[p].committed and commit[1] != "1:0:"
        }

    def committed(self, commits: Mapping[Partition, Commit]) -> None:
        for partition in commits.keys() & self._sources.keys():
            self._sources[partition].committed = commits[partition]

    def backlog(self) -> int:
        unread = sum(max(self.group.ends.get(p, 0) - source.position, 0) for p, source in self._sources.items())
        waiting = sum(len(source.buffer) for source in self._sources.values())
        return unread + waiting + sum(call.attempt is None for call in self.calls)

    def close(self) -> None:
        """Start nothing more. Polling goes on, paused, since the group would otherwise take us for dead."""
        self._closed = True
        for partition in self._sources:
            self.group.pause(partition, True)
        for call in self.calls:
            call.abandon()

    async def run(self) -> None:
        turn = 0
        while True:
            await self._wake.wait()
            waiting = [source for source in self._sources.values() if source.buffer]
            if self._closed or not waiting or not self._has_room():
                self._wake.clear()
                continue
            source = waiting[(turn := turn + 1) % len(waiting)]
            for _ in range(min(len(source.buffer), _TURN_RECORDS)):
                self._take_on(source)
                if not self._has_room():
                    break
            self.group.pause(source.partition, source.full)
            await asyncio.sleep(0)

    def _has_room(self) -> bool:
        return len(self.tasks) < self._most_open and self._open_bytes < self._settings.max_open_bytes

    def _take_on(self, source: Source) -> None:
        record, size = source.take()
        if not source.offsets.begin(record.offset):
            return
        call = None
        try:
            request = decode_request(record.value, self._settings.max_request_bytes, self._settings.max_depth)
        except InvalidRequest as error:
            work = self._pipeline.reject(record, error)
        else:
            call = Delivery(record, request)
            call.suspect = record.offset < (source.inherited_end or 0)
            call.cancelled = self._cancellations.covers(call)
            self.calls[call] = source
            work = self._pipeline.serve(call)
        self._open_bytes += size
        self.tasks.add(asyncio.create_task(self._see_through(work, call, source, record.offset, size)))

    async def _see_through(
        self, work: Coroutine[Any, Any, None], call: Delivery | None, source: Source, offset: int, size: int
    ) -> None:
        task = asyncio.current_task()
        try:
            await work
            source.offsets.finish(offset)
        except Abandoned:
            pass
        except Exception as error:
            self._fail(error)
        finally:
            self._open_bytes -= size
            self.tasks.discard(task)
            self.calls.pop(call, None)  # type: ignore[arg-type]
            self._wake.set()
