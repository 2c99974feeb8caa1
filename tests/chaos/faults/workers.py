"""Faults of one worker, or of its network."""

import os
import signal
import time

from scripts.stack import Proxy
from tests.chaos.scene import LEASE_SECONDS, PARTITIONS, wait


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
    if until_replaced:
        _wait_own_partitions(scene, worker)
    with scene.cutting_off(worker):
        worker.freeze()
        try:
            assert os.WIFSTOPPED(os.waitpid(worker.pid, os.WUNTRACED)[1]), f"worker {worker.pid} did not stop"
            _outlast_leases(scene, rng, worker)
            if until_replaced:
                _wait_replaced(scene, worker)
            seconds, assignments = _silence(scene, worker), len(worker.logs("assigned"))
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


def upgrade(scene, rng):
    old = [worker for worker in scene.serving if worker in scene.of_release]
    assert old, "no worker of the last release is serving"
    for worker in old:
        scene.wait_busy(worker)
        scene.wait_busy(*scene.add_workers(1, upgraded=True))
        scene.stop_workers([worker])
    assert not any(worker.alive for worker in scene.of_release)
    # That release proposes a call before it has a slot, and names no token. Until such a call has its outcome, a repair
    # must take it to have started.
    scene.fleet.recorder.catch_up()
    history = scene.history
    proposed = {
        e.name for e in history.audit[:] if e["phase"] == "proposed" and not (e.get("token") or e.get("action"))
    }
    wait(lambda: all(history.audit_of(name, "outcome") for name in proposed), "the release's calls to be answered")
    scene.start_pool()
    scene.upgraded.set()
    return f"{len(old)} workers, one at a time"


def cut_from_redis(scene, rng):
    worker, silent = scene.busy_worker(rng), rng.random() < 0.5
    cut = scene.proxy.holding if silent else scene.proxy.refusing
    with scene.cutting_off(worker), cut(scene.number(worker)):
        _outlast_leases(scene, rng, worker)
        seconds = _silence(scene, worker)
    scene.wait_claim(worker)
    return f"worker {worker.pid}, {_manner(silent)}, for {seconds:.1f} s"


def cut_from_kafka(scene, rng):
    if scene.behind_proxies not in scene.serving:
        leaving = rng.choice(scene.serving)
        scene.stop_workers([leaving])
        scene.add_workers(1, upgraded=True)
    worker, silent = scene.behind_proxies, rng.random() < 0.5
    _wait_own_partitions(scene, worker)
    with scene.cutting_off(worker, only_from_kafka=True):
        began = time.monotonic()
        try:
            for proxy in scene.kafka.proxies:
                (Proxy.hold if silent else Proxy.cut)(proxy)
            for call in scene.running(worker)[:20]:
                scene.traffic.resend(call, rng, deliberate=rng.random() < 0.5)
            _wait_replaced(scene, worker)
            seconds, assignments = time.monotonic() - began, len(worker.logs("assigned"))
        finally:
            for proxy in scene.kafka.proxies:
                proxy.mend()
        wait(lambda: len(worker.logs("assigned")) > assignments, "the worker to join the group again")
    scene.wait_claim(worker)
    return f"worker {worker.pid}, {_manner(silent)}, for {seconds:.1f} s"


def lose_answer(scene, rng, *, operation):
    lost = scene.proxy.lose_answer(operation)
    wait(lost.done, f"a {operation} whose answer could be lost")
    return f"a script with {lost.result()} of them"


def _manner(silent):
    return "packets held" if silent else "connections reset"


def _silence(scene, worker):
    return time.time() - scene.proxy.last_heard[scene.number(worker)]


def _outlast_leases(scene, rng, worker):
    for call in scene.running(worker)[:20]:  # so that other workers are watching when its leases lapse
        scene.traffic.resend(call, rng, deliberate=rng.random() < 0.5)
    wait(lambda: _silence(scene, worker) > LEASE_SECONDS + 1, "the worker's leases to lapse")


def _others_have_all(scene, worker):
    return len({number for other in scene.serving if other is not worker for number in other.partitions}) == PARTITIONS


def _wait_own_partitions(scene, worker):
    """Just after it has joined, the others' logs may still claim them, and it would seem to be replaced at once."""
    wait(lambda: not _others_have_all(scene, worker), "the worker to have partitions of its own")
    scene.wait_busy(worker)


def _wait_replaced(scene, worker):
    wait(lambda: _others_have_all(scene, worker), "the other workers to take its partitions")
    scene.wait_busy()
