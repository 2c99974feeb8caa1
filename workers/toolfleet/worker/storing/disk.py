"""How much of the temporary folder the files of open calls take, and whose they are. No I/O."""

import asyncio
from collections import Counter


class Disk:
    """A tenant that already has files here must leave as much free as it would hold, so it cannot shut others out."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._held: Counter[str] = Counter()
        self._freed = asyncio.Event()

    async def take(self, tenant: str, size: int) -> None:
        while self.size - self.used - size < (self._held[tenant] and self._held[tenant] + size):
            self._freed.clear()
            await self._freed.wait()
        self.used += size
        self._held[tenant] += size

    def free(self, tenant: str, size: int) -> None:
        self.used -= size
        self._held -= Counter({tenant: size})
        self._freed.set()
