"""Puts the samples of v1-more/ on a fleet's servers, as if that fleet had stored them a few minutes ago."""

import json
import re
import time
from datetime import datetime, timedelta
from pathlib import Path

from confluent_kafka import TopicCollection

from tests.formats.app import STEP_SECONDS
from toolfleet_contracts.identity import digest

SAMPLES = Path(__file__).parent / "v1-more"
FACTS = json.loads((SAMPLES / "facts.json").read_text())
_MINUTE = 60_000
_TIME = re.compile(
    r"(?P<iso>\d{4}-\d\d-\d\dT\d\d:\d\d)|(?<=:activity:)(?P<minutes>\d+)"
    r"|\b(?P<milliseconds>1(?:79|80)\d{10})\b|\b(?P<seconds>1(?:79|80)\d{7})(?=\.\d)"
)


def as_stored(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()]


def restore(fleet, ledger):
    """Restores the topics, the copies of the calls topic's commits, and the keys in the file `ledger`."""
    # Whole minutes, as the activity is counted. By now each waiting call's next step is due.
    minutes = (int(time.time() - STEP_SECONDS) * 1000 - FACTS["taken_at"]) // _MINUTE
    # With another replication id in the markers, every test would be of a repair.
    server = str(fleet.redis.info("replication")["master_replid"])[:12]

    def read(name):
        text = _TIME.sub(lambda found: _later(found, minutes), (SAMPLES / name).read_text())
        text = re.sub(r'(?<=\\"server\\":\\")[0-9a-f]{12}', server, text)
        return map(json.loads, text.replace("sample", fleet.namespace).splitlines())

    fleet.create_pool("billing")
    producer = fleet.producer()
    for record in read("records.jsonl"):
        producer.produce(fleet.topic(record.pop("topic")), **record | {"headers": [*map(tuple, record["headers"])]})
    assert producer.flush(60) == 0

    for key, stored in read(ledger):
        restore_key(fleet, key, stored)
    _restore_commits(fleet)


def _later(found, minutes):
    if found.lastgroup == "iso":
        return (datetime.fromisoformat(found[0]) + timedelta(minutes=minutes)).isoformat(timespec="minutes")
    return str(int(found[0]) + minutes * {"minutes": 1, "seconds": 60, "milliseconds": _MINUTE}[found.lastgroup])


def restore_key(fleet, key, stored):
    ((kind, value),) = stored.items()
    if kind == "hash":
        fleet.redis.hset(key, mapping=value)
    else:
        (fleet.redis.set if kind == "string" else fleet.redis.zadd)(key, value)
    fleet.redis.expire(key, 3600)


def _restore_commits(fleet):
    """A copy's key is a hash of its topic's name, and it holds the topic's id. Both are new here."""
    stored, topic = dict(as_stored("ledger.jsonl")), fleet.topic("calls")
    id = fleet.admin.describe_topics(TopicCollection([topic]))[topic].result().topic_id
    for partition in range(fleet.partitions):
        copy = json.loads(stored[_commit_key("sample", partition)]["string"])
        copy["id"] = f"{id.get_most_significant_bits()}/{id.get_least_significant_bits()}"
        fleet.redis.set(_commit_key(fleet.namespace, partition), json.dumps(copy), ex=3600)


def _commit_key(namespace, partition):
    name = digest(f"{namespace}.calls/{partition}")
    return f"{namespace}:{{{namespace}{int(name[:2], 16) % 64}}}:commit:{name}"
