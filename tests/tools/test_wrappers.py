"""Tools that are partials, or that stand behind decorators."""

import contextlib
import functools
from functools import partial

import pytest

from toolfleet import Toolbox, testing


def report(region: str, account: str, api_key, days: int = 7) -> list:
    """Report.

    Args:
        region: Where.
        api_key: The key.
    """
    return [region, account, api_key, days]


def passing_on(function):
    return functools.wraps(function)(lambda *arguments, **keywords: function(*arguments, **keywords))


def passing_on_async(function):
    @functools.wraps(function)
    async def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


BOUND = partial(report, account="acme", api_key="k-123")


@pytest.mark.parametrize(
    "function",
    [
        BOUND,
        passing_on(BOUND),
        functools.update_wrapper(partial(report, account="acme", api_key="k-123"), report),
        partial(passing_on(partial(report, api_key="k-123", account="other")), account="acme"),
    ],
)
async def test_bound_keywords_are_not_parameters(function):
    tools = Toolbox()
    tools.tool("report", effect="read")(function)
    [listed] = await testing.list_tools(tools)
    assert list(listed.input_schema["properties"]) == ["region", "days"] and "k-123" not in listed.model_dump_json()
    assert (await testing.run(tools, "report", {"region": "eu"})).content == ["eu", "acme", "k-123", 7]
    refused = await testing.run(tools, "report", {"region": "eu", "account": "other"})
    assert refused.detail == "/account: is not a known argument"


async def test_options_and_hooks_may_still_name_a_bound_keyword():
    def check(account, region, days):
        return f"{account} {region} {days}"

    tools = Toolbox()
    tools.tool("report", effect="read", check=partial(check, days=1), secret="api_key", exclusive="account")(BOUND)
    assert (await testing.run(tools, "report", {"region": "eu", "days": 9})).detail == "/: acme eu 1"
    assert tools.registry.candidates("report")[0].exclusion_keys({"region": "eu"}) == ["acme"]


def steps():
    yield "ran"


async def async_steps():
    yield "ran"


@pytest.mark.parametrize(
    "function",
    [
        passing_on(steps),
        passing_on(async_steps),
        passing_on_async(steps),
        passing_on(passing_on_async(async_steps)),
        contextlib.contextmanager(steps),
    ],
)
async def test_a_decorated_generator_fails_with_no_effect(function):
    tools = Toolbox()
    tools.tool("write", effect="write")(function)
    reply = await testing.run(tools, "write", allow_writes=True)
    assert reply.error == "failed" and "use return instead of yield" in reply.detail


async def test_a_decorator_may_run_the_generator_itself():
    tools = Toolbox()
    tools.tool("write", effect="write")(functools.wraps(steps)(lambda: list(steps())))
    assert (await testing.run(tools, "write", allow_writes=True)).content == ["ran"]


async def test_a_generator_behind_another_function_is_no_success():
    tools = Toolbox()
    tools.add("write", lambda ctx, arguments: steps(), {"type": "object"}, effect="write")
    assert (await testing.run(tools, "write", allow_writes=True)).error == "outcome_unknown"


async def test_a_decorated_generator_opens_no_gate_and_starts_no_worker():
    def gate(ctx):
        yield False

    tools = Toolbox()
    tools.add("read", lambda ctx, arguments: 1, {"type": "object"}, effect="read", available=passing_on(gate))
    assert (await testing.run(tools, "read")).error == "unknown_tool"
    tools.on_startup(contextlib.asynccontextmanager(async_steps))
    with pytest.raises(Exception, match="use return instead of yield"):
        async with tools.running():
            pass


def test_an_object_whose_call_is_a_generator_is_refused():
    class Steps:
        def __call__(self):
            yield

    with pytest.raises(ValueError, match="is a generator"):
        Toolbox().tool("write", effect="write")(Steps())
