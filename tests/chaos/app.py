"""The chaos run's app: the scripted tools of the fleet tests, and two with limits."""

from tests.support.app import add_scripted, tools

add_scripted(tools, "flooding", "guarded", concurrency=60)
add_scripted(tools, "per_account", "guarded", exclusive="value", rate=200)
