"""The caller's side. It needs Kafka only."""

from toolfleet.client.blocking import BlockingClient, BlockingHandle
from toolfleet.client.client import Client
from toolfleet.client.completions import CompletionError
from toolfleet.client.handle import Handle
from toolfleet.client.replies import Update
from toolfleet.client.transport import NoReply

__all__ = ["BlockingClient", "BlockingHandle", "Client", "CompletionError", "Handle", "NoReply", "Update"]
