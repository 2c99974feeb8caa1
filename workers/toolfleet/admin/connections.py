"""An operator's connections to Kafka and Redis."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any, Self

import structlog

from toolfleet import background
from toolfleet.broker import Topics
from toolfleet.broker.writer import Ack, Writer
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings

log = structlog.get_logger()

_ACKNOWLEDGE_SECONDS = 30


class Refused(Exception):
    """The action is not possible in the current state. The message is one line: the cause, then what to do."""


class NotFound(Refused):
    """There is no such call or letter."""


class Connections:
    """Each is opened when first needed, so that an outage of one server stops only the commands that need it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topics = Topics(settings.namespace, settings.tenant_topics)
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._store: Store | None = None
        self._writer: Writer | None = None
        self._background = background.Background()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await background.end(*self._background.tasks)
        await self._stack.aclose()

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """For work that outlives a request. It is cancelled before the connections close."""
        (task := self._background.start(work)).add_done_callback(_log_failure)
        return task

    async def store(self) -> Store:
        async with self._opening:
            self._store = self._store or await self._stack.enter_async_context(Store(self.settings))
            return self._store

    async def writer(self) -> Writer:
        async with self._opening:
            self._writer = self._writer or await self._stack.enter_async_context(Writer(self.settings))
            return self._writer

    async def acknowledged(self, acks: Iterable[Ack]) -> None:
        """Wait until Kafka has taken or rejected each record."""
        if (waiting := set(acks)) and (await asyncio.wait(waiting, timeout=_ACKNOWLEDGE_SECONDS))[1]:
            raise SetupError(f"Kafka at {self.settings.kafka} has not acknowledged a record; it is safe to repeat")

    async def publish(self, topic: str, records: Iterable[tuple[str, bytes]]) -> None:
        """Write values, keyed by their tenants. When this returns, Kafka has them all."""
        writer = await self.writer()
        keyed = ((tenant.encode(), value) for tenant, value in records)
        acks = {writer.send(topic, writer.partition_for(topic, key), key, value) for key, value in keyed}
        await self.acknowledged(acks)
        for ack in acks:
            if rejection := ack.result():
                raise SetupError(f"Kafka refuses a record that must be written first: {rejection.cause}")


def _log_failure(task: asyncio.Task[None]) -> None:
    error = None if task.cancelled() else task.exception()
    if isinstance(error, SetupError | Refused):
        log.warning("an operator's action has stopped", cause=str(error))
    elif error:
        log.error("an operator's action failed", exc_info=error)


@contextmanager
def reporting_outage(store: Store) -> Iterator[None]:
    try:
        yield
    except LedgerError as error:
        raise SetupError(f"Redis at {store.address} does not answer ({error})") from None
