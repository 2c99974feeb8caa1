"""Keeps a call waiting while its tool is held, and learns from its attempts when to hold the tool."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable

from toolfleet.ledger.holds import EVERYBODY
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runs import Run
from toolfleet.worker.delivery import Delivery, ScreenAgain, SetAside
from toolfleet.worker.scheduling.breaker import Breaker
from toolfleet.worker.scheduling.hold_queue import HoldQueue
from toolfleet.worker.scheduling.hold_table import HoldTable
from toolfleet.worker.values import Call

_WHY = {
    "paused": "an operator has paused this tool",
    "retry_after": "this tool's backend has asked for a wait",
    "breaker": "this tool's backend keeps failing",
}
_TRY_AGAIN_SECONDS = 10  # where nobody knows when the hold will end


class Holds:
    def __init__(self, retention_seconds: float) -> None:
        self.table = HoldTable()
        self.table.breaker_closed = lambda tool, tenant: self._breakers[tool].closed(tenant, time.monotonic())
        self.begins_waiting: Callable[[Delivery, tuple[str, str]], bool] = lambda _delivery, _holder: True
        """False if the worker has no room for one more held call."""
        self.ends_waiting: Callable[[Delivery], None] = lambda _: None
        # A request that is older than the ledger remembers could only be told that its outcome is unknown.
        self._oldest = retention_seconds / 2
        self._breakers: defaultdict[str, Breaker] = defaultdict(Breaker)

    def stop(self, call: Call) -> bool:
        """Whether the call must `wait` before it starts."""
        if (tool := call.tool) is None:
            return False
        if tool.breaker:
            for tenant in self._breakers[tool.name].overdue(time.monotonic(), tool.timeout):
                self.table.open_breaker(tool.name, tenant)
        return tool.name in self.table.queues and self._next_queue(tool, call.delivery) is not None

    async def wait(self, call: Call) -> Outcome | None:
        """Returns None when the call may take its turn, or else the reason to give up."""
        tool, delivery, was_paused = call.tool, call.delivery, False
        assert tool is not None
        try:
            while not (refusal := delivery.why_not_start()) and (queue := self._next_queue(tool, delivery)):
                if queue.take():
                    delivery.held().passed[queue] = queue.closings
                    continue
                if (patience := self._patience(tool, delivery, queue)) <= 0:
                    return _held_too_long(queue)
                if not self.begins_waiting(delivery, (queue.tool, queue.tenant)):
                    raise SetAside
                if queue.reason == "paused":
                    was_paused, delivery.held().since = True, math.inf  # which does not count towards `max_wait`
                await self._wait_in(queue, delivery, min(patience, delivery.seconds_left()))
        finally:
            self.ends_waiting(delivery)
        if was_paused and not refusal and delivery.attempt is None:
            raise ScreenAgain
        return refusal

    async def _wait_in(self, queue: HoldQueue, delivery: Delivery, seconds: float) -> None:
        if queue.tenant != EVERYBODY:  # it may be kept here for long, so another call must probe for everybody
            self.leave(delivery)
        tenant, waiter, first = delivery.request.tenant, delivery.wait(seconds), queue.is_empty
        queue.join(tenant, waiter, delivery.request.priority)
        try:
            if first and queue.holds:
                self.table.review(queue)  # a probe may be due
            closings = queue.closings
            if await waiter:
                delivery.held().passed[queue] = closings
                if queue.prober is waiter:
                    queue.prober = delivery
        except asyncio.CancelledError:
            if queue.prober is waiter:
                queue.prober = None
            raise
        finally:
            queue.leave(tenant, waiter, delivery.request.priority)

    def _next_queue(self, tool: Tool, delivery: Delivery) -> HoldQueue | None:
        passed = delivery.holding.passed if delivery.holding else {}
        queues = self.table.queues_for(tool.name, delivery.request.tenant)
        return next((queue for queue in queues if passed.get(queue) != queue.closings), None)

    def _patience(self, tool: Tool, delivery: Delivery, queue: HoldQueue) -> float:
        """For how many more seconds the call may wait here. 0 if the hold is known to last longer than that."""
        if not queue.holds:
            return math.inf
        now, holding = time.time(), delivery.held()
        sent_at = holding.first_met if delivery.resumed else min(delivery.sent_at / 1000, now)
        ends = sent_at + self._oldest
        if queue.reason == "paused":
            return ends - now
        # Counted from when the hold met the request, which may have been in Kafka or in another worker.
        holding.since = min(holding.since, now, max(sent_at, queue.holds[queue.reason].since))
        ends = min(ends, holding.since + tool.max_wait)
        if queue.reason == "retry_after" and queue.holds["retry_after"].until > min(
            ends, now + delivery.seconds_left()
        ):
            return 0
        return ends - now

    def began(self, tool: Tool, delivery: Delivery, run: Run[Outcome]) -> None:
        """For a tool that has a breaker."""
        self._breakers[tool.name].began(run, delivery.request.tenant)

    def ended(self, tool: Tool, delivery: Delivery, outcome: Outcome) -> bool:
        """Take note of an attempt's outcome. True if it asks for a wait that the call can afford."""
        if tool.breaker and delivery.attempt is not None:
            self._judge(tool, delivery, delivery.attempt, outcome)
        if delivery.holding:
            self.leave(delivery)
        if outcome.retry_after is None:
            return False
        whose = EVERYBODY if outcome.shared else delivery.request.tenant
        self.table.retry_after(tool.name, whose, outcome.retry_after)
        queue = self.table.queues.get(tool.name, {}).get(whose)
        return queue is None or self._patience(tool, delivery, queue) > 0

    def _judge(self, tool: Tool, delivery: Delivery, run: Run[Outcome], outcome: Outcome) -> None:
        breaker, tenant = self._breakers[tool.name], delivery.request.tenant
        overdue, succeeded = not breaker.ended(run), outcome.status == "success" or outcome.pause is not None
        # The next probe follows at once only if this one has cost nothing, or probes could use up the held calls.
        failed = outcome.backend_failed or outcome.unexpected or outcome.transient or outcome.status == "unknown"
        for queue in self.table.queues_for(tool.name, tenant):
            if succeeded and (overdue or queue.prober is delivery):  # an overdue attempt may have opened it
                self.table.close_breaker(queue)
            elif failed and queue.prober is delivery:
                self.table.probe_again(queue, failed=True)
        if succeeded:
            breaker.succeeded(tenant, run.began)
        elif outcome.backend_failed and not overdue:
            for whose in breaker.failed(tenant, run.began):
                self.table.open_breaker(tool.name, whose)

    def leave(self, delivery: Delivery) -> None:
        """The call must pass every queue again, and is no longer a probe."""
        if delivery.holding and delivery.holding.passed:
            passed, delivery.holding.passed = delivery.holding.passed, {}
            for queue in passed:
                if isinstance(queue, HoldQueue) and queue.prober is delivery:
                    self.table.probe_again(queue, failed=False)


def _held_too_long(queue: HoldQueue) -> Outcome:
    known = queue.holds.get("retry_after")
    seconds = max(known.until - time.time(), 0) if known else _TRY_AGAIN_SECONDS
    detail = f"the call did not run, since {_WHY[queue.reason]}; try again later"
    kind, after_ms = "other" if queue.reason == "paused" else "backend", math.ceil(seconds * 1000)
    return Outcome.of_error("failure", "failed", detail, kind=kind, retryable=True, retry_after_ms=after_ms)
