"""Updates, and pauses for calls that wait or are slow, under each framework's real runner."""

import asyncio

import pytest

from tests.frameworks.common import steps
from tests.frameworks.drivers import LangChain, OpenAIAgents, PydanticAI
from tests.long_calls.waiting_tools import PAGE
from toolfleet.errors import UsageError
from toolfleet.integrations.pydantic_ai import FleetToolset, FleetUpdateEvent

WORKER = {"app": "tests.frameworks.app:tools"}

each_framework = pytest.mark.parametrize("driver", [OpenAIAgents, PydanticAI, LangChain])
both_clients = pytest.mark.parametrize("blocking", [False, True], ids=["async", "blocking"])


@pytest.fixture
async def client(served):
    async with served.client() as client:
        yield client


@pytest.fixture
def either_client(served, client, blocking):
    if not blocking:
        yield client
        return
    with served.blocking_client() as client:
        yield client


def scanning(driver, client, gate, **options):
    return driver(client, [[("scan", {"gate": gate}, "a")], "Done."], **options)


def assert_reasons(run, *reasons):
    if not isinstance(run, OpenAIAgents):  # whose pauses carry nothing of ours
        assert [(about["type"], about["reason"]) for about in run.told] == [("toolfleet_approval", r) for r in reasons]


@both_clients
async def test_updates_reach_langgraphs_stream_while_the_tool_runs(served, either_client, blocking):
    gate, streamed, own = f"graph-{blocking}", [], []
    run = scanning(LangChain, either_client, gate, on_update=own.append)
    arguments = {"input": {"messages": ["Hello"]}, "config": run.config, "stream_mode": "custom"}

    def take(chunk):
        streamed.append(chunk)
        served.journal.open(gate)

    if blocking:
        await asyncio.to_thread(lambda: list(map(take, run.agent().stream(**arguments))))
    else:
        async for chunk in run.agent().astream(**arguments):
            take(chunk)
    assert [(chunk["done"], chunk["message"], chunk["output"]) for chunk in streamed] == [
        (1, "scanning", ""),
        (2, None, "last words"),
    ]
    assert {(c["type"], c["tool"], c["tool_call_id"]) for c in streamed} == {("toolfleet_update", "scan", "a")}
    assert [update.done for update in own] == [1, 2]
    assert "clean" in run.seen[0].text and "last words" not in run.seen[0].text


@both_clients
async def test_updates_reach_pydantic_ais_events_while_the_tool_runs(served, either_client, blocking):
    gate, events = f"events-{blocking}", []
    run = scanning(PydanticAI, either_client, gate)
    async with run.agent().iter("Hello") as running:
        async for node in running:
            if run.agent().is_call_tools_node(node):
                async with node.stream(running.ctx) as stream:
                    async for event in stream:
                        if isinstance(event, FleetUpdateEvent):
                            events.append(event)
                            served.journal.open(gate)
    assert [(event.done, event.message, event.output) for event in events] == [
        (1, "scanning", ""),
        (2, None, "last words"),
    ]
    assert {(event.tool_name, event.tool_call_id) for event in events} == {("scan", "a")}
    assert "clean" in run.seen[0].text and "last words" not in run.seen[0].text


@each_framework
async def test_a_listener_that_fails_does_not_cost_the_result(served, client, driver):
    heard = []
    served.journal.open("open")
    run = scanning(driver, client, "open", on_update=lambda update: heard.append(update) or 1 / 0)
    await run.say()
    assert heard and "clean" in run.seen[0].text


@each_framework
async def test_by_an_option_slow_calls_pause_the_run_and_run_once(served, client, driver, monkeypatch):
    gate, call_many = f"slow-{driver.__name__}", client.call_many

    def hasty(calls, **options):
        return call_many(calls, **options | ({"timeout": 0.1} if calls[0].tool in ("read", "write") else {}))

    run = driver(
        client, [[("write", {"gate": gate}, "a"), ("read", {"gate": gate}, "b")], "Done."], pause_on_timeout=True
    )
    with monkeypatch.context() as patch:
        patch.setattr(client, "call_many", hasty)
        await run.say()
        await run.resume()
    assert (run.output, len(run.waiting)) == (None, 2)
    assert_reasons(run, "timeout", "timeout")
    served.journal.open(gate)
    await run.resume()
    assert run.output == "Done." and ['"attempt":1' in seen.text for seen in run.seen] == [True, True]
    assert steps(served, run.session, "start") == ["read", "write"]


async def test_real_waits_pause_each_framework_s_run_and_a_sign_in_reaches_the_person(served, client):
    async def drive(driver):
        gate, needs = f"publish-{driver.__name__}", ("time", "completion", "later_sign_in", "sign_in")
        run = driver(client, [[("publish", {"needs": need, "gate": gate}, need) for need in needs], "Done."])
        await run.say()
        assert (run.output, len(run.waiting)) == (None, 3)
        assert_reasons(run, "waiting", "waiting", "waiting")
        while PAGE not in run.links:
            await run.resume()
        served.journal.open(gate)
        (token,) = (note["token"] for note in served.journal.steps("token") if note["id"].startswith(run.session))
        await client.complete(token, "published")
        while run.output is None:
            await run.resume()
        texts = {seen.call_id: seen.text for seen in run.seen}
        assert PAGE in texts["sign_in"] and "Give the user the link" in texts.pop("sign_in")
        assert ["published" in text for text in texts.values()] == [True] * 3
        assert len(steps(served, run.session)) == 5

    await asyncio.gather(*map(drive, [OpenAIAgents, PydanticAI, LangChain]))


def test_options_that_contradict_each_other_are_refused():
    with pytest.raises(UsageError, match="pause_on_timeout"):
        FleetToolset(None, pause=False, pause_on_timeout=True)
