"""Redis over TLS with the manual's ACL rules, Valkey, and a Sentinel failover."""

import os
import re
from importlib.resources import files

import pytest
import redis

from scripts.stack import Redis, SentinelRedis, Unavailable, free_port, programs
from scripts.stack.redis import Valkey
from tests.security.manual import redis_rules
from tests.support.waiting import eventually
from toolfleet.errors import SetupError
from toolfleet.ledger.store import Store
from toolfleet.settings import load_settings

PASSWORD = "hunter2/@:hunter2"


def test_the_manual_grants_just_the_commands_that_the_script_uses():
    script = "".join(part.read_text() for part in files("toolfleet.ledger").joinpath("lua").iterdir())
    used = {name.lower() for name in re.findall(r"redis\.p?call\('(\w+)'", script)}
    outside = {"eval", "evalsha", "script|load", "info", "select", "wait", "cluster|slots"}
    assert set(re.findall(r"\+(\S+)", redis_rules("any"))) == used | outside


@pytest.fixture(params=[Redis, Valkey])
def secured(request, tmp_path, authority, namespace):
    if request.param is Valkey:
        try:
            programs.valkey_server()
        except Unavailable as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    own, port = authority.issue("redis"), free_port()
    config = {"tls-port": port, "tls-cert-file": own.certificate, "tls-key-file": own.key}
    config |= {"tls-ca-cert-file": authority.certificate, "user": f"fleet on >{PASSWORD} {redis_rules(namespace)}"}
    with request.param(tmp_path / "redis", config) as server:
        server.settings = {
            "redis": f"rediss://127.0.0.1:{port}/0",
            "redis_ca_file": authority.certificate,
            "redis_cert_file": authority.issue("fleet").both,
            "redis_username": "fleet",
            "redis_password": PASSWORD,
        }
        yield server


@pytest.mark.real_kafka
def test_the_least_rules_suffice_over_mutual_tls(secured, make_fleet, namespace):
    fleet = make_fleet(redis_url=secured.url, namespace=namespace)
    worker = fleet.start_worker(**secured.settings, log_level="debug")
    call, parked = fleet.send("write"), fleet.send("email")
    assert fleet.reply(call)["ok"]
    assert fleet.reply(fleet.send("write", id=call.id, request_id="again"))["replayed"]
    fleet.reply(parked, final=False)
    approved = fleet.cli("approvals", "approve", parked.id, "--tenant", "acme", **secured.settings)
    assert approved.returncode == 0, approved.stderr
    assert fleet.reply(parked)["ok"]
    assert len(fleet.journal.effects()) == 2
    # redis-py announces itself with CLIENT, and goes on if it may not.
    assert [entry for entry in fleet.redis.acl_log() if not entry["object"].startswith("client")] == []
    assert "hunter2" not in worker.tail(100_000)


async def refusal(**settings):
    with pytest.raises(SetupError) as refused:
        async with Store(load_settings(**settings)):
            pass
    assert "hunter2" not in str(refused.value)
    return str(refused.value)


@pytest.mark.parametrize("secured", [Redis], indirect=True)
async def test_each_refusal_names_its_true_cause(secured, stranger):
    right = secured.settings
    plain = {"redis": right["redis"].replace("rediss", "redis"), "redis_ca_file": None, "redis_cert_file": None}
    with redis.Redis(port=secured.port, host="127.0.0.1") as client:
        client.execute_command("ACL", "SETUSER", "idle", "on", f">{PASSWORD}")
    for change, cause in [
        ({"redis_password": PASSWORD + "!"}, "refuses the password"),
        ({"redis_username": "idle"}, r"script\|load.*ACL rules"),
        ({"redis_ca_file": stranger.certificate}, "not trusted.*--redis-ca-file"),
        ({"redis_ca_file": secured.log}, "--redis-ca-file.*PEM"),
        ({"redis_cert_file": None}, "wants a client certificate"),
        ({"redis_cert_file": stranger.certificate}, "--redis-cert-file.*unencrypted key"),
        (plain, "expects TLS.*rediss://"),
        ({"redis": secured.url.replace("redis", "rediss")}, "does not answer in TLS"),
    ]:
        assert re.search(cause, await refusal(**right | change))


@pytest.mark.real_kafka
async def test_calls_go_on_across_a_sentinel_failover(tmp_path, make_fleet):
    with SentinelRedis(tmp_path / "redis", password=PASSWORD) as pair:
        fleet = make_fleet(redis_url=pair.replica.url)
        one_down = f"127.0.0.1:{free_port()},{pair.settings['redis_sentinels']}"
        settings = pair.settings | {"redis_sentinels": one_down}
        assert "watches no primary named other" in await refusal(**settings | {"redis": "redis://other"})
        assert "REDIS_SENTINEL_PASSWORD" in await refusal(**settings | {"redis_sentinel_password": "wrong"})

        worker = fleet.start_worker(**settings)
        before, running = fleet.send("write"), fleet.send("write", {"gate": "go"})
        first = fleet.reply(before)
        fleet.journal.wait("start", running.id)
        pair.primary.command("CLIENT", "PAUSE", 60_000, "WRITE")  # so that the replica has every acknowledged write
        eventually(lambda: pair.behind() <= 0, "the replica to catch up")
        pair.crash()
        fleet.journal.open("go")
        during = fleet.send("write")
        assert worker.wait_log("new primary")["redis"] == f"127.0.0.1:{pair.primary.port}"

        again = fleet.reply(fleet.send("write", id=before.id, request_id="again"))
        assert (again["replayed"], again["content"]) == (True, first["content"])
        for call in (before, running, during, fleet.send("write")):
            assert fleet.reply(call)["ok"]
            assert len(fleet.journal.effects(call.id)) == 1
        assert worker.metric("toolfleet_ledger_losses_total") == 0
        fleet.check()
        fleet.check_at_end = False
