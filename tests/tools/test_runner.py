import asyncio
import contextvars
import functools
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
from structlog.testing import capture_logs

from toolfleet.tools import Toolbox, ToolContext, ToolError
from toolfleet.tools.run.runner import Runner
from toolfleet_contracts import jsontext

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
async def runner():
    runner = Runner(1, max_stuck=2, grace=0)
    yield runner
    await runner.close()


def context(**fields):
    return ToolContext(**{"tenant": "acme", "id": "1", "request_id": "1", **fields})


def define(handler, **options):
    tools = Toolbox()
    tools.tool(**{"name": "t", "effect": "write", **options})(handler)
    return tools.registry.candidates(tools.names()[0])[0]


def start(runner, handler, timeout=30, name="t", **arguments):
    tool = define(handler, name=name)
    return runner.start(tool, tool.validate(arguments), context(), timeout, 10_000)


async def content(future):
    return jsontext.loads((await future).body)["content"]


class Gate:
    """Holds plain handlers until it is opened."""

    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.entered = asyncio.Semaphore(0)
        self.opened = threading.Event()

    def hold(self):
        self.loop.call_soon_threadsafe(self.entered.release)
        return self.opened.wait(30)


async def test_every_kind_of_handler_runs_with_the_callers_context_variables(runner):
    variable = contextvars.ContextVar("variable")
    variable.set("v")

    def plain(ctx: ToolContext, n: int):
        return [ctx.tenant, n, variable.get(), threading.current_thread() is threading.main_thread()]

    async def native(ctx: ToolContext, n: int):
        return plain(ctx, n)

    async def forgot_to_await(ctx: ToolContext, n: int):
        return native(ctx, n)

    class Instance:
        async def __call__(self, ctx: ToolContext, n: int):
            return plain(ctx, n)

    decorated = functools.wraps(native)(lambda **arguments: native(**arguments))
    for handler in (plain, native, forgot_to_await, decorated, Instance(), functools.partial(native)):
        attempt = start(runner, handler, n=1)
        assert await content(attempt.result) == ["acme", 1, "v", handler is not plain]
        attempt.cancel()
        assert attempt.late is None


@pytest.mark.parametrize("kind", [KeyError, SystemExit, KeyboardInterrupt, asyncio.CancelledError, StopIteration])
async def test_any_exception_is_an_unknown_outcome_and_goes_to_the_log(runner, kind):
    def plain():
        raise kind("hunter2")

    async def native():
        plain()

    for handler in (plain, native):
        with capture_logs() as logs:
            outcome = await start(runner, handler).result
        assert (outcome.error, outcome.unexpected) == ("outcome_unknown", True)
        assert b"hunter2" not in outcome.body
        assert [entry["log_level"] for entry in logs] == ["error"]


async def test_a_handler_that_swallows_cancellation_is_answered_on_time_and_settled_late(runner):
    finish = asyncio.Event()

    async def stubborn(ctx: ToolContext):
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await finish.wait()
        return [ctx.cancelled, ctx.remaining < 0.005]

    attempt = start(runner, stubborn, timeout=0.01)
    outcome = await attempt.result
    assert (outcome.error, outcome.transient, runner.stuck) == ("outcome_unknown", True, 1)
    finish.set()
    assert await content(attempt.late) == [True, True]
    assert runner.stuck == 0


async def test_a_handler_that_obeys_cancellation_stays_unknown(runner):
    async def obedient():
        await asyncio.Future()

    attempt = start(runner, obedient, timeout=0.01)
    await attempt.result
    late = await attempt.late
    assert (late.error, late.unexpected, runner.stuck) == ("outcome_unknown", False, 0)


async def test_a_plain_handler_wakes_on_cancellation_and_can_say_it_did_nothing(runner):
    gate = Gate()
    gate.opened.set()

    def patient(ctx: ToolContext):
        gate.hold()
        if ctx.sleep(30):
            raise ToolError("stopped", "cancelled", applied=False)

    attempt = start(runner, patient)
    await gate.entered.acquire()
    attempt.cancel()
    assert (await attempt.result).error == "outcome_unknown"
    assert (await attempt.late).error == "cancelled"


async def test_a_call_that_ends_before_its_start_never_starts(runner):
    gate, ran = Gate(), []

    async def native():
        ran.append("async")

    first = start(runner, gate.hold)
    timed_out = start(runner, lambda: ran.append("timed out"), timeout=0.01)
    cancelled = [start(runner, lambda: ran.append("cancelled")), start(runner, native)]
    for attempt in cancelled:
        attempt.cancel()
        assert ((await attempt.result).error, attempt.late) == ("cancelled", None)
    for attempt in (timed_out, start(runner, native, timeout=0)):
        assert ((await attempt.result).error, attempt.late) == ("failed", None)
    gate.opened.set()
    await first.result
    await start(runner, lambda: ran.append("next")).result
    assert ran == ["next"]


async def test_cancelling_in_a_race_with_the_thread_never_hides_a_run(runner):
    ran, admitted = set(), set()

    def handler(n: int):
        ran.add(n)

    tool = define(handler)
    for n in range(1000):
        attempt = runner.start(tool, tool.validate({"n": n}), context(), 30, 1000)
        if n % 2:
            await asyncio.sleep(0)
        attempt.cancel()
        if (await (attempt.late or attempt.result)).status == "success":
            admitted.add(n)
    await start(runner, lambda: None).result
    assert ran == admitted


async def test_stuck_threads_are_bounded_per_tool_and_starve_no_other(runner):
    gate, attempts = Gate(), []
    for _ in range(2):
        attempts.append(start(runner, gate.hold))
        await gate.entered.acquire()
        attempts[-1].cancel()
    refused = start(runner, gate.hold).result.result()
    assert (refused.error, refused.kind, runner.stuck) == ("failed", "transport", 2)
    assert await content(start(runner, lambda: 1, name="other").result) == 1
    gate.opened.set()
    assert [await content(attempt.late) for attempt in attempts] == [True, True]
    assert await content(start(runner, gate.hold).result) is True


async def test_a_thousand_handlers_block_at_once():
    runner, gate = Runner(1000), Gate()
    tool = define(gate.hold)
    attempts = [runner.start(tool, tool.validate({}), context(), 50, 1000) for _ in range(1000)]
    for _ in attempts:
        await gate.entered.acquire()
    gate.opened.set()
    assert [await content(attempt.result) for attempt in attempts] == [True] * 1000
    await runner.close()


def test_a_stuck_thread_does_not_keep_the_process_alive():
    code = """
import asyncio, threading
from toolfleet.tools import Toolbox, ToolContext
from toolfleet.tools.run.runner import Runner

async def main():
    tools, runner, entered = Toolbox(), Runner(1), threading.Event()
    tools.tool("t", effect="write")(lambda: entered.set() or threading.Event().wait())
    tool = tools.registry.candidates("t")[0]
    attempt = runner.start(tool, tool.validate({}), ToolContext(tenant="a", id="1", request_id="1"), 30, 1000)
    entered.wait()
    await runner.close()
    assert (attempt.result.result().error, runner.stuck) == ("outcome_unknown", 1)

asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=30)


def refuse(amount):
    raise ToolError("is over the limit", path="/amount")


async def hang():
    await asyncio.Future()


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (lambda ctx, amount: ctx.tenant == "acme" and amount == 5, None),
        (lambda **arguments: arguments == {"amount": 5, "note": ""}, None),
        (lambda: threading.current_thread() is not threading.main_thread(), None),
        (lambda: False, ("invalid_arguments", "/: was refused by the tool's own check")),
        (lambda: "is too much", ("invalid_arguments", "/: is too much")),
        (refuse, ("invalid_arguments", "/amount: is over the limit")),
        (lambda: 1 / 0, ("failed", "the tool's check failed unexpectedly")),
        (lambda: 1, ("failed", "the tool's check failed unexpectedly")),
        (hang, ("failed", "the tool's check did not finish within 0.01 s")),
    ],
)
async def test_checks(runner, check, verdict):
    def pay(amount: int, note: str = ""):
        pytest.fail("a check must not run the handler")

    tool = define(pay, check=check, timeout=0.01 if check is hang else 30)
    with capture_logs():
        outcome = await runner.check(tool, tool.validate({"amount": 5}), context()).result
    assert (outcome and (outcome.error, outcome.detail)) == verdict


async def test_the_context_signals_side_tasks_and_knows_its_time(runner):
    ctx = context(deadline=datetime.now(UTC) + timedelta(seconds=20))
    tool = define(hang)
    watcher = asyncio.create_task(ctx.wait_cancelled())
    attempt = runner.start(tool, tool.validate({}), ctx, 30, 1000)
    await asyncio.sleep(0)
    assert not watcher.done()
    assert 0 < ctx.remaining <= 20
    attempt.cancel()
    await watcher
    await attempt.late


def test_the_idempotency_key_belongs_to_the_call():
    key = context().idempotency_key
    assert key == context(request_id="2", attempt=3).idempotency_key
    assert key not in (context(tenant="other").idempotency_key, context(id="2").idempotency_key)
