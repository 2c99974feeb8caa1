"""The bytes of replies, the headers of dead letters, and what a span shows. No I/O."""

from dataclasses import replace
from datetime import UTC, datetime

import orjson

from toolfleet.broker import Headers, Record
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.fault import Fault
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.marking import Secrets
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import audit
from toolfleet.worker.values import Address, Call
from toolfleet_contracts import Request, deadletter, jsontext
from toolfleet_contracts.status import STATUS_TOOL

_ENVELOPE_BYTES = 100
_SPAN_CHARACTERS = 16_000


def envelope(delivery: Delivery) -> bytes:
    """The start of each of its replies. Clients skip others' replies by these first bytes, so keep their order."""
    request = delivery.request
    fields = {
        "v": 1,
        "id": request.id,
        "request_id": delivery.request_id,
        "tenant": request.tenant,
        "tool": request.tool,
    }
    if request.call_id is not None:
        fields["call_id"] = request.call_id
    return orjson.dumps(fields)[:-1]


def room_for_result(address: Address, max_reply_bytes: int) -> int:
    return max(max_reply_bytes - len(address.envelope) - _ENVELOPE_BYTES, 300)


def reply(address: Address, outcome: Outcome, *, final: bool, replayed: bool = False) -> bytes:
    return b'%b,"final":%b,"replayed":%b,%b' % (
        address.envelope,
        b"true" if final else b"false",
        b"true" if replayed else b"false",
        outcome.body[1:],
    )


def in_brief(outcome: Outcome, cause: str, max_bytes: int) -> Outcome:
    """What to send in place of a reply that Kafka found too large. It ends the call in the same way."""
    why = f"Kafka refused the whole reply: {cause}"
    fields = jsontext.loads(outcome.body, jsontext.ANY_DEPTH)
    if fields["ok"]:
        fields |= {"content": f"[the result is left out. {why}]", "truncated": True}
    else:
        fields["detail"] = f"{fields['detail'][: max_bytes // 8]} [{why}]"
    fields.pop("images", None)
    for name in ("issues", "effects", "summary"):
        if len(jsontext.dumps(fields)) > max_bytes:
            fields.pop(name, None)
    return replace(outcome, body=jsontext.dumps(fields))


def reply_headers(record: Record) -> Headers:
    return [item for item in record.headers if item[0] in ("traceparent", "tracestate") and len(item[1] or b"") <= 512]


def span_content(call: Call, outcome: Outcome) -> dict[str, str]:
    texts = {"gen_ai.tool.call.arguments": orjson.dumps(audit.shown(call)["arguments"])}
    # A status holds another call's result, and only that call knows which secrets to take out of it.
    if outcome.status == "success" and call.delivery.request.tool != STATUS_TOOL:
        content = jsontext.loads(outcome.body, jsontext.ANY_DEPTH).get("content")
        texts["gen_ai.tool.call.result"] = jsontext.dumps(call.redaction.value(content) if call.redaction else content)
    return {name: text.decode()[:_SPAN_CHARACTERS] for name, text in texts.items()}


def dead_letter_headers(
    record: Record,
    request: Request | None,
    reason: deadletter.Reason,
    detail: str,
    tool: Tool | None = None,
    secrets: Secrets | None = None,
    fault: Fault | None = None,
) -> Headers:
    added = {
        deadletter.VERSION: "1",
        deadletter.REASON: reason,
        deadletter.DETAIL: detail[: audit.CUT_CHARACTERS],
        deadletter.SOURCE: f"{record.topic}/{record.partition}/{record.offset}",
        deadletter.SENT: str(record.timestamp),
        deadletter.TIME: datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    }
    if request is not None:
        added |= {deadletter.TENANT: request.tenant, deadletter.ID: request.id, deadletter.TOOL: request.tool}
    if tool is not None:
        added |= {deadletter.EFFECT: tool.effect, deadletter.IDEMPOTENT: str(tool.idempotent).lower()}
    if fault is not None:
        added |= {deadletter.EXCEPTION: fault.origin, deadletter.MESSAGE: fault.message[: audit.CUT_CHARACTERS]}
    if secrets is not None:
        added[deadletter.SECRET] = secrets.to_header()
    return [(name, text.encode()) for name, text in added.items() if text]
