"""What the script does in each state. Every operation is sent twice, as after a lost reply."""

import asyncio
import json

import pytest

from toolfleet.ledger.failures import UnreadableEntry
from toolfleet.ledger.strikes import Strikes
from toolfleet.tools.results.outcome import Outcome

pytestmark = pytest.mark.real_kafka

# cjson would round the number and turn [] into {}, if it ever read a result.
OK = Outcome.success({"n": 12345678901234567891, "list": [], "text": "é/\0😀"}, "untrusted", 1, 1.5, 1000)
FAILED = Outcome.failure("transport", "no route")
TIMED_OUT = Outcome.unknown("timed out", retryable=False)
REFUSAL = Outcome.refusal("expired", "too late")
DAY = 86_400_000


def twice(bench, operation, *arguments, **options):
    first, second = (bench.do(operation, *arguments, **options) for _ in range(2))
    assert said(first) == said(second)
    return said(first)


def said(verdict):
    if type(verdict) is int:
        return verdict
    if type(verdict) is list:
        return verdict[0].decode()
    return {"run": verdict.attempt, "answer": verdict.body}.get(verdict.kind, verdict.kind)


def claim(bench, ticket, refusal=None):
    return twice(bench, bench.ledger.claim, ticket, refusal)


def record(bench, ticket, outcome):
    return twice(bench, bench.ledger.record, ticket, ticket.token, outcome)


def rest(bench, ticket, *, applied=False, hand_over=False):
    return twice(bench, bench.ledger.rest, ticket, ticket.token, may_have_applied=applied, hand_over=hand_over)


def resolve(bench, token, outcome):
    return twice(bench, bench.store.apply, bench.key, "resolve", token, outcome and outcome.body.decode(), "ops", "why")


STATES = {
    "running": lambda bench, owner: None,
    "lapsed": lambda bench, owner: bench.lapse(),
    "resting": lambda bench, owner: rest(bench, owner),
    "handed over": lambda bench, owner: rest(bench, owner, hand_over=True),
    "handed over in doubt": lambda bench, owner: rest(bench, owner, applied=True, hand_over=True),
    "done": lambda bench, owner: record(bench, owner, OK),
    "failed": lambda bench, owner: record(bench, owner, FAILED),
    "unknown": lambda bench, owner: record(bench, owner, TIMED_OUT),
    "applied": lambda bench, owner: (record(bench, owner, TIMED_OUT), resolve(bench, owner.token, OK)),
    "not applied": lambda bench, owner: (record(bench, owner, TIMED_OUT), resolve(bench, owner.token, False)),
}


def reach(bench, state, *, idempotent=False):
    owner = bench.ticket("r1", idempotent=idempotent)
    assert claim(bench, owner) == 1
    STATES[state](bench, owner)
    return owner


ARRIVALS = {  # request_id, fingerprint, idempotent, refusal
    "same request": ("r1", "A", False, None),
    "same request, refused": ("r1", "A", False, REFUSAL),
    "same request, idempotent": ("r1", "A", True, None),
    "new request": ("r2", "A", False, None),
    "new request, refused": ("r2", "A", False, REFUSAL),
    "new request, idempotent": ("r2", "A", True, None),
    "other arguments": ("r1", "B", False, None),
}
REFUSED = REFUSAL.body
TABLE = {  # a number is the attempt that may start
    "running": ["wait"] * 6 + ["conflict"],
    "lapsed": ["unknown", "unknown", 2, "unknown", "unknown", 2, "conflict"],
    "resting": ["wait"] * 6 + ["conflict"],
    "handed over": [2, REFUSED, 2, 2, REFUSED, 2, "conflict"],
    "handed over in doubt": ["unknown", "unknown", 2, "unknown", "unknown", 2, "conflict"],
    "done": [OK.body] * 6 + ["conflict"],
    "failed": [FAILED.body] * 3 + [2, REFUSED, 2, 1],
    "unknown": ["unknown"] * 5 + [2, "conflict"],
    "applied": [OK.body] * 6 + ["conflict"],
    "not applied": ["unknown"] * 3 + [2, REFUSED, 2, 1],
}


@pytest.mark.parametrize("state", TABLE)
def test_what_each_arrival_is_told(bench, state):
    for arrival, expected in zip(ARRIVALS, TABLE[state], strict=True):
        request_id, fingerprint, idempotent, refusal = ARRIVALS[arrival]
        bench.new_call()
        reach(bench, state, idempotent=idempotent)
        ticket = bench.ticket(request_id, fingerprint, idempotent=idempotent)
        for _ in range(2):
            verdict = said(bench.do(bench.ledger.claim, ticket, refusal))
            assert (REFUSED if verdict == "recorded" else verdict) == expected, arrival


@pytest.mark.parametrize("state", STATES)
def test_a_stranger_changes_nothing(bench, state):
    reach(bench, state)
    before, stranger = bench.entry(), bench.ticket("r1")
    assert {record(bench, stranger, outcome) for outcome in (OK, FAILED, TIMED_OUT)} == {"stale"}
    assert rest(bench, stranger, hand_over=True) == resolve(bench, stranger.token, False) == "stale"
    assert twice(bench, bench.ledger.renew, stranger, stranger.token) == "stale"
    assert bench.entry() == before


@pytest.mark.parametrize("state", STATES)
def test_unsettled_entries_outlast_the_retention(bench, state):
    reach(bench, state)
    left = bench.lifetimes()[bench.key]
    assert DAY / 2 < left <= DAY if state in ("done", "failed", "applied", "not applied") else left > 30 * DAY
    assert bench.beat()[1] == (state == "unknown")


def test_a_refusal_and_a_conflict_bind_their_own_request_only(bench):
    assert said(bench.do(bench.ledger.claim, bench.ticket("r0"), REFUSAL)) == "recorded"
    owner = reach(bench, "running")
    assert claim(bench, bench.ticket("r2", "B")) == "conflict"
    record(bench, owner, FAILED)
    assert claim(bench, bench.ticket("r0")) == REFUSED
    assert claim(bench, bench.ticket("r2", "B")) == "conflict"
    assert claim(bench, bench.ticket("r3", "B")) == 1


def test_a_renewal_keeps_a_claim_but_does_not_undo_a_hand_over(bench):
    owner = reach(bench, "lapsed")
    assert twice(bench, bench.ledger.renew, owner, owner.token) == "recorded"
    assert claim(bench, bench.ticket("r1")) == "wait"
    rest(bench, owner, hand_over=True)
    twice(bench, bench.ledger.renew, owner, owner.token)
    assert claim(bench, bench.ticket("r1")) == 2


def test_a_resting_owner_starts_its_next_attempt_and_the_last_cannot_touch_it(bench):
    owner = reach(bench, "resting")
    bench.ledger.next_attempt(owner)
    assert claim(bench, owner) == 2
    assert twice(bench, bench.ledger.record, owner, owner.earlier_token, FAILED) == "stale"


@pytest.mark.parametrize("outcome", [OK, FAILED])
def test_a_late_owner_settles_an_unknown_call(bench, outcome):
    owner = reach(bench, "lapsed")
    assert claim(bench, bench.ticket("r1")) == "unknown"
    assert record(bench, owner, outcome) == "recorded"
    assert record(bench, owner, TIMED_OUT) == "stale"
    assert claim(bench, bench.ticket("r1")) == outcome.body
    assert bench.beat()[1] == 0


def test_a_late_ok_overrules_not_applied(bench):
    owner = reach(bench, "not applied")
    assert record(bench, owner, OK) == "recorded"
    assert resolve(bench, owner.token, False) == "stale"
    assert claim(bench, bench.ticket("r2")) == OK.body


def test_a_resent_resolve_misses_a_later_attempt(bench):
    owner, retry = reach(bench, "not applied"), bench.ticket("r2")
    assert claim(bench, retry) == 2
    assert record(bench, retry, TIMED_OUT) == "unknown"
    assert resolve(bench, owner.token, False) == "stale"
    assert claim(bench, bench.ticket("r3")) == "unknown"


def test_a_harmless_failure_says_nothing_of_the_attempt_taken_over(bench):
    reach(bench, "lapsed", idempotent=True)
    heir = bench.ticket("r2", idempotent=True)
    assert claim(bench, heir) == 2
    assert record(bench, heir, FAILED) == "unknown"


@pytest.mark.parametrize("loss", ["wipe", "rollback", "age"])
@pytest.mark.parametrize(
    ("idempotent", "refusal", "expected"), [(False, None, "unknown"), (True, REFUSAL, "unknown"), (True, None, 1)]
)
def test_a_request_older_than_the_ledger_remembers(bench, loss, idempotent, refusal, expected):
    old = bench.ticket("r1", idempotent=idempotent, sent_at=bench.now() - (2 * DAY if loss == "age" else 0))
    if loss != "age":
        bench.roll_back(bench.snapshot() if loss == "rollback" else {})
    assert claim(bench, old, refusal) == expected


def test_a_request_sent_after_a_loss_runs(bench):
    bench.wipe()
    assert claim(bench, bench.ticket("r1")) == 1


@pytest.mark.parametrize("redelivered", [False, True])
def test_an_owner_whose_claim_was_lost_still_records_its_success(bench, redelivered):
    owner = reach(bench, "running")
    bench.wipe()
    if redelivered:
        assert claim(bench, bench.ticket("r1", sent_at=owner.sent_at)) == "unknown"
    assert record(bench, owner, OK) == "recorded"
    assert claim(bench, bench.ticket("r2")) == OK.body


def test_after_a_loss_a_conflict_does_not_hide_an_effect(bench):
    owner = reach(bench, "done")
    bench.wipe()
    claim(bench, bench.ticket("r2", "B", sent_at=owner.sent_at))
    assert claim(bench, bench.ticket("r1", sent_at=owner.sent_at)) == "unknown"


@pytest.mark.parametrize("loss", ["wipe", "rollback"])
def test_after_a_loss_a_failure_does_not_hide_another_attempt(bench, loss):
    frozen, heir = reach(bench, "lapsed", idempotent=True), bench.ticket("r1", idempotent=True)
    before = bench.snapshot()
    assert claim(bench, heir) == 2
    assert record(bench, heir, OK) == "recorded"
    bench.roll_back(before if loss == "rollback" else {})
    assert record(bench, frozen, FAILED) in ("unknown", "stale")


def test_an_entry_of_a_later_version_fails_alone(bench):
    bench.redis.set(bench.key, json.dumps({"v": 2}), ex=60)

    async def one_batch():
        operations = bench.ledger.claim(bench.ticket("r1")), Strikes(bench.store).add("calls/0/7", "t", 0)
        return await asyncio.gather(*operations, return_exceptions=True)

    error, strikes = bench.run(one_batch())
    assert isinstance(error, UnreadableEntry)
    assert "upgrade toolfleet" in str(error)
    assert strikes == 0


def test_strikes_count_starts_that_never_ended(bench):
    def strike(token, known):
        return twice(bench, Strikes(bench.store).add, "calls/0/7", token, known)

    assert [strike("a", 0), strike("b", 0), strike("c", 1), strike("d", 0)] == [0, 1, 1, 2]
    bench.do(Strikes(bench.store).clear, "calls/0/7")
    assert strike("e", 0) == 0


def test_an_attempt_that_is_given_back_is_not_counted_and_leaves_no_doubt(bench):
    owner = reach(bench, "running")
    assert twice(bench, bench.ledger.unstart, owner, owner.token) == "recorded"
    assert claim(bench, bench.ticket("r2")) == "wait"
    bench.lapse()
    assert claim(bench, bench.ticket("r1")) == 1


def test_a_first_claim_and_its_success_are_stored_as_the_general_steps_store_them(bench):
    entries = []
    for renewed in (False, True):  # a renewal writes the entry anew, so the record then takes the general steps
        bench.new_call()
        owner = reach(bench, "running") if renewed else bench.ticket("r1")
        assert said(bench.do(bench.ledger.claim, owner)) == 1
        running = bench.entry()
        assert record(bench, owner, OK) == "recorded"
        entries.append([entry | {"t": 0, "at": 0, "l": "l" in entry} for entry in (running, bench.entry())])
    assert entries[0] == entries[1]


def test_a_large_answer_is_sent_only_to_a_worker_that_has_made_room(bench):
    large = Outcome.success("x" * 50_000, "untrusted", 1, 1, 100_000)
    record(bench, reach(bench, "running"), large)
    ticket = bench.ticket("r2")
    assert bench.do(bench.ledger.claim, ticket, REFUSAL)[:2] == ("large", b"%d" % len(large.body))
    ticket.has_room = True
    assert claim(bench, ticket) == large.body
