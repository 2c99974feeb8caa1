import pytest

from scripts.stack import Redis


@pytest.fixture
def own_redis(external, tmp_path):
    """A Redis that the test may break."""
    with Redis(tmp_path / "redis") as server:
        yield server
