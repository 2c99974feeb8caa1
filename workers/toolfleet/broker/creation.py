"""Creates a namespace's topics."""

import asyncio
from typing import Any, NamedTuple

import structlog
from aiokafka import errors
from aiokafka.admin import NewTopic

from toolfleet.broker import connection
from toolfleet.broker.internals.admin import Admin
from toolfleet.broker.sizes import ENVELOPE_BYTES
from toolfleet.broker.topics import Topics
from toolfleet.errors import SetupError
from toolfleet.retrying import until_it_works
from toolfleet.settings import Settings

log = structlog.get_logger()

DEFAULT_PARTITIONS = 12
DEFAULT_REPLICATION = 3
_WEEK_MS = 7 * 86_400_000
_MIN_IN_SYNC = "min.insync.replicas"
_SETTING_REFUSED = errors.InvalidConfigurationError, errors.InvalidRequestError, errors.PolicyViolationError
_NO_CONTROLLER = errors.RequestTimedOutError, errors.NotControllerError
_WORTH_REPEATING: tuple[type[Exception], ...] = (*_NO_CONTROLLER, errors.KafkaConnectionError, TimeoutError)
_TRY_SECONDS = 5
_PATIENCE_SECONDS = 60


class _Refusal(NamedTuple):
    code: int
    cause: str


def _configs(settings: Settings, topic: str, replication: int) -> dict[str, str]:
    topics = Topics(settings.namespace, settings.tenant_topics)
    size, keep = max(settings.max_request_bytes, settings.max_reply_bytes) + ENVELOPE_BYTES, _WEEK_MS
    if topic in (topics.dead, topics.catalog) or topics.holds_copies(topic):
        size *= 4  # a copy adds headers, and its caller may have compressed the original better than we can
    if topic in (topics.dead, topics.audit):
        keep = 30 * 86_400_000
    return {
        "max.message.bytes": str(size),
        "retention.ms": str(-1 if topic == topics.catalog else keep),
        "cleanup.policy": "compact" if topic == topics.catalog else "delete",
        _MIN_IN_SYNC: str(2 if replication >= 3 else 1),
    }


async def create_topics(
    settings: Settings,
    partitions: int = DEFAULT_PARTITIONS,
    replication: int | None = None,
    extra: list[str] | None = None,
) -> dict[str, int]:
    """Create the topics that are missing. Gives the replicas of each new one, and 0 for one that was there."""
    names = [*Topics.of_worker(settings).all, *(extra or [])]
    admin = Admin(**connection.options(settings))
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
    count = 1 if name in (topics.control, topics.dead, topics.catalog) else partitions
    return NewTopic(name, count, replicas, topic_configs=_configs(settings, name, replicas))


async def _create(admin: Admin, wanted: list[NewTopic]) -> tuple[list[str], dict[str, _Refusal]]:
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


async def _ask(admin: Admin, wanted: list[NewTopic]) -> tuple[list[str], dict[str, _Refusal]]:
    """The names of those created, and of those refused. One that somebody else has just created is in neither."""
    created, refusals = [], {}
    answers, repeated = await _answers(admin, wanted) if wanted else ([], False)
    for name, code, *message in answers:
        if not code or (repeated and code == errors.TopicAlreadyExistsError.errno):
            created.append(name)
        elif code != errors.TopicAlreadyExistsError.errno:
            refusals[name] = _Refusal(code, (message and message[0]) or errors.for_code(code).__name__)
    return created, refusals


async def _answers(admin: Admin, wanted: list[NewTopic]) -> tuple[list[Any], bool]:
    """Kafka's answer for each topic, and whether an earlier try may have created it.

    A broker that has passed the request to a controller that hangs waits half a minute before it tries the next.
    """

    async def ask() -> list[Any]:
        async with asyncio.timeout(_TRY_SECONDS):
            answers = (await admin.create_topics(wanted)).topic_errors
        if passing := [code for _, code, *_ in answers if errors.for_code(code) in _NO_CONTROLLER]:
            raise errors.for_code(passing[0])
        return list(answers)

    try:
        return await ask(), False
    except _WORTH_REPEATING as error:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await until_it_works(ask, error, on=_WORTH_REPEATING, seconds=0.25), True


def _failure(name: str, refusal: _Refusal, down: set[int]) -> SetupError:
    if refusal.code == errors.TopicAuthorizationFailedError.errno:
        return SetupError(f"Kafka does not let this user create {name}; grant the ACLs in docs/security.md")
    if refusal.code == errors.InvalidReplicationFactorError.errno and down:
        return SetupError(
            f"Kafka has too few brokers for the replicas of {name} while broker {', '.join(map(str, sorted(down)))} "
            "is down; bring it back, or accept fewer with --replication"
        )
    return SetupError(f"Kafka would not create {name}: {refusal.cause}")
