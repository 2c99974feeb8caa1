"""What is kept of a request while it waits for a person. No I/O."""

from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from toolfleet.broker import Record
from toolfleet.ledger import approvals
from toolfleet.settings import Settings
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import messages

_SHOWN = ("tenant", "id", "request_id", "session_id", "user_id", "user_request", "tool", "effect", "arguments")


def parking_of(call: Delivery, token: str, settings: Settings) -> dict[str, Any]:
    now, deadline = datetime.now(UTC), call.request.deadline
    window_ends = now + timedelta(seconds=settings.approval_seconds)
    fields = messages.request_fields(call)
    ask = {"v": 1, "approval": token} | {name: fields[name] for name in _SHOWN}
    ask |= {
        "description": call.tool.description if call.tool else "",
        "level": call.needs,
        "reason": call.policy_reason,
        "asked_at": now,
        "expires_at": deadline if deadline and deadline < window_ends else window_ends,
    }
    return approvals.parking(
        _store_record(call.record, call.sent_at),
        orjson.dumps(ask, option=orjson.OPT_UTC_Z).decode(),
        settings.approval_seconds,
        max(int(deadline.timestamp() * 1000), 1) if deadline else None,
        announce=settings.webhook_url is not None,
    ) | {"scope": (call.tool and call.tool.scope) or False}


def pending(call: Delivery) -> Outcome:
    whom = {"user": "the user's", "admin": "an admin's", None: "a person's"}[call.needs]
    why = f": {call.policy_reason}" if call.needs and call.policy_reason else ""
    return Outcome.refusal("pending_approval", f"this call has not run, and waits for {whom} approval{why}")


def _store_record(record: Record, sent_at: int) -> str:
    headers = [(name, _base64(value)) for name, value in record.headers]
    value = (record.value or b"").decode()  # it was read as a request, so it is UTF-8
    place = record.topic, record.partition, record.offset, sent_at
    return orjson.dumps({"v": 1, "at": place, "key": _base64(record.key), "value": value, "headers": headers}).decode()


def restore_record(text: str) -> Record:
    stored = orjson.loads(text)
    if stored["v"] != 1:
        raise ValueError(f"a parked request has version {stored['v']}; upgrade toolfleet")
    topic, partition, offset, timestamp = stored["at"]
    headers = [(name, _bytes(value)) for name, value in stored["headers"]]
    return Record(topic, partition, offset, timestamp, _bytes(stored["key"]), stored["value"].encode(), headers)


def _base64(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)
