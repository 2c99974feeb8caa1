"""Fixtures for every test: the servers, a namespace on them, and the corpus."""

import gc
import os
import uuid
from pathlib import Path

import hypothesis
import pytest

from scripts.stack import Stack
from scripts.stack.shared import DEFAULT_FOLDER, KAFKA, REDIS

pytest_plugins = ["tests.support.external", "tests.support.fixtures"]

# `make test` sets these: the folder of a stack that it started, or why there is no Kafka.
STACK = Stack(Path(os.environ.get("TEST_STACK", DEFAULT_FOLDER)))
NO_KAFKA = os.environ.get("TEST_NO_KAFKA")

hypothesis.settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_kafka: needs real servers; the embedded pair cannot serve it")
    config.addinivalue_line("markers", "alone: run with nothing beside it, since starving it is a fault of its own")
    # A developer's own settings must neither change a test nor aim it at their servers.
    for name in [name for name in os.environ if name.startswith("TOOLFLEET_") and name != "TOOLFLEET_CORPUS"]:
        del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Imports make many objects that stay. Searching them for garbage takes much of the time to collect the tests.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_collection_modifyitems(items):
    if NO_KAFKA:
        for item in items:
            if item.get_closest_marker("real_kafka"):
                item.add_marker(pytest.mark.skip(reason="needs Apache Kafka, which cannot be had here"))


@pytest.fixture(scope="session")
def _addresses(external):
    if NO_KAFKA:
        from toolfleet.dev import embedded_pair

        with embedded_pair() as pair:
            yield {KAFKA: pair.kafka, REDIS: pair.redis}
    else:
        yield STACK.addresses() or pytest.fail("Kafka and Redis are not running: run `make stack-up`", pytrace=False)


@pytest.fixture(scope="session")
def kafka(_addresses):
    """The bootstrap address of a Kafka that other tests share. Never stop or reconfigure it."""
    return _addresses[KAFKA]


@pytest.fixture(scope="session")
def redis_url(_addresses):
    """The URL of a Redis that other tests share. Never stop, flush or reconfigure it."""
    return _addresses[REDIS]


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def corpus():
    """The folder of recorded tool calls and schemas."""
    folder = os.environ.get("TOOLFLEET_CORPUS")
    if not folder:
        pytest.skip("set TOOLFLEET_CORPUS to the folder of recorded calls")
    if not Path(folder).is_dir():
        pytest.fail(f"TOOLFLEET_CORPUS is not a folder: {folder}", pytrace=False)
    return Path(folder)
