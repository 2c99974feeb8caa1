"""Finds the call that kills its workers, without blaming the calls that ran beside it.

A request that may have been started before gets a strike in Redis at each start, cleared at each end. So strikes count
deaths. With one, calls start a moment apart. With two, alone among the struck. With three, not at all.
A rebalance can deliver a request again while it still runs, so the third counts only once its lease has lapsed.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.store import LedgerDown
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.delivery import Delivery

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_ALONE, _GUILTY = 2, 3
_APART_SECONDS = 0.02
_LOOK_SECONDS = 0.25
_KILLER = Outcome.failure("other", "workers died each time that they ran this call, so it was set aside")


class Quarantine:
    def __init__(self, ledger: Ledger, lease_seconds: float) -> None:
        self._ledger = ledger
        self._lease_seconds = lease_seconds
        self._line = asyncio.Lock()
        self._struck: set[asyncio.Task[Any]] = set()

    async def watch(self, call: Delivery, step: str, run: Callable[[], Awaitable[T]]) -> T | Outcome:
        """Run one step of the app's code, or give a failure in its place."""
        if not call.suspect:
            return await run()
        record = call.record
        name = f"{record.topic}/{record.partition}/{record.offset}/{record.timestamp}/{step}"
        ledger = self._ledger
        while (strikes := await self._ask(ledger.strike, name, ledger.new_token(), 0)) >= _GUILTY:
            if await self._ask(ledger.deaths, name) >= _GUILTY:
                call.dead_reason = "worker_killer"
                return _KILLER
            await call.wait(_LOOK_SECONDS)
        if not strikes:
            return await self._run(name, run)
        async with self._line:
            if strikes >= _ALONE and self._struck:
                await asyncio.wait(self._struck)
            await self._ask(ledger.strike, name, token := ledger.new_token(), strikes)
            running = asyncio.create_task(self._run(name, run))
            self._struck.add(running)
            running.add_done_callback(self._struck.discard)
            await asyncio.wait([running], timeout=_APART_SECONDS)
            while strikes >= _ALONE and not running.done():
                await self._ask(ledger.renew_strike, name, token)
                await asyncio.wait([running], timeout=self._lease_seconds / 4)
        return await running

    async def _run(self, name: str, run: Callable[[], Awaitable[T]]) -> T:
        try:
            return await run()
        finally:
            await self._ask(self._ledger.clear_strikes, name)

    async def _ask(self, operation: Callable[[*Ts], Awaitable[int]], *arguments: *Ts) -> int:
        # Reads go on without Redis, only unwatched.
        if self._ledger.store.up.is_set():
            with suppress(LedgerDown):
                return await operation(*arguments)
        return 0
