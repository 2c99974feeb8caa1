"""A stack that needs no servers, for trying tools and for unit tests. It keeps nothing."""

from toolfleet.dev.fleet import dev_fleet
from toolfleet.dev.pair import embedded_pair

__all__ = ["dev_fleet", "embedded_pair"]
