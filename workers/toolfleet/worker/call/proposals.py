"""A delivery's audit entries before its outcome. A lost ledger is rebuilt from them: see docs/ledger.md."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from toolfleet.broker.writer import Ack
from toolfleet.worker.output import audit
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.repair.trail import PROPOSAL_SECONDS
from toolfleet.worker.values import Call


class Proposals:
    """A token is open from its proposal until an outcome or a release names it. A repair takes it to have started."""

    __slots__ = ("_acknowledged_at", "_call", "_outbox", "_repeat", "_sent_at", "_timer", "_token", "pending", "token")

    def __init__(self, call: Call, outbox: Outbox) -> None:
        self._call = call
        self._outbox = outbox
        self.token: str | None = None
        """The one that is open, if it is for this delivery to close."""
        self.pending: tuple[dict[str, Any], Ack] | None = None
        """An entry that Kafka was slow to take."""
        self._token, self._repeat = "", 0
        self._sent_at = self._acknowledged_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_stale(self) -> bool:
        """A repair that missed the claim just made might not read back as far as its proposal."""
        return 0 < self._sent_at < time.monotonic() - PROPOSAL_SECONDS

    async def start(self, token: str, lease_seconds: float) -> bool:
        """False if Kafka is too slow for a slot to be kept waiting. Then `confirm` it, and ask again."""
        if self._timer:  # a token must not be released while its handler runs
            self._timer.cancel()
            self._timer = None
        if self.token == token and self._seconds_left(lease_seconds) > 0:
            return True
        self._repeat = self._repeat + 1 if token == self._token else 0
        self.token = self._token = token
        self._sent_at = self._acknowledged_at = time.monotonic()
        ack = self._outbox.audit(self._call, fields := audit.proposal(token, self._repeat))
        if await self._outbox.promptly(ack):
            return True
        self.pending = fields, ack
        return False

    def _seconds_left(self, lease_seconds: float) -> float:
        """For how much longer a claim may follow the last proposal."""
        return self._acknowledged_at + min(lease_seconds, PROPOSAL_SECONDS) / 2 - time.monotonic()

    def release_unless_used_soon(self, lease_seconds: float) -> None:
        """Not at once: while Kafka is slow, each new proposal would cost the call its turn again."""
        if self.token and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._seconds_left(lease_seconds), self.release)

    async def confirm(self) -> None:
        if self.pending:
            await self._outbox.confirm_audit(self._call, *self.pending)
            self.pending, self._acknowledged_at = None, time.monotonic()

    async def wait_for_approval(self) -> None:
        self._sent_at, fields = time.monotonic(), audit.waiting(self._call.delivery)
        await self._outbox.confirm_audit(self._call, fields, self._outbox.audit(self._call, fields))

    def release(self) -> Ack | None:
        """Say that the open token had no effect. If this entry is lost, a repair is only more careful."""
        token, self.token = self.token, None
        return None if token is None else self._outbox.audit(self._call, audit.release(token, self._repeat))

    @contextmanager
    def released_if_cancelled(self) -> Iterator[None]:
        """The drain may end while the ledger has yet to hear of an attempt that had no effect. Kafka still can."""
        try:
            yield
        except asyncio.CancelledError:
            self.release()
            raise

    def close(self) -> str | None:
        """The open token, which is no longer for `release`."""
        token, self.token = self.token, None
        return token
