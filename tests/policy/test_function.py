import asyncio
import sys
import threading

import pytest
from structlog.testing import capture_logs

from tests.policy.governed_app import tools
from toolfleet.errors import UsageError
from toolfleet.policy import Verdict
from toolfleet.policy.facts import Facts
from toolfleet.settings import Settings
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.app.policy_function import FAILED, PolicyFunction, load_function
from toolfleet_contracts import Request

ASK = Verdict("ask_admin", "why not")


def ask(function, call=None, seconds=30):
    async def run():
        return await PolicyFunction(function, seconds).start(Runner(2), call).result

    return asyncio.run(run())


async def asks(call):
    return ASK


async def cancels_itself(call):
    raise asyncio.CancelledError


@pytest.mark.parametrize("function", [asks, lambda call: ASK, lambda call: asks(call)])
def test_plain_and_async_functions_give_verdicts(function):
    assert ask(function) == ASK


@pytest.mark.parametrize(
    "function",
    [sys.exit, len, cancels_itself, lambda _: "allow", lambda _: False, lambda _: Verdict("yes")],
)
def test_a_crash_or_junk_blocks_and_is_logged(function):
    with capture_logs() as logs:
        assert ask(function) == FAILED
    assert "the call is blocked" in logs[0]["event"]


def test_a_late_answer_does_not_count():
    async def stubborn(call):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return Verdict("allow")

    assert ask(stubborn, seconds=0.01) == FAILED


async def test_a_hung_function_holds_few_threads_and_calls_that_it_never_saw_get_no_verdict():
    release, entered, runner = threading.Event(), threading.Semaphore(0), Runner(5, max_stuck=2, grace=0)
    function = PolicyFunction(lambda call: entered.release() or release.wait(30), 0.05)
    for _ in range(2):
        run = function.start(runner, None)
        entered.acquire()
        assert await run.result == FAILED

    unasked = await function.start(runner, None).result
    release.set()
    assert (unasked.error, unasked.retryable, runner.stuck) == ("failed", True, 2)


def test_it_cannot_change_the_call():
    request, tool = Request(id="1", tenant="a", tool="write", context={"x": [1]}), tools.registry.candidates("write")[0]
    checked = tool.validate({"x": [1]})
    call = Facts(request, tool, checked).proposal(ASK)
    assert ask(lambda call: call.arguments["x"].clear() or call.context["x"].clear(), call) is None
    assert request.context == checked.bound == checked.value == {"x": [1]}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("app.py", "module:attribute"), ("json:nope", "no attribute"), ("os:sep", "takes one argument")],
)
def test_a_wrong_name_stops_the_start(name, cause):
    with pytest.raises(UsageError, match=cause):
        load_function(Settings(policy_function=name))
