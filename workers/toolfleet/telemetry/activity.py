"""Counts final replies. A call is counted once, and both a metric and the console's charts are derived from that."""

from bisect import bisect_left
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric

from toolfleet.telemetry.tallies import Tally

BOUNDS_MS = tuple(step * 10.0**power for power in range(7) for step in (1, 1.5, 2, 3, 5, 7))
"""The upper ends of the buckets of running time. A bucket is stored by its index, so only add to them."""
NOT_RUN = -1

Counts = dict[tuple[str, str, str, int], int]
"""By tenant, tool, outcome and bucket."""

_REMEMBERED = 20_000


class Activity(Tally):
    """By tool and outcome. A reply that ends a call goes to `count_call`, and any other is counted as in a `Tally`."""

    def __init__(self, name: str, meaning: str, registry: CollectorRegistry) -> None:
        self._ended: Counts = defaultdict(int)
        self._untaken = Counter[tuple[str, str, str, int]]()
        self._counted = OrderedDict[int, None]()
        super().__init__(name, meaning, ("tool", "outcome"), registry)

    def count_call(self, tenant: str, tool: str, outcome: str, duration_ms: float | None) -> None:
        bucket = NOT_RUN if duration_ms is None else bisect_left(BOUNDS_MS, duration_ms)
        self._ended[tenant, tool, outcome, bucket] += 1

    def is_news(self, tenant: str, id: str, error: str) -> bool:
        """True only once for a call and error. Each of its requests may get the same denial, which is one event."""
        if (name := hash((tenant, id, error))) in self._counted:
            return False
        self._counted[name] = None
        if len(self._counted) > _REMEMBERED:
            self._counted.popitem(last=False)
        return True

    def take(self) -> Counts:
        """The calls that have ended since the last `take`."""
        self.add_up()
        ended, self._untaken = self._untaken, Counter()
        return ended

    def add_up(self) -> None:
        """Bring `counts` up to date."""
        ended, self._ended = self._ended, defaultdict(int)
        self._untaken.update(ended)
        for (_, tool, outcome, _), calls in ended.items():
            self(tool, outcome).value += calls

    def collect(self) -> Iterator[Metric]:
        self.add_up()
        return super().collect()
