"""Reports to the console, now and then, the calls that have ended here and those that are open."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import count

from toolfleet.ledger.activity import OpenCall, StoredActivity
from toolfleet.ledger.failures import LedgerError
from toolfleet.telemetry.activity import Activity, Counts
from toolfleet.tools.define.tool import RESERVED_PREFIX
from toolfleet.worker.delivery import Delivery
from toolfleet_contracts.words import MAX_NAME_LENGTH

_SECONDS_APART = 2
_MOST_UNSENT = 150
_MOST_RUNNING = 1000
_MOST_WAITING = 200
_BRIEF_SECONDS = 1
_MESSAGE_CHARACTERS = 200


class ActivityReports:
    def __init__(self, worker: str, stored: StoredActivity, activity: Activity, calls: Iterable[Delivery]) -> None:
        self._worker = worker
        self._stored = stored
        self._activity = activity
        self._calls = calls
        self._numbers = count(1)
        self._unsent = deque[tuple[int, float, Counts]](maxlen=_MOST_UNSENT)
        self._had_open = False

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_SECONDS_APART)
                with suppress(LedgerError):
                    await self._send_counts()
                with suppress(LedgerError):
                    await self._send_open_calls()
        finally:
            with suppress(LedgerError, TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._send_counts()

    async def _send_counts(self) -> None:
        taken = self._activity.take()
        if counts := {name: calls for name, calls in taken.items() if not name[1].startswith(RESERVED_PREFIX)}:
            self._unsent.append((next(self._numbers), time.monotonic(), counts))
        while self._unsent and self._stored.store.up.is_set():
            number, taken_at, counts = self._unsent[0]
            await self._stored.add(self._worker, number, time.monotonic() - taken_at, counts)
            self._unsent.popleft()

    async def _send_open_calls(self) -> None:
        calls = open_calls(self._calls, time.time(), time.monotonic())
        if (calls or self._had_open) and self._stored.store.up.is_set():
            await self._stored.keep_open_calls(self._worker, calls)
            self._had_open = bool(calls)


def open_calls(deliveries: Iterable[Delivery], now: float, monotonic: float) -> list[OpenCall]:
    """The oldest open calls. One that has only just begun is left out: it would be over before anybody saw it."""
    running, waiting, sent_before = list[OpenCall](), list[OpenCall](), (now - _BRIEF_SECONDS) * 1000
    for delivery in deliveries:
        if (run := delivery.attempt) is not None and not run.result.done():
            if (seconds := monotonic - run.began) >= _BRIEF_SECONDS and len(running) < _MOST_RUNNING:
                running.append(_open_call(delivery, "running", int((now - seconds) * 1000)))
        elif len(waiting) < _MOST_WAITING and delivery.sent_at <= sent_before:
            waiting.append(_open_call(delivery, "held" if delivery.holding else "queued", delivery.sent_at))
    return [call for call in running + waiting if not call.tool.startswith(RESERVED_PREFIX)]


def _open_call(delivery: Delivery, state: str, since: int) -> OpenCall:
    request, progress = delivery.request, delivery.progress
    if progress and progress[2]:
        progress = progress[0], progress[1], progress[2][:_MESSAGE_CHARACTERS]
    user, session = (name and name[:MAX_NAME_LENGTH] for name in (request.user_id, request.session_id))
    return OpenCall(request.tenant, request.id, request.tool, state, since, user, session, progress)
