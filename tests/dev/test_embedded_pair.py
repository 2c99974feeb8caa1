"""What the worker and client rely on in the embedded pair."""

import asyncio
import socket
import sys
from urllib.parse import urlsplit

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, OffsetAndMetadata, TopicPartition
from redis.asyncio import Redis
from redis.exceptions import NoScriptError

from toolfleet.dev import embedded_pair
from toolfleet.errors import SetupError


@pytest.fixture
def pair():
    with embedded_pair() as pair:
        yield pair


@pytest.fixture
async def redis(pair):
    async with Redis.from_url(pair.redis) as redis:
        yield redis


async def test_created_topics_are_listed(pair):
    pair.create_topics(["a.calls", "a.replies"])
    async with AIOKafkaConsumer(bootstrap_servers=pair.kafka) as consumer:
        assert await consumer.topics() == {"a.calls", "a.replies"}


async def test_a_group_member_reads_and_commits_what_was_produced(pair):
    pair.create_topics(["calls"])
    partition = TopicPartition("calls", 1)
    codecs = [None, "gzip", "lz4", "snappy", "zstd"]
    for codec in codecs:
        async with AIOKafkaProducer(bootstrap_servers=pair.kafka, acks="all", compression_type=codec) as producer:
            await producer.send_and_wait("calls", str(codec).encode() * 100, partition=1, headers=[("h", b"v")])

    async with AIOKafkaConsumer(
        "calls",
        bootstrap_servers=pair.kafka,
        group_id="workers",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
        fetch_max_wait_ms=20,
    ) as consumer:
        records = [await consumer.getone() for _ in codecs]
        assert [record.value for record in records] == [str(codec).encode() * 100 for codec in codecs]
        assert list(records[0].headers) == [("h", b"v")]
        await consumer.commit({partition: OffsetAndMetadata(2, "done: 4")})
        assert await consumer.committed(partition) == 2
        assert await consumer.beginning_offsets([partition]) == {partition: 0}
        assert await consumer.end_offsets([partition]) == {partition: len(codecs)}


async def test_scripts_have_json_and_a_clock_and_reload_after_a_flush(redis):
    script = redis.register_script("return {cjson.encode(cjson.decode(ARGV[1])), redis.call('TIME')[1]}")
    text, seconds = await script(args=['{"a": "b"}'])
    assert text.replace(b" ", b"") == b'{"a":"b"}'
    assert int(seconds) > 1_700_000_000

    await redis.script_flush()
    with pytest.raises(NoScriptError):
        await redis.evalsha(script.sha, 0, "1")
    assert (await script(args=["1"]))[0] == b"1"


async def test_a_batch_of_large_values_comes_back_whole(redis):
    value = bytes(range(256)) * 3600
    await redis.set("key", value)
    assert await redis.mget(["key"] * 20) == [value] * 20


async def test_a_burst_of_connections_is_served(redis):
    assert sorted(await asyncio.gather(*(redis.incr("count") for _ in range(30)))) == list(range(1, 31))


def test_both_ports_close_with_the_block():
    with embedded_pair() as pair:
        ports = [urlsplit("//" + pair.kafka).port, urlsplit(pair.redis).port]
        assert pair.kafka.startswith("127.0.0.1:")
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


@pytest.mark.parametrize("module", ["confluent_kafka", "fakeredis", "lupa"])
def test_a_missing_extra_names_the_fix(monkeypatch, module):
    monkeypatch.delitem(sys.modules, "toolfleet.dev.servers", raising=False)
    monkeypatch.delattr("toolfleet.dev.servers", raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SetupError, match=rf"{module}.*toolfleet\[dev\]"), embedded_pair():
        pass
