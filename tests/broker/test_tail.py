import pytest

from toolfleet.broker.tail import Tail

pytestmark = pytest.mark.real_kafka


async def test_it_follows_an_added_partition_from_its_beginning_and_keeps_its_place(settings, topic, writer):
    async with Tail(settings, topic.name, "end") as tail:
        batches = tail.follow()
        await writer.send(topic.name, 0, None, b"before")
        assert [record.value for record in await anext(batches)] == [b"before"]

        topic.grow(3)
        await writer.send(topic.name, 2, None, b"added")
        assert [record.value for record in await anext(batches)] == [b"added"]

        await writer.send(topic.name, 0, None, b"after")
        assert [record.value for record in await anext(batches)] == [b"after"]
