"""The machine of test_promises.py, with an audit trail. Redis falls back to any earlier state, any number of times,
and the real repair runs in between the other steps. The promises then hold for every request, whenever it is sent."""

import json
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.stateful import invariant, precondition, rule, run_state_machine_as_test

from tests.ledger.test_promises import CONFLICT, UNKNOWN, Calls
from toolfleet.broker import Record
from toolfleet.ledger.failures import NotYet
from toolfleet.ledger.repairs import Ending
from toolfleet.worker.repair.trail import Trail

pytestmark = pytest.mark.real_kafka


class RepairedCalls(Calls):
    def __init__(self, bench, idempotent, seen):
        super().__init__(bench, idempotent, lossy=False)
        self.seen = seen
        self.trail = []
        self.unsent = []  # entries that Kafka has yet to take, and may never
        self.proposed = {}  # by delivery: its open token, and how often it has proposed that
        self.repeats = Counter()
        self.recent = []
        self.snapshots = [({}, 0)]
        self.lost_from = None  # the place in the trail from which a repair must read
        self.scan = None
        self.audited = {}  # by request: the definite reply that the trail had when Redis last lost data
        self.ever_proposed = False
        self.shares_entry = False  # a repair has found two calls in doubt under the one id

    # The promises

    def deliver(self, request, refused, network, applied=False):
        self.era_sent[request] = 0  # so that no loss excuses anything
        return super().deliver(request, refused, network, applied)

    def tell(self, request, reply):
        if self.shares_entry and reply != UNKNOWN:  # it may be the other call's answer: a limit in docs/failures.md
            assert code(reply) != "ok" or any(attempt.applied for attempt in self.history.attempts)
            return
        if reply != UNKNOWN:
            said = code(reply)
            if said == "ok" and reply not in self.history.successes:
                assert json.loads(reply)["truncated"]
                self.history.successes.add(reply)
                self.seen["replayed without content"] += 1
            # A success outranks all, since another request may have run the call when this one's refusal was lost.
            # An old snapshot can also bring that refusal back, which `Calls.tell` holds to hiding no effect of its own.
            before = self.audited.get(request, said)
            assert "ok" in (said, before) or said == before, f"{request} was told {before}"
        super().tell(request, reply)
        self.history.replies.clear()  # their texts may differ

    @invariant()
    def only_what_was_proposed_is_unknown(self):
        assert self.ever_proposed or (self.bench.entry() or {}).get("s") != "unknown"

    def teardown(self):
        while self.lost_from is not None:
            self.a_repair_goes_on()
        super().teardown()

    # A worker's side

    def write(self, request, *, surely=True, **fields):
        entry = {"tenant": "acme", "id": self.bench.id, "tool": "pay", "effect": "write", "request_id": request[0]}
        entry |= {"phase": "proposed", "status": "not_run", "fingerprint": request[1]} | fields
        (self.trail if surely or self.chance(0.7) else self.unsent).append(entry)

    def send(self, operation, network):
        try:
            return super().send(operation, network)
        except NotYet:
            return None

    def claim(self, delivery, network):
        if not delivery.refusal:
            token = self.proposed[delivery] = delivery.ticket.token
            self.repeats[token] += 1
            self.ever_proposed = True
            self.write(delivery.request, token=token, repeat=self.repeats[token])
        verdict = super().claim(delivery, network)
        if verdict is None or verdict.kind in ("wait", "unknown"):
            self.release(delivery)
        return verdict

    def release(self, delivery):
        if token := self.proposed.pop(delivery, None):
            self.write(delivery.request, surely=False, action="release", token=token, repeat=self.repeats[token])

    def end(self, delivery, sure, then, network):
        if sure and then != "record" and not delivery.attempt.applied:
            self.release(delivery)
        self.proposed.pop(delivery, None)
        delivery.ran = delivery.attempt.token
        super().end(delivery, sure, then, network)

    def conclude(self, delivery, outcome, verdict):
        super().conclude(delivery, outcome, verdict)
        if not delivery.gone:
            return None
        if verdict.kind == "unknown":
            token = None if verdict.why == "told" else verdict.token
            return self.write(delivery.request, surely=False, phase="outcome", status="unknown", token=token)
        body = {"recorded": outcome and outcome.body, "conflict": CONFLICT}.get(verdict.kind, verdict.body)
        status = {"ok": "success", "failed": "failure"}.get(error := code(body), "not_run")
        token = self.proposed.pop(delivery, None)
        if verdict.kind == "recorded" and outcome is not delivery.refusal:
            token, (fingerprint, member, tenant, id, tool) = delivery.ran, delivery.ticket.identity
            self.recent.append(Ending(tenant, id, token, fingerprint, None, member, tool, status, body))
        return self.write(delivery.request, surely=False, phase="outcome", status=status, error=error, token=token)

    def resolves(self, token, applied):
        for attempt in self.history.attempts if self.shares_entry and not applied else ():
            attempt.excused = True  # a person speaks for the id
        self.write(("", None), action="resolve", token=token, applied=applied)

    # Kafka, Redis and the repair

    @precondition(lambda self: self.unsent)
    @rule()
    def an_entry_comes_late_or_again(self):
        self.trail.append(self.random.choice(self.unsent if self.chance(0.7) else self.trail or self.unsent))

    @rule()
    def redis_is_copied(self):
        lost_from = len(self.trail) if self.lost_from is None else self.lost_from
        self.snapshots.append((self.bench.snapshot(), lost_from))

    @precondition(lambda self: self.trail)
    @rule()
    def redis_falls_back(self):
        if self.chance(0.2):
            self.redis_is_copied()  # a needless repair
        snapshot, self.lost_from = self.snapshots[-1] if self.chance() else self.random.choice(self.snapshots)
        self.bench.lose(snapshot)
        self.echoes.clear()
        self.scan = None
        for entry in self.trail:
            if entry["phase"] == "outcome" and entry["status"] != "unknown":
                self.audited.setdefault((entry["request_id"], entry["fingerprint"]), entry["error"])
        for _ in range(self.random.choice([0, 1, 2, 2, 2])):
            self.a_repair_goes_on()

    @precondition(lambda self: self.lost_from is not None)
    @rule()
    def a_repair_goes_on(self):
        bench, repairs = self.bench, self.bench.repairs
        if self.scan is None:
            assert bench.take_repair()
            self.scan = self.trail[self.random.randint(0, self.lost_from) if self.chance(0.3) else self.lost_from :]
            return
        records = [Record("audit", 0, 0, bench.now(), None, json.dumps(entry).encode(), ()) for entry in self.scan]
        trail = Trail()
        facts = [*trail.read(records), *trail.in_doubt()]
        assert not trail.unreadable
        for ending in self.recent if self.chance() else ():
            facts.insert(self.random.randint(0, len(facts)), ending)
        bench.do(repairs.restore, facts, "repairer")
        assert bench.do(repairs.finish, "repairer", [bench.shard], 0)
        self.seen[f"repaired as {(bench.entry() or {}).get('s')}"] += 1
        in_doubt = [fact.fingerprint for fact in trail.in_doubt()]
        self.shares_entry |= "" in (*in_doubt, (bench.entry() or {}).get("f"))
        self.scan = self.lost_from = None


def code(reply):
    return reply if reply == CONFLICT else json.loads(reply).get("error", "ok")


@pytest.mark.parametrize("idempotent", [False, True], ids=["guarded", "idempotent"])
def test_the_promises_hold(bench, idempotent, monkeypatch):
    # Hypothesis mixes in constants from whichever modules are loaded, so the seed alone would not fix the examples.
    monkeypatch.setattr(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None)
    seen, examples = Counter(), int(os.environ.get("TEST_EXAMPLES", 120))
    run_state_machine_as_test(
        lambda: RepairedCalls(bench, idempotent, seen),
        settings=settings(
            max_examples=examples,
            stateful_step_count=35,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate, Phase.shrink],
        ),
    )
    assert {"replayed without content", *(f"repaired as {s}" for s in ("done", "running", "unknown"))} <= set(seen)
