from collections import Counter
from concurrent.futures import Future  # the same methods as asyncio's, with no loop

from hypothesis import given, settings
from hypothesis import strategies as st

from toolfleet.worker.scheduling.slots import Slots

WEIGHTS = {"a": 1, "b": 1, "c": 3}


class Callers:
    def __init__(self, size):
        self.slots = Slots(size, WEIGHTS.get)
        self.running = []
        self.waiting = []

    def ask(self, *names):
        for name in names:
            if self.slots.take(name):
                self.running.append(name)
            else:
                self.waiting.append((name, Future()))
                self.slots.queue(*self.waiting[-1])

    def leave_line(self, index):
        self.waiting.pop(index)[1].set_result(False)

    def finish(self, index=0):
        """Returns the tenant that got the slot, having checked that none had a better right."""
        self.slots.release(self.running.pop(index))
        granted = [waiter for waiter in self.waiting if waiter[1].done()]
        assert len(granted) == bool(self.waiting)
        for name, future in granted:
            share = {other: self.running.count(other) / WEIGHTS[other] for other, _ in self.waiting}
            assert share[name] == min(share.values())
            assert future is next(first for other, first in self.waiting if other == name)
            self.waiting.remove((name, future))
            self.running.append(name)
            return name
        return None


steps = st.tuples(st.sampled_from([*WEIGHTS, "finish", "leave"]), st.integers(0, 30))


@settings(max_examples=200)
@given(st.integers(1, 5), st.lists(steps, min_size=20, max_size=80))
def test_slots_go_to_the_neediest_and_none_is_idle_or_lost(size, steps):
    callers = Callers(size)
    for step, pick in steps:
        if step in WEIGHTS:
            callers.ask(step)
        elif step == "finish" and callers.running:
            callers.finish(pick % len(callers.running))
        elif step == "leave" and callers.waiting:
            callers.leave_line(pick % len(callers.waiting))
        assert callers.slots.used == len(callers.running) <= size
        assert callers.slots.used == size or not callers.waiting
    while callers.running:
        callers.finish()
    assert (callers.slots.used, callers.slots._tenants, callers.slots._heap) == (0, {}, [])


def test_equal_tenants_take_turns_behind_a_flood():
    callers = Callers(1)
    callers.ask(*"a" * 100, *"bbb")
    assert "".join(callers.finish() for _ in range(7)) == "bababaa"


def test_slots_are_shared_by_weight():
    callers = Callers(8)
    callers.ask(*"a" * 100, *"c" * 100)
    for _ in range(50):
        callers.finish()
    assert Counter(callers.running) == {"a": 2, "c": 6}


def test_waiters_who_leave_take_no_memory():
    callers = Callers(1)
    callers.ask("a")
    for _ in range(1000):
        callers.ask("b")
        callers.leave_line(0)
    assert len(callers.slots._heap) < 100
    assert len(callers.slots._tenants["b"].waiting) == 1
    callers.ask("b")
    assert callers.finish() == "b"
