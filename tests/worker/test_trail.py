"""What a repair concludes from audit entries, however they come."""

import json
from itertools import permutations

import pytest

from toolfleet.broker import Record
from toolfleet.ledger.repairs import Attempts, Ending, Job
from toolfleet.ledger.replicas import Replicas
from toolfleet.settings import Settings
from toolfleet.worker.repair.trail import Trail
from toolfleet.worker.repair.window import window_of
from toolfleet_contracts.identity import fingerprint

CALL = {"tenant": "acme", "id": "1", "request_id": "1", "tool": "pay", "effect": "write", "fingerprint": "F"}
PROPOSED = CALL | {"phase": "proposed", "status": "not_run", "token": "A"}
RELEASED = PROPOSED | {"action": "release"}
FAILED = CALL | {"phase": "outcome", "status": "failure", "error": "failed", "token": "A"}
UNKNOWN = FAILED | {"status": "unknown", "error": "outcome_unknown"}
NOT_APPLIED = PROPOSED | {"action": "resolve", "applied": False}


def without_token(entry):
    return {name: value for name, value in entry.items() if name not in ("token", "fingerprint")}


def read(*entries):
    trail = Trail()
    values = [entry if isinstance(entry, bytes) else json.dumps(entry).encode() for entry in entries]
    facts = [*trail.read([Record("audit", 0, 0, 1000, None, value, ()) for value in values]), *trail.in_doubt()]
    return trail, facts


def doubts(*entries):
    attempts = [fact for fact in read(*entries)[1] if isinstance(fact, Attempts)]
    return sorted(t for a in attempts for t in a.open), sorted(t for a in attempts for t in a.unknown)


@pytest.mark.parametrize(
    ("entries", "still_open", "unknown"),
    [
        ([PROPOSED], ["A"], []),
        ([PROPOSED, RELEASED], [], []),
        ([PROPOSED, FAILED], [], []),
        ([PROPOSED, PROPOSED | {"token": "B"}, FAILED], ["B"], []),
        ([PROPOSED, UNKNOWN], ["A"], ["A"]),
        ([PROPOSED, UNKNOWN, FAILED], [], []),  # the handler ended after all
        ([PROPOSED, UNKNOWN, PROPOSED | {"token": "B"}, NOT_APPLIED], ["B"], []),
        ([PROPOSED, UNKNOWN, NOT_APPLIED | {"token": "earlier"}], ["A"], ["A"]),
        ([PROPOSED, NOT_APPLIED], ["A"], []),
        ([UNKNOWN | {"token": None}], [], []),  # only this request, which had been told so before
        ([FAILED, PROPOSED], ["A"], []),
        ([PROPOSED, FAILED, PROPOSED], ["A"], []),
        ([without_token(PROPOSED)], ["?1"], []),
        ([without_token(PROPOSED), without_token(FAILED)], [], []),
        ([without_token(PROPOSED), without_token(FAILED) | {"error": "invalid_request"}], ["?1"], []),
        ([PROPOSED | {"effect": "read"}], [], []),
        *(([FAILED | odd], ["?"], []) for odd in ({"v": 2}, {"status": "new"}, {"token": 5}, {"phase": []})),
        *(([PROPOSED | odd], ["?"], []) for odd in ({"action": "new"}, {"action": True}, {"waiting": 1})),
        ([PROPOSED | {"arguments": {"n": 10**400}}], ["A"], []),
        ([PROPOSED, UNKNOWN, NOT_APPLIED | {"token": ""}], ["A"], ["A"]),
    ],
)
def test_what_is_left_in_doubt(entries, still_open, unknown):
    assert doubts(*entries) == (still_open, unknown)


def test_a_release_never_closes_a_later_proposal_of_its_token():
    for entries in permutations([PROPOSED, RELEASED, RELEASED, PROPOSED | {"repeat": 1}]):
        assert doubts(*entries) == (["A"], [])


@pytest.mark.parametrize("value", [b"", b"\xff", b"[]", b"7", b'{"tenant": 1, "id": "1"}', b'{"id": "1"}'])
def test_an_entry_that_names_no_call_puts_all_earlier_requests_in_doubt(value):
    trail, facts = read(value, PROPOSED)
    assert (trail.whole_since, trail.unreadable, len(facts)) == (1001, 1, 1)


def test_a_success_with_no_fingerprint_is_known_by_its_exact_arguments():
    done = without_token(FAILED) | {"status": "success", "arguments": {"n": 2**70 + 1}, "summary": "paid"}
    (whole,), (cut,) = read(done)[1], read(done | {"truncated": True})[1]
    assert isinstance(whole, Ending)
    assert (whole.fingerprint, json.loads(whole.outcome)["summary"]) == (
        fingerprint("pay", {"n": 2**70 + 1}, None, None),
        "paid",
    )
    assert (cut.fingerprint, cut.user, b"paid" in cut.outcome) == ("", None, False)  # it would match anybody's request


def test_finished_calls_leave_nothing_in_memory():
    calls = ({"id": str(number)} for number in range(100))
    trail, _ = read(*(e | call for call in calls for e in (PROPOSED, RELEASED, PROPOSED | {"repeat": 1}, FAILED)))
    assert not list(trail.in_doubt())


def test_how_far_back_a_repair_reads():
    day, now, settings = 86_400_000, 10**12, Settings(retention_seconds=3600, approval_seconds=86_400)
    job = Job([], now - 500, beside_older_workers=False, stopped=now, now=now)
    assert window_of(job, settings) == (now - 15_500, 0, False)
    assert window_of(job._replace(beside_older_workers=True), settings) == (now - day, 0, False)
    assert window_of(job._replace(since=0), settings) == (now - day - 3_600_000, now - day, True)


def test_claims_wait_for_every_replica_then_go_on_without_and_take_it_back():
    replicas = Replicas(patience=5)
    replicas.note_online("primary", 2)
    for now, behind in ((100, True), (104.9, True), (105, False)):
        assert replicas.to_ask_for(now) == 2
        replicas.note_acknowledged(1, now)
        assert (replicas.short_since is not None) == behind
    assert ([replicas.to_ask_for(now) for now in (105, 106, 108)], replicas.missing) == ([2, 1, 2], 1)
    replicas.note_acknowledged(2, 108)
    assert (replicas.wanted, replicas.missing) == (2, 0)
    replicas.note_online("its successor", 0)
    assert (replicas.to_ask_for(120), replicas.missing) == (0, 0)
