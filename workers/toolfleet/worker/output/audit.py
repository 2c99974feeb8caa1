"""The bytes of audit entries. No I/O.

They are built without the contracts' models, which cost more than the rest of a call; tests hold them to the schemas.
"""

from datetime import UTC, datetime
from itertools import islice
from typing import Any

import orjson

from toolfleet.ledger.approvals import LEVELS, Decision
from toolfleet.tools.arguments.files import spelled_out
from toolfleet.tools.arguments.reading import Arguments
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.fault import Fault
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.redaction import REDACTED, Redaction
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.values import Answer, Call, Permission
from toolfleet_contracts import jsontext
from toolfleet_contracts.words import Authorization

CUT_CHARACTERS = 1000
_SUMMARY_PARTS = 4
_PART_CHARACTERS = 60
_PROPOSED = {
    "phase": "proposed",
    "status": "not_run",
    "error": None,
    "duration_ms": None,
    "effects": (),
    "summary": None,
}


def request_fields(
    delivery: Delivery,
    tool: Tool | None,
    read: Arguments | None,
    checked: Checked | None,
    redaction: Redaction | None,
    fingerprint: str,
) -> dict[str, Any]:
    """What audit entries, approvers and spans are shown of a request."""
    request = delivery.request
    arguments = checked.value if checked and checked.respelled else read and read.value
    if redaction is not None:
        arguments = redaction.arguments
    if checked and tool and tool.takes_files:
        arguments = spelled_out(arguments, checked.bound)
        arguments = redaction.value(arguments) if redaction else arguments  # a file's name may hold a secret
    fields = {
        "v": 1,
        "tenant": request.tenant,
        "id": request.id,
        "request_id": delivery.request_id,
        "session_id": request.session_id,
        "user_id": request.user_id,
        "user_request": request.user_request,
        "tool": request.tool,
        "effect": tool and tool.effect,
        "arguments": read and orjson.Fragment(jsontext.dumps(arguments)),
        "raw": (read.raw or None) if read else None,
    }
    if fingerprint:
        fields["fingerprint"] = fingerprint
    if read and (read.repairs or (checked and checked.repairs)):
        fields["repairs"] = read.repairs + (checked.repairs if checked else [])
    if redaction is not None:
        fields["raw"] = fields["raw"] and REDACTED  # text can spell a value in more ways than a search can know
        fields["user_request"] = request.user_request and redaction.prose(request.user_request)
    return fields


def shown(call: Call) -> dict[str, Any]:
    return request_fields(
        call.delivery, call.tool, call.arguments, call.checked, call.redaction, call.shown_fingerprint
    )


def beginning(fields: dict[str, Any]) -> bytes:
    """What a call's entries share, encoded once."""
    return orjson.dumps(fields)[:-1] + b","


def proposal(token: str, repeat: int) -> dict[str, Any]:
    return {**_PROPOSED, "token": token, "repeat": repeat} if repeat else {**_PROPOSED, "token": token}


def release(token: str, repeat: int) -> dict[str, Any]:
    return proposal(token, repeat) | {"action": "release"}


def waiting(delivery: Delivery) -> dict[str, Any]:
    record, request = delivery.record, delivery.request
    where = {name: getattr(request, name) for name in ("reply_to", "reply_partition", "call_id")}
    return _PROPOSED | {"waiting": {"source": f"{record.topic}/{record.partition}/{record.offset}", **where}}


def wait(
    delivery: Delivery, *, run: str, step: int, token: str, ends: float, completion: str | None = None
) -> dict[str, Any]:
    """`ends` is in milliseconds since 1970, and `completion` the digest of a completion token."""
    until = datetime.fromtimestamp(ends / 1000, UTC)
    summary = (
        f"{delivery.request.tool} finished step {step}, and waits for {'a completion' if completion else 'the next'}"
    )
    said = {"token": token, "step": step, "run": run, "until": until, "completion": completion, "summary": summary}
    return waiting(delivery) | {"action": "wait", **said, **_spent(delivery)}


def _spent(delivery: Delivery) -> dict[str, Any]:
    spent = delivery.spent
    return {"attempts": spent.attempts, "running_ms": spent.running_ms} if spent else {}


def fault_of(delivery: Delivery, ended: Outcome) -> Fault | None:
    """An unknown outcome comes back from the ledger, which keeps no fault. So the delivery remembers it."""
    return ended.fault or (delivery.spent.fault if delivery.spent and ended.error else None)


def entry(call: Call, fields: dict[str, Any], max_bytes: int, decision: Decision | None = None) -> bytes:
    """`fields` are those of `proposal`, `release`, `waiting`, `wait` or `outcome`."""
    decision = decision or call.delivery.decision
    fields["time"] = datetime.now(UTC)
    fields["authorization"] = authorization(call.permission, decision)
    fields["policy_reason"] = call.permission.reason
    fields["approver"] = (decision and decision.by) or None
    if decision is not None:
        fields["note"] = call.redaction.value(decision.note) if call.redaction else decision.note
    text = call.audited + orjson.dumps(fields, option=orjson.OPT_UTC_Z)[1:]
    return text if len(text) <= max_bytes else _cut(shown(call) | fields, max_bytes)


def authorization(permission: Permission, decision: Decision | None) -> Authorization:
    if permission.refusal or (decision.level < max(LEVELS[permission.needs], 1) if decision else permission.needs):
        return "blocked"
    if decision is None:
        return "automatic"
    return "admin_approved" if decision.level == LEVELS["admin"] else "user_confirmed"


def outcome(call: Call, answer: Answer) -> dict[str, Any]:
    ended = answer.outcome
    effects, summary = ended.effects, ended.summary
    if call.redaction is not None:
        effects, summary = call.redaction.value(effects), call.redaction.value(summary)
    fields: dict[str, Any] = {
        "phase": "outcome",
        "status": ended.status,
        "error": ended.error,
        "replayed": answer.replayed,
        "duration_ms": ended.duration_ms,
        "effects": effects,
        "summary": summary or _summary(call, ended, effects),
    }
    if ended.stored and call.tool and not call.tool.secrets:  # a hash of an echo could make a secret guessable
        fields["stored"] = ended.stored
    if answer.token is not None:
        fields["token"] = answer.token
    if call.delivery.spent or ended.fault:
        fields |= _spent(call.delivery)
        if fault := fault_of(call.delivery, ended):
            fields["exception"] = fault.origin
    return fields


def _cut(fields: dict[str, Any], max_bytes: int) -> bytes:
    """The bulkiest go first. The request itself is whole in its own topic."""
    for name in ("raw", "user_request", "session_id", "user_id", "effects", "arguments"):
        value = fields[name]
        fields[name] = value[:CUT_CHARACTERS] if isinstance(value, str) else [] if name == "effects" else None
        if len(text := orjson.dumps(fields | {"truncated": True}, option=orjson.OPT_UTC_Z)) <= max_bytes:
            break
    return text


def _summary(call: Call, outcome: Outcome, effects: list[dict[str, Any]]) -> str:
    """How it ended, then the first effects or else the first arguments. Both are redacted before they are cut."""
    name = call.delivery.request.tool or "the request"
    if outcome.status == "success":
        line = f"{name} succeeded"
    elif outcome.status == "unknown":
        line = f"{name} may or may not have taken effect"
    else:
        line = f"{name} {'did not run' if outcome.status == 'not_run' else 'failed'} ({outcome.error})"
    if effects:
        count, parts = len(effects), [f"{e['type']} {e['resource']}" for e in effects[:_SUMMARY_PARTS]]
    elif arguments := call.redaction.arguments if call.redaction else call.arguments and call.arguments.value:
        count, parts = len(arguments), [f"{k}={_brief(v)}" for k, v in islice(arguments.items(), _SUMMARY_PARTS)]
    else:
        count, parts = 0, []
    separator = ": "
    for part in parts:
        line += separator + (part if len(part) <= _PART_CHARACTERS else part[: _PART_CHARACTERS - 1] + "…")
        separator = ", "
    if count > _SUMMARY_PARTS:
        line += f" and {count - _SUMMARY_PARTS} more"
    return line if line.isprintable() else " ".join(line.split())


def _brief(value: Any) -> str:
    if type(value) is str:
        return value[:_PART_CHARACTERS]
    if type(value) is list:
        return f"[{', '.join(map(_brief, value[:2]))}{', …' if len(value) > 2 else ''}]"
    return "{…}" if type(value) is dict else jsontext.dumps(value).decode()
