"""Refs, objects and what names them must open in every later release. Never edit the samples in store-v1/."""

import json
import re
import shutil
import time
from pathlib import Path

from tests.store.app import table
from toolfleet_contracts import AuditEntry

SAMPLES = Path(__file__).parent / "store-v1"


def lines(name):
    return (SAMPLES / name).read_text(encoding="utf-8").splitlines()


def test_a_stored_result_replays_and_a_stored_file_is_read(make_fleet, tmp_path):
    fleet = make_fleet(partitions=1, store=tmp_path.as_uri())
    fleet.check_at_end = False  # the history lacks all that happened before the sample was taken
    shutil.copytree(SAMPLES / "objects", tmp_path / fleet.namespace / "objects")
    ledger = "".join(lines("ledger.json")).replace("sample", fleet.namespace)
    for key, stored in json.loads(re.sub(r"\b1798\d{9}\b", str(int(time.time() * 1000)), ledger)).items():
        fleet.redis.set(key, stored["string"], ex=3600)

    fleet.start_worker("tests.store.app:tools")
    large, file = map(fleet.reply, fleet.send_all(map(json.loads, lines("requests.jsonl"))))
    assert large["replayed"] and not fleet.journal.starts()
    assert file["content"] == "Grüße"
    with fleet.blocking_client() as client:
        assert client.fetch(large["stored"], user_id="ann") == table(20)

    of_large, of_file = (AuditEntry.model_validate_json(line, extra="forbid") for line in lines("audit.jsonl"))
    assert of_large.stored.model_dump() == large["stored"]
    assert of_file.arguments["file"]["name"] == "résumé 1.txt"
