"""What a worker and its subprocess say to each other. Both ends are ours, and no user's object crosses."""

import asyncio
import pickle
from dataclasses import dataclass, field
from typing import Any

from toolfleet.tools.context import ToolContext
from toolfleet.tools.define.origin import Directions
from toolfleet.tools.errors import Kind
from toolfleet.tools.pause import Pause
from toolfleet.tools.reports import Report
from toolfleet.tools.results.encoding import Files
from toolfleet.tools.results.fault import Fault
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.marking import Secrets
from toolfleet_contracts import Trust


@dataclass(slots=True)
class Setup:
    directions: Directions
    path: list[str]
    trust: Trust
    memory_mb: int | None
    secrets: Secrets | None
    effectful: bool


@dataclass(slots=True)
class Ready:
    pass


@dataclass(slots=True)
class Unable:
    """Sent in place of Ready when the tool cannot be loaded."""

    reason: str


@dataclass(slots=True)
class Start:
    ctx: ToolContext
    arguments: dict[str, Any]
    began: float
    """On the monotonic clock, which the processes of one machine share."""
    max_bytes: int
    wants_reports: bool = False
    files: Files | None = None


@dataclass(slots=True)
class Started:
    """Sent before the handler starts, so a death without it had no effect."""


@dataclass(slots=True)
class Draining:
    """Tells the running call that the worker is shutting down."""


@dataclass(slots=True)
class Failed:
    tool_error: tuple[str, Kind, bool | None, str] | None
    """Message, kind, applied and path. None for any other exception."""
    traceback: str | None
    auth_url: str | None = field(default=None, kw_only=True)
    """If it was AuthRequired."""
    spent: bool = False
    """The process must not serve another call."""
    retry_after: float | str | None = None
    shared: bool = False
    network_failure: bool = False
    fault: Fault | None = None


Message = Setup | Ready | Unable | Start | Started | Draining | Report | Failed | Outcome | Pause


def encode(message: Message) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(4) + data


async def receive(reader: asyncio.StreamReader) -> Message | None:
    """None once the other end is gone."""
    try:
        data = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    message: Message = pickle.loads(data)
    return message
