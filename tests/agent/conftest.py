import os
import uuid

import pytest

from tests.agent.playback import Playback


@pytest.fixture(autouse=True)
def _no_real_provider(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def playback(request):
    """In OpenAI's format, unless the test is marked with `both`."""
    with Playback(getattr(request, "param", "openai")) as server:
        yield server
    assert server.faults == []


@pytest.fixture
async def model(playback):
    async with playback.model() as model:
        yield model


@pytest.fixture
def tenant():
    """Keeps apart the tests that share a fleet."""
    return f"tenant-{uuid.uuid4().hex[:8]}"
