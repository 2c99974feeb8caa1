"""The ledger on three primaries, whose only user has the manual's ACL rules."""

import asyncio
import json
from contextlib import ExitStack

import pytest
import redis
from redis.crc import key_slot

from scripts.stack import Redis, free_port
from tests.security.manual import redis_rules
from tests.support.fleet import request
from tests.support.waiting import PATIENCE, eventually
from toolfleet.ledger.failures import LedgerDown, NotYet
from toolfleet.ledger.health import Durability, heartbeat
from toolfleet.ledger.repairs import Repairs
from toolfleet.ledger.store import Store
from toolfleet.settings import load_settings

USER = {"redis_username": "fleet", "redis_password": "hunter2"}


@pytest.fixture(scope="module")
def nodes(external, tmp_path_factory):
    config = {"cluster-enabled": "yes", "cluster-require-full-coverage": "no"}
    config["user"] = f"fleet on >hunter2 {redis_rules('test-*')}"
    with ExitStack() as stack:
        nodes = [Redis(tmp_path_factory.mktemp("node"), config | {"cluster-port": free_port()}) for _ in range(3)]
        for number, node in enumerate(nodes):
            stack.enter_context(node)
            node.client = stack.enter_context(redis.Redis.from_url(node.url, decode_responses=True, protocol=2))
            node.id = cluster(node, "MYID")
            cluster(node, "SET-CONFIG-EPOCH", number + 1)
            cluster(node, "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
        for node in nodes[1:]:
            cluster(nodes[0], "MEET", "127.0.0.1", node.port, node.config["cluster-port"])
        wait_whole(nodes)
        yield nodes


def cluster(node, *words):
    return node.client.execute_command("CLUSTER", *words)


def wait_whole(nodes):
    wanted = {"cluster_state:ok", "cluster_slots_ok:16384"}
    eventually(lambda: all(wanted <= set(cluster(node, "INFO").split()) for node in nodes), "the cluster to form")


def owner(nodes, key):
    slot = key_slot(key.encode())
    port = next(primary[1] for first, last, primary, *_ in cluster(nodes[0], "SLOTS") if first <= slot <= last)
    return next(node for node in nodes if node.port == port)


@pytest.fixture
async def store(nodes, namespace):
    async with Store(load_settings(redis=nodes[0].url, namespace=namespace, **USER)) as store:
        await heartbeat(store, first_ledger=True)
        yield store


def claim(store, key, token):
    identity = token, "fingerprint", token, "acme", "id", "pay"
    return store.apply(key, "claim", *identity, store.last_seen, False, {}, "")


@pytest.mark.real_kafka
def test_calls_replays_approvals_and_limits(nodes, make_fleet, tmp_path):
    (tmp_path / "policy.toml").write_text("[tenants.slow]\nconcurrency = 1\nover_limit = 'refuse'\n")
    fleet = make_fleet(redis_url=nodes[0].url, **USER)
    worker = fleet.start_worker(policy=tmp_path / "policy.toml")
    calls = fleet.send_all([request() for _ in range(200)])
    assert all(fleet.reply(call)["ok"] for call in calls)
    for node in nodes:
        assert node.client.keys(f"{fleet.namespace}:*:call:*")
        node.client.script_flush()
    repeats = fleet.send_all([call.fields | {"request_id": "again"} for call in calls])
    assert all(fleet.reply(call)["replayed"] for call in repeats)
    assert len(fleet.journal.effects()) == 200

    parked = fleet.send("email")
    fleet.reply(parked, final=False)
    assert fleet.cli("approvals", "approve", parked.id, "--tenant", "acme").returncode == 0
    assert fleet.reply(parked)["ok"]

    holder = fleet.send("write", {"gate": "go"}, tenant="slow")
    fleet.journal.wait("start", holder.id)
    assert fleet.reply(fleet.send("write", tenant="slow"))["error"] == "rate_limited"
    fleet.journal.open("go")
    assert fleet.reply(holder)["ok"]
    assert not worker.logs("does not answer")


@pytest.mark.real_kafka
def test_only_the_shards_of_a_primary_that_lost_its_data_are_repaired(nodes, make_fleet):
    fleet = make_fleet(redis_url=nodes[0].url, **USER)
    fleet.expect_error("Redis has lost data")
    worker = fleet.start_worker()
    calls = fleet.send_all([request() for _ in range(100)])
    assert all(fleet.reply(call)["ok"] for call in calls)
    assert worker.stop() == 0
    shards, lost = (len(nodes[1].client.keys(f"{fleet.namespace}:*:{kind}")) for kind in ("marker", "call:*"))
    nodes[1].client.flushall()

    assert 0 < fleet.start_worker().wait_log("the ledger is repaired")["shards"] == shards < 64
    repeats = fleet.send_all([call.fields | {"request_id": "again"} for call in calls])
    assert sum(fleet.reply(call).get("truncated", False) for call in repeats) == lost > 0
    assert len(fleet.journal.starts()) == 100


async def test_operations_keep_their_order_within_a_shard(store):
    keys = [f"{shard}call:x" for shard in store.shards]
    results = await asyncio.gather(*(claim(store, key, token) for token in "abc" for key in keys))
    assert results == [1] * 64 + [[b"wait"]] * 128


async def test_nothing_runs_in_a_slot_until_it_has_moved_whole(nodes, store):
    shard = store.shards[0]
    moved, stayed, slot = f"{shard}call:moved", f"{shard}call:stayed", key_slot(shard.encode())
    assert [await claim(store, key, "first") for key in (moved, stayed)] == [1, 1]
    source = owner(nodes, shard)
    target = next(node for node in nodes if node is not source)
    cluster(target, "SETSLOT", slot, "IMPORTING", source.id)
    cluster(source, "SETSLOT", slot, "MIGRATING", target.id)
    source.client.migrate("127.0.0.1", target.port, [moved], 0, 10_000)
    for key in (moved, stayed, f"{shard}call:new"):
        with pytest.raises(LedgerDown, match=f"slot {slot} is moving"):
            await claim(store, key, "second")
    assert await claim(store, f"{store.shards[1]}call:elsewhere", "first") == 1

    source.client.migrate("127.0.0.1", target.port, cluster(source, "GETKEYSINSLOT", slot, 10_000), 0, 10_000)
    for node in dict.fromkeys([target, source, *nodes]):
        cluster(node, "SETSLOT", slot, "NODE", target.id)
    assert (await heartbeat(store)).repair.shards == [shard]  # it is on another server
    await Repairs(store).give_up()
    assert [await claim(store, key, "second") for key in (moved, stayed)] == [[b"wait"]] * 2
    assert (await heartbeat(store)).lost == 0


async def test_one_careless_primary_is_noticed(nodes, store):
    assert Durability.from_info(await store.info()) == Durability("noeviction", True)
    for node in nodes:
        node.client.config_set("maxmemory-policy", "allkeys-lru")
        found = Durability.from_info(await store.info())
        node.client.config_set("maxmemory-policy", "noeviction")
        assert found.evicts


async def test_a_clock_that_is_ahead_or_a_node_that_is_away_is_no_loss_but_a_rollback_is(nodes, store):
    away, key = nodes[2], next(f"{shard}marker" for shard in store.shards if owner(nodes, shard) is nodes[1])
    earlier = json.loads(nodes[1].client.get(key))
    nodes[1].client.set(key, json.dumps(earlier | {"seen": earlier["seen"] + 3_600_000}))
    await heartbeat(store)
    away.stop()
    with pytest.raises(LedgerDown, match=str(away.port)):
        await heartbeat(store)
    away.start()
    wait_whole(nodes)
    async with asyncio.timeout(PATIENCE):
        assert (await heartbeat(store)).lost == 0

    # Still later than any other shard's heartbeat, so only this shard's own shows it.
    nodes[1].client.set(key, json.dumps(earlier | {"seen": earlier["seen"] + 3_000_000}))
    assert (await heartbeat(store)).lost > 0


async def test_a_replica_that_replaces_a_dead_primary_is_found(nodes, store, tmp_path):
    dead = nodes[2]
    key = next(f"{shard}call:x" for shard in store.shards if owner(nodes, shard) is dead)
    assert await claim(store, key, "first") == 1
    with Redis(tmp_path, dead.config | {"port": (port := free_port()), "cluster-port": free_port()}, port=port) as heir:
        heir.client = redis.Redis.from_url(heir.url, decode_responses=True, protocol=2)
        dead.client.config_set("repl-diskless-sync-delay", 0)
        cluster(heir, "MEET", "127.0.0.1", dead.port, dead.config["cluster-port"])
        eventually(lambda: all(cluster(n, "NODES").count("master") == 4 for n in (heir, *nodes)), "the nodes to meet")
        cluster(heir, "REPLICATE", dead.id)
        eventually(lambda: heir.client.info().get("master_link_status") == "up", "the replica to follow")
        dead.kill()
        cluster(heir, "FAILOVER", "TAKEOVER")
        eventually(lambda: all(owner([n, heir, dead], key) is heir for n in nodes[:2]), "the others to agree")
        with pytest.raises(LedgerDown):
            await claim(store, key, "second")
        with pytest.raises(NotYet):
            await claim(store, key, "second")
        await Repairs(store).give_up()
        assert await claim(store, key, "second") == [b"wait"]
        heir.client.close()
