"""Everything on a namespace's topics, read with librdkafka and the standard library, not with our own code."""

import json
import threading
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from operator import methodcaller

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from tests.support.waiting import PATIENCE, eventually


@dataclass(slots=True)
class Message:
    """A record. Indexing it reads the fields of its JSON."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list
    fields: dict = field(init=False)

    def __post_init__(self):
        try:
            parsed = json.loads((self.value or b"").decode("utf-8-sig", "surrogateescape"), strict=False)
        except (ValueError, RecursionError):
            parsed = None
        self.fields = parsed if isinstance(parsed, dict) else {}

    def __getitem__(self, name):
        return self.fields[name]

    def __repr__(self):
        return f"<{self.source} {(self.value or b'')[:600]!r}>"

    def get(self, name, default=None):
        return self.fields.get(name, default)

    def header(self, name):
        """The last value under a name, as text."""
        value = dict(self.headers).get(name)
        return None if value is None else value.decode(errors="replace")

    @property
    def source(self):
        return f"{self.topic}/{self.partition}/{self.offset}"

    @property
    def name(self):
        return name_of(self.fields)


def name_of(fields):
    """(tenant, id, request_id), or None if it has no such thing."""
    tenant, id, request_id = (fields.get(key) for key in ("tenant", "id", "request_id"))
    if not (_is_name(tenant) and _is_name(id)):
        return None
    return tenant, id, request_id if _is_name(request_id) else id


def _is_name(value):
    return isinstance(value, str) and 0 < len(value) <= 256


@dataclass
class History:
    """Messages in order of reading. `steps` and `commits` are filled in before the promises are checked."""

    requests: list = field(default_factory=list)
    replies: list = field(default_factory=list)
    audit: list = field(default_factory=list)
    dead: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    commits: dict = field(default_factory=dict)
    _index: dict = field(default_factory=lambda: defaultdict(list), repr=False)

    def add(self, kind, message):
        getattr(self, kind).append(message)
        self._index[kind, message.header("toolfleet-source") if kind == "dead" else message.name].append(message)

    def replies_to(self, name):
        return self._index.get(("replies", name), [])

    def finals_to(self, name):
        return [reply for reply in self.replies_to(name) if reply.get("final")]

    def audit_of(self, name, phase=None):
        return [entry for entry in self._index.get(("audit", name), []) if phase in (None, entry.get("phase"))]

    def letters_from(self, source):
        return self._index.get(("dead", source), [])


class Recorder:
    """Fills a history from a thread of its own, through outages."""

    def __init__(self, kafka, namespace, admin):
        self._kafka, self._admin = kafka, admin
        self._jobs = deque()
        self.history = History()
        self._changed = threading.Condition()
        self._kinds = {}
        self._partitions = []
        self._stopping = False
        self._starts = {}
        self._options = {
            "bootstrap.servers": kafka,
            "group.id": f"{namespace}.recorder",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 100,
            "fetch.error.backoff.ms": 20,
            "fetch.queue.backoff.ms": 20,
            "retry.backoff.ms": 20,
            "reconnect.backoff.max.ms": 500,
            "log_level": 0,
        }
        self._consumer = Consumer(self._options)
        self._thread = threading.Thread(target=self._record, name="recorder", daemon=True)
        self._thread.start()

    def watch(self, topic, partitions, kind):
        """Record a topic from its beginning as requests, replies, audit or dead."""
        self._kinds[topic] = kind
        self._partitions += [(topic, number) for number in range(partitions)]
        wanted = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(partitions)]
        self._starts = {place: start for place, start in self._starts.items() if place[0] != topic}
        self._do(self._consumer.incremental_assign, wanted)

    def reconnect(self, admin):
        """Go on from the same place with new clients."""

        def replace():
            positions = self._positions()
            self._consumer.close()
            self._starts, self._consumer = positions, Consumer(self._options)
            self._consumer.incremental_assign([TopicPartition(*place, start) for place, start in positions.items()])

        self._admin = admin
        self._do(replace)

    def _positions(self):
        found = self._consumer.position([TopicPartition(*place) for place in self._partitions])
        return {
            place: at.offset if at.offset >= 0 else self._starts.get(place, OFFSET_BEGINNING)
            for place, at in zip(self._partitions, found, strict=True)
        }

    def forget(self, topic):
        """Stop reading a topic, before a test deletes it."""
        self._do(self._consumer.incremental_unassign, [TopicPartition(*p) for p in self._partitions if p[0] == topic])
        self._partitions = [partition for partition in self._partitions if partition[0] != topic]

    def wait(self, probe, what, timeout=PATIENCE):
        """The first truthy value of `probe()`, which runs whenever the history has grown, and while it holds still."""
        with self._changed:
            if value := self._changed.wait_for(probe, timeout):
                return value
        raise AssertionError(f"waited {timeout} s for {what}")

    def offsets(self, partitions, which):
        def ask():
            admin = self._admin  # kept: if another thread's replacement freed it, its futures would never resolve
            try:
                found = admin.list_offsets(dict.fromkeys(partitions, which), request_timeout=10)
                found = {(p.topic, p.partition): future.result().offset for p, future in found.items()}
            except KafkaException:  # a new topic has no leader yet, or this client keeps one from before a restart
                self._admin = AdminClient({"bootstrap.servers": self._kafka, "log_level": 0})
                return None
            # A negative offset is no answer: nothing would ever be read up to it.
            return min(found.values(), default=0) >= 0 and [[found[p.topic, p.partition] for p in partitions]]

        return eventually(ask, "Kafka to list offsets")[0]

    def catch_up(self):
        """Return once everything that Kafka holds now is in the history."""
        partitions = [TopicPartition(*partition) for partition in self._partitions]

        firsts, ends = (self.offsets(partitions, which) for which in (OffsetSpec.earliest(), OffsetSpec.latest()))
        bounds = list(zip(firsts, ends, strict=True))

        def unread():
            places = zip(self._do(self._positions).items(), bounds, strict=True)
            return {place: (at, end) for (place, at), (first, end) in places if max(at, first) < end}

        try:
            eventually(lambda: not unread(), "the history to catch up with Kafka")
        except AssertionError as error:
            raise AssertionError(f"{error}; positions and ends: {unread()}") from None

    def _do(self, function, *arguments):
        # The consumer admits one thread at a time, and one that polls in a loop starves the others.
        self._jobs.append((result := Future(), function, arguments))
        return result.result(PATIENCE)

    def _record(self):
        while not self._stopping:
            while self._jobs:
                result, function, arguments = self._jobs.popleft()
                try:
                    result.set_result(function(*arguments))
                except KafkaException as error:
                    result.set_exception(error)
            if (first := self._consumer.poll(0.02)) is not None:
                messages = [_message(r) for r in (first, *self._consumer.consume(5000, 0)) if not r.error()]
                with self._changed:
                    for message in messages:
                        self.history.add(self._kinds[message.topic], message)
                    self._changed.notify_all()

    def close(self):
        self._stopping = True
        self._thread.join()
        self._consumer.close()


def _message(record):
    try:
        # The binding returns with its exception set, which a direct call, once optimised, does not notice.
        headers = methodcaller("headers")(record) or []
    except (UnicodeDecodeError, SystemError):  # a header name that is not UTF-8
        headers = []
    where = record.topic(), record.partition(), record.offset()
    return Message(*where, record.timestamp()[1], record.key(), record.value(), headers)
