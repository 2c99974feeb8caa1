"""Faults of the second pool. It has one worker, so each leaves it with none for a while."""

import time

from tests.chaos.scene import LEASE_SECONDS


def kill(scene, rng):
    scene.wait_busy(worker := scene.pool_worker)
    with scene.cutting_off(worker):
        worker.kill()
    scene.start_pool()
    scene.wait_claim(scene.pool_worker)
    return f"worker {worker.pid}"


def stop(scene, rng):
    scene.wait_busy(worker := scene.pool_worker)
    scene.stop_workers([worker])
    time.sleep(seconds := rng.uniform(1, 2) * LEASE_SECONDS)
    scene.start_pool()
    scene.wait_claim(scene.pool_worker)
    return f"worker {worker.pid}, for {seconds:.1f} s"
