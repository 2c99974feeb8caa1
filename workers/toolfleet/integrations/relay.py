"""Hands a call's updates to a consumer that may be slow or fail, without holding up the call's reply."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog

from toolfleet.client.replies import Update
from toolfleet.tools.reports import DROPPED, REPORT_CHARACTERS

log = structlog.get_logger()

_LAST_UPDATE_SECONDS = 0.25


class Relay:
    """Updates that wait for the consumer are merged into one, which keeps the end of their output."""

    def __init__(self) -> None:
        self._unsent: Update | None = None
        self._wakers: set[asyncio.Event] = set()

    def put(self, update: Update) -> None:
        if self._unsent and (output := self._unsent.output):
            if len(output := output + update.output) > REPORT_CHARACTERS:
                output = DROPPED + output[-REPORT_CHARACTERS:]
            update = update.model_copy(update={"output": output})
        self._unsent = update
        for waker in self._wakers:
            waker.set()

    @asynccontextmanager
    async def to(self, consumer: Callable[[Update], Awaitable[object]]) -> AsyncIterator[None]:
        """Feeds the consumer during the block. The last update comes with the reply, so it gets a moment more."""
        waker, is_open = asyncio.Event(), True

        async def feed() -> None:
            while is_open or self._unsent:
                update, self._unsent = self._unsent, None
                if update is None:
                    await waker.wait()
                    waker.clear()
                    continue
                try:
                    await consumer(update)
                except Exception as error:
                    log.warning("an update was not passed on", id=update.id, cause=type(error).__name__)

        self._wakers.add(waker)
        feeding = asyncio.create_task(feed())
        try:
            yield
            is_open = False
            waker.set()
            await asyncio.wait([feeding], timeout=_LAST_UPDATE_SECONDS)
        finally:
            self._wakers.remove(waker)
            feeding.cancel()
