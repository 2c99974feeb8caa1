"""A model's proposal, before it becomes a request."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One of several calls to send at once. `arguments` is an object or the model's raw text."""

    tool: str
    arguments: Mapping[str, Any] | str | None = None
    _: KW_ONLY
    call_id: str | None = None
    id: str | None = None
    request_id: str | None = None
