"""The audit entries of operators' actions."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from toolfleet.admin.connections import Connections
from toolfleet.errors import UsageError
from toolfleet_contracts.audit import AuditEntry
from toolfleet_contracts.words import MAX_NAME_LENGTH

_NOTE_LENGTH = 2000


def check_text(what: str, text: str, longest: int = MAX_NAME_LENGTH) -> None:
    if not 0 < len(text) <= longest:
        raise UsageError(f"{what} must be 1 to {longest} characters long")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{what} must be UTF-8 text") from None


def check_signature(by: str, note: str | None) -> None:
    check_text("the operator's name", by)
    if note:
        check_text("the note", note, _NOTE_LENGTH)


def entry(action: str, by: str, tenant: str, id: str, tool: str, **fields: Any) -> AuditEntry:
    return AuditEntry(
        v=1,
        phase="proposed",
        time=datetime.now(UTC),
        tenant=tenant,
        id=id,
        tool=tool,
        authorization="automatic",  # anything stronger would read as an approval of the call
        status="not_run",
        action=action,
        operator=by,
        **{"request_id": id, **fields},
    )


async def write(connections: Connections, entries: Sequence[AuditEntry]) -> None:
    """Call this before the action: a crash may leave an entry with no action, but never the reverse."""
    records = ((entry.tenant, entry.model_dump_json(exclude_unset=True).encode()) for entry in entries)
    await connections.publish(connections.topics.audit, records)
