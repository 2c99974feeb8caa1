"""Creates a namespace's topics."""

import asyncio

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from toolfleet.broker import connection
from toolfleet.broker.topics import Topics
from toolfleet.errors import SetupError
from toolfleet.settings import Settings

DEFAULT_PARTITIONS = 12
_ENVELOPE_BYTES = 148_588  # with the default limits, this makes Kafka's own default size
_WEEK_MS = 7 * 86_400_000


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
        "min.insync.replicas": str(2 if replication >= 3 else 1),
    }


async def create_topics(
    settings: Settings,
    partitions: int = DEFAULT_PARTITIONS,
    replication: int | None = None,
    extra: list[str] | None = None,
) -> dict[str, bool]:
    """Create the topics that are missing, and say of each whether it is new. Existing ones are left as they are."""
    topics = Topics(settings.namespace, settings.tenant_topics)
    names = [*topics.all, *(extra or [])]
    admin = AIOKafkaAdminClient(**connection.options(settings))
    await connection.start(admin, settings)
    try:
        existing = set(await admin.list_topics())
        replication = replication or min(3, len((await admin.describe_cluster())["brokers"]))
        wanted = [
            NewTopic(
                name,
                1 if name in (topics.control, topics.dead) else partitions,
                replication,
                topic_configs=_configs(settings, name, replication),
            )
            for name in names
            if name not in existing
        ]
        for name, code, *message in (await admin.create_topics(wanted)).topic_errors if wanted else ():
            if errors.for_code(code) is errors.TopicAlreadyExistsError:
                existing.add(name)
            elif errors.for_code(code) is errors.TopicAuthorizationFailedError:
                raise SetupError(f"Kafka does not let this user create {name}; grant the ACLs in docs/security.md")
            elif code:
                raise SetupError(
                    f"Kafka would not create {name}: {(message and message[0]) or errors.for_code(code).__name__}"
                )
        async with asyncio.timeout(30):
            while not set(names) <= set(await admin.list_topics()):  # brokers learn of them a moment later
                await asyncio.sleep(0.05)
    except connection.FAILURES as error:
        raise SetupError(f"cannot create topics at {settings.kafka}: {error!r}; check Kafka and its ACLs") from error
    finally:
        await connection.stop(admin)
    return {name: name not in existing for name in names}
