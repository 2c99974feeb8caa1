"""What the ledger knows of pools: which pool resumes each waiting call, and whether any tool has a secret."""

from typing import NamedTuple

from toolfleet.ledger.store import Store
from toolfleet_contracts import Request


class Waiting(NamedTuple):
    calls: int
    due: int
    """Those whose wait is over, and that need a worker."""


class PoolLedger:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def pass_waiting(self, request: Request, pool: str, *, unless_ended: bool) -> bool:
        """Have a resumed call offered again at once, to that pool. False if it needs no worker with its tool."""
        key = self.store.entry_key(request.tenant, request.id)
        return bool(await self.store.apply(key, "pass_waiting", request.tool, pool, unless_ended))

    async def waiting(self, pool: str) -> Waiting:
        return Waiting(*map(sum, zip(*await self.store.on_every_shard("count_waiting", pool), strict=True)))

    async def release(self, pool: str) -> int:
        """Give a pool's waiting calls to the default pool, and say how many there were."""
        total = 0
        while count := sum(await self.store.on_every_shard("release_waiting", pool)):
            total += count
        return total

    async def secrets_marked(self, *, seen: bool) -> bool:
        return bool(await self.store.apply(f"{self.store.shards[1]}secrets", "secrets_marked", seen))
