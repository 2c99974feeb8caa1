"""When one worker's attempts show that a tool's backend is down. No I/O."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from toolfleet.ledger.holds import EVERYBODY
from toolfleet.tools.run.runs import Run

FAILURES = 5
_OVERDUE = 0.9  # of the timeout. Waiting for the timeouts themselves would start more calls that hang
_TENANTS_REMEMBERED = 10_000


@dataclass(slots=True)
class _Failures:
    """Those since the last success, by tenant."""

    counts: Counter[str] = field(default_factory=Counter)
    since: float = 0
    """The backend answered an attempt that began then, so the failure of an earlier one is no news."""

    def add(self, tenant: str, began: float) -> None:
        if began >= self.since:
            self.counts[tenant] += 1

    def reset(self, since: float) -> None:
        self.counts.clear()
        self.since = max(self.since, since)


class Breaker:
    """Times are on the monotonic clock. Its methods give the tenants to hold, or EVERYBODY."""

    def __init__(self) -> None:
        self._running: OrderedDict[Run[Any], str] = OrderedDict()
        self._failures: OrderedDict[str, _Failures] = OrderedDict()
        self._closed_at = 0.0

    def began(self, run: Run[Any], tenant: str) -> None:
        self._running[run] = tenant

    def overdue(self, now: float, timeout: float) -> Iterator[str]:
        """Count the attempts that are about to time out as failures."""
        while self._running and (run := next(iter(self._running))).began + timeout * _OVERDUE <= now:
            tenant = self._running.pop(run)
            if not run.result.done():
                yield from self.failed(tenant, run.began)

    def ended(self, run: Run[Any]) -> bool:
        """False if it was overdue, and so has been counted."""
        return self._running.pop(run, None) is not None

    def failed(self, tenant: str, began: float) -> list[str]:
        own, all_ = self._of(tenant), self._of(EVERYBODY)
        own.add(tenant, began)
        all_.add(tenant, began)
        # The tenant with the most failures does not count, since they may be its own doing.
        if all_.counts.total() - max(all_.counts.values(), default=0) >= FAILURES:
            all_.counts.clear()
            return [EVERYBODY]
        return [tenant] if own.counts[tenant] >= FAILURES else []

    def succeeded(self, tenant: str, began: float) -> None:
        self._of(tenant).reset(began)
        self._of(EVERYBODY).reset(began)

    def closed(self, tenant: str, now: float) -> None:
        """A hold has ended, so what began before it did says nothing."""
        if tenant == EVERYBODY:
            self._failures.clear()
            self._closed_at = now
        self._of(tenant).reset(now)

    def _of(self, tenant: str) -> _Failures:
        if (failures := self._failures.get(tenant)) is None:
            failures = self._failures[tenant] = _Failures(since=self._closed_at)
            if len(self._failures) > _TENANTS_REMEMBERED:
                self._failures.popitem(last=False)
        self._failures.move_to_end(tenant)
        return failures
