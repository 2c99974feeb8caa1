"""Submitting a call, and fetching it by its id."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from scripts.stack import Redis
from toolfleet import NoReply, SetupError
from toolfleet_contracts.identity import call_key

WORKER = {"concurrency": 1, "policy": Path(__file__).with_name("policy.toml")}


def new_id():
    return uuid.uuid4().hex


@pytest.mark.parametrize("tool", ["read", "write"])
def test_another_client_follows_a_call_that_holds_the_only_slot(served, tool):
    gate = new_id()
    with served.blocking_client() as sender, served.blocking_client() as other:
        handle = sender.submit(tool, {"gate": gate, "value": 10**30}, allow_writes=True, user_id="ann")
        served.journal.wait("start", handle.id)
        assert other.status(handle.id, user_id="ann").state == handle.status().state == "running"
        with pytest.raises(NoReply, match="it is running") as silence:
            other.result(handle.id, user_id="ann", timeout=4)
        assert silence.value.ids == [handle.id]
        with pytest.raises(NoReply):
            handle.result(timeout=0)
        served.journal.open(gate)
        fetched, own = other.result(handle.id, user_id="ann"), handle.result()
        assert list(handle.updates()) == []
    assert (fetched.id, fetched.tool, fetched.final, fetched.content) == (handle.id, tool, True, own.content)
    assert own.content["value"] == 10**30
    assert len(served.journal.starts(handle.id)) == 1


async def test_only_a_calls_own_tenant_and_user_find_it(served):
    async with served.client() as client:
        for owner, others in {"ann": ["bob", "", None], None: ["ann", ""]}.items():
            id = (await client.call("write", allow_writes=True, user_id=owner)).id
            assert (await client.status(id, user_id=owner)).reply.ok
            seen = [await client.status(id, user_id=user) for user in others]
            seen += [await client.status(id, user_id=owner, tenant="globex"), await client.status(new_id())]
            assert [status.model_dump(exclude_unset=True) for status in seen] == [{"state": "not_found"}] * len(seen)


async def test_fetching_leaves_an_id_free_and_an_ordinary_read_is_not_kept(served):
    id = new_id()
    async with served.client() as client:
        with pytest.raises(NoReply, match="not_found"):
            await client.result(id, timeout=4)
        assert not served.journal.starts(id)
        assert (await client.call("read", id=id)).ok
        assert (await client.status(id)).state == "not_found"
        assert not (await client.call("write", id=id, allow_writes=True)).replayed


@pytest.mark.parametrize(
    ("tool", "arguments", "options", "error"),
    [
        ("read", {"fail": "backend"}, {}, "failed"),
        ("read_hasty", {"seconds": 60}, {}, "timeout"),
        ("read", {"seconds": "many"}, {}, "invalid_arguments"),
        ("read", {}, {"deadline": -1}, "expired"),
        ("read", {}, {"tenant": "locked"}, "not_permitted"),
        ("nothing", {}, {}, "unknown_tool"),
        ("write", {}, {}, "not_permitted"),
        ("write", "{", {"allow_writes": True}, "invalid_arguments"),
        ("write", {"fail": "backend"}, {"allow_writes": True}, "outcome_unknown"),
    ],
)
async def test_a_failure_or_a_refusal_can_be_fetched(served, tool, arguments, options, error):
    async with served.client() as client:
        handle = await client.submit(tool, arguments, **options)
        fetched, own = await client.result(handle.id, tenant=handle.tenant), await handle.result()
    assert (fetched.error, fetched.detail, own.error) == (error, own.detail, error)


async def test_a_refusal_frees_its_id_and_never_replaces_a_result(served):
    async with served.client() as client:
        id = new_id()
        for allow_writes, ok in [(False, False), (True, True), (False, True)]:
            await (await client.submit("write", id=id, allow_writes=allow_writes)).result()
            assert (await client.result(id)).ok == ok
    assert len(served.journal.effects(id)) == 1


async def test_a_kept_read_runs_once_and_is_not_proposed(served):
    id = new_id()
    async with served.client() as client:
        handles = [await client.submit("read", {"seconds": 0.1}, id=id) for _ in range(3)]
        replies = await asyncio.gather(*(handle.result() for handle in handles))
    assert [reply.content for reply in replies] == [replies[0].content] * 3
    assert len(served.journal.starts(id)) == 1
    served.settle()
    assert {entry["phase"] for entry in served.history.audit if entry["id"] == id} == {"outcome"}


async def test_a_result_at_the_limits_is_fetched_as_it_was_sent(served):
    deep = json.loads("[" * 60 + "]" * 60)
    async with served.client() as client:
        for arguments in ({"size": 2_000_000}, {"value": deep}):
            handle = await client.submit("read", arguments)
            own, fetched = await handle.result(), await client.result(handle.id)
            assert (fetched.content, fetched.truncated) == (own.content, "size" in arguments)


async def test_a_handle_waits_through_an_approval_and_can_cancel(served):
    async with served.client("strict") as client:
        handle = await client.submit("read")
        served.reply((handle.tenant, handle.id, handle.request_id), final=False)
        assert (await handle.status()).state == "pending_approval"
        await handle.cancel()
        assert (await handle.result()).error == (await client.result(handle.id)).error == "cancelled"


async def test_an_entry_that_names_no_user_is_shown_to_nobody_until_its_call_is_submitted_again(served):
    async with served.client() as client:
        id = (await client.call("write", allow_writes=True, user_id="ann")).id
        (key,) = served.redis.scan_iter(f"{served.namespace}:*:call:{call_key('acme', id)}", count=10_000)
        entry = json.loads(served.redis.get(key))
        del entry["u"]
        served.redis.set(key, json.dumps(entry), keepttl=True)
        stranger = await client.submit("write", id=id, allow_writes=True, user_id="bob")
        assert (await stranger.result()).error == "conflict"
        assert {(await client.status(id, user_id=user)).state for user in ("ann", "bob", None)} == {"not_found"}
        await client.submit("write", id=id, allow_writes=True, user_id="ann")
        assert (await client.result(id, user_id="ann")).ok
    assert len(served.journal.effects(id)) == 1


async def test_bad_input_is_named_and_a_closed_client_ends_its_handles(served):
    gate = new_id()
    async with served.client() as client:
        for id in ("", "x" * 257, 7):
            with pytest.raises(ValueError, match="an id is text of 1 to 256"):
                await client.result(id)
        with pytest.raises(ValueError, match="/user_id: must be text"):
            await client.result("a", user_id=7)
        assert (await client.call("toolfleet_status")).detail == "/id: is required"
        unsent = await client.submit("read", {"value": "x" * 1_000_000})
        assert not unsent.sent and "too large" in (await unsent.result()).detail
        handle = await client.submit("read", {"gate": gate})
    with pytest.raises(NoReply, match="this client is closed"):
        await anext(handle.updates())
    served.journal.open(gate)


def test_the_commands(served):
    who = "--tenant", "acme", "--user-id", "ann"
    id = json.loads(served.cli("call", "read", '{"value": 3}', "--no-wait", *who).stdout)["id"]
    fetched = served.cli("result", id, *who)
    assert (fetched.returncode, json.loads(fetched.stdout)["content"]["value"]) == (0, 3)
    assert json.loads(served.cli("result", id, "--no-wait", "--tenant", "acme").stdout) == {"state": "not_found"}


def test_a_kept_read_that_is_cut_off_runs_again_and_is_never_unknown(fleet):
    first = fleet.start_worker(lease_seconds=1)
    with fleet.blocking_client() as client:
        handles = [client.submit("read", {"gate": "go", "fail": fail}) for fail in (None, "backend")]
        fleet.journal.wait("start", count=2)
        first.kill()
        fleet.start_worker(lease_seconds=1)
        fleet.journal.open("go")
        fetched = [client.result(handle.id) for handle in handles]
    assert [(reply.error, reply.attempts) for reply in fetched] == [(None, 2), ("failed", 2)]


def test_while_redis_is_down_a_status_fails_and_a_result_waits(make_fleet, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        fleet = make_fleet(redis_url=redis.url)
        fleet.check_at_end = False  # its Redis is gone by then
        fleet.start_worker()
        with fleet.blocking_client() as client, ThreadPoolExecutor(1) as thread:
            own = client.submit("read").result()
            redis.stop()
            waiting = thread.submit(client.result, own.id)
            with pytest.raises(SetupError, match="the ledger does not answer"):
                client.status(own.id)
            redis.start()
            assert waiting.result().content == own.content
        fleet.check()
