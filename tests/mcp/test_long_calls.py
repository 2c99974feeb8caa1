"""Progress and tickets, through MCP servers in this process and a real worker."""

import asyncio
from itertools import pairwise

import pytest
from mcp.server.session import ServerSession

from tests.long_calls.waiting_tools import PAGE
from tests.mcp import serving
from tests.mcp.mount_support import until
from tests.mcp.serving import NEW, OLD, both_eras, collect, facts, http_server, in_process, over_http, text, unique
from toolfleet.broker.polling import Poller
from toolfleet.client.replies import Update
from toolfleet.integrations.mcp.calls import Caller
from toolfleet.integrations.mcp.progress import rising
from toolfleet.integrations.mcp.tickets import read_ticket, ticket_for
from toolfleet.integrations.mcp.wording import KEY
from toolfleet.integrations.relay import Relay
from toolfleet.tools.reports import DROPPED, REPORT_CHARACTERS

WORKER = serving.WORKER
ANN = Caller("acme", True, "ann")


class Heard(list):
    async def note(self, *notification):
        self.append(notification)

    def saying(self, words):
        return [notification for notification in self if words in (notification[2] or "")]


@both_eras
async def test_progress_and_output_reach_a_client_that_gave_a_token(served, era):
    gate, heard = unique(), Heard()
    async with http_server(served) as url, over_http(url, era) as client:
        call = asyncio.create_task(client.call_tool("scan", {"gate": gate}, progress_callback=heard.note))
        await until(lambda: heard.saying("first"))
        served.journal.open(gate)
        result = await call
        await until(lambda: heard.saying("last"))
        unasked = await client.call_tool("scan", {"gate": gate})
    assert heard.saying("first") == [(1, 2, "scanning\nfirst\n")] and heard.saying("last") == [(2, 2, "last\n")]
    assert all(earlier[0] < later[0] for earlier, later in pairwise(heard))
    assert "clean" in text(result) and "first" not in text(result)
    served.recorder.catch_up()
    asked = {request["id"]: request.get("progress", False) for request in served.history.requests}
    assert (asked[facts(result)["id"]], asked[facts(unasked)["id"]]) == (True, False)


@pytest.mark.parametrize("fails", [False, True], ids=["stuck", "failing"])
async def test_trouble_with_notifications_does_not_cost_the_result(served, monkeypatch, fails):
    tried = []

    async def report(*_):
        tried.append(True)
        if fails:
            raise ConnectionError
        await asyncio.Event().wait()

    monkeypatch.setattr(ServerSession, "report_progress", report)
    served.journal.open(gate := unique())
    async with in_process(served, NEW) as client:
        result = await client.call_tool("scan", {"gate": gate}, progress_callback=Heard().note)
    assert tried and facts(result)["ok"]


@pytest.mark.parametrize(("era", "tool"), [(OLD, "write"), (NEW, "scan")])
async def test_a_ticket_works_on_another_server_and_only_for_its_caller(served, era, tool):
    gate, heard = unique(), Heard()
    async with in_process(served, era, ANN, wait=0.1) as client:
        first = await client.call_tool(tool, {"gate": gate}, meta={"toolfleet/id": f'é"./ {gate}'})
        await asyncio.to_thread(served.journal.wait, "start", facts(first)["id"])
    async with in_process(served, era, ANN) as client:
        collecting = asyncio.create_task(collect(client, first, progress_callback=heard.note))
        await until(lambda: heard.saying("scanning" if tool == "scan" else "Waiting"))
        served.journal.open(gate)
        result = await collecting
    assert facts(result)["ok"] and len(served.journal.starts(facts(first)["id"])) == 1

    for other in (Caller("acme", True, "bob"), Caller("beta", True, "ann")):
        async with in_process(served, era, other, wait=0.1) as client:
            answer = await client.call_tool("toolfleet_wait", {"ticket": first.meta["toolfleet/ticket"]})
            assert answer.is_error and "not known here" in text(answer)
            # Under a checksum of their own, it is the fleet that refuses.
            own = ticket_for(other, first.meta["toolfleet/id"], facts(first)["request_id"])
            while "no record" not in text(answer := await client.call_tool("toolfleet_wait", {"ticket": own})):
                assert not facts(answer)["final"]


async def test_a_client_that_has_died_is_opened_again_and_its_calls_are_collected(served, monkeypatch):
    async def broken(*_):
        raise ZeroDivisionError

    gate = unique()
    async with in_process(served, NEW) as client:
        call, step = await serving.start_and_reach(served, client.call_tool("write", {"gate": gate}))
        with monkeypatch.context() as patch:
            patch.setattr(Poller, "poll", broken)
            first = await call
        assert not facts(first)["final"]
        served.journal.open(gate)
        result, read, _ = await asyncio.gather(collect(client, first), client.call_tool("read"), client.list_tools())
    assert facts(result)["ok"] and facts(read)["ok"] and len(served.journal.starts(step["id"])) == 1


async def test_the_link_to_sign_in_reaches_the_client_also_for_a_later_step(served):
    gate = unique()
    async with in_process(served, NEW) as client:
        refused = await client.call_tool("publish", {"needs": "sign_in", "gate": gate})
    assert (facts(refused)["error"], facts(refused)["auth_url"]) == ("auth_required", PAGE) and PAGE in text(refused)

    async with in_process(served, NEW, wait=0.3) as own, in_process(served, NEW, wait=0.3) as other:
        first = await own.call_tool("publish", {"needs": "later_sign_in", "gate": gate})
        for client in (own, other):
            told = first
            while "auth_url" not in facts(told):
                told = await client.call_tool("toolfleet_wait", {"ticket": first.meta["toolfleet/ticket"]})
            assert PAGE in text(told) and "Give the user the link" in text(told) and not facts(told)["final"]
        served.journal.open(gate)
        again = {"needs": "later_sign_in", "gate": gate}  # on a server that has to send it, which wakes the call
        done = await collect(other, await other.call_tool("publish", again, meta={KEY: first.meta[KEY]}))
    assert facts(done)["ok"] and len(served.journal.effects(facts(first)["id"])) == 2


def test_only_a_whole_ticket_is_read():
    ticket = ticket_for(ANN, "a.b/é", "r1")
    assert read_ticket(ANN, ticket) == ("a.b/é", "r1")
    for bad in (None, 7, "", "..", ticket[1:], ticket[:-1], "\ud800" + ticket, "%ff" + ticket):
        assert read_ticket(ANN, bad) is None


@pytest.mark.parametrize(("sent", "done"), [(0, None), (5, 5), (5, 1), (2**62, 2**62)])
def test_progress_rises_when_the_tool_has_not_got_further(sent, done):
    assert sent < rising(sent, done) == pytest.approx(sent, abs=1e-5, rel=1e-9)


async def test_updates_that_nobody_takes_are_merged_within_a_bound():
    relay, taken = Relay(), Heard()
    for seq, output in enumerate(["a" * REPORT_CHARACTERS, "b", "c"], 1):
        relay.put(Update(id="a", attempt=1, seq=seq, done=seq, output=output))
    async with relay.to(taken.note):
        await until(lambda: taken)
    ((update,),) = taken
    assert (update.done, update.output) == (3, DROPPED + "a" * (REPORT_CHARACTERS - 2) + "bc")
