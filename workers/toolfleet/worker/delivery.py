"""One arrival of a request at this worker, and the ways in which it can be interrupted."""

import asyncio
import math
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from toolfleet.broker import Record
from toolfleet.broker.record import RECONCILING, header
from toolfleet.ledger.approvals import Decision
from toolfleet.tools import ToolContext
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.reports import Position
from toolfleet.tools.results.fault import Fault
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runs import Run
from toolfleet_contracts import Request

CANCELLED = Outcome.cancelled_before_start()
EXPIRED = Outcome.refusal("expired", "the deadline passed before the call started")


class Abandoned(Exception):
    """This worker will not answer. The offset stays open, so the partition's next owner will."""

    def __init__(self, *, may_have_applied: bool = False) -> None:
        self.may_have_applied = may_have_applied


class SetAside(Abandoned):
    """It is held, and this worker has no room for it. Its record goes to the overflow topic, or stays in the ledger."""


class ScreenAgain(Abandoned):
    """It has waited out a pause, during which the policy or the tool may have changed. It begins again, here."""


@dataclass(slots=True)
class Holding:
    """How long a delivery has waited for the holds on its tool, and which it has passed."""

    first_met: float = field(default_factory=time.time)
    since: float = math.inf
    """From when its wait counts towards the tool's `max_wait`."""
    passed: dict[object, int] = field(default_factory=dict)
    """The queues that have let it go, each with how often it had closed by then."""


@dataclass(slots=True)
class Spent:
    """What a delivery's attempts came to, unless there was one and it succeeded."""

    attempts: int = 0
    running_ms: float = 0
    fault: Fault | None = None
    """Of the latest."""


@dataclass(slots=True, eq=False, repr=False)
class Delivery:
    """Only its own methods change it. What the steps learn about it is in the values that they return."""

    record: Record
    request: Request
    suspect: bool = False
    """An earlier owner may have started it, so it may be what killed that worker."""
    resumed: bool = False
    """It comes from the ledger, where it waited, and not from a partition."""
    decision: Decision | None = None
    """The one that it was resumed with."""
    under_way: bool = False
    """It is resumed, and its call has finished a step."""
    only_asks: bool = field(init=False)
    """An operator sent it again to have the reconcile hook asked. It starts nothing, and is no new call or letter."""
    request_id: str = field(init=False)
    key: bytes = field(init=False)
    sent_at: int = field(init=False)
    tool: Tool | None = None
    """Once it is chosen. A reload keeps that tool's resources until the delivery ends."""
    attempt: Run[Outcome] | None = None
    """Its latest."""
    cancelled: bool = False
    abandoned: bool = False
    """No new attempt may start here."""
    evicted: bool = False
    """The drain is over, and its attempt was cut short."""
    holding: Holding | None = None
    spent: Spent | None = None
    progress: Position | None = None
    """What its handler last reported, without secrets."""
    _waiter: asyncio.Future[bool] | None = None
    _copy: "Delivery | None" = None

    def __post_init__(self) -> None:
        record, request = self.record, self.request
        self.request_id = request.request_id or request.id
        self.only_asks = bool(record.headers) and header(record.headers, RECONCILING) is not None
        self.key = request.tenant.encode()
        self.sent_at = record.timestamp if record.timestamp >= 0 else int(time.time() * 1000)

    def context(self, attempt: int) -> ToolContext:
        request = self.request
        return ToolContext(
            tenant=request.tenant,
            id=request.id,
            request_id=self.request_id,
            session_id=request.session_id,
            user_id=request.user_id,
            context=request.context,
            deadline=request.deadline,
            attempt=attempt,
        )

    def seconds_left(self) -> float:
        deadline = self.request.deadline
        return math.inf if deadline is None else deadline.timestamp() - time.time()

    def with_time(self, seconds: float | None) -> "Delivery":
        """A copy with a deadline of its own, which no cancellation reaches: for learning what has already happened."""
        deadline = None if seconds is None else datetime.now(UTC) + timedelta(seconds=seconds)
        self._copy = Delivery(self.record, self.request.model_copy(update={"deadline": deadline}), self.suspect)
        if self.abandoned:
            self._copy.abandon()
        return self._copy

    def why_not_start(self) -> Outcome | None:
        """Raises Abandoned if it is for another worker to start."""
        if self.abandoned:
            raise Abandoned
        if self.cancelled:
            return CANCELLED
        return EXPIRED if self.request.deadline is not None and self.seconds_left() <= 0 else None

    def wait(self, seconds: float, until: asyncio.Future[bool] | None = None) -> asyncio.Future[bool]:
        """Wait for `until`, or give False when the time is up or the delivery is cancelled or abandoned."""
        if self.abandoned:
            raise Abandoned
        waiter = self._waiter = until or asyncio.get_running_loop().create_future()
        if seconds < math.inf:
            timer = waiter.get_loop().call_later(min(seconds, 3600), _wake, waiter)
            waiter.add_done_callback(lambda _: timer.cancel())
        return waiter

    def uses(self, tool: Tool | None) -> None:
        self.tool = tool

    def keep(self) -> None:
        """A read that waits is in the ledger from then on, as if its caller had asked for that."""
        self.request.keep = True

    def held(self) -> Holding:
        self.holding = self.holding or Holding()
        return self.holding

    def started(self, attempt: Run[Outcome]) -> None:
        self.attempt = attempt

    def count_attempt(self, duration_ms: float, fault: Fault | None) -> None:
        before = self.spent or Spent()
        self.spent = Spent(before.attempts + 1, round(before.running_ms + duration_ms, 3), fault)

    def reported(self, progress: Position) -> None:
        self.progress = progress

    def cancel(self) -> None:
        self.cancelled = True
        _wake(self._waiter)
        if self.attempt is not None:
            self.attempt.cancel()

    def abandon(self) -> None:
        """Let a running attempt finish and be answered, but start none."""
        self.abandoned = True
        _wake(self._waiter)
        if self._copy is not None:
            self._copy.abandon()

    def evict(self) -> None:
        if self.attempt is not None and not self.attempt.result.done():
            self.evicted = True
            self.attempt.cancel()


def _wake(waiter: asyncio.Future[bool] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(False)
