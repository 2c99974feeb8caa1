"""The job that a peer is given does what toolfleet's does."""

import orjson
import pytest
from pydantic import ValidationError

from benchmarks import topics
from benchmarks.contenders.job import Call


def call(**fields):
    return Call(topics.request(7, **fields)[2])


@pytest.mark.parametrize("wrong", [{"arguments": {"n": "seven"}}, {"tool": "other"}, {"allow_writes": False}])
def test_a_request_is_validated(wrong):
    assert call().n == 7
    with pytest.raises(ValidationError):
        call(**wrong)


def test_a_second_delivery_is_answered_from_the_entry():
    first, done = call(), {"ok": True, "content": 7}
    assert call().replay(first.entry(done)) == done
    assert call().replay(first.entry())["error"] == "outcome_unknown"
    assert call(arguments={"n": 8}).replay(first.entry(done))["error"] == "conflict"


def test_both_audit_entries_hold_the_request():
    entries = [orjson.loads(call().audit(outcome)) for outcome in (None, {"ok": True})]
    assert [(entry["phase"], entry["arguments"]) for entry in entries] == [
        ("proposed", {"n": 7}),
        ("outcome", {"n": 7}),
    ]
