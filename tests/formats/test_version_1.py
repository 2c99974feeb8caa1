"""What version 1 of each format stored must open, whole, in every later release. Never edit the samples in v1/."""

import json
import re
import time
from pathlib import Path

from tests.formats.restoring import restore_key
from toolfleet.broker import Record
from toolfleet.broker.group import Commit
from toolfleet.worker.intake.offsets import Offsets
from toolfleet.worker.intake.overflow import original_of
from toolfleet_contracts import AuditEntry

SAMPLES = Path(__file__).parent / "v1"
TAKEN_AT = 1_798_207_800_000


def sample(fleet, name):
    """As if the fleet had stored it a minute ago."""
    shift = int(time.time() * 1000) - 60_000 - TAKEN_AT
    text = (SAMPLES / name).read_text(encoding="utf-8").replace("sample", fleet.namespace)
    return re.sub(r"\b1798\d{9}\b", lambda moment: str(int(moment[0]) + shift), text)


def restore(fleet):
    for key, stored in json.loads(sample(fleet, "ledger.json")).items():
        restore_key(fleet, key, stored)
    for letter in json.loads(sample(fleet, "dead-letters.json")):
        key, value = letter["key"].encode("latin-1"), letter["value"].encode("latin-1")
        fleet.send_raw(value, key=key, headers=list(map(tuple, letter["headers"])), topic="dead")
    return {fields["id"]: fields for fields in map(json.loads, sample(fleet, "requests.jsonl").splitlines())}


def lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_stored_ledger_and_its_dead_letters_are_served(make_fleet):
    fleet = make_fleet(partitions=1)
    requests = restore(fleet)
    fleet.check_at_end = False  # the history lacks all that happened before the sample was taken

    assert [call["id"] for call in lines(fleet.cli("calls", "list", "--json"))] == ["unknown"]
    letters = lines(fleet.cli("dlq", "list", "--json"))
    assert [letter["reason"] for letter in letters] == ["outcome_unknown", "retries_exhausted", "invalid_request"]
    (asked,) = lines(fleet.cli("approvals", "list", "--json"))
    assert (asked["id"], asked["arguments"]) == ("parked", {"value": "pay"})

    fleet.start_worker()
    names = ["done", "failed", "unknown", "denied", "running"]
    done, *others = map(fleet.reply, fleet.send_all([requests[name] for name in names]))
    assert (done["replayed"], done["content"]["value"]) == (True, {"n": 12345678901234567890123, "text": "é"})
    assert [reply["error"] for reply in others] == ["failed", "outcome_unknown", "denied", "outcome_unknown"]
    assert fleet.reply(fleet.send("write", id="done", request_id="other"))["error"] == "conflict"
    assert not fleet.journal.starts()

    assert fleet.cli("approvals", "approve", "parked", "--tenant", "acme").returncode == 0
    assert fleet.reply(requests["parked"])["ok"]
    assert fleet.cli("dlq", "replay", "--all", "--yes").returncode == 0
    assert fleet.journal.wait("effect", "exhausted")[0]["attempt"] == 4
    assert [start["id"] for start in fleet.journal.starts()] == ["parked", "exhausted"]


def test_stored_audit_entries_lose_no_field():
    stored = (SAMPLES / "audit.jsonl").read_text(encoding="utf-8").splitlines()
    entries = [AuditEntry.model_validate_json(line, extra="forbid") for line in stored]
    assert {entry.status for entry in entries} == {"not_run", "success", "failure", "unknown"}
    assert [(entry.action, entry.operator) for entry in entries if entry.action] == [("deny", "operator")]


def test_stored_commit_metadata_says_what_is_finished():
    offsets = Offsets(Commit(7, "1:7:1,3"))
    assert [offset for offset in range(7, 13) if offsets.begin(offset)] == [7, 11, 12]


def test_a_stored_overflow_record_names_its_original():
    headers = [("mine", b"kept"), ("toolfleet-origin", b"1 sample.calls 3 41 1798207791721")]
    original = original_of(Record("sample.overflow", 0, 5, 1, b"acme", b"{}", headers))
    assert original == Record("sample.calls", 3, 41, 1798207791721, b"acme", b"{}", headers[:1])
