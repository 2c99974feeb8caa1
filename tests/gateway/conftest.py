import pytest

from tests.gateway.web import APP, running
from tests.support.fleet import Fleet


@pytest.fixture(scope="module")
def module_fleet(kafka, redis_url, tmp_path_factory):
    with Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet"), tenant_topics="own") as fleet:
        for name, kind in {"calls.own": "requests", "replies.own": "replies"}.items():
            fleet.recorder.watch(fleet.topic(name), fleet.partitions, kind)
        fleet.start_worker(APP)
        yield fleet


@pytest.fixture(scope="module")
def shared_gateway(module_fleet):
    with running(module_fleet, store=(module_fleet.folder / "store").as_uri()) as gateway:
        yield gateway


@pytest.fixture
def gateway(served, shared_gateway):
    yield shared_gateway
    assert [line for line in shared_gateway.logs() if line.get("level") == "error"] == []


@pytest.fixture
def caller(gateway):
    return gateway.caller()
