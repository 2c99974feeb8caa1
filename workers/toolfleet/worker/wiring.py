"""Builds a worker's parts, and gives each what it needs of the others."""

from collections.abc import Awaitable, Callable

from toolfleet.broker import Topics
from toolfleet.broker.writer import Writer
from toolfleet.ledger.approvals import Parked
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.limits import Permits
from toolfleet.ledger.roster import Roster
from toolfleet.ledger.store import Store
from toolfleet.ledger.strikes import Strikes
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.telemetry.tracing import Tracer
from toolfleet.tools import Toolbox
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.app.reloading import Reloader
from toolfleet.worker.app.toolbox_watcher import ToolboxWatcher
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.call.handling import Handling
from toolfleet.worker.call.hooks import Hooks
from toolfleet.worker.call.leases import Leases
from toolfleet.worker.call.ledger_claim import Claims
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.call.screening import Screening
from toolfleet.worker.call.serve import Steps
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.fleet.cancellations import Cancellations
from toolfleet.worker.fleet.forwarding import Forwarding
from toolfleet.worker.fleet.ledger_monitor import LedgerMonitor
from toolfleet.worker.fleet.registration import Registration
from toolfleet.worker.intake.intake import Intake
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.output.routing import Routing
from toolfleet.worker.scheduling.limiter import Limiter
from toolfleet.worker.scheduling.scheduler import Scheduler
from toolfleet.worker.values import Call
from toolfleet.worker.waiting.parking import Parking
from toolfleet.worker.waiting.sweep import Sweep


class CallParts:
    """What `serve` needs, with or without servers."""

    def __init__(
        self, toolbox: Toolbox, settings: Settings, policy: PolicyFile, writer: Writer, permits: Permits
    ) -> None:
        self.metrics = Metrics(settings.metric_tenants)
        self.tracer = Tracer(settings) if settings.tracing else None
        self.runner = Runner(max_threads=2 * settings.concurrency)  # one for each slot, of a handler or of a hook
        self.ledger, self.strikes = Ledger(permits.store), Strikes(permits.store)
        self.limiter = Limiter(permits, self.ledger.new_token, settings.lease_seconds)
        self.scheduler = Scheduler(settings, self.limiter, lambda tenant: policy.current.quota(tenant).weight)
        quarantine = Quarantine(self.strikes, self.ledger.new_token, settings.lease_seconds)
        hooks = Hooks(self.scheduler, quarantine)
        routing = Routing(writer, Topics(settings.namespace, settings.tenant_topics))
        self.screening = Screening(toolbox, policy, routing, self.runner, hooks, settings)
        self._attempts = Attempts(self.runner, hooks, quarantine, settings.max_reply_bytes, self.metrics, self.tracer)

    def handling(
        self, forward: Callable[[Delivery], Awaitable[bool]], claim_for: Callable[[Call], Claim], outbox: Outbox
    ) -> Handling:
        return Handling(Steps(self.screening, forward, self.scheduler, claim_for, self._attempts, outbox), self.tracer)


class Parts(CallParts):
    """A whole worker. `fail` is told of any error that a task did not expect."""

    def __init__(
        self, toolbox: Toolbox, settings: Settings, app: str | None, fail: Callable[[BaseException], None]
    ) -> None:
        reloader = Reloader(app, toolbox) if app and settings.reload else None
        toolbox = self.toolbox = reloader.toolbox if reloader else toolbox
        writer, store = self.writer, self.store = Writer(settings), Store(settings)
        policy = self.policy = PolicyFile(settings.policy, toolbox)
        permits = Permits(store)
        super().__init__(toolbox, settings, policy, writer, permits)
        metrics, slots = self.metrics, self.scheduler.slots

        self.cancellations = Cancellations()
        intake = self.intake = Intake(self.cancellations.covers, writer, self.strikes, settings, metrics, fail)
        self.leases = Leases(self.ledger, settings.lease_seconds, fail)
        outbox, parking = Outbox(writer, settings, metrics, toolbox), Parking(permits, self.scheduler, policy, settings)
        claims = Claims(self.ledger, self.leases, outbox, parking, intake.calls.only_waits)
        forwarding = Forwarding(toolbox, store, writer, settings, lambda place: place in intake.partitions.owned)
        self.handler = self.handling(forwarding.pass_on, claims.claim_for, outbox)

        self.sweep = Sweep(Parked(store), parking, self.handler.handle, intake, settings)
        self.registration = Registration(Roster(store), toolbox, intake, slots, metrics)
        self.monitor = LedgerMonitor(store, settings, metrics, self.sweep.due)
        self.watcher = ToolboxWatcher(
            toolbox, reloader, self.runner, self.screening.pause, intake.calls, settings.drain_seconds
        )

        metrics.running.set_function(lambda: slots.used)
        metrics.slots.set(slots.size)
        metrics.oldest_running.set_function(intake.oldest_running_seconds)
        metrics.open.set_function(lambda: len(intake.calls))
        metrics.backlog.set_function(intake.backlog)
        metrics.result_bytes.set_function(lambda: self.scheduler.memory.used)
        metrics.stuck.set_function(lambda: self.runner.stuck)
        metrics.policy_valid.set_function(lambda: policy.valid)
        metrics.unreadable.read = lambda: store.unreadable
        metrics.redis_up.set_function(store.up.is_set)
        metrics.kafka_up.set_function(lambda: intake.partitions.group.reachable)
