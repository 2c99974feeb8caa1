"""Takes records on, as far as there is room."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from toolfleet.broker import Record, Topics
from toolfleet.broker.writer import Writer
from toolfleet.ledger.strikes import Strikes
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.intake.admission import NO_FLOW, Admission
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.open_calls import OpenCalls, Place, Work
from toolfleet.worker.intake.overflow import Overflow, flow_of, original_of
from toolfleet.worker.intake.overflow_rules import OverflowRules
from toolfleet.worker.intake.partitions import Partitions
from toolfleet.worker.intake.start_marks import StartMarks
from toolfleet_contracts import Issue, Request
from toolfleet_contracts.decode import InvalidRequest, decode_request

# Before the rest of the loop gets its turn. With more, the servers would idle while one long turn prepares their work.
_TAKEN_A_TURN = 96
_LEAST_FROM_A_SOURCE = 8
_MOVED_A_TURN = 4000
_REVIEW_SECONDS = 0.2


class RecordHandling(Protocol):
    def handle(self, delivery: Delivery) -> Work: ...

    def reject(self, record: Record, error: InvalidRequest) -> Work: ...


class Intake:
    def __init__(
        self,
        is_cancelled: Callable[[Delivery], bool],
        writer: Writer,
        strikes: Strikes,
        settings: Settings,
        metrics: Metrics,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._wake = asyncio.Event()
        self._topics = Topics(settings.namespace, settings.tenant_topics)
        self._admission = Admission(settings.concurrency, settings.max_open_calls, settings.max_open_bytes)
        self.partitions = Partitions(settings, self._rebalanced, self._wake.set)
        self.overflow = Overflow(writer, self._topics.overflow, self._moved)
        self.calls = OpenCalls(self._admission, self._wake.set, fail)
        self.marks = StartMarks(strikes, self._wake.set)
        self._rules = OverflowRules(self._admission, settings.concurrency, self.overflow.topic)
        self._is_cancelled = is_cancelled
        self._settings = settings
        self._metrics = metrics

    def backlog(self) -> int:
        return self.partitions.backlog() + sum(call.attempt is None for call in self.calls)

    def oldest_running_seconds(self) -> float:
        now, attempts = time.monotonic(), (call.attempt for call in self.calls)
        return max((now - attempt.began for attempt in attempts if attempt and not attempt.result.done()), default=0)

    def close(self) -> None:
        """Start nothing more."""
        self.partitions.close()
        for call in self.calls:
            call.abandon()

    def adopt(self, delivery: Delivery, work: Work, place: Place | None = None) -> None:
        """Have a delivery counted, cancelled and drained with the rest."""
        if self._is_cancelled(delivery):
            delivery.cancel()
        self.calls.start(delivery, place, work)

    async def run(self, handler: RecordHandling) -> None:
        turn = 0
        while await self._wake.wait() and not self.partitions.closed:
            self._wake.clear()
            while self.overflow.refused and self._admission.used < self._admission.size:
                self._take_on(*self.overflow.refused.pop(), handler)
            waiting = self.partitions.waiting()
            first = (turn := turn + 1) % (len(waiting) or 1)
            share = max(_TAKEN_A_TURN // (len(waiting) or 1), _LEAST_FROM_A_SOURCE)
            for source in waiting[first:] + waiting[:first]:
                if self._take_from(source, share, handler):
                    self.partitions.regulate(source)
                    self._wake.set()
            await asyncio.sleep(0)

    async def review(self, has_spare_slots: Callable[[], bool]) -> None:
        """Several times a second, see which partitions are kept waiting."""
        time_before, cpu_before = time.monotonic(), time.thread_time()
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            now, cpu = time.monotonic(), time.thread_time()
            backlogs = [(s, self.partitions.end(s), s.count_taken()) for s in self.partitions.owned.values()]
            self._admission.recount()
            seconds = now - time_before
            self._rules.review(backlogs, now, seconds, (cpu - cpu_before) / seconds, has_spare_slots())
            time_before, cpu_before = now, cpu
            self._wake.set()

    def _take_from(self, source: PartitionBuffer, share: int, handler: RecordHandling) -> bool:
        """Take on or move the first records of a partition, and say whether there were any."""
        admission, rules, buffer, taken, moved = self._admission, self._rules, source.buffer, 0, 0
        while buffer and taken < share and moved < _MOVED_A_TURN:
            move = False
            if admission.crowded or rules.flooding:
                flow = admission.flow_for(*flow_of(buffer[0]))
                admitted = admission.admits(flow)
                move = rules.should_move(source, flow, buffer[0].offset, admitted)
                if not (self.overflow.has_room if move else admitted):
                    break
            if not move and not self.marks.allows(source, buffer[0].offset):
                break
            record, size = source.take()
            if not source.offsets.begin(record.offset):
                moved += 1
            elif move:
                moved += 1
                self.overflow.move(source, record, size)
            else:
                taken += 1
                self._take_on(source, record, size, handler)
        return bool(taken or moved)

    def _take_on(self, source: PartitionBuffer, record: Record, size: int, handler: RecordHandling) -> None:
        offset, cost = record.offset, self._admission.cost_of(size)
        if record.topic == self.overflow.topic:
            record = original_of(record)
        try:
            request = decode_request(record.value, self._settings.max_request_bytes, self._settings.max_depth)
            if self._settings.tenant_topics or record.topic != self._topics.calls:
                self._require_own_lane(record, request)
        except InvalidRequest as error:
            self.calls.start(None, Place(source, offset, NO_FLOW, size, cost), handler.reject(record, error))
        else:
            delivery = Delivery(record, request, source.is_suspect(offset))
            flow = self._admission.flow_for(request.tenant, request.tool)
            self.adopt(delivery, handler.handle(delivery), Place(source, offset, flow, size, cost))

    def _require_own_lane(self, record: Record, request: Request) -> None:
        # Refused unseen by the ledger: a stranger must neither read this tenant's results nor spoil its ids.
        # A tenant's topic goes by its name: overflow brings records from workers whose list differs from ours.
        allowed = self._topics.lane_of(request.tenant).calls, f"{self._topics.calls}.{request.tenant}"
        if self._topics.lane_from(record.topic).calls not in allowed:
            issue = Issue(path="/tenant", message=f"may not be served from {record.topic}")
            raise InvalidRequest([issue], request)

    def _rebalanced(self, lost: set[PartitionBuffer]) -> None:
        self._metrics.rebalances.inc()
        for delivery in self.calls.from_sources(lost):
            delivery.abandon()

    def _moved(self, count: int) -> None:
        self._metrics.overflowed.inc(count)
        self._wake.set()
