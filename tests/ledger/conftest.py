"""The real script on the shared Redis, driven one operation at a time."""

import asyncio
import json
import time
import uuid
from contextlib import contextmanager

import pytest
from redis import Redis

from toolfleet.ledger.approvals import Parked, parking
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.repairs import Repairs
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet_contracts import Request


class Bench:
    """A worker's own Ledger, made blocking, and the faults that can befall the keys of one call's shard."""

    def __init__(self, runner, store, redis):
        self.run = runner.run
        self.store = store
        self.redis = redis
        self.ledger = Ledger(store)
        self.parked = Parked(store)
        self.repairs = Repairs(store)
        self.key = None
        self.written = set()

    def new_call(self):
        """Go on to another call, on a ledger that has never lost anything."""
        self.clear()
        self.id = uuid.uuid4().hex
        self.key = self.ticket("any").key
        shard = self.key[: self.key.index("}") + 2]
        self.marker, self.index = f"{shard}marker", f"{shard}unknown"
        self.shard = shard
        self.written |= {self.key, self.marker, self.index}
        self.written |= {shard + name for name in ("parked", "due", "unannounced")}
        self.written |= {f"{self.key}:{name}" for name in ("ask", "owed", "turn", "denied:A", "denied:B")}
        self.store.last_seen = 0
        self.redis.delete(self.marker)
        self.beat(first_ledger=True)

    def ticket(self, request_id, fingerprint="A", *, idempotent=False, sent_at=None):
        request = Request(id=self.id, tenant="acme", tool="pay", request_id=request_id)
        ticket = self.ledger.ticket(request, fingerprint, idempotent=idempotent, sent_at=sent_at or self.now())
        self.written.add(f"{ticket.key}:{ticket.identity[1]}")
        return ticket

    def gate(self, ticket, record, level=1, *, deadline=None, announce=False):
        """Make a ticket one that needs approval. `record` is what a sweep hands back."""
        ticket.level_needed, ticket.parking = level, parking(record, "the ask", 3600, deadline, announce=announce)
        return ticket

    def do(self, operation, *arguments, **options):
        async def send():
            return await operation(*arguments, **options)

        return self.run(send())

    def apply(self, *operation, key=None):
        return self.do(self.store.apply, key or self.key, *operation)

    def beat(self, *, first_ledger=False):
        since, self.store.last_seen, unresolved, *_ = self.apply(
            "heartbeat", first_ledger, "", self.now(), key=self.marker
        )
        return since, unresolved

    def now(self):
        return int(time.time() * 1000)  # Redis is on this machine

    def tick(self):
        """Wait for the next millisecond, so that "before" and "after" differ."""
        start = self.now()
        while self.now() == start:
            pass

    def entry(self):
        return json.loads(self.redis.get(self.key) or "null")

    def lapse(self):
        if (entry := self.entry()) and entry.get("l"):
            self.redis.set(self.key, json.dumps(entry | {"l": 1}), keepttl=True)

    def make_due(self, index="due"):
        """Bring the call's time forward, if it has one."""
        self.redis.zadd(self.shard + index, {self.key: 1}, xx=True)

    def end_window(self):
        if (entry := self.entry()) and entry["s"] == "parked":
            entry["p"] |= {"ends": 1, "window": 0}
            self.redis.set(self.key, json.dumps(entry), keepttl=True)
            self.make_due()

    def lifetimes(self):
        """Milliseconds left for each key that exists, or -1 for one that never expires."""
        names, pipeline = list(self.written), self.redis.pipeline(transaction=False)
        for name in names:
            pipeline.pttl(name)
        return {name: left for name, left in zip(names, pipeline.execute(), strict=True) if left != -2}

    def snapshot(self):
        return {name: (left, self.redis.dump(name)) for name, left in self.lifetimes().items()}

    def lose(self, snapshot):
        """Lose what was written since the snapshot, a heartbeat among it. The shard then waits for a repair."""
        self.tick()
        self.beat()
        self.redis.delete(*self.written)
        for name, (left, value) in snapshot.items():
            self.redis.restore(name, left, value)
        self.beat()

    def take_repair(self, holder="repairer"):
        """Without the wait for workers to reconnect."""
        marker = json.loads(self.redis.get(self.marker))
        self.redis.set(self.marker, json.dumps(marker | {"doubted": marker["doubted"] - 2000}), keepttl=True)
        return self.do(self.repairs.take, holder, [self.shard])

    def roll_back(self, snapshot):
        """A loss whose repair an operator ends at once."""
        self.lose(snapshot)
        assert self.apply("end_repair", False, False, key=self.marker)

    def wipe(self):
        self.roll_back({})

    def clear(self):
        if self.written:
            self.redis.delete(*self.written)
        self.written = set()


@contextmanager
def _connected(settings):
    with asyncio.Runner() as runner, Redis.from_url(settings.redis, protocol=2) as redis:
        store = runner.run(Store(settings).__aenter__())
        try:
            yield Bench(runner, store, redis)
        finally:
            runner.run(store.__aexit__())
            keys = list(redis.scan_iter(f"{settings.namespace}:*", count=10_000))
            immortal = [key for key in keys if redis.pttl(key) == -1]
            if keys:
                redis.delete(*keys)
    assert not immortal


@pytest.fixture
def bench(redis_url, namespace):
    # The lease outlasts any test: it lapses only when a test rewrites it.
    with _connected(Settings(redis=redis_url, namespace=namespace, lease_seconds=1800)) as bench:
        bench.new_call()
        yield bench
