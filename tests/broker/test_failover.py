"""A client beside an address that accepts connections and never answers. For a real cluster, see test_cluster.py."""

import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.metadata import MetadataRequest

from toolfleet.broker import connection
from toolfleet.broker.internals.failover import FailoverClient
from toolfleet.broker.internals.producing import ProducingClient

pytestmark = pytest.mark.real_kafka

NEVER = 3600
SILENT_NODE = 99


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()


@pytest.mark.parametrize("kind", [ProducingClient, AIOKafkaConsumer, AIOKafkaAdminClient])
@pytest.mark.parametrize("order", [1, -1])
async def test_every_kind_of_client_starts_past_a_silent_address(settings, silent, monkeypatch, kind, order):
    host, port = settings.kafka.split(":")
    monkeypatch.setattr(AIOKafkaClient, "hosts", [(*silent, 0), (host, int(port), 0)][::order])
    client = kind(**connection.options(settings, NEVER))
    await connection.start(client, settings)
    await connection.stop(client)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_the_wait_for_a_silent_broker_ends_when_the_others_stop_listing_it(settings, silent):
    client = ProducingClient(**connection.options(settings, NEVER))
    await connection.start(client, settings)
    try:
        brokers = [*map(tuple, client.cluster.brokers()), (SILENT_NODE, *silent, None)]
        client.cluster.update_metadata(SimpleNamespace(API_VERSION=1, brokers=brokers, controller_id=1, topics=[]))
        with pytest.raises(errors.NodeNotReadyError):
            await client.send(SILENT_NODE, MetadataRequest([]))
        assert client.cluster.broker_metadata(SILENT_NODE) is None
    finally:
        await connection.stop(client)


async def test_the_death_of_the_watch_on_brokers_ends_the_metadata_task(settings, monkeypatch):
    monkeypatch.setattr(FailoverClient, "_waits", lambda _: 1 / 0)
    client, ended = ProducingClient(**connection.options(settings)), asyncio.Queue()
    await connection.start(client, settings)
    client.when_metadata_task_ends(ended.put_nowait)
    assert isinstance((await ended.get()).exception(), ZeroDivisionError)
    await connection.stop(client)
