"""Any interleaving of deliveries, operators and faults keeps the promises, on the real script.

The machine plays the workers' side only, and never predicts a verdict. It judges by what handlers did and what
callers were told. To cover a new state, add rules that send its operations and report through `tell`.
"""

import asyncio
import copy
import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from toolfleet.ledger.calls import Ticket
from toolfleet.ledger.failures import NotYet
from toolfleet.tools.results.outcome import Outcome

pytestmark = pytest.mark.real_kafka

REQUESTS = [("r1", "A"), ("r1", "A"), ("r2", "A"), ("r3", "A"), ("r1", "B")]  # (request_id, fingerprint)
UNKNOWN, CONFLICT = "unknown", "conflict"


@dataclass(eq=False)
class Attempt:
    request: tuple[str, str]
    token: str
    era: int
    """How many losses of data came before it."""
    applied: bool
    known_harmless: bool = False
    excused: bool = False
    """A person has said that it was not applied."""


@dataclass(eq=False)
class Delivery:
    request: tuple[str, str]
    ticket: Ticket
    refusal: Outcome | None = None
    attempt: Attempt | None = None
    """Set while its handler runs."""
    pending: object = None
    """An operation to send until it is confirmed, and what to do with the verdict. Otherwise the next is a claim."""
    held: str = ""
    gone: bool = False


@dataclass
class History:
    attempts: list[Attempt] = field(default_factory=list)
    replies: dict = field(default_factory=lambda: defaultdict(set))
    """The definite final replies, by request and era."""
    successes: set[bytes] = field(default_factory=set)


class Calls(RuleBasedStateMachine):
    def __init__(self, bench, idempotent, lossy):
        super().__init__()
        bench.new_call()
        self.bench, self.ledger, self.idempotent, self.lossy = bench, bench.ledger, idempotent, lossy
        self.history = History()
        self.deliveries = []
        self.echoes = []  # any operation ever sent may arrive once more
        self.late = []  # handlers that outlived their timeout
        self.sent_at = {}
        self.era_sent = {}
        self.era = 0
        self.saved = {}
        self.serial = itertools.count()

    # The promises

    def starts(self, delivery, applied):
        """Once. After a loss it still holds for each request that was sent before."""
        for earlier in [] if self.idempotent else self.history.attempts:
            if self.era_sent[delivery.request] <= earlier.era:
                assert earlier.known_harmless or earlier.excused, f"{delivery.request} starts after {earlier}"
        attempt = Attempt(delivery.request, delivery.ticket.token, self.era, applied)
        self.history.attempts.append(attempt)
        return attempt

    def tell(self, request, reply):
        """Honest: ok means that it happened, and any other definite reply that it did not."""
        if reply == UNKNOWN:
            return
        told = self.history.replies[request, self.era]
        if reply in self.history.successes:
            assert any(a.applied and a.request[1] == request[1] for a in self.history.attempts)
        else:
            # Its own attempts only: a request may be refused, and another of its call succeed later.
            hidden = [a for a in self.history.attempts if a.applied and not a.excused and a.request == request]
            assert not hidden, f"{request} is told {reply}, which hides {hidden}"
        told.add(reply)

    def refused(self, request):
        """Honest: a refusal is never stored once the call has had an effect."""
        for attempt in self.history.attempts:
            if attempt.request[1] == request[1] and self.era_sent[request] <= attempt.era:
                assert attempt.excused or not attempt.applied, f"{request} is refused after {attempt}"

    @invariant()
    def final_replies_agree(self):
        for request, replies in self.history.replies.items():
            assert len(replies) <= 1, f"{request} was told {replies}"

    def every_key_expires(self):
        assert -1 not in self.bench.lifetimes().values()

    def teardown(self):
        """Answered: once all workers are dead, a redelivery of each request comes to a final reply."""
        self.every_key_expires()
        self.deliveries = []
        if self.echoes:
            self.echo(len(self.echoes))
        for request in list(self.sent_at):
            self.bench.lapse()
            delivery = self.deliver(request, refused=False, network="fine", applied=True)
            if delivery.attempt:
                self.end(delivery, sure=True, then="record", network="fine")
            assert delivery.gone, f"{request} is never answered"
        self.final_replies_agree()
        self.every_key_expires()

    # A worker's side

    def send(self, operation, network):
        """The verdict, or None if the sender never learns it."""
        self.echoes.append(operation)
        verdict = None if network == "delayed" else self.bench.do(operation)
        return verdict if network == "fine" else None

    def deliver(self, request, refused, network, applied=False):
        self.era_sent.setdefault(request, self.era)
        if request not in self.sent_at:
            self.bench.tick()  # a cancellation in the same millisecond would cover it in some replays and not in others
        sent_at = self.sent_at.setdefault(request, self.bench.now())
        delivery = Delivery(request, self.bench.ticket(*request, idempotent=self.idempotent, sent_at=sent_at))
        self.deliveries.append(delivery)
        if refused:
            delivery.refusal = self.refusal()
        self.proceed(delivery, network, applied)
        return delivery

    def refusal(self):
        return Outcome.refusal("expired", f"refusal {next(self.serial)}")

    def proceed(self, delivery, network, applied=False):
        if delivery.pending:
            operation, conclude = delivery.pending
            if (verdict := self.send(operation, network)) is not None:
                delivery.pending = None
                conclude(verdict)
            return
        verdict = self.claim(delivery, network)
        if verdict and verdict.kind == "run":
            assert delivery.refusal is None
            delivery.attempt = self.starts(delivery, applied)
            delivery.held = delivery.ticket.token
        elif verdict is not None:
            if verdict.kind == "recorded":
                self.refused(delivery.request)
            self.conclude(delivery, delivery.refusal, verdict)

    def claim(self, delivery, network):
        return self.send(partial(self.ledger.claim, copy.copy(delivery.ticket), delivery.refusal), network)

    def conclude(self, delivery, outcome, verdict):
        delivery.held = ""
        if verdict.kind not in ("wait", "stale"):
            delivery.gone = True
            body = outcome.body if verdict.kind == "recorded" else verdict.body
            self.tell(delivery.request, {"unknown": UNKNOWN, "conflict": CONFLICT}.get(verdict.kind, body))

    def success(self):
        outcome = Outcome.success(next(self.serial), "untrusted", 1, 0, 1000)
        self.history.successes.add(outcome.body)
        return outcome

    def truth(self, attempt):
        attempt.known_harmless = not attempt.applied
        return self.success() if attempt.applied else Outcome.failure("transport", f"failure {next(self.serial)}")

    def end(self, delivery, sure, then, network):
        attempt, delivery.attempt, ticket = delivery.attempt, None, delivery.ticket
        outcome = self.truth(attempt) if sure else Outcome.unknown("timed out", retryable=self.idempotent)
        self.ledger.next_attempt(ticket)
        record = (
            partial(self.ledger.record, ticket, attempt.token, outcome),
            partial(self.conclude, delivery, outcome),
        )

        def rested(verdict):
            delivery.gone = then == "hand over"
            if verdict.kind == "stale":
                delivery.pending = record

        delivery.pending = record
        if then != "record" and outcome.retryable:
            options = {"may_have_applied": not sure, "hand_over": then == "hand over"}
            delivery.pending = (partial(self.ledger.rest, ticket, attempt.token, **options), rested)
        elif not sure:
            self.late.append((delivery, attempt))
        self.proceed(delivery, network)

    def live(self, running):
        return [d for d in self.deliveries if not d.gone and bool(d.attempt) == running]

    @initialize(seed=st.integers())
    def seed(self, seed):
        # Hypothesis picks the rules. Its own values lean to the simplest, so seldom line up the steps of a race.
        self.random = random.Random(seed)

    def chance(self, odds=0.5):
        return self.random.random() < odds

    def network(self):
        return self.random.choices(["fine", "reply lost", "delayed"], [6, 1, 1])[0]

    def ending(self, delivery):
        self.end(
            delivery, self.chance(0.6), self.random.choice(["record", "record", "retry", "hand over"]), self.network()
        )

    @rule()
    def a_request_is_delivered(self):
        if self.chance(0.3):
            self.bench.lapse()
        request = self.random.choice(REQUESTS)
        delivery = self.deliver(request, self.chance(0.2), self.network(), applied=self.chance(0.4))
        if delivery.attempt and self.chance():
            self.ending(delivery)

    @precondition(lambda self: self.live(running=False))
    @rule()
    def a_delivery_goes_on(self):
        delivery = self.random.choice(self.live(running=False))
        if not delivery.refusal and self.chance(0.2):
            delivery.refusal = self.refusal()
        self.proceed(delivery, self.network(), applied=self.chance(0.4))

    @precondition(lambda self: self.live(running=True))
    @rule()
    def a_handler_ends(self):
        self.ending(self.random.choice(self.live(running=True)))

    @precondition(lambda self: any(not delivery.pending for delivery, _ in self.late))
    @rule()
    def a_late_handler_ends(self):
        delivery, attempt = late = self.random.choice([late for late in self.late if not late[0].pending])
        self.late.remove(late)
        outcome = self.truth(attempt)
        verdict = self.send(partial(self.ledger.record, delivery.ticket, attempt.token, outcome), self.network())
        if verdict and verdict.kind == "recorded":
            self.tell(delivery.request, outcome.body)

    @precondition(lambda self: any(d.held for d in self.deliveries))
    @rule()
    def a_lease_is_renewed(self):
        delivery = self.random.choice([d for d in self.deliveries if d.held])
        self.send(partial(self.ledger.renew, delivery.ticket, delivery.held), self.network())

    # Operators and reconcile hooks

    @precondition(lambda self: self.history.attempts and (self.bench.entry() or {}).get("s") == "unknown")
    @rule()
    def an_unknown_call_is_settled(self):
        """Only "not applied" may be mistaken, since the handler may still be running."""
        entry = self.bench.entry()
        attempts = [a for a in self.history.attempts if entry["f"] in (a.request[1], "")]
        if self.chance(0.7):
            for attempt in attempts:
                attempt.excused = True
            self.resolves(entry["t"], applied=False)
            operation = partial(self.bench.store.apply, self.bench.key, "resolve", entry["t"], False, "ops", False)
        elif not any(attempt.applied for attempt in attempts):
            return
        elif self.chance():
            ticket = self.bench.ticket(*attempts[0].request, sent_at=self.sent_at[attempts[0].request])
            operation = partial(self.ledger.record, ticket, entry["t"], self.success())
        else:
            body = self.success().body.decode()
            self.resolves(entry["t"], applied=True)
            operation = partial(self.bench.store.apply, self.bench.key, "resolve", entry["t"], body, "ops", False)
        self.send(operation, self.network())

    def resolves(self, token, applied):
        """An operator is about to."""

    # Faults

    @precondition(lambda self: self.echoes)
    @rule()
    def old_operations_arrive(self):
        self.echo(self.random.randint(1, 6))

    def echo(self, most):
        async def one_batch(operations):
            for result in await asyncio.gather(*(operation() for operation in operations), return_exceptions=True):
                assert isinstance(result, NotYet) or not isinstance(result, BaseException), result

        self.bench.run(one_batch(self.random.sample(self.echoes, min(most, len(self.echoes)))))

    @precondition(lambda self: self.lossy)
    @rule()
    def redis_loses_data(self):
        fault = self.random.choice(["snapshot", "snapshot", "roll back", "wipe"])
        if fault == "snapshot":
            self.saved = self.bench.snapshot()
            return
        self.bench.roll_back(self.saved if fault == "roll back" else {})
        self.era += 1
        self.echoes.clear()  # their connections went with the server


@pytest.mark.parametrize("lossy", [False, True], ids=["durable", "lossy"])
@pytest.mark.parametrize("idempotent", [False, True], ids=["guarded", "idempotent"])
def test_the_promises_hold(bench, idempotent, lossy):
    run_state_machine_as_test(
        lambda: Calls(bench, idempotent, lossy),
        settings=settings(max_examples=80, stateful_step_count=25, suppress_health_check=list(HealthCheck)),
    )
