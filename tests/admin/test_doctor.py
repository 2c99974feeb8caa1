import json
from dataclasses import replace

import pytest

from scripts.stack import Redis
from tests.support.waiting import eventually
from toolfleet.admin import findings
from toolfleet.broker import Topics
from toolfleet.broker.inspection import ClusterState, TopicState
from toolfleet.settings import Settings

SOUND = {"max.message.bytes": "1048588", "cleanup.policy": "delete", "retention.ms": "-1", "min.insync.replicas": "2"}


def doctor(fleet, **settings):
    result = fleet.cli("doctor", "--json", **settings)
    found = [json.loads(line) for line in result.stdout.splitlines()]
    assert found and all(bool(finding["fix"]) == (finding["level"] != "ok") for finding in found), result
    return result.returncode, {(finding["level"], finding["check"]) for finding in found if finding["level"] != "ok"}


def test_doctor_and_status_follow_a_fleet(fleet):
    one_broker = ("warning", "replication")
    assert doctor(fleet) == (1, {one_broker, ("error", "workers")})
    assert "unknown: no worker is counting" in fleet.cli("status").stdout
    worker = fleet.start_worker()
    eventually(lambda: str(worker.pid) in fleet.cli("status").stdout, "the worker's report")
    assert doctor(fleet) == (0, {one_broker})

    fleet.reply(fleet.send("write", {"fail": "backend"}))
    fleet.reply(waiting := fleet.send("wire"), final=False)
    fleet.expect_unanswered(waiting.id)
    status = json.loads(fleet.cli("status", "--json").stdout)
    assert (status["pending_approvals"], status["unresolved"], len(status["workers"])) == (1, 1, 1)
    fleet.configure_topic("audit", cleanup_policy="compact")
    fleet.configure_topic("replies", max_message_bytes=50_000)
    assert doctor(fleet) == (1, {one_broker, ("error", "retention"), ("error", "sizes"), ("warning", "calls")})
    assert "fix: set cleanup.policy=delete" in fleet.cli("doctor").stdout


def test_a_reply_limit_that_is_raised_on_the_workers_alone(fleet):
    worker = fleet.start_worker(max_reply_bytes=6_000_000)
    (warning,) = worker.logs("too small")
    assert (warning["topics"], warning["fix"]) == ([fleet.topic("replies")], "set max.message.bytes=6148588")
    with fleet.blocking_client() as client:
        reply = client.call("write", {"size": 5_000_000}, allow_writes=True)
    assert (reply.ok, reply.truncated, len(fleet.journal.effects())) == (True, True, 1)
    assert "max.message.bytes" in reply.content
    eventually(lambda: "fix: set max.message.bytes=6148588" in fleet.cli("doctor").stdout, "doctor to say so")

    fleet.configure_topic("replies", max_message_bytes=6_148_588)
    assert doctor(fleet) == (0, {("warning", "replication")})
    with fleet.blocking_client() as client:
        whole = client.call("write", {"size": 5_000_000}, id=reply.id, allow_writes=True)
    assert (whole.replayed, len(whole.content["padding"])) == (True, 5_000_000)


def test_one_server_being_away_does_not_hide_the_others_faults(fleet, closed_address, tmp_path):
    with Redis(tmp_path, {"maxmemory-policy": "allkeys-lru", "appendonly": "no"}) as redis:
        code, found = doctor(fleet, kafka=closed_address, redis=redis.url)
    assert (code, found) == (
        1,
        {("error", "kafka"), ("error", "eviction"), ("warning", "persistence"), ("error", "workers")},
    )
    assert doctor(fleet, namespace="absent", redis=f"redis://{closed_address}") == (
        1,
        {("error", "topics"), ("error", "redis")},
    )


@pytest.mark.parametrize(
    ("topic", "change", "config", "expected"),
    [
        ("calls", {}, {}, []),
        ("calls", {"in_sync": 2}, {}, [("warning", "replication")]),
        ("calls", {"in_sync": 1}, {}, [("error", "replication")]),
        ("calls", {"leaderless": 1}, {}, [("error", "replication")]),
        ("calls", {}, {"min.insync.replicas": "1"}, [("warning", "replication")]),
        ("calls", {}, {"unclean.leader.election.enable": "true"}, [("error", "replication")]),
        ("calls", {}, {"max.message.bytes": "9000000"}, [("warning", "sizes")]),
        ("replies", {}, {"max.message.bytes": "64000"}, [("error", "sizes")]),
        ("audit", {}, {"max.message.bytes": "64000"}, [("error", "sizes")]),
        ("control", {}, {"max.message.bytes": "64000"}, []),
        ("overflow", {}, {"retention.ms": "3600000"}, [("warning", "retention")]),
        ("calls", {}, {"retention.bytes": "1000"}, [("warning", "retention")]),
        ("replies", {}, {"retention.ms": "3600000"}, []),
        ("calls", {"config": {}}, {}, [("warning", "topics")]),
        ("calls", {}, {"max.message.bytes": None}, [("warning", "sizes")]),
        ("calls", {}, {"cleanup.policy": None}, [("warning", "retention")]),
        ("calls", {}, {"min.insync.replicas": None}, [("warning", "replication")]),
        ("calls", {}, {"retention.ms": None}, [("warning", "retention")]),
    ],
)
def test_what_is_wrong_with_a_topic(topic, change, config, expected):
    topics = Topics("toolfleet")
    states = {name: TopicState(12, 3, 3, 0, SOUND) for name in topics.all}
    for name in (topics.dead, topics.overflow):
        states[name] = replace(states[name], config=SOUND | {"max.message.bytes": "4194352"})
    name = f"toolfleet.{topic}"
    states[name] = replace(states[name], **{"config": states[name].config | config} | change)
    found = findings.of_kafka(ClusterState(3, states), Settings())
    assert [(finding.level, finding.check) for finding in found if finding.level != "ok"] == expected


def test_what_is_wrong_with_a_redis():
    info = {"role": "slave", "aof_enabled": 1, "maxmemory": 100, "used_memory": 90, "server_time_usec": 5_000_000}
    info["maxmemory_policy"] = "noeviction"
    assert [f.check for f in findings.of_redis("r", info, now=0) if f.fix] == ["redis", "memory", "clock"]
    assert [f.level for f in findings.of_redis("r", {}, now=0)] == ["warning"]


@pytest.mark.parametrize(("left_out", "check"), [("maxmemory_policy", "eviction"), ("aof_enabled", "persistence")])
def test_what_redis_does_not_say_is_not_guessed(left_out, check):
    info = {"role": "master", "maxmemory_policy": "noeviction", "aof_enabled": 1}
    del info[left_out]
    (finding,) = [finding for finding in findings.of_redis("r", info, now=0) if finding.level != "ok"]
    assert (finding.level, finding.check) == ("warning", check)
    assert finding.found.startswith("cannot tell")
