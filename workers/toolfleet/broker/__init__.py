"""The only code that touches Kafka."""

from toolfleet.broker.record import Headers, Partition, Record
from toolfleet.broker.topics import Topics

__all__ = ["Headers", "Partition", "Record", "Topics"]
