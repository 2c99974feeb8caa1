"""A guarded call runs once, whoever is asked and however often."""


def test_the_same_id_on_another_worker_replays_the_stored_result(fleet):
    first, second = fleet.start_workers(2)
    call = fleet.send("write", {"value": 1}, partition=first.partitions[0])
    original = fleet.reply(call)
    retry = fleet.send("write", {"value": 1}, id=call.id, request_id="retry", partition=second.partitions[0])
    replay = fleet.reply(retry)
    assert (original["replayed"], replay["replayed"]) == (False, True)
    assert replay["content"] == original["content"]
    assert [step["pid"] for step in fleet.journal.effects(call.id)] == [first.pid]
    second.wait_metric("toolfleet_replays_total", 1)
    fleet.wait_committed(retry)
