"""What `topics create` does when Kafka refuses something. For a real cluster, see test_cluster.py."""

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka.admin import AdminClient

from toolfleet.broker.creation import create_topics
from toolfleet.errors import SetupError

pytestmark = pytest.mark.real_kafka


@pytest.fixture
def admin(settings):
    admin = AdminClient({"bootstrap.servers": settings.kafka})
    yield admin
    if names := [name for name in admin.list_topics().topics if name.startswith(f"{settings.namespace}.")]:
        for deletion in admin.delete_topics(names).values():
            deletion.result()


def test_the_command_says_when_it_takes_fewer_replicas_unasked(fleet):
    unasked = fleet.cli("topics", "create", "--partitions", "1", "--replies", "a")
    assert unasked.returncode == 0 and "have 1 replica" in unasked.stderr
    assert fleet.cli("topics", "create", "--partitions", "1", "--replies", "b", "--replication", "1").stderr == ""


async def test_a_number_of_replicas_that_was_asked_for_is_never_lowered(settings, admin):
    with pytest.raises(SetupError, match="would not create"):
        await create_topics(settings, 1, replication=2)


async def test_it_takes_no_fewer_replicas_because_a_broker_is_down(settings, admin, monkeypatch):
    async def one_is_away(_):
        return [{"topic": "other", "partitions": [{"replicas": [1, 7]}]}]

    monkeypatch.setattr(AIOKafkaAdminClient, "describe_topics", one_is_away)
    with pytest.raises(SetupError, match=r"broker 7 is down; .*--replication"):
        await create_topics(settings, 1)
    assert set((await create_topics(settings, 1, replication=1)).values()) == {1}
