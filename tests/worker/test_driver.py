import asyncio
import sys
from contextvars import ContextVar
from types import ModuleType

import pytest

from toolfleet.broker.writer import Writer
from toolfleet.retrying import until_it_works
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.tools import Toolbox
from toolfleet.worker.intake.driver import Driver
from toolfleet.worker.others import Others
from toolfleet.worker.output.outbox import Outbox

own = ContextVar("own")


@pytest.fixture
def ended():
    return asyncio.Queue()


@pytest.fixture
def driver(ended):
    return Driver(lambda name, error: ended.put_nowait((name, error and type(error))))


async def test_coroutines_that_share_a_future_keep_their_own_variables_and_errors(driver, ended):
    shared, lock = asyncio.get_running_loop().create_future(), asyncio.Lock()

    async def work(number):
        own.set(number)
        await asyncio.sleep(0)
        assert await shared == "go"
        async with lock:
            await asyncio.wait([asyncio.create_task(asyncio.sleep(0.001))])
        assert own.get() == number
        return 1 / number

    for number in range(3):
        driver.start(number, work(number))
    asyncio.get_running_loop().call_later(0.01, shared.set_result, "go")
    assert [await ended.get() for _ in range(3)] == [(0, ZeroDivisionError), (1, None), (2, None)]


async def test_a_cancellation_ends_every_wait_and_those_of_the_clean_up_too(driver, ended):
    async def stubborn():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.Event().wait()

    driver.start("waiting", stubborn())
    await asyncio.sleep(0)
    driver.start("new", stubborn())
    driver.cancel()
    assert {await ended.get() for _ in range(2)} == {(name, asyncio.CancelledError) for name in ("waiting", "new")}


async def test_a_record_that_joins_a_batch_after_its_timer_has_run_still_hears_of_it(monkeypatch):
    outbox, ack = Outbox(Writer(Settings()), Settings(), Metrics(), Others(Toolbox().registry)), asyncio.Future()
    with monkeypatch.context() as patch:
        patch.setattr("toolfleet.worker.output.outbox._PROMPT_SECONDS", 0)
        assert not await outbox.promptly(ack)
    later = outbox.promptly(ack)
    ack.set_result(None)
    assert await later


async def test_a_retry_loop_needs_no_task_even_where_trio_is_imported(driver, ended, monkeypatch):
    monkeypatch.setitem(sys.modules, "trio", ModuleType("trio"))
    divisors = iter([0, 0, 0, 1])

    async def divide():
        return 1 / next(divisors)

    driver.start("retries", until_it_works(divide, ZeroDivisionError(), on=ZeroDivisionError, seconds=0))
    assert await ended.get() == ("retries", None)
