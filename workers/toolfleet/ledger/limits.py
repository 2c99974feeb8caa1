"""Limits that hold across the fleet."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from toolfleet.ledger.store import Store


class Limit(NamedTuple):
    name: str
    """A digest: no caller's text is ever part of a key."""
    kind: Literal["rate", "count"]
    size: float
    waits: bool
    """Over it a call waits. Otherwise it is refused."""
    line: str = ""
    """One owner's limits share a line, or all who wait would cross to the other each time that one gave way."""


class Permits:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._key = f"{store.shards[0]}marker"
        self._worker = secrets.token_urlsafe(6)

    async def acquire(self, token: str, limits: Sequence[Limit]) -> tuple[Limit, float] | None:
        """Take every limit or none. Returns the one in the way, and the seconds until it may not be."""
        result = await self.store.apply(self._key, "acquire", token, self._worker, [limit[:4] for limit in limits])
        return (limits[result[0] - 1], result[1] / 1000) if result else None

    def hold(self, token: str, limits: Sequence[Limit], *, keep: bool) -> asyncio.Future[Any]:
        """Renew places, or give them up. One that is neither lapses with the lease."""
        done = self.store.apply(self._key, "hold", token, [x.name for x in limits if x.kind == "count"], keep)
        done.add_done_callback(lambda _: done.cancelled() or done.exception())
        return done
