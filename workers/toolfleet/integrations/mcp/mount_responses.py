"""Shows the sender of an MCP request something of its HTTP response, which the SDK hides."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

import httpx2

T = TypeVar("T")


class ResponseNotes(Generic[T]):
    """Passes values from an HTTP event hook to the sender. The SDK makes each request in its sender's context."""

    def __init__(self, name: str) -> None:
        self._wanted: ContextVar[tuple[bytes, list[T]] | None] = ContextVar(name, default=None)

    @contextmanager
    def collecting(self, method: str) -> Iterator[list[T]]:
        """The list gets what is noted about the requests for this method that the block sends."""
        notes: list[T] = []
        before = self._wanted.set((f'"{method}"'.encode(), notes))
        try:
            yield notes
        finally:
            self._wanted.reset(before)

    def note(self, response: httpx2.Response, value: T) -> None:
        # Only the call's own request counts. When its stream is resumed, or its cancellation sent, the call has
        # already begun, so a refusal of those does not mean that it had no effect.
        if (wanted := self._wanted.get()) and wanted[0] in response.request.content:
            wanted[1].append(value)
