"""What the gateway answers with: JSON, or a stream of server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlencode

from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import Send

from toolfleet_contracts import CallStatus, jsontext
from toolfleet_contracts.words import Name

EVENT_STREAM = "text/event-stream"
HEARTBEAT_SECONDS = 15.0

Emit = Callable[[str, BaseModel], Awaitable[None]]


class Status(CallStatus):
    """Where a call stands."""

    tenant: Name
    id: Name

    @classmethod
    def of(cls, tenant: str, id: str, status: CallStatus) -> "Status":
        return cls(tenant=tenant, id=id, **{name: getattr(status, name) for name in status.model_fields_set})


def as_json(value: BaseModel | dict[str, Any], status: int = 200) -> Response:
    return Response(_encode(value), status, media_type="application/json")


def accepted(status: Status, user_id: str | None) -> Response:
    response = as_json(status, 202)
    query = {"tenant": status.tenant, "id": status.id} | ({} if user_id is None else {"user_id": user_id})
    response.headers["Location"] = f"/v1/call?{urlencode(query)}"
    return response


@asynccontextmanager
async def event_stream(send: Send) -> AsyncIterator[Emit]:
    """Yields a function that sends one named event."""

    async def write(data: bytes) -> None:
        await send({"type": "http.response.body", "body": data, "more_body": True})

    async def emit(event: str, value: BaseModel) -> None:
        await write(b"event: %b\ndata: %b\n\n" % (event.encode(), _encode(value)))  # JSON holds no line break

    async def keep_open() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await write(b":\n\n")

    headers = [(b"content-type", EVENT_STREAM.encode()), (b"x-accel-buffering", b"no")]  # or nginx holds events back
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    heartbeat = asyncio.create_task(keep_open())
    try:
        yield emit
    finally:
        heartbeat.cancel()
    await send({"type": "http.response.body"})


def _encode(value: BaseModel | dict[str, Any]) -> bytes:
    return value.model_dump_json(exclude_unset=True).encode() if isinstance(value, BaseModel) else jsontext.dumps(value)
