"""The connection to Redis: all the operations of a tick travel as one script call, or on a Cluster one a shard."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack, suppress
from itertools import islice
from operator import itemgetter
from typing import Any, Self

import orjson
import structlog
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoScriptError

from toolfleet import tls
from toolfleet.ledger.cluster import Call, Cluster
from toolfleet.ledger.sentinel import Sentinels
from toolfleet.ledger.server import FAILURES, SCRIPT, SCRIPT_SHA, TIMEOUT_SECONDS, Server, cause_of
from toolfleet.settings import Settings

log = structlog.get_logger()

SHARDS = 64  # part of the stored format: each shard is one Redis Cluster slot
_BATCH_OPERATIONS = 500
_BATCH_BYTES = 4_000_000
_TEXT = itemgetter(1)
_FOLLOW_SECONDS = 0.25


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
        self.last_seen_on: dict[str, int] = {}
        """By shard. A Cluster's nodes have their own clocks, and lose their own writes."""
        self.up = asyncio.Event()
        self._cluster: Cluster | None = None
        if tls.is_on(settings, "redis"):
            tls.context(settings, "redis")  # redis-py would report a bad file as a failure to connect
        self._server = Server(settings)

    @property
    def address(self) -> str:
        return ", ".join(server.name for server in self._primaries())

    def _primaries(self) -> list[Server]:
        return self._cluster.primaries if self._cluster else [self._server]

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(lambda: self._server.close())
            if self._settings.redis_sentinels:
                sentinels = Sentinels(self._settings, self._settings.redis_sentinels)
                stack.push_async_callback(sentinels.close)
                self._server = Server(self._settings, await sentinels.primary(explain=True))
                stack.push_async_callback(_end, self._loop.create_task(self._follow(sentinels)))
            await self._server.prepare()
            if (await self._server.info()).get("cluster_enabled"):
                self._cluster = Cluster(self._settings, self._server, self.shards)
                stack.push_async_callback(self._cluster.close)
                await self._cluster.open()
            self._stack = stack.pop_all()
        self.up.set()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._flusher:
            await _end(self._flusher)
        await self._stack.aclose()

    async def _follow(self, sentinels: Sentinels) -> None:
        """Ask all the time, not only after a failure: a deposed primary goes on taking writes that it will drop."""
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            if (address := await sentinels.primary()) and address != self._server.address:
                deposed, self._server = self._server, Server(self._settings, address)
                log.warning("Redis has a new primary", redis=self.address)
                await deposed.close()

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
        results = await results_of([self.apply(f"{shard}marker", *operation) for shard in self.shards])
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    async def _flush(self) -> None:
        # One batch at a time: operations keep their order, and those that come meanwhile make the next batch.
        try:
            while self._queue:
                count = min(len(self._queue), _BATCH_OPERATIONS)
                while count > 1 and sum(map(len, map(_TEXT, islice(self._queue, count)))) > _BATCH_BYTES:
                    count //= 2
                batch = [self._queue.popleft() for _ in range(count)]
                keys, operations, futures = zip(*batch, strict=True)
                try:
                    results = await self._run(keys, operations)
                except FAILURES as error:
                    cause = cause_of(error)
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
        if self._cluster:
            return await self._run_on_cluster(self._cluster, keys, operations, (lease, retention))
        arguments = (len(keys), *keys, b"[%b]" % b",".join(operations), lease, retention, self.last_seen)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            try:
                results: list[Any] = await self._server.packed_command("EVALSHA", SCRIPT_SHA, *arguments)
            except (NoScriptError, RedisConnectionError):  # one dropped connection is no outage
                results = await self._server.packed_command("EVAL", SCRIPT, *arguments)
        return results

    async def _run_on_cluster(
        self, cluster: Cluster, keys: tuple[str, ...], operations: tuple[bytes, ...], times: tuple[int, int]
    ) -> list[Any]:
        places: dict[str, list[int]] = {}
        for place, key in enumerate(keys):
            places.setdefault(_shard_of(key), []).append(place)
        calls: dict[str, Call] = {}
        for shard, own in places.items():
            batch = b"[%b]" % b",".join(operations[place] for place in own)
            calls[shard] = [keys[place] for place in own], (batch, *times, self.last_seen_on.get(shard, 0))
        results: list[Any] = [None] * len(keys)
        failed: dict[str, str] = {}
        for shard, outcome in (await cluster.run(calls)).items():
            if isinstance(outcome, str):
                failed[shard] = outcome
                self.note_down(outcome)
                outcome = [[b"error", outcome.encode()]] * len(places[shard])
            for place, result in zip(places[shard], outcome, strict=True):
                results[place] = result
        if failed:  # what is queued behind a failed operation must not overtake it
            for key, _, future in self._queue:
                if _shard_of(key) in failed and not future.done():
                    future.set_exception(LedgerDown(failed[_shard_of(key)]))
            self._queue = deque(queued for queued in self._queue if _shard_of(queued[0]) not in failed)
        return results

    async def info(self) -> dict[str, Any]:
        """What INFO says, or nothing where it is not allowed. Of several primaries, the worst eviction and AOF."""
        infos = await asyncio.gather(*(server.info() for server in self._primaries()))
        merged = {name: value for info in infos for name, value in info.items()}
        for name, safe in (("maxmemory_policy", "noeviction"), ("aof_enabled", 1)):
            if unsafe := [info[name] for info in infos if info.get(name, safe) != safe]:
                merged[name] = unsafe[0]
        return merged

    async def reconnect(self) -> None:
        """Drop idle connections: after a failover they may lead to a server that is now a replica."""
        if not self._cluster:  # whose replicas answer MOVED
            await self._server.drop_idle()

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


async def results_of(operations: list[asyncio.Future[Any]]) -> list[Any]:
    """Each one's result, or its LedgerDown. Unlike `gather`, it mostly waits on one future: the last."""
    try:
        for operation in reversed(operations):
            if not operation.done():
                with suppress(LedgerDown):
                    await operation
    except asyncio.CancelledError:
        for operation in operations:
            operation.cancel()
        raise
    return [operation.exception() or operation.result() for operation in operations]


def _shard_of(key: str) -> str:
    return key[: key.index("}") + 2]


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
