"""Replaces half surrogate pairs in what a server sends, before the SDK refuses the whole message for one.

JavaScript writes them, as `\\ud83d`, whenever a server shortens text in the middle of an emoji.
"""

import codecs
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2

CODEC = "toolfleet_mounted_json"
"""UTF-8 with that repair. A codec is the only way into the SDK's reading of a process."""
MAX_MESSAGE_BYTES = 32 << 20  # far above a reply's limit, so that a large result is cut, not lost

_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)


class _Lines:
    """Mends whole lines, since a chunk may end within an escape."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes, *, final: bool = False) -> bytes:
        self._pending += chunk
        end = len(self._pending)
        if not final and end <= MAX_MESSAGE_BYTES:
            last = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
            end = 0 if last < 0 else end - len(chunk) + last + 1
        lines = bytes(self._pending[:end])
        del self._pending[:end]
        return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], lines)


class _Decoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "strict") -> None:
        super().__init__(errors)
        self._lines = _Lines()
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors)

    def decode(self, input: Any, final: bool = False) -> str:
        return self._utf8.decode(self._lines.feed(bytes(input), final=final), final)


async def mend_response(response: httpx2.Response) -> None:
    """An event hook of the HTTP client. Every way of reading a body goes through `aiter_bytes`."""
    read = response.aiter_bytes

    async def mended(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        lines = _Lines()
        async for chunk in read(chunk_size):
            yield lines.feed(chunk)
        yield lines.feed(b"", final=True)

    response.aiter_bytes = mended  # type: ignore[method-assign,assignment]


_UTF8 = codecs.lookup("utf-8")
_INFO = codecs.CodecInfo(
    _UTF8.encode, _UTF8.decode, incrementalencoder=_UTF8.incrementalencoder, incrementaldecoder=_Decoder, name=CODEC
)
codecs.register({CODEC: _INFO}.get)
