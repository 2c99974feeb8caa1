import pytest

from scripts.stack import Redis


@pytest.fixture
def own_redis(external, tmp_path):
    """A Redis that the test may break."""
    # With everysec, Redis puts off writing while a sync runs, so a kill or a copy could lack confirmed writes.
    with Redis(tmp_path / "redis", {"appendfsync": "no"}) as server:
        yield server
