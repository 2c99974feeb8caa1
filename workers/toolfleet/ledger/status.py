"""What a caller may learn of a call by its id, and the latest update of one that runs."""

from typing import NamedTuple

from toolfleet.ledger.store import Store
from toolfleet_contracts import Request
from toolfleet_contracts.identity import user_digest


class Found(NamedTuple):
    """What an entry does not hold is empty."""

    state: str
    tool: str
    outcome: bytes
    why_unknown: str
    update: bytes
    auth_url: str


class Statuses:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def find(self, tenant: str, id: str, user_id: str | None) -> Found | None:
        """None unless the call is known to be this user's."""
        if not (found := await self._store.apply(self._store.entry_key(tenant, id), "status", user_digest(user_id))):
            return None
        state, tool, outcome, why, update, auth_url = found
        return Found(state.decode(), tool.decode(), outcome, why.decode(), update, auth_url.decode())

    def keep_update(self, request: Request, attempt: int, update: bytes, seconds: float) -> None:
        """Keep it for as long as the attempt may run. Nothing waits for it, and if Redis is down it is lost."""
        if self.reachable:
            operation = "keep_update", user_digest(request.user_id), attempt, update.decode(), seconds * 1000
            self._store.queue(self._store.entry_key(request.tenant, request.id), operation)

    @property
    def reachable(self) -> bool:
        return self._store.up.is_set()
