"""Runs an AI agent's tool calls on Kafka and Redis."""

from importlib import import_module
from typing import TYPE_CHECKING

from toolfleet.errors import SetupError
from toolfleet.tools import Toolbox, ToolContext, ToolError, ToolOutput
from toolfleet_contracts import Reply, ToolCall

if TYPE_CHECKING:
    from toolfleet.client import BlockingClient, Client, NoReply

__all__ = [
    "BlockingClient",
    "Client",
    "NoReply",
    "Reply",
    "SetupError",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolOutput",
    "Toolbox",
]


def __getattr__(name: str) -> object:
    # On first use, so that a module that only defines tools does not import Kafka's client.
    if name in __all__:
        return getattr(import_module("toolfleet.client"), name)
    raise AttributeError(f"module 'toolfleet' has no attribute {name!r}")
