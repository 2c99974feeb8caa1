from tests.frameworks.common import loopback_only  # noqa: F401
