"""The tools layer's side of `retries`, `retry_delay` and `reconcile`."""

import asyncio
import math

import pytest

from toolfleet import Toolbox, ToolContext, ToolError, ToolOutput
from toolfleet.tools.run.runner import Runner
from toolfleet_contracts import jsontext


def define(**options):
    def pay(to: str, cents: int = 5):
        raise AssertionError("the handler must not run")

    tools = Toolbox()
    tools.tool(**{"effect": "write", **options})(pay)
    return tools.registry.candidates("pay")[0]


async def reconcile(tool):
    runner = Runner(1)
    try:
        ctx = ToolContext(tenant="acme", id="1", request_id="1")
        return await runner.reconcile(tool, tool.validate({"to": "ann"}), ctx, 1000).result
    finally:
        await runner.close()


def test_retries_are_off_unless_asked_for():
    assert (define().retries, define().retry_delay) == (0, 0.5)
    tool = define(retries=3, retry_delay=2)
    assert (tool.retries, tool.retry_delay) == (3, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"retries": value}, "a whole number, 0 or more") for value in (-1, 1.5, True, "2", None)],
        *[({"retry_delay": value}, "seconds above 0") for value in (0, -1, math.inf, math.nan, "1", True)],
        ({"effect": "read", "reconcile": lambda: None}, "a read has no effect to reconcile"),
        ({"reconcile": lambda amount: None}, "the reconcile takes 'amount'; it can take, by name: ctx, to, cents"),
        ({"reconcile": True}, "pass a function"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        define(**options)


async def test_what_reconcile_finds_is_the_calls_result():
    async def found(ctx, cents):
        return ToolOutput.trusted([ctx.tenant, cents], summary="Paid")

    outcome = await reconcile(define(reconcile=found))
    body = jsontext.loads(outcome.body)
    assert (body["ok"], body["content"], body["trust"], outcome.summary) == (True, ["acme", 5], "trusted", "Paid")


@pytest.mark.parametrize("found", [0, "", {}, [], True])
async def test_an_empty_result_still_confirms(found):
    assert jsontext.loads((await reconcile(define(reconcile=lambda: found))).body)["content"] == found


async def test_with_a_raw_schema_reconcile_takes_the_context_and_the_arguments():
    tools = Toolbox()
    tools.add("t", lambda *_: 0, {"type": "object"}, effect="write", reconcile=lambda ctx, sent: [ctx.id, sent])
    assert jsontext.loads((await reconcile(tools.registry.candidates("t")[0])).body)["content"] == ["1", {"to": "ann"}]


def _says_not_applied():
    raise ToolError("no such payment", applied=False)


async def _hangs():
    await asyncio.Event().wait()


@pytest.mark.parametrize("hook", [lambda: None, lambda: False, lambda: 1 / 0, _says_not_applied, _hangs])
async def test_reconcile_can_confirm_nothing_but_success(hook):
    assert await reconcile(define(reconcile=hook, timeout=0.05 if hook is _hangs else 30)) is None
