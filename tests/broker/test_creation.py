"""What `topics create` does when Kafka refuses something. For a real cluster, see test_cluster.py."""

from types import SimpleNamespace

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka.admin import AdminClient
from structlog.testing import capture_logs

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


def refuse_setting(monkeypatch, setting, code):
    """Returns the settings of the topics that got through."""
    real, passed = AIOKafkaAdminClient.create_topics, []

    async def create(admin, topics):
        if any(setting in topic.topic_configs for topic in topics):
            return SimpleNamespace(topic_errors=[(topic.name, code, f"{setting} is fixed") for topic in topics])
        passed.extend(topic.topic_configs for topic in topics)
        return await real(admin, topics)

    monkeypatch.setattr(AIOKafkaAdminClient, "create_topics", create)
    return passed


@pytest.mark.parametrize("code", [40, 42, 44])
async def test_topics_go_without_min_insync_replicas_where_it_is_refused(settings, admin, monkeypatch, code):
    passed = refuse_setting(monkeypatch, "min.insync.replicas", code)
    with capture_logs() as logs:
        assert set((await create_topics(settings, 1)).values()) == {1}
    assert {frozenset(config) for config in passed} == {
        frozenset({"max.message.bytes", "retention.ms", "cleanup.policy"})
    }
    assert ["min.insync.replicas" in entry["event"] for entry in logs] == [True]


async def test_the_refusal_of_another_setting_is_an_error(settings, admin, monkeypatch):
    refuse_setting(monkeypatch, "max.message.bytes", 44)
    with pytest.raises(SetupError, match=r"would not create .*max\.message\.bytes is fixed"):
        await create_topics(settings, 1)
