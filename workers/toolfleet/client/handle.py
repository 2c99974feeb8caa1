"""A call that was sent with `submit`."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable

from toolfleet.client.pending import Pending
from toolfleet.client.replies import Update
from toolfleet_contracts import CallStatus, Reply


class Handle:
    """It works while its client is open. After that, and in any other process, use `client.result(id)`."""

    def __init__(
        self,
        pending: Pending,
        timeout: float,
        status: Callable[[], Awaitable[CallStatus]],
        cancel: Callable[[], Awaitable[None]],
        no_reply: Callable[[float], Exception],
    ) -> None:
        self.tenant, self.id, self.request_id = pending.name
        self.sent = not pending.reply.done()
        """False if the client itself refused the request. Then only this handle has the `invalid_request` reply."""
        self._reply = pending.reply
        self._timeout = timeout
        self._status = status
        self._cancel = cancel
        self._no_reply = no_reply
        self._unread: deque[Update] = deque()
        self._changed = asyncio.Event()
        self._also_tell, pending.on_update = pending.on_update, self._receive
        pending.reply.add_done_callback(lambda _: self._changed.set())

    def __repr__(self) -> str:
        return f"Handle(tenant={self.tenant!r}, id={self.id!r})"

    async def result(self, *, timeout: float | None = None) -> Reply:
        """The final reply, also after a wait for approval. Raises NoReply after `timeout`; you may then ask again."""
        timeout = self._timeout if timeout is None else timeout
        try:
            async with asyncio.timeout(timeout):
                return await asyncio.shield(self._reply)
        except TimeoutError:
            raise self._no_reply(timeout) from None

    async def updates(self) -> AsyncGenerator[Update, None]:
        """Each update that has not been read yet, in order. It ends when the call does, however long that takes."""
        while self._unread or not self._reply.done():
            if self._unread:
                yield self._unread.popleft()
            else:
                self._changed.clear()
                await self._changed.wait()
        await self.result()  # raises if it was the client that ended, and not the call

    async def status(self) -> CallStatus:
        """As `client.status`, for this call and its user."""
        return await self._status()

    async def cancel(self) -> None:
        """As `client.cancel`."""
        await self._cancel()

    def close(self) -> None:
        """Stop listening for the reply, and free its memory. The call goes on, and its id still fetches it."""
        if not self._reply.done():
            self._reply.set_exception(TimeoutError())

    def _receive(self, update: Update) -> None:
        self._unread.append(update)
        self._changed.set()
        if self._also_tell:
            self._also_tell(update)
