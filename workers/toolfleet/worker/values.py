"""What the steps of a call return. None of it changes afterwards."""

from typing import NamedTuple

from toolfleet.ledger.approvals import Decision, Level
from toolfleet.ledger.limits import Limits
from toolfleet.tools.arguments.reading import Arguments
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.context import ToolContext
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.worker.delivery import Delivery
from toolfleet_contracts import Issue, Request
from toolfleet_contracts.deadletter import Reason


class Address(NamedTuple):
    """Where a request's replies go, and how each begins."""

    topic: str
    partition: int
    envelope: bytes
    issue: Issue | None = None
    """Why this is not the place that the request names."""


class Permission(NamedTuple):
    """Whether a call may run, and on what terms."""

    refusal: Outcome | None = None
    needs: Level | None = None
    """Whose approval the policy asks for."""
    reason: str | None = None
    """The policy's."""
    limits: Limits = ()


class Call(NamedTuple):
    """A delivery that has been screened."""

    delivery: Delivery
    address: Address
    redaction: Redaction | None
    tool: Tool | None
    arguments: Arguments | None
    checked: Checked | None
    """Set if the arguments are valid."""
    permission: Permission
    needs_ledger: bool
    """Whether it is kept, or any delivery of it may have had an effect, with today's tools or with others."""
    fingerprint: str
    """What the ledger tells calls apart by. Empty if it does not need the ledger."""
    shown_fingerprint: str
    """The same, of what the audit trail shows: without secrets and context, which a hash would let one guess."""
    audited: bytes
    """The start of each of its audit entries."""
    credentials: dict[str, str] | None = None
    """Once they are fetched."""

    def context(self, attempt: int) -> ToolContext:
        ctx = self.delivery.context(attempt)
        if self.credentials:
            ctx.credentials.update(self.credentials)
        return ctx

    @property
    def is_kept_read(self) -> bool:
        """It can have no effect, and is in the ledger so that it can be fetched."""
        return self.delivery.request.keep and not may_have_effects(self.delivery.request, self.tool)

    @property
    def must_agree(self) -> bool:
        """All its deliveries must get the same answer, so none may be told what the ledger could later contradict."""
        return self.needs_ledger and not self.is_kept_read


def may_have_effects(request: Request, tool: Tool | None) -> bool:
    return request.allow_writes and (tool is None or tool.effectful)


class Attempt(NamedTuple):
    """How one start of the handler ended, and what follows."""

    outcome: Outcome
    number: int
    """Among this delivery's own attempts."""
    retry_in: float | None = None
    """Seconds. None makes the outcome final."""
    dead_reason: Reason | None = None
    puts_off: bool = False
    """The next attempt is for the ledger to offer, and not for this delivery to make."""


class Answer(NamedTuple):
    outcome: Outcome
    replayed: bool = False
    kills_workers: bool = False
    decision: Decision | None = None
    """A person's, if it is later than the one that the delivery was resumed with."""
    token: str | None = None
    """The attempt that it ends or, if the call itself is unknown, the attempt that is in doubt."""
