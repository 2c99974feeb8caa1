"""Faults of Kafka. Each begins and ends with three brokers that are in sync."""

import time
from contextlib import contextmanager

from tests.chaos.brokers import OFFSETS
from tests.chaos.scene import PARTITIONS, wait


def kill_leader(scene, rng):
    """Of a partition of the calls topic, and not the coordinator."""
    partitions, topic = _whole(scene), scene.fleet.topic("calls")
    leaders = {partitions[topic, number].leader for number in range(PARTITIONS)} - {partitions[OFFSETS, 0].leader}
    return _kill(scene, rng.choice(sorted(leaders)))


def kill_coordinator(scene, rng):
    """The offsets topic has one partition, whose leader coordinates every group."""
    return _kill(scene, _whole(scene)[OFFSETS, 0].leader)


def _kill(scene, id):
    with _without(scene, id) as node:
        node.kill()
        assert not node.process.running
        seconds = _ride_out(scene, id)
    return f"broker {id}, claims resumed after {seconds:.1f} s"


def freeze(scene, rng):
    _whole(scene)
    with _without(scene, id := rng.choice(list(scene.kafka.nodes))) as node:
        node.freeze()
        seconds = _ride_out(scene, id)
        assert node.process.running
    return f"broker {id}, claims resumed after {seconds:.1f} s"


def roll(scene, rng):
    _whole(scene)
    for id in rng.sample(list(scene.kafka.nodes), 3):
        before = scene.kafka.nodes[id].process.pid
        with _without(scene, id) as node:
            node.stop()
        assert node.process.pid != before, f"broker {id} is the same process as before"
    _reconnect(scene)
    return "all three, one at a time"


def kill_all(scene, rng):
    nodes = scene.kafka.nodes.values()
    before = {node.process.pid for node in nodes}
    scene.wait_busy()
    began = time.monotonic()
    with scene.cutting_off(only_from_kafka=True), scene.outage():
        scene.kafka.kill()
        scene.kafka.start()
    seconds = time.monotonic() - began
    assert before.isdisjoint(node.process.pid for node in nodes), "a broker is the same process as before"
    _whole(scene)
    _reconnect(scene)
    return f"back after {seconds:.1f} s"


@contextmanager
def _without(scene, id):
    scene.wait_busy()
    node = scene.kafka.nodes[id]
    with scene.outage(everybody=False):
        try:
            yield node
        finally:
            node.thaw()
            node.start()
    _whole(scene)


def _ride_out(scene, id):
    """Wait until other brokers lead all its partitions, and workers go on without it."""
    began = time.monotonic()

    def replaced():
        time.sleep(0.2)
        found = scene.kafka.partitions(without=id)
        return found and all(each.leader not in (id, -1) for each in found.values())

    wait(replaced, f"other brokers to lead the partitions of broker {id}")
    scene.wait_claim()
    return time.monotonic() - began


def _whole(scene):
    return wait(lambda: scene.kafka.whole() or time.sleep(0.3), "all three brokers to be in sync")


def _reconnect(scene):
    back = time.time() * 1000
    scene.fleet.reconnect()
    scene.traffic.reconnect()
    wait(lambda: scene.history.replies[-1].timestamp > back, "replies after Kafka restarted")
