"""What a caller is told of the tools."""

import pytest
from pydantic import BaseModel

from toolfleet import Client, Toolbox, testing


class Receipt(BaseModel):
    total: int


def shop():
    tools = Toolbox()

    @tools.tool(effect="write")
    def pay(amount: int, note: str = "") -> Receipt:
        """Pay."""
        return Receipt(total=amount)

    tools.add(
        "look", lambda ctx, arguments: "seen", {"type": "object"}, effect="read", output_schema={"type": "string"}
    )
    tools.add("hidden", lambda ctx, arguments: "found", {"type": "object"}, effect="read", listed=False)
    tools.add(
        "acme", lambda ctx, arguments: 1, {"type": "object"}, effect="read", available=lambda c: c.tenant == "acme"
    )
    return tools


async def names(tools, **options):
    return [tool.name for tool in await testing.list_tools(tools, **options)]


async def test_a_listing_is_sorted_and_for_this_caller():
    assert await names(shop()) == ["look"]
    assert await names(shop(), tenant="acme", allow_writes=True) == ["acme", "look", "pay"]
    assert (await testing.run(shop(), "hidden")).content == "found"


async def test_the_built_in_gives_trusted_descriptors_in_the_shape_of_mcp():
    reply = await testing.run(shop(), "toolfleet_tools", allow_writes=True)
    look, pay = reply.content["tools"]
    assert (reply.trust, list(reply.content)) == ("trusted", ["tools"])
    assert (look["outputSchema"], look["strict"]) == ({"type": "string"}, False)
    assert (pay["description"], pay["effect"], pay["strict"]) == ("Pay.", "write", True)
    assert (pay["inputSchema"]["required"], pay["outputSchema"]["required"]) == (["amount"], ["total"])


async def test_the_version_changes_with_the_descriptor_only():
    tools = shop()
    before = await testing.list_tools(tools)
    assert before == await testing.list_tools(shop())
    tools.add("look", lambda ctx, arguments: 1, {"type": "object"}, effect="read", output_schema={"type": "integer"})
    assert (await testing.list_tools(tools))[0].version != before[0].version


async def test_a_rule_for_every_tool_does_not_hide_the_catalog(tmp_path):
    (policy := tmp_path / "policy.toml").write_text('[[rules]]\ntool = "*"\naction = "block"\nreason = "closed"\n')
    assert (await testing.run(shop(), "look", policy=policy)).error == "not_permitted"
    assert (await testing.run(shop(), "toolfleet_tools", policy=policy)).ok


@pytest.mark.parametrize("limit", [1000, 1700, 5000])
async def test_pages_fit_and_lose_nothing(limit):
    tools, seen, omitted, cursor = Toolbox(), [], [], None
    for n in range(60):
        text = "é" * (9000 if n == 7 else n * 2)
        tools.add(f"t{n:02}", lambda ctx, arguments: 1, {"type": "object"}, effect="read", description=text)
    while True:
        reply = await testing.run(tools, "toolfleet_tools", {"cursor": cursor}, settings={"max_reply_bytes": limit})
        assert not reply.truncated
        seen += [tool["name"] for tool in reply.content["tools"]]
        omitted += reply.content.get("omitted", [])
        if not (cursor := reply.content.get("nextCursor")):
            break
    assert (seen, omitted) == ([name for name in tools.names() if name != "t07"], ["t07"])


async def test_a_client_reads_every_page_and_sees_changes_at_once():
    tools = shop()
    with testing.fleet(tools, max_reply_bytes=1200) as addresses:
        async with Client("acme", **addresses) as client:
            assert await client.tools(allow_writes=True) == await testing.list_tools(
                tools, tenant="acme", allow_writes=True
            )
            for n in range(30):
                tools.add(f"t{n}", lambda ctx, arguments: "new", {"type": "object"}, effect="read")
            tools.remove("look")
            assert [tool.name for tool in await client.tools(tenant="other")] == sorted(f"t{n}" for n in range(30))
            assert (await client.call("t0")).content == "new"
            assert (await client.call("look")).error == "unknown_tool"


@pytest.mark.parametrize(
    ("asked", "options", "nearest"),
    [
        *((name, {}, "look") for name in ("functions.look", "Look", "mcp__shop__look", "look<|channel|>x", "lookk")),
        ("Pay", {"allow_writes": True}, "pay"),
        ("Pay", {}, None),
        ("Acme", {"tenant": "acme"}, "acme"),
        ("Acme", {}, None),
        ("acme", {}, None),
        ("Hidden", {}, None),
        ("weather", {}, None),
    ],
)
async def test_a_wrong_name_runs_nothing_and_is_told_the_nearest_that_its_caller_may_list(asked, options, nearest):
    reply = await testing.run(shop(), asked, **options)
    hint = f"; did you mean {nearest!r}?" if nearest else ""
    assert (reply.error, reply.detail) == ("unknown_tool", f"there is no tool named {asked!r}{hint}")
