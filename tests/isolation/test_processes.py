import os
import signal

import psutil

from tests.support.fleet import request
from tests.support.waiting import eventually
from tests.support.workers import WorkerProcess


class Supervised(WorkerProcess):
    @property
    def http(self):
        return self.wait_log("supervising")["http"]

    def children(self):
        return [line["pid"] for line in self.logs("started a worker process")]


def supervise(fleet, **settings):
    supervisor = fleet.start_worker(wait=False, processes=2, **settings)
    supervisor.__class__ = Supervised
    eventually(lambda: supervisor.get("/readyz")[0] == 200, "both processes to be ready")
    return supervisor


def gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_processes_share_one_address_are_replaced_and_drain(fleet):
    supervisor = supervise(fleet, lease_seconds=1)
    for partition in (0, 1):
        fleet.send_all([request() for _ in range(5)], partition=partition)
    supervisor.wait_metric("toolfleet_calls_total", 10, outcome="ok")
    assert {s.labels["process"] for s in supervisor.samples() if s.name == "toolfleet_calls_running"} == {"0", "1"}

    fleet.expect_error("a worker process")
    killed, hung = supervisor.children()
    os.kill(killed, signal.SIGKILL)
    os.kill(hung, signal.SIGSTOP)
    supervisor.wait_metric("toolfleet_process_restarts_total", 2)
    assert supervisor.get("/healthz")[0] == 200
    eventually(lambda: supervisor.get("/readyz")[0] == 200, "the replacements to be ready")

    call = fleet.send("write", {"gate": "go"})
    fleet.journal.wait("start", call.id)
    for pid in supervisor.children()[2:]:  # as from a terminal or systemd: to every process
        os.kill(pid, signal.SIGTERM)
    supervisor.terminate()
    supervisor.wait_log("draining", 2)
    fleet.journal.open("go")
    assert supervisor.wait_exit() == 0
    assert fleet.reply(call)["ok"]


def test_workers_stop_when_their_supervisor_is_killed(fleet):
    supervisor = supervise(fleet)
    supervisor.kill()
    eventually(lambda: all(map(gone, supervisor.children())), "the workers to end")


def test_a_failure_to_start_is_one_line(fleet):
    result = fleet.cli("worker", "missing:tools", "--processes", "2", log_level="error")
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1 and "there is no module missing" in result.stderr


def test_a_process_that_dies_before_any_is_ready_is_not_replaced(fleet):
    (fleet.folder / "dying.py").write_text("import os\n\nos._exit(3)\n")
    result = fleet.cli("worker", "dying:tools", "--processes", "2", log_level="error")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and "ended with code 3 as it started" in result.stderr
