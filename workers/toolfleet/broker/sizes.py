"""The max.message.bytes that each topic needs for the size limits. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from toolfleet.broker.inspection import TopicState
from toolfleet.broker.topics import Topics

ENVELOPE_BYTES = 148_588  # with the default limits, this makes Kafka's own default size


class SizeLimits(NamedTuple):
    request: int
    reply: int

    def needed_by(self, topic: str, topics: Topics) -> int:
        if topic in (topics.control, topics.catalog):
            return 0
        return (self.reply if topics.is_for_replies(topic) else self.request) + ENVELOPE_BYTES


def too_small(states: Mapping[str, TopicState], topics: Topics, limits: SizeLimits) -> dict[int, list[str]]:
    """The topics that are known to take less than they need, by what they need."""
    found: dict[int, list[str]] = {}
    for name, state in sorted(states.items()):
        needed = limits.needed_by(name, topics)
        if topics.includes(name) and int(state.config.get("max.message.bytes") or needed) < needed:
            found.setdefault(needed, []).append(name)
    return found
