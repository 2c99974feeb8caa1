"""What Kafka says of a namespace's topics."""

from dataclasses import dataclass

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from toolfleet.broker import connection
from toolfleet.broker.internals.admin import Admin
from toolfleet.errors import SetupError
from toolfleet.settings import Settings


@dataclass(frozen=True)
class TopicState:
    partitions: int
    replicas: int
    """The fewest that any partition has. The same goes for `in_sync`."""
    in_sync: int
    leaderless: int
    config: dict[str, str]
    """Empty when it may not be read."""


@dataclass(frozen=True)
class ClusterState:
    brokers: int
    topics: dict[str, TopicState]


async def inspect_cluster(settings: Settings) -> ClusterState:
    admin = Admin(**connection.options(settings))
    await connection.start(admin, settings)
    try:
        brokers = len((await admin.describe_cluster())["brokers"])
        # All of them, since asking about a topic by name can create it.
        found = [
            topic for topic in await admin.describe_topics() if topic["topic"].startswith(f"{settings.namespace}.")
        ]
        wanted = [ConfigResource(ConfigResourceType.TOPIC, topic["topic"]) for topic in found]
        configs = {
            name: {entry[0]: entry[1] for entry in entries}
            for response in await admin.describe_configs(wanted)
            for _, _, _, name, entries in response.resources
        }
    except connection.FAILURES as error:
        raise SetupError(
            f"Kafka at {settings.kafka} would not describe its topics: {error!r}; check its ACLs"
        ) from None
    finally:
        await connection.stop(admin)
    topics = {
        topic["topic"]: TopicState(
            partitions=len(parts),
            replicas=min(len(part["replicas"]) for part in parts),
            in_sync=min(len(part["isr"]) for part in parts),
            leaderless=sum(part["leader"] < 0 for part in parts),
            config=configs.get(topic["topic"], {}),
        )
        for topic in found
        if (parts := topic["partitions"])
    }
    return ClusterState(brokers, topics)
