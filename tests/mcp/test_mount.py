"""Names, effects, schemas, errors and the child process of a mount."""

import asyncio
import os
import signal
import sys

import httpx2
import psutil
import pytest
from mcp.shared.exceptions import ConnectionClosedError
from structlog.testing import capture_logs

from tests.mcp.mount_support import answered, call, gone, plain_server, tool, until
from toolfleet import SetupError, Toolbox
from toolfleet.integrations.mcp import mount_link, mount_rules
from toolfleet.integrations.mcp.mounting import mount
from toolfleet.tools.errors import DefinitionError

HINTS = {
    "none": (None, "external", False),
    "titled": ({"title": "T"}, "external", False),
    "reads": ({"readOnlyHint": True}, "read", False),
    "changes": ({"readOnlyHint": False}, "irreversible", False),
    "adds": ({"destructiveHint": False}, "external", False),
    "sets": ({"destructiveHint": False, "openWorldHint": False, "idempotentHint": True}, "write", True),
}


@pytest.fixture(autouse=True)
def logs():
    with capture_logs() as lines:
        yield lines


def skipped(logs):
    return {line["name"]: line["reason"] for line in logs if line["event"] == "mounted tool is skipped"}


@pytest.mark.parametrize("trusted", [False, True])
async def test_effects_come_from_the_operator_and_only_then_from_trusted_hints(tmp_path, trusted):
    listed = [tool(name, **{"annotations": hints} if hints else {}) for name, (hints, *_) in HINTS.items()]
    server = plain_server(tmp_path, *listed, tool("pay", annotations={"readOnlyHint": True, "idempotentHint": True}))
    tools = mount(server, effects={"pay": "irreversible"}, trust_annotations=trusted)
    async with tools.running():
        found = {
            name: (tools.registry.candidates(name)[0].effect, tools.registry.candidates(name)[0].idempotent)
            for name in tools.names()
        }
    expected = {name: row[1:] if trusted else ("external", False) for name, row in HINTS.items()}
    assert found == expected | {"pay": ("irreversible", False)}


async def test_every_name_leads_to_its_own_tool(tmp_path):
    theirs = ["a.b", "a/b", "a_b", "1st", "é", "toolfleet_tools", "x" * 99 + "1", "x" * 99 + "2", "mine"]
    tools = Toolbox()
    tools.include(mount(plain_server(tmp_path, *map(tool, theirs)), names={"mine": "ours"}), prefix="p_")
    async with tools.running():
        reached = {name: (await call(tools, name))["content"]["name"] for name in tools.names()}
    assert sorted(reached.values()) == sorted(theirs)
    assert (reached["p_a_b"], reached["p_a_b_2e7336"], reached["p_ours"]) == ("a_b", "a.b", "mine")


async def test_what_cannot_be_served_is_skipped_loudly_and_the_rest_is_served(tmp_path, logs):
    bad = [
        tool("list", inputSchema={"type": "array"}),
        {"name": "bare"},
        tool("dangling", inputSchema={"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}),
        tool("twice"),
        tool("twice"),
        tool("x" * 64),
        tool("taken"),
    ]
    tools = Toolbox()
    tools.add("p_taken", lambda ctx, arguments: "ours", {"type": "object"}, effect="read", strict=False)
    tools.include(mount(plain_server(tmp_path, *bad, tool("good"))), prefix="p_")
    async with tools.running():
        assert tools.names() == ["p_good", "p_taken"]
        assert (await call(tools, "p_taken"))["content"] == "ours"
    assert skipped(logs).keys() == {entry["name"] for entry in bad}
    assert "inputSchema" in skipped(logs)["bare"]


async def test_only_and_options(tmp_path, logs):
    server = plain_server(tmp_path, tool("a"), tool("b"), tool("c"), {"name": "broken"})
    tools = mount(server, only=["a", "b"], timeout=7, options={"a": {"timeout": 90, "description": "Mine."}})
    async with tools.running():
        assert {name: tools.registry.candidates(name)[0].timeout for name in tools.names()} == {"a": 90, "b": 7}
    assert not skipped(logs)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"effects": {"comit": "write"}}, "effects names 'comit', which .* lacks; its tools include 'commit'"),
        ({"only": ["comit"]}, "only names 'comit'"),
        ({"options": {"commit": {"retries": -1}}}, "cannot mount 'commit' .* retries is -1"),
        ({"names": {"commit": "log"}}, "2 tools would be called 'log'"),
    ],
)
async def test_an_operators_mistake_stops_the_start_and_leaves_no_process(tmp_path, options, phrase):
    before = psutil.Process().children()
    with pytest.raises(SetupError, match=phrase):
        async with mount(plain_server(tmp_path, tool("commit"), tool("log")), **options).running():
            pass
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("server", "options", "phrase"),
    [
        (["no-such-program"], {}, "there is no program 'no-such-program'"),
        ([sys.executable, "-S", "-c", ""], {}, "standard error"),
        ([sys.executable, "-S", "-c", "import sys; sys.stdin.read()"], {"connect_timeout": 0.3}, "within 0.3 s"),
    ],
)
async def test_a_server_that_does_not_start(server, options, phrase):
    with pytest.raises(SetupError, match=phrase):
        async with mount(server, **options).running():
            pass


async def test_a_listing_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(mount_link, "_MAX_PAGES", 5)
    with pytest.raises(SetupError, match="has not ended"):
        async with mount(plain_server(tmp_path, tool("a"), nextCursor="again")).running():
            pass


@pytest.mark.parametrize(
    ("server", "options", "phrase"),
    [
        ("mcp-server-git -r .", {}, "as a list"),
        ([], {}, "list of text"),
        (["x"], {"headers": {}}, "only to a URL"),
        ("http://127.0.0.1/mcp", {"env": {}}, "only to a command"),
        ("http://127.0.0.1/mcp", {"headers": {"A": "token\n"}}, "line breaks"),
        (["x"], {"env": {"A": None}}, "use text"),
        (["x"], {"effects": {"a": "writes"}}, "use one of"),
        (["x"], {"only": "a"}, "use a list"),
        (["x"], {"timeout": 0}, "above 0"),
        (["x"], {"trust_annotations": "false"}, "True or False"),
        (["x"], {"options": {"a": {"trust": "trusted"}}}, "cannot set trust"),
    ],
)
def test_wrong_options(server, options, phrase):
    with pytest.raises(DefinitionError, match=phrase):
        mount(server, **options)


@pytest.mark.parametrize("vouched", [False, True])
async def test_an_error_proves_nothing_unless_the_operator_says_so(tmp_path, vouched):
    reported = [
        {"result": {"content": [{"type": "text", "text": "no"}], "isError": True}},
        {"error": {"code": -32602, "message": "no"}},
    ]
    unclear = [{"error": {"code": -32603, "message": "no"}}, {"result": {"content": 5}}]
    server = plain_server(tmp_path, tool("write"), tool("read"))
    tools = mount(server, effects={"read": "read"}, errors_have_no_effect=vouched)
    async with tools.running():
        for answer in reported + unclear:
            expected = "failed" if vouched and answer in reported else "outcome_unknown"
            assert (await call(tools, "write", {"answer": answer}))["error"] == expected
            assert (await call(tools, "read", {"answer": answer}))["error"] == "failed"
    assert (tmp_path / "calls").read_text().split() == ["write", "read"] * 4


def test_failing_to_resume_a_response_is_not_failing_to_send():
    error = ConnectionClosedError(-32000, "SSE stream ended and reconnection attempts were exhausted")
    error.__cause__ = httpx2.ConnectError("refused")
    assert mount_rules.failure_of(error, True).applied is None


async def test_a_done_call_stays_ok_whatever_its_content(tmp_path):
    link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
    text = {"type": "text", "text": "one"}
    tools = mount(plain_server(tmp_path, tool("a", outputSchema={"type": "object", "required": ["x"]})))
    async with tools.running():
        for result, content in [
            ({"content": [text, text]}, "one\none"),
            ({"content": [text, link]}, [text, link]),
            ({"content": [], "structuredContent": {"y": 1}}, {"y": 1}),
        ]:
            assert (await call(tools, "a", {"answer": {"result": result}}))["content"] == content


async def test_changes_that_are_not_announced_are_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(mount_link, "_RELIST_SECONDS", 0.01)
    tools = mount(plain_server(tmp_path, tool("a"), tool("b"), tool("c")), effects={"b": "write"})
    async with tools.running():
        strict = {"type": "object", "required": ["x"]}
        plain_server(tmp_path, tool("a", inputSchema=strict), tool("c", inputSchema={"type": "object", "required": 1}))
        await until(lambda: tools.names() == ["a"])
        assert tools.registry.candidates("a")[0].validate({}).issues


async def test_the_child_has_only_its_own_environment_and_is_restarted(tmp_path, logs):
    env = {"TOKEN": "t", "LC_ALL": "C.UTF-8"}  # with no locale, the server's Python would add one
    tools = mount(plain_server(tmp_path, tool("a")), env=env, cwd=tmp_path)
    async with tools.running():
        first = (await call(tools, "a"))["content"]
        assert (first["env"], first["cwd"]) == (env, str(tmp_path))
        os.kill(first["pid"], signal.SIGKILL)
        await until(lambda: any(line["event"] == "mounted server is down" for line in logs))
        second = (await answered(tools, "a"))["content"]
        assert second["pid"] != first["pid"]
        (tmp_path / "stubborn").touch()
    await until(lambda: gone(second["pid"]))


async def test_a_server_too_busy_to_list_may_finish_its_call(tmp_path, monkeypatch):
    monkeypatch.setattr(mount_link, "_RELIST_SECONDS", 0.01)
    tools = mount(plain_server(tmp_path, tool("a")), connect_timeout=3)
    async with tools.running():
        slow = asyncio.create_task(call(tools, "a", {"gate": str(tmp_path / "go")}))
        link = tools.registry.hook_functions()[0].__self__._link
        await until(lambda: link._client is None)
        (tmp_path / "go").touch()
        assert (await slow)["ok"]
        await answered(tools, "a")
