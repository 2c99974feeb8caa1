"""The names of one namespace's topics, and which may carry whose calls and replies."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Self

from toolfleet.settings import DEFAULT_POOL, Settings
from toolfleet_contracts import Issue, Request


class Lane(NamedTuple):
    """A topic of calls, and the topic on which they are answered unless they name another beneath it."""

    calls: str
    replies: str


class Topics:
    """`tenants` are those with topics of their own. For them a Kafka ACL, not the request, says who is calling.

    `overflow`, `group` and `for_workers` are those of `pool`.
    """

    def __init__(self, namespace: str, tenants: Collection[str] = (), pool: str = DEFAULT_POOL) -> None:
        self.calls = f"{namespace}.calls"
        self.replies = f"{namespace}.replies"
        self.control = f"{namespace}.control"
        self.audit = f"{namespace}.audit"
        self.dead = f"{namespace}.dead"
        self.overflow = f"{namespace}.overflow"
        self.group = f"{namespace}.workers"
        self.catalog = f"{namespace}.catalog"
        self._pools = f"{namespace}.pool."
        self._default_overflow = self.overflow
        self._shared = Lane(self.calls, self.replies)
        self._own = {tenant: Lane(f"{self.calls}.{tenant}", f"{self.replies}.{tenant}") for tenant in tenants}
        self.for_workers = [self.calls, self.overflow, *(lane.calls for lane in self._own.values())]
        self.all = [self.calls, self.replies, self.control, self.audit, self.dead, self.overflow]
        self.all += [topic for lane in self._own.values() for topic in lane]
        if pool != DEFAULT_POOL:
            self.overflow, self.group = f"{self.way_into(pool)}.overflow", f"{self.group}.{pool}"
            self.for_workers = [self.way_into(pool), self.overflow]
            self.all += [self.catalog, *self.for_workers]

    @classmethod
    def of_worker(cls, settings: Settings) -> Self:
        return cls(settings.namespace, settings.tenant_topics, settings.pool)

    def way_into(self, pool: str) -> str:
        """Where a worker copies a call for that pool. Not to a calls topic, where a copy would pass for a new call."""
        return self._default_overflow if pool == DEFAULT_POOL else self._pools + pool

    def pool_of(self, topic: str) -> str | None:
        name = topic.removeprefix(self._pools).removesuffix(".overflow")
        return name if topic.startswith(self._pools) and "." not in name else None

    def holds_copies(self, topic: str) -> bool:
        """Whether only workers write to it, and each record names its original."""
        return topic == self._default_overflow or self.pool_of(topic) is not None

    def is_for_replies(self, topic: str) -> bool:
        return topic == self.replies or topic.startswith(f"{self.replies}.")

    def includes(self, topic: str) -> bool:
        return topic in self.all or self.is_for_replies(topic) or self.holds_copies(topic)

    def lane_of(self, tenant: str | None) -> Lane:
        """Where a tenant's calls must be sent."""
        return self._own.get(tenant or "", self._shared)

    def lane_from(self, topic: str) -> Lane:
        """The lane of the topic that a record came in on. It goes by the name, so changed settings do not move it."""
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
