"""Builds a worker's parts, and gives each what it needs of the others."""

from collections.abc import Awaitable, Callable

from toolfleet.broker import Topics
from toolfleet.broker.writer import Writer
from toolfleet.ledger.approvals import Parked
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.commits import Commits
from toolfleet.ledger.health import Pulse
from toolfleet.ledger.holds import StoredHolds
from toolfleet.ledger.limits import Permits
from toolfleet.ledger.pools import PoolLedger
from toolfleet.ledger.repairs import Repairs
from toolfleet.ledger.roster import Roster
from toolfleet.ledger.status import Statuses
from toolfleet.ledger.steps import Waits
from toolfleet.ledger.store import Store
from toolfleet.ledger.strikes import Strikes
from toolfleet.settings import Settings
from toolfleet.store.objects import Objects
from toolfleet.telemetry.metrics import Metrics
from toolfleet.telemetry.tracing import Tracer
from toolfleet.tools import Toolbox
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.app.reloading import Reloader
from toolfleet.worker.app.toolbox_watcher import ToolboxWatcher
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.claim import Claim
from toolfleet.worker.call.credentials import Credentials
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
from toolfleet.worker.fleet.hold_sharing import HoldSharing
from toolfleet.worker.fleet.ledger_monitor import LedgerMonitor
from toolfleet.worker.fleet.pool_monitor import PoolMonitor
from toolfleet.worker.fleet.pool_routing import PoolRouting
from toolfleet.worker.fleet.registration import Registration
from toolfleet.worker.fleet.view import FleetView
from toolfleet.worker.intake.commit_copies import CommitCopies
from toolfleet.worker.intake.intake import Intake
from toolfleet.worker.others import Others
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.output.routing import Routing
from toolfleet.worker.output.updates import Updates
from toolfleet.worker.repair.recent import RecentOutcomes
from toolfleet.worker.repair.repairer import Repairer
from toolfleet.worker.repair.trail import PROPOSAL_SECONDS
from toolfleet.worker.scheduling.holds import Holds
from toolfleet.worker.scheduling.limiter import Limiter
from toolfleet.worker.scheduling.scheduler import Scheduler
from toolfleet.worker.storing.inputs import Inputs
from toolfleet.worker.storing.outputs import Outputs
from toolfleet.worker.values import Call
from toolfleet.worker.waiting.completing import Completing
from toolfleet.worker.waiting.parking import Parking
from toolfleet.worker.waiting.stepping import Stepping
from toolfleet.worker.waiting.sweep import Sweep
from toolfleet.worker.waiting.tokens import Signer


class CallParts:
    """What `serve` needs, with or without servers."""

    def __init__(
        self,
        toolbox: Toolbox,
        settings: Settings,
        policy: PolicyFile,
        writer: Writer,
        permits: Permits,
        statuses: Statuses,
        objects: Objects | None = None,
    ) -> None:
        self.metrics = Metrics(settings.metric_tenants)
        self.tracer = Tracer(settings) if settings.tracing else None
        max_stored = max(settings.max_result_bytes, settings.max_reply_bytes) if settings.store else 0
        self.runner = Runner(2 * settings.concurrency, max_stored=max_stored)  # a thread for each slot, hooks' too
        has_store = bool(objects or settings.store)
        self.objects = objects or Objects(settings, self.metrics.used_store)
        self.inputs = Inputs(self.objects, settings, has_store=has_store)
        self.outputs = Outputs(self.objects, settings, has_store=has_store)
        self.ledger, self.strikes = Ledger(permits.store), Strikes(permits.store)
        self.limiter = Limiter(permits, self.ledger.new_token, settings.lease_seconds)
        self.scheduler = Scheduler(settings, self.limiter, lambda tenant: policy.current.quota(tenant).weight)
        self.holds = Holds(settings.retention_seconds)
        quarantine = Quarantine(self.strikes, self.ledger.new_token, settings.lease_seconds)
        hooks = Hooks(self.scheduler, quarantine)
        routing = Routing(writer, Topics(settings.namespace, settings.tenant_topics))
        self.waits, self.signer = Waits(permits.store), Signer()
        completing = Completing(self.waits, self.signer, writer, self.objects, settings, self._due_in)
        self.others = Others(toolbox.registry, settings.pool)
        self.screening = Screening(
            toolbox, self.others, policy, routing, self.runner, hooks, statuses, completing, self.inputs, settings
        )
        self._credentials = Credentials(toolbox, self.runner, hooks, self.metrics, settings.max_depth)
        self._hooks, self._quarantine, self._statuses, self._settings = hooks, quarantine, statuses, settings

    def handling(
        self, forward: Callable[[Call], Awaitable[bool]], claim_for: Callable[[Call], Claim], outbox: Outbox
    ) -> Handling:
        metrics, max_bytes = self.metrics, self._settings.max_reply_bytes
        updates = Updates(outbox.notify, self._statuses, metrics, max_bytes)
        holds, tracer = self.holds, self.tracer
        attempts = Attempts(
            self.runner, self._hooks, holds, self._quarantine, updates, self.signer, max_bytes, metrics, tracer
        )
        steps = Steps(
            self.screening,
            forward,
            holds,
            self.scheduler,
            claim_for,
            self._credentials,
            attempts,
            outbox,
            self.inputs,
            self.outputs,
        )
        return Handling(steps, tracer)

    def _due_in(self, key: str, seconds: float) -> None:
        """Only a whole worker has a sweep to tell."""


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
        super().__init__(toolbox, settings, policy, writer, permits, Statuses(store))
        metrics, slots = self.metrics, self.scheduler.slots

        self.cancellations = Cancellations()
        copies = CommitCopies(Commits(store))
        table, stored_holds = self.holds.table, StoredHolds(store)
        intake = self.intake = Intake(
            self.cancellations.covers, table, writer, self.strikes, copies, settings, metrics, fail
        )
        self.holds.begins_waiting, self.holds.ends_waiting = intake.calls.hold, intake.calls.release
        self.hold_sharing = HoldSharing(stored_holds, table)
        self.leases = Leases(self.ledger, settings.lease_seconds, fail)
        outbox, parking = (
            Outbox(writer, settings, metrics, self.others),
            Parking(permits, self.scheduler, policy, self.leases.until_confirmed, settings),
        )
        recent = RecentOutcomes(settings.retention_seconds)
        stepping = Stepping(self.waits, outbox, self.leases.until_confirmed, self._due_in, PROPOSAL_SECONDS, metrics)
        claims = Claims(
            self.ledger, self.leases, outbox, parking, stepping, recent, self.outputs, intake.calls.only_waits
        )
        forwarding = Forwarding(
            toolbox, store, writer, settings, lambda place: place in intake.partitions.owned, self._give_back
        )
        self.handler = self.handling(forwarding.pass_on, claims.claim_for, outbox)

        self.registration = Registration(
            Roster(store), toolbox, intake, slots, table, metrics, settings, lambda: self.repairer.may_read
        )
        others, pools = self.others, PoolLedger(store)
        policy.elsewhere = lambda: list(others.elsewhere)
        view = self.view = FleetView(others, self.registration, writer, store, settings, intake.pools.follow)
        self.routing = PoolRouting(self.handler, self.screening.gates, others, view, pools, writer, metrics, settings)
        self.pool_monitor = PoolMonitor(others, view, pools, writer, metrics, settings)
        self.sweep = Sweep(Parked(store), parking, self.routing.handle, self.routing.lacking, intake, settings)
        self.repairer = Repairer(Repairs(store), stored_holds, recent, self.ledger.new_token, settings)
        self.monitor = LedgerMonitor(store, settings, metrics, self._on_pulse)
        self.watcher = ToolboxWatcher(
            toolbox, reloader, self.runner, self.screening.pause, intake.calls, settings.drain_seconds
        )

        metrics.running.set_function(lambda: slots.used)
        metrics.slots.set(slots.size)
        metrics.oldest_running.set_function(intake.oldest_running_seconds)
        metrics.open.set_function(lambda: len(intake.calls))
        metrics.backlog.set_function(intake.backlog)
        metrics.holds.read, metrics.held.read = table.count_holds, table.count_calls
        metrics.result_bytes.set_function(lambda: self.scheduler.memory.used)
        metrics.file_bytes.set_function(lambda: self.inputs.disk.used)
        for operation in ("put", "get", "head") if settings.store else ():
            # A series that begins at 1 shows no increase.
            metrics.store_operations(operation, "unavailable")
            metrics.store_operations(operation, "damaged")
            if operation != "head":
                metrics.store_bytes(operation)
        metrics.stuck.set_function(lambda: self.runner.stuck)
        metrics.policy_valid.set_function(lambda: policy.valid)
        metrics.unreadable.read = lambda: store.unreadable
        metrics.rollout_forwards.read = lambda: forwarding.count
        metrics.restored.read = lambda: copies.restored
        metrics.redis_up.set_function(store.up.is_set)
        metrics.kafka_up.set_function(lambda: intake.partitions.group.reachable)

    def _due_in(self, key: str, seconds: float) -> None:
        self.sweep.due_in(key, seconds)

    async def _give_back(self, delivery: Delivery) -> bool:
        return await self.routing.give_back(delivery)

    async def _on_pulse(self, pulse: Pulse) -> None:
        await self.signer.share_keys(self.waits)
        self.sweep.due(pulse.due)
        self.repairer.note(pulse)
        self.hold_sharing.note(pulse)
