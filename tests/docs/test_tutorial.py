"""The tutorial, followed from top to bottom in one shell."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from scripts.stack import free_port
from tests.docs.test_examples import ROOT
from tests.support.waiting import eventually
from tests.support.workers import WorkerProcess


class Reader:
    """Does what the page says. Installing is left out, and the real servers are the test's own."""

    def __init__(self, folder, real_servers, stack):
        self.folder, self.real_servers, self.stack = folder, real_servers, stack
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TOOLFLEET_KAFKA": f"127.0.0.1:{free_port()}",
            "TOOLFLEET_REDIS": f"redis://127.0.0.1:{free_port()}/0",
            "no_proxy": "127.0.0.1",
        }
        self.shell = stack.enter_context(
            subprocess.Popen(
                ["bash"], stdin=subprocess.PIPE, text=True, cwd=folder, env=self.environment, start_new_session=True
            )
        )
        stack.callback(self.end_the_shells_jobs)
        self.printed = ""

    def end_the_shells_jobs(self):
        with suppress(ProcessLookupError):
            os.killpg(self.shell.pid, signal.SIGKILL)

    def python(self, code):
        name, continued = re.match(r"# (\w+\.py)(, continued)?", code).groups()
        with (self.folder / name).open("a") as file:
            file.write(code)
        if continued:
            eventually(lambda: "reloaded" in self.dev.tail(), "the edit to be taken up")

    def sh(self, commands):
        if "pip install" in commands:
            shutil.copytree(ROOT / "examples", self.folder / "examples")
        elif commands.startswith("toolfleet dev"):
            self.dev = WorkerProcess(shlex.split(commands), self.environment, self.folder, self.folder / "dev.log")
            self.stack.callback(self.dev.kill)
            eventually(lambda: "ready;" in self.dev.tail() or not self.dev.alive, "dev to be ready")
        elif commands.startswith("export GATEWAY"):
            gateway, token = re.search(r"curl (\S+)/v1/calls .*Bearer (\S+)'", self.dev.tail()).groups()
            self.type("".join(re.findall(r"export .*\n", self.dev.tail())) + f"export GATEWAY={gateway} TOKEN={token}")
        elif "stack-up" in commands:
            assert self.dev.stop() == 0
            self.type(f"export {shlex.join(f'{name}={value}' for name, value in self.real_servers.items())}")
        else:
            self.type(commands)

    def type(self, commands):
        done, printed = self.folder / "done", self.folder / "printed"
        done.unlink(missing_ok=True)
        on_error = "trap 'echo \"FAILED: $BASH_COMMAND\"' ERR"
        print(f"{on_error}\n{{\n{commands}\n}} >printed 2>&1 </dev/null; touch done", file=self.shell.stdin, flush=True)
        eventually(done.exists, commands, 100)
        self.printed = re.sub(r"\w+: line \d+: +\d+ (Killed|Terminated) .*\n", "", printed.read_text())
        assert "FAILED" not in self.printed, self.printed

    def text(self, expected):
        pattern = "".join(".*?" if part == "…" else re.escape(part) for part in re.split("(…)", expected))
        assert re.fullmatch(pattern, self.printed, re.S), f"expected\n{expected}\nbut got\n{self.printed}"


@pytest.mark.real_kafka
@pytest.mark.timeout(300)
def test_the_tutorial_prints_what_it_says(fleet, tmp_path):
    (folder := tmp_path / "desk").mkdir()
    real_servers = {name: value for name, value in fleet.environment().items() if name.startswith("TOOLFLEET_")}
    with ExitStack() as stack:
        reader = Reader(folder, real_servers, stack)
        for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S):
            getattr(reader, language)(block)
    assert (folder / "bookings.txt").read_text() == "A-1001\n"
