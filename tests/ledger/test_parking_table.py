"""What the script does with calls that wait for a person. Operations are sent twice, as after a lost reply."""

import itertools
import json

import pytest

from tests.ledger.test_table import DAY, FAILED, OK, REFUSAL, TIMED_OUT, claim, record, resolve, rest, said, twice
from toolfleet.ledger.approvals import CROWDED, Decision
from toolfleet.tools.results.outcome import Outcome

pytestmark = pytest.mark.real_kafka

DENIAL = Outcome.refusal("denied", "no")
USER, ADMIN, DENY = 1, 2, 0
_deciders = itertools.count()


def gated(bench, request_id, fingerprint="A", level=USER, *, sent_at=None, **options):
    return bench.gate(bench.ticket(request_id, fingerprint, sent_at=sent_at), request_id, level, **options)


def decide(bench, token, level):
    decision = "decide", token, str(next(_deciders)), level, "ops", "why", DENIAL.body.decode()
    return twice(bench, bench.store.apply, bench.key, *decision)


def sweep(bench):
    return bench.do(bench.parked.sweep, bench.shard, 10)


def cancel(bench, time):
    for _ in range(2):
        bench.do(bench.parked.cancel, "acme", bench.id, time)


def told(bench, ticket, refusal=None):
    """As `said`, but an error by its code."""
    verdict = said(bench.do(bench.ledger.claim, ticket, refusal))
    return json.loads(verdict).get("error", "ok") if type(verdict) is bytes else verdict


def run(bench, asker, *outcomes):
    assert decide(bench, asker.token, USER) == "recorded"
    owner = gated(bench, "r1")
    assert claim(bench, owner) == 1
    for outcome in outcomes:
        record(bench, owner, outcome)
    return owner


STATES = {
    "parked": lambda bench, asker: None,
    "approved": lambda bench, asker: decide(bench, asker.token, USER),
    "denied": lambda bench, asker: decide(bench, asker.token, DENY),
    "expired": lambda bench, asker: (bench.end_window(), sweep(bench)),
    "cancelled": lambda bench, asker: cancel(bench, bench.now()),
    "running": run,
    "lapsed": lambda bench, asker: (run(bench, asker), bench.lapse()),
    "handed over": lambda bench, asker: rest(bench, run(bench, asker), hand_over=True),
    "done": lambda bench, asker: run(bench, asker, OK),
    "failed": lambda bench, asker: run(bench, asker, FAILED),
    "not applied": lambda bench, asker: resolve(bench, run(bench, asker, TIMED_OUT).token, False),
}


def reach(bench, state, **options):
    asker = gated(bench, "r1", **options)
    assert claim(bench, asker) == "parked"
    STATES[state](bench, asker)
    return asker


ARRIVALS = {  # request_id, fingerprint, the level that the policy asks for, refusal
    "same request": ("r1", "A", USER, None),
    "same request, refused": ("r1", "A", USER, REFUSAL),
    "same request, raised": ("r1", "A", ADMIN, None),
    "new request": ("r2", "A", USER, None),
    "new request, refused": ("r2", "A", USER, REFUSAL),
    "new request, now allowed": ("r2", "A", 0, None),
    "other arguments": ("r1", "B", USER, None),
}
TABLE = {  # a number is the attempt that may start
    "parked": ["parked"] * 6 + ["conflict"],
    "approved": [1, "recorded", "parked", 1, "wait", 1, "conflict"],
    "denied": ["denied"] * 6 + ["parked"],
    "expired": ["expired"] * 3 + ["parked", "recorded", 1, "parked"],
    "cancelled": ["cancelled"] * 3 + ["parked", "recorded", 1, "parked"],
    "running": ["wait"] * 6 + ["conflict"],
    "lapsed": ["unknown"] * 6 + ["conflict"],
    "handed over": [2, "recorded", "parked", 2, "recorded", 2, "conflict"],
    "done": ["ok"] * 6 + ["conflict"],
    "failed": ["failed"] * 3 + ["parked", "recorded", 2, "parked"],
    "not applied": ["unknown"] * 3 + ["parked", "recorded", 2, "parked"],
}


@pytest.mark.parametrize("state", TABLE)
def test_what_each_arrival_is_told(bench, state):
    for arrival, expected in zip(ARRIVALS, TABLE[state], strict=True):
        *ticket, refusal = ARRIVALS[arrival]
        bench.new_call()
        reach(bench, state)
        ticket = gated(bench, *ticket)
        assert told(bench, ticket, refusal) == expected, arrival
        assert told(bench, ticket, refusal) == (REFUSAL.error if expected == "recorded" else expected), arrival


@pytest.mark.parametrize("state", [state for state in STATES if state != "parked"])
def test_a_parking_is_decided_once(bench, state):
    asker = reach(bench, state)
    before = bench.entry()
    assert {decide(bench, asker.token, level) for level in (DENY, USER, ADMIN)} == {"stale"}
    assert bench.entry() == before


@pytest.mark.parametrize("state", STATES)
def test_an_entry_outlasts_the_retention_until_its_debt_is_paid(bench, state):
    reach(bench, state)
    assert bench.lifetimes()[bench.key] > 30 * DAY
    if state in ("denied", "expired", "cancelled", "done", "failed", "not applied"):
        bench.make_due()
        (debt,) = sweep(bench)
        for _ in range(2):
            bench.do(bench.parked.sent, debt)
        assert all(left <= DAY for key, left in bench.lifetimes().items() if key != bench.marker)


def test_a_decision_needs_the_token_the_level_and_an_open_window(bench):
    asker = reach(bench, "parked", level=ADMIN)
    assert decide(bench, "another", ADMIN) == decide(bench, asker.token, USER) == "stale"
    bench.end_window()
    assert decide(bench, asker.token, ADMIN) == "stale"


def test_an_old_decision_or_cancellation_misses_a_later_parking(bench):
    first = reach(bench, "failed")
    assert claim(bench, gated(bench, "r2", sent_at=first.sent_at + 1)) == "parked"
    assert decide(bench, first.token, ADMIN) == "stale"
    cancel(bench, first.sent_at)
    assert bench.entry()["s"] == "parked"


def test_a_cancellation_spares_a_member_that_was_sent_after_it(bench):
    first = reach(bench, "parked")
    retry = gated(bench, "r2", sent_at=first.sent_at + 1)
    claim(bench, retry)
    cancel(bench, first.sent_at)
    assert [debt.text for debt in sweep(bench)] == ["r1"]
    assert (told(bench, first), told(bench, retry)) == ("cancelled", "parked")


def test_a_denial_outlives_another_use_of_its_id(bench):
    reach(bench, "denied")
    other = gated(bench, "r1", "B", level=0)
    assert claim(bench, other) == 1
    record(bench, other, FAILED)
    assert told(bench, gated(bench, "r2")) == "denied"


def test_a_member_is_refused_only_with_the_last(bench):
    asker = reach(bench, "parked")
    claim(bench, gated(bench, "r2"))
    decide(bench, asker.token, USER)
    assert claim(bench, gated(bench, "r1"), REFUSAL) == "wait"
    assert told(bench, gated(bench, "r2"), REFUSAL) == "recorded"
    assert claim(bench, gated(bench, "r1")) == REFUSAL.body


def test_the_wait_ends_with_the_latest_deadline_within_the_window(bench):
    soon = bench.now() + 60_000
    reach(bench, "parked", deadline=soon)
    assert bench.entry()["p"]["ends"] == soon
    claim(bench, gated(bench, "r2", deadline=soon + DAY))
    claim(bench, gated(bench, "r3", deadline=soon))
    assert bench.entry()["p"]["ends"] == bench.entry()["p"]["at"] + 3_600_000


def test_a_request_that_is_crowded_out_keeps_that_answer(bench):
    asker = reach(bench, "parked")
    assert [told(bench, gated(bench, f"r{n}")) for n in range(2, 102)] == ["parked"] * 99 + ["crowded"]
    assert told(bench, asker) == "parked"
    run(bench, asker, OK)
    assert claim(bench, gated(bench, "r101")) == CROWDED.body


def test_a_debt_is_offered_once_a_lease_until_it_is_paid(bench):
    asker = reach(bench, "parked")
    bench.make_due()
    assert sweep(bench) == []
    decide(bench, asker.token, USER)
    (debt,) = sweep(bench)
    assert (debt.text, debt.decision) == ("r1", Decision(USER, "ops", "why"))
    assert sweep(bench) == []
    owner = gated(bench, "r1")
    claim(bench, owner)
    bench.make_due()
    assert sweep(bench) == []
    record(bench, owner, OK)
    bench.make_due()
    assert sweep(bench) == [debt]
    bench.do(bench.parked.sent, debt)
    bench.make_due()
    assert sweep(bench) == []


def test_a_member_hears_at_once_when_a_newer_request_runs_the_call(bench):
    reach(bench, "approved")
    assert claim(bench, gated(bench, "r2")) == 1
    assert [debt.text for debt in sweep(bench)] == ["r1"]


def test_a_debt_does_not_carry_a_later_parkings_decision(bench):
    reach(bench, "cancelled")
    claim(bench, retry := gated(bench, "r2"))
    decide(bench, retry.token, USER)
    assert {debt.text: bool(debt.decision) for debt in sweep(bench)} == {"r1": False, "r2": True}


@pytest.mark.parametrize("then", ["approved", "denied", "expired", "cancelled"])
def test_a_parking_that_a_rollback_restores_neither_runs_again_nor_hides_its_run(bench, then):
    asker = reach(bench, "parked")
    before = bench.snapshot()
    run(bench, asker, OK)
    bench.roll_back(before)
    STATES[then](bench, asker)
    assert told(bench, gated(bench, "r2")) == told(bench, asker) == "unknown"


@pytest.mark.parametrize("state", ["parked", "denied"])
def test_a_forgotten_request_takes_no_part_in_a_later_parking(bench, state):
    old = gated(bench, "r0")
    bench.wipe()
    reach(bench, state)
    assert claim(bench, old) == "unknown"


def test_an_announcement_is_offered_until_it_is_made_or_pointless(bench):
    def offered():
        bench.make_due("unannounced")
        return bench.do(bench.parked.announcements)

    asker = reach(bench, "parked", announce=True)
    (first,) = bench.do(bench.parked.announcements)
    assert (first.token, first.ask) == (asker.token, "the ask")
    assert bench.do(bench.parked.announcements) == []
    assert offered() == [first]
    decide(bench, asker.token, USER)
    assert offered() == []

    assert claim(bench, gated(bench, "r1", level=ADMIN, announce=True)) == "parked"
    bench.do(bench.parked.announced, first)
    (second,) = offered()
    bench.do(bench.parked.announced, second)
    assert offered() == []
