"""Warns a starting worker of topics that cannot take what its size limits allow."""

import asyncio
from contextlib import suppress

import structlog

from toolfleet.broker import Topics
from toolfleet.broker.inspection import TopicState, inspect_cluster
from toolfleet.broker.sizes import SizeLimits, too_small
from toolfleet.errors import SetupError
from toolfleet.settings import Settings

log = structlog.get_logger()

_PATIENCE_SECONDS = 3
_DEFAULTS = SizeLimits(*(Settings.model_fields[name].default for name in ("max_request_bytes", "max_reply_bytes")))


async def warn_of_small_topics(settings: Settings) -> None:
    topics = Topics.of_worker(settings)
    limits = SizeLimits(settings.max_request_bytes, settings.max_reply_bytes)
    states: dict[str, TopicState] = {}
    with suppress(SetupError, TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            states = (await inspect_cluster(settings)).topics
    for needed, names in too_small(states, topics, limits).items():
        log.warning(
            "these topics are too small for max_request_bytes or max_reply_bytes, so Kafka will refuse large records",
            topics=names,
            fix=f"set max.message.bytes={needed}",
        )
    # Workers need no right to read a topic's settings, so not knowing is worth a warning only for a raised limit.
    raised = [name for name in topics.all if limits.needed_by(name, topics) > _DEFAULTS.needed_by(name, topics)]
    if untold := [name for name in raised if name not in states or not states[name].config.get("max.message.bytes")]:
        log.warning(
            "a size limit is raised, and this worker cannot read these topics' max.message.bytes",
            topics=untold,
            fix="check them with `toolfleet doctor`",
        )
