"""Asks Sentinels which server is the primary."""

import asyncio
from collections import deque
from urllib.parse import urlsplit

from toolfleet.errors import SetupError
from toolfleet.ledger.server import FAILURES, Address, Server
from toolfleet.settings import Settings, named, split_address

_ASK_SECONDS = 1


class Sentinels:
    def __init__(self, settings: Settings, addresses: str) -> None:
        # Not `hostname`, which is lowercased.
        self._service = urlsplit(settings.redis).netloc.rpartition("@")[2].partition(":")[0]
        self._servers = deque(Server(settings, split_address(one), sentinel=True) for one in addresses.split(","))

    async def primary(self, *, explain: bool = False) -> Address | None:
        """None if no Sentinel names one. With `explain`, it raises a SetupError that says why."""
        failures: list[tuple[Server, Exception | None]] = []
        for _ in range(len(self._servers)):
            server = self._servers[0]  # the same one while it answers, since they differ during a failover
            try:
                async with asyncio.timeout(_ASK_SECONDS * (3 if explain else 1)):
                    found = await server.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
            except FAILURES as error:
                failures.append((server, error))
            else:
                if found:
                    return found[0].decode(), int(found[1])
                failures.append((server, None))
            self._servers.rotate(-1)
        if not explain:
            return None
        causes = [await self._cause(*failure) for failure in failures]
        raise min(causes, key=lambda cause: str(cause).startswith("cannot reach"))  # prefer one that was reached

    async def _cause(self, server: Server, error: Exception | None) -> SetupError:
        if error:
            return await server.refusal(error)
        return SetupError(
            f"Sentinel at {server.name} watches no primary named {self._service}; "
            f"make its name the host in {named('redis')}, as in redis://mymaster/0"
        )

    async def close(self) -> None:
        for server in self._servers:
            await server.close()
