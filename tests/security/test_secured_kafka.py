"""One broker with every way of signing in, and the manual's ACLs and no others."""

import re
import traceback

import pytest
from confluent_kafka import admin

from scripts.stack import Kafka, free_port
from tests.gateway.web import call, running
from tests.security.manual import kafka_acls
from tests.security.tokens import token_for
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE, eventually
from toolfleet import Client
from toolfleet.broker.creation import create_topics
from toolfleet.broker.tail import Tail
from toolfleet.broker.writer import Writer
from toolfleet.errors import SetupError
from toolfleet.settings import load_settings

pytestmark = pytest.mark.real_kafka

NAMESPACE = "secured"
PASSWORD = "hunter2-hunter2"
MODULES = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def broker(tmp_path_factory, authority):
    kafka = Kafka(tmp_path_factory.mktemp("kafka"))
    kafka.sasl, kafka.mutual = (f"127.0.0.1:{free_port()}" for _ in range(2))
    users = " ".join(
        f'user_{name}="{PASSWORD}"' for name in ("caller", "gateway", "tenant", "installer", "nobody", "elder")
    )
    logins = {
        "plain": f"plain.PlainLoginModule required {users}",
        "scram-sha-512": "scram.ScramLoginModule required",
        "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
    }
    kafka.config["listeners"] += f",SASL_SSL://{kafka.sasl},SSL://{kafka.mutual}"
    kafka.config["listener.security.protocol.map"] += ",SASL_SSL:SASL_SSL,SSL:SSL"
    kafka.config |= {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # the plaintext port, from which the tests watch
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": authority.issue("broker").both,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.certificate,
        "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        **{f"listener.name.sasl_ssl.{name}.sasl.jaas.config": f"{MODULES}.{login};" for name, login in logins.items()},
    }
    with kafka:
        client = admin.AdminClient({"bootstrap.servers": kafka.bootstrap, "log_level": 0})
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        user = admin.UserScramCredentialUpsertion("worker", scram, PASSWORD.encode())
        client.alter_user_scram_credentials([user])["worker"].result()
        acls = [_binding(*row) for row in kafka_acls(NAMESPACE, "globex")]
        for who, kind, operation, name in kafka_acls(NAMESPACE, "globex"):  # a worker's ACLs in release 3087a57
            if who == "worker" and not (operation == "Read" and name.endswith((".audit", ".dead"))):
                acls.append(_binding("elder", kind, operation, name))
        for created in client.create_acls(acls).values():
            created.result()
        anything = admin.ResourceType.ANY, None, admin.ResourcePatternType.ANY, None, None, admin.AclOperation.ANY
        every = admin.AclBindingFilter(*anything, admin.AclPermissionType.ANY)
        eventually(lambda: len(client.describe_acls(every).result()) == len(acls), "the ACLs to apply")
        yield kafka


def _binding(who, kind, operation, name):
    return admin.AclBinding(
        admin.ResourceType[kind.upper()],
        name.removesuffix("*"),
        admin.ResourcePatternType["PREFIXED" if name.endswith("*") else "LITERAL"],
        f"User:{who}",
        "*",
        admin.AclOperation[re.sub("(?<=.)(?=[A-Z])", "_", operation).upper()],
        admin.AclPermissionType.ALLOW,
    )


@pytest.fixture(scope="module")
def fleet(broker, redis_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with Fleet(broker.bootstrap, redis_url, folder, namespace=NAMESPACE, tenant_topics="globex") as fleet:
        yield fleet


@pytest.fixture
def over_tls(broker, authority):
    return {"kafka": broker.sasl, "kafka_ca_file": authority.certificate, "namespace": NAMESPACE}


@pytest.fixture
def user(over_tls):
    return lambda name: over_tls | {"kafka_sasl": "plain", "kafka_username": name, "kafka_password": PASSWORD}


def lose_ledger(fleet):
    fleet.redis.delete(*fleet.redis.scan_iter(f"{NAMESPACE}:*", count=10_000))


def test_a_worker_that_may_not_read_the_trail_says_so_and_fails_closed(fleet, user):
    worker = fleet.start_worker(**user("elder"))
    assert worker.wait_log("may not read")["topic"] == fleet.topic("audit")
    assert fleet.reply(first := fleet.send("write"))["ok"]
    lose_ledger(fleet)
    assert worker.wait_log("cannot be repaired")["level"] == "error"
    old = fleet.send("write", timestamp=fleet.history.requests[-1].timestamp)
    assert [fleet.reply(call).get("error") for call in (first, old, fleet.send("write"))] == [
        None,
        "outcome_unknown",
        None,
    ]
    assert worker.stop() == 0


async def test_the_least_acls_suffice_however_one_signs_in(fleet, broker, authority, over_tls, user, tmp_path):
    (tmp_path / "password").write_bytes(PASSWORD.encode() + b"\r\n")
    scram = {"kafka_sasl": "SCRAM-SHA-512", "kafka_username": "worker", "kafka_password_file": tmp_path / "password"}
    worker = fleet.start_worker(**over_tls, **scram, processes=2, log_level="debug")

    async def hook():
        return token_for("caller")

    own = authority.issue("caller")
    by_certificate = {"kafka": broker.mutual, "kafka_cert_file": own.certificate, "kafka_key_file": own.key}
    for settings in (over_tls | by_certificate, over_tls | {"kafka_sasl": "oauthbearer", "kafka_token_hook": hook}):
        async with fleet.client(**settings) as client:
            assert (await client.call("write", id="once", allow_writes=True)).ok
            await client.cancel("nothing")
    assert len(fleet.journal.effects("once")) == 1
    async with fleet.client("globex", tenant_topics="globex", **user("tenant")) as client:
        assert (await client.call("read")).content["tenant"] == "globex"
    called = fleet.cli("call", "read", "--tenant", "acme", **user("caller"))
    assert called.returncode == 0, called.stderr
    with running(fleet, **user("gateway")) as gateway:
        over_http = gateway.caller("acme", "globex")
        for tenant in ("acme", "globex"):
            assert over_http.post(call(tenant=tenant)).json["ok"]
            assert over_http.send("DELETE", f"/v1/call?tenant={tenant}&id=nothing").status == 202

    operator = over_tls | {"kafka_sasl": "oauthbearer", "kafka_token_hook": "tests.security.tokens:operator"}
    operator["kafka_sasl_extensions"] = "logicalCluster=lkc-1,identityPoolId=pool-1"
    parked, broken = fleet.send("email"), fleet.send("write", {"fail": "backend"})
    fleet.reply(parked, final=False)
    fleet.dead_letter(broken)
    for command in (
        ("approvals", "approve", parked.id, "--tenant", "acme"),
        ("calls", "resolve", broken.id, "--tenant", "acme", "--not-applied"),
        ("dlq", "replay", "--all", "--yes"),
    ):
        done = fleet.cli(*command, **operator)
        assert done.returncode == 0, done.stderr
    assert fleet.reply(parked)["ok"]
    fleet.journal.wait("start", broken.id, count=2)
    fleet.wait_committed(parked)
    lose_ledger(fleet)
    worker.wait_log("the ledger is repaired")
    assert worker.stop() == 0
    assert not worker.logs("may not read")
    assert PASSWORD not in worker.tail(100_000)
    assert "Authorization" not in worker.tail(100_000)


async def test_each_role_gets_its_own_topics_and_no_more(fleet, user):
    neighbour = fleet.topic("replies.globex2")
    assert (await create_topics(load_settings(**user("installer")), 1, extra=[neighbour]))[neighbour]
    with pytest.raises(SetupError, match="does not let this user create"):
        await create_topics(load_settings(**user("caller")))
    tenant = load_settings(**user("tenant"))
    async with Writer(tenant) as writer:
        for name in ("calls", "control", "replies", "replies.globex2"):
            with pytest.raises(SetupError, match=f"does not let tenant use {fleet.topic(name)};"):
                writer.require(fleet.topic(name))
        with pytest.raises(SetupError, match="has no topic"):
            writer.require(fleet.topic("replies.globex.absent"))
    with pytest.raises(SetupError, match=r"does not let caller use secured\.audit;"):
        async with Tail(load_settings(**user("caller")), fleet.topic("audit"), "beginning"):
            pass


async def test_each_refusal_names_its_true_cause(fleet, broker, over_tls, user, stranger):
    def broken_hook():
        raise RuntimeError(PASSWORD)

    caller, by_token = user("caller"), over_tls | {"kafka_sasl": "oauthbearer"}
    mutual = over_tls | {"kafka": broker.mutual}
    cases = [
        (caller | {"kafka_password": PASSWORD + "!"}, "refuses the password of caller"),
        (caller | {"kafka_sasl": "scram-sha-512"}, "refuses the password of caller"),
        (caller | {"kafka_sasl": "scram-sha-256"}, "does not offer scram-sha-256"),
        (caller | {"kafka_ca_file": stranger.certificate}, "not trusted.*--kafka-ca-file"),
        (caller | {"kafka_ca_file": None, "kafka_tls": True}, "not trusted.*--kafka-ca-file"),
        (caller | {"kafka": broker.sasl.replace("127.0.0.1", "localhost")}, "not for localhost"),
        (caller | {"kafka_ca_file": None}, "expects TLS.*--kafka-tls"),
        (caller | {"kafka": broker.bootstrap}, "does not answer in TLS"),
        (caller | {"kafka": broker.bootstrap, "kafka_ca_file": None}, "takes no SASL"),
        (caller | {"kafka": f"127.0.0.1:{free_port()}"}, "cannot reach Kafka"),
        (over_tls, "has not signed in.*--kafka-sasl"),
        (mutual, "wants a client certificate"),
        (mutual | {"kafka_cert_file": stranger.issue("caller").both}, "wants a client certificate"),
        (by_token | {"kafka_token_hook": lambda: token_for("caller", life=-60)}, "refuses the token"),
        (by_token | {"kafka_token_hook": broken_hook}, "hook failed with RuntimeError"),
        (by_token | {"kafka_token_hook": lambda: None}, "hook returned no text"),
        (by_token | {"kafka_token_hook": "absent:hook"}, "--kafka-token-hook.*No module named"),
        (by_token | {"kafka_token_hook": PASSWORD}, "--kafka-token-hook.*module:attribute"),
        (user("nobody"), r"does not let nobody use secured\.calls.*ACLs"),
    ]
    wrong = []
    for settings, cause in cases:
        with pytest.raises(SetupError) as refused:
            async with Client("acme", timeout=PATIENCE, **settings):
                pass
        if not re.search(cause, str(refused.value)) or "\n" in str(refused.value):
            wrong.append((cause, str(refused.value)))
        assert PASSWORD not in "".join(traceback.format_exception(refused.value))
    assert not wrong
