"""Takes records on, as far as there is room."""

import asyncio
import time
from collections.abc import Callable

from toolfleet.broker import Record, Topics
from toolfleet.broker.writer import Writer
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.worker.call.pipeline import Pipeline
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.fleet.cancellations import Cancellations
from toolfleet.worker.intake.admission import NO_FLOW, Admission
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.open_calls import OpenCalls, Work
from toolfleet.worker.intake.overflow import Overflow, flow_of, original_of
from toolfleet.worker.intake.overflow_rules import OverflowRules
from toolfleet.worker.intake.partitions import Partitions
from toolfleet_contracts import Issue, Request
from toolfleet_contracts.decode import InvalidRequest, decode_request

# Before the rest of the loop gets its turn. With more, the servers would idle while one long turn prepares their work.
_TAKEN_A_TURN = 96
_LEAST_FROM_A_SOURCE = 8
_MOVED_A_TURN = 4000
_REVIEW_SECONDS = 0.2


class Intake:
    def __init__(
        self,
        pipeline: Pipeline,
        cancellations: Cancellations,
        writer: Writer,
        settings: Settings,
        metrics: Metrics,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._wake = asyncio.Event()
        self.partitions = Partitions(settings, self._rebalanced, self._wake.set)
        self._topics = Topics(settings.namespace, settings.tenant_topics)
        self.overflow = Overflow(writer, self._topics.overflow, self._moved)
        self._room = Admission(settings.concurrency, settings.max_open_bytes)
        self.unfinished = OpenCalls(self._room, self._wake.set, fail)
        self.calls = self.unfinished.calls
        self._floods = OverflowRules(self._room, settings.concurrency, self.overflow.topic)
        self._pipeline = pipeline
        self._cancellations = cancellations
        self._settings = settings
        self._metrics = metrics

    def backlog(self) -> int:
        return self.partitions.backlog() + sum(call.attempt is None for call in self.calls)

    def oldest_running_seconds(self) -> float:
        attempts = (call.attempt for call in self.calls if call.attempt and not call.attempt.outcome.done())
        return max((attempt.age for attempt in attempts), default=0)

    def close(self) -> None:
        """Start nothing more."""
        self.partitions.close()
        for call in self.calls:
            call.abandon()

    def adopt(self, call: Delivery, work: Work) -> None:
        """Have a delivery that came from no partition counted, cancelled and drained with the rest."""
        call.cancelled = self._cancellations.covers(call)
        self.unfinished.add(call, None)
        self.unfinished.see_through(call, work)

    async def run(self, start: Callable[[list[Delivery]], None]) -> None:
        """`start` is given the calls that are taken on, and must see each of them finished or seen through."""
        turn = 0
        while await self._wake.wait() and not self.partitions.closed:
            self._wake.clear()
            calls: list[Delivery] = []
            while self.overflow.refused and self._room.used < self._room.size:
                self._take_on(*self.overflow.refused.pop(), calls)
            waiting = self.partitions.waiting()
            first = (turn := turn + 1) % (len(waiting) or 1)
            share = max(_TAKEN_A_TURN // (len(waiting) or 1), _LEAST_FROM_A_SOURCE)
            for source in waiting[first:] + waiting[:first]:
                if self._take_from(source, share, calls):
                    self.partitions.regulate(source)
                    self._wake.set()
            start(calls)
            await asyncio.sleep(0)

    async def review(self, has_spare_slots: Callable[[], bool]) -> None:
        """Several times a second, see which partitions are kept waiting."""
        time_before, cpu_before = time.monotonic(), time.thread_time()
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            now, cpu = time.monotonic(), time.thread_time()
            backlogs = [(s, self.partitions.end(s), s.count_taken()) for s in self.partitions.owned.values()]
            self._room.recount()
            seconds = now - time_before
            self._floods.review(backlogs, now, seconds, (cpu - cpu_before) / seconds, has_spare_slots())
            time_before, cpu_before = now, cpu
            self._wake.set()

    def _take_from(self, source: PartitionBuffer, share: int, calls: list[Delivery]) -> bool:
        """Take on or move the first records of a source, and say whether there were any."""
        room, floods, buffer, taken, moved = self._room, self._floods, source.buffer, 0, 0
        while buffer and taken < share and moved < _MOVED_A_TURN:
            move = False
            if room.crowded or floods.flooding:
                flow = flow_of(buffer[0])
                admitted = room.admits(flow)
                move = floods.should_move(source, flow, buffer[0].offset, admitted)
                if not (self.overflow.has_room if move else admitted):
                    break
            record, size = source.take()
            if not source.offsets.begin(record.offset):
                moved += 1
            elif move:
                moved += 1
                self.overflow.move(source, record, size)
            else:
                taken += 1
                self._take_on(source, record, size, calls)
        return bool(taken or moved)

    def _take_on(self, source: PartitionBuffer, record: Record, size: int, calls: list[Delivery]) -> None:
        offset = record.offset
        if record.topic == self.overflow.topic:
            record = original_of(record)
        try:
            request = decode_request(record.value, self._settings.max_request_bytes, self._settings.max_depth)
            if self._settings.tenant_topics or record.topic != self._topics.calls:
                self._require_own_lane(record, request)
        except InvalidRequest as error:
            self.unfinished.see_rejected((source, offset, NO_FLOW, size), self._pipeline.reject(record, error))
        else:
            calls.append(call := Delivery(record, request))
            call.suspect = offset < (source.inherited_end or 0)
            call.cancelled = self._cancellations.covers(call)
            self.unfinished.add(call, (source, offset, (request.tenant, request.tool), size))

    def _require_own_lane(self, record: Record, request: Request) -> None:
        # Refused unseen by the ledger: a stranger must neither read this tenant's results nor spoil its ids.
        # A tenant's topic goes by its name: overflow brings records from workers whose list differs from ours.
        allowed = self._topics.lane_of(request.tenant).calls, f"{self._topics.calls}.{request.tenant}"
        if self._topics.lane_from(record.topic).calls not in allowed:
            issue = Issue(path="/tenant", message=f"may not be served from {record.topic}")
            raise InvalidRequest([issue], request)

    def _rebalanced(self, lost: set[PartitionBuffer]) -> None:
        self._metrics.rebalances.inc()
        for call, place in self.calls.items():
            if place and place[0] in lost:
                call.abandon()

    def _moved(self, count: int) -> None:
        self._metrics.overflowed.inc(count)
        self._wake.set()
