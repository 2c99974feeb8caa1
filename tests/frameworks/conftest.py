import pytest

from tests.frameworks.common import loopback_only  # noqa: F401


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    import agents
    import langsmith
    import pydantic_ai.models

    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with langsmith.tracing_context(enabled=False):
        yield
