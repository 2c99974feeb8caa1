"""Mounted servers behind a real worker."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.mcp.mount_support import gone, plain_server, tool
from tests.support.fleet import TOOLFLEET
from tests.support.waiting import eventually
from tests.support.workers import WorkerProcess

APP = """
from toolfleet import Toolbox
from toolfleet.integrations.mcp.mounting import mount

tools = Toolbox()
tools.include(mount({server!r}, **{options!r}), prefix="m_")
"""


def start(fleet, server, **options):
    """A worker that leads a process group, as a shell would start it."""
    (fleet.folder / "mounted.py").write_text(APP.format(server=server, options=options))
    leader = [sys.executable, "-S", "-c", "import os, sys; os.setpgid(0, 0); os.execv(sys.argv[1], sys.argv[1:])"]
    command = [*leader, *TOOLFLEET, "worker", "mounted:tools"]
    fleet.workers.append(worker := WorkerProcess(command, fleet.environment(), fleet.folder, fleet.folder / "log"))
    return worker.wait_ready()


def test_mcp_server_git_makes_one_commit_when_a_call_is_sent_twice(fleet, tmp_path):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, env=env, text=True)

    def stage(name):
        (tmp_path / name).write_text(name)
        git("add", name)

    git("init", "-q")
    git("config", "user.name", "toolfleet")
    git("config", "user.email", "toolfleet@example.com")
    git("commit", "-q", "--allow-empty", "-m", "first")
    server = [str(Path(sys.executable).with_name("mcp-server-git")), "--repository", str(tmp_path)]
    start(fleet, server, env=env, effects={"git_status": "read", "git_commit": "write"})
    where = {"repo_path": str(tmp_path)}

    stage("a")
    assert fleet.reply(fleet.send("m_git_status", where, allow_writes=False))["ok"]
    assert fleet.reply(fleet.send("m_git_commit", where))["error"] == "invalid_arguments"
    assert fleet.reply(fleet.send("m_git_log", where, allow_writes=False))["error"] == "not_permitted"  # external
    call = fleet.send("m_git_commit", where | {"message": "second"})
    first = fleet.reply(call)
    assert first["ok"] and first["trust"] == "untrusted"

    stage("b")  # so that a second run would commit again
    fleet.send_all([call])
    assert fleet.replies(call, 2)[1]["content"] == first["content"]
    retry = fleet.reply(fleet.send_all([call.fields | {"request_id": "again"}])[0])
    assert retry["replayed"] and retry["content"] == first["content"]
    assert git("log", "--format=%s").split() == ["second", "first"]
    assert git("diff", "--cached", "--name-only").split() == ["b"]


def test_a_call_outlasts_ctrl_c_and_the_server_ends_with_the_worker(fleet, tmp_path):
    worker = start(fleet, plain_server(tmp_path, tool("a")), effects={"a": "write"})
    call = fleet.send("m_a", {"gate": str(tmp_path / "go")})
    eventually((tmp_path / "calls").exists, "the call to start")
    worker.may_exit = True
    os.killpg(worker.pid, signal.SIGINT)
    worker.wait_log("draining")
    (tmp_path / "go").touch()
    pid = fleet.reply(call)["content"]["pid"]
    assert worker.wait_exit() == 0
    assert gone(pid)


def test_a_server_that_dies_in_a_call_is_not_asked_again_and_none_outlives_a_killed_worker(fleet, tmp_path):
    options = {"a": {"retries": 8, "retry_delay": 0.1}}
    worker = start(fleet, plain_server(tmp_path, tool("a")), effects={"a": "write"}, options=options)
    pid = fleet.reply(fleet.send("m_a"))["content"]["pid"]
    call = fleet.send("m_a", {"gate": str(tmp_path / "never")})
    eventually(lambda: (tmp_path / "calls").read_text().split() == ["a"] * 2, "the call to start")
    os.kill(pid, signal.SIGKILL)
    assert fleet.reply(call)["error"] == "outcome_unknown"
    assert fleet.reply(fleet.send("m_a"))["ok"]
    assert fleet.reply(fleet.send_all([call.fields | {"request_id": "again"}])[0])["error"] == "outcome_unknown"
    assert (tmp_path / "calls").read_text().split() == ["a"] * 3

    (tmp_path / "stubborn").touch()
    descendants = [process.pid for process in psutil.Process(worker.pid).children(recursive=True)]
    assert len(descendants) == 2
    fleet.check()
    worker.kill()
    eventually(lambda: all(map(gone, descendants)), "the server and its keeper to end")


def test_a_reload_replaces_the_server(fleet, tmp_path):
    app, server = fleet.folder / "mounted.py", plain_server(tmp_path, tool("a"))
    app.write_text(APP.format(server=server, options={"effects": {"a": "read"}}))
    fleet.start_worker("mounted:tools", reload=True)
    old = fleet.reply(fleet.send("m_a"))["content"]["pid"]
    app.write_text(APP.format(server=server, options={"effects": {"a": "read"}, "env": {"NEW": "1"}}))
    eventually(lambda: "NEW" in fleet.reply(fleet.send("m_a"))["content"]["env"], "the new server to answer")
    eventually(lambda: gone(old), "the old server to end")
