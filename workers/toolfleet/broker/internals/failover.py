"""Keeps a client working when one broker goes silent with its connections open.

aiokafka asks brokers one after another, opens all connections under one lock, and waits out each request's timeout
even after the cluster has fenced that broker. So one silent broker holds up what the others could answer.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from aiokafka import AIOKafkaClient, errors
from aiokafka.client import ConnectionGroup
from aiokafka.conn import CloseReason, create_conn
from aiokafka.protocol.metadata import MetadataRequest

log = logging.getLogger("aiokafka")  # in place of its own lines, which show at the debug level

_FAILURES = (errors.KafkaError, OSError)
_HEAD_START_SECONDS = 0.5
_WATCH_SECONDS = 1


class FailoverClient(AIOKafkaClient):  # type: ignore[misc]
    """It has no __init__, so that `use_failover` can make one of a client that aiokafka has built."""

    _closed = False

    @cached_property
    def _connecting(self) -> dict[tuple[int, Any], asyncio.Task[None]]:
        return {}

    async def bootstrap(self) -> None:
        _, metadata = await _first_answer({where: partial(self._ask_address, *where[:2]) for where in self.hosts})
        if metadata is None:
            raise errors.KafkaConnectionError(f"no broker answers at {self._bootstrap_servers}")
        self.cluster.update_metadata(metadata)
        self._sync_task = asyncio.create_task(self._follow_cluster())

    async def close(self) -> None:
        self._closed = True
        if attempts := [attempt for attempt in self._connecting.values() if attempt.cancel()]:
            await asyncio.wait(attempts)
        await super().close()

    async def _metadata_update(self, cluster_metadata: Any, topics: Any) -> bool:
        _, metadata = await self._ask_any_node(MetadataRequest(list(topics) if topics else None))
        if metadata is None:
            cluster_metadata.failed_update(None)
            return False
        cluster_metadata.update_metadata(metadata)
        return True

    async def answering_node(self) -> int:
        node, _ = await self._ask_any_node(MetadataRequest([]))
        if node is None:
            raise errors.KafkaConnectionError("no broker answers")
        return node

    async def _ask_any_node(self, request: Any) -> tuple[int | None, Any]:
        nodes = [broker.nodeId for broker in self.cluster.brokers()]
        random.shuffle(nodes)
        return await _first_answer({node: partial(self._ask_node, node, request) for node in nodes})

    async def _ask_address(self, host: str, port: int) -> Any:
        link = await self._open(host, port)
        try:
            return await link.send(MetadataRequest([]))
        finally:
            link.close()

    async def _ask_node(self, node: int, request: Any) -> Any:
        if (link := await self._get_conn(node)) is None:
            raise errors.NodeNotReadyError(node)
        return await link.send(request)

    async def _get_conn(self, node_id: int, *, group: Any = ConnectionGroup.DEFAULT, no_hint: bool = False) -> Any:
        key = node_id, group
        if (link := self._conns.get(key)) and link.connected():
            return link
        if self._closed:
            return None
        if (attempt := self._connecting.get(key)) is None or attempt.done():
            attempt = self._connecting[key] = asyncio.create_task(self._connect(key))
        await asyncio.wait([attempt])  # which leaves it running for the others if this caller is cancelled
        if not attempt.cancelled():
            attempt.result()
        return link if (link := self._conns.get(key)) and link.connected() else None

    async def _connect(self, key: tuple[int, Any]) -> None:
        try:
            if (broker := self.cluster.broker_metadata(key[0])) is None:
                raise errors.StaleMetadata(key[0])
            self._conns[key] = await self._open(broker.host, broker.port, self._on_connection_closed)
        except _FAILURES as error:
            log.warning("cannot connect to broker %s: %r", key[0], error)
            self.force_metadata_update()

    async def _open(self, host: str, port: int, on_close: Callable[[Any, Any], None] | None = None) -> Any:
        return await create_conn(
            host,
            port,
            on_close=on_close,
            client_id=self._client_id,
            request_timeout_ms=self._request_timeout_ms,
            max_idle_ms=self._connections_max_idle_ms,
            security_protocol=self._security_protocol,
            ssl_context=self._ssl_context,
            sasl_mechanism=self._sasl_mechanism,
            sasl_plain_username=self._sasl_plain_username,
            sasl_plain_password=self._sasl_plain_password,
            sasl_oauth_token_provider=self._sasl_oauth_token_provider,
        )

    async def _follow_cluster(self) -> None:
        """One task for both loops, so that whoever watches aiokafka's metadata task sees either die."""
        loops = [asyncio.create_task(self._md_synchronizer()), asyncio.create_task(self._leave_fenced_brokers())]
        try:
            await asyncio.gather(*loops)
        finally:
            await _cancel(loops)

    async def _leave_fenced_brokers(self) -> None:
        """While a broker keeps us waiting, ask the others about it. Once they stop listing it, stop waiting."""
        before: dict[asyncio.Future[Any], tuple[int, Any]] = {}
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            now = self._waits()
            listed = {broker.nodeId for broker in self.cluster.brokers()}
            for wait, key in now.items():
                if wait not in before:
                    continue
                if key[0] in listed:
                    if len(listed) > 1:
                        self.force_metadata_update()
                elif wait is self._connecting.get(key):
                    wait.cancel()
                else:
                    self._conns[key].close(reason=CloseReason.CONNECTION_TIMEOUT)
            before = now

    def _waits(self) -> dict[asyncio.Future[Any], tuple[int, Any]]:
        """Every unanswered request and unfinished attempt to connect, with the key of its connection."""
        waits = {answer: key for key, link in self._conns.items() for _, _, answer in link._requests}
        waits |= {attempt: key for key, attempt in self._connecting.items()}
        return {wait: key for wait, key in waits.items() if not wait.done()}


def use_failover(client: Any) -> None:
    """For a consumer or an admin client that has not started. aiokafka lets neither be given a client."""
    if type(inner := getattr(client, "_client", None)) is AIOKafkaClient:
        inner.__class__ = FailoverClient


async def _first_answer(questions: Mapping[Any, Callable[[], Awaitable[Any]]]) -> tuple[Any, Any]:
    """Who first gave metadata that lists a broker, and that metadata. The next is asked when one fails or is slow."""
    unasked, asked = list(questions), dict[asyncio.Future[Any], Any]()
    try:
        while unasked or asked:
            if unasked:
                who = unasked.pop()
                asked[asyncio.ensure_future(questions[who]())] = who
            patience = _HEAD_START_SECONDS if unasked else None
            done, _ = await asyncio.wait(asked, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for question in done:
                who = asked.pop(question)
                if isinstance(error := question.exception(), _FAILURES):
                    log.warning("a broker gives no metadata: %r", error)
                elif question.result().brokers:
                    return who, question.result()
        return None, None
    finally:
        await _cancel(asked)


async def _cancel(tasks: Iterable[asyncio.Future[Any]]) -> None:
    for task in (tasks := list(tasks)):
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
