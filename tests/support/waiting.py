"""Waiting for what other processes do."""

import json
import time

PATIENCE = 120  # seconds; only a failing test, or one on a starved machine, waits this long


def eventually(probe, what, timeout=PATIENCE):
    """The first truthy value of `probe()`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(0.01)
    return value


class JsonLines:
    """A file that other processes append to. A line that is not a JSON object reads as {"text": line}."""

    def __init__(self, path):
        self.path = path
        self._position = 0
        path.touch()

    def new(self):
        with self.path.open("rb") as file:
            file.seek(self._position)
            data = file.read()
        data = data[: data.rfind(b"\n") + 1]
        self._position += len(data)
        return [_entry(line) for line in data.splitlines()]


def _entry(line):
    try:
        entry = json.loads(line)
    except ValueError:
        entry = None
    return entry if isinstance(entry, dict) else {"text": line.decode(errors="replace")}
