"""The names of one namespace's topics, and which may carry whose calls and replies."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from toolfleet_contracts import Issue, Request


class Lane(NamedTuple):
    """A topic of calls, and the topic on which they are answered unless they name another beneath it."""

    calls: str
    replies: str


class Topics:
    """`tenants` are those with topics of their own. For them a Kafka ACL, not the request, says who is calling."""

    def __init__(self, namespace: str, tenants: Collection[str] = ()) -> None:
        self.calls = f"{namespace}.calls"
        self.replies = f"{namespace}.replies"
        self.control = f"{namespace}.control"
        self.audit = f"{namespace}.audit"
        self.dead = f"{namespace}.dead"
        self.overflow = f"{namespace}.overflow"
        self.group = f"{namespace}.workers"
        self._shared = Lane(self.calls, self.replies)
        self._own = {tenant: Lane(f"{self.calls}.{tenant}", f"{self.replies}.{tenant}") for tenant in tenants}
        self.for_workers = [self.calls, self.overflow, *(lane.calls for lane in self._own.values())]
        self.all = [self.calls, self.replies, self.control, self.audit, self.dead, self.overflow]
        self.all += [topic for lane in self._own.values() for topic in lane]

    def lane_of(self, tenant: str | None) -> Lane:
        """Where a tenant's calls must be sent."""
        return self._own.get(tenant or "", self._shared)

    def lane_from(self, topic: str) -> Lane:
        """By the topic that a record came in on. By name alone, so that a parked one keeps its lane whatever is set."""
        if topic != self.calls and topic.startswith(f"{self.calls}."):
            return Lane(topic, self.replies + topic.removeprefix(self.calls))
        return self._shared

    def may_answer(self, lane: Lane, topic: str) -> bool:
        if topic == lane.replies:
            return True
        name = topic.removeprefix(f"{lane.replies}.")
        return name != topic and (lane != self._shared or name.partition(".")[0] not in self._own)

    def reply_issue(self, lane: Lane, request: Request, partitions: Callable[[str], int]) -> Issue | None:
        """Why replies cannot go where the request says. `partitions` gives 0 for a topic that does not exist."""
        topic = request.reply_to or lane.replies
        if request.reply_to and not self.may_answer(lane, topic):
            return Issue(path="/reply_to", message=f"must be {lane.replies} or {lane.replies}.<name>, and no other's")
        if (request.reply_partition or 0) < (count := partitions(topic)):
            return None
        if count:
            return Issue(path="/reply_partition", message=f"must be less than {count}")
        return Issue(path="/reply_to", message="names a topic that does not exist")
