import asyncio
import inspect
import threading
import time

import pytest
from structlog.dev import ConsoleRenderer
from structlog.testing import capture_logs

from toolfleet.telemetry.logs import current_request
from toolfleet.telemetry.watchdog import LoopWatchdog
from toolfleet_contracts import Request

pytestmark = pytest.mark.timeout(60)
STALL = 0.1


@pytest.fixture
async def watched():
    lags = asyncio.Queue()
    with capture_logs() as logs:
        task = asyncio.create_task(LoopWatchdog(lags.put_nowait, stall_seconds=STALL).run())
        await lags.get()
        yield logs, lags
        task.cancel()
        await asyncio.wait([task])
    for thread in threading.enumerate():
        if thread.name == "toolfleet-watchdog":
            thread.join(30)
            assert not thread.is_alive()


def lines_of(logs, id):
    return [line for line in logs if line.get("id") == id]


def wait_in_a_library():
    threading.Event().wait(STALL * 4)


async def test_each_stall_is_logged_once_with_its_call_and_the_apps_own_line(watched):
    logs, lags = watched

    async def started_by_the_handler(id):
        while not lines_of(logs, id):
            wait_in_a_library()
        time.sleep(STALL * 3)

    async def call(id):
        current_request.set(Request(id=id, tenant="acme", tool="slow"))
        await asyncio.create_task(started_by_the_handler(id))

    for id in ("1", "2"):
        await asyncio.create_task(call(id))
        while await lags.get() < STALL * 3:
            pass
        [line] = lines_of(logs, id)
        assert (line["event"], line["tool"], line["tenant"]) == ("the event loop is blocked", "slow", "acme")
        assert (line["file"], line["line"]) == (__file__, inspect.getsourcelines(wait_in_a_library)[1] + 1)
        assert "threading.py" in line["frames"][0]
        assert line["frames"][-1].endswith("in started_by_the_handler")
        assert __file__ in ConsoleRenderer(colors=False)(None, "warning", dict(line))  # it reserves some keys


async def test_a_stall_outside_any_call_blames_none(watched):
    logs, _ = watched
    done = asyncio.Event()

    def block():
        while not logs:
            time.sleep(0.01)
        done.set()

    asyncio.get_running_loop().call_soon(block)
    await done.wait()
    assert logs[0]["file"] == __file__
    assert "tool" not in logs[0]


async def test_a_loop_that_only_waits_is_not_reported():
    lags = asyncio.Queue()
    with capture_logs() as logs:
        task = asyncio.create_task(LoopWatchdog(lags.put_nowait).run())
        seen = [await lags.get() for _ in range(8)]
        task.cancel()
    assert min(seen) >= 0
    assert len(logs) <= sum(lag >= 0.5 for lag in seen)  # a busy machine may really stall it
