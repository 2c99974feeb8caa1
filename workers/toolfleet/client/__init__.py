"""The caller's side. It needs Kafka only."""

from toolfleet.client.blocking import BlockingClient
from toolfleet.client.client import Client, NoReply

__all__ = ["BlockingClient", "Client", "NoReply"]
