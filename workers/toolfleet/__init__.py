"""Runs an AI agent's tool calls on Kafka and Redis."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolfleet.client import BlockingClient, Client, NoReply
    from toolfleet.errors import SetupError
    from toolfleet.tools import Toolbox, ToolContext, ToolError, ToolOutput
    from toolfleet_contracts import Reply, ToolCall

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


_HOMES = {
    "toolfleet.client": ("BlockingClient", "Client", "NoReply"),
    "toolfleet.errors": ("SetupError",),
    "toolfleet.tools": ("Toolbox", "ToolContext", "ToolError", "ToolOutput"),
    "toolfleet_contracts": ("Reply", "ToolCall"),
}


def __getattr__(name: str) -> object:
    # On first use, so that a module that only defines tools does not import Kafka's client, nor a command the rest.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'toolfleet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
