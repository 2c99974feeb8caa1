import asyncio

from toolfleet.worker.scheduling.limit_queue import LimitQueue


def join(line, tenant, turned_back=False):
    turn = asyncio.get_running_loop().create_future()
    line.join(tenant, turn, turned_back=turned_back)
    return turn


async def test_a_tenant_keeps_its_turn_until_it_gets_through():
    line = LimitQueue()
    quiet, loud = join(line, "quiet"), [join(line, "loud") for _ in range(3)]
    line.send_ahead(2)
    assert [turn.done() for turn in (quiet, *loud)] == [True, True, False, False]
    line.asked("quiet", turned_back=True)
    quiet = join(line, "quiet", turned_back=True)
    line.asked("loud", turned_back=True)
    loud[0] = join(line, "loud", turned_back=True)
    line.send_ahead(1)
    assert quiet.done() and not any(turn.done() for turn in loud)
    line.asked("quiet", turned_back=False)
    line.send_ahead(2)
    assert [turn.done() for turn in loud] == [True, True, False]


async def test_calls_that_left_are_passed_over_and_forgotten():
    line = LimitQueue()
    join(line, "a").set_result(False)
    join(line, "b").set_result(False)
    line.send_ahead(1)
    assert line.idle and not line.asking


async def test_a_tenant_whose_call_waits_for_a_slot_does_not_keep_the_others_from_asking():
    line = LimitQueue()
    loud, quiet = [join(line, "loud") for _ in range(2)], join(line, "quiet")
    line.send_another_tenant()
    assert not any(turn.done() for turn in (*loud, quiet))
    line.send_ahead(1)
    for _ in range(2):
        line.send_another_tenant()
    assert [turn.done() for turn in (*loud, quiet)] == [True, False, True]
