"""Retry-After and the breaker's rules, with no servers."""

import asyncio
import math
import time
from types import SimpleNamespace

import pytest

from tests.holds.isolated_app import tools as each_style
from toolfleet import Toolbox, ToolError, testing
from toolfleet.ledger.holds import EVERYBODY, Hold
from toolfleet.tools.errors import DefinitionError
from toolfleet.tools.run.ending import Cancelled, Raised, TimedOut, shows_backend_failure
from toolfleet.worker.scheduling.breaker import FAILURES, Breaker
from toolfleet.worker.scheduling.hold_queue import HoldQueue
from toolfleet.worker.scheduling.hold_table import HoldTable


def failing(error, **options):
    """A toolbox whose tool always raises, and the times at which it started."""
    tools, starts = Toolbox(), []

    @tools.tool(**{"effect": "write"} | options)
    async def call() -> None:
        """Fail."""
        starts.append(time.time())
        raise error

    return tools, starts


@pytest.mark.parametrize("style", ["async", "plain", "isolated"])
async def test_a_write_with_no_retries_waits_as_asked_and_then_succeeds(style):
    began = time.time()
    reply = await testing.run(each_style, style, {"wait": 0.3}, allow_writes=True)
    assert (reply.ok, reply.content) == (True, 2)
    assert time.time() - began >= 0.3


@pytest.mark.parametrize(("options", "fields"), [({"max_wait": 5}, {}), ({}, {"deadline": 10})])
async def test_a_wait_that_the_call_cannot_afford_is_passed_to_the_caller_at_once(options, fields):
    tools, starts = failing(ToolError("slow down", retry_after=20), retries=3, **options)
    reply = await testing.run(tools, "call", allow_writes=True, **fields)
    assert (reply.error, reply.detail, reply.retryable, reply.retry_after_ms) == ("failed", "slow down", True, 20_000)
    assert len(starts) == 1


async def test_waits_add_up_to_max_wait_even_if_each_is_for_no_time():
    tools, starts = failing(ToolError("slow down", retry_after=0), max_wait=0.55)
    reply = await testing.run(tools, "call", allow_writes=True)
    assert (reply.error, reply.retryable) == ("failed", True)
    assert len(starts) <= 6


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (-1, "is negative"),
        ("soon", "is a str, not a number"),
        (True, "is a bool, not a number"),
        (math.nan, "is nan, not a number"),
        (365 * 86_400, "is over the limit of one day"),
        (math.inf, "is over the limit of one day"),
        (10**400, "is over the limit of one day"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_an_unusable_retry_after_is_named_and_leaves_no_doubt(value, cause):
    tools, starts = failing(ToolError("slow down", retry_after=value))
    reply = await testing.run(tools, "call", allow_writes=True)
    assert (reply.error, reply.retryable, reply.retry_after_ms, len(starts)) == ("failed", True, None, 1)
    assert f"retry_after {cause}" in reply.detail
    assert "slow down" in reply.detail


async def test_an_isolated_handlers_unusable_retry_after_is_named_too():
    reply = await testing.run(each_style, "isolated", {"wait": [1]}, allow_writes=True)
    assert (reply.error, "retry_after is a list, not a number" in reply.detail) == ("failed", True)


async def test_a_tool_that_says_it_had_an_effect_is_not_run_again():
    tools, starts = failing(ToolError("half done", applied=True, retry_after=0))
    assert (await testing.run(tools, "call", allow_writes=True)).error == "outcome_unknown"
    assert len(starts) == 1


async def test_a_check_that_is_told_to_wait_blames_no_argument():
    def check():
        raise ToolError("slow down", retry_after=2)

    tools, starts = failing(ValueError(), check=check)
    reply = await testing.run(tools, "call", allow_writes=True)
    assert (reply.error, reply.retryable, reply.retry_after_ms, starts) == ("failed", True, 2000, [])


@pytest.mark.parametrize("options", [{"max_wait": -1}, {"max_wait": "5"}, {"max_wait": math.inf}, {"breaker": 5}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(DefinitionError, match=f"{next(iter(options))} is "):
        failing(ValueError(), **options)


async def test_retries_wait_for_the_breaker_and_no_longer_than_max_wait():
    down = ToolError("down", "transport")
    tools, starts = failing(down, effect="read", breaker=True, retries=20, retry_delay=0.001, max_wait=0.3)
    reply = await testing.run(tools, "call")
    assert (reply.error, reply.retryable, len(starts)) == ("failed", True, FAILURES)


def caused_by(cause):
    error = RuntimeError("a library's own")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("ending", "counts"),
    [
        (TimedOut(10, started=True), True),
        (Raised(ToolError("", "backend")), True),
        (Raised(ToolError("", "transport", applied=False)), True),
        (Raised(caused_by(ExceptionGroup("", [ConnectionRefusedError()]))), True),
        (TimedOut(2, started=True), False),  # the caller's deadline
        (Cancelled(started=True), False),
        (Raised(ToolError("no such user")), False),
        (Raised(ToolError("", "invalid_arguments")), False),
        (Raised(ToolError("", "backend", retry_after=1)), False),
        (Raised(caused_by(KeyError())), False),
    ],
)
def test_only_the_backends_failures_count_towards_the_breaker(ending, counts):
    assert shows_backend_failure(failing(ValueError())[0].registry.candidates("call")[0], ending) is counts


def test_one_tenants_failures_hold_only_that_tenant_and_several_hold_everybody():
    breaker = Breaker()
    assert [breaker.failed("loud", at) for at in range(50)] == [[]] * (FAILURES - 1) + [["loud"]] * (51 - FAILURES)
    assert [breaker.failed(f"t{n}", 60) for n in range(FAILURES)] == [[]] * (FAILURES - 1) + [[EVERYBODY]]


def test_a_success_ends_the_run_and_the_failures_of_older_attempts_start_none():
    breaker = Breaker()
    for at in range(0, 30, 2):
        assert not breaker.failed("acme", at)
        breaker.succeeded("acme", at + 1)
    assert not any(breaker.failed("acme", 5) for _ in range(20))
    breaker.closed(EVERYBODY, 100)
    assert not any(breaker.failed(f"t{n % 2}", 99) for n in range(20))


def test_attempts_that_are_about_to_time_out_count_once():
    class Hanging:
        result, began = SimpleNamespace(done=lambda: False), 0

    breaker, runs = Breaker(), [Hanging() for _ in range(FAILURES)]
    for run in runs:
        breaker.began(run, "acme")
    assert (list(breaker.overdue(8, timeout=10)), list(breaker.overdue(9.5, timeout=10))) == ([], ["acme"])
    assert not any(map(breaker.ended, runs))


async def test_calls_resume_at_a_rate_that_doubles_and_tenants_take_turns():
    queue, loop = HoldQueue("tool", EVERYBODY), asyncio.get_running_loop()
    waiters = [(tenant, loop.create_future()) for tenant in ["loud"] * 999 + ["quiet"]]
    for tenant, waiter in waiters:
        queue.join(tenant, waiter)
    gone = []
    while not queue.is_empty:
        queue.tick()
        gone.append(1000 - queue.count)
        assert waiters[-1][1].done() is (len(gone) > 1)
    assert (gone[4], gone[9], len(gone)) == (5, 17, 37)


async def test_of_two_waits_that_cross_the_longer_stands_until_an_operator_ends_it():
    table = HoldTable()
    table.retry_after("tool", "acme", 100)
    (ours,) = table.known.values()
    table.learn(ours.changed(time.time(), until=time.time() + 1))
    assert table.known[ours.name].until == ours.until
    table.learn(table.known[ours.name].changed(time.time(), ended=True))
    table.learn(ours)
    assert not table.count_holds()


async def test_of_the_workers_that_ask_for_a_probe_one_lets_one_call_go():
    stored, tables, waiters = {}, [HoldTable() for _ in range(3)], []
    asked = []
    for table in tables:
        table.share = lambda hold, table=table: asked.append((table, hold))
        table.learn(Hold.begun("breaker", "tool", EVERYBODY, None, 1, until=time.time() - 1))
        (queue,) = table.all_queues()
        for _ in range(5):
            waiters.append(asyncio.get_running_loop().create_future())
            queue.join("acme", waiters[-1])
            table.review(queue)
    for table, hold in asked:
        table.stored(hold, stored.setdefault(hold.version, hold))
    assert (len(asked), sum(waiter.done() for waiter in waiters)) == (3, 1)
