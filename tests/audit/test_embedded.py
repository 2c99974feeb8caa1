"""The trail on the embedded broker, which cannot seek by time."""

from datetime import UTC, datetime, timedelta

from confluent_kafka import Producer

from toolfleet.admin import Connections, audit
from toolfleet.admin.search import Search
from toolfleet.admin.trail import Trail
from toolfleet.settings import Settings


async def test_recent_entries_are_found():
    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    [broker] = cluster.list_topics("embedded.audit", 30).brokers.values()
    async with Connections(Settings(kafka=f"{broker.host}:{broker.port}", namespace="embedded")) as connections:
        entry = audit.entry("cancel", "ann", "acme", "1", "pay")
        await audit.write(connections, [entry])
        assert await Trail(connections).history("acme", "1", datetime.now(UTC) - timedelta(hours=1)) == [entry]
        found = await Search(connections).history("acme", "1", datetime.now(UTC) - timedelta(hours=1))
        assert [story.entries for story in found.stories] == [[entry]]
