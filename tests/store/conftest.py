import os
from dataclasses import dataclass

import pytest

from scripts.stack import S3
from tests.support.fleet import Fleet

APP = "tests.store.app:tools"


@dataclass
class Backend:
    url: str
    environment: dict

    def objects(self):
        """The store itself, behind toolfleet's back."""
        from obstore.store import from_url

        return from_url(self.url)


@pytest.fixture(scope="session")
def s3(external, tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


def use_only(patch, environment):
    """A developer's own credentials and endpoints must not aim a test at their bucket."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    for name, value in environment.items():
        patch.setenv(name, value)


@pytest.fixture(scope="module")
def backend(request, tmp_path_factory):
    """A folder, unless the module asks for both kinds."""
    if getattr(request, "param", "folder") == "folder":
        yield Backend(tmp_path_factory.mktemp("store").as_uri(), {})
        return
    server = request.getfixturevalue("s3")
    with pytest.MonkeyPatch.context() as patch:
        use_only(patch, server.environment)
        yield Backend(server.url, server.environment)


@pytest.fixture(scope="module")
def module_fleet(kafka, redis_url, tmp_path_factory, backend):
    with Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet"), store=backend.url) as fleet:
        (fleet.folder / "tmp").mkdir()
        fleet.start_worker(APP, env={"TMPDIR": str(fleet.folder / "tmp")}, max_file_bytes=20_000_000)
        yield fleet


@pytest.fixture
def client(served, backend):
    with served.blocking_client(store=backend.url) as client:
        yield client
