"""Which letters may be replayed, and as what."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.admin.letters import headers
from toolfleet.admin.letter import Letter, visible_payload
from toolfleet.admin.replay import Rules, destination
from toolfleet.admin.times import parse_time
from toolfleet.broker import Record, Topics
from toolfleet.errors import UsageError
from toolfleet.ledger.operators import Entry, Survey
from toolfleet.settings import Settings
from toolfleet_contracts.identity import fingerprint

FIELDS = {"id": "1", "tenant": "acme", "tool": "pay", "allow_writes": True}
SENT, NOW = 1_700_000_000_000, 1_700_000_500_000
MEMORIES = {"whole": (0, 0), "lost": (SENT + 1, 0), "expired": (0, SENT + 1)}


def letter(value=None, reason="retries_exhausted", own=(), source="toolfleet.calls/0/7", **more):
    value = json.dumps(FIELDS).encode() if value is None else value
    added = headers(FIELDS, source, SENT, reason, **more)
    return Letter.read(Record("toolfleet.dead", 0, 0, SENT, b"acme", value, [*own, *added]))


def plan(letter, state=None, memory="whole", by=None, tool="pay", **options):
    entry = state and Entry(state, tool, fingerprint(tool, {}, None, None), "token", 1, SENT, by=by)
    rules = Rules(Settings(), lambda topic: 2 * (topic == "toolfleet.replies"), **options)
    return rules.plan(letter, Survey(entry, *MEMORIES[memory], NOW))


@pytest.mark.parametrize(
    "reason", ["outcome_unknown", "worker_killer", "undeliverable", "exception", "from_the_future"]
)
@pytest.mark.parametrize(
    ("state", "memory", "standing"),
    [
        ("unknown", "whole", "unresolved"),
        (None, "lost", "forgotten"),
        (None, "expired", "forgotten"),
        ("failed", "lost", "forgotten"),
        ("running", "lost", "forgotten"),
    ],
)
def test_no_option_sends_a_guarded_call_that_may_have_applied(reason, state, memory, standing):
    found = plan(letter(reason=reason), state, memory, allow_forgotten=True, lift_deadline=True)
    assert (found.standing, found.value) == (standing, None)
    assert "toolfleet calls resolve" in found.advice


@pytest.mark.parametrize(
    ("made", "ledger", "standing"),
    [
        ({}, {"state": "failed"}, "ready"),
        ({}, {"state": "running"}, "ready"),
        ({}, {"state": "unknown"}, "unresolved"),
        ({}, {"memory": "expired"}, "forgotten"),
        ({}, {"memory": "expired", "allow_forgotten": True}, "ready"),
        ({}, {"state": "done", "tool": "other"}, "conflict"),
        ({"reason": "invalid_request"}, {}, "ready"),
        ({"reason": "outcome_unknown"}, {}, "forgotten"),
        ({"reason": "outcome_unknown"}, {"state": "failed", "tool": "other", "by": "operator"}, "forgotten"),
        ({"reason": "outcome_unknown"}, {"state": "failed", "by": "operator", "memory": "lost"}, "ready"),
        ({"reason": "outcome_unknown"}, {"state": "done"}, "settled"),
        ({"reason": "outcome_unknown", "idempotent": "true"}, {"state": "unknown"}, "ready"),
        ({"reason": "worker_killer", "effect": "read"}, {"memory": "lost"}, "ready"),
        ({"reason": "outcome_unknown", "own": [("toolfleet-idempotent", b"true")]}, {}, "forgotten"),
        ({"truncated": 5_000_000}, {}, "invalid"),
        ({"version": 2}, {}, "invalid"),
        ({"value": b"\xff"}, {}, "invalid"),
        ({"value": json.dumps(FIELDS | {"reply_to": "toolfleet.replies.gone"}).encode()}, {}, "invalid"),
        ({"value": json.dumps(FIELDS | {"reply_partition": 2}).encode()}, {}, "invalid"),
        ({"value": json.dumps(FIELDS | {"x": "x" * 899_900}).encode()}, {}, "invalid"),
    ],
)
def test_standing(made, ledger, standing):
    found = plan(letter(**made), **ledger)
    assert found.standing == standing
    assert (found.value is not None) == (standing in ("ready", "settled"))


def test_lifting_a_deadline_changes_nothing_else():
    kept = '"id":"1","tenant" : "acme","tool":"pay","arguments":{"deadline":1e2,"n":%d,"x":0.10000000000000000001}'
    kept %= 2**80 + 1
    late = letter(f'\ufeff {{"dead\\u006cine":"2020-01-01T00:00:00Z", "request_id":"r",\n{kept}\n}} '.encode())
    assert plan(late).standing == "expired"
    assert plan(late, lift_deadline=True).value.decode() == f'{{{kept},"request_id":"{late.replay_request_id}"}}'


@given(
    st.dictionaries(
        st.text().map("x{}".format),
        st.recursive(
            st.none() | st.integers() | st.text('{}[]",:\\é'),
            lambda v: st.lists(v) | st.dictionaries(st.text(), v),
            max_leaves=5,
        ),
    ),
    st.sampled_from([None, 2]),
)
def test_a_replay_is_the_same_request_with_a_deadline_still_to_come(extra, indent):
    fields = extra | FIELDS | {"deadline": "2999-01-01T00:00:00Z"}
    made = letter(json.dumps(fields, indent=indent).encode())
    assert json.loads(plan(made, lift_deadline=True).value) == fields | {"request_id": made.replay_request_id}


def test_a_letters_id_is_a_stored_format():
    assert letter().id == letter(reason="outcome_unknown").id == "fbae19af7f96"


def test_a_replay_goes_only_to_a_topic_of_requests():
    topics = Topics("toolfleet")
    assert destination(letter(source="toolfleet.calls.acme/0/1"), topics) == "toolfleet.calls.acme"
    assert destination(letter(source="toolfleet.control/0/1"), topics) == "toolfleet.calls"


def test_a_payload_that_is_no_json_can_be_seen():
    assert visible_payload(letter(b"{oops"))["text"] == "{oops"
    assert visible_payload(letter(b"\xff"))["base64"] == "/w=="


def test_times():
    assert parse_time("2030-01-31t13:00:00+01:00") == datetime(2030, 1, 31, 12, tzinfo=UTC)
    assert datetime.now(UTC) <= parse_time("1h30m") + timedelta(minutes=90) <= datetime.now(UTC)


@pytest.mark.parametrize("text", ["", "2", "2030-01-31T12:00:00", "yesterday", "9999999999d"])
def test_what_is_no_time(text):
    with pytest.raises(UsageError, match="is not a time"):
        parse_time(text)
