"""The embedded pair: librdkafka's in-process broker and fakeredis, on loopback, with everything in memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from toolfleet.errors import SetupError

if TYPE_CHECKING:
    from confluent_kafka import Producer

_METADATA_SECONDS = 10


class EmbeddedPair:
    """Where the pair listens: `kafka` is a bootstrap address, `redis` a URL."""

    def __init__(self, broker: "Producer", redis: str) -> None:
        self._broker = broker
        (node,) = broker.list_topics(timeout=_METADATA_SECONDS).brokers.values()
        self.kafka = f"{node.host}:{node.port}"
        self.redis = redis

    def create_topics(self, names: Iterable[str]) -> None:
        """This broker has no admin API: a topic appears, with four partitions, when someone asks about it."""
        for name in names:
            self._broker.list_topics(name, timeout=_METADATA_SECONDS)


@contextmanager
def embedded_pair() -> Iterator[EmbeddedPair]:
    """Serves both from threads of this process until the block ends. Not durable, and for one worker only."""
    try:
        from toolfleet.dev import servers
    except ModuleNotFoundError as error:
        raise SetupError(
            f"the embedded broker and ledger need {error.name}, which is missing: pip install 'toolfleet[dev]'"
        ) from error

    with servers.broker() as broker, servers.ledger() as redis:
        yield EmbeddedPair(broker, redis)
