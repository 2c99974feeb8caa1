"""The chaos run's app: the scripted tools of the fleet tests. Add others here with `add_scripted`."""

from tests.support.app import tools

__all__ = ["tools"]
