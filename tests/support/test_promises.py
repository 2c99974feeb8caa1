"""Each checker passes a good history, and fails the same history with one thing wrong."""

import json

import pytest
import redis

from tests.support import promises
from tests.support.history import History, Message

NAME = {"tenant": "acme", "id": "1", "request_id": "1", "tool": "write"}
ASK = NAME | {"allow_writes": True}
OK = NAME | {"final": True, "ok": True, "content": {"tenant": "acme"}}
PROPOSED = NAME | {"phase": "proposed", "time": "2030-01-01T00:00:00Z", "authorization": "automatic"}
PROPOSED |= {"status": "not_run"}
OUTCOME = PROPOSED | {"phase": "outcome", "status": "success", "summary": "write()"}
START, EFFECT, NO_EFFECT = (NAME | {"event": e, "kind": "guarded", "time": 0} for e in ("start", "effect", "no_effect"))
LETTER = {"source": "requests/0/0", "reason": "outcome_unknown", "tenant": "acme", "id": "1"}
AGAIN = {"request_id": "2"}
LOST = OK | {"content": None, "replayed": True, "truncated": True, "summary": "write()"}


def error(code, final=True):
    return NAME | {"final": final, "ok": False, "error": code}


def history(requests=(ASK,), replies=(OK,), audit=(PROPOSED, OUTCOME), steps=(START, EFFECT), dead=(), commit=0):
    made = History(steps=list(steps), commits={("requests", 0): commit})
    for kind, records in {"requests": requests, "replies": replies, "audit": audit}.items():
        for offset, fields in enumerate(records):
            made.add(kind, Message(kind, 0, offset, 1000, b"acme", json.dumps(fields).encode(), []))
    for offset, letter in enumerate(dead):
        headers = [(f"toolfleet-{name}", value.encode()) for name, value in letter.items()]
        made.add("dead", Message("dead", 0, offset, 1000, None, b"", headers))
    return made


def retried(reply):
    return {
        "requests": [ASK, ASK | AGAIN],
        "replies": [OK, reply | AGAIN],
        "audit": [PROPOSED, OUTCOME, OUTCOME | AGAIN],
    }


UNREADABLE = {"requests": ["text"], "replies": [], "audit": [], "steps": []}
GOOD = {
    "a plain call": {"commit": 1},
    "duplicate replies": {"replies": [OK, error("in_progress", final=False), OK | {"replayed": True}]},
    "unknown beside the truth": {"replies": [error("outcome_unknown"), OK], "dead": [LETTER]},
    "a second start after no effect": {"steps": [START, NO_EFFECT, START, EFFECT]},
    "an idempotent call run twice": {"steps": [step | {"kind": "idempotent"} for step in (START, EFFECT) * 2]},
    "a conflict": {"requests": [ASK, ASK | {"tool": "other"}], "replies": [OK, error("conflict")]},
    "a replay whose content Redis lost": {"replies": [OK, LOST]},
    "a replay": retried(OK),
    "a dead letter": UNREADABLE | {"dead": [{"source": "requests/0/0", "reason": "invalid_request"}], "commit": 1},
}
BAD = [
    ("answered", {"replies": []}),
    ("answered", {"replies": [error("in_progress", final=False)]}),
    ("answered", {"audit": [PROPOSED]}),
    ("answered", {"replies": [], "dead": [LETTER]}),
    ("answered", {"requests": [ASK, ASK | AGAIN]}),
    ("answered", UNREADABLE),
    ("committed_safely", {"replies": [], "commit": 1}),
    ("once", {"steps": [START, EFFECT, START, EFFECT]}),
    ("once", {"steps": [START, START, EFFECT]}),
    ("honest", {"replies": [error("failed")]}),
    ("honest", {"steps": [START]}),
    ("honest", retried(error("expired"))),
    ("consistent", {"replies": [OK, OK | {"content": 2}]}),
    ("consistent", {"replies": [error("failed"), error("expired")], "steps": []}),
    *(("consistent", {"replies": [OK, LOST | {flag: False}]}) for flag in ("replayed", "truncated")),
    *(("consistent", {"replies": [OK, LOST | {"summary": summary}]}) for summary in (None, "another()")),
    ("consistent", {"replies": [error("failed"), LOST]}),
    ("consistent", {"replies": [OK, LOST, OK | {"content": 2}]}),
    ("gated", {"requests": [NAME]}),
    ("gated", {"audit": [OUTCOME]}),
    ("gated", {"steps": [START | {"tenant": "other"}]}),
    ("gated", {"steps": [START | {"kind": "approved"}, EFFECT]}),
    ("gated", {"replies": [error("not_permitted")], "steps": [START]}),
    ("gated", {"replies": [OK | {"content": {"tenant": "other"}}]}),
    ("gated", {"replies": [OK, OK | {"tenant": "other"}]}),
    ("well_formed", {"replies": [OK | {"ok": "yes"}]}),
    ("well_formed", {"replies": [OK | {"surprise": 1}]}),
    ("well_formed", {"audit": [PROPOSED, OUTCOME | {"status": "fine"}]}),
    ("unknowns_are_buried", {"replies": [error("outcome_unknown")]}),
    ("unknowns_are_buried", {"replies": [error("outcome_unknown")], "dead": [LETTER | {"id": "2"}]}),
]


@pytest.mark.parametrize("case", GOOD)
def test_a_good_history_breaks_no_promise(case):
    assert promises.broken(history(**GOOD[case])) == []


@pytest.mark.parametrize(("promise", "changes"), BAD)
def test_a_bad_history_breaks_its_promise(promise, changes):
    assert any(breach.startswith(f"{promise}: ") for breach in promises.broken(history(**changes)))


def test_every_checker_is_shown_to_fail():
    assert {promise for promise, _ in BAD} == {checker.__name__ for checker in promises.CHECKERS}


def test_an_excuse_covers_one_promise_and_its_own_calls_only():
    unanswered = history(replies=[])
    assert not promises.broken(unanswered, {("answered", "1")})
    assert promises.broken(unanswered, {("answered", "2"), ("once", None)})
    assert promises.broken(history(replies=[], commit=1), {("answered", None)})


def test_only_undeclared_errors_are_reported():
    lines = [{"level": "warning", "event": "odd"}, {"level": "error", "event": "it broke"}, {"text": "Traceback (most"}]
    assert len(promises.undeclared_errors(lines, [])) == 2
    assert len(promises.undeclared_errors(lines, ["broke"])) == 1


@pytest.mark.real_kafka
def test_a_key_that_never_expires_is_reported(redis_url, namespace):
    with redis.Redis.from_url(redis_url) as client:
        client.set(f"{namespace}:key", 1)
        found = promises.keys_without_expiry(client, namespace)
        client.expire(f"{namespace}:key", 60)
        assert (len(found), promises.keys_without_expiry(client, namespace)) == (1, [])


def test_a_fleet_reports_a_request_that_nobody_answered(fleet):
    fleet.send()
    with pytest.raises(AssertionError, match=r"answered: .* lacks a final reply"):
        fleet.check()
