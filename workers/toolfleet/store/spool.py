"""A file's bytes on this machine, with their size and hash: in memory if it is small, else in a temporary file."""

import asyncio
import copy
import hashlib
import io
import math
import os
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from toolfleet.store import errors
from toolfleet.store.threads import in_thread

CHUNK_BYTES = 1 << 20
Source = bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO | Iterable[bytes]
_IN_MEMORY_BYTES = 64_000
_PREFIX = "toolfleet-file-"
_ORPHAN_SECONDS = 7 * 86_400


class Spool:
    """Its temporary file is removed by `discard`, or else when the spool is garbage-collected."""

    def __init__(self) -> None:
        self.size = 0
        self.sha256 = ""
        self._data = b""
        self._receiver_owns = False
        self._path: Path | None = None
        self._remove: weakref.finalize[Any, Any] | None = None

    @classmethod
    def of(cls, source: Source, limit: float = math.inf) -> "Spool":
        with _Filling(spool := cls(), limit) as filling:
            for chunk in _chunks_of(source):
                filling.write(chunk)
        return spool

    @classmethod
    async def of_stream(cls, source: Source | AsyncIterable[bytes], limit: float = math.inf) -> "Spool":
        """As `of`, without blocking the event loop."""
        if not isinstance(source, AsyncIterable):
            return await asyncio.to_thread(cls.of, source, limit)
        with _Filling(spool := cls(), limit) as filling:
            gathered = bytearray()
            async for chunk in source:
                gathered += chunk
                if len(gathered) >= CHUNK_BYTES or spool.size + len(gathered) > limit:
                    await in_thread(filling.write, gathered)
                    gathered = bytearray()
            filling.write(gathered)
        return spool

    def open(self) -> BinaryIO:
        return self._path.open("rb") if self._path else io.BytesIO(self._data)

    async def chunks(self) -> AsyncIterator[bytes]:
        if self._path is None:
            yield self._data
            return
        with self.open() as file:
            while chunk := await in_thread(file.read, CHUNK_BYTES):
                yield chunk

    def discard(self) -> None:
        if self._remove:
            self._remove()

    def for_another_process(self) -> "Spool":
        """A copy to pickle. It has a file of its own, which the process that unpickles it will remove."""
        other = copy.copy(self)
        if self._path and self._remove:
            other._path, other._receiver_owns = self._path.with_name(f"{_PREFIX}{secrets.token_hex(8)}"), True
            try:
                other._path.hardlink_to(self._path)
            except OSError:
                shutil.copy(self._path, other._path)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remove": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _receiver_owns=False)
        if state["_receiver_owns"]:
            self._own(state["_path"])

    def _own(self, path: Path) -> None:
        self._path, self._remove = path, weakref.finalize(self, path.unlink, missing_ok=True)


class _Filling(ExitStack):
    def __init__(self, spool: Spool, limit: float) -> None:
        super().__init__()
        self._spool, self._limit, self._hash = spool, limit, hashlib.sha256()
        self._file: BinaryIO | None = None
        self.push(self._finish)

    def write(self, chunk: bytes | bytearray | memoryview) -> None:
        spool = self._spool
        self._hash.update(chunk)
        spool.size += len(chunk)
        if spool.size > self._limit:
            raise errors.too_large(int(self._limit))
        if self._file is None and spool.size > _IN_MEMORY_BYTES:
            descriptor, name = tempfile.mkstemp(prefix=_PREFIX)
            spool._own(Path(name))
            self._file = self.enter_context(os.fdopen(descriptor, "wb"))
            self._file.write(spool._data)
            spool._data = b""
        if self._file is None:
            spool._data += chunk
        else:
            self._file.write(chunk)

    def _finish(self, failure: object, *_: object) -> None:
        self._spool.sha256 = self._hash.hexdigest()
        if failure:
            self._spool.discard()


def _chunks_of(source: Source) -> Iterator[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        yield source if isinstance(source, bytes) else bytes(source)
    elif isinstance(source, os.PathLike):
        with Path(source).open("rb") as file:
            yield from _chunks_of(file)
    elif isinstance(source, str | io.TextIOBase):
        raise TypeError("text could be a file's content or its path: pass text.encode(), or a pathlib.Path")
    elif hasattr(source, "read"):
        while chunk := source.read(CHUNK_BYTES):
            yield chunk
    else:
        yield from source


def remove_orphans() -> None:
    """Remove the temporary files of processes that were killed."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ORPHAN_SECONDS:
                path.unlink()
