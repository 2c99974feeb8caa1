"""Three brokers, of which one fails. The tests share the cluster, and each begins with it whole."""

import asyncio
import json

import pytest
from confluent_kafka.admin import AdminClient

from scripts.stack import KafkaCluster
from tests.support.waiting import PATIENCE, eventually
from toolfleet import ToolCall
from toolfleet.broker import connection
from toolfleet.broker.creation import create_topics
from toolfleet.broker.inspection import inspect_cluster
from toolfleet.settings import Settings

pytestmark = [pytest.mark.real_kafka, pytest.mark.alone]  # or each of pytest's processes would start a cluster

TENANTS = [f"tenant-{number}" for number in range(12)]


@pytest.fixture(scope="module")
def _cluster(external, tmp_path_factory):
    quick_fencing = {"broker.session.timeout.ms": 5000, "broker.heartbeat.interval.ms": 500}
    quick_fencing["controller.socket.timeout.ms"] = 7000
    with KafkaCluster(tmp_path_factory.mktemp("cluster"), quick_fencing) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    _cluster.start()
    return _cluster


def partitions_at(node, topic):
    listed = AdminClient({"bootstrap.servers": node.bootstrap, "log_level": 0})
    return eventually(lambda: listed.list_topics(timeout=PATIENCE).topics.get(topic), topic).partitions.values()


async def write_for_every_tenant(client):
    calls = (client.call_many([ToolCall("write")], tenant=tenant, allow_writes=True) for tenant in TENANTS)
    return [reply.ok for (reply,) in await asyncio.gather(*calls)]


async def test_calls_go_on_and_clients_and_workers_start_while_a_broker_is_frozen(cluster, make_fleet, monkeypatch):
    fleet = make_fleet(kafka=cluster.bootstrap, partitions=3)
    first = fleet.start_worker()
    # No request of a client here times out, so a call that waited for the frozen broker would never end.
    options = connection.options
    monkeypatch.setattr(connection, "options", lambda settings, *_: options(settings, 3600))
    (offsets,) = partitions_at(cluster.nodes[1], "__consumer_offsets")
    frozen, others = offsets.leader, cluster.nodes.keys() - {offsets.leader}  # the group's coordinator
    assert frozen in {partition.leader for partition in partitions_at(cluster.nodes[1], fleet.topic("calls"))}

    async def start_and_call():
        async with fleet.client() as client:
            return await write_for_every_tenant(client)

    async with fleet.client() as client:
        assert all(await write_for_every_tenant(client))
        cluster.nodes[frozen].freeze()
        try:
            before_fencing = await asyncio.gather(write_for_every_tenant(client), *(start_and_call() for _ in range(6)))
            assert all(map(all, before_fencing))
            cluster.wait_for(*others)
            fleet.start_worker()
            assert first.stop() == 0
            assert all(map(all, await asyncio.gather(*(start_and_call() for _ in range(6)))))
        finally:
            cluster.start()
        assert all(await write_for_every_tenant(client))
    fleet.reconnect()


def active_controller(cluster):
    states = [
        json.loads(file.read_text()) for node in cluster.nodes.values() for file in node.folder.rglob("quorum-state")
    ]
    return max(states, key=lambda state: (state["leaderEpoch"], state["leaderId"]))["leaderId"]


async def test_topics_are_inspected_and_created_before_a_frozen_broker_is_fenced(cluster, namespace):
    settings = Settings(kafka=cluster.bootstrap, namespace=namespace)
    await create_topics(settings.model_copy(update={"namespace": f"{namespace}-before"}), 1)  # so there is a controller
    cluster.nodes[active_controller(cluster)].freeze()  # the worst one: the others pass requests on to it
    try:
        created, *states = await asyncio.gather(
            create_topics(settings, 1), *(inspect_cluster(settings) for _ in range(8))
        )
    finally:
        cluster.start()
    assert max(state.brokers for state in states) == 3
    assert set(created.values()) == {3}


@pytest.mark.parametrize("fault", ["stop", "kill"])
async def test_topics_get_three_replicas_while_a_broker_is_down(cluster, namespace, fault):
    getattr(cluster.nodes[3], fault)()
    cluster.wait_for(1, 2)
    created = await create_topics(Settings(kafka=cluster.bootstrap, namespace=namespace), partitions=2)
    assert set(created.values()) == {3}
    for topic in created:
        assert all(sorted(partition.replicas) == [1, 2, 3] for partition in partitions_at(cluster.nodes[1], topic))
