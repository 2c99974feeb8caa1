"""What an operator and an app's author see of a worker: routes, metrics, logs and hooks."""

import pytest

from tests.support.fleet import request

SLOW_START = """
from tests.support import journal
from toolfleet import Toolbox, ToolContext

tools, pool = Toolbox(), []

@tools.on_startup
async def connect():
    await journal.pass_gate("connected")
    pool.append("open")

@tools.on_shutdown
def close():
    journal.note("closed", pool=pool)

@tools.tool(effect="read")
def look(ctx: ToolContext) -> list:
    "Show the pool and the context."
    return [pool, ctx.id, ctx.request_id, ctx.session_id, ctx.user_id, ctx.context, ctx.idempotency_key]
"""


def test_a_worker_is_healthy_but_not_ready_until_its_startup_hooks_are_done(fleet):
    (fleet.folder / "slow_start.py").write_text(SLOW_START)
    call = fleet.send("look", id="c", request_id="r", session_id="s", user_id="u", context={"a": 1})
    worker = fleet.start_worker("slow_start:tools", wait=False)
    assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)
    fleet.journal.open("connected")
    assert worker.wait_log("ready")["http"] == worker.http
    assert worker.get("/readyz") == (200, "ready\n")
    *seen, key = fleet.reply(call)["content"]
    assert seen == [["open"], "c", "r", "s", "u", {"a": 1}]
    assert fleet.reply(fleet.send("look", id="c"))["content"][-1] == key
    assert fleet.reply(fleet.send("look", id="c", tenant="other"))["content"][-1] != key
    assert worker.stop() == 0
    assert [step["pool"] for step in fleet.journal.steps("closed")] == [["open"]]


def test_metrics_count_final_replies_and_dead_letters(served):
    worker = served.workers[0]
    served.send_all([request("upsert_plain", script) for script in ({}, {}, {"fail": "other"}, {"fail": "backend"})])
    for outcome, count in {"ok": 2, "failed": 1, "outcome_unknown": 1}.items():
        worker.wait_metric("toolfleet_calls_total", count, tool="upsert_plain", outcome=outcome)
    assert worker.metric("toolfleet_call_duration_seconds_count", tool="upsert_plain") == 4
    assert worker.metric("toolfleet_queue_wait_seconds_count") >= 4
    assert worker.metric("toolfleet_dead_letters_total", reason="outcome_unknown") == 1
    assert worker.metric("toolfleet_redis_up") == worker.metric("toolfleet_kafka_up") == 1


def test_names_that_a_caller_invents_never_become_labels(served):
    worker = served.workers[0]
    before = worker.metric("toolfleet_calls_total")
    changes = [{}, {"v": 2}, {"tool": "read"}, {"reply_to": "invented"}]
    names = [dict.fromkeys(("tool", "tenant", "id", "user_id"), f"invented{n}") for n in range(10)]
    served.send_all([request() | name | change | {"request_id": str(change)} for name in names for change in changes])
    worker.wait_metric("toolfleet_calls_total", before + 40)
    assert "invented" not in worker.get("/metrics")[1]


@pytest.mark.parametrize(("path", "status"), [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/x", 404)])
def test_routes(served, path, status):
    assert served.workers[0].get(path)[0] == status


def test_every_log_line_is_json_and_names_its_call(served):
    call = served.send(id='forged\n{"level": "error"}\x1b[2J', v=2)
    served.reply(call)
    lines = served.workers[0].logs()
    assert all({"event", "level", "time"} <= line.keys() for line in lines)
    assert [(x["event"], x["tenant"]) for x in lines if x.get("id") == call.id] == [("dead letter", "acme")]
