"""A request that waits for its replies."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import structlog

from toolfleet.broker.writer import Ack
from toolfleet.client.replies import Update, of_user
from toolfleet_contracts import Reply

log = structlog.get_logger()

QUIET_SECONDS = 1.0
"""How long a call must stay `waiting` before the caller is told. An agent pauses its whole run on that reply."""


@dataclass(slots=True, eq=False)
class Pending:
    name: tuple[str, str, str]
    """Its tenant, id and request_id."""
    reply: asyncio.Future[Reply]
    value: bytes = b""
    sent: Ack | None = None
    interim: Reply | None = None
    any_partition: bool = False
    """It goes to any partition, and not to its tenant's."""
    wait_for_approval: bool = False
    return_waiting: bool = False
    on_update: Callable[[Update], object] | None = None
    user_id: str | None = None
    span: Any = None
    _last_update: tuple[int, int] = (0, 0)
    _waiting: Reply | None = None
    _quiet: asyncio.TimerHandle | None = None

    @property
    def answer(self) -> Reply | None:
        """What the caller gets if its wait ends now."""
        answered = self.reply.done() and not self.reply.cancelled() and not self.reply.exception()
        return self.reply.result() if answered else self._waiting

    def receive(self, reply: Reply) -> None:
        if self.reply.done():
            return
        if reply.final or (reply.error == "pending_approval" and not self.wait_for_approval):
            self.reply.set_result(of_user(reply, self.user_id) if self.user_id is not None else reply)
            return
        self.interim = reply
        needs_a_person = reply.auth_url and not self.wait_for_approval
        if reply.waiting and (self.return_waiting or needs_a_person or self._waiting):
            self._waiting = reply
        if self._waiting:
            if self._quiet:
                self._quiet.cancel()
            self._quiet = self.reply.get_loop().call_later(QUIET_SECONDS, self._end_with, self._waiting)
        if self.on_update and (progress := reply.progress) and (progress.attempt, progress.seq) > self._last_update:
            self._last_update = progress.attempt, progress.seq  # replies may come twice
            try:
                self.on_update(Update(id=reply.id, **dict(progress)))
            except Exception as error:  # it must not cost this call, or the client's others, their replies
                log.error("on_update failed", id=reply.id, exc_info=error)

    def _end_with(self, reply: Reply) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)
