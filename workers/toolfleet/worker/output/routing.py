"""Where a request's replies go."""

from toolfleet.broker import Topics
from toolfleet.broker.writer import Writer
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import messages
from toolfleet.worker.values import Address
from toolfleet_contracts import Issue


class Routing:
    def __init__(self, writer: Writer, topics: Topics) -> None:
        self._writer = writer
        self._topics = topics

    def known(self, delivery: Delivery) -> Address | None:
        """If the request names a place that is allowed and known to exist."""
        request, lane = delivery.request, self._topics.lane_from(delivery.record.topic)
        if self._topics.reply_issue(lane, request, self._writer.partitions):
            return None
        return self._address(delivery, request.reply_to or lane.replies, request.reply_partition)

    async def find(self, delivery: Delivery) -> Address:
        """Ask Kafka. If the request names no such place, the address is the default one, and says why."""
        request, lane = delivery.request, self._topics.lane_from(delivery.record.topic)
        topic = request.reply_to or lane.replies
        while self._topics.may_answer(lane, topic) and not await self._writer.refresh():  # it may be new
            await delivery.wait(0.5)
        issue = self._topics.reply_issue(lane, request, self._writer.partitions)
        # That the default topic is missing is no fault of the request's.
        if issue is None or not (request.reply_to or self._writer.partitions(topic)):
            return self._address(delivery, topic, request.reply_partition)
        return self._address(delivery, lane.replies, None, issue)

    def _address(self, delivery: Delivery, topic: str, partition: int | None, issue: Issue | None = None) -> Address:
        if partition is None:
            partition = self._writer.partition_for(topic, delivery.key)
        return Address(topic, partition, messages.envelope(delivery), issue)
