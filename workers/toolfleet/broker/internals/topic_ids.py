"""A topic's id, which tells it from an earlier topic of the same name. aiokafka's Metadata versions end before it."""

from collections.abc import Collection
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

_METADATA = 3
_TEXT, _NODES = CompactString("utf-8"), CompactArray(Int32)
_ID = ("id_high", Int64), ("id_low", Int64)


def _struct(*fields: tuple[str, Any]) -> Any:
    return Schema(*fields, tagged_fields=())


_BROKER = _struct(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))
_PARTITION = _struct(
    ("error", Int16), ("number", Int32), ("leader", Int32), ("epoch", Int32),
    ("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES),
)  # fmt: skip
_TOPIC = _struct(
    ("error", Int16), ("name", _TEXT), *_ID, ("internal", Boolean),
    ("partitions", CompactArray(_PARTITION)), ("operations", Int32),
)  # fmt: skip


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = _METADATA, 10
    SCHEMA = _struct(
        ("throttle", Int32), ("brokers", CompactArray(_BROKER)), ("cluster", _TEXT), ("controller", Int32),
        ("topics", CompactArray(_TOPIC)), ("operations", Int32),
    )  # fmt: skip


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = _METADATA, 10, _Answer
    SCHEMA = _struct(
        ("topics", CompactArray(_struct(*_ID, ("name", _TEXT)))),
        ("create", Boolean), ("cluster_operations", Boolean), ("topic_operations", Boolean),
    )  # fmt: skip


class TopicIdsRequest(Request[_Question]):  # type: ignore[misc]
    API_KEY = _METADATA

    def __init__(self, topics: Collection[str]) -> None:
        self._topics = topics

    def build(self, _: type[_Question]) -> _Question:
        return _Question([(0, 0, name) for name in self._topics], False, False, False)


async def fetch_topic_ids(consumer: Any, topics: Collection[str]) -> dict[str, str]:
    """The id of each topic that has one. Before Kafka 2.8, none has.

    The group's coordinator is asked: if it has dropped a topic's offsets, it knows that the topic was deleted.
    """
    if not topics:
        return {}
    await consumer._coordinator.ensure_coordinator_known()
    try:
        answer = await consumer._coordinator._send_req(TopicIdsRequest(topics))
    except NotImplementedError:  # aiokafka raises this if the broker lacks the request's version
        return {}
    return {name: f"{high}/{low}" for error, name, high, low, *_ in answer.topics if not error and (high or low)}
