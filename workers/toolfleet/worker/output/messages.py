"""The bytes of replies, audit entries and dead letters. No I/O.

They are built without the contracts' models, which cost more than the rest of a call; tests hold them to the schemas.
"""

from datetime import UTC, datetime
from itertools import islice
from typing import Any

import orjson

from toolfleet.broker import Headers, Record
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.marking import Secrets
from toolfleet.tools.secrets.redaction import REDACTED
from toolfleet.worker.delivery import Delivery
from toolfleet_contracts import Request, deadletter, jsontext

_ENVELOPE_BYTES = 100
_CUT_CHARACTERS = 1000
_SPAN_CHARACTERS = 16_000
_SUMMARY_PARTS = 4
_PART_CHARACTERS = 60


def envelope(call: Delivery) -> bytes:
    """The start of each of its replies."""
    if not call.envelope:
        request = call.request
        fields = {
            "v": 1,
            "id": request.id,
            "request_id": call.request_id,
            "tenant": request.tenant,
            "tool": request.tool,
        }
        if request.call_id is not None:
            fields["call_id"] = request.call_id
        call.envelope = orjson.dumps(fields)[:-1]
    return call.envelope


def room_for_result(call: Delivery, max_reply_bytes: int) -> int:
    return max(max_reply_bytes - len(envelope(call)) - _ENVELOPE_BYTES, 300)


def reply(call: Delivery, outcome: Outcome, *, final: bool) -> bytes:
    return b'%b,"final":%b,"replayed":%b,%b' % (
        envelope(call),
        b"true" if final else b"false",
        b"true" if call.replayed else b"false",
        outcome.body[1:],
    )


def reply_headers(record: Record) -> Headers:
    return [item for item in record.headers if item[0] in ("traceparent", "tracestate") and len(item[1] or b"") <= 512]


def audit_entry(call: Delivery, outcome: Outcome | None, max_bytes: int) -> bytes:
    """The `proposed` entry, or with an outcome the `outcome` entry."""
    fields: dict[str, Any] = request_fields(call) | {
        "time": datetime.now(UTC),
        "authorization": call.authorization,
        "policy_reason": call.policy_reason,
    }
    if call.decision is not None:
        fields["approver"], fields["note"] = call.decision.by, call.decision.note
    if outcome is not None:
        fields["phase"] = "outcome"
        fields["status"] = outcome.status
        fields["error"] = outcome.error
        fields["replayed"] = call.replayed
        fields["duration_ms"] = outcome.duration_ms
        fields["effects"] = outcome.effects
        fields["summary"] = outcome.summary
    if call.redaction is not None:
        for name in fields.keys() & {"policy_reason", "note", "effects", "summary"}:
            fields[name] = call.redaction.value(fields[name])
    if outcome is not None and not outcome.summary:
        fields["summary"] = _summary(call, outcome, fields["effects"])
    entry = orjson.dumps(fields, option=orjson.OPT_UTC_Z)
    if len(entry) <= max_bytes:
        return entry
    # The bulkiest go first. The request itself is whole in its own topic.
    for name in ("raw", "user_request", "session_id", "user_id", "effects", "arguments"):
        value = fields[name]
        fields[name] = value[:_CUT_CHARACTERS] if isinstance(value, str) else [] if name == "effects" else None
        entry = orjson.dumps(fields | {"truncated": True}, option=orjson.OPT_UTC_Z)
        if len(entry) <= max_bytes:
            break
    return entry


def request_fields(call: Delivery) -> dict[str, Any]:
    """What audit entries, and approvers, are shown of a request."""
    if call.audit_fields is not None:
        return call.audit_fields
    request, read = call.request, call.arguments
    fields = {
        "v": 1,
        "phase": "proposed",
        "time": None,
        "tenant": request.tenant,
        "id": request.id,
        "request_id": call.request_id,
        "session_id": request.session_id,
        "user_id": request.user_id,
        "user_request": request.user_request,
        "tool": request.tool,
        "effect": call.tool and call.tool.effect,
        "arguments": orjson.Fragment(jsontext.dumps(read.value)) if read else None,
        "raw": (read.raw or None) if read else None,
        "approver": None,
        "status": "not_run",
        "error": None,
        "duration_ms": None,
        "effects": (),
        "summary": None,
    }
    if repairs := (read.repairs if read else []) + (call.checked.repairs if call.checked else []):
        fields["repairs"] = repairs
    if (redaction := call.redaction) is not None:
        fields["arguments"] = orjson.Fragment(jsontext.dumps(redaction.arguments)) if read else None
        fields["raw"] = fields["raw"] and REDACTED  # text can spell a value in more ways than a search can know
        fields["user_request"] = request.user_request and redaction.prose(request.user_request)
    call.audit_fields = fields
    return fields


def span_content(call: Delivery, outcome: Outcome) -> dict[str, str]:
    texts = {"gen_ai.tool.call.arguments": orjson.dumps(request_fields(call)["arguments"])}
    if outcome.status == "success":
        content = jsontext.loads(outcome.body, jsontext.ANY_DEPTH).get("content")
        texts["gen_ai.tool.call.result"] = jsontext.dumps(call.redaction.value(content) if call.redaction else content)
    return {name: text.decode()[:_SPAN_CHARACTERS] for name, text in texts.items()}


def _summary(call: Delivery, outcome: Outcome, effects: list[dict[str, Any]]) -> str:
    """How it ended, then the first effects or else the first arguments. Both are redacted before they are cut."""
    name = call.request.tool or "the request"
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


def dead_letter_headers(
    record: Record,
    request: Request | None,
    reason: deadletter.Reason,
    detail: str,
    tool: Tool | None = None,
    secrets: Secrets | None = None,
) -> Headers:
    added = {
        deadletter.VERSION: "1",
        deadletter.REASON: reason,
        deadletter.DETAIL: detail[:_CUT_CHARACTERS],
        deadletter.SOURCE: f"{record.topic}/{record.partition}/{record.offset}",
        deadletter.SENT: str(record.timestamp),
        deadletter.TIME: datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    }
    if request is not None:
        added |= {deadletter.TENANT: request.tenant, deadletter.ID: request.id, deadletter.TOOL: request.tool}
    if tool is not None:
        added |= {deadletter.EFFECT: tool.effect, deadletter.IDEMPOTENT: str(tool.idempotent).lower()}
    if secrets is not None:
        added[deadletter.SECRET] = secrets.to_header()
    return [(name, text.encode()) for name, text in added.items() if text]
