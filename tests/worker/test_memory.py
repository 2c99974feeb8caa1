from concurrent.futures import Future  # the same methods as asyncio's, with no loop

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolfleet.settings import Settings
from toolfleet.worker.scheduling.memory import Expectation, ResultMemory

LARGE = 800_000
FITTING = 2 * Settings().max_open_bytes // LARGE


@pytest.fixture
def memory():
    return ResultMemory(Settings())


def ask(expected, tenant, count=1):
    futures = [Future() for _ in range(count)]
    for granted in futures:
        granted.set_result(True) if expected.take(tenant) else expected.queue(tenant, granted)
    return futures


def started(futures):
    return sum(future.done() for future in futures)


def test_large_results_start_as_far_as_they_fit_and_small_ones_never_wait(memory):
    large, small = Expectation(memory, known=LARGE), Expectation(memory, known=100)
    flood = ask(large, "loud", 1000)
    for _ in range(100):
        memory.tick()
    assert (started(flood), started(ask(small, "loud", 1000))) == (FITTING, 1000)

    kept = memory.keep(LARGE, instead_of=0)
    large.release("loud")
    assert started(flood) == FITTING
    memory.keep(0, instead_of=kept)
    assert started(flood) == FITTING + 1


def test_one_tenants_long_calls_do_not_keep_another_out(memory):
    ask(Expectation(memory, known=LARGE), "loud", 1000)
    modest = Expectation(memory, known=30_000)
    quiet = ask(modest, "quiet", 5)
    assert (started(quiet), modest.fits("quiet")) == (2, True)

    modest.release("quiet")
    memory.tick()
    assert started(quiet) == 3


def test_a_new_tool_counts_as_large_until_results_or_time_say_otherwise(memory):
    quick, slow = Expectation(memory, guess=900_000), Expectation(memory, guess=900_000)
    for _ in range(40):
        quick.learn(100)
    waiting = ask(slow, "acme", 10_000)
    assert (quick.bytes, started(waiting)) == (0, 142)
    for _ in range(40):
        memory.tick()
    assert (started(waiting), memory.used) == (10_000, 0)


def test_calls_that_were_let_in_as_small_stop_when_the_results_grow(memory):
    expected = Expectation(memory, known=100)
    assert started(ask(expected, "acme", 1000)) == 1000
    expected.learn(LARGE)
    gave_up = 0
    while not expected.fits("acme"):
        expected.release("acme")
        gave_up += 1
    assert gave_up == 1000 - FITTING


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 1), st.sampled_from([10, 5000, 9000])), max_size=60))
def test_everybody_gets_a_turn_and_nothing_stays_counted(calls):
    memory = ResultMemory(Settings(max_open_bytes=10_000))
    tools = [Expectation(memory, guess=9000) for _ in range(2)]
    open_calls = [(ask(tools[tool], tenant)[0], tenant, tools[tool], size) for tenant, tool, size in calls]
    while open_calls:
        _, tenant, expected, size = ended = next(call for call in open_calls if call[0].done())
        open_calls.remove(ended)
        expected.learn(size)
        expected.release(tenant)
    assert (memory.used, memory.running) == (0, {})


@pytest.mark.parametrize("tenants", [1, 31, 32, 33, 200])
def test_a_call_that_has_just_been_let_in_may_start(memory, tenants):
    expected = Expectation(memory, known=LARGE)
    for tenant in [*(f"t{number % tenants}" for number in range(FITTING)), *(f"new{number}" for number in range(99))]:
        assert not expected.take(tenant) or expected.fits(tenant)
    assert FITTING <= expected.running <= FITTING + 32
