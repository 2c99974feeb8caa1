"""Copies the records of other pools' tools to those pools' topics, with no more than a glance at each."""

from collections.abc import Callable
from functools import partial

from toolfleet.broker import Headers, Record, Topics
from toolfleet.broker.writer import Writer
from toolfleet.settings import DEFAULT_POOL, Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.overflow import Overflow, flow_of, headers_for_copy

REFUSED = "a pool's topic refuses its calls, which wait here"


def copy_for_pool(writer: Writer, topic: str, record: Record) -> tuple[int, Headers]:
    """The copy's partition and headers. It keeps the partition's number, so tenants that were apart stay apart."""
    return record.partition % (writer.partitions(topic) or 1), headers_for_copy(record)


class PoolTopic(Overflow):
    _REFUSAL = REFUSED

    def forward(self, source: PartitionBuffer, record: Record, size: int) -> None:
        self._copy(source, record, size, *copy_for_pool(self._writer, self.topic, record))


class PoolCopies:
    """A record that this passes over is taken on, and `fleet/pool_routing.py` then forwards it with more care."""

    def __init__(self, writer: Writer, settings: Settings, metrics: Metrics, made_room: Callable[[], None]) -> None:
        self.topics: dict[str, PoolTopic] = {}
        """By pool."""
        self.routes: dict[str, PoolTopic] = {}
        """By tool. Empty except in the default pool."""
        self._writer = writer
        self._settings = settings
        self._names = Topics(settings.namespace, settings.tenant_topics)
        self._metrics = metrics
        self._made_room = made_room

    def follow(self, elsewhere: dict[str, str]) -> None:
        if self._settings.pool == DEFAULT_POOL:
            for pool in {*elsewhere.values()} - self.topics.keys():
                self.topics[pool] = PoolTopic(self._writer, self._names.way_into(pool), partial(self._moved, pool))
                self._metrics.forwarded(pool)  # a series that first appears at 1 shows no increase
            self.routes = {name: self.topics[pool] for name, pool in elsewhere.items()}

    def topic_for(self, record: Record) -> PoolTopic | None:
        tenant, tool = flow_of(record)[:2]
        topic = self.routes.get(tool)
        # One on the wrong topic for its tenant is refused here, whatever the pool's own settings say.
        if topic is None or not topic.has_room or record.topic != self._names.lane_of(tenant).calls:
            return None
        return topic if self._writer.partitions(topic.topic) else None

    def _moved(self, pool: str, count: int) -> None:
        self._metrics.forwarded(pool).inc(count)
        self._made_room()
