"""Counters and histograms for the hot path. Only the loop's thread touches them, so they need no lock."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)


class Count:
    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0

    def inc(self) -> None:
        self.value += 1


class Tally:
    """A counter with labels."""

    def __init__(self, name: str, meaning: str, labels: tuple[str, ...], registry: CollectorRegistry) -> None:
        self._about = name, meaning, labels
        self.counts: defaultdict[tuple[str, ...], Count] = defaultdict(Count)
        registry.register(self)

    def __call__(self, *labels: str) -> Count:
        return self.counts[labels]

    def collect(self) -> Iterator[Metric]:
        name, meaning, labels = self._about
        family = CounterMetricFamily(name, meaning, labels=labels)
        for values, count in self.counts.items():
            family.add_metric(values, count.value)
        yield family


class Reading:
    """A counter that is kept elsewhere. Its owner sets `read`, which is called at each scrape."""

    def __init__(self, name: str, meaning: str, registry: CollectorRegistry) -> None:
        self._about = name, meaning
        self.read: Callable[[], float] = lambda: 0
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(*self._about, value=self.read())


class Levels:
    """Labelled gauges that are kept elsewhere. Their owner sets `read`, which is called at each scrape."""

    def __init__(self, name: str, meaning: str, labels: tuple[str, ...], registry: CollectorRegistry) -> None:
        self._about = name, meaning, labels
        self.read: Callable[[], Mapping[tuple[str, ...], int]] = dict
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        name, meaning, labels = self._about
        family = GaugeMetricFamily(name, meaning, labels=labels)
        for values, level in self.read().items():
            family.add_metric(values, level)
        yield family


class Timings:
    """A histogram of seconds, with labels."""

    def __init__(self, name: str, meaning: str, labels: tuple[str, ...], registry: CollectorRegistry) -> None:
        self._about = name, meaning, labels
        # A count for each bucket, one for the rest, and the sum.
        self._rows: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0] * (len(_SECONDS) + 2))
        if not labels:
            self._rows[()][-1] = 0  # creates the row, so that the series exists before the first observation
        registry.register(self)

    def observe(self, seconds: float, *labels: str) -> None:
        row = self._rows[labels]
        row[bisect_left(_SECONDS, seconds)] += 1
        row[-1] += seconds

    def collect(self) -> Iterator[Metric]:
        name, meaning, labels = self._about
        family = HistogramMetricFamily(name, meaning, labels=labels)
        for values, row in self._rows.items():
            bounds = [*map(str, _SECONDS), "+Inf"]
            family.add_metric(values, list(zip(bounds, accumulate(row[:-1]), strict=True)), row[-1])
        yield family
