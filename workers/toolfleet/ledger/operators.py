"""What an operator asks of the ledger about calls."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from toolfleet.errors import SetupError
from toolfleet.ledger.approvals import Decision
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.store import Store
from toolfleet_contracts import Request
from toolfleet_contracts.identity import call_key

_ASKS_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Entry:
    """A call as the ledger holds it. `tenant` and `id` are stored only once it has been unknown or parked."""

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
    decision: Decision | None = None
    parked_until: int | None = None

    @property
    def approved_by(self) -> str | None:
        return self.decision.by if self.decision and self.decision.level else None

    @property
    def denied_by(self) -> str | None:
        return self.decision.by if self.decision and not self.decision.level else None


class Parking(NamedTuple):
    """What an approver is shown, as JSON, and when the wait began and ends."""

    ask: bytes
    since: int
    ends: int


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
        decision=Decision.from_stored(stored.get("a")),
        parked_until=int(stored["p"]["ends"]) if stored["s"] == "parked" else None,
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

    async def parking(self, tenant: str, id: str) -> Parking | None:
        found = await self._one(self._key(tenant, id), "inspect_parked")
        return Parking(*found) if found else None

    async def parkings(
        self, tenants: Collection[str] | None, offset: int, limit: int | None
    ) -> tuple[list[Parking], int]:
        """A page of the calls that can be decided, oldest first, and the number of them all."""
        store, end = self._store, None if limit is None else offset + limit
        total, oldest, page = 0, [], list[Parking]()
        wanted = tenants is not None and list(tenants)
        for shard in store.shards:  # one at a time, so that workers' claims get in between
            count, found = await self._one(f"{shard}marker", "list_parked", wanted, end is not None and end)
            total += count
            oldest += found
        keys = [key.decode() for _, key in sorted(oldest)[offset:end]]
        for start in range(0, len(keys), _ASKS_AT_ONCE):
            asks = (store.apply(key, "inspect_parked") for key in keys[start : start + _ASKS_AT_ONCE])
            page += [Parking(*found) for found in await confirmed(store, asks) if found]
        return page, total

    async def take_turn(self, tenant: str, id: str, token: str, decider: str) -> str:
        """`recorded` if it is this decider's turn, `wait` if it is another's, `stale` if the parking is over."""
        return str((await self._one(self._key(tenant, id), "take_turn", token, decider))[0].decode())

    async def decide(self, tenant: str, id: str, token: str, decider: str, decision: Decision, denial: bytes) -> bool:
        """Settle the parking that `token` names. False if the call has moved on, or the level is too low."""
        said = decision.level, decision.by, decision.note or False, denial.decode()
        verdict = await self._one(self._key(tenant, id), "decide", token, decider, *said)
        return bool(verdict[0] == b"recorded")

    async def reinstate(self, request: Request, fingerprint: str, seen: Entry | None) -> bool:
        """Put a forgotten call back as unknown, with an empty token. False if its entry is no longer `seen`."""
        ticket = Ledger(self._store).ticket(request, fingerprint, idempotent=False, sent_at=0)
        return bool(await self._one(ticket.key, "reinstate", *ticket.identity, seen.changed_at if seen else 0))
