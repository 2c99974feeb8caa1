"""What the callers send: a table of kinds, and a sender that keeps an even pace."""

import itertools
import json
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from confluent_kafka import KafkaError

from tests.chaos.newer_tools import FORM, FORM_NAME, PLANTED
from tests.chaos.web import GATEWAY, MCP, MCP_TENANT
from tests.support.fleet import request
from tests.support.waiting import PATIENCE
from toolfleet.store.file import File, ref_of
from toolfleet_contracts.identity import derive_id

TENANTS = ("acme", "globex", "initech", "umbrella", "hooli", "stark")
LONGEST_CALL_SECONDS = 1.5
_SLOW = (0.3, LONGEST_CALL_SECONDS)
_RESENT_SHARE = 0.02
_RECENT_CALLS = 300
_LINGER_MS = 200  # librdkafka makes a request for each partition, and requests are what the brokers pay for


@dataclass(frozen=True)
class Kind:
    weight: float
    """Its share of the traffic. With 0, only a fault sends it."""
    tool: str
    outcomes: set
    """What its final replies may say: "ok" or error codes."""
    script: dict = field(default_factory=dict)
    seconds: tuple = (0, 0)
    tenants: tuple = TENANTS
    fields: dict = field(default_factory=dict)
    """More fields of the request."""
    guarded: bool = False
    if_cut_off: set = field(default_factory=set)
    """What they may also say of a call that was in flight at a fault. A guarded one may always be unknown."""
    route: str | None = None
    """The server that its first request goes through, if not straight to Kafka."""


OK, FAILED, UNKNOWN = {"ok"}, {"failed"}, {"outcome_unknown"}
_REFUSES = {"fail": "other"}
_DOWN = {"fail": "unreachable"}
_DOWN_TWICE = _DOWN | {"fail_times": 2}
_ANSWER_LOST = {"fail": "transport", "fail_times": 1}

# Unless its outcomes say so, a call needs a fault to become unknown.
KINDS = {
    "read": Kind(20, "read", OK, fields={"allow_writes": False}),
    "slow read": Kind(4, "read", OK, seconds=_SLOW),
    "failing read": Kind(2, "read", FAILED, _REFUSES),
    "retrying read": Kind(2, "read_retried", OK, _DOWN_TWICE),
    "idempotent": Kind(14, "upsert", OK),
    "slow idempotent": Kind(4, "upsert", OK, seconds=_SLOW),
    "failing idempotent": Kind(2, "upsert", FAILED, _REFUSES, if_cut_off=UNKNOWN),
    "retrying idempotent": Kind(3, "upsert_retried", OK, _ANSWER_LOST),
    "guarded": Kind(26, "write", OK, guarded=True),
    "slow guarded": Kind(10, "write", OK, seconds=_SLOW, guarded=True),
    "guarded in a thread": Kind(3, "write_plain", OK, seconds=(0, 0.3), guarded=True),
    "failing guarded": Kind(3, "write", FAILED, _REFUSES, guarded=True),
    "guarded, failing once": Kind(2, "write", OK | FAILED, _DOWN | {"fail_times": 1}, guarded=True),
    # An owner that has lost its lease reports the attempt's failure, and makes no retry.
    "retrying guarded": Kind(4, "write_retried", OK, _DOWN_TWICE, guarded=True, if_cut_off=FAILED),
    "guarded, out of retries": Kind(0.5, "write_retried", FAILED, _DOWN, guarded=True),
    "guarded, in doubt": Kind(0.2, "write", UNKNOWN, {"fail": "transport"}, guarded=True),
    "large result": Kind(0.2, "write_large", OK, {"size": 40_000}, guarded=True),
    "exclusive": Kind(1, "per_account", OK, {"value": "account"}, guarded=True),
    "over its tenant's quota": Kind(1, "write", OK, seconds=(0, 0.1), tenants=("metered",), guarded=True),
    "approved": Kind(1, "wire", OK, {"value": "approve"}, seconds=(0, 0.5), guarded=True),
    "denied": Kind(0.3, "email", {"denied"}, {"value": "deny"}, guarded=True),
    "flood": Kind(0, "flooding", OK, seconds=(0.05, 0.15), tenants=("flooder",), guarded=True),
    "refused by a check": Kind(0.5, "write", {"invalid_arguments"}, {"value": "fails the check"}, guarded=True),
    "blocked by the function": Kind(0.5, "write", {"not_permitted"}, {"value": "fails the policy"}, guarded=True),
    "not permitted": Kind(0.5, "write", {"not_permitted"}, fields={"allow_writes": False}),
}
_STEP, _UPDATES, _KEY = (0, 0.2), {"progress": True}, {"key": f"{PLANTED}secret"}
_AN_HOUR = {"timeout": 3600}
_FORM = {"form": ref_of(File(FORM, name=FORM_NAME)).as_file()}
# These are sent only once no worker is of the last release.
NEWER_KINDS = {
    "stepped": Kind(1, "stepped", OK, seconds=_STEP, fields=_UPDATES, guarded=True),
    "stepped idempotent": Kind(0.5, "stepped_upsert", OK, seconds=_STEP),
    "completed": Kind(0.3, "handed_off", OK, _AN_HOUR, guarded=True),
    "completed early": Kind(0.3, "handed_off", OK, _AN_HOUR, seconds=(0.5, 1), guarded=True),
    "completed twice": Kind(0.3, "handed_off", OK, _AN_HOUR, guarded=True),
    "completed late": Kind(0.3, "handed_off", UNKNOWN | OK, {"timeout": 0.5}, guarded=True),
    "behind a breaker": Kind(1, "fragile", OK | FAILED, guarded=True),
    "told to retry after": Kind(0.2, "fragile", OK | FAILED, {"retry_after": 0.3}, guarded=True),
    "with secrets": Kind(1, "careless", OK, _KEY, seconds=(0, 0.5), fields=_UPDATES, guarded=True),
    "failing with secrets": Kind(0.3, "careless", FAILED, _KEY | {"fails": True}, guarded=True),
    "stored result": Kind(1, "exported", OK, seconds=(0, 0.5), guarded=True),
    "with files": Kind(0.5, "stamped", OK, _FORM, seconds=(0, 0.5), guarded=True),
    "urgent": Kind(2, "write", OK, seconds=(0, 0.3), fields={"priority": "high"}, guarded=True),
    "in no hurry": Kind(2, "write", OK, seconds=(0, 0.3), fields={"priority": "low"}, guarded=True),
    "urgent, in a flood": Kind(0.3, "flooding", OK, tenants=("flooder",), fields={"priority": "high"}, guarded=True),
    "in a subprocess": Kind(1, "isolated", OK, seconds=(0, 0.2), guarded=True),
    "request lost": Kind(0, "request_lost", OK | FAILED | UNKNOWN, seconds=(0, 0.5), guarded=True),
    "answer lost": Kind(0.2, "answer_lost", OK | UNKNOWN, seconds=(0, 0.5), guarded=True),
    "through the gateway": Kind(1, "write", OK, seconds=(0, LONGEST_CALL_SECONDS), guarded=True, route=GATEWAY),
    "through MCP": Kind(0.5, "write", OK, seconds=_SLOW, tenants=(MCP_TENANT,), guarded=True, route=MCP),
    "mounted in a pool": Kind(0.5, "mounted", OK, seconds=(0, 0.5), guarded=True),
    "read in a pool": Kind(3, "pool_read", OK, fields={"allow_writes": False}),
    "guarded in a pool": Kind(4, "pool_write", OK, seconds=(0, LONGEST_CALL_SECONDS), guarded=True),
    "approved in a pool": Kind(0.5, "pool_wire", OK, {"value": "approve"}, seconds=(0, 0.5), guarded=True),
    "stepped in a pool": Kind(0.5, "pool_stepped", OK, seconds=_STEP, guarded=True),
    "with secrets in a pool": Kind(0.5, "pool_secret", OK, _KEY, seconds=(0, 0.5), guarded=True),
}
KINDS |= NEWER_KINDS


class Traffic:
    """A call is (tenant, id). Tenants count their ids from 1 each, so every id is in use by several."""

    def __init__(self, fleet, web, seed):
        self.kinds = {}
        self.requests = {}
        self.names = set()
        self._fleet, self._web = fleet, web
        self._random = random.Random(f"{seed} traffic")
        self._producer = fleet.producer(linger_ms=_LINGER_MS)
        self._producing = threading.Lock()
        self._calls = []
        self._serials = {tenant: itertools.count(1) for kind in KINDS.values() for tenant in kind.tenants}
        self._retries = itertools.count(1)
        self._refused = Counter()

    def flow(self, per_second, enough, upgraded):
        """Send until `enough(calls so far)`. An outage does not slow the callers: their producer buffers."""
        rng, began, count = self._random, time.monotonic(), 0
        names, weights = list(KINDS), [kind.weight for kind in KINDS.values()]
        older = [0 if name in NEWER_KINDS else weight for name, weight in zip(names, weights, strict=True)]
        while not enough(count):
            while count < (time.monotonic() - began) * per_second:
                self.send(rng.choices(names, weights if upgraded.is_set() else older)[0], rng)
                count += 1
                if rng.random() < _RESENT_SHARE:
                    self.resend(rng.choice(self.recent()), rng, deliberate=rng.random() < 0.5)
            self._producer.poll(0)
            time.sleep(0.02)

    def flush(self):
        left = self._producer.flush(PATIENCE)
        assert not left and not self._refused, f"Kafka did not take {left} requests, and refused {self._refused}"

    def reconnect(self):
        """As `Fleet.reconnect`. What Kafka has not confirmed is sent again."""
        with self._producing:
            old, self._producer = self._producer, self._fleet.producer(linger_ms=_LINGER_MS)
        old.purge()
        assert not old.flush(PATIENCE)

    def send(self, name, rng, partition=None):
        """Send a new call of this kind. `partition` -1 is the tenant's own."""
        kind = KINDS[name]
        tenant = rng.choice(kind.tenants)
        key = str(next(self._serials[tenant]))
        call = tenant, derive_id("mcp", "", 0, key) if kind.route == MCP else key
        script = kind.script | {"seconds": round(rng.uniform(*kind.seconds), 3)}
        self.kinds[call] = name
        self.requests[call] = request(kind.tool, script, tenant=tenant, id=call[1], **kind.fields)
        self._calls.append(call)
        if kind.route:
            self._web.send(kind.route, self.requests[call], key)
        else:
            self._produce(self.requests[call], rng, partition)
        return call

    def resend(self, call, rng, *, deliberate):
        """Send a call again, and return the request's name. Only a deliberate retry has a request_id of its own."""
        fields = {"request_id": f"retry-{next(self._retries)}"} if deliberate else {}
        return self._produce(self.requests[call] | fields, rng)

    def recent(self):
        return self._calls[-_RECENT_CALLS:]

    def sample(self, rng, count):
        return rng.choices(self._calls, k=count)

    def is_guarded(self, call):
        return KINDS[self.kinds[call]].guarded

    def _produce(self, fields, rng, partition=None):
        # Any partition, so that every worker has work and a call's requests meet from different workers.
        partition = rng.randrange(self._fleet.partitions) if partition is None else partition
        name = fields["tenant"], fields["id"], fields.get("request_id", fields["id"])
        self.names.add(name)
        topic, value = self._fleet.topic("calls"), json.dumps(fields)
        self._hand_over(topic, value, fields["tenant"], partition)
        return name

    def _hand_over(self, *record, timestamp=0):
        with self._producing:
            self._producer.produce(*record, timestamp=timestamp, on_delivery=self._delivered)

    def _delivered(self, error, record):
        if error and error.code() in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT):
            sent_at = record.timestamp()[1]
            self._hand_over(record.topic(), record.value(), record.key(), record.partition(), timestamp=sent_at)
        elif error:
            self._refused[str(error)] += 1
