"""An admin client that sends its requests only to a broker that has just answered.

aiokafka picks one at random, and a broker that hangs is listed until the cluster has fenced it.
"""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.metadata import MetadataRequest

_PROBE_SECONDS = 1


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """Start it with `connection.start`, which gives it a FailoverClient."""

    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        return await super()._send_request(request, await self._client.answering_node() if node_id is None else node_id)

    async def _send_to_controller(self, request: Any) -> Any:
        """Under KRaft each reading of the metadata names a random broker as the controller, and that one forwards."""
        client = self._client
        async with asyncio.timeout(client._request_timeout_ms / 1000):
            while True:
                await client.force_metadata_update()
                if (controller := client.cluster.controller) and await self._answers(controller.nodeId):
                    break
                await asyncio.sleep(client._retry_backoff)
        return await client.send(controller.nodeId, request)

    async def _answers(self, node: int) -> bool:
        with suppress(errors.KafkaError, OSError):  # a TimeoutError is an OSError
            async with asyncio.timeout(_PROBE_SECONDS):
                return bool(await self._client.send(node, MetadataRequest([])))
        return False
