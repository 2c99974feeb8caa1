"""Many calls at once: order, commits, backpressure and the drain."""

from datetime import UTC, datetime, timedelta

from tests.support.fleet import request


def test_a_crash_with_an_earlier_call_unfinished_and_later_ones_done_loses_nothing(make_fleet):
    fleet = make_fleet(partitions=1, lease_seconds=1)
    worker = fleet.start_worker()
    held = {"gate": "go"}
    before, read, write, *later = fleet.send_all(
        [request(), request("read", held), request("write", {"gate_after": "go"}), request(), request()]
    )
    assert all(fleet.reply(call)["ok"] for call in later)
    fleet.journal.wait("effect", write.id)
    fleet.wait_committed(before)
    worker.kill()
    assert fleet.committed()[fleet.topic("calls"), 0] == 1

    fleet.journal.open("go")
    successor = fleet.start_worker()
    assert fleet.reply(read)["content"]["pid"] == successor.pid
    assert fleet.reply(write)["error"] == "outcome_unknown"
    fleet.wait_committed(later[-1])
    assert [len(fleet.journal.effects(call.id)) for call in (before, write, *later)] == [1, 1, 1, 1]


def test_one_partition_runs_many_calls_at_once_and_blocked_threads_stall_nothing(fleet):
    worker = fleet.start_worker()
    tools = ["write"] * 300 + ["write_plain"] * 40
    calls = fleet.send_all([request(tool, {"gate": "go"}) for tool in tools], partition=0)
    fleet.journal.wait("start", count=340)
    assert worker.metric("toolfleet_calls_running") == 340
    assert fleet.reply(fleet.send("write_plain", partition=0))["ok"]
    assert worker.get("/healthz")[0] == 200
    fleet.journal.open("go")
    assert all(fleet.reply(call)["ok"] for call in calls)


def test_a_large_backlog_waits_in_kafka_not_in_the_worker(fleet):
    count, concurrency = 6000, 50
    fleet.send_all([request("read", {"gate": "go"}) for _ in range(count)], partition=0)
    worker = fleet.start_worker(concurrency=concurrency)
    fleet.journal.wait("start", count=concurrency)
    worker.wait_metric("toolfleet_backlog_calls", lambda backlog: backlog >= count - concurrency)
    assert len(fleet.journal.starts()) == concurrency
    seen = []
    for answered in range(0, count + 1, 500):
        fleet.recorder.wait(lambda n=answered: len(fleet.history.replies) >= n, f"{answered} replies")
        seen.append({sample.name: sample.value for sample in worker.samples()})
        fleet.journal.open("go")
    assert concurrency <= max(metrics["toolfleet_calls_open"] for metrics in seen) <= count / 4
    assert max(metrics["toolfleet_calls_running"] for metrics in seen) == concurrency
    for gauge in ("calls_open", "calls_running", "backlog_calls"):
        worker.wait_metric(f"toolfleet_{gauge}", 0)


def test_large_requests_are_taken_on_by_their_bytes(fleet):
    calls = fleet.send_all([request("read", {"gate": "go", "value": "x" * 100_000}) for _ in range(40)])
    worker = fleet.start_worker(max_open_bytes=500_000)
    fleet.journal.wait("start", count=4)  # one flow gets two thirds of the room, and its last call may pass that
    worker.wait_metric("toolfleet_backlog_calls", 36)
    assert worker.metric("toolfleet_calls_open") == 4
    fleet.journal.open("go")
    assert all(fleet.reply(call)["ok"] for call in calls)


def test_a_call_expires_while_it_waits_for_a_slot(fleet):
    fleet.start_worker(concurrency=1)
    fleet.send("read", {"gate": "go"})
    fleet.journal.wait("start")
    deadline = (datetime.now(UTC) + timedelta(seconds=0.5)).isoformat()
    calls = fleet.send_all([request(tool, deadline=deadline) for tool in ("read", "write")])
    assert [fleet.reply(call)["error"] for call in calls] == ["expired", "expired"]
    fleet.journal.open("go")
    fleet.settle()
    assert len(fleet.journal.starts()) == 1


def test_sigterm_finishes_running_calls_and_leaves_the_rest_to_the_next_worker(make_fleet):
    fleet = make_fleet(partitions=1)
    worker = fleet.start_worker(concurrency=2)
    running = fleet.send_all([request(tool, {"gate": "go"}) for tool in ("write", "write_plain")])
    fleet.journal.wait("start", count=2)
    queued = fleet.send("write")
    worker.wait_metric("toolfleet_calls_open", 3)
    worker.terminate()
    worker.wait_log("draining")
    late = fleet.send("write")
    assert (worker.get("/healthz")[0], worker.get("/readyz")) == (200, (503, "draining\n"))
    fleet.journal.open("go")
    assert worker.wait_exit() == 0
    assert all(fleet.reply(call)["ok"] for call in running)
    assert fleet.committed()[fleet.topic("calls"), 0] == 2
    events = [step["event"] for step in fleet.journal.steps()]
    assert (events[0], events.count("start"), events[-1]) == ("startup", 2, "shutdown")

    successor = fleet.start_worker()
    assert [fleet.reply(call)["content"]["pid"] for call in (queued, late)] == [successor.pid] * 2
    assert [len(fleet.history.finals_to(call.name)) for call in running] == [1, 1]


def test_calls_that_outlast_the_drain_are_unknown_if_guarded_and_else_run_again(fleet):
    worker = fleet.start_worker(drain_seconds=0.2, lease_seconds=100)  # a hand-over must not wait for the lease
    tools = ("write", "write_plain", "upsert", "read")
    write, plain, upsert, read = fleet.send_all([request(tool, {"gate_after": "go"}) for tool in tools])
    fleet.journal.wait("start", count=4)
    assert worker.stop() == 0
    assert [fleet.reply(call)["error"] for call in (write, plain)] == ["outcome_unknown"] * 2
    fleet.journal.open("go")
    successor = fleet.start_worker()
    assert [fleet.reply(call)["content"]["pid"] for call in (upsert, read)] == [successor.pid] * 2
    assert [len(fleet.journal.starts(call.id)) for call in (write, plain, upsert, read)] == [1, 1, 2, 2]


def test_a_second_sigterm_ends_the_drain(fleet):
    worker = fleet.start_worker(drain_seconds=1000)
    call = fleet.send("write", {"gate": "never"})
    fleet.journal.wait("start")
    worker.terminate()
    worker.wait_log("draining")
    assert worker.stop() == 0
    assert fleet.reply(call)["error"] == "outcome_unknown"
