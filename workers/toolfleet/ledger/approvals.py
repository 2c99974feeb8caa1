"""What a worker asks of the ledger about calls that wait for a person."""

from typing import Any, Literal, NamedTuple

import orjson

from toolfleet.ledger.calls import Ticket
from toolfleet.ledger.store import Store
from toolfleet.tools.outcome import Outcome
from toolfleet_contracts.identity import call_key

Level = Literal["user", "admin"]
LEVELS: dict[Level | None, int] = {None: 0, "user": 1, "admin": 2}
ANNOUNCEMENT = "@"

_EXPIRED = Outcome.refusal("expired", "nobody approved the call in time").body.decode()
_CANCELLED = Outcome.refusal("cancelled", "the call was cancelled before it started").body.decode()


class Decision(NamedTuple):
    level: int
    """A value of LEVELS. 0 is a denial."""
    by: str
    note: str | None

    @classmethod
    def from_stored(cls, stored: dict[str, Any] | None) -> "Decision | None":
        return cls(stored["level"], stored["by"], stored.get("note")) if stored else None


class Debt(NamedTuple):
    """A final reply, or an announcement, that the ledger still owes. `text` is the request's record, or the ask."""

    key: str
    member: str
    text: str
    decision: Decision | None


def parking(record: str, ask: str, window_seconds: float, deadline_ms: int | None, *, announce: bool) -> dict[str, Any]:
    window = max(int(window_seconds * 1000), 1)
    return {"record": record, "ask": ask, "window": window, "deadline": deadline_ms or False, "announce": announce}


class Parked:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def sweep(self, shard: str, calls: int) -> list[Debt]:
        """Expire what has waited too long, and take what is owed for a lease's time."""
        found = await self.store.apply(f"{shard}marker", "sweep", calls, _EXPIRED)
        return [
            Debt(key.decode(), member.decode(), text.decode(), Decision.from_stored(orjson.loads(decision or "null")))
            for key, member, text, decision in found
        ]

    async def paid(self, debt: Debt) -> None:
        await self.store.apply(debt.key, "paid", debt.member, debt.member == ANNOUNCEMENT and debt.text)

    async def cancel(self, tenant: str, id: str, time: int) -> None:
        await self.store.apply(self.store.key("call", call_key(tenant, id)), "cancel_parked", time, _CANCELLED)

    async def decision(self, ticket: Ticket) -> Decision | None:
        text, _ = await self.store.apply(ticket.key, "inspect")
        entry = orjson.loads(text or "{}")
        return Decision.from_stored(entry.get("a")) if entry.get("f") == ticket.identity[0] else None
