"""The order of one tenant's calls, with no servers."""

import asyncio
import json
from collections import Counter

import pytest

from toolfleet.broker import Partition, Record
from toolfleet.broker.group import Commit
from toolfleet.worker.intake.admission import Admission
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.overflow_rules import OverflowRules
from toolfleet.worker.intake.overtaking import Overtaking
from toolfleet.worker.scheduling.hold_queue import HoldQueue
from toolfleet.worker.scheduling.limit_queue import LimitQueue
from toolfleet.worker.scheduling.priority_queue import PriorityQueue
from toolfleet.worker.scheduling.slots import Slots
from toolfleet_contracts.decode import InvalidRequest, decode_accepted, decode_request

HIGH, NORMAL, LOW = (("acme", "tool", priority) for priority in ("high", "normal", "low"))


def queue_of(**counts):
    queue = PriorityQueue()
    for priority, count in counts.items():
        for number in range(count):
            queue.add((priority, number), priority)
    return queue


def turns(queue, count):
    taken = ""
    for _ in range(count):
        queue.had_turn(priority := queue.pop()[1])
        taken += priority[0]
    return taken


def test_each_priority_leaves_one_turn_in_five_to_those_below():
    assert turns(queue_of(low=99, high=99), 10) == "hhhhlhhhhl"
    assert turns(queue_of(low=99, normal=99), 10) == "nnnnlnnnnl"
    assert Counter(turns(queue_of(low=99, normal=99, high=99), 100)) == {"h": 80, "n": 16, "l": 4}


def test_a_lone_high_call_is_next():
    queue = queue_of(low=99, high=4)
    assert turns(queue, 5) == "hhhhl"
    for _ in range(10):
        queue.add("one more", "high")
        assert turns(queue, 2) == "hl"


async def test_high_calls_take_no_slot_from_another_tenant():
    slots, got = Slots(1), []
    assert slots.take("loud")
    waiting = {asyncio.Future(): who for who in [("loud", "low"), *[("loud", "high")] * 5, *[("quiet", "low")] * 2]}
    for future, (tenant, priority) in waiting.items():
        slots.queue(tenant, future, priority)
    while waiting:
        slots.release(got[-1][0] if got else "loud")
        got.append(waiting.pop(next(future for future in waiting if future.done())))
    assert " ".join(tenant[0] + priority[0] for tenant, priority in got) == "ql lh ql lh lh lh ll lh"


@pytest.mark.parametrize("refusals", range(6))
async def test_calls_that_a_limit_turns_back_keep_their_turn(refusals):
    queue, through = LimitQueue(), ""
    waiting = {asyncio.Future(): priority for priority in ["low"] * 9 + ["high"] * 9}
    for future, priority in waiting.items():
        queue.join("acme", future, priority, in_front=False)
    for ask in range(10 * (refusals + 1)):
        queue.send_ahead(1)
        priority = waiting.pop(next(future for future in waiting if future.done()))
        queue.asked("acme", priority, turned_back=(back := ask % (refusals + 1) < refusals))
        if back:
            waiting[future := asyncio.Future()] = priority
            queue.join("acme", future, priority, in_front=True)
        else:
            through += priority[0]
    assert through == "hhhhlhhhhl"


async def test_high_calls_resume_first_after_a_hold():
    queue, low, high = HoldQueue("tool", "acme"), asyncio.Future(), asyncio.Future()
    queue.join("acme", low, "low")
    queue.join("acme", high, "high")
    assert [queue.let_one_go() for _ in range(3)] == [high, low, None]


def partition(topic):
    source = PartitionBuffer(Partition(topic, 0), None)
    source.buffer.append(Record(topic, 0, 0, 0, None, b"", ()))
    return source


def test_a_worker_that_is_short_of_cpu_moves_only_low_calls_at_once():
    admission, source = Admission(100, 1200, 1_000_000), partition("calls")
    for flow in (HIGH, NORMAL, LOW):
        admission.add(flow, 300)
    rules = OverflowRules(admission, 100, "overflow")
    rules.review([(source, 5000, 200)], 0, 0.2, 0.9, spare_slots=False)
    assert [rules.should_move(source, flow, 0, admitted=False) for flow in (HIGH, NORMAL, LOW)] == [False, False, True]


def test_only_the_same_tenants_less_urgent_records_give_way_and_only_once():
    overtaking, source = Overtaking(), partition("overflow")
    overtaking.review([(source, 100)], set(), 0)
    assert not overtaking.gives_way(source, LOW, 0)
    overtaking.review([(source, 100)], {("acme", "normal")}, 0.2)
    assert not any(overtaking.gives_way(source, flow, 0) for flow in (HIGH, NORMAL, ("other", "tool", "low")))
    assert all(overtaking.gives_way(source, LOW, offset) for offset in range(90))

    overtaking.review([(source, 190)], {("acme", "normal")}, 0.4)
    assert not overtaking.gives_way(source, LOW, 100)
    source.committed = Commit(90, "")  # it has rested, and now its copies cannot be read twice
    overtaking.review([(source, 190)], set(), 0.6)
    assert overtaking.gives_way(source, LOW, 100)


@pytest.mark.parametrize("priority", ["urgent", "HIGH", "", True, ["high"]])
def test_an_unknown_priority_is_named_unless_an_older_worker_has_already_taken_the_request(priority):
    value = json.dumps({"id": "a", "tenant": "acme", "tool": "tool", "priority": priority}).encode()
    with pytest.raises(InvalidRequest, match="/priority: must be 'high', 'normal' or 'low'"):
        decode_request(value)
    assert decode_accepted(value).priority == "normal"
