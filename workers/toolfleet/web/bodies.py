"""Reading a request's body, within limits of size and time."""

import asyncio
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BODY_SECONDS = 20.0
_DISCARD_SECONDS = 2


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"the body may have at most {limit} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        detail = f"the body did not arrive within {BODY_SECONDS:g} s, so nothing was done"
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    return bytes(body)


def discarding_unread(app: ASGIApp) -> ASGIApp:
    """Lets a client that is refused early finish sending. A close would reset its connection and hide the answer."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        unread = scope["method"] == "POST"

        async def watched() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def held_open(message: Message) -> None:
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DISCARD_SECONDS):
                        while unread:
                            await watched()
                message = {"type": "http.response.body"}
            await send(message)

        await app(scope, watched, held_open)

    return wrapped
