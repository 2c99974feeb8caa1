"""Search, a session's timeline, and usage."""

import csv
import io
import json
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka.admin import NewPartitions

from tests.admin.letters import connect, lines, replayed, reply_to_replay
from tests.console.web import link
from tests.incidents.cases import call_ids, charges, onward
from tests.support.fleet import request
from tests.support.waiting import eventually
from toolfleet.admin import Calls
from toolfleet.admin.query import Query
from toolfleet.admin.search import Search
from toolfleet.admin.usage import usage
from toolfleet.broker.writer import key_hash
from toolfleet_contracts.identity import call_key

HOSTILE = "\"'><img src=x onerror=alert(1)>&#%41+\x1b[2J\u202eé"


def finished(fleet, *arguments, **fields):
    fleet.audit(call := fleet.send(*arguments, **fields))
    return call


def write_entries(fleet, tenant, ids, *, age=0, partition=-1, **config):
    producer, now = fleet.producer(**config), time.time() - age
    for id in ids:
        entry = {"phase": "outcome", "time": datetime.fromtimestamp(now, UTC).isoformat(), "tenant": tenant, "id": id}
        entry |= {"request_id": id, "tool": "read", "authorization": "automatic", "status": "success"}
        where = {"key": tenant.encode(), "partition": partition, "timestamp": int(now * 1000)}
        producer.produce(fleet.topic("audit"), json.dumps(entry).encode(), **where)
    assert producer.flush(45) == 0


async def test_a_call_is_found_by_any_of_its_names(served, tenant):
    plain = finished(served, "read", tenant=tenant, session_id="s1", user_id="ann", id=f"{tenant}/Order-17")
    failed = finished(served, "write", {"fail": "other"}, tenant=tenant, session_id="s10", user_id=HOSTILE)
    (doubt,), soon = charges(served, tenant, 1, user_id="ann"), datetime.now(UTC) + timedelta(hours=1)
    key = call_key(tenant, doubt.id)
    async with connect(served) as connections:
        for fields, expected in [
            ({}, [doubt, failed, plain]),
            ({"session": "s1"}, [plain]),
            ({"user": "ann"}, [doubt, plain]),
            ({"user": HOSTILE}, [failed]),
            ({"tool": "write"}, [failed]),
            ({"outcome": "unknown"}, [doubt]),
            ({"outcome": "failed"}, [failed]),
            ({"outcome": "success"}, [plain]),
            ({"text": "order-1"}, [plain]),
            ({"text": str(uuid.UUID(key)).upper()}, [doubt]),
            ({"since": soon}, []),
            ({"until": soon - timedelta(hours=2)}, []),
        ]:
            found = await Search(connections, 60).calls(Query(tenant=tenant, **fields), 10)
            assert ([story.id for story in found.stories], found.place) == ([call.id for call in expected], None), (
                fields
            )
    assert [(row["id"], row["outcome"]) for row in lines(served.cli("search", key, "--json"))] == [
        (doubt.id, "outcome_unknown")
    ]
    assert {row["id"] for row in lines(served.cli("audit", "--user", HOSTILE, "--json"))} == {failed.id}


async def test_a_session_folds_in_steps_replays_and_what_operators_did(served, console, tenant):
    names = {"tenant": tenant, "session_id": f"{tenant}{HOSTILE}", "user_id": "ann", "user_request": HOSTILE}
    steps, (doubt,) = finished(served, "export", {"pages": 3}, **names), charges(served, count=1, **names)
    finished(served, "read", tenant=f"{tenant}-eu", session_id=names["session_id"])
    async with connect(served) as connections:
        await Calls(connections).resolve(tenant, doubt.id, applied=True, by="bo", note="on the statement")
    served.excuse("honest", doubt.id)
    (report,) = await replayed(served, tenant)
    assert reply_to_replay(served, report)["ok"] and served.audit((tenant, doubt.id, report.letter.replay_request_id))

    first, second = lines(served.cli("session", names["session_id"], "--tenant", tenant, "--json"))
    assert (first["id"], first["arguments"], first["steps"], first["outcome"]) == (steps.id, {"pages": 3}, 2, "success")
    assert (second["id"], second["replays"], second["outcome"]) == (doubt.id, 1, "success")
    assert "bo resolved attempt 1 as applied: on the statement" in [event["what"] for event in second["events"]]
    printed = served.cli("session", names["session_id"]).stdout
    assert "finished step 2" in printed and printed.replace("\n", "").isprintable()

    viewer = console.person("viewer")
    (address,) = set(viewer.get("/search", tenant=tenant, user="ann").page.values("a", "href", "/session?"))
    page = viewer.send("GET", address)
    assert call_ids(page) == [steps.id, doubt.id] and "img" not in dict(page.page.tags) and "\u202e" not in page.body
    assert all(words in page.text for words in ("2 finished steps", "1 replay", "on the statement", "pages: 3"))
    assert link("/search", tenant=tenant, user="ann") in page.page.values("a", "href")


def test_pages_of_a_search_hold_each_call_once(served, console, tenant):
    calls = served.send_all([request("write", tenant=tenant) for _ in range(60)])
    for call in calls:
        served.audit(call)
    viewer = console.person("viewer", tenant)
    first = viewer.get("/search")
    finished(served, "write", tenant=tenant)
    second = viewer.send("GET", onward(first))
    assert sorted(call_ids(first) + call_ids(second)) == sorted(call.id for call in calls) and not onward(second)


@pytest.mark.parametrize("compression", ["none", "zstd"])
async def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(served, tenant, compression):
    ids = [f"{'wanted' if n % 1000 == 0 else 'other'}-{n}" for n in range(5000)]
    write_entries(served, tenant, ids, compression_type=compression)
    query, found, place, rounds = Query(tenant=tenant, text="wanted"), [], None, 0
    async with connect(served) as connections:
        while (rounds := rounds + 1) == 1 or place:
            part = await Search(connections, 0).calls(query, 50, place)
            found, place = found + [story.id for story in part.stories], part.place
    assert found == ids[::1000][::-1] and rounds > 2


async def test_a_tenant_is_found_on_both_sides_of_added_partitions(fleet):
    tenant = next(name for n in range(99) if key_hash((name := f"t{n}").encode()) % 6 == 5)
    topic = fleet.topic("audit")
    write_entries(fleet, tenant, ["before"], age=7200, partition=1)
    fleet.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    eventually(lambda: len(fleet.admin.list_topics(topic, timeout=10).topics[topic].partitions) == 3, "a partition")
    write_entries(fleet, tenant, ["after"], age=3600, partition=2)
    write_entries(fleet, tenant, ["from a worker that had not noticed"], age=3500, partition=1)
    async with connect(fleet) as connections:
        found = await Search(connections, 60).calls(Query(tenant=tenant), 10)
    assert [story.id for story in found.stories] == ["from a worker that had not noticed", "after", "before"]


async def test_usage_counts_each_call_once_and_every_attempt(served, tenant):
    twice = finished(served, "write", {"seconds": 0.2}, tenant=tenant)
    served.send_all([twice, twice.fields | {"request_id": "again"}])
    served.audit(twice, count=2), served.audit(twice.fields | {"request_id": "again"})
    copy = served.audit(finished(served, "read_retried", {"fail": "unreachable", "fail_times": 2}, tenant=tenant))[0]
    served.send_raw(copy.value, topic="audit", key=tenant.encode())
    finished(served, "export", {"pages": 3}, tenant=tenant)
    finished(served, "no_such_tool", tenant=tenant)
    (doubt,) = charges(served, tenant, 1)
    served.audit(served.send_all([doubt.fields | {"request_id": "again"}])[0])
    finished(served, "write_retried", {"fail": "unreachable", "fail_times": 2}, tenant=tenant)
    between = datetime.now(UTC)
    (report,) = (report for report in await replayed(served, tenant) if report.result == "replayed")
    served.audit((tenant, report.letter.call, report.letter.replay_request_id))

    expected = {"write": 1, "read_retried": 3, "export": 3, "no_such_tool": 0, "charge_card": 1, "write_retried": 3}
    rows = {row["tool"]: row for row in lines(served.cli("usage", "--tenant", tenant, "--since", "1h", "--json"))}
    assert {tool: (row["calls"], row["attempts"]) for tool, row in rows.items()} == {
        t: (1, n) for t, n in expected.items()
    }
    assert rows["write"]["running_seconds"] == pytest.approx(served.audit(twice)[0]["duration_ms"] / 1000, abs=0.002)
    async with connect(served) as connections:
        before, after = [await usage(connections, Query(tenant=tenant, **{end: between})) for end in ("until", "since")]
    assert (before[-1][1:4], [row[1:4] for row in after]) == (("write_retried", 1, 2), [("write_retried", 0, 1)])


def test_usage_is_text_in_a_spreadsheet(served, console):
    finished(served, "read", tenant=(tenant := '=HYPERLINK("x"),\n'))
    viewer = console.person("viewer", tenant)
    (download,) = (href for href in viewer.get("/usage").page.values("a", "href") if "csv" in href)
    for text in (served.cli("usage", "--tenant", tenant, "--csv").stdout, viewer.send("GET", download).body[1:]):
        headings, row = csv.reader(io.StringIO(text))
        assert headings == ["tenant", "tool", "calls", "attempts", "running_seconds"]
        assert row[:4] == ['\'=HYPERLINK("x"),\\n', "read", "1", "1"]
