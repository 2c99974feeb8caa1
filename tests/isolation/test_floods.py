from collections import Counter

from tests.support.fleet import request

APP = "tests.isolation.limited_app:tools"


def flood(fleet, count, tool="write", arguments=None, tenant="loud", **options):
    return fleet.send_all([request(tool, arguments, tenant=tenant) for _ in range(count)], partition=0, **options)


def test_a_quiet_tenant_is_served_from_behind_a_flood_in_its_partition(fleet):
    flood(fleet, 3000, arguments={"gate": "go"})
    quiet = fleet.send("write", tenant="quiet", partition=0)
    policy = fleet.folder / "policy.toml"
    policy.write_text("[tenants.loud]\nconcurrency = 19")  # the flood never ends, so it must leave one slot
    worker = fleet.start_worker(concurrency=20, policy=policy)

    assert fleet.reply(quiet)["ok"]
    assert fleet.reply(fleet.send("write", tenant="quiet", partition=0))["ok"]
    assert worker.metric("toolfleet_calls_open") <= 1040
    worker.wait_metric("toolfleet_overflowed_calls_total", lambda count: count >= 1900)
    worker.wait_metric("toolfleet_backlog_calls", 3000 - 19)
    policy.write_text("[tenants.loud]")
    fleet.journal.open("go")
    fleet.settle()
    assert len(fleet.journal.effects()) == 3002


def test_a_freed_slot_goes_to_the_quiet_tenant(fleet):
    worker = fleet.start_worker(concurrency=4)
    fleet.journal.wait("start", fleet.send("read", {"gate": "one"}, tenant="loud").id)
    flood(fleet, 200, "read", {"gate": "rest"})
    worker.wait_metric("toolfleet_calls_open", 201)
    quiet = fleet.send("read", tenant="quiet")
    worker.wait_metric("toolfleet_calls_open", 202)
    fleet.journal.open("one")
    assert fleet.reply(quiet)["ok"]
    fleet.journal.open("rest")


def test_one_tenants_flood_uses_every_worker_and_survives_a_kill(fleet):
    first, second = fleet.start_workers(2, concurrency=10, lease_seconds=2)
    flood(fleet, 2000, "upsert", {"gate": "go"})
    fleet.journal.wait("start", count=20)
    assert Counter(start["pid"] for start in fleet.journal.starts()) == {first.pid: 10, second.pid: 10}
    (first if 0 in first.partitions else second).kill()
    fleet.journal.open("go")
    fleet.settle()
    assert len({effect["id"] for effect in fleet.journal.effects()}) == 2000


def test_an_overflowed_record_keeps_its_age_headers_and_source(fleet):
    worker = fleet.start_worker(concurrency=5)
    flood(fleet, 1200, arguments={"gate": "go"})
    headers = [("traceparent", b"00-" + b"1" * 32 + b"-" + b"2" * 16 + b"-01"), ("toolfleet-origin", b"1 forged 0 0 0")]
    old = fleet.send("write", tenant="loud", partition=0, timestamp=1_000_000_000_000, headers=headers)
    worker.wait_metric("toolfleet_backlog_calls", 1201 - 5)
    worker.wait_metric("toolfleet_overflowed_calls_total", lambda count: count > 500)
    fleet.journal.open("go")
    assert fleet.reply(old)["error"] == "outcome_unknown"
    letter = fleet.dead_letter(old)
    assert (letter.fields, letter.headers[:2]) == (old.fields, headers)
    assert fleet.reply(old).header("traceparent") == headers[0][1].decode()
    assert not fleet.journal.starts(old.id)


def test_a_flood_that_waits_on_a_limit_does_not_block_anothers_overflow(fleet):
    policy = fleet.folder / "policy.toml"
    policy.write_text("[tenants.loud]\nconcurrency = 1")
    worker = fleet.start_worker(concurrency=10, policy=policy)
    flood(fleet, 1500, "read", {"gate": "loud"})
    worker.wait_metric("toolfleet_overflowed_calls_total", lambda count: count > 500)
    second = flood(fleet, 1500, "read", {"gate": "second"}, tenant="second")
    worker.wait_metric("toolfleet_overflowed_calls_total", lambda count: count > 2000)
    fleet.journal.open("second")
    assert all(fleet.reply(call)["ok"] for call in second)
    policy.write_text("[tenants.loud]")
    fleet.journal.open("loud")
