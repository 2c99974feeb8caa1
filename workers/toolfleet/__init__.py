"""Runs an AI agent's tool calls on Kafka and Redis."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolfleet.client import BlockingClient, BlockingHandle, Client, CompletionError, Handle, NoReply, Update
    from toolfleet.errors import SetupError
    from toolfleet.store.errors import StoreError
    from toolfleet.store.file import File
    from toolfleet.tools import AuthRequired, Toolbox, ToolContext, ToolError, ToolOutput
    from toolfleet_contracts import CallStatus, Reply, ToolCall

__all__ = [
    "AuthRequired",
    "BlockingClient",
    "BlockingHandle",
    "CallStatus",
    "Client",
    "CompletionError",
    "File",
    "Handle",
    "NoReply",
    "Reply",
    "SetupError",
    "StoreError",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolOutput",
    "Toolbox",
    "Update",
]


_HOMES = {
    "toolfleet.client": (
        "BlockingClient",
        "BlockingHandle",
        "Client",
        "CompletionError",
        "Handle",
        "NoReply",
        "Update",
    ),
    "toolfleet.errors": ("SetupError",),
    "toolfleet.store.errors": ("StoreError",),
    "toolfleet.store.file": ("File",),
    "toolfleet.tools": ("AuthRequired", "Toolbox", "ToolContext", "ToolError", "ToolOutput"),
    "toolfleet_contracts": ("CallStatus", "Reply", "ToolCall"),
}


def __getattr__(name: str) -> object:
    # On first use, so that a module that only defines tools does not import Kafka's client, nor a command the rest.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'toolfleet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
