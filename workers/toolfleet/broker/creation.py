"""Creates a namespace's topics."""

import asyncio
from typing import NamedTuple

import structlog
from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from toolfleet.broker import connection
from toolfleet.broker.topics import Topics
from toolfleet.errors import SetupError
from toolfleet.settings import Settings

log = structlog.get_logger()

DEFAULT_PARTITIONS = 12
DEFAULT_REPLICATION = 3
_ENVELOPE_BYTES = 148_588  # with the default limits, this makes Kafka's own default size
_WEEK_MS = 7 * 86_400_000
_MIN_IN_SYNC = "min.insync.replicas"
_SETTING_REFUSED = errors.InvalidConfigurationError, errors.InvalidRequestError, errors.PolicyViolationError


class _Refusal(NamedTuple):
    code: int
    cause: str


def record_bytes(settings: Settings) -> int:
    """The max.message.bytes that calls, replies and audit entries need."""
    return max(settings.max_request_bytes, settings.max_reply_bytes) + _ENVELOPE_BYTES


def _configs(settings: Settings, topic: str, replication: int) -> dict[str, str]:
    topics = Topics(settings.namespace, settings.tenant_topics)
    size, keep = record_bytes(settings), _WEEK_MS
    if topic in (topics.dead, topics.overflow):
        size *= 4  # whatever the calls topic let in, compressed perhaps better than we can, and our headers
    if topic in (topics.dead, topics.audit):
        keep = 30 * 86_400_000
    return {
        "max.message.bytes": str(size),
        "retention.ms": str(keep),
        "cleanup.policy": "delete",
        _MIN_IN_SYNC: str(2 if replication >= 3 else 1),
    }


async def create_topics(
    settings: Settings,
    partitions: int = DEFAULT_PARTITIONS,
    replication: int | None = None,
    extra: list[str] | None = None,
) -> dict[str, int]:
    """Create the topics that are missing. Gives the replicas of each new one, and 0 for one that was there."""
    names = [*Topics(settings.namespace, settings.tenant_topics).all, *(extra or [])]
    admin = AIOKafkaAdminClient(**connection.options(settings))
    await connection.start(admin, settings)
    try:
        found = await admin.describe_topics()
        live = {broker["node_id"] for broker in (await admin.describe_cluster())["brokers"]}
        known = live.union(*(part["replicas"] for topic in found for part in topic["partitions"]))
        existing = {topic["topic"] for topic in found}
        missing = [name for name in dict.fromkeys(names) if name not in existing]
        created: dict[str, int] = {}
        # Metadata lists only live brokers, but Kafka may also place replicas on one that is down. So ask for all three.
        fewest = replication or min(DEFAULT_REPLICATION, len(known))
        refusals: dict[str, _Refusal] = {}
        for replicas in range(replication or DEFAULT_REPLICATION, fewest - 1, -1):
            new, refusals = await _create(admin, [_new_topic(settings, name, partitions, replicas) for name in missing])
            created |= dict.fromkeys(new, replicas)
            missing = list(refusals)
        for name, refusal in refusals.items():
            raise _failure(name, refusal, down=known - live)
        async with asyncio.timeout(30):
            while not set(names) <= set(await admin.list_topics()):  # brokers learn of them a moment later
                await asyncio.sleep(0.05)
    except connection.FAILURES as error:
        raise SetupError(f"cannot create topics at {settings.kafka}: {error!r}; check Kafka and its ACLs") from error
    finally:
        await connection.stop(admin)
    return {name: created.get(name, 0) for name in names}


def _new_topic(settings: Settings, name: str, partitions: int, replicas: int) -> NewTopic:
    topics = Topics(settings.namespace)
    count = 1 if name in (topics.control, topics.dead) else partitions
    return NewTopic(name, count, replicas, topic_configs=_configs(settings, name, replicas))


async def _create(admin: AIOKafkaAdminClient, wanted: list[NewTopic]) -> tuple[list[str], dict[str, _Refusal]]:
    """Some services, such as MSK Serverless, let nobody set min.insync.replicas. There, topics go without it."""
    created, refusals = await _ask(admin, wanted)
    refused = {name for name, refusal in refusals.items() if errors.for_code(refusal.code) in _SETTING_REFUSED}
    again = [topic for topic in wanted if topic.name in refused]
    for topic in again:
        del topic.topic_configs[_MIN_IN_SYNC]
    without, still_refused = await _ask(admin, again)
    if without:
        log.warning(f"Kafka refuses {_MIN_IN_SYNC}, so its own value holds; `toolfleet doctor` checks it")
    return created + without, {name: refusals[name] for name in refusals if name not in refused} | still_refused


async def _ask(admin: AIOKafkaAdminClient, wanted: list[NewTopic]) -> tuple[list[str], dict[str, _Refusal]]:
    """The names of those created, and of those refused. One that somebody else has just created is in neither."""
    created, refusals = [], {}
    for name, code, *message in (await admin.create_topics(wanted)).topic_errors if wanted else ():
        if not code:
            created.append(name)
        elif code != errors.TopicAlreadyExistsError.errno:
            refusals[name] = _Refusal(code, (message and message[0]) or errors.for_code(code).__name__)
    return created, refusals


def _failure(name: str, refusal: _Refusal, down: set[int]) -> SetupError:
    if refusal.code == errors.TopicAuthorizationFailedError.errno:
        return SetupError(f"Kafka does not let this user create {name}; grant the ACLs in docs/security.md")
    if refusal.code == errors.InvalidReplicationFactorError.errno and down:
        return SetupError(
            f"Kafka has too few brokers for the replicas of {name} while broker {', '.join(map(str, sorted(down)))} "
            "is down; bring it back, or accept fewer with --replication"
        )
    return SetupError(f"Kafka would not create {name}: {refusal.cause}")
