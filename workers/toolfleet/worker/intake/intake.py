"""Turns fetched records into open calls, as many as the worker's limits allow. This is where backpressure begins."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from toolfleet.broker import Record, Topics
from toolfleet.broker.writer import Ack, Writer
from toolfleet.ledger.strikes import Strikes
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.intake.admission import NO_FLOW, Admission
from toolfleet.worker.intake.announcements import Announcements
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.busy import busy_seconds
from toolfleet.worker.intake.commit_copies import CommitCopies
from toolfleet.worker.intake.held import HeldRoom, KnownHolds
from toolfleet.worker.intake.open_calls import OpenCalls, Place, Work
from toolfleet.worker.intake.overflow import Overflow, flow_of, original_of
from toolfleet.worker.intake.overflow_rules import OverflowRules
from toolfleet.worker.intake.partitions import Partitions
from toolfleet.worker.intake.pool_copies import PoolCopies
from toolfleet.worker.intake.start_marks import StartMarks
from toolfleet_contracts import Issue, Request
from toolfleet_contracts.decode import InvalidRequest, decode_request

# Records taken before the event loop runs anything else. With more, Kafka and Redis would idle while we prepare work.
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
        holds: KnownHolds,
        writer: Writer,
        strikes: Strikes,
        copies: CommitCopies,
        settings: Settings,
        metrics: Metrics,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._wake = asyncio.Event()
        self._topics = Topics.of_worker(settings)
        self._admission = Admission(settings.concurrency, settings.max_open_calls, settings.max_open_bytes)
        self.copies = copies
        self.partitions = Partitions(settings, copies, self._rebalanced, self._wake.set)
        self._of_copies = frozenset(filter(self._topics.holds_copies, self._topics.for_workers))
        self.overflow = Overflow(writer, self._topics.overflow, self._moved, self._of_copies)
        self.pools = PoolCopies(writer, settings, metrics, self._wake.set)
        self._held = HeldRoom(holds, settings.max_open_bytes)
        # Overflow partitions that are not read until the next review, since a held call is at their head.
        self._held_up: set[PartitionBuffer] = set()
        self.calls = OpenCalls(self._admission, self._held, self.overflow, self._wake.set, fail)
        self.marks = StartMarks(strikes, self._wake.set)
        self.announcements = Announcements(strikes.store, self.overflow, self._has_overflow_backlog)
        self._rules = OverflowRules(self._admission, settings.concurrency, self.overflow.topic)
        self._is_cancelled = is_cancelled
        self._settings = settings
        self._metrics = metrics

    def backlog(self) -> int:
        return self.partitions.backlog() + self.calls.count_queued()

    def _has_overflow_backlog(self) -> bool:
        return any(source.partition.topic == self.overflow.topic for source in self.partitions.waiting())

    def unconfirmed_copies(self) -> list[Ack]:
        return [ack for topic in self._copied_to() for ack in topic.unconfirmed]

    def _copied_to(self) -> list[Overflow]:
        return [self.overflow, *self.pools.topics.values()]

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
            for topic in self._copied_to():
                while topic.refused and self._admission.used < self._admission.size:
                    self._take_on(*topic.refused.pop(), handler, movable=False)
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
        time_before, cpu_before = time.monotonic(), busy_seconds()
        openings = 0
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            now, cpu = time.monotonic(), busy_seconds()
            backlogs = [(s, self.partitions.end(s), s.count_taken()) for s in self.partitions.owned.values()]
            self._admission.recount()
            self._held.admission.recount()
            self._held_up.clear()
            if openings != (openings := self._held.holds.openings):
                self._rules.shorten_rests()
            seconds = now - time_before
            busy = (cpu - cpu_before) / seconds
            self._rules.review(backlogs, now, seconds, busy, has_spare_slots(), self.announcements.recent)
            time_before, cpu_before = now, cpu
            self._wake.set()

    def _take_from(self, source: PartitionBuffer, share: int, handler: RecordHandling) -> bool:
        """Take on or move the first records of a partition, and say whether there were any."""
        admission, rules, buffer, taken, moved = self._admission, self._rules, source.buffer, 0, 0
        holds, is_overflow = self._held.holds, source.partition.topic == self.overflow.topic
        while buffer and taken < share and moved < _MOVED_A_TURN and source not in self._held_up:
            if self.pools.routes and (pool := self.pools.topic_for(buffer[0])):
                record, size = source.take()
                moved += 1
                if source.offsets.begin(record.offset):
                    pool.forward(source, record, size)
                continue
            move, holder, flow = False, None, None
            # Elsewhere a held call is taken on like any other, since it may be a replay, and is set aside later.
            if holds.queues and (is_overflow or not self.overflow.has_room):
                holder = holds.holder(*(flow := flow_of(buffer[0]))[:2])
            if holder and not self._held.takes(holder) and not (is_overflow and self._is_over(buffer[0])):
                if not (self.overflow.has_room and (move := rules.should_move_held(source, buffer[0].offset))):
                    if is_overflow and self.overflow.has_room:
                        self._held_up.add(source)
                    break
            elif admission.crowded or rules.flooding or holder:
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
                self.overflow.move(source, record, size, flow)
            else:
                taken += 1
                delivery = self._take_on(source, record, size, handler)
                if holder and delivery:  # count it now, or many more would be taken before it is screened
                    self.calls.hold(delivery, holder)
        return bool(taken or moved)

    def _is_over(self, copy: Record) -> bool:
        """Whether a held request in the overflow topic has nothing left to wait for."""
        try:
            request = decode_request(copy.value, self._settings.max_request_bytes, self._settings.max_depth)
        except InvalidRequest:
            return True
        delivery = Delivery(original_of(copy), request)
        return delivery.seconds_left() <= 0 or self._is_cancelled(delivery)

    def _take_on(
        self, source: PartitionBuffer, record: Record, size: int, handler: RecordHandling, *, movable: bool = True
    ) -> Delivery | None:
        offset, cost, fetched = record.offset, self._admission.cost_of(size), record if movable else None
        if record.topic in self._of_copies:
            record = original_of(record)
        try:
            request = decode_request(record.value, self._settings.max_request_bytes, self._settings.max_depth)
            if self._settings.tenant_topics or record.topic != self._topics.calls:
                self._require_own_lane(record, request)
        except InvalidRequest as error:
            self.calls.start(None, Place(source, offset, NO_FLOW, size, cost), handler.reject(record, error))
            return None
        delivery = Delivery(record, request, source.is_suspect(offset))
        flow = self._admission.flow_for(request.tenant, request.tool, request.priority)
        self.adopt(delivery, handler.handle(delivery), Place(source, offset, flow, size, cost, fetched))
        return delivery

    def _require_own_lane(self, record: Record, request: Request) -> None:
        # The refusal bypasses the ledger: another tenant must neither read this one's results nor use up its ids.
        # A tenant's own topic is always allowed: overflow brings records from workers with other `tenant_topics`.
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
