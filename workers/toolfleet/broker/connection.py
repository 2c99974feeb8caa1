"""What every Kafka client of ours shares: its options, and how it starts and stops."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import structlog
from aiokafka.errors import KafkaError

from toolfleet.broker import security
from toolfleet.broker.internals.closing import stop as stop
from toolfleet.broker.internals.failover import use_failover
from toolfleet.errors import SetupError
from toolfleet.settings import DEFAULT_POOL, Settings

log = structlog.get_logger()

FAILURES: tuple[type[Exception], ...] = (KafkaError, OSError, TimeoutError)
_START_SECONDS = 10


class Forbidden(SetupError):
    """An ACL is missing."""


def options(settings: Settings, request_seconds: float = 15) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.kafka,
        "client_id": "toolfleet",
        "request_timeout_ms": int(request_seconds * 1000),
        **security.options(settings),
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


def log_unexpected(error: BaseException) -> None:
    """Only a worker watches its clients' tasks, so in any other program this line is all that shows."""
    log.error("unexpected failure in a Kafka client", exc_info=error)


def unreachable(settings: Settings) -> SetupError:
    return SetupError(
        f"cannot reach Kafka at {settings.kafka}; start it, or name the right address with --kafka (TOOLFLEET_KAFKA)"
    )


def forbidden_topics(settings: Settings, topics: list[str]) -> Forbidden:
    return Forbidden(
        f"Kafka at {settings.kafka} does not let {settings.kafka_username or 'this user'} use {', '.join(topics)}; "
        "grant the ACLs in docs/security.md, or check --namespace (TOOLFLEET_NAMESPACE)"
    )


def missing_topics(settings: Settings, topics: list[str]) -> SetupError:
    """Why Kafka does not list these. With ACLs it hides forbidden topics, so this may block briefly to ask."""
    if security.is_secured(settings):
        with ThreadPoolExecutor(1) as thread:
            if hidden := thread.submit(asyncio.run, security.forbidden(settings, topics)).result():
                return forbidden_topics(settings, hidden)
    for_pool = "" if settings.pool == DEFAULT_POOL else f" --pool {settings.pool}"
    return SetupError(
        f"Kafka at {settings.kafka} has no topic {', '.join(topics)}; "
        f"run `toolfleet topics create{for_pool}`, or check --namespace (TOOLFLEET_NAMESPACE)"
    )


async def start(client: Any, settings: Settings) -> None:
    use_failover(client)
    try:
        async with asyncio.timeout(_START_SECONDS):
            await client.start()
    except BaseException as error:
        await stop(client)
        if isinstance(error, FAILURES):
            worth_asking = security.is_secured(settings) or not isinstance(error, TimeoutError)
            refusal = await security.refusal(settings) if worth_asking else None
            raise (SetupError(refusal) if refusal else unreachable(settings)) from error
        raise
