"""What an approver asks of the ledger: the calls that wait for a person, and a decision on one."""

from collections.abc import AsyncGenerator, Collection, Sequence
from typing import Any, NamedTuple

from toolfleet.ledger.approvals import Decision
from toolfleet.ledger.confirming import confirmed, confirmed_one
from toolfleet.ledger.store import Store

_ASKS_AT_ONCE = 100


class Parking(NamedTuple):
    """What an approver is shown, as JSON, and when the wait began and ends."""

    ask: bytes
    since: int
    ends: int


class Queued(NamedTuple):
    """A call that waits for a person, in brief."""

    since: int
    key: str
    tenant: str
    tool: str
    level: int

    @property
    def place(self) -> str:
        """Sorts oldest first, and stays the same while others are decided."""
        return _place(self.since, self.key)


def _place(since: int, key: str) -> str:
    return f"{since:015}.{key[-12:]}"


class ApprovalQueue:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def _on_call(self, tenant: str, id: str, *operation: object) -> Any:
        return await confirmed_one(self._store, self._store.entry_key(tenant, id), *operation)

    async def parking(self, tenant: str, id: str) -> Parking | None:
        found = await self._on_call(tenant, id, "inspect_parked")
        return Parking(*found) if found else None

    async def queue(self, tenants: Collection[str] | None) -> list[Queued]:
        """The calls that can be decided, oldest first."""
        wanted, queue = tenants is not None and list(tenants), []
        for shard in self._store.shards:  # one at a time, so that workers' claims get in between
            parked = await confirmed_one(self._store, f"{shard}marker", "list_parked", wanted)
            for since, key, tenant, tool, level in parked:
                queue.append(Queued(since, key.decode(), tenant.decode(), tool.decode(), level))
        return sorted(queue, key=lambda queued: queued.place)

    def place(self, tenant: str, id: str, since: int) -> str:
        """Where a call that began to wait then is, or was, in the queue."""
        return _place(since, self._store.entry_key(tenant, id))

    async def parkings(self, queue: Sequence[Queued]) -> AsyncGenerator[tuple[Queued, Parking]]:
        """What an approver is shown of each. Those that have been decided meanwhile are left out."""
        for start in range(0, len(queue), _ASKS_AT_ONCE):
            some = queue[start : start + _ASKS_AT_ONCE]
            asks = await confirmed(self._store, (self._store.apply(one.key, "inspect_parked") for one in some))
            for queued, found in zip(some, asks, strict=True):
                if found:
                    yield queued, Parking(*found)

    async def take_turn(self, tenant: str, id: str, token: str, decider: str) -> str:
        """`recorded` if it is this decider's turn, `wait` if it is another's, `stale` if the parking is over."""
        verdict = await self._on_call(tenant, id, "take_turn", token, decider)
        return str(verdict[0].decode())

    async def decide(self, tenant: str, id: str, token: str, decider: str, decision: Decision, denial: bytes) -> bool:
        """Settle the parking that `token` names. False if the call has moved on, or the level is too low."""
        said = decision.level, decision.by, decision.note or False, denial.decode()
        verdict = await self._on_call(tenant, id, "decide", token, decider, *said)
        return bool(verdict[0] == b"recorded")
