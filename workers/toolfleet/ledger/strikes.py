"""What the ledger keeps in order to find calls that kill their workers."""

from toolfleet.ledger.store import Store
from toolfleet_contracts.identity import digest


class Strikes:
    """`step` names one piece of the user's code, a hook or the handler, as run for one record."""

    def __init__(self, store: Store) -> None:
        self.store = store

    async def add(self, step: str, token: str, known: int) -> int:
        """The strikes so far. One is added only if there are no more than `known`."""
        return await self._apply("strikes", step, "strike", token, known)

    async def renew(self, step: str, token: str) -> int:
        return await self._apply("strikes", step, "renew_strike", token)

    async def deaths(self, step: str) -> int:
        return await self._apply("strikes", step, "deaths")

    async def clear(self, step: str) -> int:
        return await self._apply("strikes", step, "clear_strikes")

    async def raise_mark(self, topic: str, partition: int, offset: int) -> int | None:
        """Say that records below `offset` may get started. Returns what was said before, if anything."""
        before = await self._apply("started", f"{topic}/{partition}", "raise_mark", str(offset))
        return None if before < 0 else before

    async def _apply(self, kind: str, name: str, *operation: object) -> int:
        return int(await self.store.apply(self.store.key(kind, digest(name)), *operation))
