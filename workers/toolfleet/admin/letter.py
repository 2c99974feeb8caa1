"""Reads a record of the dead-letter topic. No I/O."""

from base64 import b64encode
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from toolfleet.admin.causes import cause_in
from toolfleet.admin.times import moment
from toolfleet.broker import Headers, Record
from toolfleet.broker.record import RECONCILING, header
from toolfleet.tools.secrets.marking import Secrets
from toolfleet.tools.secrets.redaction import REDACTED, Redaction
from toolfleet_contracts import Request, deadletter, jsontext
from toolfleet_contracts.identity import call_key, digest

ID_LENGTH = 12
UNREADABLE = "unreadable"
"""The reason given to a record that no worker of this version wrote."""


@dataclass(frozen=True, slots=True)
class Letter:
    name: str
    """The same for every copy of the letter. Marks and request ids are made of it, so it must never change."""
    time: datetime
    reason: str
    detail: str
    source: str
    sent_at: int
    tenant: str
    call: str
    """The call's id. Like `tenant` and `tool`, it is empty when it could not be read."""
    tool: str
    effect: str
    idempotent: bool
    truncated: bool
    record: Record = field(repr=False)
    headers: Headers = field(repr=False)
    """The original's own. Show these and `record` through `visible_payload` only."""
    secrets: Secrets | None = None
    exception: str = ""
    """Its type and place, if the tool raised one."""
    message: str = field(default="", repr=False)
    """The exception's message. It may hold private data, so it is for admins only."""

    @classmethod
    def read(cls, record: Record) -> Self:
        # A caller may send any header. Only those from the last version header on were written by the worker.
        start = max((i for i, (name, _) in enumerate(record.headers) if name == deadletter.VERSION), default=None)
        ours = {name: (value or b"").decode(errors="replace") for name, value in record.headers[start:]}
        try:
            source, sent_at, reason = ours[deadletter.SOURCE], int(ours[deadletter.SENT]), ours[deadletter.REASON]
            readable = ours[deadletter.VERSION] == "1"
        except (KeyError, ValueError):
            readable = False
        if not readable:
            source, sent_at, reason = f"{record.topic}/{record.partition}/{record.offset}", record.timestamp, UNREADABLE
            start, ours = None, {deadletter.DETAIL: "this record lacks the headers of a dead letter of version 1"}
        return cls(
            name=digest(f"{source}/{sent_at}"),
            time=moment(record.timestamp),
            reason=reason,
            detail=ours.get(deadletter.DETAIL, ""),
            source=source,
            sent_at=sent_at,
            tenant=ours.get(deadletter.TENANT, ""),
            call=ours.get(deadletter.ID, ""),
            tool=ours.get(deadletter.TOOL, ""),
            effect=ours.get(deadletter.EFFECT, ""),
            idempotent=ours.get(deadletter.IDEMPOTENT) == "true",
            truncated=deadletter.TRUNCATED in ours,
            record=record,
            headers=record.headers[:start],
            secrets=Secrets.from_header(ours[deadletter.SECRET]) if deadletter.SECRET in ours else None,
            exception=ours.get(deadletter.EXCEPTION, ""),
            message=ours.get(deadletter.MESSAGE, ""),
        )

    @property
    def id(self) -> str:
        return self.name[:ID_LENGTH]

    @property
    def key(self) -> str | None:
        """What the tool had as `ctx.idempotency_key`."""
        return call_key(self.tenant, self.call) if self.tenant and self.call else None

    @property
    def cause(self) -> str:
        """The reason, with the exception's type or with why the outcome is unknown."""
        more = self.exception.partition(" ")[0] or (self.reason == "outcome_unknown" and cause_in(self.detail))
        return f"{self.reason}: {more}" if more else self.reason

    @property
    def is_echo(self) -> bool:
        """Whether it repeats the call's first letter. Release 3087a57 writes one when `reconcile` finds nothing."""
        return self.reason == "outcome_unknown" and header(self.headers, RECONCILING) is not None

    @property
    def replay_request_id(self) -> str:
        return f"replay-{self.name}"


def visible_payload(letter: Letter) -> dict[str, Any]:
    """The original record, as far as an operator may see it. Every display of a payload comes through here.

    The value is under `request` if it is JSON, else under `text`, or under `base64` if it is not UTF-8.
    """
    if letter.secrets is not None:
        return _without_secrets(letter, letter.secrets)
    value = letter.record.value or b""
    shown: dict[str, Any] = {
        "key": _text(letter.record.key),
        "headers": [[name, _text(content)] for name, content in letter.headers],
    }
    try:
        return shown | {"request": jsontext.loads(value)}
    except jsontext.JsonError:
        pass
    try:
        return shown | {"text": value.decode()}
    except UnicodeDecodeError:
        return shown | {"base64": b64encode(value).decode()}


def _without_secrets(letter: Letter, secrets: Secrets) -> dict[str, Any]:
    try:
        fields = jsontext.loads(letter.record.value or b"")
    except jsontext.JsonError:
        fields = None
    if not isinstance(fields, dict):
        return {"key": REDACTED, "headers": [[name, REDACTED] for name, _ in letter.headers], "text": REDACTED}
    sent = fields.get("arguments")
    redaction = Redaction(secrets, sent if isinstance(sent, dict | str) else "")
    readable = isinstance(sent, dict | str) and redaction.arguments is not None
    # The arguments may be under a misspelt field, where their secrets cannot be told from the rest.
    redaction.blind |= not readable or not fields.keys() <= Request.model_fields.keys()

    def field(name: str, value: Any) -> Any:
        if name == "arguments":
            return redaction.arguments if readable else REDACTED
        if name == "context" and isinstance(value, dict):
            return redaction.context(value)
        if name not in Request.model_fields or isinstance(value, dict | list):
            return REDACTED
        return redaction.prose(str(value)) if name in ("user_request", "context") and value is not None else value

    key = _text(letter.record.key)
    return {
        "key": key if key in (None, letter.tenant) else redaction.prose(key or ""),
        "headers": [[name, redaction.prose(_text(content) or "")] for name, content in letter.headers],
        "request": {name: field(name, value) for name, value in fields.items()},
    }


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")
