"""One arrival of a request at this worker, and what has been learned about it so far."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from toolfleet.broker import Record
from toolfleet.ledger.approvals import LEVELS, Decision, Level
from toolfleet.ledger.limits import Limit
from toolfleet.tools import ToolContext
from toolfleet.tools.arguments.reading import Arguments
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runner import Attempt
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet_contracts import Request
from toolfleet_contracts.deadletter import Reason
from toolfleet_contracts.words import Authorization

CANCELLED = Outcome.cancelled_before_start()
EXPIRED = Outcome.refusal("expired", "the deadline passed before the call started")


class Abandoned(Exception):
    """This worker will not answer. The offset stays open, so the partition's next owner will."""


@dataclass(slots=True, eq=False, repr=False)
class Delivery:
    record: Record
    request: Request
    request_id: str = field(init=False)
    key: bytes = field(init=False)
    sent_at: int = field(init=False)
    scope: Context = field(default_factory=copy_context)
    """Its own context variables, by which logs name it and hide its secrets."""
    tool: Tool | None = None
    arguments: Arguments | None = None
    checked: Checked | None = None
    permitted: bool = False
    needs: Level | None = None
    """Whose approval the policy asks for."""
    decision: Decision | None = None
    resumed: bool = False
    """It comes from the ledger, where it waited for a person, and not from a partition."""
    policy_reason: str | None = None
    limits: Sequence[Limit] = ()
    permit: str = ""
    envelope: bytes = b""
    route: tuple[str, int] = ("", 0)
    redaction: Redaction | None = None
    audit_fields: dict[str, Any] | None = None
    attempt: Attempt | None = None
    error: str | None = None
    """The code that it was answered with."""
    dead_reason: Reason | None = None
    replayed: bool = False
    suspect: bool = False
    """It was in the partition before this worker was, so it may be what killed the last owner."""
    cancelled: bool = False
    abandoned: bool = False
    """No new attempt may start here."""
    evicted: bool = False
    """The drain is over, and its attempt was cut short."""
    _waiter: asyncio.Future[bool] | None = None

    def __post_init__(self) -> None:
        record, request = self.record, self.request
        self.request_id = request.request_id or request.id
        self.key = request.tenant.encode()
        self.sent_at = record.timestamp if record.timestamp >= 0 else int(time.time() * 1000)

    @property
    def needs_ledger(self) -> bool:
        """Whether any delivery of this request may have had an effect, with today's tools or with others."""
        if self.resumed or self.needs:
            return True
        return self.request.allow_writes and (self.tool is None or self.tool.effectful)

    @property
    def authorization(self) -> Authorization:
        if self.decision is None:
            return "automatic" if self.permitted and not self.needs else "blocked"
        if not self.permitted or self.decision.level < max(LEVELS[self.needs], 1):
            return "blocked"
        return "admin_approved" if self.decision.level == LEVELS["admin"] else "user_confirmed"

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

    @property
    def interrupted(self) -> bool:
        """Whether no attempt may start, for the reason that `why_not_start` gives."""
        return self.abandoned or self.cancelled or (self.request.deadline is not None and self.seconds_left() <= 0)

    def why_not_start(self) -> Outcome | None:
        if not self.interrupted:
            return None
        if self.abandoned:
            raise Abandoned
        return CANCELLED if self.cancelled else EXPIRED

    def wait(self, seconds: float, until: asyncio.Future[bool] | None = None) -> asyncio.Future[bool]:
        """Wait for `until`, or give False when the time is up or the delivery is cancelled or abandoned."""
        if self.abandoned:
            raise Abandoned
        waiter = self._waiter = until or asyncio.get_running_loop().create_future()
        if seconds < math.inf:
            timer = waiter.get_loop().call_later(min(seconds, 3600), _wake, waiter)
            waiter.add_done_callback(lambda _: timer.cancel())
        return waiter

    def cancel(self) -> None:
        self.cancelled = True
        _wake(self._waiter)
        if self.attempt is not None:
            self.attempt.cancel()

    def abandon(self) -> None:
        """Let a running attempt finish and be answered, but start none."""
        self.abandoned = True
        _wake(self._waiter)

    def evict(self) -> None:
        if self.attempt is not None and not self.attempt.outcome.done():
            self.evicted = True
            self.attempt.cancel()


def _wake(waiter: asyncio.Future[bool] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(False)
