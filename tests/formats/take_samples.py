"""Runs real workers on real servers, and saves what they store. This wrote v1-more/.

To sample a new format, add calls that store it and write to a new folder, with the servers of `make stack-up`:

    .venv/bin/python -m tests.formats.take_samples KAFKA_ADDRESS REDIS_URL tests/formats/NEW_FOLDER
"""

import asyncio
import json
import sys
import time
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.admin.letters import connect
from tests.formats.app import POLICY
from tests.long_calls.steps import token_of, wait_until_waiting
from tests.support.fleet import ROOT, Fleet
from tests.support.waiting import eventually
from toolfleet.admin import Selection
from toolfleet.admin.bulk import Bulk
from toolfleet.admin.verbs import Order
from toolfleet.ledger.steps import Waits
from toolfleet.worker.waiting.tokens import Signer
from toolfleet_contracts.identity import call_key

# A worker reports its host's name, which a sample must not hold.
NAMELESS = [
    sys.executable,
    "-c",
    "import socket; socket.gethostname = lambda: 'host'; from toolfleet.__main__ import main; main()",
]
ROLES = {
    "viewer": ["--role", "viewer"],
    "approver": ["--role", "approver", "--tenant", "acme"],
    "admin": ["--role", "admin"],
    "caller": ["--role", "caller", "--tenant", "acme", "--tenant", "globex", "--allow-writes"],
}


def start(fleet, app="tools", **options):
    (fleet.folder / "policy.toml").write_text(POLICY)
    return fleet.start_worker(f"tests.formats.app:{app}", toolfleet=NAMELESS, policy="policy.toml", **options)


def operate(fleet, *words):
    done = fleet.cli(*words, "--by", "ann")
    assert done.returncode == 0, done.stderr


def ended(fleet, id, tool, arguments=None, **fields):
    call = fleet.send(tool, arguments, id=id, **fields)
    fleet.reply(call)
    fleet.audit(call)


def waiting(fleet, id, tool="job", **arguments):
    call = fleet.send(tool, arguments, id=id, user_id="ann", progress=True, headers=[("mine", b"kept")])
    wait_until_waiting(fleet, call)
    return token_of(fleet, call)


def keys_of(fleet, pattern="*"):
    found = {}
    for key in sorted(fleet.redis.scan_iter(f"{fleet.namespace}:{pattern}", count=10_000)):
        kind = fleet.redis.type(key).decode()
        if kind == "string":
            found[key.decode()] = {kind: fleet.redis.get(key).decode()}
        elif kind == "hash":
            found[key.decode()] = {kind: {k.decode(): v.decode() for k, v in fleet.redis.hgetall(key).items()}}
        elif kind != "none":  # it has just expired
            found[key.decode()] = {
                kind: {k.decode(): int(v) for k, v in fleet.redis.zrange(key, 0, -1, withscores=True)}
            }
    return found


def records_of(fleet):
    """Of every topic but the replies, in order."""
    for name, partitions in {"catalog": 1, "overflow": 2, "pool.billing": 2}.items():
        fleet.recorder.watch(fleet.topic(name), partitions, "requests")
    fleet.recorder.catch_up()
    messages = fleet.history.requests + fleet.history.audit + fleet.history.dead
    return [
        {
            "topic": one.topic.partition(".")[2],
            "partition": one.partition,
            "timestamp": one.timestamp,
            "key": None if one.key is None else one.key.decode(),
            "value": None if one.value is None else one.value.decode(),
            "headers": [[name, value.decode()] for name, value in one.headers],
        }
        for one in sorted(messages, key=lambda one: (one.topic, one.partition, one.offset))
    ]


def lose_redis(fleet):
    """Returns a new worker, frozen in the middle of the repair."""
    for worker in fleet.workers:
        worker.kill()
    fleet.redis.delete(*keys_of(fleet))
    worker = start(fleet, wait=False)
    worker.wait_log("repairing the ledger from the audit topic")
    worker.freeze()
    return worker


async def stop_a_bulk_action(fleet):
    async with connect(fleet) as connections:
        bulk, selection = Bulk(connections), Selection(tenant="globex")
        await bulk.open(Order(verb="resolve", result='{"ok":true,"content":"found","trust":"untrusted"}'), selection)
        await bulk.count(selection)
        await bulk.start(0, by="ann", note="checked", rate=0.01)
        async with aclosing(bulk.run()) as batches:
            await anext(batches)
            await Bulk(connections, bulk.id).stop("ann")
    return bulk.id


async def sign_with_two_keys(fleet):
    """A fleet has two when a new worker was the first to reach an empty Redis."""
    async with connect(fleet) as connections:
        waits, old, new = Waits(await connections.store()), Signer(), Signer()
        for signer in (old, new):
            for key in keys_of(fleet, "*:signing"):
                fleet.redis.delete(key)
            await signer.share_keys(waits)
        tokens = [str(signer.token("acme", call_key("acme", "signed"), "run.1")) for signer in (old, new)]
        await old.share_keys(waits)
    (stored,) = keys_of(fleet, "*:signing").values()
    return json.dumps({"keys": stored["string"], "tokens": tokens}, indent=1) + "\n"


def use_pools_and_versions(fleet):
    fleet.create_pool("billing")
    fleet.create_pool("retired")
    start(fleet, "retired", pool="retired").stop()
    operate(fleet, "pools", "retire", "retired")
    start(fleet)
    other = start(fleet, "other_version")
    fleet.wait_balanced()
    ended(fleet, "other-version", "greet", {"name": "Zoë"}, partition=other.partitions[0])
    other.stop()


def take(fleet):
    use_pools_and_versions(fleet)
    operate(fleet, "tools", "pause", "upsert", "--tenant", "acme", "--note", "migrating")
    operate(fleet, "tools", "pause", "read")
    operate(fleet, "tools", "resume", "read")

    # These three end up as entries that a repair has rebuilt.
    ended(fleet, "rebuilt-done", "write")
    ended(fleet, "rebuilt-failed", "write", {"fail": "other"})
    tokens = {"rebuilt-waiting": waiting(fleet, "rebuilt-waiting", completion=True)}
    fleet.wait_committed(fleet.history.requests[-1])
    worker = lose_redis(fleet)
    worker.thaw()
    worker.wait_log("the ledger is repaired")
    billing = start(fleet, "billing", pool="billing")

    # These two keep their offsets open, so the commit's metadata lists what has finished behind them.
    fleet.send("upsert", id="paused")
    fleet.journal.wait("start", fleet.send("write", {"gate": "never"}, id="running").id)

    ended(fleet, "kept", "read", {"value": "é"}, keep=True, user_id="ann")
    ended(fleet, "retried", "write", {"fail": "unreachable", "fail_times": 1})
    ended(fleet, "exception", "write", {"fail": "exception"})
    ended(fleet, "reconciled", "pay")
    operate(fleet, "calls", "reconcile", "--all", "--tool", "pay", "--yes")
    operate(fleet, "dlq", "discard", "--all", "--tool", "pay", "--yes")
    for id in ("bulk-1", "bulk-2"):
        ended(fleet, id, "write", {"fail": "backend"}, tenant="globex")
    bulk = asyncio.run(stop_a_bulk_action(fleet))
    fleet.reply(fleet.send("wire", {"value": "pay"}, id="parked"), final=False)
    ended(fleet, "throttled", "throttled")
    for number in range(5):
        ended(fleet, f"fragile-{number}", "fragile", {"fail": "backend"})

    waiting(fleet, "steps", step=True)
    waiting(fleet, "steps-read", "job_read", step=True)
    waiting(fleet, "steps-pool", "export", step=True)
    sync = fleet.send("sync", id="steps-sign-in", user_id="ann")
    eventually(lambda: any(reply.get("auth_url") for reply in fleet.history.replies_to(sync.name)), "the sign-in")
    tokens["completion"] = waiting(fleet, "completion", completion=True)
    tokens["completed"] = waiting(fleet, "completed", completion=True)
    tokens["early"] = waiting(fleet, "early", step=True, completion=True)
    with fleet.blocking_client() as client:
        client.complete(tokens["completed"], "on time")
        client.complete(tokens["early"], "early")
    fleet.reply(("acme", "completed", "completed"))
    ended(fleet, "listing", "toolfleet_tools")
    billing.stop()
    last = fleet.send("charge", id="forwarded")
    eventually(lambda: worker.metric("toolfleet_forwarded_calls_total", pool="billing") >= 3, last.id)
    worker.wait_metric("toolfleet_holds", 3)
    time.sleep(3)  # commits, their copies and the activity are written every two seconds at most
    worker.kill()
    ledger = keys_of(fleet)

    lose_redis(fleet)
    repairing = keys_of(fleet, "*:marker")
    operate(fleet, "repair", "end", "--yes")
    secrets = {
        name: fleet.cli("tokens", "create", name, *flags, "--tokens", "tokens.toml").stdout.strip()
        for name, flags in ROLES.items()
    }
    facts = {"taken_at": int(time.time() * 1000), "completion_tokens": tokens, "bulk": bulk, "secrets": secrets}
    return {
        "facts.json": json.dumps(facts, indent=1) + "\n",
        "ledger.jsonl": "".join(f"{json.dumps(item)}\n" for item in ledger.items()),
        "repairing.jsonl": "".join(f"{json.dumps(item)}\n" for item in repairing.items()),
        "records.jsonl": "".join(f"{json.dumps(record)}\n" for record in records_of(fleet)),
        "signing.json": asyncio.run(sign_with_two_keys(fleet)),
        "tokens.toml": (fleet.folder / "tokens.toml").read_text(),
    }


def main(kafka, redis_url, target):
    with (
        TemporaryDirectory() as folder,
        Fleet(kafka, redis_url, Path(folder), namespace="sample", lease_seconds=5) as fleet,
    ):
        files = take(fleet)
    Path(target).mkdir()
    for name, text in files.items():
        assert not any(str(local) in text for local in (ROOT, folder, kafka, redis_url)), f"{name} names this machine"
        Path(target, name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
