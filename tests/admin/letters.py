"""Dead letters made by hand, and the operator's commands as tests use them."""

import json
import time

from tests.support.fleet import request
from toolfleet.admin import Connections, DeadLetters, Selection
from toolfleet.settings import Settings


def headers(fields, source, sent, reason="retries_exhausted", **more):
    ours = {"version": 1, "reason": reason, "source": source, "sent": sent}
    ours |= {name: fields[name] for name in ("tenant", "id", "tool")} | {"effect": "write"} | more
    return [(f"toolfleet-{name}", str(value).encode()) for name, value in ours.items()]


def bury(fleet, count, tenant, *, copies=1, arguments=None):
    """Write letters of guarded calls that never ran, each copy far from the last. Returns the calls' ids."""
    calls = [request("write", arguments, tenant=tenant) for _ in range(count)]
    producer, sent = fleet.producer(), int(time.time() * 1000)
    for fields in calls * copies:
        added = headers(fields, f"{fleet.topic('calls')}/0/{int(fields['id'], 16)}", sent)
        producer.produce(fleet.topic("dead"), json.dumps(fields).encode(), key=tenant.encode(), headers=added)
    assert producer.flush(45) == 0
    return [fields["id"] for fields in calls]


def lines(done, code=0):
    assert done.returncode == code, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def refusal(done, code):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1), done.stderr
    return done.stderr


def connect(fleet):
    return Connections(Settings(**fleet.settings))


async def collect(batches):
    return [report async for batch in batches for report in batch]


async def listed(fleet, closed=False, **filters):
    async with connect(fleet) as connections:
        return await collect(DeadLetters(connections).scan(Selection(**filters), closed=closed))


async def replayed(fleet, tenant, **options):
    async with connect(fleet) as connections:
        return await collect(DeadLetters(connections).replay(Selection(tenant=tenant), by="operator", **options))


def reply_to_replay(fleet, report):
    return fleet.reply((report.letter.tenant, report.letter.call, report.letter.replay_request_id))


def actions(fleet, tenant):
    fleet.recorder.catch_up()
    return [entry for entry in fleet.history.audit if entry.get("operator") and entry["tenant"] == tenant]
