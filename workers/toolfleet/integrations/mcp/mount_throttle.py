"""A mounted HTTP server's 429, which the SDK reports like any other error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx2

from toolfleet.integrations.mcp.mount_responses import ResponseNotes

_DEFAULT_WAIT_SECONDS = 5.0

_waits = ResponseNotes[float]("waits")


class Throttled(Exception):
    """The server did not take the request."""

    def __init__(self, seconds: float) -> None:
        super().__init__("the MCP server wants fewer requests, and answered with HTTP 429")
        self.seconds = seconds


class Throttle:
    def __init__(self) -> None:
        self._until = 0.0

    async def note(self, response: httpx2.Response) -> None:
        """An event hook of the HTTP client."""
        if response.status_code != httpx2.codes.TOO_MANY_REQUESTS:
            return
        seconds = _seconds_of(response.headers.get("retry-after", ""))
        self._until = time.monotonic() + seconds
        _waits.note(response, seconds)

    @contextmanager
    def watching(self, method: str) -> Iterator[None]:
        """Raises Throttled if that is why a request for this method has failed."""
        with _waits.collecting(method) as waits:
            try:
                yield
            except Exception as error:
                if waits:
                    raise Throttled(waits[-1]) from error
                raise

    def require_open(self) -> None:
        """For when there is no connection. Raises Throttled if that may be because the server has asked for a wait."""
        if (seconds := self._until - time.monotonic()) > 0:
            raise Throttled(seconds)


def _seconds_of(retry_after: str) -> float:
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(retry_after)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time(), 0)
    return _DEFAULT_WAIT_SECONDS
