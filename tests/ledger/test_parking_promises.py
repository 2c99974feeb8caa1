"""The machine of test_promises.py, with every call needing approval: nothing starts without one of its own."""

import json
from functools import partial

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import precondition, rule, run_state_machine_as_test

from tests.ledger.test_promises import Calls
from toolfleet.tools.results.outcome import Outcome

pytestmark = pytest.mark.real_kafka


class GatedCalls(Calls):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.level = 1
        self.seen = []  # (token, fingerprint) of each parking that a person has looked at
        self.granted = set()  # (token, fingerprint, level), until the call fails or is asked about again
        self.ever_granted = set()
        self.owed = set()
        self.debts = {}

    # The promises

    def starts(self, delivery, applied):
        granted = self.ever_granted if self.era else self.granted  # a rollback may restore a claim
        levels = [level for _, fingerprint, level in granted if fingerprint == delivery.request[1]]
        assert max(levels, default=0) >= delivery.ticket.level_needed, f"{delivery.request} starts unapproved"
        assert not self.history.replies[delivery.request, self.era], f"{delivery.request} starts after its reply"
        return super().starts(delivery, applied)

    def spend_approvals(self):
        entry = self.bench.entry()
        if entry is None or entry["s"] == "failed":
            self.granted = set()
        elif entry["s"] == "parked":
            self.granted = {grant for grant in self.granted if grant[0] == entry["t"]}

    def teardown(self):
        """Answered: a parked request is never delivered again, so sweeps alone must bring it to a final reply."""
        self.deliveries = []
        if self.echoes:
            self.echo(len(self.echoes))
        for _ in range(3):  # an approval may turn out too weak, and the next parking expire
            self.bench.end_window()
            self.bench.lapse()
            self.bench.make_due()
            for debt in self.bench.do(self.bench.parked.sweep, self.bench.shard, 10):
                self.bench.lapse()
                if (delivery := self.resume(debt, refused=False, network="fine")).attempt:
                    self.end(delivery, sure=True, then="record", network="fine")
                if delivery in self.debts and delivery.gone:
                    self.bench.do(self.bench.parked.sent, debt)
        assert self.era or not self.owed, f"{self.owed} are never answered"
        assert self.era or not self.bench.redis.exists(f"{self.bench.key}:owed")
        super().teardown()

    # A worker's side

    def send(self, operation, network):
        verdict = super().send(operation, network)
        self.spend_approvals()
        return verdict

    def echo(self, most):
        super().echo(most)
        self.spend_approvals()

    def proceed(self, delivery, network, applied=False):
        if delivery.ticket.parking is None:
            self.bench.gate(delivery.ticket, json.dumps(delivery.request), self.level)
        super().proceed(delivery, network, applied)

    def conclude(self, delivery, outcome, verdict):
        delivery.answered = verdict.kind not in ("parked", "wait", "stale")
        if verdict.kind == "parked":
            delivery.gone, delivery.held = True, ""
            self.owed.add(delivery.request)
            return
        super().conclude(delivery, outcome, verdict)
        if delivery.answered:
            self.owed.discard(delivery.request)

    def resume(self, debt, refused, network):
        delivery = self.deliver(tuple(json.loads(debt.text)), refused, network, applied=self.chance(0.4))
        if not delivery.gone or delivery.answered:
            self.debts[delivery] = debt
        return delivery

    def payable(self):
        return [delivery for delivery in self.debts if getattr(delivery, "answered", False)]

    @precondition(lambda self: self.sent_at)
    @rule()
    def a_sweep_runs(self):
        if self.chance():
            self.bench.make_due()
        for debt in self.send(partial(self.bench.parked.sweep, self.bench.shard, 10), self.network()) or ():
            delivery = self.resume(debt, self.chance(0.2), self.network())
            if delivery.attempt and self.chance():
                self.ending(delivery)

    @precondition(lambda self: self.payable())
    @rule()
    def a_debt_is_paid(self):
        debt = self.debts.pop(self.random.choice(self.payable()))
        self.send(partial(self.bench.parked.sent, debt), self.network())

    @precondition(lambda self: self.lossy and self.seen)
    @rule()
    def redis_loses_data(self):
        if self.chance():  # any oftener, and few approvals would live to be used
            super().redis_loses_data()

    # People, policy and time

    @precondition(lambda self: self.sent_at)
    @rule()
    def the_wait_ends(self):
        entry, event = self.bench.entry(), self.random.choices(["decide", "cancel", "expire"], [10, 1, 1])[0]
        if entry and entry["s"] == "parked":
            self.seen.append((entry["t"], entry["f"]))
        if event == "cancel":
            time = self.random.choice([self.bench.now(), *self.sent_at.values()])
            self.send(partial(self.bench.parked.cancel, "acme", self.bench.id, time), self.network())
        elif event == "expire":
            self.bench.end_window()
        elif self.seen:
            self.decide(entry, *(self.seen[-1] if self.chance(0.85) else self.random.choice(self.seen)))
        if self.chance(0.15):
            self.level = 3 - self.level
        if self.chance():
            self.a_sweep_runs()

    def decide(self, entry, token, fingerprint):
        level, serial = self.random.choices([0, 1, 2], [1, 5, 4])[0], next(self.serial)
        if level:
            self.ever_granted.add((token, fingerprint, level))
            if entry and (entry["s"], entry["t"]) == ("parked", token):
                self.granted.add((token, fingerprint, level))
        denial = Outcome.refusal("denied", f"denial {serial}").body.decode()
        decision = "decide", token, str(serial), level, "ops", False, denial
        self.send(partial(self.bench.store.apply, self.bench.key, *decision), self.network())


@pytest.mark.parametrize("lossy", [False, True], ids=["durable", "lossy"])
@pytest.mark.parametrize("idempotent", [False, True], ids=["guarded", "idempotent"])
def test_the_promises_hold(bench, idempotent, lossy):
    machines = []

    def machine():
        machines.append(GatedCalls(bench, idempotent, lossy))
        return machines[-1]

    run_state_machine_as_test(
        machine, settings=settings(max_examples=60, stateful_step_count=35, suppress_health_check=list(HealthCheck))
    )
    assert sum(bool(machine.history.attempts) for machine in machines) >= 10, "too few runs got past an approval"
