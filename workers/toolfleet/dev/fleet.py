"""A whole fleet in one process: the embedded broker and ledger, the topics and one real worker."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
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
async def dev_fleet(
    tools: Toolbox, app: str | None = None, pools: Iterable[str] = (), /, **settings: Any
) -> AsyncIterator[Settings]:
    """Serves `tools` for the length of the block, and yields the settings that reach them. `pools` get topics.

    The worker is ready on entry and drained on exit. If it fails, the block is cancelled and its error is raised.
    """
    with embedded_pair() as pair, ExitStack() as stack:
        resolved = Settings(**{**_DEFAULTS, **settings, **_UNSECURED, "kafka": pair.kafka, "redis": pair.redis})
        if not settings.get("store") and find_spec("obstore"):
            folder = stack.enter_context(TemporaryDirectory(prefix="toolfleet-store-", ignore_cleanup_errors=True))
            resolved = _with_store(resolved, Path(folder))
        pair.create_topics(Topics(resolved.namespace, resolved.tenant_topics).all)
        pair.create_topics(topic for pool in pools for topic in Topics(resolved.namespace, pool=pool).all)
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


def _with_store(settings: Settings, folder: Path) -> Settings:
    """Only what would otherwise be cut is stored, unless the user has set the threshold."""
    is_set = "store_threshold_bytes" in settings.model_fields_set
    threshold = settings.store_threshold_bytes if is_set else settings.max_reply_bytes
    return settings.model_copy(update={"store": folder.as_uri(), "store_threshold_bytes": threshold})
