"""A namespace of a test's own on real servers, its workers, and the record of all that happens there.

    def test_a_write_runs_once(fleet):
        fleet.start_worker(lease_seconds=2)
        call = fleet.send("write", {"gate": "go"})
        fleet.journal.wait("start", call.id)
        fleet.journal.open("go")
        assert fleet.reply(call)["ok"]
        assert len(fleet.journal.effects(call.id)) == 1

Everything here blocks. The tools are in app.py, the fixtures in fixtures.py, and the checks in promises.py.
"""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import redis
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from tests.support import journal, promises
from tests.support.history import Recorder, name_of
from tests.support.waiting import PATIENCE, eventually
from tests.support.workers import WorkerProcess
from toolfleet import BlockingClient, Client
from toolfleet.broker.creation import create_topics
from toolfleet.settings import Settings

ROOT = Path(__file__).resolve().parents[2]
TOOLFLEET = [sys.executable, "-m", "toolfleet"]
APP = "tests.support.app:tools"
TENANT = "acme"


def request(tool="write", arguments=None, **fields):
    """A request's fields, with a new id. It allows writes unless told otherwise."""
    base = {"id": uuid.uuid4().hex[:12], "tenant": TENANT, "tool": tool, "allow_writes": True}
    return base | {"arguments": {} if arguments is None else arguments} | fields


@dataclass
class Sent:
    fields: dict
    source: str | None = None
    """topic/partition/offset, once Kafka has it."""

    @property
    def id(self):
        return self.fields["id"]

    @property
    def name(self):
        return name_of(self.fields)


class Fleet:
    """A context manager. Leaving it ends the workers and deletes the topics and keys; `check()` is a separate step."""

    def __init__(self, kafka, redis_url, folder, *, partitions=2, namespace=None, **settings):
        """`settings` go to every worker and command."""
        self.kafka, self.redis_url, self.folder, self.partitions = kafka, redis_url, folder, partitions
        self.namespace = namespace or f"test-{uuid.uuid4().hex[:12]}"
        self.settings = {"kafka": kafka, "redis": redis_url, "namespace": self.namespace} | settings
        self.workers = []
        self.check_at_end = True
        self.journal = journal.Journal(folder)
        self._excused, self._errors, self._reported, self._settled = set(), [], set(), 0

    def __enter__(self):
        with ExitStack() as stack:
            self.admin = self._new_admin()
            self.redis = stack.enter_context(redis.Redis.from_url(self.redis_url, socket_timeout=10))
            stack.callback(self._delete)
            with ThreadPoolExecutor(1) as thread:  # the test may have a loop running
                thread.submit(asyncio.run, create_topics(Settings(**self.settings), self.partitions)).result()
            self._producer = self.producer()
            self.recorder = Recorder(self.kafka, self.namespace, self.admin)
            self.history = self.recorder.history
            stack.callback(self.recorder.close)
            for name, kind in {"calls": "requests", "replies": "replies", "audit": "audit", "dead": "dead"}.items():
                self.recorder.watch(self.topic(name), 1 if name == "dead" else self.partitions, kind)
            self.recorder.catch_up()  # so that the new partitions have leaders
            stack.callback(lambda: [worker.kill() for worker in self.workers])
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _new_admin(self):
        return AdminClient({"bootstrap.servers": self.kafka, "log_level": 0, "reconnect.backoff.max.ms": 500})

    def reconnect(self):
        """Call it after Kafka is back from a graceful stop. Now and then a librdkafka client never finds it again."""
        self.admin, self._producer = self._new_admin(), self.producer()
        self.recorder.reconnect(self.admin)

    def _delete(self):
        with suppress(KafkaException):  # a private server may be gone by now
            topics = [name for name in self.admin.list_topics(timeout=3).topics if name.startswith(self.topic(""))]
            for deletion in self.admin.delete_topics(topics, request_timeout=10).values() if topics else ():
                deletion.result()
        with suppress(redis.RedisError):
            if keys := list(self.redis.scan_iter(f"{self.namespace}:*", count=10_000)):
                self.redis.unlink(*keys)

    def topic(self, name):
        return f"{self.namespace}.{name}"

    def create_topic(self, name, partitions=1, **config):
        """Create NS.<name>, and record it if it is for calls or replies. Returns its full name."""
        topic, config = self.topic(name), {key.replace("_", "."): str(value) for key, value in config.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        eventually(lambda: topic in self.admin.list_topics(timeout=PATIENCE).topics, topic)
        if kind := {"calls": "requests", "replies": "replies"}.get(name.partition(".")[0]):
            self.recorder.watch(topic, partitions, kind)
        return topic

    def create_pool(self, name):
        """Create a pool's topics."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, create_topics(Settings(**self.settings, pool=name), self.partitions)).result()

    def delete_records(self, last):
        """Up to and including this one, in its partition."""
        topic, partition, offset = last.source.split("/")
        for deletion in self.admin.delete_records([TopicPartition(topic, int(partition), int(offset) + 1)]).values():
            deletion.result()

    def configure_topic(self, name, **config):
        """Change the configuration of NS.<name>, and wait until Kafka reports it."""
        config, change = {key.replace("_", "."): str(value) for key, value in config.items()}, AlterConfigOpType.SET
        entries = [ConfigEntry(key, value, incremental_operation=change) for key, value in config.items()]
        topic = ConfigResource("topic", self.topic(name), incremental_configs=entries)
        self.admin.incremental_alter_configs([topic])[topic].result()

        def applied():
            found = self.admin.describe_configs([topic])[topic].result()
            return all(found[key].value == value for key, value in config.items())

        eventually(applied, f"{name} to have {config}")

    # Processes and clients

    def environment(self, env=None, **settings):
        settings = {"http": "127.0.0.1:0", "log_format": "json"} | self.settings | settings
        ours = {f"TOOLFLEET_{name.upper()}": str(value) for name, value in settings.items()}
        ours["PYTHONDONTWRITEBYTECODE"] = ""  # or each process would compile the whole package anew
        return os.environ | ours | {journal.FOLDER: str(self.folder), "PYTHONPATH": str(ROOT)} | (env or {})

    def start_worker(self, app=APP, *, wait=True, env=None, toolfleet=TOOLFLEET, own_session=False, **settings):
        """`app` is a module of this repository, or a file in `self.folder`. `toolfleet` is the command.

        With no app, it only forwards.
        """
        log = self.folder / f"worker-{len(self.workers)}.log"
        command, environment = [*toolfleet, "worker", *filter(None, [app])], self.environment(env, **settings)
        worker = WorkerProcess(command, environment, self.folder, log, start_new_session=own_session)
        self.workers.append(worker)
        return worker.wait_ready() if wait else worker

    def start_workers(self, count, app=APP, **settings):
        """Start several at once, and wait until the live workers have shared out the partitions."""
        workers = [self.start_worker(app, wait=False, **settings) for _ in range(count)]
        for worker in workers:
            worker.wait_ready()
        self.wait_balanced()
        return workers

    def wait_balanced(self):
        def balanced():
            owned = [number for worker in self.workers if worker.alive for number in worker.partitions]
            return sorted(owned) == list(range(self.partitions))

        eventually(balanced, "each partition to have one owner")

    def cli(self, *arguments, input="", env=None, **settings):
        """Run a command against this fleet, and return its CompletedProcess."""
        options = {"capture_output": True, "text": True, "timeout": PATIENCE, "cwd": self.folder}
        return subprocess.run([*TOOLFLEET, *arguments], input=input, env=self.environment(env, **settings), **options)

    def client(self, tenant=TENANT, **options):
        return Client(tenant, **{"timeout": PATIENCE, "kafka": self.kafka, "namespace": self.namespace} | options)

    def blocking_client(self, tenant=TENANT, **options):
        options = {"timeout": PATIENCE, "kafka": self.kafka, "namespace": self.namespace} | options
        return BlockingClient(tenant, **options)

    # Sending

    def producer(self, **config):
        """A librdkafka producer. Underscores in option names stand for dots."""
        base = {"bootstrap.servers": self.kafka, "linger.ms": 2, "partitioner": "murmur2_random", "log_level": 0}
        base |= {"message.max.bytes": 200_000_000, "enable.idempotence": False, "max.in.flight": 1}
        base |= {"queue.buffering.max.messages": 0, "retry.backoff.ms": 20, "reconnect.backoff.max.ms": 500}
        return Producer(base | {name.replace("_", "."): value for name, value in config.items()})

    def send(self, tool="write", arguments=None, *, partition=-1, headers=None, timestamp=0, **fields):
        """Send one request, and return once Kafka has it."""
        where = {"partition": partition, "headers": headers, "timestamp": timestamp}
        return self.send_all([request(tool, arguments, **fields)], **where)[0]

    def send_all(self, requests, **options):
        """Send dicts, or a Sent again as it was. Options as for `send_raw`; the key is the tenant unless given."""
        batch = [getattr(fields, "fields", fields) for fields in requests]
        keyed = [(json.dumps(fields).encode(), {"key": str(fields.get("tenant")).encode()}) for fields in batch]
        return self._produce([(Sent(f), value, key | options) for f, (value, key) in zip(batch, keyed, strict=True)])

    def send_raw(self, value, **options):
        """Send bytes. Options: key, partition, headers, timestamp (ms), topic (what follows "NS."), producer."""
        return self._produce([(Sent({}), value, options)])[0]

    def _produce(self, records):
        errors, producer = [], self._producer
        for sent, value, options in records:

            def delivered(error, record, sent=sent):
                errors.extend([error] if error else [])
                sent.source = f"{record.topic()}/{record.partition()}/{record.offset()}"

            producer = options.pop("producer", self._producer)
            producer.produce(self.topic(options.pop("topic", "calls")), value, on_delivery=delivered, **options)
        assert producer.flush(PATIENCE) == 0 and not errors, f"Kafka did not take the records: {errors[:3]}"
        return [sent for sent, _, _ in records]

    # Waiting. A call is a Sent, a request's fields, or a (tenant, id, request_id).

    def replies(self, call, count=1, *, final=True, timeout=PATIENCE):
        """A request's final replies, or those that are not final, once there are `count`."""
        name = _name(call)
        return self._wait(
            lambda: [r for r in self.history.replies_to(name) if r.get("final") is final], count, name, timeout
        )

    def reply(self, call, *, final=True, timeout=PATIENCE):
        return self.replies(call, final=final, timeout=timeout)[0]

    def audit(self, call, phase="outcome", count=1, timeout=PATIENCE):
        return self._wait(lambda: self.history.audit_of(_name(call), phase), count, call, timeout)

    def dead_letter(self, sent, timeout=PATIENCE):
        return self._wait(lambda: self.history.letters_from(sent.source), 1, sent.source, timeout)[0]

    def _wait(self, find, count, what, timeout):
        return self.recorder.wait(lambda: len(found := find()) >= count and found, f"{count} for {what}", timeout)

    def committed(self):
        """The group's committed offsets: {(topic, partition): offset}."""
        group = self.topic("workers")
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], request_timeout=PATIENCE)
        return {(p.topic, p.partition): p.offset for p in asked[group].result().topic_partitions if p.offset >= 0}

    def wait_committed(self, sent, timeout=PATIENCE):
        """Wait until the commit has passed this record."""
        topic, partition, offset = sent.source.split("/")
        eventually(lambda: self.committed().get((topic, int(partition)), 0) > int(offset), sent.source, timeout)

    # Checking

    def expect_unanswered(self, *ids):
        """These calls, or with no ids any, may be left without an answer. Their offsets must still be open."""
        self.excuse("answered", *ids)

    def excuse(self, promise, *ids):
        """Let one checker pass over these calls, or all, where the test has taken away what the promise rests on."""
        assert promise in [checker.__name__ for checker in promises.CHECKERS]
        self._excused |= {(promise, id) for id in ids or [None]}

    def expect_error(self, *phrases):
        """Workers may log errors whose event holds one of these phrases."""
        self._errors += phrases

    def settle(self, timeout=PATIENCE):
        """Wait until every request sent so far is answered, except those that are expected not to be."""

        def settled():
            for request in self.history.requests[self._settled :]:
                if ("answered", str(request.get("id"))) not in self._excused and promises.owed(self.history, request):
                    return False
                self._settled += 1
            return True

        self.recorder.catch_up()
        if ("answered", None) not in self._excused:
            self.recorder.wait(settled, "every request to be answered", timeout)

    def write_off(self):
        """Keep what a failed test left unanswered from failing the next one that shares this fleet."""
        self._excused |= {("answered", str(request.get("id"))) for request in self.history.requests[self._settled :]}

    def check(self, timeout=PATIENCE):
        """Fail if a promise is broken. A fleet that several tests share reports each breach once."""
        with suppress(AssertionError):  # `answered` will say which
            self.settle(timeout if any(worker.alive for worker in self.workers) else 0)
        self._settled = len(self.history.requests)
        # Consequences are read before their causes, so that a fleet that is still busy shows no false breach.
        commits = self.committed()
        self.recorder.catch_up()
        replies, steps = list(self.history.replies), list(self.journal.steps())
        self.recorder.catch_up()
        breaches = self.recorder.wait(lambda: [self._breaches(commits, replies, steps)], "the history")[0]
        breaches += promises.keys_without_expiry(self.redis, self.namespace)
        for worker in self.workers:
            breaches += promises.undeclared_errors(worker.logs(), self._errors)
            if not worker.alive and not worker.may_exit:
                breaches.append(f"worker {worker.pid} ended by itself, with {worker.process.returncode}")
        new = [breach for breach in breaches if breach not in self._reported]
        self._reported.update(new)
        assert not new, "\n".join([f"{len(new)} breaches:", *(breach[:2000] for breach in new[:20]), self.logs()])

    def _breaches(self, commits, replies, steps):
        history = replace(self.history, commits=commits, replies=replies, steps=steps)
        return promises.broken(history, self._excused)

    def logs(self):
        return "\n".join(f"--- worker {worker.pid} ---\n{worker.tail()}" for worker in self.workers[-6:])


def _name(call):
    return call if isinstance(call, tuple) else name_of(getattr(call, "fields", call))
