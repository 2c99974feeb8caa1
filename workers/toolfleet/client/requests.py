"""From what a caller passes to the requests that are sent. No I/O."""

import inspect
import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

import pydantic_core

from toolfleet.client.replies import Update
from toolfleet_contracts import Reply, ToolCall
from toolfleet_contracts.decode import InvalidRequest
from toolfleet_contracts.identity import derive_id
from toolfleet_contracts.words import Priority


class CallOptions(TypedDict, total=False):
    tenant: str | None
    """Instead of the client's own."""
    allow_writes: bool
    session_id: str | None
    turn: int | str | None
    """With `session_id`, gives each call an id that is the same when the turn is resumed."""
    user_id: str | None
    user_request: str | None
    context: Mapping[str, Any] | None
    deadline: datetime | float | None
    """No attempt starts after it: a moment, or seconds from now."""
    priority: Priority | None
    """Which of this tenant's waiting calls go first: "high", "normal" or "low"."""
    wait_for_approval: bool
    """Wait for the final reply of a call that needs a person, instead of returning `pending_approval`."""
    return_waiting: bool
    """Return the `waiting` reply of a call that waits for a time or a completion, instead of waiting for its end."""
    keep: bool
    """Keep a read's answer too, as `submit` does, so that its id can fetch it and a resend does not run it again."""
    timeout: float | None
    """Seconds to wait for the replies, instead of the client's own. It does not stop the calls."""
    on_update: Callable[[Update], object] | None
    """Asks for progress and output, and is given each update. It runs on the client's loop, so it must not block."""


def request_fields(call: ToolCall, position: int, tenant: str | None, options: CallOptions) -> dict[str, Any]:
    if unknown := options.keys() - CallOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (tenant := options.get("tenant") or tenant) is None:
        raise TypeError("a call needs a tenant: pass tenant= to the client or to the call")
    id, session_id, turn = call.id, options.get("session_id"), options.get("turn")
    if id is None and session_id is not None and turn is not None:
        id = derive_id(session_id, turn, position, call.call_id)
    check_on_update(on_update := options.get("on_update"))
    deadline, context = options.get("deadline"), options.get("context")
    if isinstance(deadline, int | float):
        deadline = datetime.now(UTC) + timedelta(seconds=deadline)
    fields = {
        "v": 1,
        "id": secrets.token_hex(16) if id is None else id,
        "request_id": call.request_id or secrets.token_hex(8),  # each send is deliberate: a failed call runs again
        "tenant": tenant,
        "tool": call.tool,
        "arguments": dict(call.arguments) if isinstance(call.arguments, Mapping) else call.arguments,
        "allow_writes": options.get("allow_writes"),
        "call_id": call.call_id,
        "session_id": session_id,
        "user_id": options.get("user_id"),
        "user_request": options.get("user_request"),
        "context": dict(context) if context else None,
        "deadline": deadline,
        "priority": options.get("priority"),
        "keep": options.get("keep") or None,
        "progress": None if on_update is None else True,
    }
    return {name: value for name, value in fields.items() if value is not None}


def check_on_update(on_update: object) -> None:
    if on_update is not None and (not callable(on_update) or inspect.iscoroutinefunction(on_update)):
        raise TypeError("on_update must be a plain function; to await in it, give it a queue's put_nowait")


def encode(fields: dict[str, Any]) -> bytes:
    try:
        return pydantic_core.to_json(fields)
    except pydantic_core.PydanticSerializationError as error:
        raise ValueError(f"the request cannot be written as JSON: {error}") from None


def refusal(error: InvalidRequest, fields: dict[str, Any]) -> Reply:
    """What a worker would say. A model's bad output is a result, but a bad id or tenant is the program's fault."""
    if error.readable is None:
        raise ValueError(f"invalid request: {error}")
    return Reply(
        id=fields["id"],
        request_id=error.readable.request_id or fields["id"],
        tenant=fields["tenant"],
        tool=error.readable.tool,
        call_id=fields.get("call_id") if isinstance(fields.get("call_id"), str) else None,
        final=True,
        ok=False,
        error="invalid_request",
        detail=str(error),
        issues=error.issues,
    )
