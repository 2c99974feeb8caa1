"""This worker's latest outcomes, whole. The audit trail has no content, and a failover loses just the latest writes."""

import time
from collections import deque

from toolfleet.ledger.calls import Ticket
from toolfleet.ledger.repairs import Ending
from toolfleet.tools.results.outcome import Outcome

_BYTES = 16_000_000
_OVERHEAD_BYTES = 700
_SECONDS = 60


class RecentOutcomes:
    def __init__(self, retention_seconds: float) -> None:
        self._seconds = min(retention_seconds, _SECONDS)
        self._kept: deque[tuple[bytes, tuple[str, ...], str, str, str, float]] = deque()
        self._bytes = 0

    def add(self, ticket: Ticket, token: str, outcome: Outcome) -> None:
        self._kept.append((outcome.body, ticket.identity, ticket.user, token, outcome.status, time.monotonic()))
        self._bytes += len(outcome.body) + _OVERHEAD_BYTES
        while self._bytes > _BYTES:
            self._bytes -= len(self._kept.popleft()[0]) + _OVERHEAD_BYTES

    def endings(self) -> list[Ending]:
        earliest = time.monotonic() - self._seconds
        return [
            Ending(tenant, id, token, fingerprint, user, member, tool, status, body)
            for body, (fingerprint, member, tenant, id, tool), user, token, status, ended in self._kept
            if ended > earliest
        ]
