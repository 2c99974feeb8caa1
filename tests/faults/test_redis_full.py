"""Redis is at maxmemory."""

import asyncio
import json

from tests.console.web import running
from tests.faults.common import APP, UNKNOWN, again, outcomes, starts, unanswered
from toolfleet.ledger.failures import LedgerDown
from toolfleet.ledger.health import heartbeat
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings


def test_operators_and_a_new_worker_go_on_and_effectful_calls_wait(make_fleet, own_redis, tmp_path):
    fleet = make_fleet(redis_url=own_redis.url)
    first = fleet.start_worker(APP)
    unknown = fleet.send("write", {"fail": "transport", "fail_times": 1})
    assert outcomes(fleet, [unknown]) == [UNKNOWN]
    fleet.reply(parked := fleet.send("wire"), final=False)
    assert first.stop() == 0
    fleet.redis.delete(*fleet.redis.keys("*:catalog:*"))  # as for a worker with other tools
    fleet.redis.config_set("maxmemory", 1)

    worker = fleet.start_worker(APP)
    waiting = fleet.send("write")
    assert outcomes(fleet, [fleet.send("read")]) == ["ok"]
    assert "maxmemory" in worker.wait_log("effectful calls wait")["cause"]

    def said(*words):
        done = fleet.cli(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert unknown.id in said("dlq", "list")
    assert "unknown" in said("calls", "show", unknown.id, "--tenant", "acme")
    assert [found["pid"] for found in json.loads(said("status", "--json"))["workers"]] == [worker.pid]
    assert "Redis is full" in said("status")
    assert "Redis is full" in fleet.cli("doctor").stdout
    with running(tmp_path / "tokens.toml", **fleet.settings) as console:
        admin = console.person("admin")
        pages = admin.get("/").page.values("a", "href", "/")
        assert len(pages) > 3
        assert {admin.get(page).status for page in pages} == {200}
    said("approvals", "approve", parked.id, "--tenant", "acme")
    said("calls", "resolve", unknown.id, "--tenant", "acme", "--not-applied")
    assert unanswered(fleet, [waiting])
    assert starts(fleet, [waiting, parked]) == [0, 0]
    assert not worker.logs("answers again")

    fleet.redis.config_set("maxmemory", 0)
    fleet.excuse("once", unknown.id)
    assert outcomes(fleet, [waiting, parked, again(fleet, unknown)]) == ["ok"] * 3
    assert worker.metric("toolfleet_ledger_losses_total") == 0


async def test_an_operation_fares_the_same_whatever_is_before_it_in_the_batch(own_redis):
    async with Store(Settings(redis=own_redis.url)) as store:
        await store._server.command("CONFIG", "SET", "maxmemory", 1)
        pulse = await heartbeat(store, first_ledger=True)
        assert (pulse.full, pulse.lost) == (True, 0)
        key = store.key("call", "00")
        claim = "claim", "token", "fingerprint", "request", "acme", "id", "pay", store.last_seen, False, {}
        operations = claim, ("clear_strikes",), claim
        results = await asyncio.gather(*(store.apply(key, *each) for each in operations), return_exceptions=True)
        assert [type(result) for result in results] == [LedgerDown, int, LedgerDown]
