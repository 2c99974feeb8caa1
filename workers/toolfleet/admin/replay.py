"""Whether a dead letter may be replayed, and the request that it becomes. No I/O."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from toolfleet.admin.letter import UNREADABLE, Letter
from toolfleet.admin.times import moment
from toolfleet.broker import Topics
from toolfleet.ledger.operators import Entry, Survey
from toolfleet.settings import Settings
from toolfleet.tools.arguments.reading import fingerprint_of, read_arguments
from toolfleet_contracts import Request
from toolfleet_contracts.decode import InvalidRequest, decode_request

Standing = Literal["ready", "settled", "unresolved", "forgotten", "expired", "conflict", "invalid"]

MAY_HAVE_APPLIED = ("outcome_unknown", "worker_killer")
_HAD_NO_EFFECT = ("retries_exhausted", "invalid_request")
_read_value = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
_BEFORE_NAME = re.compile(r"[\s{,\ufeff]*")
_AFTER_NAME = re.compile(r"[\s:]*")


class Plan(NamedTuple):
    """`value` is the request to send, if one may be sent. `advice` says why, or what to do first."""

    standing: Standing
    advice: str
    value: bytes | None = None


@dataclass(frozen=True)
class Rules:
    settings: Settings
    partitions: Callable[[str], int]
    lift_deadline: bool = False
    allow_forgotten: bool = False

    def plan(self, letter: Letter, survey: Survey) -> Plan:
        if letter.reason == UNREADABLE or letter.truncated:
            return _invalid("the letter holds only the start of its record" if letter.truncated else letter.detail)
        try:
            request = self.decode(letter.record.value)
            standing, advice = self._standing(letter, request, survey)
            if standing not in ("ready", "settled"):
                return Plan(standing, advice)
            late = request.deadline is not None and request.deadline <= moment(survey.now)
            value = _rewritten(letter, drop_deadline=late and self.lift_deadline)
            if len(value) > self.settings.max_request_bytes:
                return _invalid("with its new request_id it is larger than --max-request-bytes")
        except InvalidRequest as error:
            return _invalid(str(error))
        if problem := self._route_problem(letter, request):
            return _invalid(problem)
        if late and not self.lift_deadline and standing != "settled":  # a stored result is sent whatever the time
            return Plan("expired", "its deadline has passed; replay it with --lift-deadline if it is still wanted")
        return Plan(standing, advice, value)

    def can_reconcile(self, letter: Letter, entry: Entry) -> bool:
        """Whether the letter holds a request of this very call, from which its reconcile hook can be asked."""
        try:
            request = self.decode(letter.record.value)
        except InvalidRequest:
            return False
        return not letter.truncated and (entry.fingerprint == self.fingerprint(request) or _may_be_same(entry, request))

    def without_deadline(self, letter: Letter) -> bytes:
        """The same request without its deadline, which would leave a hook no time."""
        return f"{{{','.join(_kept(letter, 'deadline'))}}}".encode()

    def decode(self, value: bytes | None) -> Request:
        return decode_request(value, self.settings.max_request_bytes, self.settings.max_depth)

    def fingerprint(self, request: Request) -> str:
        return fingerprint_of(request, read_arguments(request.arguments, self.settings.max_depth))

    def _standing(self, letter: Letter, request: Request, survey: Survey) -> tuple[Standing, str]:
        if not request.allow_writes or letter.effect == "read":
            return "ready", "it changes nothing, so it can run again"
        entry = survey.entry
        if entry and entry.fingerprint != self.fingerprint(request) and not _may_be_same(entry, request):
            if entry.state != "failed":
                return "conflict", "its id now belongs to another call; discard it"
            entry = None
        if entry and entry.state == "done":
            how = f"{entry.by} resolved it as applied" if entry.by else "the call has succeeded"
            return "settled", f"{how}; a replay only sends the stored result"
        if entry and entry.denied_by and entry.state == "failed":
            return "settled", f"{entry.denied_by} denied it; a replay only sends the denial"
        if entry and entry.state == "parked":
            return "ready", "the call waits for approval; a replay joins it"
        if letter.idempotent:
            return "ready", "its tool is idempotent, so it can run again"
        if entry and entry.state == "unknown":
            return "unresolved", f"it may have taken effect; find out, then run {resolve_command(request)}"
        if entry and entry.by:
            return "ready", f"{entry.by} resolved it as not applied"
        # A replay has a new timestamp, so a worker would take a missing ledger entry for "never ran".
        # We must therefore check here that the ledger has not lost or expired the call.
        if letter.sent_at >= survey.lost_before and (
            entry or (letter.sent_at >= survey.expired_before and letter.reason not in MAY_HAVE_APPLIED)
        ):
            under_way = entry and entry.state != "failed"
            return "ready", "the call is under way; a replay joins it" if under_way else "the call has had no effect"
        find_out = f"find out, then run {resolve_command(request)}"
        if letter.reason not in _HAD_NO_EFFECT:
            return "forgotten", f"it may have taken effect, and the ledger no longer knows; {find_out}"
        if self.allow_forgotten:
            return "ready", "this request had no effect"
        return "forgotten", (
            f"this request had no effect, but the ledger no longer knows whether a retry had; {find_out}, "
            "or replay it with --allow-forgotten"
        )

    def _route_problem(self, letter: Letter, request: Request) -> str | None:
        topics = Topics(self.settings.namespace, self.settings.tenant_topics)
        lane = topics.lane_from(destination(letter, topics))
        if self.settings.tenant_topics and lane != topics.lane_of(request.tenant):
            return f"its tenant may not be served from {lane.calls}"
        issue = topics.reply_issue(lane, request, self.partitions)
        return f"its replies cannot go to {request.reply_to or lane.replies} ({issue})" if issue else None


def _may_be_same(entry: Entry, request: Request) -> bool:
    """Only a worker knows which arguments are secret. If it is another call, the worker will answer `conflict`."""
    return entry.rebuilt and entry.state != "failed" and entry.tool == request.tool


def resolve_command(request: Request) -> str:
    words = ["--tenant", request.tenant, *(["--"] if request.id.startswith("-") else []), request.id]
    return f"`toolfleet calls resolve --applied|--not-applied {shlex.join(words)}`"


def destination(letter: Letter, topics: Topics) -> str:
    """The calls topic that the request came in by. A forged header cannot send a replay to any other kind."""
    return topics.lane_from(letter.source.partition("/")[0]).calls


def _invalid(cause: str) -> Plan:
    return Plan("invalid", f"it cannot become a valid request: {cause}")


def _rewritten(letter: Letter, *, drop_deadline: bool) -> bytes:
    """The request under its new request_id. Other members keep their text, so no number is rounded or respelled."""
    kept = _kept(letter, "request_id", *(["deadline"] if drop_deadline else []))
    return f'{{{",".join(kept)},"request_id":"{letter.replay_request_id}"}}'.encode()


def _kept(letter: Letter, *dropped: str) -> list[str]:
    return [text for name, text in _members((letter.record.value or b"").decode()) if name not in dropped]


def _members(text: str) -> Iterator[tuple[str, str]]:
    """The name and the whole text of each member of a valid JSON object."""

    def skip(position: int) -> int:
        return _BEFORE_NAME.match(text, position).end()  # type: ignore[union-attr]

    end = 0
    while text[start := skip(end)] != "}":
        name, end = _read_value(text, start)
        _, end = _read_value(text, _AFTER_NAME.match(text, end).end())  # type: ignore[union-attr]
        yield name, text[start:end]
