"""A whole fleet in one process: the embedded pair, its topics and one real worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from toolfleet.broker import Topics
from toolfleet.dev.pair import embedded_pair
from toolfleet.settings import Settings
from toolfleet.tools import Toolbox
from toolfleet.worker import Worker

# The embedded broker sleeps out every empty fetch, so the wait is added to each call's latency.
_DEFAULTS: dict[str, Any] = {"http": "127.0.0.1:0", "fetch_wait_seconds": 0.02}
# Variables meant for real servers must not be tried on the embedded ones.
_UNSECURED = {name: f.default for name, f in Settings.model_fields.items() if name.startswith(("kafka_", "redis_"))}


@asynccontextmanager
async def dev_fleet(tools: Toolbox, app: str | None = None, /, **settings: Any) -> AsyncIterator[Settings]:
    """Serves `tools` for the length of the block, and yields the settings that reach them.

    The worker is ready on entry and drained on exit. If it fails, the block is cancelled and its error is raised.
    """
    with embedded_pair() as pair:
        resolved = Settings(**{**_DEFAULTS, **settings, **_UNSECURED, "kafka": pair.kafka, "redis": pair.redis})
        pair.create_topics(Topics(resolved.namespace, resolved.tenant_topics).all)
        worker = Worker(tools, resolved, app)
        try:
            async with asyncio.TaskGroup() as group:
                running = group.create_task(worker.run())
                try:
                    await worker.ready.wait()
                    yield resolved
                finally:
                    # Drain first: left to itself, the group would cancel running calls when the block raises.
                    worker.stop()
                    await asyncio.wait([running])
        except BaseExceptionGroup as errors:
            first = errors.exceptions[0]
        else:
            return
        raise first  # Outside the handler, so that the caller sees its own exception and not a group.
