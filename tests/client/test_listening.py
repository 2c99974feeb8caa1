"""A client with no worker: the tests write its replies, and break its tasks."""

import asyncio
import json

import pytest
from structlog.testing import capture_logs

from toolfleet import NoReply, SetupError, ToolCall
from toolfleet.broker.internals.producing import ProducingClient
from toolfleet.broker.polling import Poller
from toolfleet_contracts import jsontext

pytestmark = pytest.mark.real_kafka


@pytest.fixture
def fleet(make_fleet):
    fleet = make_fleet(partitions=1)
    fleet.check_at_end = False  # the promises are a worker's
    return fleet


def broken(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize("part", [(Poller, "poll"), (ProducingClient, "produce")], ids=["listener", "writer"])
async def test_when_a_task_dies_waiting_calls_may_still_run_and_later_ones_are_not_sent(fleet, monkeypatch, part):
    async with fleet.client(timeout=3600) as client:
        monkeypatch.setattr(*part, broken)
        with capture_logs() as logs, pytest.raises(NoReply, match=r"ZeroDivisionError.*may still run") as raised:
            await client.call_many([ToolCall("read", id="a"), ToolCall("read", id="b")])
        for later in (client.call("read"), client.tools(), client.cancel("a")):
            with pytest.raises(SetupError, match=r"stopped working.*ZeroDivisionError; open a new one"):
                await later
    assert (raised.value.ids, raised.value.replies) == (["a", "b"], [None, None])
    assert {type(entry["exc_info"]) for entry in logs if entry["log_level"] == "error"} == {ZeroDivisionError}
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_cancellation_does_not_wait_for_a_broken_writer(fleet, monkeypatch):
    async with fleet.client(timeout=3600) as client:
        monkeypatch.setattr(ProducingClient, "produce", broken)
        with pytest.raises(SetupError, match="stopped working"):
            await client.cancel("a")


async def test_a_reply_is_found_in_any_order_of_fields_and_past_broken_ones(fleet):
    fields = {"v": 1, "id": "a", "request_id": "r", "tenant": "acme", "final": True, "ok": True}
    compact = json.dumps(fields, separators=(",", ":")).encode()
    async with fleet.client() as client:
        call = asyncio.create_task(client.call("read", id="a", request_id="r"))
        await asyncio.sleep(0)
        for value in (compact[:-5], compact.replace(b'"a"', b'"\\x"'), json.dumps(fields, sort_keys=True).encode()):
            fleet.send_raw(value, topic="replies")
        assert (await call).ok


async def test_a_workers_replies_to_others_are_not_parsed(fleet, monkeypatch):
    fleet.start_worker()
    parsed, loads, odd = [], jsontext.loads, 'é"\\\n","tenant":"acme'
    monkeypatch.setattr(jsontext, "loads", lambda text, *depth: parsed.append(len(text)) or loads(text, *depth))
    async with fleet.client() as client:
        call = asyncio.create_task(client.call("read", {"gate": "others"}, id=odd))
        await asyncio.sleep(0)
        for id in ("plain", odd):
            assert fleet.reply(fleet.send("read", {"value": "x" * 50_000}, tenant="globex", id=id))["ok"]
        parsed.clear()  # the test's own recorder has read them; the client has yet to run
        fleet.journal.open("others")
        assert (await call).id == odd
    assert 0 < max(parsed) < 5000
