"""What the fault tests share."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from confluent_kafka import Consumer, TopicPartition

from tests.support.fleet import request
from tests.support.waiting import eventually

APP = "tests.faults.app:tools"
KINDS = ("read", "upsert", "write")
BACKOFF_SECONDS = 0.1
LATER_SECONDS = 2
FAILS_ONCE = {"fail": "unreachable", "fail_times": 1}
UNKNOWN = "outcome_unknown"


def outcome(reply):
    return "ok" if reply["ok"] else reply["error"]


def outcomes(fleet, calls):
    return [outcome(fleet.reply(call)) for call in calls]


def starts(fleet, calls):
    return [len(fleet.journal.starts(call.id)) for call in calls]


def reason(fleet, call):
    return fleet.dead_letter(call).header("toolfleet-reason")


def run_until(fleet, event, tool, arguments, **fields):
    """Send a call, and return it once its handler has got as far as `event`."""
    call = fleet.send(tool, arguments, **fields)
    fleet.journal.wait(event, call.id)
    return call


def again(fleet, call, request_id="again"):
    """Send a call anew, as a deliberate retry does."""
    return fleet.send_all([call.fields | {"request_id": request_id}])[0]


def unanswered(fleet, calls):
    fleet.recorder.catch_up()
    return not any(fleet.history.finals_to(call.name) for call in calls)


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def serves_every_partition(fleet):
    calls = [fleet.send(tool, partition=number) for number in range(fleet.partitions) for tool in KINDS]
    return set(outcomes(fleet, calls)) == {"ok"}


def wait_idle(worker):
    for gauge in ("calls_running", "calls_open", "backlog_calls", "handlers_stuck"):
        worker.wait_metric(f"toolfleet_{gauge}", 0)


@contextmanager
def traffic(fleet, seconds):
    """Keep sending calls of each kind, which take so long, to every partition. Yields the growing list."""
    sent, stop = [], threading.Event()

    def send():
        while not stop.wait(0.1):
            for number in range(fleet.partitions):
                sent.extend(fleet.send_all([request(tool, {"seconds": seconds}) for tool in KINDS], partition=number))

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


@contextmanager
def visitor(fleet, worker):
    """A member of the workers' group that takes partitions from `worker`, serves nothing, and gives them back."""
    seen = len(worker.logs("assigned"))
    options = {"bootstrap.servers": fleet.kafka, "group.id": fleet.topic("workers"), "log_level": 0}
    consumer = Consumer(options | {"enable.auto.commit": False, "partition.assignment.strategy": "roundrobin"})

    def joined():
        consumer.poll(0.01)
        return consumer.assignment() and len(worker.logs("assigned")) > seen

    try:
        consumer.subscribe([fleet.topic("calls")])
        eventually(joined, "a visitor to be given a partition")
        eventually(lambda: len(worker.partitions) < fleet.partitions, "the worker to lose a partition")
        yield consumer
    finally:
        consumer.close()
    eventually(lambda: len(worker.partitions) == fleet.partitions, "the worker to regain its partitions")


def beginnings(fleet):
    return [TopicPartition(fleet.topic("calls"), number, 0) for number in range(fleet.partitions)]


def redeliver(fleet, worker):
    """Set the group back to the beginning under a worker that has nothing left to commit."""
    with visitor(fleet, worker) as consumer:
        consumer.commit(offsets=beginnings(fleet), asynchronous=False)
