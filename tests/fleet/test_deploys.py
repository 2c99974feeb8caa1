"""Workers whose tools differ, and topics that change under running calls."""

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


def test_a_reply_topic_that_is_gone_hides_no_effect(fleet):
    fleet.start_worker()
    done = fleet.send("write")
    assert fleet.reply(done)["ok"]
    again = fleet.send("write", id=done.id, request_id="again", reply_to=fleet.topic("replies.gone"))
    assert fleet.reply(again)["replayed"]
