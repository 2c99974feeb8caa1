"""Handlers that hang, crash or block, in a real worker."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.fleet import TOOLFLEET
from tests.support.waiting import eventually
from tests.support.workers import WorkerProcess

APP = "tests.tools.unruly_app:tools"
WORKER = {"app": APP}
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")


def noted(note):
    eventually(note.exists, "the handler to note its processes")
    return [psutil.Process(pid) for pid in json.loads(note.read_text())]


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_gone(processes):
    eventually(lambda: not any(map(running, processes)), f"{processes} to end")


def test_a_thread_that_runs_on_is_unknown_until_it_ends(served):
    call = served.send("in_thread", {"gate": "thread"})
    assert served.reply(call)["error"] == "outcome_unknown"
    assert served.journal.effects(call.id) == []
    served.workers[0].wait_metric("toolfleet_handlers_stuck", 1)
    served.journal.open("thread")
    assert served.replies(call, 2)[1]["content"] == "done"
    assert len(served.journal.starts(call.id)) == len(served.journal.effects(call.id)) == 1
    served.workers[0].wait_metric("toolfleet_handlers_stuck", 0)


@linux
def test_an_isolated_tool_is_killed_at_its_timeout(served, tmp_path):
    call = served.send("isolated_hasty", {"how": "hang", "note": str(tmp_path / "pids")})
    processes = noted(tmp_path / "pids")
    assert served.reply(call)["error"] == "outcome_unknown"
    wait_gone(processes)
    assert (len(served.journal.starts(call.id)), served.journal.effects(call.id)) == (1, [])
    served.workers[0].wait_metric("toolfleet_handlers_stuck", 0)


def test_a_crash_fails_one_call_which_never_runs_again(served):
    served.expect_error("a tool's subprocess died")
    crash = served.send("isolated", {"how": "segfault"})
    assert served.reply(crash)["error"] == "outcome_unknown"
    served.dead_letter(crash)
    line = served.workers[0].wait_log("subprocess died")
    assert (line["tool"], line["id"], "signal 11" in line["how"]) == ("isolated", crash.id, True)
    again = served.send("isolated", {"how": "segfault"}, id=crash.id, request_id="again")
    assert served.reply(again)["error"] == "outcome_unknown"
    assert served.reply(served.send("isolated"))["ok"]
    assert len(served.journal.starts(crash.id)) == 1


def test_a_handler_that_blocks_the_loop_is_named(served):
    worker = served.workers[0]
    call = served.send("blocks", {"gate": "loop"})
    [line] = eventually(lambda: [x for x in worker.logs("loop is blocked") if x.get("id") == call.id], "the log line")
    served.journal.open("loop")
    assert (line["tool"], line["tenant"], Path(line["file"]).name) == ("blocks", "acme", "unruly_app.py")
    assert line["line"] > 0 and line["frames"][-1].endswith("in _await")
    assert served.reply(call)["ok"]
    assert "toolfleet_loop_lag_seconds" in {sample.name for sample in worker.samples()}


def test_handlers_that_never_stop_are_answered_and_do_not_keep_the_worker_alive(fleet):
    worker = fleet.start_worker(APP)
    calls = [fleet.send("swallows"), fleet.send("in_thread", {"gate": "never"})]
    assert [fleet.reply(call)["error"] for call in calls] == ["outcome_unknown"] * 2
    worker.wait_metric("toolfleet_handlers_stuck", 2)
    descendants = psutil.Process(worker.pid).children(recursive=True)
    assert len(descendants) == 4  # a keeper and a host for each isolated tool, before its first call
    assert worker.stop() == 0
    assert not any(map(running, descendants))


@linux
def test_subprocesses_and_their_children_die_with_a_killed_worker(fleet, tmp_path):
    worker = fleet.start_worker(APP)
    call = fleet.send("isolated", {"how": "hang", "note": str(tmp_path / "pids")})
    fleet.expect_unanswered(call.id)
    processes = noted(tmp_path / "pids") + psutil.Process(worker.pid).children(recursive=True)
    worker.kill()
    wait_gone(processes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_workers_group_lets_an_isolated_call_finish(fleet, tmp_path, number):
    own_group = [sys.executable, "-c", "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])"]
    worker = WorkerProcess([*own_group, *TOOLFLEET, "worker", APP], fleet.environment(), fleet.folder, tmp_path / "log")
    fleet.workers.append(worker)
    worker.wait_ready()
    call = fleet.send("isolated", {"how": "wait", "note": str(tmp_path / "gate")})
    [host] = noted(tmp_path / "gate")
    os.killpg(worker.pid, number)
    worker.wait_log("draining")
    (tmp_path / "gate").unlink()
    assert fleet.reply(call)["content"] == host.pid
    assert worker.wait_exit() == 0
    assert not running(host)
