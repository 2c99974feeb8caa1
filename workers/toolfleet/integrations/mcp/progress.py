"""Progress notifications for one MCP request: the tool's updates, and a sign of life each second."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mcp.server.session import ServerSession

from toolfleet.client.replies import Update
from toolfleet.integrations.mcp.calls import McpCall

_BEAT_SECONDS = 1
_DIGITS = 6


@asynccontextmanager
async def reporting(session: ServerSession, call: McpCall) -> AsyncIterator[None]:
    """Other tasks do the sending, so a client that has stopped reading does not hold up the block."""
    sent: float | None = None
    in_order = asyncio.Lock()

    async def notify(update: Update | None = None) -> None:
        nonlocal sent
        async with in_order:
            latest = update or call.update
            sent = rising(sent, latest.done if latest else None)
            message = (latest.message if latest else None) or ("" if update else _awaited(call))
            text = "\n".join(filter(None, [message, update.output if update else None]))
            await session.report_progress(sent, latest.total if latest else None, text or None)

    async def beat() -> None:
        while True:
            with suppress(Exception):  # the client has gone, which its request will find out
                await notify()
            await asyncio.sleep(_BEAT_SECONDS)

    async with call.updates.to(notify):
        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()


def rising(sent: float | None, done: float | None) -> float:
    """MCP wants each number above the last, even when the tool has not got further, or has started again."""
    if sent is None:
        return done or 0
    return max(done or 0, round(sent + 10**-_DIGITS, _DIGITS), math.nextafter(sent, math.inf))


def _awaited(call: McpCall) -> str:
    needs_person = call.update is None and call.reply is not None and call.reply.error == "pending_approval"
    return "Waiting for a person's approval, then for the result" if needs_person else "Waiting for the result"
