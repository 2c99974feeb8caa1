"""Every metric. Label values come from the app or from closed sets, never from a caller."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from toolfleet.telemetry.tallies import Reading, Tally, Timings
from toolfleet_contracts import deadletter

UNKNOWN_TOOL = "(unknown)"


class Metrics:
    """One worker's metrics, in a registry of their own."""

    def __init__(self, tenants: Collection[str] = ()) -> None:
        self.registry = CollectorRegistry()
        self.tenants = frozenset(tenants)
        self.tenant_calls = Tally(
            "toolfleet_tenant_calls",
            "Final replies, for the tenants that are named in settings.",
            ("tenant", "outcome"),
            self.registry,
        )
        self.calls = Tally("toolfleet_calls", "Final replies.", ("tool", "outcome"), self.registry)
        self.duration = Timings("toolfleet_call_duration_seconds", "How long attempts ran.", ("tool",), self.registry)
        self.queue_wait = Timings(
            "toolfleet_queue_wait_seconds", "From a request's Kafka timestamp to its first attempt.", (), self.registry
        )
        self.running = self._gauge("calls_running", "Slots in use.")
        self.slots = self._gauge("slots", "Slots in all: the worker's concurrency.")
        self.oldest_running = self._gauge("oldest_running_call_seconds", "How long the oldest running attempt has run.")
        self.open = self._gauge("calls_open", "Requests taken on and not yet answered.")
        self.backlog = self._gauge(
            "backlog_calls", "Requests in this worker's partitions not yet started, read or unread."
        )
        self.stuck = self._gauge(
            "handlers_stuck", "Handlers and hooks still running after their timeout or cancellation."
        )
        self.loop_lag = self._gauge("loop_lag_seconds", "How late the event loop last ran a timer.")
        self.replays = self._counter("replays", "Final replies that came from the ledger.")
        self.retries = self._counter("retries", "Attempts that were scheduled after a failure.", "tool").labels
        self.dead_letters = self._counter("dead_letters", "Dead letters written.", "reason").labels
        self.overflowed = self._counter("overflowed_calls", "Requests moved to the overflow topic.")
        self.policy_valid = self._gauge(
            "policy_valid", "0 while the policy file is unusable and an older one is in force."
        )
        self.rebalances = self._counter("rebalances", "Times that this worker was assigned partitions.")
        self.unresolved = self._gauge("unresolved_calls", "Calls of the whole fleet whose outcome is unknown.")
        self.approvals = self._gauge("pending_approvals", "Calls of the whole fleet that wait for a person.")
        self.oldest_approval = self._gauge("oldest_pending_approval_seconds", "How long the first of them has waited.")
        self.ledger_losses = self._counter("ledger_losses", "Times that Redis was found to have lost data.")
        self.unreadable = Reading(
            "toolfleet_unreadable_entries", "Operations that met a ledger entry which cannot be read.", self.registry
        )
        self.result_bytes = self._gauge("result_bytes", "Memory held for large results, present and expected.")
        self.redis_up = self._gauge("redis_up", "1 while the ledger answers.")
        self.kafka_up = self._gauge("kafka_up", "1 while Kafka answers.")
        self._gauge("worker_info", "Always 1.", "version").labels(version("toolfleet")).set(1)
        for reason in get_args(deadletter.Reason):  # a series that first appears at 1 shows no increase
            self.dead_letters(reason)

    def tenant_label(self, tenant: str) -> str:
        return tenant if tenant in self.tenants else "(other)"

    def outcomes(self) -> dict[str, int]:
        """Final replies so far, by outcome."""
        totals: dict[str, int] = {}
        for (_, outcome), count in self.calls.counts.items():
            totals[outcome] = totals.get(outcome, 0) + count.value
        return totals

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, "toolfleet", registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, "toolfleet", registry=self.registry)


class SupervisorMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.restarts = Counter("toolfleet_process_restarts", "Worker processes replaced.", registry=self._registry)

    def merged(self, pages: dict[int, str]) -> bytes:
        """Its own metrics, and each worker's with the label `process`."""
        families: dict[str, Metric] = {}
        for number, page in pages.items():
            for family in text_string_to_metric_families(page):
                samples = [s._replace(labels=s.labels | {"process": str(number)}) for s in family.samples]
                families.setdefault(
                    family.name, Metric(family.name, family.documentation, family.type)
                ).samples += samples
        return generate_latest(self._registry) + generate_latest(_Collected(list(families.values())))


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
