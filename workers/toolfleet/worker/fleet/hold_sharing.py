"""Keeps this worker's copy of the holds, and the one in Redis, up to date with each other."""

import asyncio
import time
from contextlib import suppress

from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerDown, LedgerError
from toolfleet.ledger.health import Pulse
from toolfleet.ledger.holds import Hold, StoredHolds
from toolfleet.worker.scheduling.hold_table import HoldTable

READ_SECONDS = 0.25
_READ_ALL_SECONDS = 5


class HoldSharing:
    """While Redis is down, a worker obeys the holds that it knows of. Any that it makes apply only to itself."""

    def __init__(self, stored: StoredHolds, table: HoldTable) -> None:
        self._stored = stored
        self._table = table
        self._unsent: dict[str, list[Hold]] = {}
        self._wake = asyncio.Event()
        self._changed_since = self._doubted = 0
        self._read_all_at = 0.0
        table.share = self._send_soon

    def note(self, pulse: Pulse) -> None:
        if pulse.doubted != self._doubted:
            self._doubted, self._read_all_at = pulse.doubted, 0

    async def first_read(self) -> None:
        """A worker that started without reading the holds could run a paused tool."""
        try:
            await self.read()
        except LedgerError as error:
            raise SetupError(f"cannot read the holds from Redis at {self._stored.store.address} ({error})") from None

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(READ_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            await self._send()
            if self._stored.store.up.is_set():
                try:
                    await self.read()
                except LedgerError as error:
                    self._stored.store.note_failure(error)

    async def read(self) -> None:
        """Read the holds that have changed. Now and then it reads all, and writes back what Redis has lost."""
        everything, table = time.monotonic() >= self._read_all_at, self._table
        self._changed_since, holds = await self._stored.read(None if everything else self._changed_since)
        for hold in holds:
            table.learn(hold)
        if everything:
            self._read_all_at = time.monotonic() + _READ_ALL_SECONDS
            table.forget_old()
            versions = {hold.name: hold.version for hold in holds}
            for name, ours in table.known.items():
                if ours.version > versions.get(name, -1):
                    self._send_soon(ours)

    def _send_soon(self, hold: Hold) -> None:
        self._unsent.setdefault(hold.name, []).append(hold)
        self._wake.set()

    async def _send(self) -> None:
        unsent, self._unsent = self._unsent, {}
        await asyncio.gather(*map(self._send_latest, unsent.values()))

    async def _send_latest(self, changes: list[Hold]) -> None:
        latest = max(changes, key=lambda hold: hold.version)
        try:
            if not self._stored.store.up.is_set():
                raise LedgerDown("Redis does not answer")
            latest = await self._stored.put(latest)
        except LedgerError:
            self._read_all_at = 0  # the next full reading sends it again
        for hold in changes:
            self._table.stored(hold, latest)
