"""What has been stored since release 3087a57 must open, whole, in every later one. Never edit the samples in v1-more/.

take_samples.py shows how each call came to be as it is.
"""

import json
from contextlib import aclosing

import pytest

from tests.admin.letters import connect, listed
from tests.formats.app import POLICY, SIGN_IN, STATE
from tests.formats.restoring import FACTS, SAMPLES, as_stored, restore
from tests.support.fleet import Fleet
from toolfleet import CompletionError
from toolfleet.admin import holds, pools
from toolfleet.admin.activity import last_hour
from toolfleet.admin.approvals import Approvals
from toolfleet.admin.bulk import Bulk, recent_actions
from toolfleet.admin.letter import Letter
from toolfleet.admin.tokens import Tokens
from toolfleet.broker import Record
from toolfleet.broker.catalog import Entry
from toolfleet.ledger.activity import OpenCall
from toolfleet.ledger.holds import StoredHolds
from toolfleet.ledger.roster import WorkerReport
from toolfleet.ledger.steps import Waits
from toolfleet.worker.waiting.tokens import Signer
from toolfleet_contracts import AuditEntry
from toolfleet_contracts.completion import CompletionToken

APP = "tests.formats.app"
TOKENS = FACTS["completion_tokens"]


def stored_on(topic):
    return [record for record in as_stored("records.jsonl") if record["topic"] == topic]


def stored_under(kind):
    return {key: value for key, value in as_stored("ledger.jsonl") if key.split(":")[2] == kind}


def reply(fleet, id):
    return fleet.reply(("acme", id, id))


def again(fleet, id):
    """The reply to a new request for one of the sampled calls."""
    fields = next(fields for record in stored_on("calls") if (fields := json.loads(record["value"]))["id"] == id)
    return fleet.reply(fleet.send_all([fields | {"request_id": f"{id}-again"}])[0])


@pytest.fixture(scope="module")
def module_fleet(kafka, redis_url, tmp_path_factory):
    with Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.check_at_end = False  # the history lacks the replies and the starts from before the sample was taken
        restore(fleet, "ledger.jsonl")
        fleet.start_worker(f"{APP}:billing", pool="billing", wait=False)
        (fleet.folder / "policy.toml").write_text(POLICY)
        fleet.start_worker(f"{APP}:tools", policy="policy.toml")
        yield fleet


@pytest.mark.parametrize("id", ["steps", "steps-read", "steps-pool", "steps-sign-in"])
def test_a_call_between_steps_goes_on_from_its_state(served, id):
    assert reply(served, id)["content"] == STATE
    assert [(start["attempt"], start["state"]) for start in served.journal.starts(id)] == [(2, STATE)]


async def test_a_step_that_waits_for_a_sign_in_keeps_its_link(fleet):
    fleet.check_at_end = False
    restore(fleet, "ledger.jsonl")
    fleet.start_worker(f"{APP}:other_version")  # which cannot run the step
    async with fleet.client() as client:
        assert (await client.status("steps-sign-in", user_id="ann")).auth_url == SIGN_IN


def test_a_call_that_waits_for_approval_keeps_its_place_in_the_quota(served):
    assert served.reply(served.send("wire", {"value": "another"}))["error"] == "rate_limited"


def test_an_early_completion_ends_its_call_after_the_last_step(served):
    assert reply(served, "early")["content"] == "early"


@pytest.mark.parametrize("id", ["completion", "rebuilt-waiting"])
async def test_a_waiting_call_is_completed_with_its_token(served, id):
    async with served.client() as client:
        assert (await client.status(id, user_id="ann")).state == "waiting"
        await client.complete(TOKENS[id], "at last")
    assert reply(served, id)["content"] == "at last" and not served.journal.starts(id)


async def test_a_token_is_genuine_by_the_stored_signing_key(served):
    signer = Signer()
    async with connect(served) as connections:
        await signer.share_keys(Waits(await connections.store()))
    assert signer.is_genuine(CompletionToken.parse(TOKENS["completion"]))


async def test_each_of_two_stored_signing_keys_vouches_for_its_tokens(fleet):
    sample, signer = json.loads((SAMPLES / "signing.json").read_text()), Signer()
    async with connect(fleet) as connections:
        store = await connections.store()
        fleet.redis.set(f"{store.shards[0]}signing", sample["keys"])
        await signer.share_keys(Waits(store))
    assert [signer.is_genuine(CompletionToken.parse(token)) for token in sample["tokens"]] == [True, True]


async def test_a_used_token_stays_used_and_a_kept_read_is_fetched(served):
    async with served.client() as client:
        with pytest.raises(CompletionError) as refusal:
            await client.complete(TOKENS["completed"], "twice")
        assert refusal.value.reason == "used_token"
        assert (await client.result("completed", user_id="ann")).content == "on time"
        assert (await client.result("kept", user_id="ann")).content["value"] == "é"
        assert (await client.status("kept", user_id="bo")).state == "not_found"


def test_a_rebuilt_entry_is_replayed(served):
    answer = again(served, "rebuilt-done")
    assert answer["ok"] and answer["replayed"] and answer["truncated"]
    assert not served.journal.starts("rebuilt-done")


def test_the_copy_of_a_commit_says_which_records_are_finished(served):
    assert reply(served, "running")["error"] == "outcome_unknown"
    served.reply(served.send("read"))  # it is behind all of the sample's records
    assert not {"rebuilt-failed", "kept", "retried", "exception"} & {one["id"] for one in served.history.replies}


async def test_holds_are_in_force_until_they_are_ended(served):
    served.workers[-1].wait_metric("toolfleet_calls_held", 1, tool="upsert", reason="paused")
    assert served.reply(served.send("throttled"))["retry_after_ms"] > 3_000_000
    assert served.reply(served.send("read"))["ok"]
    assert not {"upsert", "throttled"} & {start["tool"] for start in served.journal.starts()}
    async with connect(served) as connections:
        _, found = await StoredHolds(await connections.store()).read()
        assert {(hold.name, hold.ended, hold.by, hold.note) for hold in found} == {
            ("paused upsert acme", False, "ann", "migrating"),
            ("paused read ", True, "ann", None),
            ("retry_after throttled acme", False, "", None),
            ("breaker fragile acme", False, "", None),
        }
        await holds.resume(connections, "upsert", "acme", by="bo")
    assert reply(served, "paused")["ok"]


def test_forwarded_records_are_served(served):
    assert reply(served, "forwarded")["ok"]
    assert reply(served, "other-version")["content"] == "hello, Zoë"
    # The default pool's choice reaches the other pool only in the record's header.
    assert {"default_gated", "billing_gated"} <= {tool["name"] for tool in reply(served, "listing")["content"]["tools"]}


async def test_a_stopped_bulk_action_goes_on_where_it_was(served):
    async with connect(served) as connections:
        stopped, finished = await recent_actions(connections, None)
        assert (finished.order.verb, finished.done, finished.head.outcomes) == ("reconcile", 1, {"success": 1})
        assert (stopped.id, stopped.done, stopped.head.why) == (FACTS["bulk"], 1, "ann stopped it")
        bulk = Bulk(connections, stopped.id)
        assert await bulk.start(1, by="bo")
        async with aclosing(bulk.run()) as batches:
            (done,) = [did async for batch in batches for did in batch]
        assert (await bulk.read()).head.results == {"resolved": 2}
    async with served.client("globex") as client:
        assert (await client.result(done.item.call)).content == "found"


async def test_activity_is_shown(served):
    async with connect(served) as connections:
        assert (await last_hour(connections, ["globex"])).tools["write"].total.outcomes == {"outcome_unknown": 2}


async def test_a_dead_letter_tells_its_exception(served):
    (report,) = await listed(served, call="exception")
    assert report.letter.exception.startswith("RuntimeError at support/app.py:")
    assert report.letter.message == "text-of-an-exception"


async def test_an_interrupted_repair_rebuilds_the_ledger_from_the_audit_entries(make_fleet):
    fleet = make_fleet(lease_seconds=2)
    fleet.check_at_end = False
    restore(fleet, "repairing.jsonl")
    worker = fleet.start_worker(f"{APP}:tools")
    worker.wait_log("the ledger is repaired")
    assert not worker.logs("unreadable")

    for id in ("retried", "reconciled", "completed"):
        assert (answer := again(fleet, id))["ok"] and answer["replayed"]
    assert again(fleet, "exception")["error"] == "outcome_unknown"
    assert reply(fleet, "running")["error"] == "outcome_unknown"
    assert reply(fleet, "steps")["error"] == "outcome_unknown"  # its state was only in Redis
    worker.wait_metric("toolfleet_calls_held", 1, tool="upsert", reason="paused")
    async with fleet.client() as client, connect(fleet) as connections:
        await client.complete(TOKENS["completion"], "at last")
        await Approvals(connections).decide("acme", "parked", approve=True, by="bo", level="admin")
        # With no worker of that pool, only the catalog knows its tools.
        (_, billing) = await pools.survey(connections)
        assert (billing.name, billing.tools) == ("billing", ["billing_gated", "charge", "export"])
    assert reply(fleet, "completion")["content"] == "at last"
    assert reply(fleet, "parked")["ok"]
    assert {start["id"] for start in fleet.journal.starts()} - {"steps-read"} == {"parked"}


def test_audit_entries_lose_no_field():
    entries = [AuditEntry.model_validate_json(record["value"], extra="forbid") for record in stored_on("audit")]
    actions = {"release", "wait", "complete", "pause", "resume", "retire", "reconcile", "end_repair"}
    assert actions <= {entry.action for entry in entries}
    (retried,) = (entry for entry in entries if (entry.id, entry.phase) == ("retried", "outcome"))
    assert retried.attempts == 2 and retried.running_ms and retried.token and retried.fingerprint


def test_the_catalog_and_the_workers_reports_lose_no_field():
    last = {record["key"]: record["value"] for record in stored_on("catalog")}
    entries = {key: value and Entry.model_validate_json(value, extra="forbid") for key, value in last.items()}
    assert entries["billing/billing_gated"].gated and entries["billing/charge"].is_claim
    assert entries["retired/fax"] is None
    assert entries["retired/connect"].secrets and not entries["retired/connect"].is_claim

    (roster,), (open_calls,) = stored_under("workers").values(), stored_under("open").values()
    (report,) = roster["hash"].values()
    assert WorkerReport.model_validate_json(report.partition(" ")[2], extra="forbid").pools == ["billing", "default"]
    assert {OpenCall(**call).state for call in json.loads(open_calls["string"])} == {"running", "held"}


def test_a_discarded_letter_keeps_the_name_under_which_it_is_marked():
    (stored,) = (record for record in stored_on("dead") if ["toolfleet-id", "reconciled"] in record["headers"])
    headers = [(name, value.encode()) for name, value in stored["headers"]]
    (mark,) = stored_under("letter")
    assert mark.endswith(Letter.read(Record("sample.dead", 0, 0, stored["timestamp"], b"", b"", headers)).name)


def test_each_token_in_a_tokens_file_is_found_by_its_secret():
    tokens = Tokens(SAMPLES / "tokens.toml")
    found = {role: tokens.find(secret) for role, secret in FACTS["secrets"].items()}
    assert [token.role for token in found.values()] == ["viewer", "approver", "admin", "caller"]
    assert (found["caller"].tenants, found["caller"].allow_writes) == ({"acme", "globex"}, True)
