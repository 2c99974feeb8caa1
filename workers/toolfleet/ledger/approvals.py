"""What a worker asks of the ledger about calls that wait for a person."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import orjson

from toolfleet.ledger.calls import Ticket
from toolfleet.ledger.failures import failure_of
from toolfleet.ledger.store import Store
from toolfleet.tools.results.outcome import Outcome

Level = Literal["user", "admin"]
LEVELS: dict[Level | None, int] = {None: 0, "user": 1, "admin": 2}

CROWDED = Outcome.refusal(
    "rate_limited",
    "this call waits for approval, and too many requests wait with it; ask again with an earlier request_id",
    retryable=True,
    retry_after_ms=60_000,
)
_EXPIRED = Outcome.refusal("expired", "nobody approved the call in time").body.decode()
_CANCELLED = Outcome.cancelled_before_start().body.decode()


class Decision(NamedTuple):
    level: int
    """A value of LEVELS. 0 is a denial."""
    by: str
    note: str | None

    @classmethod
    def from_stored(cls, stored: dict[str, Any] | None) -> "Decision | None":
        return cls(stored["level"], stored["by"], stored.get("note")) if stored else None


class PendingReply(NamedTuple):
    """A final reply that the ledger still owes. `text` is the request's record."""

    key: str
    member: str
    text: str
    decision: Decision | None
    still_parked: bool
    """This request has its answer, but the call is still parked for its other requests."""
    under_way: bool = False
    """The call has finished a step."""


class Announcement(NamedTuple):
    key: str
    token: str
    ask: str


def parking(record: str, ask: str, window_seconds: float, deadline_ms: int | None, *, announce: bool) -> dict[str, Any]:
    return {
        "record": record,
        "ask": ask,
        "window": max(int(window_seconds * 1000), 1),
        "deadline": deadline_ms or False,
        "announce": announce,
        "crowded": CROWDED.body.decode(),
    }


def _decision(text: bytes) -> Decision | None:
    return Decision.from_stored(orjson.loads(text or b"null"))


class Parked:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def sweep(self, shard: str, calls: int, lacking: Sequence[str] = ()) -> list[PendingReply]:
        """Expire the calls that have waited too long, and take the pending replies of up to `calls` due calls.

        No other worker is offered them for the length of a lease. Calls of the tools in `lacking` are left alone.
        """
        found, errors = await self.store.apply(f"{shard}marker", "sweep", calls, _EXPIRED, lacking)
        for error in errors:
            self.store.note_failure(failure_of(error.decode(errors="replace")))
        return [
            PendingReply(key.decode(), member.decode(), text.decode(), _decision(decision), bool(parked), bool(stepped))
            for key, member, text, decision, parked, stepped in found
        ]

    async def sent(self, reply: PendingReply) -> None:
        await self.store.apply(reply.key, "paid", reply.member)

    async def announcements(self) -> list[Announcement]:
        """Take at most one of each shard. Each is offered again, at growing intervals, until it is `announced`."""
        found = await self.store.on_every_shard("next_announcement")
        return [Announcement(*(part.decode() for part in parts)) for parts in found if parts]

    async def announced(self, announcement: Announcement) -> None:
        await self.store.apply(announcement.key, "announced", announcement.token)

    async def cancel(self, tenant: str, id: str, time: int) -> None:
        await self.store.apply(self.store.entry_key(tenant, id), "cancel_parked", time, _CANCELLED)

    async def decision(self, ticket: Ticket) -> Decision | None:
        text, _ = await self.store.apply(ticket.key, "inspect")
        entry = orjson.loads(text or "{}")
        return Decision.from_stored(entry.get("a")) if entry.get("f") == ticket.identity[0] else None
