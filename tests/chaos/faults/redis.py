"""Faults of Redis. Each leaves a primary with a replica that is up to date."""

import time
from contextlib import contextmanager

from tests.chaos.faults.callers import resend_after
from tests.chaos.scene import LEASE_SECONDS, Loss


def restart(scene, rng):
    primary, crash = scene.redis.primary, rng.random() < 0.5
    before = primary.info()["run_id"]
    scene.wait_busy()
    began = time.monotonic()
    with scene.cutting_off(), scene.outage():
        primary.kill() if crash else primary.stop()
        assert not primary.process.running
        time.sleep(rng.choice([0, 0, LEASE_SECONDS + 1]))
        primary.start()
    seconds = time.monotonic() - began
    assert primary.info()["run_id"] != before, "Redis is the same process as before"
    scene.redis.restore()
    scene.wait_claim()
    return f"{'killed' if crash else 'stopped'}, back after {seconds:.1f} s"


def fail_over(scene, rng):
    scene.wait_busy()
    with _losing(scene, rng), scene.outage():
        _promote(scene, scene.redis.fail_over)
    return "with a healthy replica"


def fail_over_behind(scene, rng, *, crash):
    redis = scene.redis
    scene.wait_busy()
    with _losing(scene, rng):
        redis.lag()
        began, canary = time.monotonic(), _canary(scene)
        # Either a claim is still waiting for the replica, or workers have given up on it and run calls without it.
        scene.wait_claim(recorded=rng.random() < 0.6)
        seconds, behind = time.monotonic() - began, redis.behind()
        with scene.outage():
            if crash:
                with scene.cutting_off():
                    _promote(scene, redis.crash)
            else:
                _promote(scene, redis.fail_over)
        assert not redis.primary.command("EXISTS", canary), "the failover lost nothing"
    return f"{seconds:.1f} s and {behind:,} bytes behind"


def empty(scene, rng, *, by_restart):
    scene.wait_busy()
    canary, keys = _canary(scene), scene.redis.primary.command("DBSIZE")
    with _losing(scene, rng):
        if by_restart:
            with scene.cutting_off(), scene.outage():
                scene.redis.empty()
        else:
            scene.redis.primary.command("FLUSHALL", "ASYNC")
        assert not scene.redis.primary.command("EXISTS", canary), "Redis kept its keys"
    return f"{keys:,} keys lost"


@contextmanager
def _losing(scene, rng):
    """Calls are sent again at once, so that they arrive before the ledger is repaired or while it is."""
    scene.losses.append(loss := Loss(time.time()))
    yield
    resend_after(scene, rng, loss.began)
    scene.redis.restore()
    scene.wait_claim()
    loss.ended = time.time()


def _promote(scene, how):
    replica = scene.redis.replica
    assert replica.info()["role"] == "slave"
    how()
    assert replica.info()["role"] == "master", "the replica was not promoted"


def _canary(scene):
    scene.redis.primary.command("SET", key := f"canary:{time.time()}", 1)
    return key
