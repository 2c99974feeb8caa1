"""The calls of the last hour, by tool and minute, as the workers have counted them."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate

from toolfleet.admin.connections import Connections
from toolfleet.ledger.activity import Ended, StoredActivity
from toolfleet.telemetry.activity import BOUNDS_MS, NOT_RUN

MINUTES = 60
_FAILURES = ("failed", "timeout", "outcome_unknown")
_FAILING_SHARE = 0.2
_FEWEST_FAILURES = 3
_RECENT_MINUTES = 5


@dataclass(slots=True)
class Sums:
    outcomes: Counter[str] = field(default_factory=Counter)
    buckets: Counter[int] = field(default_factory=Counter)

    def add(self, ended: Ended) -> None:
        self.outcomes[ended.outcome] += ended.calls
        if ended.bucket != NOT_RUN:
            self.buckets[min(ended.bucket, len(BOUNDS_MS) - 1)] += ended.calls

    @property
    def calls(self) -> int:
        return self.outcomes.total()

    @property
    def failed(self) -> int:
        return sum(self.outcomes[outcome] for outcome in _FAILURES)

    @property
    def refused(self) -> int:
        """Every other error, such as bad arguments or a denial. They say little about the tool's health."""
        return self.calls - self.outcomes["ok"] - self.failed

    def milliseconds(self, share: float) -> float | None:
        """A time within which this share of the calls ran. None if none ran."""
        buckets, enough = sorted(self.buckets), share * self.buckets.total()
        reached = zip(buckets, accumulate(self.buckets[bucket] for bucket in buckets), strict=True)
        return next((BOUNDS_MS[bucket] for bucket, calls in reached if calls >= enough), None)


@dataclass(slots=True)
class Series:
    """An hour of counts, for one tool or for all."""

    start: int
    """When the first minute began, in milliseconds since 1970. The last one is not over."""
    minutes: list[Sums] = field(default_factory=lambda: [Sums() for _ in range(MINUTES)])
    total: Sums = field(default_factory=Sums)

    def add(self, minute: int, ended: Ended) -> None:
        self.minutes[minute].add(ended)
        self.total.add(ended)

    def time_of(self, minute: int) -> int:
        return self.start + minute * 60_000

    @property
    def failing_since(self) -> int | None:
        """When the current run of bad minutes began, or None. A minute is bad if a fifth of its calls failed."""
        used = [(minute, sums) for minute, sums in enumerate(self.minutes) if sums.calls - sums.refused]
        if used and used[-1][0] == MINUTES - 1 and used[-1][1].calls < _FEWEST_FAILURES and not used[-1][1].failed:
            used.pop()  # the minute has only begun
        since, failed = None, 0
        for minute, sums in reversed(used) if used and used[-1][0] >= MINUTES - _RECENT_MINUTES else ():
            if sums.failed < _FAILING_SHARE * (sums.calls - sums.refused):
                break
            since, failed = self.time_of(minute), failed + sums.failed
        return since if failed >= _FEWEST_FAILURES else None


@dataclass(frozen=True, slots=True)
class Hour:
    all: Series
    tools: dict[str, Series]
    """Failing tools come first, and then the busiest."""


async def last_hour(connections: Connections, tenants: Collection[str] | None = None) -> Hour:
    """`tenants` of None means all."""
    stored = StoredActivity(await connections.store())
    first = await stored.now() // 60_000 - MINUTES + 1
    whole, tools = Series(first * 60_000), defaultdict[str, Series](lambda: Series(first * 60_000))
    for minute in range(MINUTES):  # one at a time, so that workers' claims get in between
        for ended in await stored.of_minute(first + minute, tenants):
            whole.add(minute, ended)
            tools[ended.tool].add(minute, ended)
    order = sorted(tools, key=lambda name: (not tools[name].failing_since, -tools[name].total.calls, name))
    return Hour(whole, {name: tools[name] for name in order})
