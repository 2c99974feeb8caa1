"""Three pools that are up. The tests share them."""

import time

import pytest

from tests.approvals.desk import decide, park
from tests.pools.common import lines, listed, start, start_all, token_of
from tests.support.fleet import Fleet, request

EVERYBODYS = ["balance", "charge", "connect", "export", "find", "note", "refund", "render"]


@pytest.fixture(scope="module")
def module_fleet(kafka, redis_url, tmp_path_factory):
    with Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet"), tenant_topics="bank") as fleet:
        fleet.recorder.watch(fleet.topic("calls.bank"), fleet.partitions, "requests")
        fleet.recorder.watch(fleet.topic("replies.bank"), fleet.partitions, "replies")
        fleet.front, fleet.billing, fleet.search = start_all(fleet, "front", "billing", "search")
        yield fleet


def test_each_call_is_served_once_by_its_own_pool(served):
    pids = {"note": served.front.pid, "charge": served.billing.pid, "find": served.search.pid}
    calls = served.send_all([request(tool, tenant=f"t{n % 7}") for n in range(50) for tool in pids])
    assert all(served.reply(call)["content"]["pid"] == pids[call.fields["tool"]] for call in calls)
    assert served.reply(served.send("charge", tenant="t0", id=calls[1].id, request_id="again"))["replayed"]
    assert len(served.journal.effects(calls[1].id)) == 1
    assert served.front.metric("toolfleet_forwarded_calls_total", pool="search") >= 50
    assert "did you mean 'charge'" in served.reply(served.send("Charge"))["detail"]


def test_every_tenant_gets_one_list_and_each_pools_gates_are_asked(served):
    assert {tuple(listed(served, f"t{n}")) for n in range(8)} == {tuple(EVERYBODYS)}
    assert listed(served, "vip") == sorted([*EVERYBODYS, "billing_vip", "front_vip", "search_vip"])
    assert listed(served, allow_writes=False) == ["balance", "find"]
    assert listed(served, arguments={"cursor": "note"}) == ["refund", "render"]
    assert listed(served, headers={"toolfleet-gates": '{"billing": {"billing_vip": null}}'}) == EVERYBODYS
    assert served.reply(served.send("billing_vip", tenant="vip"))["content"] == "welcome"
    assert served.reply(served.send("billing_vip"))["error"] == "unknown_tool"


def test_approved_calls_resume_at_once_in_their_pool(served):
    waits = []
    for call in [park(served, "refund") for _ in range(12)]:
        decide(served, call)
        waits.append((call, time.time()))
    assert {served.reply(call)["content"]["pid"] for call, _ in waits} == {served.billing.pid}
    assert max(served.reply(call)["content"]["time"] - decided for call, decided in waits) < 8  # a lease is 15


def test_steps_completions_status_and_cancellation_cross_pools(served):
    with served.blocking_client() as client:
        assert client.call("export", {"pages": 4}, allow_writes=True).content == 4
        waiting = served.send("render")
        assert served.reply(waiting, final=False)["error"] == "in_progress"
        assert client.status(waiting.id).state == "waiting"
        client.complete(token_of(served, waiting), {"url": "here"})
        assert served.reply(waiting)["content"] == {"url": "here"}

        running, parked = served.send("balance", {"gate": "never"}), park(served, "refund")
        served.journal.wait("start", running.id)
        for call in (running, parked):
            client.cancel(call.id)
            assert served.reply(call)["error"] == "cancelled"


def test_a_tenants_own_topics_hold_across_pools(served):
    (own,) = served.send_all([request("charge", tenant="bank")], topic="calls.bank")
    assert served.reply(own)["ok"] and served.reply(own).topic == served.topic("replies.bank")
    assert served.reply(served.send("charge", tenant="bank"))["error"] == "invalid_request"
    forged = {"toolfleet-origin": f"1 {served.topic('calls.bank')} 0 0 {int(time.time() * 1000)}"}
    assert served.reply(served.send("charge", tenant="bank", headers=forged))["error"] == "invalid_request"


def test_a_dead_letter_names_the_callers_record_and_is_replayed_in_its_pool(served):
    served.expect_error("tool raised an unexpected exception")
    call = served.send("balance", {"fail": "exception"})
    served.dead_letter(call)
    replayed = served.cli("dlq", "replay", "--tool", "balance", "--yes")
    assert replayed.returncode == 0, replayed.stderr
    assert served.journal.wait("start", call.id, count=2)


def test_a_name_in_two_pools_and_a_pool_with_no_topic_are_refused(served):
    served.create_pool("rival")
    rival, homeless = start(served, "rival", wait=False), start(served, "rival", "nowhere", wait=False)
    assert (rival.wait_exit(), homeless.wait_exit()) == (1, 1)
    assert "charge is in the pool billing, note is in the pool default" in rival.tail()
    assert f"no topic {served.topic('pool.nowhere')}" in homeless.tail()
    assert "topics create --pool nowhere" in homeless.tail()

    pools = {pool["name"]: pool for pool in lines(served.cli("pools", "list", "--json"))}
    assert {name: pool["workers"] for name, pool in pools.items()} == {"default": 1, "billing": 1, "search": 1}
    assert pools["search"]["tools"] == ["find", "search_vip"]
    findings = [found for found in lines(served.cli("doctor", "--json")) if found["check"] in ("pools", "workers")]
    assert {found["level"] for found in findings} == {"ok"} and len(findings) == 2
