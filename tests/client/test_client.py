"""The clients, against a real worker."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolfleet import NoReply, SetupError, ToolCall


async def test_a_new_client_never_misses_a_fast_reply(served):
    for number in range(10):
        async with served.client() as client:
            assert (await client.call("read", {"value": number})).content["value"] == number


async def test_a_client_needs_no_redis(served, closed_address, monkeypatch):
    monkeypatch.setenv("TOOLFLEET_REDIS", f"redis://{closed_address}")
    async with served.client() as client:
        assert (await client.call("write", allow_writes=True)).ok


async def test_many_calls_come_back_in_their_order_and_failures_are_replies(served):
    calls = [ToolCall("read", {"value": n, "seconds": (500 - n) / 2000}) for n in range(500)]
    async with served.client() as client:
        *replies, refused, unknown = await client.call_many([*calls, ToolCall("write"), ToolCall("nothing")])
        assert await client.call_many([]) == []
    assert [reply.content["value"] for reply in replies] == list(range(500))
    assert (refused.error, unknown.error) == ("not_permitted", "unknown_tool")


async def test_a_resumed_turn_replays_and_a_new_turn_runs_though_the_model_repeats_its_ids(served):
    calls = [ToolCall("write", "{}", call_id="call_0")] * 2
    async with served.client() as client:
        first, resumed, following = [
            await client.call_many(calls, session_id="s/1", turn=turn, allow_writes=True) for turn in (0, 0, 1)
        ]
    assert [reply.replayed for reply in first + resumed + following] == [False, False, True, True, False, False]
    assert [reply.content for reply in resumed] == [reply.content for reply in first]
    assert [len(served.journal.effects(reply.id)) for reply in first + following] == [1] * 4


async def test_one_id_under_two_tenants_gets_each_its_own_reply(served):
    async with served.client() as client:
        sends = [client.call("write", id="same", request_id="same", tenant=t, allow_writes=True) for t in "ab"]
        assert [reply.content["tenant"] for reply in await asyncio.gather(*sends)] == ["a", "b"]


async def test_options_reach_the_request(served):
    options = {"session_id": "s", "user_id": "u", "user_request": "please", "context": {"a": 10**20}}
    async with served.client() as client:
        reply = await client.call("read", {"value": 10**20}, deadline=60, **options)
        assert (await client.call("read", deadline=-1)).error == "expired"
    assert reply.content["value"] == 10**20
    served.settle()
    assert options.items() <= next(r for r in served.history.requests if r["id"] == reply.id).fields.items()


async def test_a_client_may_have_a_reply_topic_of_its_own(served):
    topic = served.create_topic("replies.mine", partitions=2)
    served.excuse("well_formed", "None")
    served.excuse("gated", "None")
    async with served.client(reply_to=topic) as client:
        for partition in range(2):
            for junk in (b"not JSON", b"[]", None, json.dumps({"tenant": []}).encode()):
                served.send_raw(junk, topic="replies.mine", partition=partition)
        reply = await client.call("read")
    assert reply.ok and served.reply(reply.model_dump()).topic == topic


async def test_no_reply_says_that_the_call_may_still_run_and_how_to_ask_again(fleet):
    async with fleet.client() as client:
        with pytest.raises(NoReply) as raised:
            await client.call("write", id="order-7", allow_writes=True, timeout=2)
        for words in ("'order-7'", "within 2 s", "is a worker running", fleet.namespace, "may still run", "same id"):
            assert words in str(raised.value)
        fleet.start_worker()
        fleet.journal.wait("effect", "order-7")
        assert (await client.call("write", id=raised.value.ids[0], allow_writes=True)).replayed
    assert len(fleet.journal.starts()) == 1


async def test_no_reply_keeps_the_replies_that_came_and_says_when_a_call_is_in_progress(served):
    held = {"gate": "partial"}
    served.journal.wait("start", served.send("write", held, id="held").id)
    async with served.client() as client:
        with pytest.raises(NoReply, match="in_progress") as raised:
            await client.call_many([ToolCall("write", held, id="held"), ToolCall("read")], allow_writes=True, timeout=2)
    served.journal.open("partial")
    assert raised.value.ids == ["held"]
    assert raised.value.replies[0] is None and raised.value.replies[1].ok


async def test_giving_up_on_one_call_leaves_another_waiting_for_the_same_request(served):
    async with served.client() as client:
        send = [client.call("read", {"gate": "twice"}, id="twice", request_id="twice") for _ in range(2)]
        first, second = map(asyncio.create_task, send)
        await asyncio.to_thread(served.journal.wait, "start", "twice")
        first.cancel()
        served.journal.open("twice")
        assert (await second).ok


async def test_a_models_oversized_or_unnamed_call_is_a_reply_and_its_neighbours_run(served):
    calls = [ToolCall("read", {"value": "x" * 2_000_000}), ToolCall(""), ToolCall("read")]
    async with served.client() as client:
        large, unnamed, fine = await client.call_many(calls)
    assert (large.error, unnamed.error, fine.ok) == ("invalid_request", "invalid_request", True)
    assert "too large" in large.detail


async def test_a_programs_mistake_raises_before_anything_is_sent(served):
    async with served.client() as client:
        with pytest.raises(ValueError, match="/id: must not be empty"):
            await client.call_many([ToolCall("read", id="unsent"), ToolCall("read", id="")])
        with pytest.raises(ValueError, match="JSON"):
            await client.call("read", {"value": object()})
        with pytest.raises(TypeError, match="allow_write"):
            await client.call("write", allow_write=True)
        await client.call("read")
    assert not served.journal.starts("unsent")
    with pytest.raises(RuntimeError, match="not open"):
        await client.call("read")


async def test_opening_names_what_is_missing(served, closed_address):
    with pytest.raises(SetupError, match=f"cannot reach Kafka at {closed_address}"):
        await served.client(kafka=closed_address).__aenter__()
    with pytest.raises(SetupError, match=r"no topic .*toolfleet topics create"):
        await served.client(namespace=f"{served.namespace}-none").__aenter__()
    with pytest.raises(SetupError, match="reply_to must be"):
        served.client(reply_to=served.topic("calls"))
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_threads_share_a_blocking_client(served):
    with served.blocking_client() as client, ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda n: client.call("write", {"value": n}, allow_writes=True), range(40)))
        assert [reply.ok for reply in client.call_many([ToolCall("read"), ToolCall("nothing")])] == [True, False]
        with pytest.raises(NoReply, match="may still run"):
            client.call("read", {"gate": "blocking"}, timeout=0.2)
    served.journal.open("blocking")
    assert [reply.content["value"] for reply in replies] == list(range(40))
    with pytest.raises(RuntimeError, match="not open"):
        client.call("read")


async def test_the_blocking_client_works_where_a_loop_is_running(served):
    with served.blocking_client() as client:
        assert client.call("read").ok


def test_a_blocking_client_that_cannot_open_leaves_no_thread(served, closed_address):
    with pytest.raises(SetupError, match="cannot reach Kafka"):
        served.blocking_client(kafka=closed_address).__enter__()
    assert "toolfleet-client" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("program", "imported"),
    [
        ("from toolfleet import Toolbox, ToolContext, ToolError, ToolOutput; Toolbox().tool(effect='read')(f)", []),
        ("from toolfleet import Client", ["aiokafka"]),
    ],
    ids=["defining tools", "the client"],
)
def test_a_module_imports_only_the_servers_clients_that_it_needs(program, imported):
    program = f"import sys\ndef f(a: int): 'Do.'\n{program}\nprint(*sorted({{'aiokafka', 'redis'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == imported
