"""The connection to Redis: all the operations of a tick travel as one script call, or one for each shard."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from typing import Any, Self

import orjson
import structlog

from toolfleet import background, tls
from toolfleet.ledger.batch import OperationBatch, failed
from toolfleet.ledger.cluster import Cluster
from toolfleet.ledger.failures import LedgerError, NotYet, UnreadableEntry
from toolfleet.ledger.replicas import Replicas
from toolfleet.ledger.sentinel import Sentinels
from toolfleet.ledger.server import FAILURES, ScriptCall, Server, cause_of, spans_slots
from toolfleet.settings import Settings
from toolfleet_contracts.identity import call_key

log = structlog.get_logger()

SHARDS = 64  # part of the stored format: each shard is one Redis Cluster slot
_FOLLOW_SECONDS = 0.25
_CAUSES_REMEMBERED = 20


class Store:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._queue: deque[OperationBatch] = deque()
        self._flusher: asyncio.Task[None] | None = None
        self.shards = [f"{settings.namespace}:{{{settings.namespace}{shard}}}:" for shard in range(SHARDS)]
        self._logged: dict[str, None] = {}
        self._background = background.Background()
        self.unreadable = 0
        """How many operations have met an entry that cannot be read."""
        self.last_seen = 0
        self.last_seen_on: dict[str, int] = {}
        """By shard. A Cluster's nodes have their own clocks, and lose their own writes."""
        self.last_server_on: dict[str, str] = {}
        self.repairing: frozenset[str] = frozenset()
        """The shards that were being repaired at the last heartbeat."""
        self._replicas_behind = False
        self.up = asyncio.Event()
        self._cluster: Cluster | None = None
        self._proxied = False
        if tls.is_on(settings, "redis"):
            tls.context(settings, "redis")  # redis-py would report a bad file as a failure to connect
        self._server = Server(settings)

    @property
    def address(self) -> str:
        return ", ".join(server.name for server in self._primaries())

    def _primaries(self) -> list[Server]:
        return self._cluster.primaries if self._cluster else [self._server]

    def replicas_of(self, shard: str) -> Replicas:
        return (self._cluster.owner(shard) if self._cluster else self._server).replicas

    @property
    def replicas_waited_for(self) -> int:
        return min(server.replicas.wanted for server in self._asked(self._server))

    @property
    def replicas_missing(self) -> int:
        return sum(server.replicas.missing for server in self._asked(self._server))

    def takes_claims(self, key: str) -> bool:
        """Whether a claim is worth trying. Calls wait for this without asking Redis."""
        if self._replicas_behind or not self.up.is_set():
            return False
        return not self.repairing or shard_of(key) not in self.repairing

    async def __aenter__(self) -> Self:
        self.loop = asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(lambda: self._server.close())
            if self._settings.redis_sentinels:
                sentinels = Sentinels(self._settings, self._settings.redis_sentinels)
                stack.push_async_callback(sentinels.close)
                self._server = Server(self._settings, await sentinels.primary(explain=True))
                stack.push_async_callback(background.end, self._background.start(self._follow(sentinels)))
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
            await background.end(self._flusher)
        await self._stack.aclose()

    async def _follow(self, sentinels: Sentinels) -> None:
        """Ask all the time, not only after a failure: a replaced primary goes on taking writes, which are lost."""
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            if (address := await sentinels.primary()) and address != self._server.address:
                deposed, self._server = self._server, Server(self._settings, address)
                log.warning("Redis has a new primary", redis=self.address)
                await deposed.close()

    async def watch(self) -> None:
        """Raises the first unexpected exception in the store's tasks, and never returns."""
        await self._background.watch()

    def key(self, kind: str, digest: str) -> str:
        return f"{self.shards[int(digest[:2], 16) % SHARDS]}{kind}:{digest}"

    def entry_key(self, tenant: str, id: str) -> str:
        """The key of a call's entry."""
        return self.key("call", call_key(tenant, id))

    def apply(self, key: str, *operation: object, replicated: bool = False) -> asyncio.Future[Any]:
        """Queue one operation of the script. Its future raises a LedgerError if Redis does not confirm it."""
        batch, place = self.queue(key, operation)
        batch.needs_replicas |= replicated
        result = batch.futures[place] = self.loop.create_future()
        return result

    def queue(self, key: str, operation: tuple[object, ...]) -> tuple[OperationBatch, int]:
        """As `apply`, with no future of its own: await the batch's, then take the result at this place."""
        text = bytes(memoryview(orjson.dumps(operation)))  # a copy, since orjson's keeps a buffer many times its size
        while not self._queue or (place := self._queue[-1].add(key, text)) is None:
            self._queue.append(OperationBatch(self.loop.create_future()))
            self._flusher = self._flusher or self.loop.create_task(self._flush(), context=Context())
        return self._queue[-1], place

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
                await self._send(self._queue.popleft())
        finally:
            self._flusher = None

    async def _send(self, batch: OperationBatch) -> None:
        try:
            server = self._server  # a failover may replace it before it answers
            results = await self._run(batch.keys, batch.operations, batch.needs_replicas)
            if batch.needs_replicas:
                self._replicas_behind = any(one.replicas.short_since for one in self._asked(server))
                batch.replicated = not self._replicas_behind
            batch.settle(results)
            return
        except FAILURES as error:
            self.note_down(cause := cause_of(error))
        except Exception as error:
            cause = "toolfleet failed while talking to Redis"
            self._background.fail(error)
        batch.settle(failed(cause, len(batch.keys)))
        self._fail_queued(cause)

    def _asked(self, server: Server) -> list[Server]:
        return self._cluster.owners if self._cluster else [server]

    def _fail_queued(self, cause: str) -> None:
        """What is queued behind a failed operation must not overtake it."""
        while self._queue:
            batch = self._queue.popleft()
            batch.settle(failed(cause, len(batch.keys)))

    async def _run(self, keys: list[str], operations: list[bytes], replicated: bool) -> list[Any]:
        lease, retention = int(self._settings.lease_seconds * 1000), int(self._settings.retention_seconds * 1000)
        if not (self._cluster or self._proxied):
            call = keys, (b"[%b]" % b",".join(operations), lease, retention, self.last_seen, self._settings.pool)
            (outcome,) = await self._server.run_scripts([call], replicated=replicated)
            if isinstance(outcome, list):
                return outcome
            if not spans_slots(outcome):
                raise outcome
            self._proxied = True  # it looks like one server, and has a cluster behind it
            log.debug("Redis refuses a script over several slots; sending one for each shard", redis=self.address)
        return await self._run_by_shard(keys, operations, (lease, retention), replicated)

    async def _run_by_shard(
        self, keys: list[str], operations: list[bytes], times: tuple[int, int], replicated: bool
    ) -> list[Any]:
        places: dict[str, list[int]] = {}
        for place, key in enumerate(keys):
            places.setdefault(shard_of(key), []).append(place)
        calls: dict[str, ScriptCall] = {}
        for shard, own in places.items():
            batch = b"[%b]" % b",".join(operations[place] for place in own)
            calls[shard] = (
                [keys[place] for place in own],
                (batch, *times, self.last_seen_on.get(shard, 0), self._settings.pool),
            )
        results: list[Any] = [None] * len(keys)
        run = self._cluster.run if self._cluster else self._run_on_proxy
        for shard, outcome in (await run(calls, replicated=replicated)).items():
            if isinstance(outcome, str):
                self.note_down(outcome)
                self._fail_queued(outcome)
                outcome = failed(outcome, len(places[shard]))
            for place, result in zip(places[shard], outcome, strict=True):
                results[place] = result
        return results

    async def _run_on_proxy(self, calls: dict[str, ScriptCall], *, replicated: bool) -> dict[str, list[Any] | str]:
        outcomes = zip(calls, await self._server.run_scripts(list(calls.values()), replicated=replicated), strict=True)
        return {shard: got if isinstance(got, list) else cause_of(got) for shard, got in outcomes}

    async def info(self) -> dict[str, Any]:
        """What INFO says, or nothing where it is not allowed. In a Cluster, the least safe eviction and AOF."""
        infos = await asyncio.gather(*(server.info() for server in self._primaries()))
        merged = {name: value for info in infos for name, value in info.items()}
        for name, safe in (("maxmemory_policy", "noeviction"), ("aof_enabled", 1)):
            if unsafe := [info[name] for info in infos if info.get(name, safe) != safe]:
                merged[name] = unsafe[0]
        return merged

    async def reconnect(self) -> None:
        """Drop idle connections: after a failover they may lead to a server that is now a replica."""
        if not self._cluster:  # in a Cluster a replica answers MOVED, which is followed
            await self._server.drop_idle()

    def note_down(self, cause: str) -> None:
        if self.up.is_set():
            log.warning("the ledger does not answer; effectful calls wait for it", redis=self.address, cause=cause)
        self.up.clear()

    def note_failure(self, error: Exception) -> None:
        """Count and log an operation that failed while others succeed. Each cause is logged once."""
        unreadable, cause = isinstance(error, UnreadableEntry), str(error)
        self.unreadable += unreadable
        if "READONLY" in cause:  # the primary has become a replica, so all operations fail
            self.note_down(cause)
        if not self.up.is_set() or cause in self._logged or isinstance(error, NotYet):
            return
        self._logged = dict.fromkeys([*self._logged, cause][-_CAUSES_REMEMBERED:])
        if unreadable:
            log.error("a ledger entry cannot be read; its call waits", cause=cause)
        else:
            log.error("the ledger refuses an operation; trying until it works", cause=cause)

    def note_up(self) -> None:
        if not self.up.is_set():
            log.info("the ledger answers again")
            self._logged.clear()
        self.up.set()


async def results_of(operations: list[asyncio.Future[Any]]) -> list[Any]:
    """Each one's result, or its LedgerError. Unlike `gather`, it mostly waits on one future: the last."""
    try:
        for operation in reversed(operations):
            if not operation.done():
                with suppress(LedgerError):
                    await operation
    except asyncio.CancelledError:
        for operation in operations:
            operation.cancel()
        raise
    return [operation.exception() or operation.result() for operation in operations]


def shard_of(key: str) -> str:
    return key[: key.index("}") + 2]
