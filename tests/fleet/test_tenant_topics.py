"""A tenant's own topics, on which an ACL, not the request, says who is calling."""

import json
import time

import pytest

from tests.support.fleet import request
from toolfleet.broker import Topics
from toolfleet.errors import UsageError
from toolfleet.settings import load_settings


@pytest.fixture
def own(make_fleet):
    fleet = make_fleet(tenant_topics="bank")
    fleet.recorder.watch(fleet.topic("calls.bank"), fleet.partitions, "requests")
    fleet.recorder.watch(fleet.topic("replies.bank"), fleet.partitions, "replies")
    return fleet


def send(fleet, topic, tool="write", arguments=None, **fields):
    return fleet.send_all([request(tool, arguments, **fields)], topic=topic)[0]


def test_a_tenant_is_served_on_its_own_topics_and_nowhere_else(own):
    own.start_worker()
    with own.blocking_client("bank", tenant_topics="bank") as client:
        paid = client.call("write", {"value": "private"}, id="pay", allow_writes=True)
        assert paid.ok
        with pytest.raises(UsageError, match="a client of its own"):
            client.call("read", tenant="acme")
    assert own.reply(("bank", "pay", paid.request_id)).topic == own.topic("replies.bank")

    def refusal(call):
        reply = own.reply(call)
        assert reply["error"] == "invalid_request" and "private" not in reply.value.decode()
        return reply["issues"][0]["path"], reply.topic.removeprefix(own.topic(""))

    own.excuse("honest", "pay")  # a stranger is told nothing of the call
    stranger = send(own, "calls", arguments={"value": "private"}, tenant="bank", id="pay", request_id="stolen")
    assert refusal(stranger) == ("/tenant", "replies")
    assert refusal(send(own, "calls.bank", tenant="acme")) == ("/tenant", "replies.bank")
    assert refusal(send(own, "calls.bank", tenant="bank", reply_to=own.topic("replies"))) == (
        "/reply_to",
        "replies.bank",
    )
    assert refusal(send(own, "calls", tenant="acme", reply_to=own.topic("replies.bank"))) == ("/reply_to", "replies")
    named = own.create_topic("replies.bank.eu")
    assert own.reply(send(own, "calls.bank", tenant="bank", reply_to=named)).topic == named
    assert len(own.journal.starts()) == 2

    listed = [json.loads(line) for line in own.cli("dlq", "list", "--json").stdout.splitlines()]
    assert len(listed) == 4
    own.cli("dlq", "replay", "--all", "--yes")
    own.recorder.catch_up()
    assert len(own.history.requests) == 6, "a replay must not carry a refused request past the rule"


def test_overflow_approvals_and_replays_keep_a_call_on_its_tenants_topics(own):
    worker = own.start_worker(concurrency=5)
    own.send_all([request("read", {"gate": "go"}, tenant="bank") for _ in range(1200)], topic="calls.bank")
    worker.wait_metric("toolfleet_overflowed_calls_total", lambda count: count > 0)
    own.journal.open("go")

    wire = send(own, "calls.bank", "wire", tenant="bank")
    own.reply(wire, final=False)
    assert own.cli("approvals", "approve", wire.id, "--tenant", "bank").returncode == 0
    assert own.reply(wire)["ok"]

    failed = send(own, "calls.bank", "write_retried", {"fail": "unreachable", "fail_times": 3}, tenant="bank")
    own.dead_letter(failed)
    own.reply(failed)
    assert own.cli("dlq", "replay", "--all", "--yes").returncode == 0
    own.journal.wait("effect", failed.id)
    own.settle()
    assert {reply.topic for reply in own.history.replies} == {own.topic("replies.bank")}
    assert {reply.get("error") for reply in own.history.replies} == {None, "pending_approval", "failed"}


def test_no_tenants_reply_topics_lie_within_anothers():
    topics = Topics("ns", ["a"])
    names = ["ns.replies", "ns.replies.a", "ns.replies.a.x", "ns.replies.ab", "ns.calls"]
    assert [name for name in names if topics.may_answer(topics.lane_of("a"), name)] == names[1:3]
    assert [name for name in names if topics.may_answer(topics.lane_of("b"), name)] == [names[0], names[3]]
    assert load_settings(tenant_topics="a, b,").tenant_topics == ("a", "b")
    with pytest.raises(UsageError, match="--tenant-topics"):
        load_settings(tenant_topics="a.b")


def test_a_worker_that_has_not_heard_of_a_tenants_topic_still_holds_its_records_to_that_tenant(fleet):
    fleet.create_topic("replies.bank", fleet.partitions)
    fleet.start_worker()
    fleet.check_at_end = False  # the requests are in no calls topic of this fleet

    def moved(offset, tenant):
        origin = f"1 {fleet.topic('calls.bank')} 0 {offset} {int(time.time() * 1000)}"
        return fleet.send_all([request(tenant=tenant)], topic="overflow", headers=[("toolfleet-origin", origin)])[0]

    forged, honest = moved(0, "acme"), moved(1, "bank")
    assert (fleet.reply(forged)["error"], fleet.reply(honest)["ok"]) == ("invalid_request", True)
    assert [start["tenant"] for start in fleet.journal.starts()] == ["bank"]
