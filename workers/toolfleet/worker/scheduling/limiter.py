"""Rates, concurrency and mutual exclusion across the fleet. A call that has none never comes here."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from toolfleet.ledger.failures import LedgerDown, LedgerError
from toolfleet.ledger.limits import InTheWay, Limit, Limits, Permits
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.scheduling.limit_queue import LimitQueue

_ASK_AT_LEAST_EVERY_SECONDS = 0.1  # or the ledger forgets this worker's place among those that wait
_REDIS_DOWN = Limit("ledger", "count", 0, waits=True, queue="ledger")


class Terms(NamedTuple):
    limits: Limits
    essential: bool = True
    """Whether to wait while Redis is down. Otherwise the limits are lifted meanwhile."""
    ahead_in: str = ""
    """A queue in which the call's check has waited. The call joins it at the front, not behind every other check."""


class Limiter:
    def __init__(self, permits: Permits, new_token: Callable[[], str], lease_seconds: float) -> None:
        self._permits = permits
        self._new_token = new_token
        self._lease_seconds = lease_seconds
        self._queues: dict[str, LimitQueue] = {}
        self._held: dict[str, Limits] = {}

    async def enter(
        self,
        delivery: Delivery,
        terms: Terms,
        take_slot: Callable[[], Awaitable[Outcome | None]],
        free_slot: Callable[[], None],
    ) -> str | Outcome:
        """Returns a permit holding a slot and every limit, or else the reason to give up. It waits with neither.

        The slot comes first: a permit that then waited for one would let starts bunch up beyond the rate.
        """
        token, queues, turned_back, blocker = self._new_token(), self._queues, False, None
        if queues:
            blocker = next((limit.queue for limit in terms.limits if limit.waits and limit.queue in queues), None)
        while (refusal := delivery.why_not_start()) is None:
            in_front = turned_back or blocker == terms.ahead_in
            queue = blocker and await self._await_turn(delivery, blocker, in_front=in_front)
            if blocker and not queue:
                continue
            in_the_way: InTheWay | None = None
            try:
                if refusal := await take_slot():
                    break
                try:
                    in_the_way = await self._acquire(token, terms)
                except BaseException:
                    free_slot()
                    raise
                if in_the_way is None:
                    return token
                free_slot()
                limit, seconds = in_the_way
                if not limit.waits:
                    return over_quota(math.ceil(seconds * 1000) if limit.kind == "rate" else 1000)
                self._ask_again(limit.queue, seconds)
            finally:
                if blocker and queue:
                    turned_back = in_the_way is not None and in_the_way[0].queue == blocker
                    queue.asked(delivery.request.tenant, delivery.request.priority, turned_back=turned_back)
                    if not turned_back:
                        self._advance(blocker, 2)  # two for one, so that a queue empties as fast as it may
            blocker = limit.queue
        return refusal

    async def _await_turn(self, delivery: Delivery, name: str, *, in_front: bool) -> LimitQueue | None:
        queue = self._queues.get(name) or self._ask_again(name, 0)
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        queue.join(delivery.request.tenant, turn, delivery.request.priority, in_front=in_front)
        return queue if await delivery.wait(delivery.seconds_left(), turn) else None

    async def _acquire(self, token: str, terms: Terms) -> InTheWay | None:
        try:
            if not self._permits.store.up.is_set():
                raise LedgerDown("Redis does not answer")
            in_the_way = await self._permits.acquire(token, terms.limits)
        except LedgerError as error:
            self._permits.store.note_failure(error)
            return (_REDIS_DOWN, _ASK_AT_LEAST_EVERY_SECONDS) if terms.essential else None
        if in_the_way is None and any(limit.kind == "count" for limit in terms.limits):
            self._held[token] = terms.limits
        return in_the_way

    def leave(self, permit: str, late: asyncio.Future[Any] | None) -> None:
        """A function that runs on after its timeout keeps its permit until `late` says that it has ended."""
        if late and not late.done():
            late.add_done_callback(lambda _: self.leave(permit, None))
        elif limits := self._held.pop(permit, None):
            self._permits.release(permit, limits)
            for limit in limits if self._queues else ():
                if limit.kind == "count":
                    self._advance(limit.queue, 1)

    def _advance(self, name: str, count: int) -> None:
        if queue := self._queues.get(name):
            queue.send_ahead(count)
            if queue.idle and queue.timer is None:
                del self._queues[name]

    def _ask_again(self, name: str, seconds: float) -> LimitQueue:
        def ask() -> None:
            queue.timer = None
            self._advance(name, 0 if queue.asking else 1)

        queue = self._queues.setdefault(name, LimitQueue())
        if queue.timer is None:
            queue.timer = asyncio.get_running_loop().call_later(min(seconds, _ASK_AT_LEAST_EVERY_SECONDS), ask)
        return queue

    def keep_queues_moving(self) -> None:
        for queue in self._queues.values():
            queue.send_another_tenant()

    async def renew(self) -> None:
        while True:
            await asyncio.sleep(self._lease_seconds / 4)
            self._permits.renew(self._held)


def over_quota(retry_after_ms: int, what: str = "its quota") -> Outcome:
    detail = f"this tenant is over {what}; try again later"
    return Outcome.refusal("rate_limited", detail, retryable=True, retry_after_ms=retry_after_ms)
