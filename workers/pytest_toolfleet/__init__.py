"""toolfleet's pytest plugin. It stands outside the package so that a test run that does not use it imports nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from toolfleet import BlockingClient, Toolbox


@pytest.fixture
def start_fleet(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "BlockingClient"]]:
    """`start_fleet(tools, tenant="test", **settings)` serves a toolbox until the test ends, and returns a client.

    It sets TOOLFLEET_KAFKA, TOOLFLEET_REDIS and TOOLFLEET_NAMESPACE, so the code under test finds the fleet too.
    """
    from toolfleet import BlockingClient
    from toolfleet.testing import fleet

    def start(tools: "Toolbox", *, tenant: str = "test", **settings: Any) -> BlockingClient:
        for name in [name for name in os.environ if name.startswith(("TOOLFLEET_KAFKA_", "TOOLFLEET_REDIS_"))]:
            monkeypatch.delenv(name)  # TLS and passwords are for the real servers
        addresses = stack.enter_context(fleet(tools, **settings))
        for name, value in addresses.items():
            monkeypatch.setenv(f"TOOLFLEET_{name.upper()}", value)
        return stack.enter_context(BlockingClient(tenant, **settings))

    with ExitStack() as stack:
        yield start
