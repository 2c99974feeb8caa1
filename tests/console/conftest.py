import uuid

import pytest

from tests.console.web import APP, running
from tests.support.fleet import Fleet

POLICY = """
[[rules]]
tool = "pay"
when = "arguments.cents > 50000"
action = "ask_admin"
reason = "payments above 500 need an admin"
"""


@pytest.fixture(scope="module")
def module_fleet(kafka, redis_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "policy.toml").write_text(POLICY)
    with Fleet(kafka, redis_url, folder) as fleet:
        fleet.start_worker(APP, policy=folder / "policy.toml")
        yield fleet


@pytest.fixture
def console(served, tmp_path):
    with running(tmp_path / "tokens.toml", **served.settings) as console:
        yield console


@pytest.fixture
def alone(tmp_path, closed_address):
    """A console that can reach neither Kafka nor Redis."""
    with running(tmp_path / "tokens.toml", kafka=closed_address, redis=f"redis://{closed_address}") as console:
        yield console


@pytest.fixture
def tenant():
    """Keeps apart the tests that share a fleet."""
    return f"tenant-{uuid.uuid4().hex[:8]}"
