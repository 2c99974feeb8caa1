import asyncio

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


async def test_sifting_gives_the_wanted_records_of_a_stretch(settings, topic, writer):
    values = [b"wanted 0", b"wanted 1", b"other", b"wanted, and compressed " * 20_000, b"wanted 4"]
    await asyncio.gather(*(writer.send(topic.name, 0, None, value) for value in values))
    async with Tail(settings, topic.name, "beginning") as tail:
        stretches = tail.sift(topic.partitions[0], range(1, 4), lambda data: b"wanted" in data)
        found = [(record.offset, record.value) async for sifted in stretches for record in sifted.records]
    assert found == [(1, values[1]), (3, values[3])]
