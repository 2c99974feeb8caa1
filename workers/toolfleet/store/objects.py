"""The only code that touches the store. An operation gives up once it has made no progress for the store's timeout."""

import asyncio
import atexit
import hashlib
import math
import os
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

import structlog

from toolfleet.errors import UsageError
from toolfleet.settings import Settings
from toolfleet.store import errors
from toolfleet.store.errors import StoreError
from toolfleet.store.spool import CHUNK_BYTES
from toolfleet_contracts.identity import call_key, digest, user_digest
from toolfleet_contracts.stored import Ref

if TYPE_CHECKING:
    from obstore.store import ObjectStore

log = structlog.get_logger()

DAY = 86_400
_PART_BYTES = 5 << 20  # the least that S3 takes
_PARTS_AT_ONCE = 2
_LARGE_UPLOADS_AT_ONCE = 8
_VARIABLES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
_CLIENT_OPTIONS = ("allow_http", "proxy_url", "proxy_ca_certificate", "proxy_excludes")


class Owner(NamedTuple):
    tenant: str
    user: str
    """A digest."""

    @classmethod
    def of(cls, tenant: str, user_id: str | None) -> "Owner":
        return cls(tenant, user_digest(user_id))

    @classmethod
    def of_completion(cls, tenant: str, token: str) -> "Owner":
        """Whoever completes a call does not know its user. A worker moves the result from here."""
        return cls(tenant, f"completion {digest(token)}")


def lifetime_days(settings: Settings) -> int:
    """How long after its last write something may still name an object.

    A file is up to a day old when a call takes it. The call may then wait 30 days, and its dead letter stay 30 more.
    """
    return 2 + max(60, math.ceil(settings.retention_seconds / DAY))


class Objects:
    """`note` is told each operation, how it ended, and the bytes that it moved. Every failure is a StoreError."""

    def __init__(self, settings: Settings, note: Callable[[str, str, int], None] = lambda *_: None) -> None:
        self._settings = settings
        self._seconds = settings.store_timeout_seconds
        self._note = note
        self._large_uploads = asyncio.Semaphore(_LARGE_UPLOADS_AT_ONCE)
        self._renewals = asyncio.Semaphore(_LARGE_UPLOADS_AT_ONCE)  # each may have a whole small file in memory
        self._failed_at = -math.inf

    def require(self) -> None:
        """Raises UsageError if the store is set and can never work. It does not ask whether the store is up."""
        if self._settings.store:
            _ = self._store

    async def put(self, owner: Owner, ref: Ref, data: bytes | AsyncIterable[bytes]) -> None:
        """When it returns, the whole object is there. Until then, nobody sees a part of it."""
        if ref.size <= _PART_BYTES:
            whole = data if isinstance(data, bytes) else b"".join([chunk async for chunk in data])
            async with self._operation("put", ref.size):
                await self._store.put_async(self._key(owner, ref), whole, use_multipart=False)
            return
        asked_at = time.monotonic()
        async with self._large_uploads, self._operation("put", ref.size) as clock:
            if self._failed_at > asked_at:  # or each of a long queue would wait out a timeout of its own
                raise self._unavailable("it failed while this upload waited for its turn")
            failures: list[Exception] = []

            async def parts() -> AsyncIterator[bytes]:
                try:
                    async for chunk in _in_chunks(data):
                        with suppress(RuntimeError):  # the operation is over
                            clock.reschedule(asyncio.get_running_loop().time() + self._seconds)
                        yield chunk
                except Exception as error:
                    failures.append(error)
                    raise

            options: dict[str, Any] = {"chunk_size": _PART_BYTES, "max_concurrency": _PARTS_AT_ONCE}
            try:
                await self._store.put_async(self._key(owner, ref), parts(), **options)
            except Exception as error:
                raise (failures or [error])[0] from None

    async def put_all(self, owner: Owner, objects: Mapping[Ref, bytes]) -> None:
        for ref, data in objects.items():
            await self.put(owner, ref, data)

    async def chunks(self, owner: Owner, ref: Ref) -> AsyncGenerator[bytes]:
        """The last chunk comes only if the hash is right, so whoever has got all of them has the true object."""
        async with self._operation("get", ref.size):
            found = await self._store.get_async(self._key(owner, ref))
            if found.meta["size"] != ref.size:
                raise errors.damaged()
        stream, hashed, left = found.stream(CHUNK_BYTES), hashlib.sha256(), ref.size
        while left > 0:
            async with self._operation("get", None):
                hashed.update(chunk := bytes(await anext(stream, b"")))
                left -= len(chunk)
                if not chunk or (left <= 0 and hashed.hexdigest() != ref.sha256):
                    raise errors.damaged()
            yield chunk

    async def read(self, owner: Owner, ref: Ref) -> bytes:
        return b"".join([chunk async for chunk in self.chunks(owner, ref)])

    async def read_part(self, owner: Owner, ref: Ref, start: int, length: int) -> bytes:
        """The hash is not checked here, so whoever joins the parts must check it."""
        end = min(start + length, ref.size)
        async with self._operation("get", max(end - start, 0)):
            if (await self._store.head_async(key := self._key(owner, ref)))["size"] != ref.size:
                raise errors.damaged()
            return bytes(await self._store.get_range_async(key, start=start, end=end)) if start < end else b""

    async def renew(self, owner: Owner, ref: Ref) -> None:
        """Make sure that it is there, and at most a day old. Objects are removed by their age."""
        async with self._operation("head", 0):
            written = (await self._store.head_async(self._key(owner, ref)))["last_modified"]
        if time.time() - written.timestamp() > DAY:
            async with self._renewals, aclosing(self.chunks(owner, ref)) as chunks:
                await self.put(owner, ref, chunks)

    async def probe(self) -> None:
        """Write, read and remove an object."""
        data = secrets.token_bytes(16)
        owner, ref = Owner("", "probe"), Ref(len(data), hashlib.sha256(data).hexdigest())
        await self.put(owner, ref, data)
        await self.read(owner, ref)
        async with self._operation("delete", 0):
            await self._store.delete_async(self._key(owner, ref))

    async def older_than(self, seconds: float) -> AsyncGenerator[list[tuple[str, int]]]:
        """The keys and sizes of the namespace's old objects, a page of the listing at a time."""
        before = time.time() - seconds
        async with self._operation("list", 0):
            pages = self._store.list(self._prefix, chunk_size=1000)
        while True:
            async with self._operation("list", None):
                page = await anext(pages, None)
            if page is None:
                return
            yield [(found["path"], found["size"]) for found in page if found["last_modified"].timestamp() < before]

    async def remove(self, key: str, seconds: float) -> bool:
        """Remove an object if it is still older than `seconds`: a call may have renewed it since it was listed."""
        async with self._operation("delete", 0):
            with suppress(FileNotFoundError):
                if time.time() - (await self._store.head_async(key))["last_modified"].timestamp() > seconds:
                    await self._store.delete_async(key)
                    return True
        return False

    def remove_unfinished(self) -> None:
        """Remove the partial files that killed uploads leave in a folder. A bucket needs a lifecycle rule for this."""
        if (url := urlsplit(self._settings.store or "")).scheme == "file":
            for path in Path(unquote(url.path), self._prefix).glob("*/*#*"):
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > DAY:
                        path.unlink()

    @property
    def _prefix(self) -> str:
        return f"{self._settings.namespace}/objects"

    def _key(self, owner: Owner, ref: Ref) -> str:
        return f"{self._prefix}/{call_key(*owner)}/{hashlib.sha256(str(ref).encode()).hexdigest()}"

    @cached_property
    def _store(self) -> "ObjectStore":
        """Opened on first use: obstore starts threads, which a fork would lose."""
        if not (url := self._settings.store):
            raise StoreError(errors.NO_STORE, "unavailable")
        try:
            from obstore.store import from_url
        except ImportError:
            raise UsageError("a store needs the store extra: pip install 'toolfleet[store]'") from None
        _pause_at_exit()
        try:
            if url.startswith("file:"):
                return from_url(url, mkdir=True)
            # Left to itself, it retries for minutes, and ends any transfer after 30 seconds.
            retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=self._seconds)}
            return from_url(url, client_options=_client_options(url), retry_config=retries)
        except Exception as error:
            raise UsageError(f"the store {url} cannot be opened: {_cause(error)}") from None

    @asynccontextmanager
    async def _operation(self, name: str, size: int | None) -> AsyncIterator[asyncio.Timeout]:
        """With no size, it is a later part of an operation, and counts only if it fails."""
        try:
            async with asyncio.timeout(self._seconds) as clock:
                yield clock
        except StoreError as error:
            self._note(name, error.reason, 0)
            raise
        except UsageError:
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) and name in ("get", "head"):
                self._note(name, "not_found", 0)
                raise errors.not_found() from None
            self._note(name, "unavailable", 0)
            self._failed_at = time.monotonic()
            silent = isinstance(error, TimeoutError)
            raise self._unavailable(f"no answer in {self._seconds:g} s" if silent else _cause(error)) from None
        if size is not None:
            self._note(name, "ok", size)

    def _unavailable(self, cause: str) -> StoreError:
        """The cause goes in a note and not the message, since it names hosts and keys that callers must not see."""
        log.warning("the store is unavailable", store=self._settings.store, cause=cause)
        error = StoreError("the store is unavailable; try again later", "unavailable")
        error.add_note(cause)
        return error


@cache
def _pause_at_exit() -> None:
    """A thread of obstore's that has just delivered a result aborts the process if Python ends before it is done."""
    atexit.register(time.sleep, 0.1)


def _client_options(url: str) -> Any:
    """Given any client option, obstore ignores those in the environment, such as AWS_ALLOW_HTTP."""
    prefix = _VARIABLES[urlsplit(url).scheme]
    found = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in _CLIENT_OPTIONS}
    return {name: value for name, value in found.items() if value} | {"timeout": timedelta(days=1)}


async def _in_chunks(data: bytes | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    if isinstance(data, bytes):
        for start in range(0, len(data), CHUNK_BYTES):
            yield data[start : start + CHUNK_BYTES]
    else:
        async for chunk in data:
            yield chunk


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:500] or type(error).__name__
