import asyncio

import pytest
from aiokafka import AIOKafkaConsumer, errors
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest

from tests.broker.common import Member, intercept, running
from toolfleet.broker.group import Commit, Group

pytestmark = pytest.mark.real_kafka


async def member_count(settings, topic):
    name = f"{settings.namespace}.workers"
    return len((await asyncio.wrap_future(topic.admin.describe_consumer_groups([name])[name])).members)


async def test_leave_commits_and_hands_the_partitions_over(settings, topic):
    member, successor, (first, second) = Member(), Member(), topic.partitions
    async with running(settings, topic, member) as (group, task):
        await group.joined.wait()
        member.finished[first] = Commit(0, "note")
        await asyncio.gather(group.leave(), group.leave())
        assert await member_count(settings, topic) == 0
        assert await task is None

        member.finished[first] = Commit(0, "too late")
        group.pause(first, True)
        await group.commit()
        await group.leave()
        await group.run()
    async with running(settings, topic, successor):
        assert await successor.assignments.get() == {first: Commit(0, "note"), second: None}


async def test_leave_does_not_wait_for_a_rebalance(settings, topic, monkeypatch):
    settings = settings.model_copy(update={"lease_seconds": 600})
    never = asyncio.Event()

    async def unanswered(request, send):
        await never.wait()

    async with running(settings, topic, Member()) as (slow, _):
        await slow.joined.wait()
        intercept(monkeypatch, HeartbeatRequest, unanswered)  # so it never learns of the rebalance
        async with running(settings, topic, Member()) as (group, _):
            while await member_count(settings, topic) < 2:
                await asyncio.sleep(0.01)
            await group.leave()
            assert await member_count(settings, topic) == 1


async def test_leave_ends_when_kafka_does_not_answer(settings, topic, monkeypatch):
    member, asked = Member(), set()

    async def unanswered(request, send):
        asked.add(type(request))
        await asyncio.Event().wait()

    async with running(settings, topic, member) as (group, task):
        await group.joined.wait()
        intercept(monkeypatch, object, unanswered)
        member.finished[topic.partitions[0]] = Commit(0, "")
        await group.leave()
        assert await task is None
    assert LeaveGroupRequest in asked and JoinGroupRequest not in asked


async def test_a_group_that_left_before_it_ran_never_joins(settings):
    group = Group(settings, "unused", ["unused"], Member())
    await group.leave()
    assert await group.run() is None
    assert not group.joined.is_set()


def broken(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("owner", "name"),
    [(Member, "assigned"), (Member, "uncommitted"), (AIOKafkaConsumer, "pause"), (Group, "on_revoked")],
)
async def test_an_unexpected_exception_is_raised_by_run(settings, topic, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, broken)
    async with running(settings, topic, Member()) as (_, task):
        with pytest.raises(ExceptionGroup) as raised:
            await task
    assert raised.group_contains(ZeroDivisionError)


def empty_offset_answers(monkeypatch, code):
    """Every other answer is that of a coordinator that has no offsets to give. Returns those that were changed."""
    changed, tasks = [], set()

    async def handle(request, send):
        response = await send()
        # For each task, so that aiokafka's own requests cannot use up the faults.
        tasks.symmetric_difference_update({asyncio.current_task()})
        if asyncio.current_task() in tasks:
            response.topics, response.error_code = [], code
            changed.append(response)
        return response

    intercept(monkeypatch, OffsetFetchRequest, handle)
    return changed


CODES = [errors.NotCoordinatorForGroupError.errno, errors.GroupLoadInProgressError.errno, 0]


@pytest.mark.parametrize("code", CODES)
async def test_an_empty_answer_is_never_taken_for_no_commits(settings, topic, writer, monkeypatch, code):
    member, successor, (first, second) = Member(), Member(), topic.partitions
    await asyncio.gather(*[writer.send(*first, None, value) for value in (b"0", b"1", b"2")])
    async with running(settings, topic, member) as (group, _):
        await group.joined.wait()
        member.finished[first] = Commit(1, "")
        while not member.stored:
            await group.commit()
        changed = empty_offset_answers(monkeypatch, code)
        member.finished[first] = Commit(2, "")
        while member.uncommitted():
            await group.commit()
            await asyncio.sleep(0)
        assert changed
        assert member.assignments.qsize() == 1  # it did not take the offsets for gone, and join anew
    changed.clear()
    async with running(settings, topic, successor):
        assert await successor.assignments.get() == {first: Commit(2, ""), second: None}
        assert await successor.values.get() == b"2"
    assert changed
