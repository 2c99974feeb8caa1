"""What workers report of their work for the console: the calls of each minute, and those that are open."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

import orjson

from toolfleet.ledger.confirming import confirmed, confirmed_one
from toolfleet.ledger.store import Store
from toolfleet.telemetry.activity import Counts
from toolfleet.tools.reports import Position
from toolfleet_contracts.identity import digest

_EVERYBODY = "all"
_MOST_TENANTS = 2000


class Ended(NamedTuple):
    """How many calls of one tool had this outcome, and a running time in this bucket."""

    tool: str
    outcome: str
    bucket: int
    calls: int


class OpenCall(NamedTuple):
    """A call that has not ended. Times are milliseconds since 1970."""

    tenant: str
    id: str
    tool: str
    state: str
    """In a worker: `running`, `queued` or `held`. In the ledger: `time`, `completion` or `sign_in`."""
    since: int
    user_id: str | None = None
    session_id: str | None = None
    progress: Position | None = None
    until: int | None = None
    steps: int = 0


class StoredActivity:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._key = f"{store.shards[2]}marker"

    async def add(self, worker: str, number: int, age_seconds: float, counts: Counts) -> None:
        """Callers can make up any number of tenants, so those beyond `_MOST_TENANTS` count only in the total."""
        fields = defaultdict[str, Counter[str]](Counter)
        for (tenant, tool, outcome, bucket), count in counts.items():
            fields[""][field := f"{tool} {outcome} {bucket}"] += count
            if tenant and (tenant in fields or len(fields) <= _MOST_TENANTS):
                fields[tenant][field] += count
        named = {digest(tenant) if tenant else _EVERYBODY: own for tenant, own in fields.items()}
        await self.store.apply(self._key, "add_activity", worker, number, int(age_seconds * 1000), named)

    async def now(self) -> int:
        return int(await confirmed_one(self.store, self._key, "time"))

    async def of_minute(self, minute: int, tenants: Collection[str] | None) -> list[Ended]:
        """`minute` counts from 1970. `tenants` of None means all."""
        whose = [_EVERYBODY] if tenants is None else map(digest, tenants)
        ended = []
        for found in await confirmed(self.store, [self.store.apply(self._key, "activity", minute, w) for w in whose]):
            for field, count in zip(found[::2], found[1::2], strict=True):
                tool, outcome, bucket = field.decode().split(" ")
                ended.append(Ended(tool, outcome, int(bucket), int(count)))
        return ended

    async def keep_open_calls(self, worker: str, calls: Sequence[OpenCall]) -> None:
        text = orjson.dumps([call._asdict() for call in calls]).decode()
        await self.store.apply(self._key, "keep_open_calls", worker, text)

    async def open_calls(self, workers: Sequence[str]) -> list[OpenCall]:
        texts = await confirmed(self.store, [self.store.apply(self._key, "open_calls", worker) for worker in workers])
        known = OpenCall._fields  # a later release may report more
        return [OpenCall(**{name: call[name] for name in known}) for text in texts for call in orjson.loads(text)]

    async def between_steps(self) -> AsyncIterator[OpenCall]:
        store = self.store
        for shard in store.shards:  # one at a time, so that workers' claims get in between
            found = await confirmed_one(store, f"{shard}marker", "list_between_steps")
            for tenant, id, tool, since, until, steps, state in found:
                yield OpenCall(
                    tenant.decode(), id.decode(), tool.decode(), state.decode(), since, until=until, steps=steps
                )

    async def last_progress(self, calls: Sequence[OpenCall]) -> list[Position | None]:
        """What each call's last finished step reported."""
        store = self.store
        asks = [store.apply(store.entry_key(call.tenant, call.id), "last_update") for call in calls]
        updates = [text and orjson.loads(text) for text in await confirmed(store, asks)]
        return [(one["done"], one["total"], one["message"]) if one else None for one in updates]
