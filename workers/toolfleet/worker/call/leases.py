"""Keeps this worker's claims alive, and sees that the ledger hears how each one ends."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from toolfleet.background import Background
from toolfleet.ledger.calls import Ledger, Ticket
from toolfleet.ledger.failures import LedgerDown, LedgerError
from toolfleet.retrying import until_it_works

T = TypeVar("T")

PAUSE_SECONDS = 0.25


class Leases:
    """`fail` is told of any error that a background task did not expect."""

    def __init__(self, ledger: Ledger, seconds: float, fail: Callable[[BaseException], None]) -> None:
        self.seconds = seconds
        self.held: dict[Ticket, str] = {}
        """The token that each is renewed under."""
        self.background = Background(fail)
        self._ledger = ledger

    async def renew(self) -> None:
        failed = False
        while True:
            await asyncio.sleep(min(self.seconds / 4, PAUSE_SECONDS) if failed else self.seconds / 4)
            await self._ledger.store.up.wait()
            renewals = [self._ledger.renew(ticket, token) for ticket, token in self.held.items()]
            results = await asyncio.gather(*renewals, return_exceptions=True)
            failed = any(isinstance(result, LedgerDown) for result in results)

    async def until_confirmed(self, operation: Callable[[], Awaitable[T]]) -> T:
        """Send an operation until Redis confirms it."""
        try:
            return await operation()
        except LedgerError as error:
            return await self.retry_after_failure(error, operation)

    async def retry_after_failure(self, first: LedgerError, operation: Callable[[], Awaitable[T]]) -> T:
        store = self._ledger.store

        async def again() -> T:
            await store.up.wait()
            return await operation()

        return await until_it_works(again, first, on=LedgerError, seconds=PAUSE_SECONDS, note=store.note_failure)
