"""What broker/internals assumes of aiokafka. For closed_transport, see tests/worker/test_closed_transport.py."""

import asyncio
from io import BytesIO

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition, conn, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol import fetch

from tests.broker.common import intercept
from toolfleet.broker import connection
from toolfleet.broker.internals import closing, consumer, coordinator, fetching, oauth, records, topic_ids
from toolfleet.broker.internals.producing import ProducingClient
from toolfleet.broker.internals.salvage import salvage
from toolfleet.broker.internals.topic_ids import fetch_topic_ids


@pytest.fixture
async def joined(settings, topic):
    options = connection.consumer_options(settings)
    reader = AIOKafkaConsumer(topic.name, group_id=f"{settings.namespace}.workers", **options)
    await reader.start()
    yield reader
    await closing.stop(reader)


@pytest.mark.real_kafka
async def test_a_member_commits_reads_its_commits_and_leaves(joined, topic):
    first = topic.partitions[0]
    assert coordinator.is_member(joined)
    assert await coordinator.fetch_commits(joined, topic.partitions) == {}
    await coordinator.commit_once(joined, {first: (7, "note")})
    assert await coordinator.fetch_commits(joined, topic.partitions) == {first: (7, "note")}
    await coordinator.leave_group(joined)
    assert not coordinator.is_member(joined)


@pytest.mark.real_kafka
async def test_positions_move_with_the_records_read(joined, topic, writer):
    known = dict.fromkeys(topic.partitions, 0)
    await writer.send(topic.name, 1, None, b"v")
    await joined.getone()
    assert consumer.moved_positions(joined, known) == {topic.partitions[1]: 1}


@pytest.mark.real_kafka
@pytest.mark.parametrize("find", [lambda c: c._fetcher._fetch_task, lambda c: consumer.client_of(c)._sync_task])
async def test_a_consumer_has_stopped_when_one_of_its_tasks_has(joined, find):
    assert not consumer.has_stopped(joined)
    find(joined).cancel()
    await asyncio.wait([find(joined)])
    assert consumer.has_stopped(joined)


@pytest.mark.real_kafka
async def test_salvage_reads_what_the_decoder_reads(joined, topic, writer):
    await asyncio.gather(*[writer.send(topic.name, 0, b"k", value, [("h", b"v")]) for value in (b"0", b"1" * 300_000)])
    expected = await topic.records()
    assert await salvage(consumer.client_of(joined), topic.partitions[0], 0) == (expected, 2)


@pytest.mark.real_kafka
@pytest.mark.parametrize("kind", [AIOKafkaConsumer, AIOKafkaAdminClient, ProducingClient])
async def test_stop_leaves_no_task_behind(settings, kind):
    before = asyncio.all_tasks()
    client = kind(**connection.options(settings))
    await client.start()
    await asyncio.sleep(0)  # for its tasks to begin
    await closing.stop(client)
    assert asyncio.all_tasks() == before


@pytest.mark.real_kafka
async def test_stop_ends_the_tasks_of_a_consumer_whose_broker_is_silent(joined, monkeypatch):
    async def unanswered(request, send):
        await asyncio.Event().wait()

    intercept(monkeypatch, object, unanswered)
    fetcher = joined._fetcher.error_future
    await closing.stop(joined)
    assert fetcher.done()
    assert not any(link.connected() for link in consumer.client_of(joined)._conns.values())


@pytest.mark.real_kafka
async def test_produce_gives_a_code_for_each_partition(settings, topic):
    builder = records.new_builder(1000, compression="none")
    builder.append(0, None, None, b"v", [])
    data, (first, _) = builder.build(), topic.partitions
    client = ProducingClient(**connection.options(settings))
    await client.start()
    try:
        await client.force_metadata_update()
        codes = await client.produce(client.cluster.leader_for_partition(first), {first: data, (topic.name, 9): data})
    finally:
        await closing.stop(client)
    assert codes == {first: 0, (topic.name, 9): errors.UnknownTopicOrPartitionError.errno}


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_a_builder_takes_one_record_of_any_size_and_then_keeps_to_its_limit(compression):
    builder = records.new_builder(100, compression=compression)
    assert 1000 < builder.append(0, 5, b"k", bytes(1000), [("h", b"v")]).size < 1020
    assert builder.append(1, 5, None, b"", []) is None
    data = builder.build()
    assert (len(data) < 1000) == (compression != "none")
    assert [(r.timestamp, r.key, r.value, r.headers) for r in records.decode(data)] == [
        (5, b"k", bytes(1000), [("h", b"v")])
    ]


async def test_a_challenge_after_our_token_is_a_refusal():
    class Provider(oauth.TokenProvider):
        async def token(self):
            return "the-token"

    oauth.guard()
    authenticator = conn.OAuthAuthenticator(sasl_oauth_token_provider=Provider())
    assert b"the-token" in (await authenticator.step(None))[0]
    with pytest.raises(errors.SaslAuthenticationFailed):
        await authenticator.step(b'{"status": "invalid_token"}')


FETCH = fetch.FetchRequest(100, 1, 4000, 1, [("a", [(0, 2**40, 512), (3, 0, 512)]), ("é", [(1, 7, 512)])], "rack")


@pytest.mark.parametrize("version", [4, 10, 11, 17])
def test_a_quick_fetch_is_encoded_as_aiokafka_would(version):
    versions = {FETCH.API_KEY: (0, version)}
    ours, theirs = fetching._QuickFetch(FETCH).prepare(versions), FETCH.prepare(versions)
    assert (ours.API_VERSION, ours.encode()) == (theirs.API_VERSION, theirs.encode())


def test_a_quick_fetch_is_decoded_as_aiokafka_would_but_for_idle_partitions():
    busy = [(1, 0, 9, 8, 2, [(5, 6), (7, 8)], -1, b"records"), (2, 6, -1, -1, -1, [], 3, b"")]
    idle = [(0, 0, 9, 9, 0, None, -1, b""), (3, 0, 9, 9, 0, [(1, 2)], -1, None)]
    data = fetch.FetchResponse_v11(5, 0, 0, [("a", [idle[0], *busy, idle[1]]), ("é", busy)]).encode()
    decoder = fetching._QuickFetch(FETCH).prepare({FETCH.API_KEY: (0, 11)}).RESPONSE_TYPE
    assert decoder.decode(BytesIO(data)) == fetch.FetchResponse_v11(5, 0, 0, [("a", busy), ("é", busy)])


@pytest.mark.real_kafka
async def test_a_consumer_uses_quick_fetches_and_knows_the_end_of_what_it_reads(joined, topic, writer, monkeypatch):
    quick = asyncio.Event()

    async def note(request, send):
        if isinstance(response := await send(), fetching._Response):
            quick.set()
        return response

    intercept(monkeypatch, fetching._QuickFetch, note)
    fetching.speed_up_fetches(joined)
    await quick.wait()
    await writer.send(topic.name, 0, None, b"v")
    assert (await joined.getone()).value == b"v"
    assert joined.highwater(TopicPartition(topic.name, 0)) == 1


async def test_a_topic_has_an_id_and_asking_for_one_creates_no_topic(joined, topic):
    ids = await fetch_topic_ids(joined, [topic.name, f"{topic.name}-absent"])
    assert list(ids) == [topic.name]
    assert ids == await fetch_topic_ids(joined, [topic.name])
    assert f"{topic.name}-absent" not in topic.admin.list_topics().topics


async def test_a_broker_without_topic_ids_gives_none(joined, topic, monkeypatch):
    monkeypatch.setattr(topic_ids._Question, "API_VERSION", 999)
    assert await fetch_topic_ids(joined, [topic.name]) == {}
