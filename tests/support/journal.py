"""What test tools did, kept outside the system: one appended line for each step, and files that act as gates.

An app of a test's own calls `begin`, and the promises are then checked on its tools too.
"""

import asyncio
import json
import os
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

from tests.support.waiting import PATIENCE, JsonLines, eventually

FOLDER = "TEST_FLEET_FOLDER"


@cache
def _descriptor():
    return os.open(Path(os.environ[FOLDER], "journal.jsonl"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(event, **fields):
    line = json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **fields})
    os.write(_descriptor(), f"{line}\n".encode())


def append(folder, line):
    """For a test that acts as a service outside."""
    with Path(folder, "journal.jsonl").open("a") as file:
        file.write(f"{json.dumps(line | {'time': time.time()})}\n")


def begin(ctx, tool, kind, **more):
    """Note a start, and return a function that notes the attempt's "effect", "no_effect" or "end".

    `kind` is read, guarded, idempotent, or approved: guarded, and only with a person's approval.
    A tool that runs in steps gives the number of each as `step`.
    """
    fields = {"tenant": ctx.tenant, "id": ctx.id, "request_id": ctx.request_id, "attempt": ctx.attempt}

    def step(event):
        note(event, tool=tool, kind=kind, **fields, **more)

    step("start")
    return step


def is_open(gate):
    return Path(os.environ[FOLDER], f"gate-{gate}").exists()


@cache
def _watcher(gate):
    async def watch():
        while not is_open(gate):
            await asyncio.sleep(0.01)

    return asyncio.ensure_future(watch())


async def pass_gate(gate):
    await asyncio.shield(_watcher(gate))  # one watcher, however many calls wait


def pass_gate_blocking(gate):
    while not is_open(gate):
        time.sleep(0.01)


class Journal:
    """The test's side. Each step is a dict: event, tenant, id, request_id, attempt, tool, kind, pid, time."""

    def __init__(self, folder):
        self._folder = folder
        self._file = JsonLines(folder / "journal.jsonl")
        self._steps = []
        self._index = defaultdict(list)

    def steps(self, event=None, id=None):
        for step in self._file.new():
            self._steps.append(step)
            self._index[step["event"], None].append(step)
            if "id" in step:
                self._index[step["event"], step["id"]].append(step)
        return self._steps if event is None else self._index[event, id]

    def starts(self, id=None):
        return list(self.steps("start", id))

    def effects(self, id=None):
        return list(self.steps("effect", id))

    def wait(self, event, id=None, count=1, timeout=PATIENCE):
        """The steps of this kind, once there are `count` of them."""
        eventually(lambda: len(self.steps(event, id)) >= count, f"{count} {event} of {id or 'any call'}", timeout)
        return list(self.steps(event, id))

    def open(self, gate):
        """Let the calls that wait at a gate go on. It stays open."""
        (self._folder / f"gate-{gate}").touch()
