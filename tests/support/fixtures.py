"""The fleet fixtures. After a test that passed they check the promises; after one that failed they show the logs."""

import socket
from contextlib import ExitStack

import pytest

from tests.support.fleet import Fleet

_FLEETS = pytest.StashKey[list]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"make_fleet", "module_fleet"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.real_kafka)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    # Checked here, not in a teardown, so that a breach fails the test, and private servers are still up.
    fleets = item.stash.setdefault(_FLEETS, [])
    try:
        result = yield
    except BaseException:
        for fleet in fleets:
            item.add_report_section("call", f"logs of {fleet.namespace}", fleet.logs())
            fleet.write_off()
        raise
    for fleet in fleets:
        if fleet.check_at_end:
            fleet.check()
    return result


@pytest.fixture
def make_fleet(request, kafka, redis_url, tmp_path_factory):
    """make_fleet(kafka=..., redis_url=..., partitions=2, **settings). The servers default to the shared ones.

    The check at the end needs them up. If the test ends them first, call `fleet.check()` before that,
    and set `fleet.check_at_end = False`.
    """
    with ExitStack() as stack:

        def make(kafka=kafka, redis_url=redis_url, **options):
            fleet = stack.enter_context(Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet"), **options))
            request.node.stash.setdefault(_FLEETS, []).append(fleet)
            return fleet

        yield make


@pytest.fixture
def fleet(make_fleet):
    """A fresh namespace with two partitions, and no worker yet."""
    return make_fleet()


@pytest.fixture(scope="module")
def module_fleet(request, kafka, redis_url, tmp_path_factory):
    with Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.start_worker(**getattr(request.module, "WORKER", {}))
        yield fleet


@pytest.fixture
def served(request, module_fleet):
    """A fleet with one worker, which a module's tests share. The module's WORKER dict may give its app and settings."""
    request.node.stash.setdefault(_FLEETS, []).append(module_fleet)
    return module_fleet


@pytest.fixture
def closed_address():
    """A loopback address where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{reserved.getsockname()[1]}"
