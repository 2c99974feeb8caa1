"""A scripted model finds one row among 60,000, wherever a model can sit. It knows only what it has been shown."""

import base64
import json
import re
import uuid

import pytest
from mcp import Client as McpClient

from tests.agent.conftest import _no_real_provider, model, playback  # noqa: F401
from tests.agent.playback import calling
from tests.frameworks.conftest import _no_tracing, loopback_only  # noqa: F401
from tests.frameworks.drivers import LangChain, OpenAIAgents, PydanticAI
from tests.mcp.serving import both_eras, in_process, service_on
from tests.store.app import SCREENSHOT, WANTED
from toolfleet.agent import Agent, Conversation, run_tool_calls, tool_definitions
from toolfleet.integrations.mcp.calls import Caller

BUDGET = 20_000
IMAGE = base64.b64encode(SCREENSHOT).decode()


def next_call(seen):
    """Given the results so far."""
    if not seen:
        return "query", {}
    ref = re.search(r'toolfleet_read with \{"ref": "(\S+)"\}', seen[0])[1]
    if len(seen) == 1:
        return "toolfleet_read", {"ref": ref, "search": "chargeback"}
    return "toolfleet_read", {"ref": ref, "pointer": re.search(r'"pointer":"(/rows/\d+)/note"', seen[1])[1]}


def check(seen):
    assert f"user{WANTED}@example.com" in seen[2] and sum(map(len, seen)) < BUDGET
    assert all("<untrusted-" in text for text in seen)


@pytest.fixture
async def client(served):
    """With no access to the store."""
    async with served.client() as client:
        yield client


@pytest.mark.parametrize("driver", [OpenAIAgents, PydanticAI, LangChain])
async def test_in_an_adapter(client, driver):
    seen = []
    for _ in range(3):  # a driver's script is fixed, so each step is a run
        run = driver(client, [[(*next_call(seen), "a")], "Done."], user_id="ann")
        await run.say()
        assert "toolfleet_read" in run.offered[0]
        seen.append(run.seen[0].text)
    check(seen)

    run = driver(client, [[("screenshot", {}, "a"), ("query", {"count": 500}, "b")], "Done."], max_chars=1000)
    await run.say()
    image, cut = run.seen
    assert image.images == [IMAGE] and "preview" not in image.text and "left out" not in image.text
    assert "was cut to at most 1000" in cut.text and "500 items in all" in cut.text and len(cut.text) < 1300


@both_eras
async def test_over_mcp_where_a_file_is_a_link_that_only_its_owner_can_read(served, era):
    async with in_process(served, era, Caller("acme", True, "ann")) as mcp:
        assert "toolfleet_read" in [tool.name for tool in (await mcp.list_tools()).tools]
        seen = []
        for _ in range(3):
            result = await mcp.call_tool(*next_call(seen))
            seen.append(result.content[0].text + json.dumps(result.structured_content))
        check(seen)

        assert (await mcp.call_tool("screenshot", {})).content[1].data == IMAGE
        link = (await mcp.call_tool("report", {"size": 1_000_000})).content[1]
        assert (link.type, link.name, link.size) == ("resource_link", "report.html", 1_000_000)
        assert base64.b64decode((await mcp.read_resource(link.uri)).contents[0].blob) == b"r" * 1_000_000
    async with in_process(served, era, Caller("acme", True, "bo")) as mcp:
        for uri, words in ((link.uri, "nothing is stored"), ("file:///etc/passwd", "not a ref")):
            with pytest.raises(Exception, match=words):
                await mcp.read_resource(uri)


async def test_a_budget_over_mcp_cuts_the_text_and_leaves_no_structured_copy(served):
    async with service_on(served, max_chars=1000) as service, McpClient(service.server) as mcp:
        cut, whole = [await mcp.call_tool("query", {"count": count}) for count in (500, 2)]
    assert "was cut to at most 1000" in cut.content[0].text and len(cut.content[0].text) < 1300
    assert (cut.is_error, cut.structured_content, len(whole.structured_content["rows"])) == (False, None, 2)


async def test_in_the_agent_loop(client, playback, model):  # noqa: F811
    def seen():
        return [message["content"] for message in playback.requests[-1]["messages"] if message["role"] == "tool"]

    playback.play(*[lambda: calling(next_call(seen()))] * 3, "Found.")
    await Agent(client, model).run(Conversation(tenant="acme", user_id="ann"), "Who made a chargeback?")
    assert "toolfleet_read" in playback.offered()
    check(seen())

    playback.play(calling(("query", {"count": 500})), "Done.")
    await Agent(client, model, max_chars=1000).run(Conversation(tenant="acme", user_id="ann"), "List some.")
    assert "was cut to at most 1000" in seen()[0]


def test_in_a_providers_format(served):
    def turn(tool, arguments, **options):
        message = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": tool, "input": arguments}]}
        done = run_tool_calls(client, "anthropic", message, session_id=uuid.uuid4().hex, turn=1, **options)
        return done.messages[0]["content"][0]["content"]

    with served.blocking_client() as client:
        assert tool_definitions(client, "anthropic")[-1]["name"] == "toolfleet_read"
        assert "toolfleet_read" not in [tool.name for tool in client.tools()]
        seen = []
        for _ in range(3):
            seen.append(turn(*next_call(seen)))
        check(seen)
        assert turn("screenshot", {})[1]["source"]["data"] == IMAGE
        assert "was cut to at most 300" in turn("query", {"count": 9}, max_chars=300)
