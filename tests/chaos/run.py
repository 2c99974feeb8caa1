"""One run: start, send and strike, let the fleet finish, then judge."""

import gc
import json
import random
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial

import redis

from tests.chaos import checks, faults
from tests.chaos.approver import deciding
from tests.chaos.completer import completing
from tests.chaos.report import Report
from tests.chaos.scene import LOSS_ERRORS, Scene
from tests.support import promises
from tests.support.waiting import PATIENCE, eventually

_UNREAD_FUTURE = "Future exception was never retrieved"  # the release may log a broken connection so, as an error


def run(folder, *, seed, calls, fault_count, seconds, workers=3, kinds=faults.FAULTS, upgrade_at=0.1, say=print):
    """`calls` is a minimum: the traffic keeps its pace until the last fault is over."""
    began, plan = time.monotonic(), faults.plan(seed, kinds, fault_count, seconds, upgrade_at)
    say(f"Seed {seed}: {calls:,} calls over {seconds:g} s, {sum(map(len, plan.values()))} faults")
    with _no_collector(), Scene(folder, seed, with_release=faults.UPGRADE in kinds) as scene:
        scene.add_workers(workers)
        scene.fleet.wait_balanced()
        if scene.upgraded.is_set():
            scene.start_pool()
        with deciding(scene), completing(scene) as completer:
            _storm(scene, plan, calls, calls / seconds, say)
            say("Waiting for the last answers")
            ended = time.monotonic()
            _finish(scene, completer)
        say(f"That took {time.monotonic() - ended:.0f} s. Checking")
        sent = scene.traffic.kinds, scene.traffic.names
        done = scene.proxy.claims, scene.cutoffs, scene.losses, scene.completions, scene.web.told
        logs = [line for worker in scene.fleet.workers for line in worker.logs()]
        evidence = checks.Evidence(scene.history, *sent, *done, logs, scene.fetch)
        report = Report(seed, evidence, scene.struck, _judge(scene, evidence), time.monotonic() - began)
        if not report.passed:
            _keep(scene, report)
    return report


@contextmanager
def _no_collector():
    # Walking a history of this size would stall the proxy, which is a fault that nobody planned.
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def _noting(scene, what):
    """A step that fails is a violation, and the run goes on to be judged and kept."""
    try:
        yield
    except Exception as error:
        scene.mishaps.append(f"{what}: {error if isinstance(error, AssertionError) else traceback.format_exc()}")


def _storm(scene, plan, calls, per_second, say):
    began, over = time.time(), threading.Event()

    def follow(lane):
        for number, (due, name) in enumerate(plan[lane]):
            fault = faults.FAULTS[name]
            while time.time() < began + due or (fault.needs_upgrade and not scene.upgraded.is_set()):
                if over.wait(0.05) or scene.mishaps:
                    return
            if over.is_set() or scene.mishaps:
                return
            with _noting(scene, name):
                start = time.time()
                detail = fault.strike(scene, random.Random(f"{scene.seed} {lane} {number}"))
                scene.struck.append({"fault": name, "began": start, "ended": time.time(), "detail": detail})
                say(f"{start - began:6.1f} to {time.time() - began:5.1f} s  {name}: {detail}")

    def enough(sent):
        return (sent >= calls or scene.mishaps) and not any(lane.is_alive() for lane in lanes)

    lanes = [threading.Thread(target=follow, args=[lane], name=lane, daemon=True) for lane in plan]
    for lane in lanes:
        lane.start()
    try:
        scene.traffic.flow(per_second, enough, scene.upgraded)
    finally:
        # Even when interrupted: a fault under way could start a process after the others have been ended.
        over.set()
        for lane in lanes:
            lane.join()


def _finish(scene, completer):
    fleet = scene.fleet
    with _noting(scene, "sending"):
        scene.traffic.flush()
    with _noting(scene, "waiting"), suppress(AssertionError):  # the checks say what is missing
        eventually(lambda: not any(scene.web.waiting.values()), "the last answers by HTTP", 2 * PATIENCE)
        fleet.settle(2 * PATIENCE)
        eventually(lambda: completer.idle, "the last completions")
        scene.traffic.flush()
        fleet.settle()
        for last in {(request.topic, request.partition): request for request in scene.history.requests}.values():
            fleet.wait_committed(last)  # until then, duplicates may be on their way
    with _noting(scene, "the last shutdown"):
        scene.stop_workers([worker for worker in (*scene.serving, scene.pool_worker) if worker and worker.alive])
    with _noting(scene, "reading the history"):
        scene.history.commits = fleet.committed()
        fleet.recorder.catch_up()
    scene.history.steps = fleet.journal.steps()
    scene.add_unplanned_freezes()


def _judge(scene, evidence):
    """{check's name: its violations}"""
    fleet = scene.fleet
    checkers = {check.__name__: check for check in promises.CHECKERS}
    checkers["consistent"] = partial(promises.consistent, first_loss=checks.first_repair(evidence))
    found = {name: [text for _, text in check(scene.history)] for name, check in checkers.items()}
    found |= {check.__name__: list(check(evidence)) for check in checks.CHECKS}
    with _noting(scene, "reading Redis"), redis.Redis.from_url(scene.redis.primary.url) as primary:
        found["keys_expire"] = promises.keys_without_expiry(primary, fleet.namespace)
    expected = LOSS_ERRORS if scene.losses else ()
    declared = {w: (*expected, _UNREAD_FUTURE) if w in scene.of_release else expected for w in fleet.workers}
    found["workers_stay_well"] = [
        *(error for worker in fleet.workers for error in promises.undeclared_errors(worker.logs(), declared[worker])),
        *(f"worker {w.pid} ended by itself:\n{w.tail(10)}" for w in fleet.workers if not w.alive and not w.may_exit),
    ]
    found["web_servers_stay_well"] = [
        *(error for server in scene.web.started for error in promises.undeclared_errors(server.logs(), ())),
        *(f"{s.pid} ended by itself:\n{s.tail(10)}" for s in scene.web.started if not s.alive and not s.may_exit),
    ]
    return found | {"run_went_as_planned": scene.mishaps + scene.proxy.failures}


def _keep(scene, report):
    """The workers' logs and the tools' journal are in the folder already."""
    tables = {
        "faults": scene.struck,
        "claims": map(asdict, scene.proxy.claims),
        "cutoffs": map(asdict, scene.cutoffs),
        "completions": map(asdict, scene.completions),
        "told": map(asdict, scene.web.told),
        "workers": (
            {"worker": scene.number(w), "pid": w.pid, "release": w in scene.of_release} for w in scene.fleet.workers
        ),
        "violations": ({"check": name, "text": text} for name, texts in report.violations.items() for text in texts),
    }
    for topic in ("requests", "replies", "audit", "dead"):
        tables[topic] = map(_row, getattr(scene.history, topic))
    for name, rows in tables.items():
        with (scene.folder / f"{name}.jsonl").open("w") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


def _row(message):
    headers = {name: message.header(name) for name, _ in message.headers}
    return message.fields | {"source": message.source, "timestamp": message.timestamp} | headers
