import asyncio
import os
import tracemalloc
from types import SimpleNamespace

import pytest
from aiokafka import errors
from aiokafka.cluster import ClusterMetadata
from aiokafka.protocol.produce import ProduceRequest
from structlog.contextvars import bound_contextvars, merge_contextvars
from structlog.testing import capture_logs

from tests.broker.common import intercept
from toolfleet.broker.internals.producing import ProducingClient
from toolfleet.broker.writer import Writer

pytestmark = pytest.mark.real_kafka


def partitions_in(request):
    return [(topic, number) for topic, batches in request._topics for number, _ in batches]


def refusal(request, code):
    return SimpleNamespace(topics=[(topic, [(number, code)]) for topic, number in partitions_in(request)])


def answer_first_with(monkeypatch, *answers):
    """Each is an error code or an exception. Returns those that are left."""
    left = list(answers)

    async def handle(request, send):
        if not left:
            return await send()
        if isinstance(answer := left.pop(0), Exception):
            raise answer
        return refusal(request, answer)

    intercept(monkeypatch, ProduceRequest, handle)
    return left


async def test_the_records_of_one_tick_go_in_one_request_for_all_replicas(topic, make_topic, writer, monkeypatch):
    other, requests = make_topic(), []
    await writer.refresh()

    async def note(request, send):
        requests.append((request.required_acks, partitions_in(request)))
        return await send()

    intercept(monkeypatch, ProduceRequest, note)
    places = [*topic.partitions, *other.partitions]
    assert await asyncio.gather(*[writer.send(*place, None, b"v") for place in places * 2]) == [None] * 6
    assert requests == [(-1, places)]
    assert await other.values() == [b"v", b"v"]


async def test_order_holds_through_failures(topic, writer, monkeypatch):
    left = answer_first_with(monkeypatch, 6, errors.KafkaConnectionError(), 19, errors.RequestTimedOutError())
    values = [bytes([number]) * 100_000 for number in range(8)]
    assert await asyncio.gather(*[writer.send(topic.name, 0, None, value) for value in values]) == [None] * 8
    assert not left
    assert await topic.values() == values


@pytest.mark.parametrize("fault", ["too few replicas", "no leader", "a silent leader"])
async def test_a_stuck_partition_holds_up_no_other(topic, writer, monkeypatch, fault):
    stuck, mended, leader_for = topic.partitions[0], asyncio.Event(), ClusterMetadata.leader_for_partition
    leaders = {"no leader": -1, "a silent leader": 999}

    def leader(cluster, partition):
        real = leader_for(cluster, partition)
        return leaders.get(fault, real) if partition == stuck and not mended.is_set() else real

    async def handle(request, send):
        if stuck not in partitions_in(request) or mended.is_set():
            return await send()
        if fault == "a silent leader":
            await mended.wait()
            raise errors.RequestTimedOutError
        request._topics = [(name, [batch for batch in batches if batch[0]]) for name, batches in request._topics]
        answers = (await send()).topics if partitions_in(request) else []
        return SimpleNamespace(topics=[*answers, (topic.name, [(0, 19)])])

    monkeypatch.setattr(ClusterMetadata, "leader_for_partition", leader)
    intercept(monkeypatch, ProduceRequest, handle)
    waiting = writer.send(*stuck, None, b"waits")
    for _ in range(3):
        assert await writer.send(topic.name, 1, None, b"passes") is None
    assert not waiting.done()
    mended.set()
    assert await waiting is None
    assert await topic.values() == [b"waits"]


async def test_a_missing_topic_or_partition_is_a_rejection_and_a_new_one_is_found(writer, make_topic):
    new = make_topic()
    assert await writer.send(new.name, 0, None, b"v") is None
    for name, partition in (new.name, 1), (f"{new.name}-not", 0):
        assert "does not exist" in (await writer.send(name, partition, None, b"v")).cause


async def test_a_refused_batch_is_split_and_only_records_that_are_too_large_are_rejected(make_topic, writer):
    topic = make_topic(max_message_bytes=64_000)
    sizes = [20_000, 100, 70_000, 100, *[20_000] * 20, 63_000, 64_000, *[1000] * 300]
    values = [os.urandom(size) for size in sizes]
    answers = await asyncio.gather(*[writer.send(topic.name, 0, b"k", value) for value in values])
    assert [answer and answer.too_large for answer in answers] == [size >= 64_000 or None for size in sizes]
    assert await topic.values() == [value for value in values if len(value) < 64_000]


@pytest.mark.parametrize("code", [-1, 2, 9, 13, 44, 89])
async def test_a_passing_error_is_retried(topic, writer, monkeypatch, code):
    left = answer_first_with(monkeypatch, code)
    assert await writer.send(topic.name, 0, None, b"v") is None
    assert not left
    assert await topic.values() == [b"v"]


async def test_the_warning_of_an_outage_does_not_name_the_call_that_wrote_first(topic, writer, monkeypatch):
    answer_first_with(monkeypatch, errors.KafkaConnectionError())
    with capture_logs(processors=[merge_contextvars]) as lines, bound_contextvars(tenant="acme"):
        await writer.send(topic.name, 0, None, b"v")
    assert [line.get("tenant") for line in lines if "cannot write" in line["event"]] == [None]


@pytest.mark.parametrize(("code", "name"), [(29, "TopicAuthorization"), (76, "UnsupportedCompression"), (999, "999")])
async def test_a_lasting_error_is_a_rejection_of_that_batch_alone(topic, writer, monkeypatch, code, name):
    answer_first_with(monkeypatch, code)
    rejection = await writer.send(topic.name, 0, None, b"refused")
    assert name in rejection.cause and not rejection.too_large
    assert await writer.send(topic.name, 0, None, b"taken") is None


async def test_a_compacted_topic_rejects_a_record_without_a_key(make_topic, writer):
    topic = make_topic(cleanup_policy="compact")
    assert "InvalidRecord" in (await writer.send(topic.name, 0, None, b"v")).cause


async def test_large_records_wait_compressed_and_are_freed_when_acknowledged(topic, writer):
    plain, noise = b"x" * 800_000, os.urandom(800_000)
    tracemalloc.start()
    try:
        acks = [writer.send(topic.name, 0, None, value) for value in [plain] * 20 + [noise] * 10]
        waiting, _ = tracemalloc.get_traced_memory()
        assert await asyncio.gather(*acks) == [None] * 30
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert waiting < 12 * len(noise)
    assert after < 3 * len(noise)


async def test_an_unexpected_exception_is_raised_by_watch_and_the_record_is_still_written(topic, writer, monkeypatch):
    answer_first_with(monkeypatch, ZeroDivisionError())
    ack = writer.send(topic.name, 0, None, b"v")
    with pytest.raises(ZeroDivisionError):
        await writer.watch()
    assert await ack is None


def broken(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize("name", ["force_metadata_update", "_metadata_update"])
async def test_an_unexpected_exception_while_reading_metadata_is_raised_by_watch(writer, monkeypatch, namespace, name):
    monkeypatch.setattr(ProducingClient, name, broken)
    writer.send(f"{namespace}.unknown", 0, None, b"v")
    with pytest.raises(ZeroDivisionError):
        await writer.watch()


@pytest.mark.parametrize(("compression", "codec"), [("zstd", 4), ("gzip", 1), ("none", 0)])
async def test_only_large_records_are_compressed_and_as_the_setting_says(
    settings, topic, monkeypatch, compression, codec
):
    codecs, values = [], [b"small", b"x" * 300_000]

    async def note(request, send):
        codecs.extend(data[22] & 7 for _, batches in request._topics for _, data in batches)  # a batch's attributes
        return await send()

    intercept(monkeypatch, ProduceRequest, note)
    async with Writer(settings.model_copy(update={"kafka_compression": compression})) as writer:
        assert [await writer.send(topic.name, 0, None, value) for value in values] == [None, None]
    assert codecs == [0, codec]
    assert await topic.values() == values


async def test_a_refused_compression_names_the_setting(topic, writer, monkeypatch):
    answer_first_with(monkeypatch, 76)
    assert "--kafka-compression" in (await writer.send(topic.name, 0, None, b"x" * 300_000)).cause
