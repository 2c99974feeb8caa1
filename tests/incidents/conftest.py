import uuid

import pytest

from tests.console.web import running
from tests.support.fleet import Fleet
from tests.support.waiting import PATIENCE

APP = "tests.incidents.app:tools"


@pytest.fixture(scope="module")
def module_fleet(kafka, redis_url, tmp_path_factory):
    with Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.start_worker(APP)
        fleet.expect_error("unexpected exception")
        yield fleet


@pytest.fixture
def console(served, tmp_path, monkeypatch):
    """Its pages read to the end, however slow the machine."""
    monkeypatch.setattr("toolfleet.console.letters._READING_SECONDS", PATIENCE)
    monkeypatch.setattr("toolfleet.admin.search._SECONDS", PATIENCE)
    with running(tmp_path / "tokens.toml", **served.settings) as console:
        yield console


@pytest.fixture
def tenant():
    """Keeps apart the tests that share a fleet."""
    return f"tenant-{uuid.uuid4().hex[:8]}"
