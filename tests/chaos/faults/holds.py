"""What holds a tool's calls: a backend that is down, and an operator."""

import time

from tests.chaos.newer_tools import BACKEND_DOWN
from tests.chaos.scene import wait


def stop_backend(scene, rng):
    since, gate = time.time(), scene.folder / f"gate-{BACKEND_DOWN}"
    before, calls = _logged(scene, "breaker"), []

    def opened():
        calls.extend(scene.traffic.send("behind a breaker", rng) for _ in range(10))
        time.sleep(0.5)
        return _logged(scene, "breaker") > before

    gate.touch()
    try:
        wait(opened, "the breaker to open")
    finally:
        gate.unlink()
    _wait_served(scene, rng)
    return f"{len(calls)} calls, served again after {time.time() - since:.1f} s"


def pause(scene, rng):
    since, before = time.time(), _logged(scene, "paused")
    wait(lambda: _operator(scene, "pause"), "the tool to be paused")
    try:
        calls = [scene.traffic.send("behind a breaker", rng) for _ in range(30)]
        wait(lambda: _logged(scene, "paused") > before, "a worker to hold the tool")
        time.sleep(2)
    finally:
        wait(lambda: _operator(scene, "resume"), "the tool to be resumed")
    _wait_served(scene, rng)
    return f"{len(calls)} calls, served again after {time.time() - since:.1f} s"


def _operator(scene, action):
    return scene.fleet.cli("tools", action, "fragile").returncode == 0


def _logged(scene, reason):
    return sum(line["reason"] == reason for worker in scene.fleet.workers for line in worker.logs("a tool is held"))


def _wait_served(scene, rng):
    call = scene.traffic.send("behind a breaker", rng)
    wait(lambda: scene.history.finals_to((*call, call[1])), "the tool to be served again")
