import asyncio

from toolfleet.worker.scheduling.limit_queue import LimitQueue


def join(queue, tenant, in_front=False):
    turn = asyncio.get_running_loop().create_future()
    queue.join(tenant, turn, in_front=in_front)
    return turn


async def test_a_tenant_keeps_its_turn_until_it_gets_through():
    queue = LimitQueue()
    quiet, loud = join(queue, "quiet"), [join(queue, "loud") for _ in range(3)]
    queue.send_ahead(2)
    assert [turn.done() for turn in (quiet, *loud)] == [True, True, False, False]
    queue.asked("quiet", turned_back=True)
    quiet = join(queue, "quiet", in_front=True)
    queue.asked("loud", turned_back=True)
    loud[0] = join(queue, "loud", in_front=True)
    queue.send_ahead(1)
    assert quiet.done() and not any(turn.done() for turn in loud)
    queue.asked("quiet", turned_back=False)
    queue.send_ahead(2)
    assert [turn.done() for turn in loud] == [True, True, False]


async def test_calls_that_left_are_passed_over_and_forgotten():
    queue = LimitQueue()
    join(queue, "a").set_result(False)
    join(queue, "b").set_result(False)
    queue.send_ahead(1)
    assert queue.idle and not queue.asking


async def test_a_tenant_whose_call_waits_for_a_slot_does_not_keep_the_others_from_asking():
    queue = LimitQueue()
    loud, quiet = [join(queue, "loud") for _ in range(2)], join(queue, "quiet")
    queue.send_another_tenant()
    assert not any(turn.done() for turn in (*loud, quiet))
    queue.send_ahead(1)
    for _ in range(2):
        queue.send_another_tenant()
    assert [turn.done() for turn in (*loud, quiet)] == [True, False, True]
