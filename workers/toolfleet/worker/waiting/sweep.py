"""Resumes calls whose wait is over. They are deliveries like any other, with a pending reply in place of an offset."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress

from toolfleet.ledger.approvals import Parked, PendingReply
from toolfleet.ledger.failures import LedgerError, NotYet, UnreadableEntry
from toolfleet.ledger.store import shard_of
from toolfleet.settings import Settings
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.intake.intake import Intake
from toolfleet.worker.waiting.parking import Parking
from toolfleet.worker.waiting.records import restore_record
from toolfleet.worker.waiting.webhook import Webhook
from toolfleet_contracts.decode import decode_accepted

_CALLS_A_SHARD = 10
_SOON_SECONDS = 1  # a longer wait is left to the heartbeat, and so costs no worker a timer


class Sweep:
    def __init__(
        self,
        parked: Parked,
        parking: Parking,
        handle: Callable[[Delivery], Awaitable[bool]],
        lacking: Callable[[], list[str]],
        intake: Intake,
        settings: Settings,
    ) -> None:
        self._parked = parked
        self._parking = parking
        self._handle = handle
        self._lacking = lacking
        self._intake = intake
        self._webhook = settings.webhook_url and Webhook(settings.webhook_url, settings.webhook_secret or "")
        self._most_calls = settings.concurrency + 1000
        self._max_bytes = settings.max_open_bytes
        self._bytes = 0
        self._calls: dict[tuple[str, str], PendingReply | None] = {}  # each with any newer offer of itself
        self._cancellations: list[tuple[str, str, int]] = []
        self._shards: list[str] = []
        self._wake = asyncio.Event()

    def due(self, shards: list[str]) -> None:
        self._shards = random.sample(shards, len(shards))
        self._wake.set()

    def due_in(self, key: str, seconds: float) -> None:
        """Sweep a call's shard without waiting for the heartbeat."""
        if seconds < _SOON_SECONDS:
            asyncio.get_running_loop().call_later(seconds and seconds + 0.002, self._add, shard_of(key))

    def _add(self, shard: str) -> None:
        if shard not in self._shards:
            self._shards.append(shard)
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
                with suppress(LedgerError):  # the next heartbeat wakes us again
                    await self._apply_cancellations()
                    await self._take_pending()

    async def _take_pending(self) -> None:
        while self._shards and len(self._calls) < self._most_calls and self._bytes < self._max_bytes:
            shard = self._shards.pop(0)
            replies = await self._parked.sweep(shard, _CALLS_A_SHARD, self._lacking())
            for reply in replies:
                self._take(reply)
            if len(replies) >= _CALLS_A_SHARD:
                self._shards.append(shard)

    async def _apply_cancellations(self) -> None:
        """A cancellation for a shard that is being repaired waits, without holding up those for other shards."""
        put_off = []
        try:
            while batch := self._cancellations[:500]:
                results = await asyncio.gather(*(self._parked.cancel(*one) for one in batch), return_exceptions=True)
                for cancellation, result in zip(batch, results, strict=True):
                    if isinstance(result, NotYet):
                        put_off.append(cancellation)
                    elif isinstance(result, UnreadableEntry):  # a worker that can read it has the cancellation too
                        self._parked.store.note_failure(result)
                    elif isinstance(result, BaseException):
                        raise result
                del self._cancellations[: len(batch)]
        finally:
            self._cancellations += put_off

    def _take(self, reply: PendingReply) -> None:
        """If this worker does not take the reply, or does not send it, the ledger offers it again after a lease."""
        name = reply.key, reply.member
        if self._intake.partitions.closed:
            return
        if name in self._calls:
            self._calls[name] = reply
            return
        try:
            record = restore_record(reply.text)
            request = decode_accepted(record.value)
        except (ValueError, LookupError, TypeError) as error:
            self._parked.store.note_failure(UnreadableEntry(f"a parked request cannot be read: {error}"))
            return
        delivery = Delivery(
            record, request, suspect=True, resumed=True, decision=reply.decision, under_way=reply.under_way
        )
        if reply.under_way:
            delivery.keep()
        self._calls[name] = None
        self._bytes += len(reply.text)
        self._intake.adopt(delivery, self._resume(delivery, reply))

    async def _resume(self, delivery: Delivery, reply: PendingReply) -> None:
        waits_again = False
        try:
            if not reply.still_parked:
                await self._parking.give_up_place(delivery.request.tenant, reply.key)
            with suppress(Abandoned, LedgerError):
                if await self._handle(delivery):
                    await self._parked.sent(reply)
                else:
                    waits_again = True
        finally:
            offer = self._calls.pop((reply.key, reply.member))
            self._bytes -= len(reply.text)
        if waits_again and offer:  # its next step came due before this delivery had ended
            self._take(offer)
