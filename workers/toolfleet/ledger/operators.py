"""What an operator asks of the ledger about calls."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from toolfleet.errors import SetupError
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.store import Store
from toolfleet_contracts import Request
from toolfleet_contracts.identity import call_key


@dataclass(frozen=True, slots=True)
class Entry:
    """A call as the ledger holds it. `tenant` and `id` are stored only once it has been unknown."""

    state: str
    tool: str
    fingerprint: str
    token: str
    attempts: int
    changed_at: int
    lease_ends: int | None = None
    outcome: str | None = None
    why: str | None = None
    tenant: str | None = None
    id: str | None = None
    by: str | None = None
    note: str | None = None


class Survey(NamedTuple):
    """What the ledger knew of a call at one moment. Times are Redis' own, in milliseconds since 1970."""

    entry: Entry | None
    lost_before: int
    expired_before: int
    now: int


def _entry(text: bytes) -> Entry | None:
    if not text:
        return None
    stored = orjson.loads(text)
    if stored["v"] != 1:
        raise SetupError(f"a ledger entry has version {stored['v']}; upgrade toolfleet")
    return Entry(
        state=stored["s"],
        tool=stored["tool"],
        fingerprint=stored["f"],
        token=stored.get("t", ""),
        attempts=stored["n"],
        changed_at=int(stored["at"]),
        lease_ends=stored.get("l"),
        outcome=stored.get("o"),
        **{name: stored.get(name) for name in ("why", "tenant", "id", "by", "note")},
    )


async def confirmed(store: Store, operations: Iterable[asyncio.Future[Any]]) -> list[Any]:
    """The results of a batch. An operator is told of an outage, where a worker would wait it out."""
    results = await asyncio.gather(*operations, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise SetupError(f"Redis at {store.address} did not confirm an operation ({result}); it is safe to repeat")
    return results


class Operators:
    def __init__(self, store: Store) -> None:
        self._store = store

    def _key(self, tenant: str, id: str) -> str:
        return self._store.key("call", call_key(tenant, id))

    async def _one(self, key: str, *operation: object) -> Any:
        return (await confirmed(self._store, [self._store.apply(key, *operation)]))[0]

    async def inspect(self, tenant: str, id: str) -> tuple[Entry | None, int]:
        """The entry, and Redis' time."""
        text, now = await self._one(self._key(tenant, id), "inspect")
        return _entry(text), now

    async def survey(self, calls: Sequence[tuple[str, str]], *, keep: bool) -> list[Survey]:
        results = await confirmed(self._store, (self._store.apply(self._key(*call), "survey", keep) for call in calls))
        return [Survey(_entry(text), *times) for text, *times in results]

    async def unknown(self, tenant: str | None) -> list[Entry]:
        """The calls whose outcome is unknown, oldest first."""
        store, found = self._store, []
        for shard in store.shards:  # one at a time, so that workers' claims get in between
            keys = await self._one(f"{shard}marker", "list_unknown", 0, -1)
            for text, _ in await confirmed(store, (store.apply(key.decode(), "inspect") for key in keys)):
                if (entry := _entry(text)) and entry.state == "unknown" and tenant in (None, entry.tenant):
                    found.append(entry)
        return sorted(found, key=lambda entry: entry.changed_at)

    async def resolve(self, tenant: str, id: str, token: str, outcome: bytes | None, by: str, note: str | None) -> bool:
        """Settle the attempt that `token` names: with an outcome as applied. False if the call has moved on."""
        body = outcome.decode() if outcome else False
        verdict = await self._one(self._key(tenant, id), "resolve", token, body, by, note or False)
        return bool(verdict[0] == b"recorded")

    async def reinstate(self, request: Request, fingerprint: str, seen: Entry | None) -> bool:
        """Put a forgotten call back as unknown, with an empty token. False if its entry is no longer `seen`."""
        ticket = Ledger(self._store).ticket(request, fingerprint, idempotent=False, sent_at=0)
        return bool(await self._one(ticket.key, "reinstate", "", *ticket.identity, seen.changed_at if seen else 0))
