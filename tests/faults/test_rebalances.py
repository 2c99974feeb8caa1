"""Partitions that move, and offsets that stop meaning what they did."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tests.faults.common import (
    APP,
    KINDS,
    beginnings,
    outcomes,
    redeliver,
    run_until,
    starts,
    traffic,
    visitor,
    wait_idle,
)
from tests.support.fleet import request
from tests.support.waiting import eventually


def effectful(calls):
    return [call for call in calls if call.fields["tool"] != "read"]


def test_a_running_call_whose_partition_moves_finishes_and_the_new_owner_repeats_its_result(fleet):
    first = fleet.start_worker(APP, lease_seconds=2)
    calls = [[run_until(fleet, "start", tool, {"gate": "go"}, partition=n) for tool in KINDS] for n in (0, 1)]
    second = fleet.start_worker(APP, lease_seconds=2)
    fleet.wait_balanced()
    moved = effectful(calls[second.partitions[0]])
    assert [fleet.reply(call, final=False)["error"] for call in moved] == ["in_progress"] * 2

    fleet.journal.open("go")
    for call in moved:
        replies = fleet.replies(call, 2)
        assert [reply["content"]["pid"] for reply in replies] == [first.pid] * 2
        assert sorted(reply["replayed"] for reply in replies) == [False, True]
    assert outcomes(fleet, calls[0] + calls[1]) == ["ok"] * 6
    assert starts(fleet, effectful(calls[0] + calls[1])) == [1] * 4


def test_gauges_return_to_zero_after_fifty_rebalances(fleet):
    worker = fleet.start_worker(APP, concurrency=20)
    held = [run_until(fleet, "start", tool, {"gate": "go"}, partition=n) for tool in KINDS for n in (0, 1)]
    with traffic(fleet, seconds=0.1) as sent:
        for visit in range(25):
            with visitor(fleet, worker) as consumer:
                if visit % 2:  # as a real owner would, which makes the worker's own view of the partition stale
                    ((topic, number),) = [(p.topic, p.partition) for p in consumer.assignment()]
                    consumer.commit(offsets=[TopicPartition(topic, number, 0)], asynchronous=False)
    assert worker.metric("toolfleet_rebalances_total") > 50

    fleet.journal.open("go")
    assert set(outcomes(fleet, held + sent)) == {"ok"}
    for number in (0, 1):
        fleet.wait_committed(fleet.send("read", partition=number))
    wait_idle(worker)
    assert set(starts(fleet, effectful(held + sent))) == {1}


def test_a_partition_that_is_lost_and_regained_has_every_call_answered(fleet):
    worker = fleet.start_worker(APP, concurrency=4)
    batches = [[request(tool, {"gate": "go"}) for tool in KINDS * 5] for _ in range(2)]
    calls = [call for number, batch in enumerate(batches) for call in fleet.send_all(batch, partition=number)]
    worker.wait_metric("toolfleet_calls_open", 30)
    worker.wait_metric("toolfleet_calls_running", 4)
    redeliver(fleet, worker)

    fleet.journal.open("go")
    assert set(outcomes(fleet, calls)) == {"ok"}
    for last in (calls[14], calls[29]):
        fleet.wait_committed(last)
    wait_idle(worker)
    assert set(starts(fleet, effectful(calls))) == {1}


def test_a_group_reset_is_followed_and_repeats_no_effect(fleet):
    worker = fleet.start_worker(APP)
    calls = fleet.send_all([request(tool) for tool in KINDS], partition=0)
    fleet.wait_committed(calls[-1])
    assert worker.stop() == 0
    reset = ConsumerGroupTopicPartitions(fleet.topic("workers"), beginnings(fleet))
    fleet.admin.alter_consumer_group_offsets([reset])[reset.group_id].result()
    assert set(fleet.committed().values()) == {0}

    worker = fleet.start_worker(APP)
    fleet.wait_committed(calls[-1])
    assert starts(fleet, calls) == [2, 1, 1]

    redeliver(fleet, worker)  # and once more, under a worker that runs
    assert [fleet.replies(call, 3)[2]["replayed"] for call in calls] == [False, True, True]
    fleet.wait_committed(calls[-1])
    assert starts(fleet, calls) == [3, 1, 1]


def test_a_commit_that_the_log_no_longer_holds_is_left_behind(make_fleet):
    fleet = make_fleet(partitions=1)
    worker = fleet.start_worker(APP, drain_seconds=0)
    deleted = run_until(fleet, "start", "read", {"gate": "never"})
    finished = fleet.send_all([request("write") for _ in range(5)])
    assert set(outcomes(fleet, finished)) == {"ok"}
    assert worker.stop() == 0
    assert fleet.committed() == {(fleet.topic("calls"), 0): 0}
    waiting = fleet.send("write")
    (deletion,) = fleet.admin.delete_records([TopicPartition(fleet.topic("calls"), 0, 3)]).values()
    assert deletion.result().low_watermark == 3
    fleet.expect_unanswered(deleted.id)
    fleet.excuse("committed_safely", deleted.id)

    fleet.start_worker(APP)
    fleet.wait_committed(waiting)
    assert outcomes(fleet, [waiting]) == ["ok"]
    assert starts(fleet, [deleted, *finished, waiting]) == [1] * 7


def recreate_calls_topic(fleet):
    topic = fleet.topic("calls")
    fleet.recorder.catch_up()
    fleet.recorder.forget(topic)
    fleet.admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in fleet.admin.list_topics(timeout=10).topics, "the topic to go")
    fleet.create_topic("calls", fleet.partitions)


def test_a_recreated_topic_is_read_from_its_beginning_and_no_old_offset_is_committed(make_fleet):
    fleet = make_fleet(partitions=1)
    worker = fleet.start_worker(APP)
    old = fleet.send_all([request("write") for _ in range(20)])
    fleet.wait_committed(old[-1])
    running = run_until(fleet, "start", "write", {"gate": "go"})

    recreate_calls_topic(fleet)
    new = fleet.send_all([old[0], request("write"), request("read")], producer=fleet.producer())
    assert new[0].source.endswith("/0/0")
    assert fleet.replies(old[0], 2)[1]["replayed"]
    assert outcomes(fleet, new) == ["ok"] * 3

    fleet.journal.open("go")
    assert outcomes(fleet, [running]) == ["ok"]
    wait_idle(worker)
    eventually(lambda: fleet.committed() == {(fleet.topic("calls"), 0): 3}, "the commit to follow the new topic")
    assert worker.stop() == 0
    assert fleet.committed() == {(fleet.topic("calls"), 0): 3}
    assert set(starts(fleet, effectful([*old, running, *new]))) == {1}


def test_a_recreated_topic_that_has_outgrown_the_old_position_is_read_from_its_beginning(make_fleet):
    fleet = make_fleet(partitions=1)
    worker = fleet.start_worker(APP)
    fleet.wait_committed(fleet.send_all([request("write") for _ in range(3)])[-1])

    worker.freeze()  # so that it never sees the topic shorter than it was
    recreate_calls_topic(fleet)
    new = fleet.send_all([request("write") for _ in range(6)], producer=fleet.producer())
    assert new[0].source.endswith("/0/0")
    worker.thaw()
    assert outcomes(fleet, new[::-1]) == ["ok"] * 6
