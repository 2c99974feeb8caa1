"""Resumes decided calls. To the pipeline they are deliveries like any other, with a debt in place of an offset."""

import asyncio
import random
from contextlib import suppress

import structlog

from toolfleet.ledger.approvals import Parked, PendingReply
from toolfleet.ledger.store import LedgerDown
from toolfleet.settings import Settings
from toolfleet.worker.call.pipeline import Pipeline
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.intake.intake import Intake
from toolfleet.worker.waiting.parking import restore_record
from toolfleet.worker.waiting.webhook import Webhook
from toolfleet_contracts import jsontext
from toolfleet_contracts.decode import decode_request

log = structlog.get_logger()

_CALLS_A_SHARD = 10


class Sweep:
    def __init__(self, parked: Parked, pipeline: Pipeline, intake: Intake, settings: Settings) -> None:
        self._parked = parked
        self._pipeline = pipeline
        self._intake = intake
        self._webhook = settings.webhook_url and Webhook(settings.webhook_url, settings.webhook_secret or "")
        self._most_calls = settings.concurrency + 1000
        self._max_bytes = settings.max_open_bytes
        self._bytes = 0
        self._calls: set[tuple[str, str]] = set()
        self._cancellations: list[tuple[str, str, int]] = []
        self._shards: list[str] = []
        self._wake = asyncio.Event()

    def due(self, shards: list[str]) -> None:
        self._shards = random.sample(shards, len(shards))
        self._wake.set()

    def cancel(self, cancellations: list[tuple[str, str, int]]) -> None:
        """A parked call is in no worker, so every worker tells the ledger."""
        self._cancellations += cancellations
        self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as side_tasks:
            if self._webhook:
                side_tasks.create_task(self._webhook.run(self._parked))
            while await self._wake.wait() and not self._intake.partitions.closed:
                self._wake.clear()
                with suppress(LedgerDown):  # the next heartbeat wakes us again
                    await self._apply_cancellations()
                    await self._take_debts()

    async def _take_debts(self) -> None:
        while self._shards and len(self._calls) < self._most_calls and self._bytes < self._max_bytes:
            shard = self._shards.pop(0)
            debts = await self._parked.sweep(shard, _CALLS_A_SHARD)
            for debt in debts:
                self._take(debt)
            if len(debts) >= _CALLS_A_SHARD:
                self._shards.append(shard)

    async def _apply_cancellations(self) -> None:
        while batch := self._cancellations[:500]:
            await asyncio.gather(*(self._parked.cancel(*cancellation) for cancellation in batch))
            del self._cancellations[: len(batch)]

    def _take(self, debt: PendingReply) -> None:
        """What is not taken, or not paid, is offered again after a lease."""
        name = debt.key, debt.member
        if name in self._calls or self._intake.partitions.closed:
            return
        try:
            record = restore_record(debt.text)
            call = Delivery(record, decode_request(record.value, len(record.value or b""), jsontext.ANY_DEPTH))
        except ValueError as error:
            log.error("a parked request cannot be read", cause=str(error))
            return
        call.resumed = call.suspect = True
        call.decision = debt.decision
        self._calls.add(name)
        self._bytes += len(debt.text)
        self._intake.adopt(call, self._resume(call, debt))

    async def _resume(self, call: Delivery, debt: PendingReply) -> None:
        try:
            with suppress(Abandoned, LedgerDown):
                if await self._pipeline.serve(call):
                    await self._parked.paid(debt)
        finally:
            self._calls.discard((debt.key, debt.member))
            self._bytes -= len(debt.text)
