"""The faults, and the plan of a run. Each waits for calls in flight, asserts that it happened, and says what it did."""

import os
import random
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.chaos.scene import LEASE_SECONDS, PARTITIONS, wait

# A wave is more than a worker takes on of one flow, and more than the tool's limit lets through until the next.
WAVE_CALLS, WAVE_SECONDS, MOST_WAVES = 1600, 2, 20


def kill(scene, rng):
    worker = scene.busy_worker(rng)
    scene.serving.remove(worker)
    with scene.cutting_off(worker):
        worker.kill()
    assert worker.process.returncode == -signal.SIGKILL, f"worker {worker.pid} had ended already"
    scene.add_workers(1)
    return f"worker {worker.pid}"


def freeze(scene, rng, *, until_replaced):
    worker = scene.busy_worker(rng)
    others = [other for other in scene.serving if other is not worker]
    with scene.cutting_off(worker):
        worker.freeze()
        try:
            assert os.WIFSTOPPED(os.waitpid(worker.pid, os.WUNTRACED)[1]), f"worker {worker.pid} did not stop"
            for call in scene.running(worker)[:20]:  # so that other workers are watching when its leases lapse
                scene.traffic.resend(call, rng, deliberate=rng.random() < 0.5)

            def silence():
                return time.time() - scene.proxy.last_heard[scene.urls[worker]]

            wait(lambda: silence() > LEASE_SECONDS + 1, "the frozen worker's leases to lapse")
            if until_replaced:
                wait(
                    lambda: len({number for other in others for number in other.partitions}) == PARTITIONS,
                    "the other workers to take its partitions",
                )
                scene.wait_busy()
            seconds, assignments = silence(), len(worker.logs("assigned"))
        finally:
            worker.thaw()
    if until_replaced:
        wait(lambda: len(worker.logs("assigned")) > assignments, "the thawed worker to join the group again")
    return f"worker {worker.pid}, for {seconds:.1f} s"


def terminate(scene, rng):
    scene.stop_workers([worker := scene.busy_worker(rng)])
    scene.add_workers(1)
    return f"worker {worker.pid}"


def scale(scene, rng):
    scene.wait_busy()
    for worker in scene.add_workers(count := rng.choice([1, 2])):
        scene.wait_busy(worker)
    most, leaving = len(scene.serving), rng.sample(scene.serving, count)
    scene.wait_busy(leaving[0])
    scene.stop_workers(leaving)
    return f"to {most} workers and back to {len(scene.serving)}"


def duplicate(scene, rng, *, deliberate):
    calls = scene.wait_busy()[:20] + rng.choices(scene.traffic.recent(), k=40)
    seen = len(scene.history.replies)
    names = {scene.traffic.resend(call, rng, deliberate=deliberate) for call in calls}

    def recognized():
        nonlocal seen
        replies = scene.history.replies[seen:]
        seen += len(replies)
        return any(r.name in names and (r.get("replayed") or r.get("error") == "in_progress") for r in replies)

    wait(recognized, "a worker to recognize a duplicate")
    return f"{len(calls)} requests"


def flood(scene, rng):
    def overflowed():
        partitions = [TopicPartition(scene.fleet.topic("overflow"), number) for number in range(PARTITIONS)]
        return scene.fleet.recorder.offsets(partitions, OffsetSpec.latest())

    def served(since):
        return any(reply.key == b"flooder" for reply in scene.history.replies[since:])

    # One wave may be served before the worker's patience ends, so they come until the backlog outlasts it.
    before, partition, waves = overflowed(), rng.randrange(PARTITIONS), 0
    while overflowed() == before:
        assert waves < MOST_WAVES, "nothing overflowed"
        since, waves = len(scene.history.replies), waves + 1
        for _ in range(WAVE_CALLS):
            scene.traffic.send("flood", rng, partition)
        wait(partial(served, since), "the flood's partition to have a live owner")
        time.sleep(WAVE_SECONDS)
    return f"{waves * WAVE_CALLS} calls to one partition"


def lose_answer(scene, rng, *, operation):
    lost = scene.proxy.lose_answer(operation)
    wait(lost.done, f"a {operation} whose answer could be lost")
    return f"a script with {lost.result()} of them"


def restart_redis(scene, rng):
    before = scene.fleet.redis.info()["run_id"]
    scene.wait_busy()
    with scene.cutting_off():
        done = _restart(scene, scene.redis, rng, rng.choice([0, 0, LEASE_SECONDS + 1]))
    assert scene.fleet.redis.info()["run_id"] != before, "Redis is the same process as before"
    claims = len(scene.proxy.claims)
    wait(lambda: len(scene.proxy.claims) > claims, "claims to resume after Redis restarted")
    return done


def restart_broker(scene, rng):
    before = scene.kafka.process.pid
    scene.wait_busy()
    done = _restart(scene, scene.kafka, rng, 0)
    assert scene.kafka.process.pid != before, "Kafka is the same process as before"
    back = time.time() * 1000
    scene.fleet.reconnect()
    scene.traffic.reconnect()
    wait(lambda: scene.history.replies[-1].timestamp > back, "replies after Kafka restarted")
    return done


def _restart(scene, server, rng, pause):
    began, crash = time.monotonic(), rng.random() < 0.5
    with scene.outage():
        server.kill() if crash else server.stop()
        assert not server.process.running
        time.sleep(pause)
        server.start()
    return f"{'killed' if crash else 'stopped'}, back after {time.monotonic() - began:.1f} s"


@dataclass(frozen=True)
class Fault:
    weight: float
    lane: str
    """The faults of one lane follow one another, and lanes overlap. Only "workers" may touch worker processes."""
    strike: Callable
    """strike(scene, rng)"""


FAULTS = {
    "kill": Fault(11, "workers", kill),
    "freeze past the lease": Fault(5, "workers", partial(freeze, until_replaced=False)),
    "freeze until replaced": Fault(5, "workers", partial(freeze, until_replaced=True)),
    "SIGTERM": Fault(7, "workers", terminate),
    "scale up and down": Fault(5, "workers", scale),
    "blind duplicates": Fault(14, "callers", partial(duplicate, deliberate=False)),
    "deliberate duplicates": Fault(14, "callers", partial(duplicate, deliberate=True)),
    "lost answer to a claim": Fault(14, "network", partial(lose_answer, operation="claim")),
    "lost answer to a record": Fault(14, "network", partial(lose_answer, operation="record")),
    "flood": Fault(3, "floods", flood),
    "Redis restart": Fault(8, "redis", restart_redis),
    "broker restart": Fault(3, "kafka", restart_broker),
}


def plan(seed, count, seconds):
    """{lane: [(seconds into the run, fault's name)]}: every kind once, then by weight, spread over the run."""
    rng, counts = random.Random(f"{seed} plan"), dict.fromkeys(FAULTS, 1)
    for _ in range(count - len(FAULTS)):
        counts[min(counts, key=lambda name: counts[name] / FAULTS[name].weight)] += 1
    lanes = defaultdict(list)
    for name, times in counts.items():
        lanes[FAULTS[name].lane] += [name] * times
    for names in lanes.values():
        rng.shuffle(names)
    return {
        lane: [(1 + (place + rng.random()) / len(names) * seconds * 0.85, name) for place, name in enumerate(names)]
        for lane, names in lanes.items()
    }
