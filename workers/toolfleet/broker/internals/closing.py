"""Closes any of aiokafka's clients."""

import asyncio
from collections.abc import Coroutine
from typing import Any

_STOP_SECONDS = 2
_GOODBYE_SECONDS = 0.1


async def stop(client: Any) -> None:
    """Close a client in bounded time: with the broker away, aiokafka's own stop() waits for it to return."""
    inner = getattr(client, "_client", client)
    if await _closes(client.stop() if hasattr(client, "stop") else client.close(), inner):
        return
    for part in filter(None, (getattr(client, name, None) for name in ("_coordinator", "_fetcher"))):
        for task in vars(part).values():
            if isinstance(task, asyncio.Task):
                task.cancel()
    await _closes(inner.close(), inner)


async def _closes(attempt: Coroutine[Any, Any, None], inner: Any) -> bool:
    transports = [link._writer.transport for link in inner._conns.values() if link._writer]
    encrypted = [transport for transport in transports if transport.get_extra_info("ssl_object")]
    closing = asyncio.ensure_future(attempt)
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    for _ in range(round(_STOP_SECONDS / _GOODBYE_SECONDS)):
        if (await asyncio.wait([closing], timeout=_GOODBYE_SECONDS))[0]:
            return not closing.cancelled() and not closing.exception()
        for transport in encrypted:
            if transport.is_closing():  # TLS waits 30 s for the broker's goodbye, which does not always come
                transport.abort()
    closing.cancel()
    return False
