"""One audit entry: read from its record, and put in words. No I/O."""

from typing import Any

import orjson
from pydantic import ValidationError

from toolfleet.broker import Record
from toolfleet_contracts import jsontext
from toolfleet_contracts.audit import AuditEntry

Fields = dict[str, Any]


def entry_of(record: Record) -> AuditEntry | None:
    """None if the record is not an audit entry."""
    try:
        return AuditEntry.model_validate(jsontext.loads(record.value or b"", jsontext.ANY_DEPTH))
    except (jsontext.JsonError, ValidationError):
        return None


def fields_of(record: Record) -> Fields | None:
    """Quicker than `entry_of`, for filtering. It checks only the names, and may round numbers."""
    try:
        try:
            fields = orjson.loads(record.value or b"")
        except ValueError:  # it refuses the largest integers that arguments may hold
            fields = jsontext.loads(record.value or b"", jsontext.ANY_DEPTH)
        named = type(fields["tenant"]) is type(fields["id"]) is type(fields["tool"]) is str
    except (jsontext.JsonError, LookupError, TypeError):
        return None
    return fields if named else None


def describe(entry: AuditEntry) -> str:
    """What an entry says, in a line for people. It contains untrusted text, so escape it."""
    if entry.action is None:
        words = entry.summary or f"{entry.tool} was proposed"
        if entry.exception:
            words += f"; it raised {entry.exception}"
        if entry.replayed:
            words += " (answered again)"
    elif entry.action == "release":
        words = f"the attempt of {entry.tool} that was proposed had no effect"
    elif entry.action == "wait":
        words = entry.summary or f"{entry.tool} waits"
    elif entry.action == "complete":
        how = "succeeded" if entry.applied else "failed" if entry.applied is None else "had no effect"
        words = f"a completion said that {entry.tool} {how}"
    elif entry.action == "end_repair":
        words = f"{entry.operator} ended the repair of the ledger"
    elif entry.action == "retire":
        words = f"{entry.operator}: {entry.summary}"
    elif entry.action in ("pause", "resume"):
        words = f"{entry.operator} {entry.action}d {entry.tool} for {entry.tenant or 'all tenants'}"
    elif entry.action == "reconcile":
        words = f"{entry.operator} asked the tool's reconcile hook"
    elif entry.action == "resolve":
        attempt = f"attempt {entry.attempt}" if entry.attempt else "the call"
        words = f"{entry.operator} resolved {attempt} as {'applied' if entry.applied else 'not applied'}"
    else:
        what = f"dead letter {entry.letter}" if entry.letter else "the call"
        words = f"{entry.operator} asked to {entry.action} {what}"
    return f"{words}: {entry.note}" if entry.note else words
