"""Rates, concurrency and mutual exclusion across the fleet. A call that has none never comes here."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence

from toolfleet.ledger.limits import Limit, Permits
from toolfleet.ledger.store import LedgerDown
from toolfleet.policy.quotas import Quota
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.scheduling.limit_queue import LimitQueue
from toolfleet_contracts.identity import call_key, digest

_ASK_AT_LEAST_EVERY_SECONDS = 0.1  # or the ledger forgets this worker's place among those that wait
_REDIS_DOWN = Limit("ledger", "count", 0, waits=True, line="ledger")


def tenant_limits(tenant: str, quota: Quota) -> list[Limit]:
    return _limits(f"tenant {tenant}", quota.rate, quota.concurrency, waits=quota.over_limit == "wait")


def tool_limits(tool: Tool, tenant: str, keys: Sequence[str]) -> list[Limit]:
    exclusive = [Limit(name, "count", 1, waits=True, line=name) for name in (call_key(tenant, key) for key in keys)]
    return exclusive + _limits(f"tool {tool.name}", tool.rate, tool.concurrency, waits=True)


def _limits(owner: str, rate: float | None, concurrency: int | None, *, waits: bool) -> list[Limit]:
    limits = [Limit(digest(f"count {owner}"), "count", concurrency, waits, owner)] if concurrency else []
    return limits + ([Limit(digest(f"rate {owner}"), "rate", rate, waits, owner)] if rate else [])


class Limiter:
    def __init__(self, permits: Permits, new_token: Callable[[], str], lease_seconds: float) -> None:
        self._permits = permits
        self._new_token = new_token
        self._lease_seconds = lease_seconds
        self._lines: dict[str, LimitQueue] = {}
        self._held: dict[str, Sequence[Limit]] = {}
        self._outliving: set[asyncio.Future[Outcome]] = set()

    async def enter(
        self, call: Delivery, take_slot: Callable[[], Awaitable[Outcome | None]], free_slot: Callable[[], None]
    ) -> Outcome | None:
        """Returns None holding a slot and every limit, or else the reason to give up. It waits with neither.

        The slot comes first: a permit that then waited for one would let starts bunch up beyond the rate.
        """
        token = self._new_token()
        blocker = next((limit.line for limit in call.limits if limit.waits and limit.line in self._lines), None)
        turned_back = False
        while (refusal := call.why_not_start()) is None:
            line = blocker and await self._await_turn(call, blocker, turned_back=turned_back)
            if blocker and not line:
                continue
            in_the_way: tuple[Limit, float] | None = None
            try:
                if refusal := await take_slot():
                    break
                if (in_the_way := await self._acquire(call, token)) is None:
                    return None
                free_slot()
                limit, seconds = in_the_way
                if not limit.waits:
                    detail = "this tenant is over its quota; try again later"
                    wait_ms = math.ceil(seconds * 1000) if limit.kind == "rate" else 1000
                    return Outcome.refusal("rate_limited", detail, retryable=True, retry_after_ms=wait_ms)
                self._ask_again(limit.line, seconds)
            finally:
                if blocker and line:
                    turned_back = in_the_way is not None and in_the_way[0].line == blocker
                    line.asked(call.request.tenant, turned_back=turned_back)
                    if not turned_back:
                        self._advance(blocker, 2)  # two for one, so that a line empties as fast as it may
            blocker = limit.line
        return refusal

    async def _await_turn(self, call: Delivery, name: str, *, turned_back: bool) -> LimitQueue | None:
        line = self._lines.get(name) or self._ask_again(name, 0)
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        line.join(call.request.tenant, turn, turned_back=turned_back)
        return line if await call.wait(call.seconds_left(), turn) else None

    async def _acquire(self, call: Delivery, token: str) -> tuple[Limit, float] | None:
        try:
            if not self._permits.store.up.is_set():
                raise LedgerDown("Redis does not answer")
            in_the_way = await self._permits.acquire(token, call.limits)
        except LedgerDown as error:
            self._permits.store.note_failure(error)
            # A tenant's quota is not worth an outage of its reads. A fragile backend and an exclusion are.
            if call.needs_ledger or (call.tool and call.tool.limited):
                return _REDIS_DOWN, _ASK_AT_LEAST_EVERY_SECONDS
            return None
        if in_the_way is None and any(limit.kind == "count" for limit in call.limits):
            self._held[token], call.permit = call.limits, token
        return in_the_way

    def leave(self, call: Delivery) -> None:
        token, call.permit = call.permit, ""
        late = call.attempt and call.attempt.late
        # A handler that outlived its timeout still counts, but once: a later permit may have started nothing.
        if late and not late.done() and late not in self._outliving:
            self._outliving.add(late)
            late.add_done_callback(self._outliving.discard)
            late.add_done_callback(lambda _: self._release(token))
        else:
            self._release(token)

    def _release(self, token: str) -> None:
        if limits := self._held.pop(token, None):
            self._permits.hold(token, limits, keep=False)
            for limit in limits:
                if limit.kind == "count":
                    self._advance(limit.line, 1)

    def _advance(self, name: str, count: int) -> None:
        if line := self._lines.get(name):
            line.send_ahead(count)
            if line.idle and line.timer is None:
                del self._lines[name]

    def _ask_again(self, name: str, seconds: float) -> LimitQueue:
        def ask() -> None:
            line.timer = None
            self._advance(name, 0 if line.asking else 1)

        line = self._lines.setdefault(name, LimitQueue())
        if line.timer is None:
            line.timer = asyncio.get_running_loop().call_later(min(seconds, _ASK_AT_LEAST_EVERY_SECONDS), ask)
        return line

    async def keep_lines_moving(self) -> None:
        while True:
            await asyncio.sleep(_ASK_AT_LEAST_EVERY_SECONDS)
            for line in self._lines.values():
                line.send_another_tenant()

    async def renew(self) -> None:
        while True:
            await asyncio.sleep(self._lease_seconds / 4)
            for token, limits in self._held.items():
                self._permits.hold(token, limits, keep=True)
