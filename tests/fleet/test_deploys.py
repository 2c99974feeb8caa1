"""Workers whose tools differ, and topics that change under running calls."""

from scripts.stack import Redis
from tests.support.fleet import request

NEWER = """
from tests.support.app import add_scripted, tools

add_scripted(tools, "fresh", "guarded")
add_scripted(tools, "fresh_read", "read")
"""


def test_a_tool_that_only_the_newer_worker_has_is_served(fleet):
    (fleet.folder / "newer.py").write_text(NEWER)
    older = fleet.start_worker()
    assert fleet.reply(fleet.send("fresh"))["error"] == "unknown_tool"
    newer = fleet.start_worker("newer:tools")
    fleet.wait_balanced()

    requests = [request(tool) for tool in ("fresh", "fresh_read") * 10]
    calls = fleet.send_all(requests, partition=older.partitions[0])
    assert {fleet.reply(call)["content"]["pid"] for call in calls} == {newer.pid}
    assert len(fleet.journal.effects()) == 10
    assert fleet.reply(fleet.send("nowhere", partition=older.partitions[0]))["error"] == "unknown_tool"

    assert newer.stop() == 0  # a rollback: the tool is gone, and what it did is not
    assert fleet.reply(fleet.send("fresh"))["error"] == "unknown_tool"
    assert fleet.reply(fleet.send("fresh", id=calls[0].id, request_id="again"))["replayed"]


def test_no_call_is_passed_on_by_a_list_of_workers_that_is_older_than_a_lease(make_fleet, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        fleet = make_fleet(redis_url=redis.url, lease_seconds=2)
        (fleet.folder / "newer.py").write_text(NEWER)
        older, _ = fleet.start_worker(wait=False), fleet.start_workers(1, "newer:tools")
        older.wait_ready()
        fleet.wait_balanced()
        fields = {"allow_writes": False, "partition": older.partitions[0]}
        assert fleet.reply(fleet.send("fresh_read", **fields))["ok"]

        redis.kill()
        older.wait_metric("toolfleet_redis_up", 0)
        assert fleet.reply(fleet.send("read", {"seconds": 2.1}, **fields))["ok"]
        assert fleet.reply(fleet.send("fresh_read", **fields))["error"] == "unknown_tool"
        redis.start()
        fleet.check()
        fleet.check_at_end = False


def test_a_reply_topic_that_is_gone_hides_no_effect(fleet):
    fleet.start_worker()
    done = fleet.send("write")
    assert fleet.reply(done)["ok"]
    again = fleet.send("write", id=done.id, request_id="again", reply_to=fleet.topic("replies.gone"))
    assert fleet.reply(again)["replayed"]
