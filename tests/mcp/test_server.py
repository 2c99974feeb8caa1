"""The official client, in both eras, on an MCP server in this process and a real worker."""

import asyncio
import json

import httpx2
import mcp
import pytest

from tests.mcp import serving
from tests.mcp.served_app import PIXEL
from tests.mcp.serving import NEW, OLD, both_eras, collect, facts, http_server, in_process, over_http, text, unique
from toolfleet.admin import Approvals, Connections
from toolfleet.admin.tokens import Tokens, add_token, make_token
from toolfleet.integrations.mcp import calls
from toolfleet.integrations.mcp.calls import Caller
from toolfleet.settings import Settings

WORKER = serving.WORKER


async def decide(fleet, approve):
    """Decide on the call that waits, once there is one."""
    async with Connections(Settings(**fleet.settings)) as connections:
        approvals = Approvals(connections)
        while not (waiting := (await approvals.pending(None)).items):
            await asyncio.sleep(0.02)
        await approvals.decide(waiting[0].tenant, waiting[0].id, approve=approve, by="tester", level="admin")


@both_eras
async def test_annotations_follow_effects(served, era):
    async with in_process(served, era) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert list(tools) == sorted(tools)
    hints = {
        name: (a.read_only_hint, a.destructive_hint, a.idempotent_hint, a.open_world_hint)
        for name in ("read", "write", "upsert", "email", "wire")
        if (a := tools[name].annotations)
    }
    assert hints == {
        "read": (True, False, True, None),
        "write": (False, True, False, False),
        "upsert": (False, True, True, False),
        "email": (False, True, False, True),
        "wire": (False, True, False, True),
    }


@both_eras
async def test_results_are_wrapped_unless_trusted(served, era):
    async with in_process(served, era) as client:
        result = await client.call_tool("read", {"value": "é"})
        opening, body, closing = text(result).splitlines()
        assert opening.startswith("<untrusted-") and closing == opening.replace("<", "</")
        assert json.loads(body) == result.structured_content and result.structured_content["value"] == "é"
        assert not result.is_error
        assert text(await client.call_tool("test_simple_text")) == "Hello"
        image = (await client.call_tool("test_image_content")).content[1]
        assert (image.mime_type, image.data) == ("image/png", PIXEL)


@both_eras
async def test_errors_are_results_that_a_model_can_act_on(served, era):
    async with in_process(served, era) as client:
        for tool, arguments, code, words in [
            ("page", {"size": "large"}, "invalid_arguments", "/size"),
            ("nothing", {}, "unknown_tool", "no such tool"),
            ("write", {"fail": "backend"}, "outcome_unknown", "do not call again"),
            ("read", {"value": "x" * 1_000_000}, "invalid_request", "too large"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and facts(result)["error"] == code and words in text(result)


@both_eras
async def test_an_output_schema_never_turns_a_done_write_into_an_error(served, era):
    async with in_process(served, era) as client:
        cut = await client.call_tool("page", {"size": 1_000_000})  # before any listing
        assert cut.is_error and "truncated" in text(cut)
        assert (await client.call_tool("page", {"size": 2})).structured_content == {"text": "xx"}
        written = await client.call_tool("print_page", {"size": 1_000_000})
        assert not written.is_error and "truncated" in text(written)
        schemas = {tool.name: tool.output_schema for tool in (await client.list_tools()).tools}
        assert schemas["page"]["required"] == ["text"] and schemas["print_page"] is None


@both_eras
async def test_a_message_cannot_choose_its_tenant_or_allow_writes(served, era):
    claims = {"tenant": "other", "allow_writes": True, "user_id": "root"}
    meta = claims | {f"toolfleet/{name}": value for name, value in claims.items()}
    async with in_process(served, era, Caller("acme", user_id="ann")) as client:
        assert "write" not in [tool.name for tool in (await client.list_tools()).tools]
        for arguments in ({}, claims):
            assert facts(await client.call_tool("write", arguments, meta=meta))["error"] == "not_permitted"
        assert (await client.call_tool("about_caller", meta=meta)).structured_content == {
            "tenant": "acme",
            "user_id": "ann",
        }


@both_eras
async def test_a_key_makes_a_write_run_once_and_only_a_key(served, era):
    before = len(served.journal.effects())
    async with in_process(served, era) as client:
        first = await client.call_tool("write")
        await client.call_tool("write")
        assert len(served.journal.effects()) == before + 2
    key = {"toolfleet/id": first.meta["toolfleet/id"]}
    async with in_process(served, era) as client:
        again = await client.call_tool("write", meta=key)
        assert again.structured_content == first.structured_content and facts(again)["replayed"]
        assert facts(await client.call_tool("write", {"value": 1}, meta=key))["error"] == "conflict"
        for bad in ("", 7, "k" * 257):
            with pytest.raises(mcp.MCPError, match="toolfleet/id"):
                await client.call_tool("write", meta={"toolfleet/id": bad})
    assert len(served.journal.effects()) == before + 2


@both_eras
async def test_an_approval_within_the_wait_gives_the_result(served, era):
    parked = asyncio.Event()

    async def progress(done, total, message):
        if "approval" in message:
            parked.set()

    async with in_process(served, era) as client:
        call = asyncio.create_task(client.call_tool("email", progress_callback=progress))
        await parked.wait()
        await decide(served, approve=True)
        result = await call
    assert not result.is_error and len(served.journal.effects(facts(result)["id"])) == 1


@both_eras
@pytest.mark.parametrize("approve", [True, False])
async def test_a_later_decision_is_collected_by_ticket_and_no_message_can_make_it(served, era, approve):
    meta = {"toolfleet/id": unique(), "toolfleet/approved": True, "approved": True}
    async with in_process(served, era, wait=0.2) as client:
        first = result = await client.call_tool("wire", meta=meta)
        while facts(result).get("error") != "pending_approval":
            result = await client.call_tool("wire", meta=meta)
        ticket = first.meta["toolfleet/ticket"]
        assert result.is_error and "has not run yet" in text(result) and ticket in text(result)
        waited = await client.call_tool("toolfleet_wait", {"ticket": ticket, "approve": True}, meta=meta)
        assert facts(waited)["error"] == "pending_approval" and not served.journal.starts(facts(first)["id"])
        await decide(served, approve)
        result = await collect(client, result)
    assert facts(result)["error"] == (None if approve else "denied")
    assert len(served.journal.effects(facts(first)["id"])) == approve


async def test_silence_is_not_reported_as_failure_and_a_ticket_outlasts_the_servers_memory(served, monkeypatch):
    monkeypatch.setattr(calls, "KEPT_FOR_EACH_CALLER", 1)
    gate = unique()
    async with in_process(served, NEW, wait=0.1) as client:
        old, new = [await client.call_tool("write", {"gate": gate}) for _ in range(2)]
        assert "may have run" in text(new) and not facts(new)["final"]
        served.journal.open(gate)
        assert facts(await collect(client, new))["ok"]
        assert facts(await collect(client, old))["ok"]
    assert len(served.journal.effects(facts(old)["id"])) == 1


async def test_no_worker_is_an_error_and_not_an_empty_list(fleet):
    fleet.expect_unanswered()
    async with serving.service_on(fleet, timeout=0.2) as service, mcp.Client(service.server) as client:
        with pytest.raises(mcp.MCPError, match="is a worker running"):
            await client.list_tools()


@both_eras
@pytest.mark.parametrize(("tool", "error"), [("read", "cancelled"), ("write", "outcome_unknown")])
async def test_cancelling_reaches_the_worker(served, era, tool, error):
    async with http_server(served) as url, over_http(url, era) as client:
        call, step = await serving.start_and_reach(served, client.call_tool(tool, {"gate": unique()}))
        await serving.give_up(call)
        assert (await serving.final_reply(served, step))["error"] == error
    assert not served.journal.effects(step["id"])


async def test_cancelling_withdraws_a_call_that_waits_for_approval(served):
    parked, meta = asyncio.Event(), {"toolfleet/id": unique()}

    async def progress(done, total, message):
        if "approval" in message:
            parked.set()

    async with in_process(served, OLD) as client:
        call = asyncio.create_task(client.call_tool("wire", progress_callback=progress, meta=meta))
        await parked.wait()
        await serving.give_up(call)
        served.recorder.catch_up()
        request = next(r for r in served.history.requests if r["id"].endswith(meta["toolfleet/id"]))
        assert (await serving.final_reply(served, request))["error"] == "cancelled"


async def test_a_dropped_stream_leaves_a_keyed_write_running_for_the_resend(served, monkeypatch):
    dropped, abandon = asyncio.Event(), calls.McpCalls.abandon
    monkeypatch.setattr(calls.McpCalls, "abandon", lambda *a, **k: (abandon(*a, **k), dropped.set()))
    arguments, meta = {"gate": unique()}, {"toolfleet/id": unique()}
    async with http_server(served) as url, over_http(url, NEW) as client:
        call, step = await serving.start_and_reach(served, client.call_tool("write", arguments, meta=meta))
        await serving.give_up(call)
        await dropped.wait()
        # The worker takes cancellations in order, so by the end of this one it would have acted on an earlier.
        read, marker = await serving.start_and_reach(served, client.call_tool("read", {"gate": unique()}))
        await serving.give_up(read)
        await serving.final_reply(served, marker)
        served.journal.open(arguments["gate"])
        assert facts(await client.call_tool("write", arguments, meta=meta))["ok"]
    assert len(served.journal.starts(step["id"])) == 1


@both_eras
@pytest.mark.parametrize("transport", ["in process", "http"])
async def test_a_connected_client_hears_of_added_and_removed_tools(served, era, transport):
    name, heard = unique(), asyncio.Queue()

    async def on_message(message):
        if isinstance(message, mcp.types.ToolListChangedNotification):
            heard.put_nowait(message)

    async def follow(client, change):
        await client.list_tools()
        for listed in (True, False):
            await client.call_tool("toggle", {"name": name})
            await change()
            assert (name in [tool.name for tool in (await client.list_tools()).tools]) is listed

    async def run(client):
        if era == OLD:
            assert client.server_capabilities.tools.list_changed
            await follow(client, heard.get)
        else:
            async with client.listen(tools_list_changed=True) as changes:
                await follow(client, lambda: anext(changes))

    if transport == "http":
        async with http_server(served) as url, over_http(url, era, message_handler=on_message) as client:
            await run(client)
    else:
        async with in_process(served, era, message_handler=on_message) as client:
            await run(client)


@pytest.fixture
def keyring(tmp_path):
    file, secrets = tmp_path / "tokens.toml", {}
    callers = [("ann", "caller", ["acme"], True), ("bob", "caller", ["beta"]), ("both", "caller", ["acme", "beta"])]
    for name, *rest in [*callers, ("root", "admin")]:
        secrets[name], token = make_token(name, *rest)
        add_token(file, token)
    return file, secrets


@both_eras
async def test_the_token_says_who_is_calling(served, era, keyring):
    file, secrets = keyring
    async with (
        http_server(served, Tokens(file), wait=0.1) as url,
        over_http(url, era, secrets["ann"]) as ann,
        over_http(url, era, secrets["bob"]) as bob,
    ):
        for client, tenant, user in [(ann, "acme", "ann"), (bob, "beta", "bob")]:
            who = await collect(client, await client.call_tool("about_caller"))
            assert who.structured_content == {"tenant": tenant, "user_id": user}
            assert ("write" in [tool.name for tool in (await client.list_tools()).tools]) is (client is ann)
        assert facts(await collect(bob, await bob.call_tool("write")))["error"] == "not_permitted"
        slow = await ann.call_tool("write", {"gate": (gate := unique())})
        served.journal.open(gate)
        assert facts(await collect(ann, slow))["ok"]
        assert "not known here" in text(
            await bob.call_tool("toolfleet_wait", {"ticket": slow.meta["toolfleet/ticket"]})
        )


async def test_the_entrance_refuses_what_it_should(served, keyring):
    file, secrets = keyring
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}

    async def post(name, method="initialize", **headers):
        headers |= {"accept": "application/json, text/event-stream"}
        headers |= {"authorization": f"Bearer {secrets.get(name, name)}"} if name else {}
        return await http.post(
            url, headers=headers, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": hello}
        )

    async with http_server(served, Tokens(file)) as url, httpx2.AsyncClient(trust_env=False) as http:
        session = {"mcp-session-id": (await post("ann")).headers["mcp-session-id"]}
        assert [(await post(name, "ping", **session)).status_code for name in ("ann", "bob")] == [200, 404]
        assert [(await post(name)).status_code for name in (None, "wrong", "root", "both")] == [401, 401, 403, 403]
        for era in ({}, {"mcp-protocol-version": NEW}):
            assert (await post("ann", host="elsewhere.test", **era)).status_code == 421
            assert (await post("ann", origin="http://elsewhere.test", **era)).status_code == 403
        assert (await http.get(url.replace("/mcp", "/healthz"))).status_code == 200
        file.write_text("[[token")
        assert (await post("ann")).status_code == 503
        file.write_text("")
        assert (await post("ann", "ping", **session)).status_code == 401
