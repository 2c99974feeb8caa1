"""What every Kafka client of ours shares: its options, and how it starts and stops."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka.errors import KafkaError

from toolfleet.errors import SetupError
from toolfleet.settings import Settings

FAILURES: tuple[type[Exception], ...] = (KafkaError, OSError, TimeoutError)
_START_SECONDS = 10
_STOP_SECONDS = 2


def options(settings: Settings, request_seconds: float = 15) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.kafka,
        "client_id": "toolfleet",
        "request_timeout_ms": int(request_seconds * 1000),
    }


def consumer_options(settings: Settings, request_seconds: float = 15) -> dict[str, Any]:
    return options(settings, request_seconds) | {
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
        "fetch_max_wait_ms": max(1, int(settings.fetch_wait_seconds * 1000)),
        "max_partition_fetch_bytes": 512_000,
        "fetch_max_bytes": 4_000_000,
    }


def unreachable(settings: Settings) -> SetupError:
    return SetupError(
        f"cannot reach Kafka at {settings.kafka}; start it, or name the right address with --kafka (TOOLFLEET_KAFKA)"
    )


def missing_topics(settings: Settings, topics: list[str]) -> SetupError:
    return SetupError(
        f"Kafka at {settings.kafka} has no topic {', '.join(topics)}; "
        "run `toolfleet topics create`, or check --namespace (TOOLFLEET_NAMESPACE)"
    )


async def start(client: Any, settings: Settings) -> None:
    try:
        async with asyncio.timeout(_START_SECONDS):
            await client.start()
    except BaseException as error:
        await stop(client)
        if isinstance(error, FAILURES):
            raise unreachable(settings) from error
        raise


async def stop(client: Any) -> None:
    """Close a client in bounded time: with the broker away, aiokafka's own stop() waits for it to return."""
    closing = asyncio.ensure_future(client.stop() if hasattr(client, "stop") else client.close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=_STOP_SECONDS)
    if closing.done() and not closing.cancelled() and not closing.exception():
        return
    closing.cancel()
    for part in filter(None, (getattr(client, name, None) for name in ("_sender", "_coordinator", "_fetcher"))):
        for task in vars(part).values():
            if isinstance(task, asyncio.Task):
                task.cancel()
    with suppress(*FAILURES):
        await (getattr(client, "client", None) or client._client).close()
