"""Every metric. Label values come from the app or from closed sets, never from a caller."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from toolfleet.telemetry.activity import Activity
from toolfleet.telemetry.tallies import Levels, Reading, Tally, Timings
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
        self.calls = Activity("toolfleet_calls", "Final replies.", self.registry)
        self.duration = Timings("toolfleet_call_duration_seconds", "How long attempts ran.", ("tool",), self.registry)
        self.queue_wait = Timings(
            "toolfleet_queue_wait_seconds", "From a request's Kafka timestamp to its first attempt.", (), self.registry
        )
        self.priority_wait = Timings(
            "toolfleet_priority_wait_seconds", "The queue wait of high and of low calls.", ("priority",), self.registry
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
        self.updates = self._counter("updates", "Updates of progress or output sent to callers.", "tool").labels
        self.output_drops = self._counter("output_drops", "Places where a handler's output was dropped.", "tool").labels
        self.credentials = Tally(
            "toolfleet_credential_fetches", "Times that a resolver was asked.", ("credential", "outcome"), self.registry
        )
        self.credential_wait = Timings(
            "toolfleet_credential_fetch_seconds",
            "How long calls waited for a resolver.",
            ("credential",),
            self.registry,
        )
        self.dead_letters = self._counter("dead_letters", "Dead letters written.", "reason").labels
        self.overflowed = self._counter("overflowed_calls", "Requests moved to the overflow topic.")
        self.forwarded = self._counter("forwarded_calls", "Requests copied to another pool's topic.", "pool").labels
        self.pool_workers = Levels("toolfleet_pool_workers", "A pool's serving workers.", ("pool",), self.registry)
        self.pool_backlog = Levels(
            "toolfleet_pool_backlog_calls", "Calls that wait for a pool's workers.", ("pool",), self.registry
        )
        self.pool_running = Levels("toolfleet_pool_running_calls", "A pool's slots in use.", ("pool",), self.registry)
        self.pool_info = Levels(
            "toolfleet_pool_info", "Always 1, for each pool in the catalog.", ("pool", "build"), self.registry
        )
        self.holds = Levels("toolfleet_holds", "Holds of the whole fleet.", ("tool", "reason"), self.registry)
        self.held = Levels("toolfleet_calls_held", "Calls that wait for a hold.", ("tool", "reason"), self.registry)
        self.policy_valid = self._gauge(
            "policy_valid", "0 while the policy file is unusable and an older one is in force."
        )
        self.rollout_forwards = Reading(
            "toolfleet_rollout_forwards", "Requests passed to a worker with another version of the app.", self.registry
        )
        self.rebalances = self._counter("rebalances", "Times that this worker was assigned partitions.")
        self.restored = Reading(
            "toolfleet_offsets_restored", "Partitions resumed from the copy of a commit that Kafka lost.", self.registry
        )
        self.unresolved = self._gauge("unresolved_calls", "Calls of the whole fleet whose outcome is unknown.")
        self.approvals = self._gauge("pending_approvals", "Calls of the whole fleet that wait for a person.")
        self.oldest_approval = self._gauge("oldest_pending_approval_seconds", "How long the first of them has waited.")
        self.waiting = self._gauge("waiting_calls", "Calls of the whole fleet that wait for a time or a completion.")
        self.waits = self._counter("waits", "Steps that ended in a wait.", "tool", "until").labels
        self.ledger_losses = self._counter("ledger_losses", "Times that Redis was found to have lost data.")
        self.repairing = self._gauge("ledger_repairing", "1 while the ledger is being rebuilt from the audit topic.")
        self.repair_left = self._gauge("ledger_repair_entries_left", "Audit entries that the repair has yet to read.")
        self.replicas = self._gauge("ledger_replicas", "Redis replicas that claims wait for.")
        self.replicas_missing = self._gauge("ledger_replicas_missing", "Replicas that claims have gone on without.")
        self.unreadable = Reading(
            "toolfleet_unreadable_entries", "Operations that met a ledger entry which cannot be read.", self.registry
        )
        self.result_bytes = self._gauge("result_bytes", "Memory held for large results, present and expected.")
        self.store_operations = Tally(
            "toolfleet_store_operations", "Operations on the store.", ("operation", "outcome"), self.registry
        )
        self.store_bytes = self._counter("store_bytes", "Bytes put in the store and got from it.", "operation").labels
        self.file_bytes = self._gauge("file_bytes", "Disk held for the files of open calls.")
        self.redis_up = self._gauge("redis_up", "1 while the ledger answers.")
        self.kafka_up = self._gauge("kafka_up", "1 while Kafka answers.")
        self._gauge("worker_info", "Always 1.", "version").labels(version("toolfleet")).set(1)
        for reason in get_args(deadletter.Reason):  # a series that first appears at 1 shows no increase
            self.dead_letters(reason)

    def tenant_label(self, tenant: str) -> str:
        return tenant if tenant in self.tenants else "(other)"

    def waited(self, seconds: float, priority: str) -> None:
        if priority != "low":  # low calls are meant to wait, and must not raise the alert
            self.queue_wait.observe(seconds)
        if priority != "normal":
            self.priority_wait.observe(seconds, priority)

    def used_store(self, operation: str, outcome: str, size: int) -> None:
        self.store_operations(operation, outcome).inc()
        if size:
            self.store_bytes(operation).inc(size)

    def outcomes(self) -> dict[str, int]:
        """Final replies so far, by outcome."""
        totals: dict[str, int] = {}
        self.calls.add_up()
        for (_, outcome), count in self.calls.counts.items():
            totals[outcome] = totals.get(outcome, 0) + count.value
        return totals

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, "toolfleet", registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, "toolfleet", registry=self.registry)


class GatewayMetrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self.requests = Tally("toolfleet_gateway_requests", "HTTP responses.", ("route", "status"), registry)
        self.duration = Timings(
            "toolfleet_gateway_response_seconds", "From a request to the start of its response.", ("route",), registry
        )
        self.open = Gauge("toolfleet_gateway_requests_open", "HTTP requests being served.", registry=registry)
        self.waiting = Gauge("toolfleet_gateway_requests_waiting", "Those that wait for a call.", registry=registry)
        self.kafka_up = Gauge("toolfleet_gateway_kafka_up", "1 while Kafka answers.", registry=registry)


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
