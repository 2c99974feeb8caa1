"""A quicker encoder and decoder for fetches.

At a low rate there is a fetch for each record, and it names every partition. aiokafka handles each field of each
partition with several Python calls, and then looks at every partition in the answer, though most have nothing new.
"""

from io import BytesIO
from struct import Struct
from typing import Any

from aiokafka.protocol import fetch

_SHORT = Struct(">h")
_INT = Struct(">i")
_REQUEST = Struct(">iiiibiii")  # the fields before the topics, and the number of topics
_WANTED = Struct(">iiqqi")  # partition, leader epoch, offset, log start, bytes
_RESPONSE = Struct(">ihii")  # throttle time, error, session, number of topics
_ANSWER = Struct(">ihqqqi")  # partition, error, end, last stable offset, log start, number of aborted transactions
_ABORTED = Struct(">qq")  # producer, first offset
_RECORDS = Struct(">ii")  # preferred replica, length


class _Response(fetch.FetchResponse_v11):  # type: ignore[misc]
    @classmethod
    def decode(cls, data: BytesIO) -> Any:
        """Leaves out the partitions that have neither records nor an error."""
        read = data.read
        *fields, topic_count = _RESPONSE.unpack(read(_RESPONSE.size))
        topics = []
        for _ in range(topic_count):
            topic = read(*_SHORT.unpack(read(_SHORT.size))).decode()
            answers = []
            for _ in range(*_INT.unpack(read(_INT.size))):
                number, error, end, stable, start, aborted_count = _ANSWER.unpack(read(_ANSWER.size))
                aborted = read(aborted_count * _ABORTED.size) if aborted_count > 0 else b""
                replica, length = _RECORDS.unpack(read(_RECORDS.size))
                if error or length > 0:
                    transactions = list(_ABORTED.iter_unpack(aborted))
                    answers.append((number, error, end, stable, start, transactions, replica, read(max(length, 0))))
            topics.append((topic, answers))
        return cls(*fields, topics)


class _Request(fetch.FetchRequest_v11):  # type: ignore[misc]
    RESPONSE_TYPE = _Response

    def encode(self) -> bytes:
        limits = self.max_wait_time, self.min_bytes, self.max_bytes
        session = self.session_id, self.session_epoch
        parts = [_REQUEST.pack(self.replica_id, *limits, self.isolation_level, *session, len(self.topics))]
        for topic, partitions in self.topics:
            parts += _string(topic), _INT.pack(len(partitions))
            parts += [_WANTED.pack(*wanted) for wanted in partitions]
        parts += _INT.pack(0), _string(self.rack_id)  # aiokafka uses no fetch session, so it has no topics to forget
        return b"".join(parts)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return _SHORT.pack(len(encoded)) + encoded


class _QuickFetch(fetch.Request[fetch.FetchRequestStruct]):  # type: ignore[misc]
    """Stands in for aiokafka's request, and changes it only if the broker takes version 11."""

    API_KEY = fetch.FetchRequest.API_KEY

    def __init__(self, request: Any) -> None:
        self._request = request

    def build(self, version: Any) -> Any:
        return self._request.build(_Request if version is fetch.FetchRequest_v11 else version)


class _FetchingClient:
    """A consumer's client, as its fetcher sees it."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.cluster = client.cluster

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def send(self, node: int, request: Any) -> Any:
        return self._client.send(node, _QuickFetch(request) if isinstance(request, fetch.FetchRequest) else request)


def speed_up_fetches(consumer: Any) -> None:
    """For one started consumer. Its highwater() is then updated only by fetches that bring records."""
    consumer._fetcher._client = _FetchingClient(consumer._client)
