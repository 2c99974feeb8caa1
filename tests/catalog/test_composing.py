"""Inclusion, scopes and gates."""

import asyncio
import sys

import pytest
from structlog.testing import capture_logs

from toolfleet import Toolbox, testing
from toolfleet.tools.review import review
from toolfleet.tools.secrets.marking import EVERYTHING


def add(tools, name="t", says="default", argument="x", **options):
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "additionalProperties": False}
    tools.add(name, lambda ctx, arguments: says, schema, **{"effect": "read", **options})
    return tools


def only(tenant):
    return lambda ctx: ctx.tenant == tenant


async def says(tools, name="t", arguments=None, **options):
    reply = await testing.run(tools, name, arguments, **options)
    return reply.error or reply.content


async def test_inclusion_is_live_at_every_depth():
    app, middle, inner = Toolbox(), Toolbox(), add(Toolbox())
    app.include(middle, prefix="a_")
    middle.include(inner, prefix="b_")
    kept = app.registry.candidates("a_b_t")[0]
    add(inner, "later", "new")
    assert (app.names(), app.registry.candidates("a_b_t")[0], await says(app, "a_b_later")) == (
        ["a_b_later", "a_b_t"],
        kept,
        "new",
    )
    with pytest.raises(ValueError, match="included toolbox"):
        app.remove("a_b_t")
    assert (inner.remove("t"), inner.remove("t"), await says(app, "a_b_t")) == (True, False, "unknown_tool")


async def test_hooks_of_a_toolbox_run_once_even_if_included_twice_or_by_a_hook():
    app, shared, late, events = Toolbox(), Toolbox(), Toolbox(), []
    for name, tools in (("shared", shared), ("late", late)):
        tools.on_startup(lambda name=name: events.append(f"open {name}"))
        tools.on_shutdown(lambda name=name: events.append(f"close {name}"))
    app.include(shared, prefix="a_")
    app.include(shared, prefix="b_")
    app.on_startup(lambda: app.include(add(late)))
    assert await says(app) == "default"
    assert events == ["open shared", "open late", "close late", "close shared"]


async def test_a_clash_fails_whichever_change_causes_it_and_changes_nothing():
    app, other = add(Toolbox(), says="mine"), add(add(Toolbox()), "u")
    with pytest.raises(ValueError, match=r"two toolboxes offer 't'.*prefix="):
        app.include(other)
    assert app.names() == ["t"]
    other.remove("t")
    app.include(other)
    for tools, name in ((other, "t"), (app, "u")):
        with pytest.raises(ValueError, match="two toolboxes"):
            add(tools, name, "intruder")
    assert (other.names(), await says(app), await says(app, "u")) == (["u"], "mine", "default")


@pytest.mark.parametrize(("prefix", "why"), [("toolfleet_", "reserved"), ("a.b", "prefix is"), ("p" * 64, "1 to 64")])
def test_a_prefix_must_make_good_names(prefix, why):
    with pytest.raises(ValueError, match=why):
        Toolbox().include(add(Toolbox()), prefix=prefix)


def test_a_toolbox_cannot_include_itself():
    one, two = Toolbox(), Toolbox()
    one.include(two)
    with pytest.raises(ValueError, match="itself"):
        two.include(one)


async def test_an_installed_package_offers_a_toolbox(write):
    write("weather_tools.py", "tools = Toolbox()\ntools.add('now', lambda c, a: 21, {}, effect='read')")
    write("weather-1.dist-info/METADATA", "Name: weather\nVersion: 1\n")
    write("weather-1.dist-info/entry_points.txt", "[toolfleet.toolboxes]\nweather = weather_tools:tools\n")
    app = Toolbox()
    app.include_installed("weather", prefix="weather_")
    assert await says(app, "weather_now") == 21
    with pytest.raises(ValueError, match="installed: weather"):
        app.include_installed("wether")


async def test_a_call_goes_to_the_newest_open_scope_and_meets_its_schema():
    tools = add(add(Toolbox()), says="acme", argument="y", scope="acme", available=only("acme"))
    assert [await says(tools, "t", {"y": ""}, tenant=t) for t in ("acme", "other")] == ["acme", "invalid_arguments"]
    add(tools, says="again", scope="acme", available=only("acme"))
    assert (len(tools.registry.tools()), await says(tools, tenant="acme")) == (2, "again")
    tools.remove("t", scope=None)
    assert (await says(tools), await says(tools, tenant="acme")) == ("unknown_tool", "again")
    add(tools).remove("t")
    assert (tools.has("t"), tools.has("toolfleet_tools")) == (False, True)


async def test_a_listing_never_shows_a_handler_that_the_call_would_not_reach():
    tools = add(add(Toolbox()), scope="acme", available=only("acme"), effect="write")
    assert await testing.list_tools(tools, tenant="acme") == []
    assert await says(tools, tenant="acme") == "not_permitted"


async def test_a_gate_is_asked_each_time_and_a_hidden_tool_looks_missing():
    answers = iter([True, False, False, True])

    async def gate(ctx):
        return next(answers)

    tools = add(Toolbox(), available=lambda ctx: gate(ctx), effect="write")
    assert await says(tools, allow_writes=True) == "default"
    hidden, missing = [await testing.run(box, "t", "not JSON", id="1") for box in (tools, Toolbox())]
    assert hidden.model_dump(exclude={"request_id"}) == missing.model_dump(exclude={"request_id"})
    assert [len(await testing.list_tools(tools, allow_writes=True)) for _ in range(2)] == [0, 1]
    assert tools.has("t")


@pytest.mark.parametrize("gate", [lambda ctx: 1 / 0, lambda ctx: sys.exit(1), lambda ctx: asyncio.Event().wait()])
async def test_a_gate_that_raises_or_hangs_is_closed_and_logged(gate):
    with capture_logs() as logs:
        assert await says(add(Toolbox(), available=gate, timeout=0.05)) == "unknown_tool"
    assert [(line["tool"], line["log_level"]) for line in logs] == [("t", "error")]


def test_a_scope_that_nobody_can_reach_is_reported():
    tools = add(add(Toolbox(), scope="acme", available=only("acme")))
    (found,) = review(tools)
    assert found.startswith("t in the scope 'acme' is hidden")
    assert review(add(tools, scope="acme", available=only("acme"))) == []


def test_secrets_of_every_scope_and_included_toolbox_are_hidden():
    app, inner = Toolbox(), add(add(Toolbox(), secret="x"), scope="a", available=only("a"))
    app.include(inner, prefix="p_")
    assert (app.registry.secrets_of("p_t").shape, app.registry.secrets_of("nothing")) == ({"x": True}, EVERYTHING)
    add(inner, argument="y", secret="y", scope="b", available=only("b"))
    assert app.registry.secrets_of("p_t") is EVERYTHING
