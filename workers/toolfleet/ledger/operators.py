"""What an operator asks of the ledger about calls."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from toolfleet.errors import SetupError
from toolfleet.ledger.approvals import Decision
from toolfleet.ledger.calls import Ledger, member_of
from toolfleet.ledger.confirming import REPAIRING, confirmed, confirmed_one
from toolfleet.ledger.store import Store
from toolfleet_contracts import Request

_ASKS_AT_ONCE = 100
_CALLS_AT_ONCE = 500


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
    rebuilt: bool = False
    """A repair made it from the audit trail, so its fingerprint leaves out the call's secrets and context."""
    steps: int = 0
    """How many steps have finished."""
    waits_until: int | None = None
    waits_for_completion: bool = False

    @property
    def approved_by(self) -> str | None:
        return self.decision.by if self.decision and self.decision.level else None

    @property
    def denied_by(self) -> str | None:
        return self.decision.by if self.decision and not self.decision.level else None


class Survey(NamedTuple):
    """What the ledger knew of a call at one moment. Times are Redis' own, in milliseconds since 1970."""

    entry: Entry | None
    lost_before: int
    expired_before: int
    now: int


class Doubt(NamedTuple):
    """The unknown attempt that an operator saw."""

    tenant: str
    id: str
    token: str
    attempts: int


def _entry(text: bytes) -> Entry | None:
    if not text:
        return None
    stored = orjson.loads(text)
    if stored["v"] != 1:
        raise SetupError(f"a ledger entry has version {stored['v']}; upgrade toolfleet")
    if "s" in (steps := stored.get("z", {})):  # as `parse_call` in the Lua
        stored |= {"s": steps["s"], "l": steps.get("l")}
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
        rebuilt=stored.get("w", False),
        steps=steps.get("n", 0),
        waits_until=int(steps["ends"]) if stored["s"] == "waiting" else None,
        waits_for_completion=stored["s"] == "waiting" and "k" in steps,
        **{name: stored.get(name) for name in ("why", "tenant", "id", "by", "note")},
    )


class Operators:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def _one(self, key: str, *operation: object) -> Any:
        return await confirmed_one(self._store, key, *operation)

    async def inspect(self, tenant: str, id: str) -> tuple[Entry | None, int]:
        """The entry, and Redis' time."""
        text, now = await self._one(self._store.entry_key(tenant, id), "inspect")
        return _entry(text), now

    async def require_repaired(self, tenant: str, id: str) -> None:
        """Raises SetupError during a repair, when this call's entry may be missing or out of date."""
        if await self._one(self._store.entry_key(tenant, id), "awaits_repair"):
            raise SetupError(REPAIRING)

    async def survey(self, calls: Sequence[tuple[str, str]], *, keep: bool) -> list[Survey]:
        results = await confirmed(
            self._store, (self._store.apply(self._store.entry_key(*call), "survey", keep) for call in calls)
        )
        return [Survey(_entry(text), *times) for text, *times in results]

    async def entries(self, calls: Sequence[tuple[str, str]]) -> list[Entry | None]:
        results = await confirmed(
            self._store, (self._store.apply(self._store.entry_key(*call), "inspect") for call in calls)
        )
        return [_entry(text) for text, _ in results]

    async def unknown_entries(self) -> AsyncGenerator[list[Entry]]:
        """The calls whose outcome is unknown, in batches and in no order."""
        store = self._store
        for shard in store.shards:  # one at a time, so that workers' claims get in between
            keys = await self._one(f"{shard}marker", "list_unknown", 0, -1)
            for start in range(0, len(keys), _CALLS_AT_ONCE):
                asks = (store.apply(key.decode(), "inspect") for key in keys[start : start + _CALLS_AT_ONCE])
                entries = (_entry(text) for text, _ in await confirmed(store, asks))
                yield [entry for entry in entries if entry and entry.state == "unknown"]

    async def turns_to_resolve(self, doubts: Sequence[Doubt], *, applied: bool) -> list[str]:
        """For each call: `recorded` to go ahead, `wait` if somebody is resolving it the other way, or `stale`."""
        verdict = "applied" if applied else "not applied"
        asks = (self._store.apply(self._store.entry_key(*x[:2]), "turn_to_resolve", *x[2:], verdict) for x in doubts)
        return [turn.decode() for turn in await confirmed(self._store, asks)]

    async def resolve(self, tenant: str, id: str, token: str, outcome: bytes | None, by: str, note: str | None) -> bool:
        """Settle the attempt that `token` names. No `outcome` means not applied. False if the call has moved on."""
        return (await self.resolve_all([Doubt(tenant, id, token, 0)], outcome, by, note))[0]

    async def resolve_all(
        self, doubts: Sequence[Doubt], outcome: bytes | None, by: str, note: str | None
    ) -> list[bool]:
        said = outcome.decode() if outcome else False, by, note or False
        asks = (self._store.apply(self._store.entry_key(x.tenant, x.id), "resolve", x.token, *said) for x in doubts)
        return [verdict[0] == b"recorded" for verdict in await confirmed(self._store, asks)]

    async def keep_told(self, requests: Sequence[tuple[Doubt, Request, str]]) -> list[int]:
        """Make sure that these requests, given with their fingerprints, can never start an attempt.

        Returns Redis' time for each, or 0 if its call has moved on.
        """
        members = ((x, member_of(fingerprint, one.request_id or one.id)) for x, one, fingerprint in requests)
        asks = (self._store.apply(self._store.entry_key(*x[:2]), "keep_told", *x[2:], member) for x, member in members)
        return await confirmed(self._store, asks)

    async def waiting_requests(self) -> AsyncIterator[bytes]:
        """A request of each call that will resume from the ledger. Empty for one that this release cannot read."""
        store = self._store
        for shard in store.shards:  # one at a time, so that workers' claims get in between
            keys = sorted(set(await self._one(f"{shard}marker", "list_waiting")))
            for start in range(0, len(keys), _ASKS_AT_ONCE):
                asks = (store.apply(key.decode(), "waiting_request") for key in keys[start : start + _ASKS_AT_ONCE])
                for stored in map(orjson.loads, filter(None, await confirmed(store, asks))):
                    yield stored["value"].encode() if stored.get("v") == 1 else b""

    async def reinstate(self, request: Request, fingerprint: str, seen: Entry | None) -> bool:
        """Put a forgotten call back as unknown, with an empty token. False if its entry is no longer `seen`."""
        ticket = Ledger(self._store).ticket(request, fingerprint, idempotent=False, sent_at=0)
        return bool(await self._one(ticket.key, "reinstate", *ticket.identity, seen.changed_at if seen else 0))
