"""Keeps this worker's claims alive, and sees that the ledger hears how each one ends."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from toolfleet.ledger.calls import Ledger, Response, Ticket
from toolfleet.ledger.failures import LedgerDown, LedgerError
from toolfleet.retrying import until_it_works

PAUSE_SECONDS = 0.25


class Leases:
    """`fail` is told of any error that a background task did not expect."""

    def __init__(self, ledger: Ledger, seconds: float, fail: Callable[[BaseException], None]) -> None:
        self.seconds = seconds
        self.held: dict[Ticket, str] = {}
        """The token that each is renewed under."""
        self.background: set[asyncio.Task[None]] = set()
        self._ledger = ledger
        self._fail = fail

    async def renew(self) -> None:
        failed = False
        while True:
            await asyncio.sleep(min(self.seconds / 4, PAUSE_SECONDS) if failed else self.seconds / 4)
            await self._ledger.store.up.wait()
            renewals = [self._ledger.renew(ticket, token) for ticket, token in self.held.items()]
            results = await asyncio.gather(*renewals, return_exceptions=True)
            failed = any(isinstance(result, LedgerDown) for result in results)

    async def until_confirmed(self, operation: Callable[[], Awaitable[Response]]) -> Response:
        """Send an operation until Redis confirms it."""
        try:
            return await operation()
        except LedgerError as error:
            return await self.retry_after_failure(error, operation)

    async def retry_after_failure(self, first: LedgerError, operation: Callable[[], Awaitable[Response]]) -> Response:
        store = self._ledger.store

        async def again() -> Response:
            await store.up.wait()
            return await operation()

        return await until_it_works(again, first, on=LedgerError, seconds=PAUSE_SECONDS, note=store.note_failure)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self.background.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self.background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)
