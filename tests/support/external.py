"""Tells the tests that need a server or another program from those that `make check` runs, and holds each to its side.

A test is external if it has that marker or `real_kafka`, or uses the fixture `external` through any other fixture.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

_ON_EVERY_MACHINE = {"cat", "cp", "git", "ldconfig", "uname"}
_DEFAULT_PORTS = {9092: "Kafka", 6379: "Redis"}
_ADVICE = "Mark the test `external`, or let its fixture use the fixture `external`."

_watched = None  # The running test, unless it is external.
_refusals = []


def pytest_configure(config):
    config.addinivalue_line("markers", "external: needs a server, or a program from outside this Python environment")
    sys.addaudithook(_audit)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "external" in getattr(item, "fixturenames", ()) or item.get_closest_marker("real_kafka"):
            item.add_marker(pytest.mark.external)


@pytest.fixture(scope="session")
def external():
    """Makes every test external that uses it, directly or through another fixture."""
    if _watched:
        _refuse("asked for an external fixture while it ran")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    return (yield from _watch(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _watch(item))


def _watch(item):
    global _watched
    _watched = None if item.get_closest_marker("external") else item
    _refusals.clear()
    try:
        return (yield)
    finally:
        _watched = None
        if _refusals:  # even if the test caught the refusal, or met it in a thread
            raise pytest.fail.Exception(_refusals[0], pytrace=False) from None


def _audit(event, arguments):
    """Sees this process only, not what its children do."""
    if event == "subprocess.Popen" and _watched:
        program = Path(shutil.which(name := os.fsdecode(arguments[0])) or name)
        if program.name not in _ON_EVERY_MACHINE and program.parent != Path(sys.executable).parent:
            _refuse(f"tried to run {program}")
    elif event == "socket.connect" and _watched:
        address = arguments[1]
        if isinstance(address, tuple) and address[1] in _DEFAULT_PORTS:
            _refuse(f"tried to connect to {_DEFAULT_PORTS[address[1]]}'s default port")


def _refuse(deed):
    _refusals.append(f"This test is not external, but {deed}. {_ADVICE}")
    pytest.fail(_refusals[-1], pytrace=False)
