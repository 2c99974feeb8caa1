"""Calls that wait for a person cost the others nothing."""

import pytest

from scripts.stack import Redis
from tests.approvals.desk import decide, pending
from tests.support.fleet import request
from tests.support.waiting import eventually

MANY = 10_000


@pytest.fixture
def own_redis(tmp_path):
    """Its statistics count this test's commands only."""
    with Redis(tmp_path / "redis") as server:
        yield server


def commands(fleet):
    """How many scripts Redis has run, and how many commands in all, the scripts' own among them."""
    stats = fleet.redis.info("commandstats")
    return stats["cmdstat_evalsha"]["calls"], sum(stat["calls"] for name, stat in stats.items() if "info" not in name)


def commands_a_script_while_idle(fleet):
    scripts, total = commands(fleet)
    later = eventually(lambda: (now := commands(fleet))[0] >= scripts + 6 and now, "some heartbeats")
    return (later[1] - total) / (later[0] - scripts)


def test_ten_thousand_pending_approvals_hold_nothing_and_cost_nothing(own_redis, make_fleet):
    fleet = make_fleet(redis_url=own_redis.url)
    worker = fleet.start_worker()
    with_none = commands_a_script_while_idle(fleet)

    calls = fleet.send_all([request("wire") for _ in range(MANY)])
    fleet.expect_unanswered(*(call.id for call in calls))
    worker.wait_metric("toolfleet_pending_approvals", MANY)
    fleet.wait_committed(calls[-1])
    worker.wait_metric("toolfleet_calls_open", 0)
    assert worker.metric("toolfleet_backlog_calls") == worker.metric("toolfleet_calls_running") == 0
    assert commands_a_script_while_idle(fleet) < with_none * 2

    assert all(fleet.reply(call)["ok"] for call in fleet.send_all([request("write") for _ in range(100)]))
    page = pending(fleet, offset=5000, limit=20)
    assert (len(page.items), page.total) == (20, MANY)
    decide(fleet, calls[-1])
    assert fleet.reply(calls[-1])["ok"]
    worker.wait_metric("toolfleet_pending_approvals", MANY - 1)
