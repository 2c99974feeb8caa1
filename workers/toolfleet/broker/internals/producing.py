"""Sends batches through aiokafka's client, past the accumulator and sender task of its producer."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from aiokafka.protocol.produce import ProduceRequest

from toolfleet.broker.internals.failover import FailoverClient
from toolfleet.broker.record import Partition

_ALL_REPLICAS = -1


class ProducingClient(FailoverClient):
    async def start(self) -> None:
        await self.bootstrap()

    def when_metadata_task_ends(self, callback: Callable[[asyncio.Task[Any]], None]) -> None:
        """Without that task, a request for metadata waits for ever."""
        self._sync_task.add_done_callback(callback)

    async def produce(self, leader: int, batches: Mapping[Partition, bytes]) -> dict[tuple[str, int], int]:
        """One request, with acks=all. Returns each partition's error code, which is 0 if it has the batch."""
        topics: dict[str, list[tuple[int, bytes]]] = {}
        for (topic, number), data in batches.items():
            topics.setdefault(topic, []).append((number, data))
        request = ProduceRequest(None, _ALL_REPLICAS, self._request_timeout_ms, list(topics.items()))
        response = await self.send(leader, request)
        return {(topic, answer[0]): answer[1] for topic, answers in response.topics for answer in answers}
