"""What the steps of a call return. None of it changes afterwards."""

from typing import NamedTuple

from toolfleet.ledger.approvals import Decision, Level
from toolfleet.ledger.limits import Limits
from toolfleet.tools.arguments.reading import Arguments
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.worker.delivery import Delivery
from toolfleet_contracts import Issue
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
    """Whether any delivery of this request may have had an effect, with today's tools or with others."""
    audited: bytes
    """The start of each of its audit entries."""


class Attempt(NamedTuple):
    """How one start of the handler ended, and what follows."""

    outcome: Outcome
    number: int
    """Among this delivery's own attempts."""
    retry_in: float | None = None
    """Seconds. None makes the outcome final."""
    dead_reason: Reason | None = None


class Answer(NamedTuple):
    outcome: Outcome
    replayed: bool = False
    kills_workers: bool = False
    decision: Decision | None = None
    """A person's, if it is later than the one that the delivery was resumed with."""
