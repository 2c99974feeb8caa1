"""A client with no worker: the tests write its replies, and break its tasks."""

import asyncio

import pytest
from structlog.testing import capture_logs

from toolfleet import NoReply, SetupError, ToolCall
from toolfleet.broker.internals.producing import ProducingClient
from toolfleet.broker.polling import Poller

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
