"""Kafka loses the group's offsets, as it does when the group is deleted or has been empty for 7 days."""

from confluent_kafka import ConsumerGroupTopicPartitions

from tests.faults.common import APP, KINDS, beginnings, outcomes, run_until, starts, visitor
from tests.faults.test_rebalances import recreate_calls_topic
from tests.support.fleet import request
from tests.support.waiting import eventually

RESUMED = "resuming from their copy"


def delete_group(fleet):
    group = fleet.topic("workers")
    fleet.admin.delete_consumer_groups([group])[group].result()
    assert not fleet.committed()


def copies(fleet):
    return list(fleet.redis.scan_iter(f"{fleet.namespace}:*:commit:*", count=10_000))


def test_every_topic_resumes_where_it_was_and_the_offsets_go_back_to_kafka(make_fleet):
    fleet = make_fleet(partitions=1, tenant_topics="solo")
    fleet.recorder.watch(fleet.topic("calls.solo"), 1, "requests")
    fleet.recorder.watch(fleet.topic("replies.solo"), 1, "replies")
    fleet.recorder.watch(fleet.topic("overflow"), 1, "requests")
    first = fleet.start_worker(APP, drain_seconds=0)
    unfinished = run_until(fleet, "start", "read", {"gate": "go"})
    done = fleet.send_all([request(tool) for tool in KINDS])
    done += fleet.send_all([request(tool, tenant="solo") for tool in KINDS], topic="calls.solo")
    origin = {"toolfleet-origin": f"1 {fleet.topic('calls')} 0 1000000 4000000000000"}
    done += fleet.send_all([request("read")], topic="overflow", headers=origin)
    assert set(outcomes(fleet, done)) == {"ok"}
    assert first.stop() == 0
    before = fleet.committed()
    assert all(fleet.redis.ttl(key) > 5 * 365 * 86400 for key in copies(fleet))
    delete_group(fleet)

    worker = fleet.start_worker(APP)
    assert worker.wait_log(RESUMED)["offsets"] == {f"{topic}/{number}": at for (topic, number), at in before.items()}
    eventually(lambda: fleet.committed() == before, "the offsets to be back in Kafka")
    assert worker.metric("toolfleet_offsets_restored_total") == len(before) == 3
    eventually(lambda: "3 partition(s) resumed" in fleet.cli("doctor").stdout, "doctor to say so")
    fleet.journal.open("go")
    fleet.wait_committed(done[2])
    assert starts(fleet, [unfinished, *done]) == [2] + [1] * 7
    assert all(len(fleet.history.finals_to(call.name)) == 1 for call in done)


def test_a_reset_wins_over_the_copy_and_a_new_topic_does_not_inherit_it(make_fleet):
    fleet = make_fleet(partitions=1)
    worker = fleet.start_worker(APP)
    old = fleet.send_all([request("read") for _ in range(3)])
    fleet.wait_committed(old[-1])
    assert worker.stop() == 0
    reset = ConsumerGroupTopicPartitions(fleet.topic("workers"), beginnings(fleet))
    fleet.admin.alter_consumer_group_offsets([reset])[reset.group_id].result()
    worker = fleet.start_worker(APP)
    fleet.wait_committed(old[-1])
    assert starts(fleet, old) == [2] * 3
    assert worker.stop() == 0

    recreate_calls_topic(fleet)
    new = fleet.send_all([request("write") for _ in range(6)], producer=fleet.producer())
    assert copies(fleet)
    fleet.start_worker(APP)
    assert outcomes(fleet, new[::-1]) == ["ok"] * 6
    assert not any(worker.logs(RESUMED) for worker in fleet.workers)


def test_a_copy_that_redis_lacks_is_made_again_and_reads_do_not_wait_for_one(make_fleet, own_redis):
    fleet = make_fleet(redis_url=own_redis.url)
    worker = fleet.start_worker(APP)
    fleet.wait_committed(fleet.send("read", partition=0))
    fleet.redis.delete(*eventually(lambda: copies(fleet), "a copy"))
    eventually(lambda: copies(fleet), "the idle partition's copy to be back")

    own_redis.kill()
    with visitor(fleet, worker):
        pass
    assert outcomes(fleet, [fleet.send("read", partition=1)]) == ["ok"]
    assert worker.logs("Redis cannot be asked for a copy")
    own_redis.start()
