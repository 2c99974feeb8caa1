import uuid

import pytest


@pytest.fixture
def tenant():
    """Keeps apart the tests that share a fleet."""
    return f"tenant-{uuid.uuid4().hex[:8]}"
