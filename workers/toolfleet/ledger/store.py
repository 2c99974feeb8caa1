"""The connection to Redis: all the operations of a tick travel as one script call."""

import asyncio
from collections import deque
from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any, Self
from urllib.parse import urlsplit

import orjson
import structlog
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoScriptError, RedisError
from redis.exceptions import ConnectionError as RedisConnectionError

from toolfleet.errors import SetupError
from toolfleet.settings import Settings

log = structlog.get_logger()

SHARDS = 64  # part of the stored format: each shard is one Redis Cluster slot
_BATCH_OPERATIONS = 500
_BATCH_BYTES = 4_000_000
_TIMEOUT_SECONDS = 3
_FAILURES = (RedisError, OSError, TimeoutError)
_SCRIPT = "\n".join(
    part.read_text() for part in sorted(files(__package__).joinpath("lua").iterdir(), key=lambda part: part.name)
)
_SCRIPT_SHA = sha1(_SCRIPT.encode()).hexdigest()


class LedgerDown(Exception):
    """Redis did not confirm an operation. It may or may not have been applied, and is safe to send again."""


class Store:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._queue: deque[tuple[str, bytes, asyncio.Future[Any]]] = deque()
        self._flusher: asyncio.Task[None] | None = None
        self.shards = [f"{settings.namespace}:{{{settings.namespace}{shard}}}:" for shard in range(SHARDS)]
        self._last_failure = ""
        self.last_seen = 0
        self.up = asyncio.Event()
        url = urlsplit(settings.redis)
        self.address = url.netloc.rpartition("@")[2] or url.path

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        # No resends behind our back, and no socket timeout: on Python 3.11 it swallows cancellation.
        self._redis = Redis.from_url(self._settings.redis, retry=Retry(NoBackoff(), 0), socket_timeout=None, protocol=2)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await self._redis.script_load(_SCRIPT)
        except _FAILURES as error:
            await self._redis.aclose()
            if isinstance(error, AuthenticationError):
                raise SetupError(
                    f"Redis at {self.address} refuses the password; fix --redis (TOOLFLEET_REDIS)"
                ) from None
            raise SetupError(
                f"cannot reach Redis at {self.address} ({str(error).rstrip('.') or 'no answer'}); "
                "start it, or name the right URL with --redis (TOOLFLEET_REDIS)"
            ) from None
        self.up.set()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._flusher:
            self._flusher.cancel()
            await asyncio.wait([self._flusher])
        await self._redis.aclose()

    def key(self, kind: str, digest: str) -> str:
        return f"{self.shards[int(digest[:2], 16) % SHARDS]}{kind}:{digest}"

    def apply(self, key: str, *operation: object) -> asyncio.Future[Any]:
        """Queue one operation of the script. Its future raises LedgerDown if Redis does not confirm it."""
        result = self._loop.create_future()
        self._queue.append((key, orjson.dumps(operation), result))
        if self._flusher is None:
            self._flusher = self._loop.create_task(self._flush())
        return result

    async def on_every_shard(self, *operation: object) -> list[Any]:
        results = await asyncio.gather(
            *(self.apply(f"{s}marker", *operation) for s in self.shards), return_exceptions=True
        )
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    async def _flush(self) -> None:
        # One batch at a time: operations keep their order, and those that come meanwhile make the next batch.
        try:
            while self._queue:
                batch: list[tuple[str, bytes, asyncio.Future[Any]]] = []
                size = 0
                while self._queue and len(batch) < _BATCH_OPERATIONS and size < _BATCH_BYTES:
                    batch.append(self._queue.popleft())
                    size += len(batch[-1][1])
                keys, operations, futures = zip(*batch, strict=True)
                try:
                    results = await self._run(keys, operations)
                except _FAILURES as error:
                    cause = str(error) or "no answer in time"
                    futures += tuple(future for _, _, future in self._queue)
                    self._queue.clear()
                    results = [[b"error", cause.encode()]] * len(futures)
                    self.note_down(cause)
                for future, result in zip(futures, results, strict=True):
                    if future.done():
                        continue
                    if type(result) is list and result and result[0] == b"error":
                        future.set_exception(LedgerDown(result[1].decode(errors="replace")))
                    else:
                        future.set_result(result)
        finally:
            self._flusher = None

    async def _run(self, keys: tuple[str, ...], operations: tuple[bytes, ...]) -> list[Any]:
        lease, retention = int(self._settings.lease_seconds * 1000), int(self._settings.retention_seconds * 1000)
        arguments = (len(keys), *keys, b"[%b]" % b",".join(operations), lease, retention, self.last_seen)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            try:
                results: list[Any] = await self.command("EVALSHA", _SCRIPT_SHA, *arguments)
            except (NoScriptError, RedisConnectionError):  # one dropped connection is no outage
                results = await self.command("EVAL", _SCRIPT, *arguments)
        return results

    async def command(self, *words: object) -> Any:
        return await self._redis.execute_command(*words)  # type: ignore[no-untyped-call]

    async def info(self) -> dict[str, Any]:
        """What INFO says, or nothing where it is not allowed. Managed services block CONFIG, but seldom this."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return dict(await self._redis.info())
        except _FAILURES:
            return {}

    async def reconnect(self) -> None:
        """Drop idle connections: after a failover they may lead to a server that is now a replica."""
        with suppress(*_FAILURES):
            await self._redis.connection_pool.disconnect(inuse_connections=False)

    def note_down(self, cause: str) -> None:
        if self.up.is_set():
            log.warning("the ledger does not answer; effectful calls wait for it", redis=self.address, cause=cause)
        self.up.clear()

    def note_failure(self, error: LedgerDown) -> None:
        """Log an operation that failed while others succeed, once for each cause."""
        if self.up.is_set() and str(error) != self._last_failure:
            self._last_failure = str(error)
            log.error("the ledger refuses an operation; trying until it works", cause=str(error))

    def note_up(self) -> None:
        if not self.up.is_set():
            log.info("the ledger answers again")
        self.up.set()
