"""Finds the call that kills its workers, without blaming the calls that ran beside it.

A request that may have been started before gets a strike in Redis at each start, which is cleared at each end. So its
strikes count the workers that died while running it. Calls with one strike start a moment apart. A call with two runs
while no other call with a strike does. A call with three is set aside.
A rebalance can deliver a request again while it still runs, so the third strike counts only once its lease has lapsed.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.strikes import Strikes
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.call.decisions import KILLER
from toolfleet.worker.delivery import Delivery

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_ALONE, _GUILTY = 2, 3
_APART_SECONDS = 0.02
_LOOK_SECONDS = 0.25


class Quarantine:
    def __init__(self, ledger: Strikes, new_token: Callable[[], str], lease_seconds: float) -> None:
        self._ledger = ledger
        self._new_token = new_token
        self._lease_seconds = lease_seconds
        self._one_at_a_time = asyncio.Lock()
        self._struck: set[asyncio.Task[Any]] = set()

    async def watch(self, delivery: Delivery, step: str, run: Callable[[], Awaitable[T]]) -> T | Outcome:
        """Run one step of the app's code for a suspect delivery, or give a failure in its place."""
        record = delivery.record
        name = f"{record.topic}/{record.partition}/{record.offset}/{record.timestamp}/{step}"
        ledger = self._ledger
        while (strikes := await self._ask(ledger.add, name, self._new_token(), 0)) >= _GUILTY:
            if await self._ask(ledger.deaths, name) >= _GUILTY:
                return KILLER
            await delivery.wait(_LOOK_SECONDS)
        if not strikes:
            return await self._run(name, run)
        async with self._one_at_a_time:
            if strikes >= _ALONE and self._struck:
                await asyncio.wait(self._struck)
            await self._ask(ledger.add, name, token := self._new_token(), strikes)
            running = asyncio.create_task(self._run(name, run))
            self._struck.add(running)
            running.add_done_callback(self._struck.discard)
            await asyncio.wait([running], timeout=_APART_SECONDS)
            while strikes >= _ALONE and not running.done():
                await self._ask(ledger.renew, name, token)
                await asyncio.wait([running], timeout=self._lease_seconds / 4)
        return await running

    async def _run(self, name: str, run: Callable[[], Awaitable[T]]) -> T:
        try:
            return await run()
        finally:
            await self._ask(self._ledger.clear, name)

    async def _ask(self, operation: Callable[[*Ts], Awaitable[int]], *arguments: *Ts) -> int:
        # While Redis is down, reads still run, and their strikes are not counted.
        if self._ledger.store.up.is_set():
            with suppress(LedgerError):
                return await operation(*arguments)
        return 0
