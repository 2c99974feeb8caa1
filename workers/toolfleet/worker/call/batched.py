"""Takes ordinary calls through the pipeline's steps together, which costs less than a task for each.

No rule lives here. A call that must wait for anything of its own, or meets anything but the plain yes of each step,
goes on alone in the pipeline from the step that it has reached.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from toolfleet.broker.writer import Ack
from toolfleet.ledger.calls import RECORDED, Ledger, Response, Ticket
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.effects import Effects
from toolfleet.worker.call.pipeline import Pipeline, log_as
from toolfleet.worker.call.screening import Screening
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.intake.open_calls import OpenCalls
from toolfleet.worker.output.outbox import Outbox


@dataclass(slots=True)
class _Item:
    """A call, and what its steps have yielded so far. Only an effectful one gets a ticket."""

    call: Delivery
    effectful: bool = False
    tool: Tool = field(init=False)
    ticket: Ticket = field(init=False)
    number: int = 1
    outcome: Outcome = field(init=False)


class _Step:
    """Calls that wait for the same acknowledgements, or for none in the same tick, take the step in one task.

    So a Kafka partition that is stuck holds up only the calls that wrote to it.
    """

    def __init__(self, take: Callable[..., Awaitable[None]], unfinished: OpenCalls) -> None:
        self._take = take
        self._unfinished = unfinished
        self._batches: dict[tuple[Ack, ...], list[_Item]] = {}

    def put(self, item: _Item, *acks: Ack) -> None:
        if (batch := self._batches.get(acks)) is None:
            batch = self._batches[acks] = []
            self._unfinished.spawn(self._run(acks), Context())
        batch.append(item)

    async def _run(self, acks: tuple[Ack, ...]) -> None:
        for ack in acks:
            await ack
        await self._take(self._batches.pop(acks), *acks)


class BatchedPath:
    def __init__(
        self,
        pipeline: Pipeline,
        screening: Screening,
        attempts: Attempts,
        effects: Effects,
        ledger: Ledger,
        outbox: Outbox,
        unfinished: OpenCalls,
    ) -> None:
        self._pipeline = pipeline
        self._screening = screening
        self._attempts = attempts
        self._effects = effects
        self._ledger = ledger
        self._outbox = outbox
        self._unfinished = unfinished
        self._to_enter = _Step(self._enter_proposed, unfinished)
        self._to_claim = _Step(self._claim, unfinished)
        self._to_read = _Step(self._read, unfinished)
        self._to_record = _Step(self._record, unfinished)
        self._to_answer = _Step(self._answer_reads, unfinished)
        self._to_finish = _Step(self._finish, unfinished)

    def start(self, calls: list[Delivery]) -> None:
        # One short step for all, then the next: the processor's caches hold a step's code, and not the whole path's.
        writes = []
        for item in self._each(self._screen, list(map(_Item, calls))):
            if item.effectful:
                writes.append(item)
            else:
                self._enter(item)
        self._each(self._propose, self._each(self._issue_ticket, writes))

    def _each(self, step: Callable[[_Item], bool], items: list[_Item]) -> list[_Item]:
        """Those that go on together. The step may run an app's code, so it runs in each call's own context."""
        kept = []
        for item in items:
            try:
                if item.call.scope.run(step, item):
                    kept.append(item)
            except Exception as error:
                if hasattr(item, "ticket"):
                    self._effects.stop_renewing(item.ticket)
                self._leave(item, _raising(error))
        return kept

    def _leave(self, item: _Item, rest: Awaitable[Outcome]) -> bool:
        self._unfinished.see_through(item.call, self._pipeline.conclude(item.call, rest))
        return False

    def _leave_unclaimed(self, item: _Item) -> bool:
        if item.effectful:
            return self._leave(item, self._effects.see_through(item.call, item.ticket))
        return self._leave(item, self._attempts.read(item.call))

    def _screen(self, item: _Item) -> bool:
        call = item.call
        if self._pipeline.traced or not (tool := self._screening.plain_tool(call)) or not self._outbox.route(call):
            self._unfinished.see_through(call, self._pipeline.serve(call))
            return False
        log_as(call)
        self._outbox.redact(call)
        refusal = self._screening.refusal_at_once(call, tool)
        if refusal or call.needs or not self._attempts.needs_only_a_slot(call, tool):
            return self._leave(item, self._pipeline.after_screening(call, refusal))
        item.tool, item.effectful = tool, call.needs_ledger
        return True

    def _issue_ticket(self, item: _Item) -> bool:
        item.ticket = self._effects.ticket(item.call)
        return True

    def _propose(self, item: _Item) -> bool:
        self._to_enter.put(item, self._outbox.send_proposal(item.call))
        return True

    async def _enter_proposed(self, items: list[_Item], proposed: Ack) -> None:
        for item in items:
            if proposed.result():
                self._leave(item, self._effects.settle(item.call, None))
            elif self._ledger.store.up.is_set():
                self._enter(item)
            else:
                self._leave_unclaimed(item)

    def _enter(self, item: _Item) -> None:
        if item.call.interrupted:
            self._leave_unclaimed(item)
        elif (granted := self._attempts.ask_for_slot(item.call)) is None:
            self._entered(item)
        else:
            granted.add_done_callback(partial(self._waited, item))

    def _waited(self, item: _Item, granted: asyncio.Future[bool]) -> None:
        if granted.result():
            self._entered(item)
        else:
            self._leave_unclaimed(item)

    def _entered(self, item: _Item) -> None:
        (self._to_claim if item.effectful else self._to_read).put(item)

    async def _claim(self, items: list[_Item]) -> None:
        asked_at, claimed = time.monotonic(), []
        results = await self._ledger.claim_all([item.ticket for item in items])
        for item, result in zip(items, results, strict=True):
            if self._effects.may_start(item.call, item.ticket, result, asked_at):
                assert type(result) is int
                item.number = result
                claimed.append(item)
            else:
                reached = (None, result) if isinstance(result, Response) else None
                self._leave(item, self._effects.see_through(item.call, item.ticket, reached=reached))
        self._each(self._run, claimed)

    async def _read(self, items: list[_Item]) -> None:
        self._each(self._run, items)

    def _run(self, item: _Item) -> bool:
        call = item.call
        if call.interrupted:
            if item.effectful:  # with its slot and its claim, which must be recorded or handed over
                return self._leave(item, self._effects.see_through(call, item.ticket, reached=item.number))
            self._attempts.leave(call)
            return self._leave_unclaimed(item)
        try:
            self._attempts.start(call, item.tool, item.number).add_done_callback(partial(self._ran, item))
        except Exception:
            self._attempts.leave(call)
            raise
        return True

    def _ran(self, item: _Item, ended: asyncio.Future[Outcome]) -> None:
        self._attempts.leave(item.call)
        item.outcome = ended.result()
        (self._to_record if item.effectful else self._to_answer).put(item)

    def _succeeded(self, item: _Item) -> bool:
        call = item.call
        outcome = item.outcome = self._attempts.ended(call, item.tool, item.outcome)
        if outcome.status == "success":
            return True
        if item.effectful:
            return self._leave(item, self._effects.see_through(call, item.ticket, reached=outcome))
        return self._leave(item, self._attempts.read(call, outcome))

    async def _record(self, items: list[_Item]) -> None:
        items = self._each(self._succeeded, items)
        verdicts: Sequence[object] = [None] * len(items)
        with suppress(Exception):  # each then tries alone, and only the call that is to blame meets it again
            verdicts = await self._ledger.record_all([(item.ticket, item.outcome) for item in items])
        for item, verdict in zip(items, verdicts, strict=True):
            if verdict is RECORDED:
                self._effects.stop_renewing(item.ticket)
                self._answer(item)
            else:  # recording is safe to send twice
                self._leave(item, self._effects.see_through(item.call, item.ticket, reached=item.outcome))

    async def _answer_reads(self, items: list[_Item]) -> None:
        for item in self._each(self._succeeded, items):
            self._answer(item)

    def _answer(self, item: _Item) -> None:
        try:
            self._to_finish.put(item, *self._outbox.send_answer(item.call, item.outcome))
        except Exception as error:  # it stops the worker, once the others have been answered
            self._unfinished.see_through(item.call, _raising(error))

    async def _finish(self, items: list[_Item], replied: Ack, audited: Ack) -> None:
        rejected = replied.result() or audited.result()
        for item in items:
            if rejected:
                self._unfinished.see_through(item.call, self._outbox.confirm(item.call, item.outcome, replied, audited))
            else:
                self._outbox.count(item.call, item.outcome)
                self._unfinished.finish(item.call)


async def _raising(error: Exception) -> NoReturn:
    raise error
